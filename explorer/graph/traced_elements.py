"""Following the numbers in short lists, from a Shape through arithmetic to a Reshape or a Slice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from explorer.graph import size_terms
from explorer.graph.constant_data import Constant
from explorer.graph.constants import from_attribute
from explorer.graph.graph import Node
from explorer.graph.size_terms import Symbol, Terms, Trace, is_size
from explorer.graph.types import numpy_dtype

LONGEST = 8
Elements = tuple[Any, ...]
_T = onnx.TensorProto
_INTEGERS = (_T.INT32, _T.INT64)
_FLOATS = (_T.FLOAT16, _T.FLOAT, _T.DOUBLE)
_INT32_END = 2**31  # Arithmetic is followed only where neither integer type overflows.


class Step:
    """A node, and what is known of its inputs."""

    def __init__(self, node: Node, inputs: list[Trace | None]) -> None:
        self.node = node
        self.inputs = inputs

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def shape(self, index: int) -> Terms | None:
        known = self.inputs[index] if index < len(self.inputs) else None
        return known.shape if known else None

    def elements(self, index: int) -> Elements | None:
        known = self.inputs[index] if index < len(self.inputs) else None
        return known.elements if known else None

    def setting(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attribute(name)
        return onnx.helper.get_attribute_value(attribute) if attribute else default

    def slice_bounds(self) -> list[tuple[int, Any, Any, Any]] | None:
        """The axis, start, end and step of each cut that a Slice makes."""
        starts, ends = self.setting("starts", self.elements(1)), self.setting("ends", self.elements(2))
        if starts is None or ends is None:
            return None
        axes = self.elements(3) if self.has(3) else self.setting("axes", range(len(starts)))
        steps = self.elements(4) if self.has(4) else [1] * len(starts)
        if axes is None or steps is None or not are_integers(axes):
            return None
        return list(zip(axes, starts, ends, steps, strict=True))


def are_integers(elements: Any) -> bool:
    return all(type(element) is int for element in elements)


def of_constant(known: Constant) -> Elements | None:
    if len(known.shape) > 1 or known.size > LONGEST:
        return None
    if known.dtype in _FLOATS:
        return tuple(known.array.ravel())
    return tuple(known.array.ravel().tolist()) if known.dtype in (*_INTEGERS, _T.BOOL) else None


def elements_of(step: Step, shape: Terms | None) -> Elements | None:
    """The elements of the node's first output, which has this shape."""
    follow = _FOLLOW.get(step.node.op)
    if follow is None or shape is None or len(shape) > 1:
        return None
    length = shape[0] if shape else 1
    if not isinstance(length, int) or length > LONGEST:
        return None
    return follow(step, length)


def _shape(step: Step, length: int) -> Elements | None:
    sizes = step.shape(0)
    return None if sizes is None else sizes[step.setting("start") : step.setting("end")]


def _unchanged(step: Step, length: int) -> Elements | None:
    return step.elements(0)


def _gather(step: Step, length: int) -> Elements | None:
    items, indices = step.elements(0), step.elements(1)
    if items is None or indices is None or not are_integers(indices):
        return None
    return tuple(items[index] for index in indices)


def _slice(step: Step, length: int) -> Elements | None:
    items, bounds = step.elements(0), step.slice_bounds()
    if items is None or not bounds:
        return None
    _, start, end, stride = bounds[0]
    return items[start:end:stride] if are_integers([start, end, stride]) and stride > 0 else None


def _concat(step: Step, length: int) -> Elements | None:
    joined: list[Any] = []
    for index in range(len(step.inputs)):
        shape = step.shape(index)
        if not shape or not isinstance(shape[0], int):
            return None
        joined += step.elements(index) or [None] * shape[0]
    return tuple(joined)


def _fill(step: Step, length: int) -> Elements | None:
    attribute = step.node.attribute("value")
    known = from_attribute(attribute) if attribute else None
    item = of_constant(known) if known else None
    return item * length if item else None


def _each(function: Callable[..., Any]) -> Callable[[Step, int], Elements | None]:
    """An operator that works element by element."""

    def follow(step: Step, length: int) -> Elements | None:
        columns = []
        for index in range(len(step.inputs)):
            column = step.elements(index) or (None,)
            columns.append(column * length if len(column) == 1 else column)
        rows = zip(*columns, strict=True)
        with np.errstate(all="ignore"):
            return tuple(None if any(item is None for item in row) else function(*row) for row in rows)

    return follow


def _cast(step: Step, length: int) -> Elements | None:
    to = step.setting("to")

    def convert(item: Any) -> Any:
        if isinstance(item, Symbol):
            return item if to in _INTEGERS else None
        if to in _FLOATS:
            return numpy_dtype(to).type(item)
        if to in _INTEGERS and abs(float(item)) < _INT32_END:
            return int(item)
        return item if to == _T.INT64 and type(item) is int else None

    return _each(convert)(step, length)


def _arithmetic(on_numbers: Callable[[Any, Any], Any], on_sizes: Callable[[Any, Any], Any]) -> Any:
    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, Symbol) or isinstance(b, Symbol):
            return on_sizes(a, b) if is_size(a) and is_size(b) else None
        result = on_numbers(a, b)
        return None if type(result) is int and abs(result) >= _INT32_END else result

    return _each(apply)


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, np.floating):
        return a / b
    return a // b if a >= 0 and b > 0 else None


def _equal(a: Any, b: Any) -> bool | None:
    if not (isinstance(a, Symbol) or isinstance(b, Symbol)):
        return bool(a == b)
    if a == b:
        return True
    return None if is_size(a) and is_size(b) else False  # No size is negative.


_FOLLOW: dict[str, Callable[[Step, int], Elements | None]] = {
    **dict.fromkeys(("Identity", "Reshape", "Squeeze", "Unsqueeze"), _unchanged),
    "Shape": _shape,
    "Gather": _gather,
    "Slice": _slice,
    "Concat": _concat,
    "ConstantOfShape": _fill,
    "Cast": _cast,
    "Add": _arithmetic(lambda a, b: a + b, lambda a, b: size_terms.total([a, b])),
    "Sub": _arithmetic(lambda a, b: a - b, size_terms.difference),
    "Mul": _arithmetic(lambda a, b: a * b, lambda a, b: size_terms.product([a, b])),
    "Div": _arithmetic(_divide, size_terms.quotient),
    "Sqrt": _each(np.sqrt),
    "Reciprocal": _each(np.reciprocal),
    "Equal": _each(_equal),
    "Where": _each(lambda condition, a, b: a if condition else b),
}
