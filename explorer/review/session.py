"""One review of one model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np
import onnx

from explorer.errors import ExplorerError, count
from explorer.evidence.compare import MODEL_SECONDS, WholeModel, compare_models
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs import Inputs
from explorer.evidence.load_check import loading_notes
from explorer.evidence.tolerance import Tolerance
from explorer.graph import export, protos
from explorer.graph.export import Exported
from explorer.graph.shapes import InputShapes, pin_inputs
from explorer.graph.snapshot import finished
from explorer.graph.source import ModelLike, load
from explorer.graph.types import show_dims
from explorer.paths import PathLike
from explorer.review import recipe, why
from explorer.review.board import Board, in_order
from explorer.review.evidence import GivenInputs, evidence_of, with_given_shapes
from explorer.review.findings import Match
from explorer.review.history import History
from explorer.review.ledger import Decision, Ledger, replay
from explorer.review.sweep import sweep
from explorer.rulebook.catalog import INSTALLED, Catalog
from explorer.rulebook.checks import BLOCKED, READY, WAITING
from explorer.rulebook.draft import draft
from explorer.rulebook.rule import Redefinitions, Rule

RuleName = str | type[Rule] | None


class Effects(NamedTuple):
    enables: list[Match]
    retires: list[Match]


class Session:
    """The original model plus the decisions made so far. The model that you pass is never changed.

    `rules` lists rule classes, names of rules or families, .py files or onnxscript rules; "all", the default,
    stands for every installed rule. `opset` upgrades at once. `input_shapes` gives sizes that the model leaves open.
    """

    def __init__(
        self,
        model: ModelLike,
        rules: object = None,
        opset: int | Literal["auto"] | None = None,
        input_shapes: InputShapes | None = None,
    ) -> None:
        wanted = INSTALLED if rules is None else rules
        self._rules = wanted if isinstance(wanted, Catalog) else Catalog().extended(wanted)
        self._redefined = Redefinitions()
        self._source = load(model)
        self._history = History(Ledger.start(self._source, {} if input_shapes is None else input_shapes))
        self._progress: Callable[[int], None] = lambda done: None
        if opset is not None:
            self._upgrade(opset)

    # Looking

    @property
    def rules(self) -> list[type[Rule]]:
        return list(self._catalog)

    @property
    def opset(self) -> int:
        return self._ledger.graph.opset

    @property
    def decisions(self) -> list[Decision]:
        return list(self._ledger.decisions)

    def matches(self, rule: RuleName = None) -> list[Match]:
        """The matches that are ready and undecided, in graph order."""
        return self._shelved(rule, READY)

    def blocked(self, rule: RuleName = None) -> list[Match]:
        """Sites where the pattern fits but something stands in the way, if only the opset. Each has `.reasons`."""
        return self._shelved(rule, WAITING, BLOCKED)

    def effects(self, match: Match | str) -> Effects:
        """The matches that accepting this one would enable, and those that it would retire."""
        with self._caught_up.trial():
            current, board = self._current(match), self._board
            rivals = board.rivals(current)
            if current.state != READY:
                return Effects([], rivals)
            fresh = self._ledger.decide("accept", current)
            left = {other.id for other in fresh} | {r.id for r in rivals if board.is_current(r)}
            new = set(self._ledger.decisions[-1]._edit.arriving)  # type: ignore[union-attr]
            enabled = [
                other for other in fresh if other.state != BLOCKED and new.intersection(other._site.nodes)
            ]
            return Effects(enabled, [rival for rival in rivals if rival.id not in left])

    def why_not(self, rule: RuleName = None, at: str | None = None) -> why.NearMisses:
        """Near misses, best first, then blocked matches. With `at`, the answer for that node or value."""
        rules, graph = self._catalog.select(rule), self._ledger.graph
        with self._history.lock:
            return (
                why.everywhere(graph, self._board, rules)
                if at is None
                else why.at(graph, self._board, rules, at)
            )

    def draft_rule(self, nodes: Sequence[str], name: str = "MyRule") -> str:
        """The source of a rule that matches these nodes, to start from."""
        names = [nodes] if isinstance(nodes, str) else nodes
        return draft([why.resolve(self._ledger.graph, node)[0] for node in names], name)

    # Deciding

    def accept(self, *matches: Match | str) -> None:
        """Accept matches, given as such or by id, as one step."""
        with self._caught_up.step():
            for current in map(self._current, matches):
                if current.state != READY:
                    raise ExplorerError(
                        f"{current.rule} at {current._place} is not ready. {current.reasons[0]}"
                    )
                self._ledger.decide("accept", current)

    def reject(self, *matches: Match | str) -> None:
        with self._caught_up.step():
            for current in map(self._current, matches):
                self._ledger.decide("reject", current)

    def accept_all(self, rule: RuleName = None) -> int:
        """Accept matches until none is left, as one step. Returns how many. Rejected sites are left alone."""
        rules = set(self._wanted(rule))
        with self._caught_up.step(), protos.bulk():
            return sweep(self._ledger, self._board, rules, self._progress)

    def upgrade(self, opset: int | Literal["auto"]) -> list[str]:
        """Raise the opset, as a step that can be undone. "auto" is the lowest that serves the waiting matches.

        Returns notes for you, such as that ONNX Runtime no longer loads the model.
        """
        before = self._ledger
        self._upgrade(opset)
        return [] if self._ledger is before else self._loading_notes(self._skeleton(self._ledger))

    def _node_count(self) -> int:
        return protos.count_nodes(self._skeleton(self._ledger))

    def _loading_notes(self, skeleton: onnx.ModelProto) -> list[str]:
        if skeleton == self._source.skeleton:
            return []
        return loading_notes(skeleton, self._source.skeleton, self._source.weights)

    def _upgrade(self, opset: int | Literal["auto"]) -> None:
        if opset == "auto":
            rules = self._wanted(None)
            waiting = (
                m for m in self._board.shelf(WAITING) if m._rule in rules and not self._ledger.is_spared(m)
            )
            opset = max((match._found.opset for match in waiting), default=0)
            if not opset:
                return
            opset = max(opset, self.opset)  # A function may lag behind its model.
        if not isinstance(opset, int | np.integer):
            raise ExplorerError(f"{opset!r} is no opset; give a number or 'auto'.")
        if (
            any(0 < scope.opset != opset for scope in self._ledger.graph.scopes.values())
            or opset != self.opset
        ):
            with self._caught_up.step():
                self._history.ledger = self._ledger.upgraded(int(opset))

    def undo(self) -> bool:
        """Returns whether there was a step to undo."""
        return self._caught_up.undo()

    def redo(self) -> bool:
        return self._caught_up.redo()

    def dependents(self, *decisions: Decision | Match) -> list[Decision]:
        """The later decisions that cannot stand without these."""
        return self._without(decisions)[1]

    def take_back(self, *decisions: Decision | Match) -> list[Decision]:
        """Take back decisions, out of order, with their dependents. Returns those. This too can be undone."""
        with self._caught_up.step():
            self._history.ledger, lost = self._without(decisions)
        return lost

    def add_rules(self, *rules: object) -> None:
        """Add rules to this review. One that has the name of an earlier one replaces it."""
        self._adopt(self._catalog.extended(rules))

    # Evidence

    def compare(
        self,
        inputs: Inputs | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        timeout: float = MODEL_SECONDS,
    ) -> Comparison:
        """Run the original and the rewritten model, on generated inputs or on yours."""
        return self._compare(self._ledger, inputs, Tolerance(rtol, atol), timeout)

    def bisect(
        self,
        inputs: Inputs | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        timeout: float = MODEL_SECONDS,
    ) -> Match | None:
        """The first accepted match after which the outputs differ, or None if they agree in the end."""
        decisions = [decision for decision in self._ledger.decisions if decision.action != "reject"]

        def agrees(length: int) -> bool:
            result = self._compare(
                self._replayed(decisions[:length])[0], inputs, Tolerance(rtol, atol), timeout
            )
            if result.verdict is Verdict.NOT_RUN:
                raise ExplorerError(f"There is nothing to bisect by: {result.reason}.")
            return result.verdict is Verdict.AGREES

        good, bad = 0, len(decisions)
        if not decisions or agrees(bad):
            return None
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if agrees(middle) else (good, middle)
        if (culprit := decisions[good]).match is None:
            raise ExplorerError(f"No rewrite but the {culprit} changes the outputs; take that back.")
        return culprit.match

    # Keeping

    def to_proto(self) -> onnx.ModelProto:
        """The rewritten model, with all its weights in memory."""
        model = self._skeleton(self._ledger)
        self._source.weights.restore(model)
        return model

    def export(self, path: PathLike, *, overwrite_source: bool = False) -> list[str]:
        """Check the rewritten model and write it. A failure leaves the old file. Returns notes for you."""
        return self._export(path, overwrite_source).notes

    def _export(self, path: PathLike, overwrite_source: bool) -> Exported:
        skeleton = self._skeleton(self._ledger)
        with ThreadPoolExecutor(1) as pool:  # The sandbox starts while the weights are written.
            on_loading = pool.submit(self._loading_notes, skeleton)
            files, notes = export.export(skeleton, self._source, path, overwrite_source)
        for name, dims in self._pinned(self._ledger).items():
            notes.append(f"The input {name} is now {show_dims(tuple(dims))}, as you gave it.")
        return Exported(files, [*on_loading.result(), *notes])

    def save_recipe(self, path: PathLike) -> None:
        shapes = {name: list(dims) for name, dims in self._ledger.graph.shapes.input_shapes.items()}
        entries = [decision._entry for decision in self._ledger.decisions]
        text = recipe.Recipe(model=self._source.name, input_shapes=shapes, decisions=entries).text()
        export.write_text(path, text, self._source)

    def replay(self, path: PathLike) -> None:
        """Make a recipe's decisions in place of the present ones, as one step. Every one must apply."""
        loaded = recipe.load(path)
        given = self._ledger.graph.shapes.input_shapes
        for name, dims in loaded.input_shapes.items():
            if list(given.get(name, dims)) != dims:
                raise ExplorerError(
                    f"The recipe was made for {name} of shape {dims}; leave out your input shape."
                )
        shapes = {**given, **loaded.input_shapes}
        ledger, skipped = replay(self._source, shapes, loaded.decisions, self._catalog)
        for i, reason in skipped.items():
            raise ExplorerError(
                f"Decision {i + 1} of the recipe, {loaded.decisions[i]}, does not apply: {reason}"
            )
        with self._caught_up.step():
            self._history.ledger = ledger

    def __repr__(self) -> str:
        return (
            f"<Session {self._source.name}: opset {self.opset}, {count(len(self._ledger.decisions), 'decision')}, "
            f"{', '.join(f'{len(self._board.shelf(state)):,} {state}' for state in (READY, WAITING, BLOCKED))}>"
        )

    # Inside

    @property
    def _catalog(self) -> Catalog:
        self._catch_up()
        return self._rules

    @property
    def _ledger(self) -> Ledger:
        return self._caught_up.ledger

    @property
    def _caught_up(self) -> History:
        self._catch_up()
        return self._history

    @property
    def _board(self) -> Board:
        with self._history.lock:
            return self._ledger.board(self._catalog)

    def _shelved(self, rule: RuleName, *states: str) -> list[Match]:
        rules: Sequence[type[Rule] | None] = [None] if rule is None else self._catalog.select(rule)
        with self._history.lock:
            first, *rest = (self._board.shelf(state, each) for state in states for each in rules)
            return (
                sorted([*first, *(m for shelf in rest for m in shelf)], key=in_order) if rest else list(first)
            )

    def _wanted(self, rule: RuleName) -> list[type[Rule]]:
        """A rule that asks for it is taken wholesale only when it is named."""
        rules = self._catalog.select(rule)
        is_named = rule is not None and len(rules) == 1
        return [each for each in rules if is_named or not each.opt_in or each.name in self._catalog.named]

    def _current(self, match: Match | str) -> Match:
        """The match as it stands now, which an upgrade or an undo may have made anew."""
        if isinstance(match, Match):
            root = self._ledger.node_at(match._site.root.scope.path, match._site.root.outputs[0].name)
            candidates: Iterable[Match] = self._board.at(root) if root else ()
        elif isinstance(match, str):
            candidates = self._board.found.values()
        else:
            raise ExplorerError(
                f"A {type(match).__name__} is no match; pass one item of matches(), or its id."
            )
        wanted = match if isinstance(match, str) else match.id
        if wanted in self._ledger.rejected:
            raise ExplorerError(f"The match {wanted} was rejected; take that back first.")
        if current := next((candidate for candidate in candidates if candidate.id == wanted), None):
            return current
        raise ExplorerError(
            f"The match {wanted} is accepted, retired or not of this model; call matches() again."
        )

    def _replayed(self, decisions: list[Decision]) -> tuple[Ledger, list[Decision]]:
        entries, shapes = (decision._entry for decision in decisions), self._ledger.graph.shapes.input_shapes
        ledger, skipped = replay(self._source, shapes, entries, self._catalog)
        return ledger, [decisions[i] for i in skipped]

    def _without(self, unwanted: Iterable[Decision | Match]) -> tuple[Ledger, list[Decision]]:
        decisions = self._ledger.decisions
        # A decision from before a replay is another object, but of the same match or opset.
        known: dict[object, Decision] = {key: d for d in decisions for key in (d, d.match or d.opset)}
        gone = {
            known.get(u) or known.get(u.match or u.opset if isinstance(u, Decision) else u) for u in unwanted
        }
        if None in gone:
            raise ExplorerError(
                "That is none of this session's decisions; choose one from session.decisions."
            )
        return self._replayed([decision for decision in decisions if decision not in gone])

    def _catch_up(self) -> None:
        """Take up the rules whose notebook cells have run again."""
        if self._redefined.waiting and (rules := self._redefined.take(self._rules.rules)):
            self._adopt(Catalog([*self._rules, *rules], self._rules.named))

    def _adopt(self, catalog: Catalog) -> None:
        """Decisions are made again with the rules that replace theirs, so that no old rewrite lingers."""
        old, self._rules = self._rules, catalog
        changed = {name for name, rule in old.rules.items() if catalog.rules[name] is not rule}
        if any(d.match and d.match.rule in changed for d in self._ledger.decisions):
            with self._history.step():
                self._history.ledger, lost = self._replayed(self._ledger.decisions)
            if lost:
                warnings.warn(
                    f"{count(len(lost), 'decision')} no longer applied after the rule changed, from "
                    f"'{lost[0]}' on; undo() brings them back.",
                    stacklevel=4,
                )
        self._history.changed()

    @staticmethod
    def _pinned(ledger: Ledger) -> InputShapes:
        """A rewrite may hold only for the given shapes, so the export declares them and runtimes refuse others."""
        shapes = ledger.graph.shapes.input_shapes
        return shapes if shapes and any(decision._edit for decision in ledger.decisions) else {}

    def _skeleton(self, ledger: Ledger) -> onnx.ModelProto:
        with self._history.lock:
            model = finished(ledger.graph)
        pin_inputs(model, self._pinned(ledger))
        return model

    def _compare(
        self, ledger: Ledger, inputs: Inputs | None, tolerance: Tolerance, timeout: float
    ) -> Comparison:
        given = GivenInputs.read(inputs, ledger.graph)
        with self._history.lock:
            subject, result = self._subject(ledger), WholeModel(self._skeleton(ledger), self._source)
        original = WholeModel(with_given_shapes(self._source.skeleton, ledger.graph), self._source)
        comparison = compare_models(original, result, given.feeds, tolerance, timeout)
        return evidence_of(ledger.graph).keep(subject, given, comparison)

    @staticmethod
    def _subject(ledger: Ledger) -> Hashable:
        """Under which the evidence on the whole model is kept. A rejection changes nothing."""
        changes = (decision for decision in ledger.decisions if decision.action != "reject")
        steps = tuple(decision.match._subject if decision.match else decision.opset for decision in changes)
        return steps, str(ledger.graph.shapes.input_shapes)
