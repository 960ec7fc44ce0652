"""The one module that edits graphs. Planning an edit changes nothing; applying it can be reversed."""

from dataclasses import dataclass
from typing import NamedTuple

from explorer.graph import protos
from explorer.graph.index import Graph, Node, Value

MADE_BY = "onnx_rewrite_explorer.rule"


class Replacement(NamedTuple):
    """Nodes that are in no graph yet, whose protos lack names and wiring."""

    nodes: list[Node]
    results: dict[Value, Value]  # For each result, the model's value that it defines anew.
    copies: dict[Node, Node]  # For each node that is an altered copy, its original.


@dataclass(frozen=True, slots=True)
class Edit:
    graph: Graph
    removed: list[Node]
    added: list[Node]
    dropped: list[Value]
    made: list[Value]
    names: list[str]

    def apply(self) -> None:
        self._swap(self.removed, self.added)
        self.graph.names.update(self.names)
        for value in self.made:
            value.scope.values[value.name] = value
        for value in self.dropped:
            value.scope.gone.add(value.name)

    def revert(self) -> None:
        """Also mends an `apply` that was interrupted."""
        self._swap(self.added, self.removed)
        self.graph.names.difference_update(self.names)
        for value in self.made:
            value.scope.values.pop(value.name, None)
        for value in self.dropped:
            value.scope.gone.discard(value.name)

    @staticmethod
    def _swap(old: list[Node], new: list[Node]) -> None:
        for node in old:
            node.unlink()
        for node in new:
            node.link()


def position(root: Node, replacement: Replacement, results: dict[Value, Value]) -> tuple[int, ...] | None:
    """A place after all that the replacement reads and before all that reads its results."""
    if len(results) == 1:
        return root.order
    producers = [value.producer for value in results.values() if value.producer]
    if any(node.scope is not root.scope for node in producers):
        return None
    read = (value.producer for node in replacement.nodes for value in node.inputs if value)
    ready = max((node.order for node in read if node and node.live), default=())
    needed = [user.order for value in results.values() for user in value.users if user is not root]
    places = sorted((node.order for node in (root, *producers)), reverse=True)
    return next((p for p in places if ready < p and all(p < order for order in needed)), None)


def plan(root: Node, replacement: Replacement, rule: str) -> Edit:
    """What goes and what comes, given who reads what right now."""
    scope, graph = root.scope, root.scope.graph
    results = _with_other_outputs(root, replacement)
    order = position(root, replacement, results) or root.order
    read = {value for node in replacement.nodes for value in node.inputs}
    removed, dropped = _unused(set(results.values()), read, root)

    stem, names = root.outputs[0].name, list[str]()

    def fresh(suffix: str) -> str:
        name = f"{stem}_{suffix}"
        while name in graph.names or name in names:
            name += "_"
        names.append(name)
        return name

    added, made, values = [], [], dict(results)
    for i, draft in enumerate(replacement.nodes):
        proto, original = protos.copy(draft.proto), replacement.copies.get(draft)
        inputs = tuple([values.get(value, value) if value else None for value in draft.inputs])
        node = Node(proto, draft.op, inputs, scope, (*order, i))
        outputs = list(draft.outputs)
        while original and len(outputs) > 1 and outputs[-1] not in results:
            outputs.pop()
        for value in outputs:
            if value not in values:
                values[value] = Value(fresh(f"{proto.op_type}_output"), scope, node)
                values[value].made_type = value.made_type
                made.append(values[value])
        node.outputs = tuple([values[value] for value in outputs])
        node.generation = root.generation + 1
        proto.name = original.proto.name if original in removed else fresh(proto.op_type)
        proto.input.extend([value.name if value else "" for value in inputs])
        proto.output.extend([value.name for value in node.outputs])
        metadata = {entry.key: entry.value for entry in (original or root).proto.metadata_props}
        makers = metadata.get(MADE_BY, "").split()
        metadata[MADE_BY] = " ".join(makers if rule in makers else [*makers, rule])
        for key, text in metadata.items():
            proto.metadata_props.add(key=key, value=text)
        if doc := (original or root).proto.doc_string:
            proto.doc_string = doc
        added.append(node)
    return Edit(graph, list(removed), added, dropped, made, names)


def _with_other_outputs(root: Node, replacement: Replacement) -> dict[Value, Value]:
    """A copy takes over its original's other outputs, if the original is no longer needed for its first."""
    results = replacement.results
    for twin, original in replacement.copies.items():
        first = original.outputs[0]
        if original is root or (not first.is_output and first.users.keys() <= {root}):
            pairs = zip(twin.outputs[1:], original.outputs[1:], strict=True)
            wider = results | {new: old for new, old in pairs if old.name}
            if position(root, replacement, wider):
                results = wider
    return results


def _unused(
    redefined: set[Value], still_read: set[Value | None], root: Node
) -> tuple[dict[Node, None], list[Value]]:
    """The replaced nodes, and everything that only they used."""
    removed: dict[Node, None] = {}
    dropped: dict[Value, None] = {}
    lost: dict[Value, int] = {}

    def is_unused(value: Value) -> bool:
        return len(value.users) == lost.get(value, 0) and not value.is_output and value not in still_read

    stack = sorted({root, *(v.producer for v in redefined if v.producer)}, key=lambda node: node.order)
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
        for read in dict.fromkeys(node.inputs):
            if read is None or read in redefined:
                continue
            lost[read] = lost.get(read, 0) + 1
            if is_unused(read):
                if (maker := read.producer) is None:
                    if read.stored is not None:
                        dropped[read] = None
                elif len(maker.outputs) == 1 or all(map(is_unused, maker.outputs)):
                    stack.append(maker)
    return removed, list(dropped)
