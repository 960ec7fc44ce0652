"""Working out an operator's result with numpy. Only operators that every runtime computes alike are here."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx

from explorer.graph.evaluation import size_rules
from explorer.graph.evaluation.casts import can_cast, cast
from explorer.graph.evaluation.facts import Arguments, plain
from explorer.graph.evaluation.symbols import Integer, Undefined, is_at_least, least_of, quotient, symbols_in
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, is_float, numpy_dtype

# What a node that breaks its schema or its inputs' shapes makes numpy raise. `Undefined` is a ValueError.
FAILURES = (ValueError, TypeError, IndexError, KeyError, OverflowError)
_HALF_ROUNDING = 1e-2  # A float16 result that is further off has overflowed or underflowed.
_SMALL_MULTIPLE = 4096


def evaluate(given: Arguments, shape: tuple[int, ...]) -> Array:
    """The node's result, whose shape the caller has from `size_rules`."""
    op = given.node.op
    with np.errstate(all="ignore"):
        result = np.asarray(_MOVES[op](given, shape) if op in _MOVES else _calculate(given))
    if result.shape != shape:
        raise Undefined("the inputs do not fit together")
    return result


def result_dtype(given: Arguments) -> int:
    op = given.node.op
    if op in protos.MEASURING:
        return onnx.TensorProto.INT64
    if op in _COMPARISONS:
        return onnx.TensorProto.BOOL
    if op == "Cast":
        return int(given.attribute("to"))
    if op == "ConstantOfShape":
        value = given.attribute("value", None)
        return int(value.data_type) if value else onnx.TensorProto.FLOAT
    fact = given.facts[1 if op in ("Where", "CastLike") else 0]
    if fact is None or not fact.dtype:
        raise Undefined("the type of an input is not known")
    return fact.dtype


# Operators that only move elements about


def _reshape(given: Arguments, shape: tuple[int, ...]) -> Array:
    return given.content().reshape(shape)


def _slice(given: Arguments, shape: tuple[int, ...]) -> Array:
    data, cuts = given.content(), size_rules.cuts(given)
    return data[
        tuple(slice(*plain(cuts[axis])) if axis in cuts else slice(None) for axis in range(data.ndim))
    ]


def _gather(given: Arguments, shape: tuple[int, ...]) -> Array:
    data, indices = given.contents()
    picked = np.take(data, indices.ravel(), given.axis(data.ndim, 0))
    return picked.reshape(shape)


def _fill(given: Arguments, shape: tuple[int, ...]) -> Array:
    value = given.attribute("value", None)
    if value and onnx.external_data_helper.uses_external_data(value):
        raise Undefined("the value is kept in another file")
    item = onnx.numpy_helper.to_array(value) if value else np.zeros(1, np.float32)
    return np.broadcast_to(item.reshape(()), shape)


_MOVES: dict[str, Callable[[Arguments, tuple[int, ...]], Any]] = {
    **dict.fromkeys(["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"], _reshape),
    "Concat": lambda given, shape: np.concatenate(given.contents(), given.attribute("axis")),
    "ConstantOfShape": _fill,
    "Expand": lambda given, shape: np.broadcast_to(given.content(), shape),
    "Gather": _gather,
    "Range": lambda given, shape: np.arange(*plain([content.item() for content in given.contents()])),
    "Shape": lambda given, shape: np.array(size_rules.measured(given), object),
    "Size": lambda given, shape: np.array(size_rules.product(given.shape()), object),
    "Slice": _slice,
    "Transpose": lambda given, shape: given.content().transpose(size_rules.permutation(given)),
    "Where": lambda given, shape: np.where(*given.contents()),
}
MOVES = frozenset(_MOVES)


# Operators that calculate

_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
_ON_ANY_NUMBERS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Sub": np.subtract,
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Div": np.divide,
    "Exp": np.exp,
    "Floor": np.floor,
    "Log": np.log,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
CASTS = frozenset({"Cast", "CastLike"})
OPERATORS = frozenset({*_MOVES, *_ON_ANY_NUMBERS, *_ON_FLOATS, *CASTS, "Mod"})


def _calculate(given: Arguments) -> Any:
    op, dtype = given.node.op, numpy_dtype(result_dtype(given))
    arrays = [given.content()] if op in CASTS else given.contents()
    if any(array.dtype == object for array in arrays):
        return _on_sizes(given, arrays, dtype)
    if op in CASTS:
        if not can_cast(arrays[0], dtype):
            raise Undefined("a float does not fit the integer type")
        return (
            _to_half(arrays[0]) if dtype == np.float16 and not given.may_overflow else cast(arrays[0], dtype)
        )
    if not is_float(arrays[0].dtype):
        return _on_integers(given, arrays)
    if op == "Mod" or (op in ("Max", "Min") and any(np.isnan(array).any() for array in arrays)):
        raise Undefined(f"runtimes disagree on this {op}")
    function = _ON_FLOATS.get(op) or _ON_ANY_NUMBERS[op]
    if dtype == np.float16:
        return _to_half(function(*[array.astype(np.float32) for array in arrays]))
    return cast(np.asarray(function(*arrays)), dtype)


def _to_half(exact: Array) -> Array:
    """A runtime may carry a chain of float16 in float, so its next step could undo an overflow."""
    rounded = cast(np.asarray(exact), np.dtype(np.float16))
    if not np.isclose(rounded.astype(float), exact, rtol=_HALF_ROUNDING, atol=0, equal_nan=True).all():
        raise Undefined("a float16 result would overflow or underflow")
    return rounded


def _on_integers(given: Arguments, arrays: list[Array]) -> Any:
    op = given.node.op
    if op in _ON_ANY_NUMBERS:
        return _ON_ANY_NUMBERS[op](*arrays)
    if op not in ("Div", "Mod"):
        raise Undefined(f"runtimes disagree on {op} of integers")
    a, b = arrays
    if (b == 0).any() or ((a == np.iinfo(a.dtype).min) & (b == -1)).any():
        raise Undefined("an integer division divides by zero or overflows")
    if op == "Div":
        return (a - np.fmod(a, b)) // b  # ONNX truncates toward zero, where numpy rounds down.
    return np.fmod(a, b) if given.attribute("fmod", 0) else np.mod(a, b)


def _on_sizes(given: Arguments, arrays: list[Array], dtype: np.dtype[Any]) -> Any:
    """At least one element is known only at run time."""

    def divide(a: Integer, b: Integer) -> Integer:
        if (exact := quotient(a, b)) is not None:
            return exact
        least = 0 if is_at_least(a, 0) and is_at_least(b, 0) else None
        return given.symbols.named("quotient", a, b, least=least)

    def largest(*sizes: Integer) -> Integer:
        if not least_of(*sizes):
            raise Undefined("a size is known only at run time")
        return sizes[0] if len(set(sizes)) == 1 else given.symbols.named("largest", frozenset(sizes), least=1)

    op, arrays = given.node.op, [array.astype(object) for array in arrays]
    if (op in CASTS and dtype in (np.int32, np.int64)) or op in ("Add", "Mul", "Neg", "Sub"):
        result = np.asarray(arrays[0] if op in CASTS else _ON_ANY_NUMBERS[op](*arrays), object)
        if dtype == np.int32 and not all(map(_fits_32_bits, result.flat)):
            raise Undefined("a number may wrap around")
        return result
    if op == "Max":
        return np.asarray(np.frompyfunc(largest, len(arrays), 1)(*arrays), object)
    if op in ("Div", "Equal"):
        return np.asarray(np.frompyfunc(divide if op == "Div" else _is_equal, 2, 1)(*arrays), object)
    raise Undefined("a size is known only at run time")


def _fits_32_bits(number: Integer) -> bool:
    """A size is taken to fit, and so is a small multiple of one. Any other number that the model computes is not."""
    if isinstance(number, int):
        return -(2**31) <= number < 2**31
    is_made_of_sizes = all(symbol.least is not None for symbol in symbols_in(number))
    return is_made_of_sizes and all(abs(times) <= _SMALL_MULTIPLE for _, times in number.terms)


def _is_equal(a: Integer, b: Integer) -> bool:
    if a == b or is_at_least(a - b, 1) or is_at_least(b - a, 1):
        return a == b
    raise Undefined("two sizes may or may not be equal")
