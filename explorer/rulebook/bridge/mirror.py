"""A throwaway onnx-ir copy of the graph around one node, for code that expects onnx-ir and may change it."""

from collections.abc import Callable, Iterable
from itertools import islice
from operator import attrgetter

import numpy as np
import onnx
import onnx_ir as ir

from explorer.graph.constants import constant_of, is_stored
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.graph.storage.weights import Weights
from explorer.rulebook.bridge.told_types import Told

MOST_READERS = 32  # Copied per value. Any further ones show as the value being an output.
_MOST_PER_LEVEL = 500  # Nodes.


def window(root: Node, up: int, down: int) -> list[Node]:
    """The nodes to copy: `up` levels above `root`, and `down` levels of whatever else reads their values."""

    def copyable(nodes: Iterable[Node | None]) -> list[Node]:
        return [
            node for node in dict.fromkeys(nodes) if node and node.scope is root.scope and not node.bodies
        ]

    def makers(nodes: Iterable[Node]) -> list[Node]:
        return copyable(value.producer for node in nodes for value in node.inputs if value)

    def readers(values: Iterable[Value | None]) -> list[Node]:
        return copyable(user for value in values if value for user in islice(value.users, MOST_READERS))

    chosen, level = {root}, [root]
    for _ in range(up):
        level = [node for node in makers(level) if node not in chosen][:_MOST_PER_LEVEL]
        chosen.update(level)
    in_order = sorted(chosen, key=attrgetter("order"))
    level = readers(value for node in in_order for value in (*node.inputs, *node.outputs))
    for _ in range(down - 1):
        fresh = [node for node in level if node not in chosen]
        chosen.update(fresh)
        level = readers(value for node in fresh for value in node.outputs)[:_MOST_PER_LEVEL]
    chosen.update(level)
    chosen.update([node for node in makers(chosen) if node.op == "Constant"])
    return sorted(chosen, key=attrgetter("order"))


class Mirror:
    """The copy of some nodes of one scope, with the way back from each *twin* to our own node or value."""

    def __init__(self, nodes: list[Node], sizes_of: Callable[[Value], Told]) -> None:
        self._sizes_of = sizes_of
        self._value_twins: dict[Value, ir.Value] = {}
        self.twins = {node: self._copy_node(node) for node in nodes}
        self.nodes = {twin: node for node, twin in self.twins.items()}
        self.values = {twin: value for value, twin in self._value_twins.items()}

        inputs, initializers, outputs = [], [], []
        for value, twin in self._value_twins.items():
            if value.producer in self.twins:
                if self._is_read_outside(value):
                    outputs.append(twin)
            elif twin.const_value is None:
                inputs.append(twin)
            else:
                initializers.append(twin)
        scope = nodes[0].scope
        skeleton = scope.graph.skeleton
        opsets = protos.opsets(skeleton) | {"": scope.opset}
        graph = ir.Graph(inputs, outputs, nodes=self.nodes, initializers=initializers, opset_imports=opsets)
        self.model = ir.Model(graph, ir_version=skeleton.ir_version)

    def _is_read_outside(self, value: Value) -> bool:
        if value.is_output or len(value.users) > MOST_READERS:
            return True
        return any(user not in self.twins for user in value.users)

    def _copy_node(self, node: Node) -> ir.Node:
        proto = node.proto
        return ir.Node(
            proto.domain,
            proto.op_type,
            [self._copy_value(value) if value else None for value in node.inputs],
            [_copy_attribute(attribute, node) for attribute in proto.attribute],
            overload=proto.overload,
            outputs=[self._copy_value(value) for value in node.outputs],
            name=node.label,
            doc_string=proto.doc_string or None,
            metadata_props={entry.key: entry.value for entry in proto.metadata_props},
        )

    def _copy_value(self, value: Value) -> ir.Value:
        if value in self._value_twins:
            return self._value_twins[value]
        dtype, sizes = self._sizes_of(value)
        twin = ir.Value(
            name=value.name,
            type=ir.TensorType(ir.DataType(dtype)) if dtype else None,
            shape=None if sizes is None else ir.Shape(sizes),
        )
        if is_stored(value) and (known := constant_of(value)):  # onnxscript knows no other constants.
            twin.const_value = _lazy(lambda: known.array, known.dtype, known.shape, value.name)
        self._value_twins[value] = twin
        return twin


def _copy_attribute(attribute: onnx.AttributeProto, node: Node) -> ir.Attr:
    """A tensor may be a stand-in for a weight, and onnx-ir has no sparse tensors."""
    weights = node.scope.graph.weights
    if attribute.HasField("t"):
        tensor = attribute.t
        return ir.AttrTensor(
            attribute.name, _lazy(lambda: weights.read(tensor), tensor.data_type, tensor.dims)
        )
    if attribute.HasField("sparse_tensor"):
        sparse = attribute.sparse_tensor
        name = "value" if node.op == "Constant" else attribute.name
        return ir.AttrTensor(
            name, _lazy(lambda: _dense(sparse, weights), sparse.values.data_type, sparse.dims)
        )
    return ir.serde.deserialize_attribute(attribute)


def _lazy(read: Callable[[], Array], dtype: int, shape: Iterable[int], name: str = "") -> ir.LazyTensor:
    return ir.LazyTensor(lambda: ir.tensor(read()), ir.DataType(dtype), ir.Shape(list(shape)), name=name)


def _dense(sparse: onnx.SparseTensorProto, weights: Weights) -> Array:
    values, indices = weights.read(sparse.values), weights.read(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:  # Positions in the flattened tensor, and otherwise a row of coordinates for each.
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense
