"""What the nodes behind a value tell of its numbers. No later rewrite changes the answers."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from explorer.graph.constants import first_constant, from_attribute
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import is_float, numpy_dtype

# Their results are taken to be finite if their inputs are.
_MOVE_OR_SCALE = """
    Abs Add Cast CastLike Clip Concat ConstantOfShape Expand Flatten Gather GatherElements GatherND Identity Max Min Mul
    Neg Pad Range Relu Reshape ScatterND Slice Split Squeeze Sub Tile Transpose Trilu Unsqueeze Where
"""
_KEEP_FINITE = frozenset(_MOVE_OR_SCALE.split())


def depends_on_data(value: Value) -> bool:
    """Whether the numbers that the caller passes may bear on it, and not only their shapes."""
    behind = _behind(value, lambda node: () if node.op in protos.MEASURING else node.inputs)
    return any(each.first_producer.bodies if each.first_producer else each.stored is None for each in behind)


def is_finite(value: Value) -> bool:
    """Whether it only moves and scales integers and finite constants."""
    return all(map(_brings_no_infinity, _behind(value, _float_inputs)))


def _float_inputs(node: Node) -> Iterable[Value | None]:
    return filter(_may_be_float, node.inputs) if _may_be_float(node.outputs[0]) else ()


def _brings_no_infinity(value: Value) -> bool:
    node = value.first_producer
    if not _may_be_float(value):
        return True
    if known := first_constant(value):
        return bool(np.isfinite(known.array).all())
    if node and node.op == "ConstantOfShape" and (item := node.attribute("value")):
        return bool((known := from_attribute(item)) and np.isfinite(known.array).all())
    if node and node.op == "Add":  # Two masks of the lowest float overflow where both hide a place.
        return not all(each and depends_on_data(each) for each in node.inputs)
    return node is not None and node.op in _KEEP_FINITE


def _may_be_float(value: Value | None) -> bool:
    return value is not None and (not (dtype := dtype_of(value)) or is_float(numpy_dtype(dtype)))


def _behind(value: Value, inputs_of: Callable[[Node], Iterable[Value | None]]) -> Iterator[Value]:
    """The value, and those from which it was first computed."""
    seen, stack = {value}, [value]
    while stack:
        yield (current := stack.pop())
        for each in inputs_of(current.first_producer) if current.first_producer else ():
            if each and each not in seen:
                seen.add(each)
                stack.append(each)
