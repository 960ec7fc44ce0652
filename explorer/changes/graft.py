"""Planning the edit that takes one change into a graph, whichever others were taken before."""

import onnx

from explorer.changes.cutting import Change
from explorer.changes.renaming import Renaming
from explorer.graph.borrowed import MAKER
from explorer.graph.edit import splice
from explorer.graph.graph import Graph, Node, Scope, Value, order_within
from explorer.graph.proto.types import TensorType
from explorer.graph.storage.constant_data import Constant


def value_in(graph: Graph, own: Value) -> Value:
    """A value of the original as it was cut, in another graph of the same review."""
    return graph.scopes[own.scope.path].values[own.name]


class Graft:
    """The new nodes of one change, made for the graph as it is now.

    What an earlier change has brought is read, and not made again. What an earlier change has left unused, and so
    removed, comes back as the original had it.
    """

    def __init__(self, change: Change, renaming: Renaming, root: Node) -> None:
        self._change = change
        self._renaming = renaming
        self._root = root
        self._graph = root.scope.graph
        self._values: dict[Value, Value] = {}  # For each of the proposal's, the one in this graph.
        self._definitions: list[Node] = []
        self._made: list[Value] = []
        self._restored: list[Node] = []
        self._revived: list[Value] = []
        self._redefined: set[Value] = set()
        self._reserved: dict[Value, Value] = {}  # The results, by the proposal's value.

    def edit(self) -> splice.Edit:
        pairing, change = self._renaming.pairing, self._change
        results = {own: value_in(self._graph, own) for own in change.results}
        self._redefined.update(results.values())
        defined_by_nodes = [
            own for own, other in change.results.items() if pairing.representative.get(other) is own
        ]
        self._reserved = {change.results[own]: results[own] for own in defined_by_nodes}
        for own, other in change.results.items():
            if own in change.passed_on:
                self._pass_on(self._value(other), results[own])
            elif constant := pairing.theirs.constant(other):
                self._add_constant(constant, results[own])
            else:
                self._value(other)
        names, borrowed = [value.name for value in self._made], self._renaming.borrowed
        additions = splice.Additions(
            self._definitions, self._made, names, self._restored, self._revived, borrowed
        )
        return splice.assemble(self._root, self._redefined, additions)

    def _value(self, wanted: Value) -> Value:
        """Make what the value needs first, without recursion, since one change may span a whole model."""
        stack = [wanted]
        while stack:
            other = stack[-1]
            if other in self._values or self._find(other):
                stack.pop()
            elif constant := self._renaming.pairing.theirs.constant(other):
                self._values[other] = self._new_value(other, constant.type)
                self._add_constant(constant, self._values[other])
            else:
                assert other.producer
                missing = [value for value in other.producer.reads() if value not in self._values]
                stack += missing
                if not missing:
                    self._add_node(other.producer)
        return self._values[wanted]

    def _find(self, other: Value) -> bool:
        if other in self._reserved or (
            other.producer and any(v in self._reserved for v in other.producer.outputs)
        ):
            return False
        own = self._renaming.stands_for(other)
        candidates = [self._graph.scopes[own.scope.path].values.get(own.name)] if own else []
        candidates.append(self._home(other).values.get(self._renaming.new_name(other.name)))
        for value in candidates:
            if value and self._bring_back(value):
                self._values[other] = value
                return True
        return False

    def _bring_back(self, wanted: Value) -> bool:
        """Returns whether the value is there, or will be. A removed node's subgraphs are gone for good."""
        nodes: dict[Node, None] = {}
        values: dict[Value, None] = {}
        stack = [wanted]
        while stack:
            value = stack.pop()
            if value in values or value in self._revived or value.name not in value.scope.gone:
                continue
            values[value] = None
            if maker := value.producer:
                if maker.bodies or any(output.name not in output.scope.gone for output in maker.outputs):
                    return False
                nodes[maker] = None
                stack += [*maker.reads(), *maker.outputs]
        self._restored += nodes
        self._revived += values
        return True

    def _home(self, other: Value) -> Scope:
        return self._graph.scopes[self._renaming.pairing.scopes[other.scope].path]

    def _new_value(self, other: Value, made_type: TensorType) -> Value:
        scope, name = self._home(other), self._renaming.new_name(other.name)
        value = scope.values.get(name)
        if value is None:
            value = Value(name, scope)
            value.made_type = made_type
            if name:
                self._made.append(value)
        elif name in scope.gone:
            self._revived.append(value)
        else:  # Another change has brought this node for its other outputs.
            self._redefined.add(value)
        return value

    def _add_node(self, other: Node) -> None:
        for value in other.outputs:
            self._values[value] = self._reserved.get(value) or self._new_value(value, value.type())
        node = self._renaming.node(other, self._values, self._values[other.outputs[0]].scope, self._order)
        self._renaming.plan_weights(node)
        node.is_provisional = other.first_output_name in self._renaming.border_casts
        if node.proto.name != self._root.proto.name:
            node.proto.name = self._renaming.new_name(node.proto.name)
        splice.record_maker(node.proto, MAKER)
        self._place(node)

    def _add_constant(self, constant: Constant, value: Value) -> None:
        node = self._add_provisional(onnx.helper.make_node("Constant", [], [value.name]), (), value)
        splice.give_weight(node, constant)

    def _pass_on(self, source: Value, result: Value) -> None:
        proto = onnx.helper.make_node("Identity", [source.name], [result.name])
        splice.record_maker(proto, MAKER)
        self._add_provisional(proto, (source,), result)

    def _add_provisional(self, proto: onnx.NodeProto, inputs: tuple[Value, ...], result: Value) -> Node:
        node = Node(proto, proto.op_type, inputs, result.scope, self._order)
        node.outputs, node.is_provisional = (result,), True
        self._place(node)
        return node

    @property
    def _order(self) -> bytes:
        """Of the next new node."""
        return order_within(self._root.order, len(self._definitions))

    def _place(self, node: Node) -> None:
        node.generation = self._root.generation + 1
        for value in node.outputs:
            value.producer = value.producer or node
        self._definitions.append(node)
