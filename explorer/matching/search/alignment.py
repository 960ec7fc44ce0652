"""The state of the search."""

from __future__ import annotations

from explorer.graph.graph import Node
from explorer.graph.proto import protos
from explorer.matching.patterns.pieces import Call
from explorer.matching.search.goals import Fault, Goal
from explorer.matching.sites.bindings import Bindings


class Alignment:
    """One way to lay a pattern over a graph: what is bound, what differs, and the goals that are still open.

    With no goals left it is a match, or a near miss if it has faults.
    """

    __slots__ = ("bindings", "faults", "goals")

    def __init__(self, goals: list[Goal], bindings: Bindings, faults: tuple[Fault, ...] = ()) -> None:
        self.goals = goals  # A stack: the last is met first.
        self.bindings = bindings
        self.faults = faults

    def fork(self, *faults: Fault) -> Alignment:
        """A copy that can go its own way, with these faults added."""
        return Alignment(self.goals.copy(), self.bindings.copy(), self.faults + faults)

    def expect(self, goals: list[Goal]) -> None:
        """Meet these goals next, in this order."""
        self.goals += goals[::-1]

    def may_play(self, call: Call, node: Node) -> bool:
        """Whether `node` has the operator of `call`, and is not ruled out by a node that already plays it."""
        if node.op != call.op:
            return False
        if call not in self.bindings.found:
            return True
        # Exporters do compute one thing twice, such as LayerNorm's `x - mean`. A second node may play the same
        # call if equal arguments make it the same thing.
        may_be_random = node.op in protos.RANDOM_OPERATORS or node.op == "Dropout"
        return node.is_standard and not (call.is_open or may_be_random)
