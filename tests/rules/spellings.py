"""Random spellings of the pieces that several families of sites share. Each takes the site first."""

import math

import numpy as np
from onnx import helper


def cast(s, value, dtype):
    return s("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def perhaps_copied(s, value):
    if s.is_plain or s.random.random() < 0.85:
        return value
    return s("Identity", value) if s.pick(0, 1) else cast(s, value, s.dtype)


def product(s, *factors):
    """In a random order and bracketing."""
    rest = list(factors)
    while len(rest) > 1:
        s.random.shuffle(rest)
        rest.append(s("Mul", rest.pop(), rest.pop()))
    return rest[0]


def square(s, value, rank):
    return s("Mul", value, value) if s.pick(0, 1) else s("Pow", value, s.number(2, rank))


def reduce(s, op, value, axes, **attributes):
    if s.opset < (13 if op == "ReduceSum" else 18):
        return s(op, value, axes=axes, **attributes)
    return s(op, value, s.ints(axes), **attributes)


def mean(s, value, rank, tail):
    """Along the last axes, whose sizes are `tail`."""
    axes = [s.pick(axis, axis + rank) if s.opset >= 11 else axis + rank for axis in range(-len(tail), 0)]
    way = "ReduceMean" if s.is_plain else s.pick("ReduceMean", "ReduceMean", "ReduceSum", "GlobalAveragePool")
    if way == "ReduceSum" and "W" not in tail:
        total, count = reduce(s, way, value, axes), math.prod(tail)
        return s("Div", total, s.constant(count)) if s.pick(0, 1) else s("Mul", total, s.constant(1 / count))
    if way == "GlobalAveragePool" and rank - len(tail) == 2 and s.dtype != np.float64:
        return s(way, value)
    return reduce(s, "ReduceMean", value, axes, **s.pick({}, {"keepdims": 1}))


def inverse_root(s, value):
    way = "Reciprocal" if s.is_plain else s.pick("Reciprocal", "Div", "Pow")
    if way == "Pow":
        return s("Pow", value, s.number(-0.5))
    root = s("Sqrt", value)
    return s("Reciprocal", root) if way == "Reciprocal" else s("Div", s.constant(1), root)


def over_root(s, numerator, value):
    return (
        s("Div", numerator, s("Sqrt", value)) if s.pick(0, 1) else s("Mul", numerator, inverse_root(s, value))
    )
