"""How the nodes of a change are connected, so that the sites of a kind can be laid over each other."""

from collections.abc import Hashable, Mapping

from explorer.changes.cutting import Change, Cone
from explorer.changes.sameness import without_trailing_gaps
from explorer.graph.graph import Node, Value
from explorer.matching.patterns.arguments import COMMUTATIVE


class Side:
    """One cone, in an order that depends only on its wires: each node comes after those that feed it."""

    def __init__(self, cone: Cone, ends: list[Value]) -> None:
        self.constants = cone.constants
        self.nodes: list[Node] = []
        self.inputs: list[list[Value | None]] = []  # For each of the nodes.
        # A value's own `producer` changes once a rewrite is accepted.
        self._makers = {value: node for node in cone.nodes for value in node.outputs}
        for value in ends:
            self._visit(value)

    def _visit(self, value: Value | None) -> None:
        node = self._makers.get(value) if value else None
        if node is None or node in self.nodes:
            return
        inputs = list(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if node.op in COMMUTATIVE and len(inputs) == 2:  # A pattern matches these in either order.
            inputs.sort(key=self._turn)
        for source in inputs:
            self._visit(source)
        self.nodes.append(node)
        self.inputs.append(inputs)

    def _turn(self, value: Value | None) -> tuple[bool, str]:
        """Values from outside come first, then those that the cone computes, then constants."""
        maker = self._makers.get(value) if value else None
        return value in self.constants, maker.op if maker else ""


class Wiring:
    """Both sides of a change. Two with the same `key` have corresponding nodes and inputs at every index."""

    def __init__(self, change: Change, representative: Mapping[Value, Value]) -> None:
        """`representative` gives the original's value for a paired one of the proposal."""
        self.change = change
        self.before = Side(change.before, list(change.root.outputs))
        # The root's come first, since a pattern ends in one of them.
        self.results = [
            value for node in reversed(self.before.nodes) for value in node.outputs if value in change.results
        ]
        self.after = Side(change.after, [change.results[value] for value in self.results])
        self._representative = representative
        self._numbers: dict[Value, int] = {}
        self.key = (
            self._describe(self.before),
            self._describe(self.after),
            tuple((self._number(own), self._number(change.results[own])) for own in self.results),
        )

    def original(self, value: Value) -> Value:
        """What the new nodes read from the original goes by the original's value."""
        return self._representative.get(value, value) if value in self.change.after.border else value

    def _describe(self, side: Side) -> Hashable:
        return tuple(
            (node.op, tuple(map(self._number, inputs)), tuple(map(self._number, outputs_of(node))))
            for node, inputs in zip(side.nodes, side.inputs, strict=True)
        )

    def _number(self, value: Value | None) -> int | str:
        if value is None:
            return "absent"
        if value in self.before.constants or value in self.after.constants:
            return "constant"
        return self._numbers.setdefault(self.original(value), len(self._numbers))


def outputs_of(node: Node) -> tuple[Value, ...]:
    """Without the unnamed ones at the end."""
    return node.outputs[: len(without_trailing_gaps([value.name for value in node.outputs]))]


def by_wiring(changes: list[Change], representative: Mapping[Value, Value]) -> list[list[Wiring]]:
    """The commonest comes first."""
    groups: dict[Hashable, list[Wiring]] = {}
    for change in changes:
        wiring = Wiring(change, representative)
        groups.setdefault(wiring.key, []).append(wiring)
    return sorted(groups.values(), key=len, reverse=True)
