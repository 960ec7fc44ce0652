"""The one module that edits graphs. Planning an edit changes nothing; applying it can be reversed."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import onnx

from explorer.graph.borrowed import Borrowed
from explorer.graph.graph import ORDER, PRODUCER, Graph, Node, Value, order_within
from explorer.graph.proto import protos
from explorer.graph.proto.protos import MADE_BY
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.lazy_tensors import ComputedTensor
from explorer.graph.storage.weights import stays_inside

_NOTHING: Mapping[Any, Any] = MappingProxyType({})  # Most edits pass nothing on, and all edits are kept.


class Replacement(NamedTuple):
    """What a rule puts in a site's place: *unplaced* nodes, which are in no graph, and are without names or wiring.

    A result that is only passed on, as by `return self.x`, is the output of a provisional Identity. A provisional
    Constant may lack its attribute, and then has its data in its output's `constant`.
    """

    nodes: list[Node]
    results: dict[Value, Value]  # For each result, the model's value that it defines anew.
    copies: dict[Node, Node]  # For each node that is an altered copy, its original.


class Additions(NamedTuple):
    """What an edit brings, with names, wiring and places."""

    definitions: list[Node]  # The new nodes.
    made: Sequence[Value]
    names: Sequence[str]
    restored: Sequence[Node] = ()  # An earlier edit removed them, and this one needs them.
    revived: Sequence[Value] = ()  # Likewise.
    borrowed: Borrowed | None = None  # If the nodes are another model's.


class Edit(NamedTuple):
    """One rewrite of one graph, as a value that can be drawn, applied and reverted."""

    graph: Graph
    removed: list[Node]
    added: list[Node]
    passed_on: Mapping[Value, Value]  # For each such result, the value that its readers read instead.
    rewired: Mapping[Node, Node]  # For each of those readers, the copy that takes its place.
    dropped: list[Value]
    additions: Additions
    borrowed_before: Borrowed | None

    @property
    def definitions(self) -> list[Node]:
        """All that defines the results: `added`, and an Identity for each that is passed on."""
        return self.additions.definitions

    @property
    def leaving(self) -> list[Node]:
        return [*self.removed, *self.rewired] if self.rewired else self.removed

    @property
    def arriving(self) -> list[Node]:
        if not (self.rewired or self.additions.restored):
            return self.added
        return [*self.additions.restored, *self.added, *self.rewired.values()]

    def apply(self) -> None:
        """Its weights stay even if it is reverted, since a run in the background may be reading a snapshot."""
        for node in self.added:
            if node.planned_weights:
                self.graph.weights.keep(node.planned_weights)
        self.apply_on_trial()

    def apply_on_trial(self) -> None:
        """`revert` then leaves no trace of it."""
        self._swap(self.leaving, self.arriving)
        self.graph.names.update(self.additions.names)
        self.graph.borrowed = self.additions.borrowed or self.borrowed_before
        for value in self.additions.made:
            value.scope.values[value.name] = value
        for value in self.additions.revived:
            value.scope.gone.discard(value.name)
        for value in self.dropped:
            value.scope.gone.add(value.name)

    def revert(self) -> None:
        """Also mends an `apply` that was interrupted."""
        self._swap(self.arriving, self.leaving)
        self.graph.names.difference_update(self.additions.names)
        self.graph.borrowed = self.borrowed_before
        for value in self.additions.made:
            value.scope.values.pop(value.name, None)
        for value in self.dropped:
            value.scope.gone.discard(value.name)
        for value in self.additions.revived:
            value.scope.gone.add(value.name)

    def _swap(self, old: list[Node], new: list[Node]) -> None:
        for listener in self.graph.edit_listeners:
            listener([*old, *new])
        for node in old:
            node.unlink()
        for node in new:
            node.link()


def position(root: Node, replacement: Replacement, results: dict[Value, Value]) -> bytes | None:
    """A place after all that the replacement reads and before all that reads its results."""
    if len(results) == 1:
        return root.order
    producers = [value.producer for value in results.values() if value.producer]
    if any(node.scope is not root.scope for node in producers):
        return None
    read = {value for node in replacement.nodes for value in node.inputs}
    ready = max((v.producer.order for v in read if v and v.producer and v.producer.live), default=b"")
    removed, _ = unused_after(set(results.values()), read, root)
    needed = [user.order for value in results.values() for user in value.users if user not in removed]
    places = sorted((node.order for node in (root, *producers)), reverse=True)
    return next((p for p in places if ready < p and all(p < order for order in needed)), None)


def plan(root: Node, replacement: Replacement, rule: str) -> Edit:
    """What goes and what comes, given who reads what right now."""
    results = _with_other_outputs(root, replacement)
    read = {value for node in replacement.nodes for value in node.inputs}
    removed, dropped = unused_after(set(results.values()), read, root)
    placer = _Placer(root, rule, results, position(root, replacement, results) or root.order)
    for unplaced in replacement.nodes:
        original = replacement.copies.get(unplaced)
        placer.place(unplaced, original, inherits_name=original in removed)
    return _edit(root, Additions(placer.nodes, tuple(placer.made), tuple(placer.names)), removed, dropped)


def assemble(root: Node, redefined: set[Value], additions: Additions) -> Edit:
    """Like `plan`, for nodes that are placed already."""
    read = {value for node in (*additions.restored, *additions.definitions) for value in node.inputs}
    return _edit(root, additions, *unused_after(redefined, read, root))


def _edit(root: Node, additions: Additions, removed: dict[Node, None], dropped: list[Value]) -> Edit:
    added: list[Node] = []
    passed_on: dict[Value, Value] = {}
    for node in additions.definitions:
        if node.is_provisional and node.op == "Identity":
            result, source = node.outputs[0], node.inputs[0]
            assert source
            passed_on[result] = source
            if not _needs_its_name(result, source):
                dropped.append(result)
                continue
        added.append(node)
    graph = root.scope.graph
    if not passed_on:
        added = additions.definitions  # An equal list, and one fewer to keep.
        return Edit(graph, list(removed), added, _NOTHING, _NOTHING, dropped, additions, graph.borrowed)
    readers = [
        user for result in passed_on for user in result.users if user not in removed and not user.is_wide
    ]
    rewired = {reader: _rewired(reader, passed_on) for reader in dict.fromkeys(readers)}
    return Edit(graph, list(removed), added, passed_on, rewired, dropped, additions, graph.borrowed)


class _Placer:
    """Turns unplaced nodes into nodes that have names, wiring and a place in the root's scope."""

    def __init__(self, root: Node, rule: str, results: dict[Value, Value], order: bytes) -> None:
        self.nodes: list[Node] = []
        self.made: list[Value] = []
        self.names: list[str] = []
        self._root = root
        self._rule = rule
        self._results = results
        self._order = order
        self._values = dict(results)  # For each output of an unplaced node, the value in the graph.

    def place(self, unplaced: Node, original: Node | None, *, inherits_name: bool) -> None:
        scope, proto = self._root.scope, protos.copy(unplaced.proto)
        inputs = tuple([self._values.get(value, value) if value else None for value in unplaced.inputs])
        node = Node(proto, unplaced.op, inputs, scope, order_within(self._order, len(self.nodes)))
        outputs = list(unplaced.outputs)
        while original and outputs[-1] not in self._results and _can_omit_output(original, len(outputs) - 1):
            outputs.pop()
        node.outputs = tuple([self._output(value, node) for value in outputs])
        node.generation = self._root.generation + 1
        node.is_provisional = unplaced.is_provisional
        node.serialised_attributes = unplaced.serialised_attributes
        proto.name = original.proto.name if original and inherits_name else self._node_name(proto.op_type)
        proto.input.extend([value.name if value else "" for value in inputs])
        proto.output.extend([value.name for value in node.outputs])
        if unplaced.op == "Constant" and not proto.attribute and (weight := unplaced.outputs[0].constant):
            give_weight(node, weight)
        self._describe(proto, (original or self._root).proto)
        self.nodes.append(node)

    def _output(self, unplaced: Value, node: Node) -> Value:
        if unplaced not in self._values:
            value = Value(self._fresh_name(f"{node.proto.op_type}_output"), node.scope, node)
            value.made_type = unplaced.made_type
            self._values[unplaced] = value
            self.made.append(value)
        return self._values[unplaced]

    def _node_name(self, op_type: str) -> str:
        """A thousand functions may all call their result `y`. Recipes hold no node's name, so a number will do."""
        names = self._root.scope.graph.names
        is_crowded = f"{self._root.outputs[0].name}_{op_type}__" in names
        return self._fresh_name(f"{op_type}_{len(names)}" if is_crowded else op_type)

    def _fresh_name(self, suffix: str) -> str:
        name = f"{self._root.outputs[0].name}_{suffix}"
        while name in self._root.scope.graph.names or name in self.names:
            name += "_"
        self.names.append(name)
        return name

    def _describe(self, proto: onnx.NodeProto, predecessor: onnx.NodeProto) -> None:
        """A new node keeps its predecessor's doc string and metadata, and records its rule."""
        if predecessor.metadata_props:
            proto.metadata_props.extend(predecessor.metadata_props[:])
        record_maker(proto, self._rule)
        if predecessor.doc_string:
            proto.doc_string = predecessor.doc_string


def record_maker(proto: onnx.NodeProto, rule: str) -> None:
    for entry in proto.metadata_props[:]:
        if entry.key == MADE_BY:
            if rule not in entry.value.split():
                entry.value = f"{entry.value} {rule}".strip()
            return
    proto.metadata_props.add(key=MADE_BY, value=rule)


def _can_omit_output(node: Node, index: int) -> bool:
    """A Split with fewer outputs is another Split, and a BatchNormalization with fewer no longer trains."""
    schema = protos.schema(node.op, node.scope.opset)
    if schema is None:
        return index > 0
    return index >= schema.min_output and node.op not in ("Split", "BatchNormalization")


def give_weight(node: Node, weight: Constant) -> None:
    """Fill in a new Constant node. The data is not worked out yet, unless shape inference may need to read it."""
    lazy = ComputedTensor(weight.dtype, weight.shape, lambda: weight.array)
    is_read = weight.key or weight.dtype in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
    if is_read and stays_inside(weight.dtype, weight.shape):
        tensor = lazy.to_proto()
    else:
        node.planned_weights = (node.scope.graph.weights.plan(lazy),)
        tensor = node.planned_weights[0].stand_in
    node.proto.attribute.append(onnx.helper.make_attribute("value", tensor))
    node.serialised_attributes = None


def _can_read(reader: Node, value: Value) -> bool:
    """A subgraph may have a value of its own with the same name. A value that is yet to be made has no namesake."""
    return reader.scope.lookup(value.name) in (value, None)


def _needs_its_name(result: Value, source: Value) -> bool:
    """A wide reader goes on reading the result until the export, since to copy it for each input is quadratic."""
    return result.is_output or any(user.is_wide or not _can_read(user, source) for user in result.users)


def _rewired(reader: Node, passed_on: dict[Value, Value]) -> Node:
    """A copy, since earlier decisions and their diagrams still refer to the reader as it was."""
    inputs = [
        passed_on[value] if value in passed_on and _can_read(reader, passed_on[value]) else value
        for value in reader.inputs
    ]
    proto = protos.copy(reader.proto)
    proto.input[:] = [value.name if value else "" for value in inputs[: len(proto.input)]]
    if not reader.bodies:  # The subgraphs of a node from another model are not indexed.
        names = {old.name: new.name for old, new in zip(reader.inputs, inputs, strict=True) if old and new}
        for inner in protos.nodes(*(body for _, body in protos.subgraphs(proto))):
            inner.input[:] = [names.get(name, name) for name in inner.input]
    return reader.altered(proto, tuple(inputs))


def _with_other_outputs(root: Node, replacement: Replacement) -> dict[Value, Value]:
    """A copy takes over its original's other outputs, if the original is no longer needed for its first."""
    results = replacement.results
    for twin, original in replacement.copies.items():
        first = original.outputs[0]
        if len(original.outputs) == 1:
            continue
        if original is root or (not first.is_output and all(user is root for user in first.users)):
            pairs = zip(twin.outputs[1:], original.outputs[1:], strict=True)
            wider = results | {new: old for new, old in pairs if old.name}
            if position(root, replacement, wider):
                results = wider
    return results


def unused_after(
    redefined: set[Value], still_read: set[Value | None], root: Node
) -> tuple[dict[Node, None], list[Value]]:
    """The replaced nodes, and everything that only they used."""
    removed: dict[Node, None] = {}
    dropped: dict[Value, None] = {}

    def is_unused(value: Value) -> bool:
        users = value.read_by
        are_gone = (
            users.keys() <= removed.keys() if isinstance(users, dict) else not users or users in removed
        )
        return are_gone and not value.is_output and value not in still_read

    stack = sorted({root, *filter(None, map(PRODUCER, redefined))}, key=ORDER)
    staying = still_read | redefined
    while stack:
        node = stack.pop()
        if node in removed:
            continue
        removed[node] = None
        if node.bodies:
            stack += node.with_nested()
        for value in node.outputs:
            if value not in redefined:
                dropped[value] = None
        for read in node.inputs:
            if read is None or read in staying or read.is_output:
                continue
            if read.read_by is not node and not is_unused(read):
                continue
            if (maker := read.producer) is None:
                if read.stored is not None:
                    dropped[read] = None
            elif len(maker.outputs) == 1 or all(map(is_unused, maker.outputs)):
                stack.append(maker)
    return removed, list(dropped)
