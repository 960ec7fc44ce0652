"""An index over a skeleton: who produces and who reads each value.

Nodes point at their protos and never change them, so whatever no rewrite touches is exported byte for byte.
An edit swaps whole nodes, and a result keeps its `Value` and its name, so undoing is cheap.

Python's collector visits every container time and again, so a node keeps as few of them as it can.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import onnx

from explorer.errors import count
from explorer.graph.borrowed import Borrowed
from explorer.graph.inference.effort import Effort
from explorer.graph.inference.inferences import Inferences
from explorer.graph.inference.inferred import Place
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import PlannedWeight, Weights

T = TypeVar("T")
ORDER, PRODUCER = attrgetter("order"), attrgetter("producer")  # Of a node, and of a value.
WIDE = 64  # Inputs.
NO_ATTRIBUTES: dict[str, Any] = {}  # As a node's `attributes`, it spares asking the proto, which is slow.


class Value:
    """One named tensor of one scope, with the node that produces it and the nodes that read it."""

    __slots__ = (
        "_type",
        "constant",
        "dtype",
        "first_producer",
        "has_default",
        "is_output",
        "made_type",
        "name",
        "producer",
        "read_by",
        "scope",
        "stored",
    )

    def __init__(self, name: str, scope: Scope, producer: Node | None = None) -> None:
        self.name = name
        self.scope = scope
        self.producer = producer
        self.first_producer = producer  # A rewrite may give it another `producer`.
        self.read_by: Node | dict[Node, None] | None = None  # Most values never have a second reader.
        self.is_output = False
        self.stored: onnx.TensorProto | None = None  # An initializer that no caller can override.
        self.has_default = False  # Whether it is an input with an initializer, which a caller may override.
        self.constant: Constant | None = None  # Remembered by `constants.constant_of`.
        self.dtype: int | None = None  # Remembered by `element_types.dtype_of`.
        self.made_type: TensorType | None = None  # Of a value that a rewrite made.
        self._type: TensorType | None = None

    @property
    def users(self) -> Collection[Node]:
        read_by = self.read_by
        return (read_by,) if isinstance(read_by, Node) else read_by or ()

    def type(self, effort: Effort = Effort.FROM_INPUTS) -> TensorType:
        """As inference has it. What a rewrite may rely on of the shape is in `sizes/`."""
        if effort:  # More than the least.
            return self.made_type or self.scope.graph.inferences.lookup(self.scope.place, self.name, effort)
        if self._type is None:
            self._type = self.made_type or self.scope.graph.inferences.lookup(
                self.scope.place, self.name, effort
            )
        return self._type

    def forget_type(self) -> None:
        self._type = None


class Node:
    """One operator in one scope. It is `live` while it is part of the graph."""

    __slots__ = (
        "_proto",
        "attributes",
        "bodies",
        "domain_version",
        "generation",
        "inputs",
        "is_provisional",
        "is_valid",
        "is_wide",
        "live",
        "op",
        "order",
        "outputs",
        "planned_weights",
        "position",
        "scope",
        "seen_through",
        "serialised_attributes",
    )

    def __init__(
        self,
        proto: onnx.NodeProto | None,
        op: str,
        inputs: tuple[Value | None, ...],
        scope: Scope,
        order: bytes = b"",
        position: int = -1,
    ) -> None:
        self._proto = proto
        self.position = position  # Among its scope's protos, if it has none of its own.
        self.op = op
        self.inputs = inputs
        self.is_wide = len(inputs) > WIDE  # Then no edit of one input should go through them all.
        self.outputs: tuple[Value, ...] = ()
        self.scope = scope
        self.order = order  # Sorts topologically, across scopes too.
        self.bodies: tuple[Scope, ...] = ()
        self.attributes: dict[str, Any] | None = None  # Remembered by `goals.attributes_of`.
        self.serialised_attributes: tuple[bytes, ...] | None = None  # Remembered by `attribute_bytes`.
        # Constant inputs and their result, remembered by `constants.constant_of`.
        self.seen_through: tuple[list[Constant | None], Constant | None] | None = None
        self.generation = 0  # How many rewrites, one on top of the other, led to this node.
        self.domain_version: int | None = None  # For a new node whose rule asks for one.
        self.is_valid = True  # False for a standard operator that breaks its schema.
        self.is_provisional = False  # See provisional.py.
        self.planned_weights: tuple[PlannedWeight, ...] = ()  # For the stand-ins in a new node's proto.
        self.live = False

    @property
    def proto(self) -> onnx.NodeProto:
        return self._proto or self.scope.protos[self.position]

    def own_proto(self) -> onnx.NodeProto:
        """A copy in place of one that other nodes share, so that it may be changed."""
        self._proto = protos.copy(self.proto)
        return self._proto

    def altered(self, proto: onnx.NodeProto, inputs: tuple[Value | None, ...]) -> Node:
        """A node that can take this one's place, outputs and subgraphs."""
        twin = Node(proto, self.op, inputs, self.scope, self.order)
        twin.outputs = self.outputs
        twin.bodies = self.bodies
        twin.generation = self.generation
        twin.domain_version = self.domain_version
        twin.is_valid = self.is_valid
        twin.is_provisional = self.is_provisional
        twin.planned_weights = self.planned_weights
        return twin

    @property
    def is_standard(self) -> bool:
        """Whether this is one of ONNX's own operators, used as its schema says."""
        return self.is_valid and protos.is_standard(self.op)

    @property
    def label(self) -> str:
        return protos.label(self.proto)

    @property
    def first_output_name(self) -> str:
        """Of those that it has. An LSTM, for one, may leave out its first output."""
        for value in self.outputs:
            if value.name:
                return value.name
        return ""

    def attribute(self, name: str) -> onnx.AttributeProto | None:
        for attribute in () if self.attributes is NO_ATTRIBUTES else self.proto.attribute[:]:
            if attribute.name == name:
                return attribute
        return None

    def attribute_bytes(self) -> tuple[bytes, ...]:
        """By which nodes are compared, and like ones share their answers."""
        if self.serialised_attributes is None:
            self.serialised_attributes = tuple([each.SerializeToString() for each in self.proto.attribute[:]])
        return self.serialised_attributes

    def with_nested(self) -> list[Node]:
        nodes = [self]
        for body in self.bodies:
            for node in body.nodes:
                nodes += node.with_nested()
        return nodes

    def reads(self) -> list[Value]:
        """Its inputs, and what its subgraphs take from outside. Each comes once."""
        values = list(self.inputs)
        if self.bodies:
            for body, (_, proto) in zip(self.bodies, protos.subgraphs(self.proto), strict=True):
                inner = [value for node in body.nodes for value in node.reads()]
                inner += filter(None, map(body.lookup, protos.output_names(proto)))
                values += [value for value in inner if value.scope is not body]
        return [value for value in dict.fromkeys(values) if value]

    def link(self) -> None:
        """Join the graph. Like `unlink`, this may be repeated or cut short and then reversed."""
        self.live = True
        self.scope.nodes[self] = None
        for value in self.inputs:
            if value is None or (read_by := value.read_by) is self:
                continue
            if read_by is None:
                value.read_by = self
            elif isinstance(read_by, Node):
                value.read_by = {read_by: None, self: None}
            else:
                read_by[self] = None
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
        if self.is_provisional:
            self.scope.graph.provisional.discard(self)
        for value in self.inputs:
            if value is None:
                continue
            if (read_by := value.read_by) is self:
                value.read_by = None
            elif isinstance(read_by, dict):
                read_by.pop(self, None)


def order_within(outer: bytes, number: int) -> bytes:
    """It sorts after `outer` and by its number, and before all else that follows `outer`."""
    return outer + number.to_bytes(4)


def by_op(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[node.op].append(node)
    return dict(groups)


def domain_versions(nodes: Iterable[Node]) -> dict[str, int]:
    """The version at which to import each other domain that these nodes use, if the model does not yet."""
    versions: dict[str, int] = {}
    for node in nodes:
        if not protos.is_standard(node.op):
            domain = node.proto.domain
            versions[domain] = max(versions.get(domain, 1), node.domain_version or 1)
    return versions


class Scope:
    """The main graph, a function's body, or a subgraph."""

    def __init__(self, graph: Graph, path: str, place: Place, opset: int, owner: Node | None = None) -> None:
        self.graph = graph
        self.path = path  # Names the scope in recipes. Empty for the main graph.
        self.place = place
        self.opset = opset
        self.owner = owner  # The node that holds it, if it is a subgraph.
        self.protos: Sequence[onnx.NodeProto] = ()  # Of the nodes that it had before any edit.
        self.nodes: dict[Node, None] = {}
        self.values: dict[str, Value] = {}
        self.gone: set[str] = set()  # The names of values that edits have removed.
        graph.scopes[path] = self

    @property
    def is_main(self) -> bool:
        return self.owner is None and self.place.function is None

    @property
    def may_run_often(self) -> bool:
        """In one run of the model."""
        if self.owner:
            return self.owner.op != "If" or self.owner.scope.may_run_often
        return not self.is_main

    def is_inside(self, outer: Scope) -> bool:
        return self.owner is not None and (self.owner.scope is outer or self.owner.scope.is_inside(outer))

    def in_order(self) -> list[Node]:
        nodes = sorted(self.nodes, key=ORDER)
        if not self.graph.borrowed:
            return nodes
        return makers_first(nodes, lambda node: (value.producer for value in node.reads()))

    def lookup(self, name: str) -> Value | None:
        return self.values.get(name) or (self.owner.scope.lookup(name) if self.owner else None)

    def __str__(self) -> str:
        if self.owner:
            inside = f"{self.path.rpartition('/')[2]} of {self.owner.op} {self.owner.label}"
            return f"{inside}, in {self.owner.scope}" if self.owner.scope.path else inside
        if self.place.function:
            return f"function {self.path} ({count(self.graph.callers[self.place.function], 'caller')})"
        return "the main graph"


def makers_first(nodes: list[Node], makers_of: Callable[[Node], Iterable[Node | None]]) -> list[Node]:
    """A topological order, in which a node moves only to come before one that reads it."""
    waiting, ordered = set(nodes), dict[Node, None]()
    stack = nodes[::-1]
    while stack:
        node = stack[-1]
        if node in waiting:
            waiting.remove(node)
            stack += reversed([maker for maker in makers_of(node) if maker and maker in waiting])
        else:
            ordered[stack.pop()] = None
    return list(ordered)


class _Tables(dict[Callable[["Graph"], Any], Any]):
    """What each function has made of a graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __missing__(self, make: Callable[[Graph], Any]) -> Any:
        return self.setdefault(make, make(self._graph))


class Graph:
    """A whole model as it stands after the edits so far: the scopes of its main graph, functions and subgraphs."""

    inferences: Inferences
    first_nodes: list[Node]  # Those that it had before any edit.

    def __init__(self, skeleton: onnx.ModelProto, weights: Weights) -> None:
        """An empty graph, which `indexing.build_graph` fills."""
        self.skeleton = skeleton
        self.weights = weights
        self.opset = protos.opsets(skeleton).get("", 0)
        self.scopes: dict[str, Scope] = {}
        self.names: set[str] = set()  # Taken by a node or a value, in any scope.
        self.provisional: set[Node] = set()
        # Set while it holds a change of another model, whose nodes may read values that this one makes later.
        self.borrowed: Borrowed | None = None
        # Each is told which nodes an edit is about to add or remove.
        self.edit_listeners: list[Callable[[Sequence[Node]], None]] = []
        self._tables = _Tables(self)
        # Knowledge that only some rules need. It is made on first use, and lives as long as the graph.
        self.table: Callable[[Callable[[Graph], T]], T] = self._tables.__getitem__

    @property
    def main(self) -> Scope:
        return self.scopes[""]

    def nodes(self) -> Iterator[Node]:
        return chain.from_iterable(scope.nodes for scope in self.scopes.values())

    def __len__(self) -> int:
        return sum(len(scope.nodes) for scope in self.scopes.values())

    @cached_property
    def first_by_op(self) -> dict[str, list[Node]]:
        """The `first_nodes` of each operator that it had."""
        return by_op(self.first_nodes)

    @cached_property
    def callers(self) -> Counter[protos.FunctionKey]:
        return Counter(map(protos.callee, protos.nodes(self.skeleton.graph, *self.skeleton.functions)))
