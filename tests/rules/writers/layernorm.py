import numpy as np

from tests.rules.sites import FLOATS


def write(s):
    s.opset, s.dtype = (
        s.pick(17, 18, 21) if "bias" in s.rule else s.pick(9, 11, 13, 17, 18, 21),
        s.pick(*FLOATS),
    )
    rank = s.pick(1, 2, 3, 3, 3, 4)  # ONNX Runtime's optimiser looks for the rank of a transformer.
    count = s.random.randint(1, min(rank, 2))
    tail = [s.pick(4, 5) for _ in range(count)]
    x = s.input([*s.sizes(rank - count), *tail])
    if s.rule == "layernorm_unscaled" and s.pick(0, 1):
        s.inputs[x][0][-1] = "W"
    epsilon = s.pick(1e-5, 1e-3, 1e-6) if s.dtype == np.float64 else s.pick(1e-3, 1e-2)
    if s.rule == "layernorm_bias":
        norm = s("LayerNormalization", x, s.weight(tail), axis=s.pick(-count, rank - count), epsilon=epsilon)
        s("Add", norm, s.weight(s.pick(tail, tail[-1:], [1])))
        return

    def mean(value):
        axes = (
            [s.pick(axis, axis + rank) for axis in range(-count, 0)]
            if s.opset >= 11
            else list(range(rank - count, rank))
        )
        keep = s.pick({}, {"keepdims": 1})
        return (
            s("ReduceMean", value, axes=axes, **keep)
            if s.opset < 18
            else s("ReduceMean", value, s.ints(axes), **keep)
        )

    d = s("Sub", x, mean(x))
    square = s("Mul", d, d) if s.pick(0, 1) else s("Pow", d, s.number(2, rank))
    std = s("Sqrt", s("Add", mean(square), s.scalar(epsilon, rank)))
    normalized = s("Div", d, std) if s.pick(0, 1) else s("Mul", d, s("Reciprocal", std))
    if s.rule == "layernorm":
        s("Mul", normalized, s.weight(s.pick(tail, tail[-1:], [1] * rank, [1], [])))
