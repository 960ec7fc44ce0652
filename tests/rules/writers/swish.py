import numpy as np

from tests.rules.sites import FLOATS
from tests.rules.spellings import perhaps_copied


def write(s):
    s.spared_faults = {"wrong operator"}  # Without its Sigmoid, nothing is left to recognise.
    s.opset, s.dtype = s.pick(9, 13, 18, 22, 24), s.pick(*FLOATS)
    x = s.input(s.sizes(rank := s.random.randint(1, 4)))
    scaled = x
    if s.is_plain or s.pick(0, 1):
        scaled = s("Mul", x, s.must_be_constant(s.scalar(np.float32(s.pick(1.702, -0.5, 3)), rank)))
    s("Mul", x, perhaps_copied(s, s("Sigmoid", scaled)))
