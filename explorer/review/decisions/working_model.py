"""A model as the original plus a line of decisions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError
from explorer.graph.edit import splice
from explorer.graph.edit.provisional import exported_node_count
from explorer.graph.edit.snapshot import finished
from explorer.graph.graph import Graph, Node
from explorer.graph.indexing import build_graph
from explorer.graph.inference.input_shapes import InputShapes, pin_inputs
from explorer.graph.opsets.lowering import CannotLower, lower
from explorer.graph.opsets.upgrade import upgrade
from explorer.graph.storage.source import Source
from explorer.review.index.match import Match
from explorer.review.index.match_index import MatchIndex
from explorer.rulebook.catalog import Catalog
from explorer.words import Word


class Action(Word):
    """The kinds of decision."""

    ACCEPT = "accept"
    REJECT = "reject"
    UPGRADE = "upgrade"
    LOWER = "lower"


@dataclass(eq=False, slots=True, weakref_slot=True, repr=False)
class Decision:
    """One thing that the user decided: to accept a match, to reject one, or to raise or lower the opset."""

    action: Action
    match: Match | None = None
    opset: int | None = None
    edit: splice.Edit | None = None  # That accepting made.
    step: int = 0  # Equal for the decisions that were made together.

    def __repr__(self) -> str:
        if self.match is None:
            return f"{self.action} to opset {self.opset}"
        return f"{self.action} {self.match.rule} at {self.match.place}"


class Address(NamedTuple):
    """Where a node is. Unlike the node itself, this survives an upgrade."""

    scope: str
    output: str

    @classmethod
    def of(cls, node: Node) -> Address:
        return cls(node.scope.path, node.first_output_name)


class WorkingModel:
    """A graph with the decisions that led to it, and the index of what can be decided next."""

    def __init__(self, graph: Graph, decisions: Iterable[Decision] = ()) -> None:
        self.graph = graph
        self.decisions = list(decisions)
        self.nodes_from_upgrades = 0  # Mostly Constants, for attributes that became inputs.
        self.step = 0  # Of the decisions that are being made.
        self._index: MatchIndex | None = None
        self.forget()

    @classmethod
    def start(cls, source: Source, input_shapes: InputShapes) -> WorkingModel:
        return cls(build_graph(source.skeleton, source.weights, input_shapes))

    def forget(self) -> None:
        """Drop all that is derived from the graph and the decisions, as after an interruption."""
        self._index = None
        self.rejected: dict[str, Decision] = {}  # By the match's id.
        self._rejected_nodes: Counter[Address] = Counter()
        self._rejected_roots: Counter[Address] = Counter()
        for decision in self.decisions:
            if decision.action is Action.REJECT:
                self._add_rejection(decision)

    # Looking

    def index(self, catalog: Catalog) -> MatchIndex:
        if self._index is None or self._index.catalog is not catalog:
            self._index = MatchIndex(self.graph, catalog, self.rejected)
        return self._index

    @property
    def input_shapes(self) -> InputShapes:
        return self.graph.inferences.input_shapes

    @property
    def accepted(self) -> list[Match]:
        return [decision.match for decision in self.decisions if decision.match and decision.edit]

    @property
    def pinned_shapes(self) -> InputShapes:
        """A rewrite may hold only for the given shapes, so the export declares them and runtimes refuse others."""
        return self.input_shapes if self.input_shapes and self.accepted else {}

    @property
    def subject(self) -> Hashable:
        """Under which the evidence on the whole model is kept. A rejection changes nothing."""
        changes = (decision for decision in self.decisions if decision.action is not Action.REJECT)
        steps = tuple(decision.match.subject if decision.match else decision.opset for decision in changes)
        return steps, str(self.input_shapes)

    def skeleton(self) -> onnx.ModelProto:
        """The model as it would be exported, with stand-ins for its large weights."""
        model = finished(self.graph)
        pin_inputs(model, self.pinned_shapes)
        return model

    def node_at(self, address: Address) -> Node | None:
        scope = self.graph.scopes.get(address.scope)
        value = scope.values.get(address.output) if scope else None
        return value.producer if value and value.producer and value.producer.live else None

    def overlaps_rejected(self, match: Match) -> bool:
        """Whether accepting this would rewrite a site that the user has rejected."""
        if not self.rejected:
            return False
        if self._rejected_nodes[Address.of(match.site.root)]:
            return True
        return any(self._rejected_roots[Address.of(node)] for node in match.site.nodes)

    # Changing

    def accept(self, match: Match) -> list[Match]:
        """Returns the matches that appeared."""
        return self.push(Decision(Action.ACCEPT, match, edit=match.preview(), step=self.step))

    def try_out(self, edit: splice.Edit, catalog: Catalog) -> tuple[list[Match], set[str]]:
        """The matches that an edit would bring, and the ids of those that it would retire. Nothing changes."""
        index = self.index(catalog)
        try:
            edit.apply_on_trial()
            return index.after_trying(edit.leaving, edit.arriving)
        except BaseException:
            self.forget()
            raise
        finally:
            edit.revert()

    def reject(self, match: Match) -> None:
        self.push(Decision(Action.REJECT, match, step=self.step))

    def push(self, decision: Decision) -> list[Match]:
        self.decisions.append(decision)  # First, so that `rewind` can mend an interrupted edit.
        edit = decision.edit
        if edit is None:
            self._add_rejection(decision)
            return []
        edit.apply()
        assert decision.match
        decision.match.accepted_edit = edit
        return self._index.update(edit.leaving, edit.arriving) if self._index else []

    def rewind(self, length: int) -> None:
        """Take back all but the first `length` decisions."""
        with self._index.putting_off(self._index.catalog) if self._index else nullcontext():
            while len(self.decisions) > length:
                self._revert(self.decisions[-1])
                self.decisions.pop()

    def _revert(self, decision: Decision) -> None:
        if decision.edit is None:
            self._remove_rejection(decision)
            return
        decision.edit.revert()
        if self._index:
            self._index.update(decision.edit.arriving, decision.edit.leaving)

    def upgraded(self, target: int) -> WorkingModel:
        """Another working model, since an upgrade makes every node anew."""
        graph = upgrade(self.graph, target)
        if lost := self._rejection_outside(graph):
            raise ExplorerError(
                f"The upgrade has to inline {lost.where}, which would lose your rejection there; "
                "take that back, upgrade, and reject again."
            )
        model = self._continued(graph, Action.UPGRADE)
        model.nodes_from_upgrades += exported_node_count(graph) - exported_node_count(self.graph)
        return model

    def lowered(self, opset: int, ir_version: int | None) -> WorkingModel:
        """Likewise. A model that is below `opset` keeps its own. Raises `CannotLower`."""
        graph = lower(self.graph, min(opset, self.graph.opset), ir_version)
        if lost := self._rejection_outside(graph):
            raise CannotLower(
                f"Lowering has to inline {lost.where}, which would lose your rejection there; take that back."
            )
        return self._continued(graph, Action.LOWER)

    def _rejection_outside(self, graph: Graph) -> Match | None:
        rejected = (decision.match for decision in self.rejected.values() if decision.match)
        return next((match for match in rejected if match.site.root.scope.path not in graph.scopes), None)

    def _continued(self, graph: Graph, action: Action) -> WorkingModel:
        model = WorkingModel(graph, [*self.decisions, Decision(action, opset=graph.opset, step=self.step)])
        model.step, model.nodes_from_upgrades = self.step, self.nodes_from_upgrades
        for old in self.graph.provisional:
            if (new := model.node_at(Address.of(old))) and new.op == old.op:
                new.is_provisional = True
                graph.provisional.add(new)
        return model

    def _add_rejection(self, decision: Decision) -> None:
        assert decision.match
        self.rejected[decision.match.id] = decision
        self._count_rejected(decision.match, 1)

    def _remove_rejection(self, decision: Decision) -> None:
        assert decision.match
        self.rejected.pop(decision.match.id, None)
        self._count_rejected(decision.match, -1)

    def _count_rejected(self, match: Match, change: int) -> None:
        self._rejected_roots[Address.of(match.site.root)] += change
        self._rejected_nodes.update(dict.fromkeys(map(Address.of, match.site.nodes), change))
        root = self.node_at(Address.of(match.site.root))
        if root and self._index and (proposer := self._index.catalog.by_name.get(match.rule)):
            self._index.refresh([(proposer, root)])
