"""A throwaway onnx-ir copy of the graph around one node, for code that expects onnx-ir and may change it."""

from itertools import islice
from operator import attrgetter

import onnx_ir as ir

from explorer.graph import protos
from explorer.graph.constants import constant_of
from explorer.graph.effort import Effort
from explorer.graph.graph import Node, Value

_READERS = 32  # Copied per value. Any further ones show as the value being an output.
_NODES = 500


class Mirror:
    def __init__(self, root: Node, depth: int, effort: Effort) -> None:
        self._effort = effort
        self._twins: dict[Value, ir.Value] = {}
        self.window = _window(root, depth)
        self.nodes = {self._node(node): node for node in self.window}
        self.values = {twin: value for value, twin in self._twins.items()}
        self.root = self._twins[root.outputs[0]].producer()
        inside = set(self.window)
        given = [twin for value, twin in self._twins.items() if value.producer not in inside]
        seen_outside = (
            v for v in self._twins if v.is_output or len(v.users) > _READERS or v.users.keys() - inside
        )
        skeleton = root.scope.graph.skeleton
        graph = ir.Graph(
            [twin for twin in given if twin.const_value is None],
            [self._twins[value] for value in seen_outside if value.producer in inside],
            nodes=self.nodes,
            initializers=[twin for twin in given if twin.const_value is not None],
            opset_imports=protos.opsets(skeleton) | {"": root.scope.opset},
        )
        self.model = ir.Model(graph, ir_version=skeleton.ir_version)

    def _node(self, node: Node) -> ir.Node:
        # A tensor attribute may be a stand-in for a weight, but then the output's `const_value` serves.
        attributes = [ir.serde.deserialize_attribute(attribute) for attribute in node.proto.attribute]
        inputs = [self._value(value) if value else None for value in node.inputs]
        outputs = list(map(self._value, node.outputs))
        return ir.Node(
            node.proto.domain, node.proto.op_type, inputs, attributes, outputs=outputs, name=node.label
        )

    def _value(self, value: Value) -> ir.Value:
        if value not in self._twins:
            dtype, dims = value.type(self._effort)
            twin = self._twins[value] = ir.Value(
                name=value.name,
                type=ir.TensorType(ir.DataType(dtype)) if dtype else None,
                shape=None if dims is None else ir.Shape(dims),
            )
            is_direct = value.producer is None or value.producer.op == "Constant"
            if is_direct and (known := constant_of(value)):
                twin.const_value = ir.LazyTensor(
                    lambda: ir.tensor(known.array),
                    ir.DataType(known.dtype),
                    ir.Shape(known.shape),
                    name=value.name,
                )
        return self._twins[value]


def _window(root: Node, depth: int) -> list[Node]:
    """The nodes above `root` in its own scope, and their other readers."""

    def fits(node: Node | None) -> bool:
        return node is not None and node.scope is root.scope and not node.bodies

    above = level = {root: None}
    for _ in range(depth):
        makers = (value.producer for node in level for value in node.inputs if value)
        level = dict.fromkeys(islice((m for m in makers if m and fits(m) and m not in above), _NODES))
        above = above | level
    values = (value for node in above for value in (*node.inputs, *node.outputs) if value)
    readers = {user: None for value in values for user in islice(value.users, _READERS) if fits(user)}
    constants = (value.producer for node in readers for value in node.inputs if value)
    below = {maker: None for maker in constants if maker and maker.op == "Constant" and fits(maker)}
    return sorted(above | readers | below, key=attrgetter("order"))
