"""A model as the original plus a line of decisions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from explorer.errors import ExplorerError
from explorer.graph import opset, protos, splice
from explorer.graph.graph import Graph, Node
from explorer.graph.indexing import build_graph
from explorer.graph.shapes import InputShapes
from explorer.graph.source import Source
from explorer.review.board import Board
from explorer.review.findings import Match
from explorer.review.recipe import Entry, Upgrade, Verdict
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import PASSED, READY, Assessment, assess
from explorer.rulebook.guards import CHANGES_SOMETHING


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Decision:
    """One thing that the user decided: to accept a match, to reject one, or to upgrade."""

    action: str  # "accept", "reject" or "upgrade"
    match: Match | None = None
    opset: int | None = None
    _edit: splice.Edit | None = field(default=None)
    _keeps_identity: bool = False

    @property
    def _entry(self) -> Entry:
        if self.match is None:
            return Upgrade(opset=self.opset or 0)
        root = self.match._site.root
        return Verdict(
            action="accept" if self._edit else "reject",
            rule=self.match.rule,
            graph=root.scope.path,
            root=root.outputs[0].name,
            fingerprint=self.match._fingerprint,
            keeps_identity=self._keeps_identity,
        )

    def __repr__(self) -> str:
        return f"{self.action} {self.match.rule} at {self.match._place}" if self.match else str(self._entry)


def _address(node: Node) -> tuple[str, str]:
    """Unlike the node itself, this survives an upgrade."""
    return node.scope.path, node.outputs[0].name


class Ledger:
    """A graph with the decisions that led to it, and the board of what can be decided next."""

    def __init__(self, graph: Graph, decisions: Iterable[Decision] = ()) -> None:
        self.graph = graph
        self.decisions = list(decisions)
        self._board: Board | None = None
        self.forget()

    @classmethod
    def start(cls, source: Source, input_shapes: InputShapes) -> Ledger:
        try:
            shapes = dict(input_shapes)
        except (TypeError, ValueError):
            raise ExplorerError(
                f"The input shapes are {input_shapes!r}; give each with its input's name, as in {{'x': [1, 3]}}."
            ) from None
        return cls(build_graph(source.skeleton, source.weights, shapes))

    def forget(self) -> None:
        """Drop all that is derived from the graph and the decisions, as after an interruption."""
        self._board = None
        self.rejected: dict[str, Decision] = {}
        self._spared_nodes: Counter[tuple[str, str]] = Counter()
        self._spared_roots: Counter[tuple[str, str]] = Counter()
        for decision in self.decisions:
            if decision.action == "reject":
                self._spare(decision, 1)

    def board(self, catalog: Catalog) -> Board:
        if self._board is None or self._board.catalog is not catalog:
            self._board = Board(self.graph, catalog, self.rejected)
        return self._board

    @property
    def has_passed_a_value_on(self) -> bool:
        return any(decision._edit and decision._edit.passed_on for decision in self.decisions)

    def is_spared(self, match: Match) -> bool:
        """Whether accepting this would rewrite a site that the user has rejected."""
        site = match._site
        return bool(self.rejected) and bool(
            self._spared_nodes[_address(site.root)]
            or any(self._spared_roots[_address(n)] for n in site.nodes)
        )

    def decide(self, action: str, match: Match) -> list[Match]:
        """Returns the matches that appeared."""
        edit = match._preview() if action == "accept" else None
        return self.push(Decision(action, match, None, edit))

    def push(self, decision: Decision) -> list[Match]:
        self.decisions.append(decision)  # First, so that `rewind` can mend an interrupted edit.
        if edit := decision._edit:
            edit.apply()
            assert decision.match
            decision.match._accepted = edit
            return self._board.update(edit.leaving, edit.arriving) if self._board else []
        self._spare(decision, 1)
        return []

    def rewind(self, length: int) -> None:
        while len(self.decisions) > length:
            if edit := self.decisions[-1]._edit:
                edit.revert()
                if self._board:
                    self._board.update(edit.arriving, edit.leaving)
            else:
                self._spare(self.decisions[-1], -1)
            self.decisions.pop()

    def _spare(self, decision: Decision, change: int) -> None:
        match = decision.match
        assert match
        self.rejected[match.id] = decision
        if change < 0:
            del self.rejected[match.id]
        self._spared_roots[_address(match._site.root)] += change
        self._spared_nodes.update(dict.fromkeys(map(_address, match._site.nodes), change))
        root = self.node_at(*_address(match._site.root))
        if root and self._board and (rule := self._board.catalog.rules.get(match.rule)):
            self._board.refresh([(rule, root)])

    def node_at(self, path: str, name: str) -> Node | None:
        value = scope.values.get(name) if (scope := self.graph.scopes.get(path)) else None
        return value.producer if value and value.producer and value.producer.live else None

    def upgraded(self, target: int) -> Ledger:
        graph = opset.upgrade(self.graph, target)
        for decision in self.rejected.values():
            if decision.match and decision.match._site.root.scope.path not in graph.scopes:
                raise ExplorerError(
                    f"The upgrade has to inline {decision.match.where}, which would lose your rejection there; "
                    "take that back, upgrade, and reject again."
                )
        ledger = Ledger(graph, [*self.decisions, Decision("upgrade", opset=target)])
        for old in self.graph.provisional:
            if (new := ledger.node_at(*_address(old))) and new.op == old.op:
                new.is_provisional = True
                graph.provisional.add(new)
        return ledger

    def follow(self, entry: Entry, catalog: Catalog) -> Ledger:
        """Make a recorded decision again. Nothing changes if it no longer applies."""
        if isinstance(entry, Upgrade):
            return self.upgraded(entry.opset)
        if (rule := catalog.rules.get(entry.rule)) is None:
            raise ExplorerError(f"there is no rule {entry.rule!r}; add it with --rules or rules=.")
        root = self.node_at(entry.graph, entry.root)
        if root is None or root.outputs[0].name != entry.root:
            raise ExplorerError("the model has no such value; is this the right model?")
        match = Match(rule, found) if (found := assess(rule, root)) else None
        if match is None or match._fingerprint != entry.fingerprint:
            raise ExplorerError("the nodes there are not those that were reviewed; review that site again.")
        if match.id in self.rejected:
            raise ExplorerError("that match is already rejected; remove one of the two decisions.")
        if entry.keeps_identity and entry.action == "accept" and found and _passes_a_value_on(found):
            assert found.replacement
            edit = splice.plan(root, found.replacement, match.rule, keep_identity=True)
            self.push(Decision("accept", match, _edit=edit, _keeps_identity=True))
            return self
        if entry.action == "accept" and match.state != READY:
            raise ExplorerError(f"that match is not ready. {match.reasons[0]}")
        self.decide(entry.action, match)
        return self


def _passes_a_value_on(found: Assessment) -> bool:
    """Whether this is such a match, and one that is ready or would merely put an Identity for an Identity."""
    drafts = found.replacement.nodes if found.replacement else []
    return (
        any(draft.is_provisional and draft.op == "Identity" for draft in drafts)
        and found.opset == found.site.root.scope.opset
        and all(result.outcome == PASSED or result.about == CHANGES_SOMETHING for result in found.results)
    )


def replay(
    source: Source, input_shapes: InputShapes, entries: Iterable[Entry], catalog: Catalog
) -> tuple[Ledger, dict[int, str]]:
    """The original with these decisions made again, and why each that no longer applies was left out.

    The first release left an Identity wherever a rule passed a value on, and a later decision in one of its
    recipes may count on that node. Such a recipe is followed in that way, and the decisions record it.
    """
    entries = list(entries)
    ledger, skipped = _follow_all(source, input_shapes, entries, catalog)
    if skipped and _may_count_on_an_identity(ledger, [entries[i] for i in skipped]):
        keeping = [
            e.model_copy(update={"keeps_identity": True}) if isinstance(e, Verdict) else e for e in entries
        ]
        other_ledger, other_skipped = _follow_all(source, input_shapes, keeping, catalog)
        if other_skipped.keys() < skipped.keys():
            return other_ledger, other_skipped
    return ledger, skipped


def _may_count_on_an_identity(ledger: Ledger, skipped: list[Entry]) -> bool:
    roots = (ledger.node_at(entry.graph, entry.root) for entry in skipped if isinstance(entry, Verdict))
    return ledger.has_passed_a_value_on or any(root and root.op == "Identity" for root in roots)


def _follow_all(
    source: Source, input_shapes: InputShapes, entries: list[Entry], catalog: Catalog
) -> tuple[Ledger, dict[int, str]]:
    ledger, skipped = Ledger.start(source, input_shapes), {}
    with protos.bulk():
        for i, entry in enumerate(entries):
            try:
                ledger = ledger.follow(entry, catalog)
            except ExplorerError as error:
                skipped[i] = str(error)
    return ledger, skipped
