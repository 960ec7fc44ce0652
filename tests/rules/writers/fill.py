import numpy as np

from tests.rules.sites import FLOATS


def write(s):
    s.spared_faults, s.extra_op, s.takes_neighbours_before = (
        {"wrong operator", "swapped pair"},
        "Identity",
        False,
    )
    s.opset, s.dtype = s.pick(9, 11, 13, 14, 18, 21), s.pick(*FLOATS, np.int32, np.int64)
    is_float, rank = np.dtype(s.dtype).kind == "f", s.random.randint(1, 3)
    sizes = [s.pick(1, 2, 4, 6) for _ in range(rank)]
    is_dynamic = s.rule in ("fill_scale", "fill_cast", "fill_unary", "fill_expand") and s.pick(0, 1)
    like = s.input(s.sizes(rank), np.float32) if is_dynamic else None
    value = np.array([s.pick(7.3, 2.5, 100) * (1 if s.rule == "fill_unary" else s.pick(1, -1))]).astype(
        s.dtype
    )
    fill = s("ConstantOfShape", s("Shape", like) if like else s.ints(sizes), value=value)
    if s.rule == "fill_scale":
        s(
            s.pick("Add", "Sub", "Mul", "Div"),
            *[fill, s.must_be_constant(s.scalar(s.pick(3, -2, 1.5), rank))][:: s.pick(1, -1)],
        )
    elif s.rule == "fill_cast":
        s("Cast", fill, to=s.pick(1, 6, 7, 9, 10, 11))
    elif s.rule == "fill_unary":
        s(s.pick("Neg", "Abs", *["Log", "Tanh"] * is_float), fill)
    elif s.rule == "fill_reshape":
        s("Reshape", fill, s.must_be_constant(s.ints(s.pick([-1], [0, -1], [1, *sizes], [-1, sizes[-1]]))))
    elif s.rule == "fill_expand":
        s(
            "Expand",
            fill,
            s("Shape", like) if like else s.ints([2, *(3 if n == 1 else s.pick(1, n) for n in sizes)]),
        )
    else:
        axis, step = s.random.randrange(rank), s.pick(1, 2, -1, -2) if s.opset > 9 else 1
        start, end = s.pick(0, 1, -1, 100), s.pick(0, 3, -1, -100, 100)
        if s.opset == 9:
            s("Slice", fill, starts=[start], ends=[end], axes=[axis])
        else:
            s("Slice", fill, *(s.ints([number]) for number in (start, end, axis, step)))
