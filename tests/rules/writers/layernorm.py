import numpy as np

from tests.rules import spellings
from tests.rules.sites import FLOATS


def write(s):
    s.opset = s.pick(17, 18, 21) if "bias" in s.rule else s.pick(9, 11, 13, 17, 18, 21)
    s.dtype = s.pick(*FLOATS)
    if s.rule == "layernorm_from_batchnorm":
        write_as_keras(s)
        return
    if s.rule == "layernorm_jax":
        write_as_jax(s)
        return
    rank = s.pick(1, 2, 3, 3, 3, 4)  # ONNX Runtime's optimiser looks for the rank of a transformer.
    count = s.random.randint(1, min(rank, 2))
    tail = [s.pick(4, 5) for _ in range(count)]
    if s.rule == "layernorm_unscaled" and s.pick(0, 1):
        tail[-1] = "W"
    x = s.input([*s.sizes(rank - count), *tail])
    epsilon = s.pick(1e-5, 1e-3, 1e-6) if s.dtype == np.float64 else s.pick(1e-3, 1e-2)
    if s.rule == "layernorm_bias":
        norm = s("LayerNormalization", x, s.weight(tail), axis=s.pick(-count, rank - count), epsilon=epsilon)
        s("Add", norm, s.weight(s.pick(tail, tail[-1:], [1])))
        return

    def mean_square(value):
        return spellings.mean(s, spellings.square(s, value, rank), rank, tail)

    centre = spellings.mean(s, x, rank, tail)
    is_flax = not s.is_plain and s.rule == "layernorm" and s.dtype != np.float16 and s.pick(0, 0, 1)
    deviation = s("Sub", x, centre)
    if is_flax:
        variance = s("Max", s.constant(0), s("Sub", mean_square(x), spellings.square(s, centre, rank)))
    else:
        variance = mean_square(spellings.perhaps_copied(s, deviation))
    padded = s("Add", variance, s.scalar(epsilon, rank))
    if s.rule == "layernorm_unscaled":
        spellings.over_root(s, deviation, padded)
    elif s.pick(0, 0, 1):
        gain = spellings.over_root(s, s.weight(tail), padded)
        shift = s("Sub", s.weight(s.pick(tail, tail[-1:])), s("Mul", centre, gain))
        s("Add", s("Mul", x, gain), shift)
    elif s.pick(0, 1):
        scale = s.weight(s.pick(tail, tail[-1:], [1] * rank, [1], []))
        s("Mul", spellings.perhaps_copied(s, spellings.over_root(s, deviation, padded)), scale)
    elif s.pick(0, 1):
        scale = s.weight(s.pick(tail, tail[-1:], [*[1] * (rank - count), *tail]))
        s("Mul", deviation, spellings.over_root(s, scale, padded))
    else:
        spellings.over_root(s, s("Mul", deviation, s.weight(tail)), padded)


def write_as_jax(s):
    s.opset, s.dtype = s.pick(13, 15, 18, 21), s.pick(np.float32, np.float32, np.float64)
    s.spared_faults = {"wrong attribute"}  # That fault is keepdims=0, which these sites have anyway.
    leading, tail = [s.pick(2, "A"), 3][: s.pick(1, 2)], [s.pick(4, 5) for _ in range(s.pick(1, 1, 2))]
    x, rank, count = s.input(leading + tail), len(leading + tail), np.prod(tail)
    axes, kept = list(range(len(leading), rank)), [-1, *leading[1:], *[1] * len(tail)]

    def total(value):
        return spellings.reduce(
            s, "ReduceSum", value, axes, keepdims=0, **s.pick({}, {"noop_with_empty_axes": 1})
        )

    def averaged(value):
        return s("Div", value, s.constant(count)) if s.pick(0, 1) else s("Mul", value, s.constant(1 / count))

    def mean(value):
        return (
            averaged(total(value))
            if s.pick(0, 1, 1)
            else spellings.reduce(s, "ReduceMean", value, axes, keepdims=0)
        )

    def restored(value):
        value = s("Reshape", value, s.ints(kept)) if s.pick(0, 1, 1) else s("Unsqueeze", value, s.ints(axes))
        return s("Expand", value, s.ints([1, *kept[1:]])) if not s.is_plain and s.pick(0, 1) else value

    def excess(squares, centre):
        return s("Max", s.constant(0), s("Sub", squares, spellings.square(s, centre, 0)))

    way = "Flax" if s.is_plain else s.pick("Flax", "Flax", "Flax in two passes", "keepdims")
    if way == "keepdims":
        centre = averaged(restored(total(x)))
        variance = excess(averaged(restored(total(spellings.square(s, x, 0)))), centre)
    elif way == "Flax":
        centre = restored(flat := mean(x))
        variance = restored(excess(mean(spellings.square(s, x, 0)), flat))
    else:
        centre = restored(flat := mean(x))
        variance = restored(mean(spellings.square(s, s("Sub", x, restored(flat)), 0)))
    deviation, padded = s("Sub", x, centre), s("Add", variance, s.scalar(1e-3, rank))
    if s.pick(0, 0, 1):
        spellings.over_root(s, deviation, padded)
    else:
        scale = s.weight(s.pick(tail, [*[1] * len(leading), *tail]))
        s("Mul", deviation, s("Mul", spellings.inverse_root(s, padded), scale))


def write_as_keras(s):
    s.opset, s.dtype = s.pick(11, 13, 15, 18), np.float32
    length, others = s.pick(4, 5), [0, 2, 3]
    shape = [*(s.pick(2, 3) for _ in range(s.pick(1, 2))), length]
    x, channels = s.input(shape), np.prod(shape[:-1])
    rows = s("Reshape", x, s.ints([1, s.pick(-1, channels), length, 1]))
    centre = spellings.reduce(s, "ReduceMean", rows, others)
    squares = spellings.reduce(s, "ReduceSumSquare", s("Sub", rows, centre), others, keepdims=0)
    if s.is_plain or s.pick(0, 1):
        count, back = s.constant(length), s.ints(shape)
        ones, zeros = s.constant(np.ones(channels)), s.constant(np.zeros(channels))
    else:
        sizes = s("Gather", s("Shape", rows), s.ints(others))
        count = spellings.cast(s, spellings.reduce(s, "ReduceProd", sizes, [0], keepdims=0), s.dtype)
        back = spellings.cast(s, spellings.cast(s, s("Shape", x), np.int32), np.int64)
        ones, zeros = (s("Expand", s.constant(number), s.ints([channels])) for number in (1, 0))
    flat = s("Squeeze", centre, axes=others) if s.opset < 13 else s("Squeeze", centre, s.ints(others))
    normalized = s("BatchNormalization", rows, ones, zeros, flat, s("Div", squares, count), epsilon=1e-3)
    s("Mul", s("Reshape", normalized, back), s.weight([length]))
