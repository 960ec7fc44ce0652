"""Converting a model to float16. It keeps its inputs and outputs, and the new weights are worked out on demand."""

import math
from functools import partial

import numpy as np
import onnx

from explorer.changes.optimizers import FLOAT16
from explorer.changes.precision.floats import FLOAT, Floats, cast, output_variable
from explorer.errors import ExplorerError
from explorer.graph.constants import from_attribute
from explorer.graph.graph import Node, Scope, Value
from explorer.graph.indexing import build_graph
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.lazy_tensors import ComputedTensor, is_external
from explorer.graph.storage.source import Source
from explorer.graph.storage.weights import Weights
from explorer.words import take_name

_HALF = onnx.TensorProto.FLOAT16
_LARGEST, _SMALLEST = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_subnormal)
_STAY_IN_FLOAT = protos.RANDOM_OPERATORS | {"QuantizeLinear", "DequantizeLinear", "BitCast"}
# These keep a running result, or sum powers, with no wider type for that.
# Runs round only what an operator gives, so they would miss the error.
_LOSE_INSIDE = frozenset(
    {"CumSum", "CumProd", "ReduceProd", "ReduceL2", "ReduceLogSumExp", "LpPool", "GlobalLpPool", "LRN"}
    | {"MeanVarianceNormalization", "LpNormalization", "InstanceNormalization", "GroupNormalization"}
)


def in_float16(source: Source) -> Source:
    converter = _Converter(source)
    if not converter.narrowed and not source.skeleton.graph.input:
        raise ExplorerError(
            f"{source.name} has no inputs, and only what comes from those is converted to float16."
        )
    if not converter.narrowed:
        raise ExplorerError(
            f"{source.name} computes nothing in float32 that could be converted, so it has no float16 version."
        )
    return converter.result()


def _rounded(constant: Constant) -> Array:
    """A finite number stays finite, as a mask needs, and an epsilon stays above zero."""
    array = constant.array
    if array.size == 1 and 0 < abs(array.item()) < _SMALLEST:
        return np.asarray(np.sign(array) * _SMALLEST, np.float16)
    with np.errstate(over="ignore"):
        halves = np.array(array, np.float16)
    overflowed = np.isinf(halves) & np.isfinite(array)
    halves[overflowed] = np.sign(array[overflowed]) * _LARGEST
    return halves


def _is_beyond_range(constant: Constant | None) -> bool:
    if constant is None or constant.dtype != FLOAT or constant.size != 1:
        return False
    return _LARGEST < abs(float(constant.array.item())) < math.inf


class _Converter:
    """Only data is converted: what comes from a float input or a layer's weight, and masks.

    What is worked out from sizes and positions stays in float. Float16 would get it right on short inputs only.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._graph = graph = build_graph(source.skeleton, source.weights, {})
        self._floats = Floats(graph)
        self._fresh = partial(take_name, set(graph.names))
        self._weights = Weights(onnx.ModelProto(), None)
        self.narrowed: dict[Node, set[int]] = {}  # With the positions of the inputs that it reads as halves.
        self._made_in_half: set[Value] = set()
        self._half_names: dict[Value, str] = {}
        self._choose()

    def result(self) -> Source:
        model = protos.copy(self._graph.skeleton)
        for tensor in filter(is_external, protos.tensors(model)):
            tensor.CopyFrom(self._weights.hold(tensor.name, self._source.weights.lazy(tensor)))
        self._convert(self._graph.main, model.graph)
        model.ir_version = max(model.ir_version, 4)  # Before that, a new weight would have to be an input.
        return Source(FLOAT16, None, model, self._weights)

    # Choosing the nodes

    def _choose(self) -> None:
        floats, data = self._floats, set[Value]()
        nodes = [node for top in self._graph.main.in_order() for node in top.with_nested()]

        def is_data(value: Value | None) -> bool:
            if value is None or floats.dtype(value) != FLOAT:
                return False
            if weight := floats.weight(value):
                return floats.is_matrix(value) or _is_beyond_range(weight)
            return value in data or value.producer is None

        for node in nodes:
            if node.op == "Constant" or (node.outputs and floats.weight(node.outputs[0]) and not _fill(node)):
                continue
            gives_data = node.bodies or node.op in _STAY_IN_FLOAT or _is_beyond_range(_fill(node))
            if gives_data or any(map(is_data, node.inputs)):
                data.update(node.outputs)
                self._narrow(node)
        for node in reversed(nodes):  # One that only rearranges a weight follows its readers.
            is_on_weights = node.op != "Constant" and node.outputs and floats.weight(node.outputs[0])
            if is_on_weights and all(
                value.users and not self._is_wanted_in_float(value) for value in node.outputs
            ):
                self._narrow(node)

    def _narrow(self, node: Node) -> None:
        """Where its schema lets it."""
        schema, dtype = protos.schema(node.op, node.scope.opset), self._floats.dtype
        if (
            not (schema and node.is_standard)
            or node.bodies
            or node.op in _STAY_IN_FLOAT | _LOSE_INSIDE | protos.MEASURING
        ):
            return
        if not all(dtype(value) for value in (*node.inputs, *node.outputs) if value and value.name):
            return  # A sequence, for one.
        allowed = {
            c.type_param_str for c in schema.type_constraints if "tensor(float16)" in c.allowed_type_strs
        }
        variables = {
            position: protos.type_variable(node.op, node.scope.opset, position)
            for position, value in enumerate(node.inputs)
            if value and dtype(value) == FLOAT
        }
        halved = allowed.intersection(variables.values())
        if node.op == "Cast" or _fill(node):
            halved = allowed
        made = [
            value
            for index, value in enumerate(node.outputs)
            if value.name and dtype(value) == FLOAT and output_variable(node, index) in halved
        ]
        positions = {position for position, name in variables.items() if name in halved}
        gives_floats = any(dtype(value) == FLOAT for value in node.outputs)
        if made or (not gives_floats and any(node.inputs[each] in self._made_in_half for each in positions)):
            self.narrowed[node] = positions
            self._made_in_half.update(made)

    def _is_wanted_in_float(self, value: Value) -> bool:
        return value.is_output or any(
            read is value and position not in self.narrowed.get(reader, ())
            for reader in value.users
            if reader.op not in protos.MEASURING
            for position, read in enumerate(reader.inputs)
        )

    def _is_wanted_in_half(self, value: Value) -> bool:
        return any(
            reader.inputs[position] is value
            for reader in value.users
            for position in self.narrowed.get(reader, ())
        )

    # Writing the model

    def _half_name(self, value: Value) -> str:
        """A value keeps its name, unless the float is there too."""
        if value not in self._half_names:
            is_replaced = value in self._made_in_half or self._floats.stored.constant(value)
            keeps_name = is_replaced and not self._is_wanted_in_float(value)
            self._half_names[value] = value.name if keeps_name else self._fresh(f"{value.name}_{FLOAT16}")
        return self._half_names[value]

    def _convert(self, scope: Scope, body: onnx.GraphProto) -> None:
        nodes, weights, replaced = list[onnx.NodeProto](), list[onnx.TensorProto](), set[str]()

        def provide(value: Value) -> None:
            """The other width of a value that has just been made."""
            if value in self._made_in_half:
                if self._half_name(value) != value.name:
                    nodes.append(cast(self._half_name(value), value.name, FLOAT))
            elif not self._is_wanted_in_half(value):
                return
            elif constant := self._floats.stored.constant(value):
                weights.append(self._tensor(self._half_name(value), constant))
            else:
                nodes.append(cast(value.name, self._half_name(value), _HALF))
            if self._half_name(value) == value.name:
                replaced.add(value.name)

        for name in dict.fromkeys(protos.given_names(body)):
            provide(scope.values[name])
        for node, proto in zip(scope.in_order(), body.node, strict=True):
            for inner, (_, subgraph) in zip(node.bodies, protos.subgraphs(proto), strict=True):
                self._convert(inner, subgraph)
            if node in self.narrowed:
                self._rewire(node, proto)
            nodes.append(proto)
            for value in node.outputs:
                provide(value)
        nodes = [node for node in nodes if not (node.op_type == "Constant" and node.output[0] in replaced)]
        del body.node[:]
        body.node.extend(nodes)
        protos.remove(body.initializer, lambda tensor: tensor.name in replaced)
        protos.remove(body.input, lambda info: info.name in replaced)
        body.initializer.extend(weights)
        for info in body.value_info:
            if info.name in replaced:
                info.type.tensor_type.elem_type = _HALF

    def _rewire(self, node: Node, proto: onnx.NodeProto) -> None:
        for position, value in enumerate(node.inputs):
            if value and position in self.narrowed[node]:
                proto.input[position] = self._half_name(value)
        for position, value in enumerate(node.outputs):
            if value in self._made_in_half:
                proto.output[position] = self._half_name(value)
        if node.op == "Cast":
            to = next(attribute for attribute in proto.attribute if attribute.name == "to")
            to.i = _HALF if to.i == FLOAT else to.i
        elif fill := _fill(node):
            del proto.attribute[:]
            proto.attribute.append(onnx.helper.make_attribute("value", self._tensor("", fill)))

    def _tensor(self, name: str, constant: Constant) -> onnx.TensorProto:
        return self._weights.hold(name, ComputedTensor(_HALF, constant.shape, partial(_rounded, constant)))


def _fill(node: Node) -> Constant | None:
    """The number of a ConstantOfShape."""
    if node.op != "ConstantOfShape":
        return None
    given = node.attribute("value")
    return from_attribute(given) if given else Constant.of(np.zeros(1, np.float32))
