"""Which values are constants, and reading them only when asked."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache, lru_cache, partial

import numpy as np
import onnx

from explorer.graph.evaluation.contents import FAILURES
from explorer.graph.evaluation.facts import is_plain_node
from explorer.graph.evaluation.on_constants import result_of
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import DTYPES, numpy_dtype
from explorer.graph.storage.constant_data import SHORT, Constant
from explorer.graph.storage.weights import Weights

SEEN_THROUGH = frozenset(
    {"Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "ConstantOfShape"}
)
CONSTANT_OPS = SEEN_THROUGH | {"Constant"}  # No other operator's result counts as a constant.
_DERIVING = SEEN_THROUGH - {"ConstantOfShape"}
DEPTH = 32
_LARGEST_FILL = 2**16  # A larger fill is never spelled out.
_NUMBERS = {
    onnx.AttributeProto.FLOAT: np.float32,
    onnx.AttributeProto.FLOATS: np.float32,
    onnx.AttributeProto.INT: np.int64,
    onnx.AttributeProto.INTS: np.int64,
}


def constant_of(value: Value | None, depth: int = DEPTH) -> Constant | None:
    if value is None:
        return None
    node = value.producer
    if value.constant or (node and node.op not in CONSTANT_OPS):
        return value.constant
    try:
        if value.stored is not None:
            value.constant = _from_tensor(value.stored, value.scope.graph.weights)
        elif node and node.op == "Constant":
            value.constant = from_attribute(node.proto.attribute[0], value.scope.graph.weights)
        elif node and node.op in SEEN_THROUGH and depth:
            return _see_through(node, depth - 1)  # Asked each time: a rewrite upstream may be undone.
    except FAILURES:
        return None  # The data does not fit its declaration, so nothing may be assumed of it.
    return value.constant


def first_constant(value: Value) -> Constant | None:
    """The data that the value was stored with, or is a copy of. No later rewrite changes the answer."""
    node = value.first_producer
    while node and node.op == "Identity" and node.inputs[0]:
        value = node.inputs[0]
        node = value.first_producer
    if node is None or (node.op == "Constant" and node is value.producer):
        return constant_of(value)
    with suppress(*FAILURES):
        return (
            from_attribute(node.proto.attribute[0], value.scope.graph.weights)
            if node.op == "Constant"
            else None
        )
    return None


def short_integers(value: Value) -> Constant | None:
    """A short constant list of sizes. Shape inference is handed one as it is, however the model derives it."""
    known = constant_of(value)
    return known if known and known.key and known.dtype == onnx.TensorProto.INT64 else None


def is_stored(value: Value) -> bool:
    """Whether no operator computes it, other than a Constant."""
    return value.producer is None or value.producer.op == "Constant"


def origin(value: Value) -> Value:
    """The stored value that a constant is derived from."""
    while (node := value.producer) and node.op in _DERIVING and node.inputs[0]:
        value = node.inputs[0]
    return value


def from_attribute(attribute: onnx.AttributeProto, weights: Weights | None = None) -> Constant | None:
    """None for what is no constant: a function's attribute reference, a graph, a sparse tensor."""
    if weights and attribute.type == onnx.AttributeProto.TENSOR and math.prod(attribute.t.dims[:]) > SHORT:
        return _from_tensor(attribute.t, weights)
    return _from_short_attribute(attribute.SerializeToString())


@lru_cache(maxsize=4096)
def _from_short_attribute(data: bytes) -> Constant | None:
    attribute = onnx.AttributeProto.FromString(data)
    if attribute.ref_attr_name:
        return None
    if attribute.type == attribute.TENSOR:
        try:
            return Constant.of(onnx.numpy_helper.to_array(attribute.t))
        except (ValueError, TypeError, KeyError):
            return None
    if attribute.type in _NUMBERS:
        return Constant.of(np.array(onnx.helper.get_attribute_value(attribute), _NUMBERS[attribute.type]))
    if attribute.type == attribute.STRING:
        return Constant.of(np.array(attribute.s.decode(errors="replace")))
    if attribute.type == attribute.STRINGS:
        return Constant.of(np.array([item.decode(errors="replace") for item in attribute.strings]))
    return None


def _from_tensor(tensor: onnx.TensorProto, weights: Weights) -> Constant | None:
    dtype, shape = tensor.data_type, tuple(tensor.dims[:])
    if dtype not in DTYPES or (shape and min(shape) < 0):
        return None
    return Constant(dtype, shape, partial(weights.read, tensor))


def _see_through(node: Node, depth: int) -> Constant | None:
    source = constant_of(node.inputs[0], depth)
    if source is None or node.op == "Identity":
        return source
    inputs: list[Constant | None] = [source]
    if node.op == "CastLike":
        like = node.inputs[1]
        inputs.append(_like(like.type().dtype) if like else None)
    elif len(node.inputs) > 1:
        inputs.append(constant_of(node.inputs[1], depth // 4))
    if node.seen_through is None or node.seen_through[0] != inputs:
        node.seen_through = inputs, None  # In case it fails.
        node.seen_through = inputs, _worked_out(node, inputs)
    return node.seen_through[1]


@cache
def _like(dtype: int) -> Constant:
    return Constant.of(np.zeros(0, numpy_dtype(dtype)))


def _worked_out(node: Node, inputs: list[Constant | None]) -> Constant | None:
    is_fill, lacks_axes = node.op == "ConstantOfShape", node.op == "Squeeze" and not node.proto.attribute
    if not is_plain_node(node) or (lacks_axes and len(inputs) == 1):
        return None
    if not all(known and known.key for known in (inputs if is_fill else inputs[1:])):
        return None
    result = result_of(node, inputs, to_store=False)
    return None if is_fill and result.size > _LARGEST_FILL else result
