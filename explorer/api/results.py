"""What a `Session` returns. Each result holds an inner object, and shows only what is promised of it."""

from __future__ import annotations

import warnings
from functools import partial
from typing import NamedTuple

import onnx

from explorer.changes.change_proposer import ChangeProposer
from explorer.display import html_of
from explorer.errors import ExplorerError
from explorer.evidence.compare import MODEL_SECONDS, SITE_SECONDS
from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.given import Inputs
from explorer.evidence.tolerance import Tolerance
from explorer.graph.proto import protos
from explorer.matching.search.differences import Difference
from explorer.paths import PathLike
from explorer.review import obstacles, why
from explorer.review.checking import Request, compare_match, inputs_of
from explorer.review.decisions import working_model
from explorer.review.expanding import Expanded
from explorer.review.harms import harm_of, note_on_noise
from explorer.review.index import match as inner
from explorer.review.review import Review
from explorer.rulebook.checks import Check, State


class _Finding:
    """What matches and near misses share: a rule, and a site in the model."""

    def __init__(self, finding: inner.Finding) -> None:
        self._finding = finding

    @property
    def rule(self) -> str:
        return self._finding.rule

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the site's nodes, in graph order. A node without a name goes by its output's."""
        return self._finding.node_names

    @property
    def where(self) -> str:
        """The graph, subgraph or function in which the site lives."""
        return self._finding.where

    def to_proto(self) -> onnx.ModelProto:
        """The site alone, as a small model that runs."""
        return self._finding.to_proto()

    def to_text(self) -> str:
        return self._finding.to_text()

    def save(self, path: PathLike) -> None:
        """Write the site as a model, or as ONNX text if the name ends in .onnxtxt."""
        self._finding.save(path)

    def __str__(self) -> str:
        return str(self._finding)

    def __repr__(self) -> str:
        return f"<{self}>"

    def _repr_html_(self) -> str:
        return html_of(self._finding)


class Match(_Finding):
    """A site that a rule can rewrite. It is ready, waiting for an opset, or blocked."""

    _finding: inner.Match

    def __init__(self, review: Review, match: inner.Match) -> None:
        super().__init__(match)
        self._review = review

    @property
    def id(self) -> str:
        """The same after other decisions, an upgrade, a restart and retraining."""
        return self._finding.id

    @property
    def state(self) -> str:
        return self._finding.state.value

    @property
    def needs_opset(self) -> int | None:
        return self._finding.needs_opset

    @property
    def checks(self) -> tuple[Check, ...]:
        return self._finding.checks

    @property
    def reasons(self) -> tuple[str, ...]:
        """What stands in the way, and what would unblock it. Empty for a ready match."""
        return self._finding.reasons

    def compare(
        self,
        inputs: Inputs | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        timeout: float = SITE_SECONDS,
    ) -> Comparison:
        """Run the site before and after the rewrite: on the values that it gets in the model, and on generated ones.

        `inputs` are those of the whole model, as for `Session.compare`. What you leave out is as in the review.
        """
        return compare_match(self._review, self._finding, Request(inputs, Tolerance(rtol, atol), timeout))

    def output_snr(self, inputs: Inputs | None = None, *, timeout: float = MODEL_SECONDS) -> float:
        """For a proposal's change: the decibels at which it alone leaves the model's worst output."""
        from explorer.review.budgeting import measure_each  # Slow to import.

        if not isinstance(self._finding.proposer, ChangeProposer):
            raise ExplorerError(
                f"{self.rule} is no change of a proposal; accept it, and compare the whole model."
            )
        given = inputs_of(self._review, inputs)
        measure_each(self._review, [self._finding], Request(given, seconds=timeout))
        snr_db = harm_of(self._review, self._finding, given)
        assert snr_db is not None
        if note := note_on_noise(self._review, given):
            warnings.warn(note, stacklevel=2)
        return snr_db

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Match) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)


class NearMiss(_Finding):
    """A site and all that keeps a rule from matching it. `match` is set where the pattern itself fits."""

    def __init__(self, review: Review, miss: why.NearMiss) -> None:
        super().__init__(miss)
        self.differences: tuple[Difference, ...] = miss.differences
        self.match = face_of(review, miss.match) if miss.match else None


class NearMisses(list[NearMiss]):
    """A list of near misses, best first, that also says what was found when it is empty."""

    def __init__(self, review: Review, misses: why.NearMisses) -> None:
        self._misses = misses
        self._faces = {miss: NearMiss(review, miss) for miss in misses}
        self.summary = misses.summary
        super().__init__(self._faces.values())

    def groups(self) -> list[list[NearMiss]]:
        """Sites with the same differences, together."""
        return [[self._faces[miss] for miss in group] for group in self._misses.groups()]

    def __repr__(self) -> str:
        return str(self._misses)

    def _repr_html_(self) -> str:
        return html_of(self._misses)


class Decision:
    """`action` is "accept" or "reject" with a `match`, or else "upgrade" or "lower" with an `opset`."""

    def __init__(self, review: Review, decision: working_model.Decision) -> None:
        self._decision = decision
        self.action: str = decision.action.value
        self.match = face_of(review, decision.match) if decision.match else None
        self.opset = decision.opset

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decision) and other._decision is self._decision

    def __hash__(self) -> int:
        return hash(self._decision)

    def __repr__(self) -> str:
        return repr(self._decision)


class Obstacle:
    """A node that the target cannot run. `why_stuck` is empty if `accept_all` would take a `way_out` that helps."""

    def __init__(self, review: Review, obstacle: obstacles.Obstacle) -> None:
        self.node = obstacle.node.label
        self.op = protos.op_name(obstacle.node.proto)
        self.where = str(obstacle.node.scope)
        self.reason = obstacle.reason
        self.way_out = face_of(review, obstacle.way_out) if obstacle.way_out else None
        self.why_stuck = obstacle.why_stuck
        self.is_kept = obstacle.is_kept
        self._outlook = obstacle.outlook

    def __repr__(self) -> str:
        return f"<{self.op} at {self.node}: {self.reason}. {self._outlook}>"


class Expansion:
    """What a fused node stands for. In a notebook it shows both as diagrams."""

    def __init__(self, expanded: Expanded) -> None:
        self._expanded = expanded
        self.op = expanded.op
        self.ops = tuple(node.op for node in expanded.nodes)

    def to_proto(self) -> onnx.ModelProto:
        """The nodes that it stands for, as a small model that runs."""
        return self._expanded.to_proto()

    def to_text(self) -> str:
        return onnx.printer.to_text(self.to_proto())

    def __repr__(self) -> str:
        return f"<{self._expanded}>"

    def _repr_html_(self) -> str:
        return html_of(self._expanded)


class Effects(NamedTuple):
    """The matches that accepting one would add and remove."""

    enables: list[Match]
    retires: list[Match]


def face_of(review: Review, match: inner.Match) -> Match:
    if not isinstance(match.face, Match):
        match.face = Match(review, match)
    return match.face


def faces_of(review: Review, matches: list[inner.Match]) -> list[Match]:
    """A script may list all matches after each decision, so those that have a face cost no call."""
    return [match.face or face_of(review, match) for match in matches]  # type: ignore[misc]


def ready_faces(review: Review, rule: str | None) -> list[Match]:
    """The index keeps these ready for all rules together and for each alone, but not for a family."""
    proposers = [] if rule is None else review.catalog.select(rule)
    if len(proposers) > 1:
        return faces_of(review, review.in_state(rule, State.READY))
    with review.lock:
        return review.index.ordered(State.READY, *proposers).faces(partial(face_of, review))


def inner_match(match: object) -> inner.Match | str:
    """What is behind a match. An id stays as it is."""
    if isinstance(match, Match):
        return match._finding
    if isinstance(match, str):
        return match
    raise ExplorerError(f"A {type(match).__name__} is no match; pass one item of matches(), or its id.")


def inner_decision(decision: object) -> working_model.Decision | inner.Match:
    """What is behind a decision, or behind a match that was decided."""
    if isinstance(decision, Decision):
        return decision._decision
    if isinstance(decision, Match):
        return decision._finding
    raise ExplorerError("That is none of this session's decisions; choose one from session.decisions.")
