"""`Session`: a review, as programs use it."""

import warnings
from collections.abc import Sequence
from typing import Literal

import onnx

from explorer.api.profiling import Profile, profile_of
from explorer.api.results import (
    Decision,
    Effects,
    Expansion,
    Match,
    NearMisses,
    Obstacle,
    face_of,
    faces_of,
    inner_decision,
    inner_match,
    ready_faces,
)
from explorer.changes.optimizers import Optimizer
from explorer.errors import count
from explorer.evidence.compare import MODEL_SECONDS
from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.given import Inputs
from explorer.evidence.tolerance import Tolerance
from explorer.evidence.tracing.trace import ErrorTrace
from explorer.graph.inference.input_shapes import InputShapes
from explorer.graph.storage.source import ModelLike, load
from explorer.paths import PathLike
from explorer.review import checking, proposing, redeciding
from explorer.review.checking import Request
from explorer.review.decisions import working_model
from explorer.review.decisions.basis import Basis, shapes_of
from explorer.review.expanding import expand_node, expand_result
from explorer.review.first_difference import trace_of
from explorer.review.harms import note_on_noise
from explorer.review.keeping import exporting, restoring, writing
from explorer.review.obstacles import obstacles_of
from explorer.review.review import Review
from explorer.review.search import node_named
from explorer.rulebook.catalog import catalog_of
from explorer.rulebook.checks import State
from explorer.rulebook.rule import Rule, rule_of
from explorer.rulebook.targets.choosing import target_of

RuleName = str | type[Rule] | None


class Session:
    """The original model plus the decisions made so far. The model that you pass is never changed.

    `rules` lists rule classes, names of rules or families, .py files or onnxscript rules; "all", the default,
    stands for every installed rule. `opset` upgrades at once. `input_shapes` gives sizes that the model leaves open.
    `target` is an opset, a runtime such as "onnxruntime" or "openvino", or an operator list's .toml file, and chooses
    the rules whose results your runtime can run. Without one, the model's own opset is the target. `python` is the
    interpreter of another environment that has that runtime.

    `proposal` is a second model, and `optimizer` the name of one, or a function, that makes it. Its changes are
    offered as matches, and then no rule is unless `rules` names it.
    """

    def __init__(
        self,
        model: ModelLike,
        rules: object = None,
        opset: int | Literal["auto"] | None = None,
        input_shapes: InputShapes | None = None,
        *,
        target: int | PathLike | None = None,
        python: PathLike | None = None,
        proposal: ModelLike | None = None,
        optimizer: Optimizer | None = None,
    ) -> None:
        has_proposal = proposal is not None or optimizer is not None
        catalog = catalog_of([] if rules is None and has_proposal else rules)
        shapes = shapes_of({} if input_shapes is None else input_shapes)
        self._inner = Review(load(model), catalog, Basis(target_of(target, python), shapes))
        proposing.begin_with(self._inner, proposal, optimizer)
        if opset is not None:
            self._inner.upgrade(opset)

    @property
    def _review(self) -> Review:
        """The one place where a session notices that a rule's notebook cell has run again."""
        if self._inner.redefinitions.waiting:
            _tell(redeciding.take_up_redefinitions(self._inner), stacklevel=4)
        return self._inner

    # Looking

    @property
    def rules(self) -> list[type[Rule]]:
        return list(map(rule_of, self._review.catalog))

    @property
    def opset(self) -> int:
        return self._review.graph.opset

    @property
    def decisions(self) -> list[Decision]:
        return self._decisions(self._review.model.decisions)

    def matches(self, rule: RuleName = None) -> list[Match]:
        """The matches that are ready and undecided, in graph order."""
        return ready_faces(self._review, _name(rule))

    def blocked(self, rule: RuleName = None) -> list[Match]:
        """Sites where the pattern fits but something stands in the way, if only the opset. Each has `.reasons`."""
        review = self._review
        return faces_of(review, review.in_state(_name(rule), State.WAITING, State.BLOCKED))

    def effects(self, match: Match | str) -> Effects:
        """The matches that accepting this one would enable, and those that it would retire."""
        enables, retires = self._review.effects(inner_match(match))
        return Effects(faces_of(self._inner, enables), faces_of(self._inner, retires))

    def why_not(self, rule: RuleName = None, at: str | None = None) -> NearMisses:
        """Near misses, best first, then blocked matches. With `at`, the answer for that node or value."""
        return NearMisses(self._inner, self._review.why_not(_name(rule), at))

    def in_the_way(self) -> list[Obstacle]:
        """The nodes that the target cannot run, in graph order, each with the reason and its way out."""
        review = self._review
        return [Obstacle(review, obstacle) for obstacle in obstacles_of(review)]

    def expand(self, node: str | Match) -> Expansion:
        """What a fused node stands for. Give its name or that of its result, or a match that makes one."""
        review = self._review
        with review.lock:
            if isinstance(node, str):
                return Expansion(expand_node(node_named(review.graph, node), review.rules))
            match = inner_match(node)
            assert not isinstance(match, str)
            return Expansion(expand_result(match, review.rules))

    def draft_rule(self, nodes: Sequence[str] | Match, name: str | None = None) -> str:
        """The source of a rule that matches these nodes, or that does what a change and others of its kind do.

        It is called MyRule, with a number if that is taken.
        """
        if isinstance(nodes, Match):
            return self._review.draft_from_kind(nodes.rule, name)
        return self._review.draft_rule([nodes] if isinstance(nodes, str) else nodes, name)

    # Deciding

    def accept(self, *matches: Match | str) -> None:
        """Accept matches, given as such or by id, as one step."""
        self._review.accept(map(inner_match, matches))

    def reject(self, *matches: Match | str) -> None:
        self._review.reject(map(inner_match, matches))

    def accept_all(self, rule: RuleName = None) -> int:
        """Accept matches until none is left, as one step. Returns how many. Rejected sites are left alone."""
        return self._review.accept_all(_name(rule))

    def accept_agreeing(
        self,
        rule: RuleName = None,
        inputs: Inputs | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> int:
        """Like `accept_all`, but each match is run first, and is left undecided unless it agrees.

        The inputs and the tolerance become the review's: its recipe holds them, and its matches are judged by them.
        """
        return checking.accept_agreeing(self._review, _name(rule), Request(inputs, Tolerance(rtol, atol)))

    def accept_within(
        self, min_snr: float, inputs: Inputs | None = None, *, timeout: float = MODEL_SECONDS
    ) -> int:
        """Accept the proposal's changes that save most bytes and keep every output at `min_snr` decibels.

        That is one step, which a run of the whole result confirms. Returns how many were accepted. The inputs
        become the review's.
        """
        from explorer.review.budgeting import accept_within  # Slow to import.

        budgeted = accept_within(self._review, min_snr, Request(inputs, seconds=timeout))
        if note := note_on_noise(self._inner, budgeted.inputs):
            warnings.warn(note, stacklevel=2)
        return budgeted.accepted

    def upgrade(self, opset: int | Literal["auto"]) -> list[str]:
        """Raise the opset, as a step that can be undone. "auto" is the lowest that serves the waiting matches.

        Returns notes for you, such as that ONNX Runtime no longer loads the model.
        """
        review = self._review
        return exporting.notes_on_loading(review) if review.upgrade(opset) else []

    def lower(self) -> bool:
        """Lower the opset and the IR version to the target's, as a step that can be undone.

        Nothing may be in the way. `accept_all` does this by itself. Returns whether the model changed.
        """
        return self._review.lower()

    def undo(self) -> bool:
        """Returns whether there was a step to undo."""
        return self._review.undo()

    def redo(self) -> bool:
        return self._review.redo()

    def dependents(self, *decisions: Decision | Match) -> list[Decision]:
        """The later decisions that cannot stand without these."""
        return self._decisions(redeciding.dependents(self._review, map(inner_decision, decisions)))

    def take_back(self, *decisions: Decision | Match) -> list[Decision]:
        """Take back decisions, out of order, with their dependents. Returns those. This too can be undone."""
        return self._decisions(redeciding.take_back(self._review, map(inner_decision, decisions)))

    def add_rules(self, *rules: object) -> None:
        """Add rules to this review. One that has the name of an earlier one replaces it."""
        review = self._review
        _tell(redeciding.use_rules(review, review.rules.extended(rules)))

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
        return checking.compare_whole(self._review, Request(inputs, Tolerance(rtol, atol), timeout))

    def bisect(
        self,
        inputs: Inputs | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        timeout: float = MODEL_SECONDS,
    ) -> Match | None:
        """The first accepted match after which the outputs differ, or None if they agree in the end."""
        culprit = checking.bisect(self._review, Request(inputs, Tolerance(rtol, atol), timeout))
        return face_of(self._inner, culprit) if culprit else None

    def trace(self, inputs: Inputs | None = None, *, timeout: float = MODEL_SECONDS) -> ErrorTrace:
        """Run the original and the whole proposal, and follow the error between them to their `first_difference`."""
        return trace_of(self._review, Request(inputs, seconds=timeout))

    def profile(self, inputs: Inputs | None = None, *, gains: bool = False) -> Profile:
        """Where the model's time goes in the target's runtime, and the repeats that no rule covers.

        With `gains`, the whole model is also timed with each rule's matches accepted. The review stays as it is.
        """
        return profile_of(self._review, inputs, gains)

    # Keeping

    def to_proto(self) -> onnx.ModelProto:
        """The rewritten model, with all its weights in memory."""
        return exporting.to_proto(self._review)

    def export(self, path: PathLike, *, overwrite_source: bool = False) -> list[str]:
        """Check the rewritten model and write it. A failure leaves the old file. Returns notes for you."""
        return exporting.export_model(self._review, path, overwrite_source=overwrite_source).notes

    def save_recipe(self, path: PathLike) -> None:
        writing.save_recipe(self._review, path)

    def replay(self, path: PathLike) -> None:
        """Take up a recipe in place of the present review, as one step. Every decision must apply."""
        _tell(restoring.replay_recipe(self._review, path))

    def __repr__(self) -> str:
        review = self._review
        states = (State.READY, State.WAITING, State.BLOCKED)
        totals = ", ".join(f"{len(review.in_state(None, state)):,} {state}" for state in states)
        decisions = count(len(review.model.decisions), "decision")
        return f"<Session {review.source.name}: opset {review.graph.opset}, {decisions}, {totals}>"

    def _decisions(self, decisions: list[working_model.Decision]) -> list[Decision]:
        return [Decision(self._inner, decision) for decision in decisions]


def review_of(session: Session) -> Review:
    """What is behind a session, for the views."""
    return session._review


def _tell(news: redeciding.News, stacklevel: int = 3) -> None:
    if text := str(news):
        warnings.warn(text, stacklevel=stacklevel)


def _name(rule: RuleName) -> str | None:
    return rule if rule is None or isinstance(rule, str) else f"rule:{getattr(rule, 'name', rule)}"
