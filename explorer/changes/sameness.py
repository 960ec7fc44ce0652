"""When two nodes, or two constants, of different models are the same."""

from collections.abc import Hashable
from functools import cache

import numpy as np
import onnx

from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.graph.storage.constant_data import Constant

# What these attributes mean when they are left out, which no schema states.
_IMPLIED = {"pads": 0, "strides": 1, "dilations": 1, "output_padding": 0}
_GRAPHS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


class Stored:
    """The constants that a model stores, as against those that its nodes compute.

    An input's default counts too, since optimisers take it for a weight.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        main = graph.main
        tensors = graph.skeleton.graph.initializer
        self._defaults = {main.values[t.name]: t for t in tensors if main.values[t.name].has_default}

    def constant(self, value: Value) -> Constant | None:
        if value.producer:
            return constant_of(value) if value.producer.op == "Constant" else None
        if tensor := self._defaults.get(value):
            return from_attribute(onnx.helper.make_attribute("value", tensor), self._graph.weights)
        return constant_of(value)


def outline(constant: Constant) -> Hashable:
    """Equal for equal constants. It reads no large one, so those have to be compared as well."""
    if constant.key and constant.dtype != onnx.TensorProto.STRING:
        return constant.key
    return constant.dtype, constant.shape


def are_equal(first: Constant, second: Constant) -> bool:
    """Bit for bit, so that a NaN equals itself."""
    if first is second:
        return True
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if first.dtype == onnx.TensorProto.STRING:
        return bool(np.array_equal(first.array, second.array))
    if first.key:
        return first.key == second.key
    return bool(np.array_equal(_bits(first), _bits(second)))


def _bits(constant: Constant) -> Array:
    flat = np.ascontiguousarray(constant.array).ravel()
    return flat.view(f"u{min(flat.itemsize, 8)}")


def signature(node: Node) -> Hashable:
    """A node's operator and attributes, without those at their default, and without the insides of subgraphs."""
    outputs = len(node.outputs)
    while outputs and not node.outputs[outputs - 1].name:
        outputs -= 1
    known, key = node.scope.graph.table(_settings_in), (node.op, node.scope.opset, node.attribute_bytes())
    if key not in known:
        known[key] = _settings(node)
    return node.op, "" if node.is_standard else node.proto.overload, outputs, known[key]


def _settings_in(graph: Graph) -> dict[Hashable, Hashable]:
    """For each graph apart, since equal stand-ins of two graphs stand for other data."""
    return {}


def _settings(node: Node) -> Hashable:
    attributes = []
    for attribute in node.proto.attribute[:]:
        content, defaults = _content(attribute, node), _defaults(node.op, node.scope.opset)
        usual = defaults.get(attribute.name) if defaults else None
        is_default = usual is not None and content == _content(usual, node)
        is_implied = defaults is not None and set(attribute.ints) == {_IMPLIED.get(attribute.name)}
        if not (is_default or is_implied):
            attributes.append((attribute.name, content))
    return frozenset(attributes)


@cache
def _defaults(op: str, opset: int) -> dict[str, onnx.AttributeProto] | None:
    """None for an operator that has no schema."""
    if (schema := protos.schema(op, opset)) is None:
        return None
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}


def bodies_of(node: Node) -> list[tuple[Scope, protos.Body]]:
    """By the attribute's name, since two models may list their attributes in another order."""
    named = sorted(zip(protos.subgraphs(node.proto), node.bodies, strict=True), key=lambda pair: pair[0][0])
    return [(scope, body) for (_, body), scope in named]


def _content(attribute: onnx.AttributeProto, node: Node) -> Hashable:
    if attribute.ref_attr_name:
        return attribute.ref_attr_name
    if attribute.type in _GRAPHS:
        return tuple((len(graph.input), len(graph.output)) for graph in (attribute.g, *attribute.graphs))
    if known := from_attribute(attribute, node.scope.graph.weights):
        array = known.array
        return known.dtype, known.shape, str(array.tolist()) if array.dtype.kind in "OSU" else array.tobytes()
    return attribute.SerializeToString()
