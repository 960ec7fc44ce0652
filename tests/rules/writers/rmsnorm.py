import numpy as np

from tests.rules import spellings
from tests.rules.sites import FLOATS


def write(s):
    s.opset, s.dtype = s.pick(11, 13, 17, 18, 21, 23), s.pick(*FLOATS)
    rank = s.pick(1, 2, 3, 3, 3, 4)
    tail = [s.pick(4, 5) for _ in range(s.random.randint(1, min(rank, 2)))]
    if s.rule == "rmsnorm_unscaled" and s.pick(0, 1):
        tail[-1] = "W"
    x = s.input([*s.sizes(rank - len(tail)), *tail])
    own_type = s.dtype
    is_cast = s.rule == "rmsnorm" and own_type == np.float16 and s.pick(0, 1, 1)
    if is_cast:
        s.dtype = np.float32
        x = spellings.cast(s, x, s.dtype)
    squares = spellings.square(s, spellings.perhaps_copied(s, x), rank)
    padded = s("Add", spellings.mean(s, squares, rank, tail), s.scalar(s.pick(1e-3, 2**-7), rank))
    if s.rule == "rmsnorm_unscaled":
        spellings.over_root(s, x, padded)
    elif is_cast:
        normalized = spellings.cast(s, spellings.over_root(s, x, padded), own_type)
        s.dtype = own_type
        s("Mul", normalized, s.weight(tail))
    else:
        scale = s.weight(s.pick(tail, tail[-1:], [1] * rank, [1], []))
        if not s.is_plain and s.pick(0, 0, 1):
            scale = s("Add", s.constant(1), scale)  # Gemma's.
        s.pick(
            lambda: s("Mul", spellings.perhaps_copied(s, spellings.over_root(s, x, padded)), scale),
            lambda: s("Mul", x, spellings.over_root(s, scale, padded)),
            lambda: spellings.over_root(s, s("Mul", x, scale), padded),
        )()
