"""An index over a skeleton: who produces and who reads each value.

Nodes point at their protos and never change them, so whatever no rewrite touches is exported byte for byte.
An edit swaps whole nodes, and a result keeps its `Value` and its name, so undoing is cheap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

import onnx

from explorer.errors import ExplorerError, count
from explorer.graph import protos, structure
from explorer.graph.constants import SEEN_THROUGH, Constant, constant_of
from explorer.graph.effort import Effort
from explorer.graph.inferred import Place
from explorer.graph.shapes import Hint, InputShapes, Shapes
from explorer.graph.types import TensorType
from explorer.graph.uncertain_sizes import UncertainSizes
from explorer.graph.weights import Weights


class Value:
    """One named tensor of one scope, with the node that produces it and the nodes that read it."""

    __slots__ = (
        "_type",
        "constant",
        "is_output",
        "made_type",
        "name",
        "producer",
        "scope",
        "stored",
        "users",
    )

    def __init__(self, name: str, scope: Scope, producer: Node | None = None) -> None:
        self.name = name
        self.scope = scope
        self.producer = producer
        self.users: dict[Node, None] = {}
        self.is_output = False
        self.stored: onnx.TensorProto | None = None  # An initializer that no caller can override.
        self.constant: Constant | None = None  # Remembered by `constants.constant_of`.
        self.made_type: TensorType | None = None  # Of a value that a rewrite made.
        self._type: TensorType | None = None

    def type(self, effort: Effort = Effort.FROM_INPUTS) -> TensorType:
        if effort > Effort.FROM_INPUTS:
            return self.made_type or self.scope.graph.shapes.lookup(self.scope.place, self.name, effort)
        if self._type is None:
            self._type = self.made_type or self.scope.graph.shapes.lookup(self.scope.place, self.name, effort)
        return self._type


class Node:
    """One operator in one scope. It is `live` while it is part of the graph."""

    __slots__ = (
        "bodies",
        "generation",
        "inputs",
        "is_provisional",
        "live",
        "op",
        "order",
        "outputs",
        "proto",
        "scope",
    )

    def __init__(
        self,
        proto: onnx.NodeProto,
        op: str,
        inputs: tuple[Value | None, ...],
        scope: Scope,
        order: tuple[int, ...] = (),
    ) -> None:
        self.proto = proto
        self.op = op
        self.inputs = inputs
        self.outputs: tuple[Value, ...] = ()
        self.scope = scope
        self.order = order  # Sorts topologically, across scopes too.
        self.bodies: tuple[Scope, ...] = ()
        self.generation = 0  # How many rewrites, one on top of the other, led to this node.
        self.is_provisional = False  # See provisional.py.
        self.live = False

    def altered(self, proto: onnx.NodeProto, inputs: tuple[Value | None, ...]) -> Node:
        """A node that can take this one's place, outputs and subgraphs."""
        twin = Node(proto, self.op, inputs, self.scope, self.order)
        twin.outputs = self.outputs
        twin.bodies = self.bodies
        twin.generation = self.generation
        twin.is_provisional = self.is_provisional
        return twin

    @property
    def label(self) -> str:
        return protos.label(self.proto)

    def attribute(self, name: str) -> onnx.AttributeProto | None:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return attribute
        return None

    def with_nested(self) -> list[Node]:
        return [self, *(n for body in self.bodies for node in body.nodes for n in node.with_nested())]

    def link(self) -> None:
        """Join the graph. Like `unlink`, this may be repeated or cut short and then reversed."""
        self.live = True
        self.scope.nodes[self] = None
        for value in self.inputs:
            if value:
                value.users[self] = None
        for value in self.outputs:
            value.producer = self
            value.constant = None
        for body in self.bodies:
            body.owner = self
        if self.is_provisional:
            self.scope.graph.provisional.add(self)

    def unlink(self) -> None:
        self.live = False
        self.scope.nodes.pop(self, None)
        self.scope.graph.provisional.discard(self)
        for value in self.inputs:
            if value:
                value.users.pop(self, None)


class Scope:
    """The main graph, a function's body, or a subgraph."""

    def __init__(self, graph: Graph, path: str, place: Place, opset: int, owner: Node | None = None) -> None:
        self.graph = graph
        self.path = path  # Names the scope in recipes.
        self.place = place
        self.opset = opset
        self.owner = owner
        self.nodes: dict[Node, None] = {}
        self.values: dict[str, Value] = {}
        self.gone: set[str] = set()
        graph.scopes[path] = self

    @property
    def is_main(self) -> bool:
        return self.owner is None and self.place.function is None

    def is_inside(self, outer: Scope) -> bool:
        return self.owner is not None and (self.owner.scope is outer or self.owner.scope.is_inside(outer))

    def in_order(self) -> list[Node]:
        return sorted(self.nodes, key=attrgetter("order"))

    def lookup(self, name: str) -> Value | None:
        return self.values.get(name) or (self.owner.scope.lookup(name) if self.owner else None)

    def __str__(self) -> str:
        if self.owner:
            inside = f"{self.path.rpartition('/')[2]} of {self.owner.op} {self.owner.label}"
            return f"{inside}, in {self.owner.scope}" if self.owner.scope.path else inside
        if self.place.function:
            return f"function {self.path} ({count(self.graph.callers[self.place.function], 'caller')})"
        return "the main graph"


class _Unsorted(Exception):
    pass


class Graph:
    """A whole model as it stands after the edits so far: the scopes of its main graph, functions and subgraphs."""

    def __init__(self, skeleton: onnx.ModelProto, weights: Weights, input_shapes: InputShapes) -> None:
        self.weights = weights
        self.skeleton = skeleton
        self.provisional: set[Node] = set()
        self.opset = protos.opsets(skeleton).get("", 0)
        self.is_valid = protos.complaint(skeleton, full=False) is None
        with protos.bulk():
            try:
                self._index()
            except _Unsorted:
                self.skeleton = protos.copy(skeleton)
                for root in self._roots():
                    structure.sort(root)
                self._index()
        self.shapes = Shapes(self.skeleton, input_shapes, self.is_valid, [])
        # Reading a CastLike asks for a type, and so may infer once without the hints.
        if hints := list(self._hints()):
            self.shapes = Shapes(self.skeleton, input_shapes, self.is_valid, hints)
            for scope in self.scopes.values():
                for value in scope.values.values():
                    value._type = None
        self.uncertain_sizes = UncertainSizes(self)

    def nodes(self) -> Iterator[Node]:
        return (node for scope in self.scopes.values() for node in scope.nodes)

    def __len__(self) -> int:
        return sum(len(scope.nodes) for scope in self.scopes.values())

    @cached_property
    def callers(self) -> Counter[protos.FunctionKey]:
        return Counter(map(protos.callee, protos.nodes(*self._roots())))

    def _hints(self) -> Iterator[Hint]:
        """Short lists of integers that we know and onnx's inference would not: derived, or of an outer scope."""

        def integers(value: Value | None) -> Constant | None:
            known = constant_of(value)
            return known if known and known.key and known.dtype == onnx.TensorProto.INT64 else None

        for node in self.nodes():
            if node.op in SEEN_THROUGH and (known := integers(node.outputs[0])):
                yield Hint(node.scope.place, node.order[-1], None, known.array)
            elif node.scope.owner:
                for i, value in enumerate(node.inputs):
                    if value and value.scope is not node.scope and (known := integers(value)):
                        yield Hint(node.scope.place, node.order[-1], i, known.array)

    def _roots(self) -> list[protos.Body]:
        return [self.skeleton.graph, *self.skeleton.functions]

    def _index(self) -> None:
        self.scopes: dict[str, Scope] = {}
        self.names: set[str] = set()
        self._invalid = set()
        if not self.is_valid:
            self._invalid = {node.SerializeToString() for node in structure.invalid_nodes(self.skeleton)}
        self._fill(Scope(self, "", Place(), self.opset), self.skeleton.graph, ())
        for i, (key, function) in enumerate(protos.functions(self.skeleton).items()):
            path = ".".join(str(part) for part in key if part)
            scope = Scope(self, path, Place(key), protos.opsets(function).get("", 0))
            self._fill(scope, function, (len(self.skeleton.graph.node) + i,))
        if not all(isinstance(name, str) for name in self.names):
            raise structure.not_text()

    def _fill(self, scope: Scope, body: protos.Body, order: tuple[int, ...]) -> None:
        values, names = scope.values, self.names
        values.update((name, Value(name, scope)) for name in protos.given_names(body))
        if isinstance(body, onnx.GraphProto):
            # Before IR version 4 every initializer had to be listed as an input, yet none could be overridden.
            legacy = self.skeleton.ir_version < 4 and not scope.owner
            overridable = () if legacy else {info.name for info in body.input}
            for tensor in body.initializer:
                if values[tensor.name].stored is not None:
                    raise _defined_twice(tensor.name)
                if tensor.name not in overridable:
                    values[tensor.name].stored = tensor
        for i, proto in enumerate(body.node):
            inputs = tuple([values.get(n) or self._outer(scope, n) if n else None for n in proto.input])
            op = protos.op_name(proto)
            if self._invalid and proto.SerializeToString() in self._invalid:
                op = f"invalid.{op}"
            node = Node(proto, op, inputs, scope, (*order, i))
            node.outputs = tuple([Value(name, scope, node) for name in proto.output])
            if proto.attribute:
                self._fill_bodies(node, i)
            for value in node.outputs:
                if value.name and values.setdefault(value.name, value) is not value:
                    raise _defined_twice(value.name)
            names.add(proto.name)
            names.add(op)
            node.link()
        for name in protos.output_names(body):
            (values.get(name) or self._outer(scope, name)).is_output = True
        names.update(values)

    def _fill_bodies(self, node: Node, position: int) -> None:
        outer = node.scope
        for k, (name, graph) in enumerate(protos.subgraphs(node.proto)):
            owner = next((value.name for value in node.outputs if value.name), position)
            path = f"{outer.path}/{owner}/{name}".removeprefix("/")
            place = Place(outer.place.function, (*outer.place.steps, (position, k)))
            node.bodies += (Scope(self, path, place, outer.opset, node),)
            self._fill(node.bodies[-1], graph, (*node.order, k))

    @staticmethod
    def _outer(scope: Scope, name: str) -> Value:
        if (value := scope.lookup(name)) is None:
            raise _Unsorted
        return value


def _defined_twice(name: str) -> ExplorerError:
    return ExplorerError(f"The value {name!r} is defined twice; export the model again with unique names.")
