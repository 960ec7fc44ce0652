"""Which values are constants, and reading them only when asked."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import DTYPES, Array, is_float, numpy_dtype
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import SMALL, Weights

SEEN_THROUGH = frozenset(
    {"Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "ConstantOfShape"}
)
CONSTANT_OPS = SEEN_THROUGH | {"Constant"}  # No other operator's result counts as a constant.
DEPTH = 32
_LARGEST_FILL = 2**16  # A larger fill is never spelled out.
_NUMBERS = {
    onnx.AttributeProto.FLOAT: np.float32,
    onnx.AttributeProto.FLOATS: np.float32,
    onnx.AttributeProto.INT: np.int64,
    onnx.AttributeProto.INTS: np.int64,
}


def constant_of(value: Value | None, depth: int = DEPTH) -> Constant | None:
    if value is None or value.constant:
        return value.constant if value else None
    node = value.producer
    try:
        if value.stored is not None:
            value.constant = _from_tensor(value.stored, value.scope.graph.weights)
        elif node and node.op == "Constant":
            value.constant = from_attribute(node.proto.attribute[0], value.scope.graph.weights)
        elif node and node.op in SEEN_THROUGH and depth:
            return _see_through(node, depth - 1)  # Not remembered: a rewrite upstream may be undone.
    except (ValueError, TypeError, IndexError, KeyError, OverflowError):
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
    with suppress(ValueError, TypeError, IndexError, KeyError, OverflowError):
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
    while (node := value.producer) and node.op in SEEN_THROUGH - {"ConstantOfShape"} and node.inputs[0]:
        value = node.inputs[0]
    return value


def from_attribute(attribute: onnx.AttributeProto, weights: Weights | None = None) -> Constant | None:
    """None for what is no constant: a function's attribute reference, a graph, a sparse tensor."""
    if weights and attribute.type == onnx.AttributeProto.TENSOR and math.prod(attribute.t.dims) > 8:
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
    if tensor.data_type not in DTYPES or min(tensor.dims, default=0) < 0:
        return None
    return Constant(tensor.data_type, tuple(tensor.dims), lambda: weights.read(tensor))


def argument(node: Node, name: str, index: int, depth: int = DEPTH) -> Constant | None:
    """A constant that older opsets keep as an attribute and newer ones as an input."""
    if attribute := node.attribute(name):
        return from_attribute(attribute)
    return constant_of(node.inputs[index], depth) if index < len(node.inputs) else None


def _see_through(node: Node, depth: int) -> Constant | None:
    source = constant_of(node.inputs[0], depth)
    if source is None or node.op == "Identity":
        return source
    if any(attribute.ref_attr_name for attribute in node.proto.attribute):
        return None
    if node.op == "ConstantOfShape":
        shape = tuple(source.array.tolist()) if source.key else (-1,)
        item = argument(node, "value", 1) if node.proto.attribute else Constant.of(np.zeros(1, np.float32))
        if not item or min(shape, default=0) < 0 or math.prod(shape) > _LARGEST_FILL:
            return None
        return Constant(item.dtype, shape, lambda: np.broadcast_to(item.array.reshape(()), shape))
    if node.op in ("Cast", "CastLike"):
        like, given_type = node.inputs[-1], node.attribute("to")
        assert like
        to = given_type.i if given_type else like.type().dtype
        dtype = numpy_dtype(to)
        sample = source.array if source.size <= SMALL else np.array([np.inf]).astype(np.float32)
        if not (is_plain(numpy_dtype(source.dtype)) and can_cast(sample, dtype)):
            return None
        return Constant(to, source.shape, lambda: cast(source.array, dtype))
    # The rest only rearrange sizes, so work on an array that takes no memory.
    hollow = np.broadcast_to(np.False_, source.shape)
    given = argument(node, "shape" if node.op == "Reshape" else "axes", 1, depth // 4)
    if not given or not given.key:
        return None
    numbers = tuple(given.array.ravel().tolist())
    if node.op == "Reshape":
        allowzero = node.attribute("allowzero")
        sizes = [
            source.shape[i] if n == 0 and not (allowzero and allowzero.i) else n
            for i, n in enumerate(numbers)
        ]
        shape = hollow.reshape(sizes).shape
    else:
        shape = (np.expand_dims(hollow, numbers) if node.op == "Unsqueeze" else hollow.squeeze(numbers)).shape
    return Constant(source.dtype, shape, lambda: source.array.reshape(shape))


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Booleans, and numbers of 8 bits or more that no saturation or rounding mode bears on."""
    return dtype.name == "bfloat16" or (dtype.kind in "biuf" and dtype.type.__module__ == "numpy")


def can_cast(array: Array, dtype: np.dtype[Any]) -> bool:
    """ONNX leaves a float undefined when it does not fit the integer type, and runtimes do differ there."""
    if not (is_plain(array.dtype) and is_plain(dtype)):
        return False
    if not (is_float(array.dtype) and dtype.kind in "iu"):
        return True
    limits = np.iinfo(dtype)
    return all(limits.min <= item <= limits.max for item in array.astype(float).ravel().tolist())


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtype)
