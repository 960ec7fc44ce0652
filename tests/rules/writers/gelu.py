from math import pi, sqrt

import numpy as np

from tests.rules.spellings import perhaps_copied, product


def write(s):
    s.opset, s.dtype = s.pick(9, 11, 13, 18, 20, 22), s.pick(np.float32, np.float32, np.float16)
    x = s.input(s.sizes(rank := s.random.randint(1, 4)))
    if s.rule == "gelu_erf":
        scaled = (
            s("Div", x, s.number(sqrt(2), rank)) if s.pick(0, 1) else s("Mul", x, s.number(sqrt(0.5), rank))
        )
        curve = s("Erf", scaled)
    elif s.pick(0, 1):
        cube = [s("Pow", x, s.number(3))] if s.pick(0, 1) else [x, x, x]
        bent = s("Add", x, product(s, s.number(0.044715), *cube))
        curve = s("Tanh", s("Mul", bent, s.number(sqrt(2 / pi), rank)))
    else:
        bent = s("Add", s.number(1), product(s, s.number(0.044715), x, x))
        curve = s("Tanh", product(s, bent, x, s.number(sqrt(2 / pi))))
    gate = s("Add", perhaps_copied(s, curve), s.number(1, rank))
    if s.pick(0, 0, 1):
        s("Div", s("Mul", x, gate), s.number(2, rank))
    else:
        product(s, x, gate, s.number(0.5, rank))
