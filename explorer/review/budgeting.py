"""Measuring what a proposal's changes do to the model's output, and accepting the most that keeps to a budget."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from operator import methodcaller
from typing import NamedTuple, TypeVar

from explorer.changes.change_proposer import ChangeProposer
from explorer.changes.patching import Patching, borders_between, stored_bytes, uncut
from explorer.errors import ExplorerError, count, show_bytes
from explorer.evidence.compare import MODEL_SECONDS
from explorer.evidence.harm.budget import BudgetSearch, Selection
from explorer.evidence.harm.decibels import in_words
from explorer.evidence.harm.harm_job import HarmJob, Searched
from explorer.evidence.harm.offer import Offer
from explorer.review.checking import USUAL, Request, inputs_of, judge_by
from explorer.review.evidence import GivenInputs
from explorer.review.harms import alone, change_of, harm_of, note_on_noise
from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.runtimes.sandbox import SANDBOX, NotRun

T = TypeVar("T")
_NAMED = 3
_CONFIRMATIONS = 4  # Choices that are tried, if the best does not hold up in the whole result.


class Point(NamedTuple):
    """Some undecided changes, and the model that accepting them gives."""

    matches: list[Match]
    size: int  # The bytes of its weights.
    snr_db: float


class Curve(NamedTuple):
    points: list[Point]  # From no further change to all.
    most_harmful: list[tuple[Match, float]]  # A few changes, each with its harm.


class Budgeted(NamedTuple):
    """What was accepted within a budget. The figure is from a run of the whole result."""

    accepted: int
    offered: int
    snr_db: float
    sizes: tuple[int, int]  # Of the weights, in the original and now.
    inputs: GivenInputs
    notes: list[str]

    def __str__(self) -> str:
        before, after = map(show_bytes, self.sizes)
        return (
            f"Accepted {self.accepted:,} of {count(self.offered, 'change')}. That leaves the output "
            f"{in_words(self.snr_db)} on {self.inputs.label}, and the weights go from {before} to {after}."
        )


def measure_each(review: Review, matches: Sequence[Match], request: Request = USUAL) -> None:
    """Find the `harm_of` each, as far as the time limit allows. It costs at most one run of the model behind it."""
    measuring = _Measuring(review, request)
    if unknown := [match for match in matches if harm_of(review, match, measuring.inputs) is None]:
        measuring.search(unknown, [], BudgetSearch.each_alone)


def measure_the_worst(review: Review, matches: Sequence[Match], request: Request) -> None:
    """As `measure_each`, but many changes that do little harm together are not told apart."""
    _Measuring(review, request).search(matches, [], BudgetSearch.ranked)


def curve(review: Review, request: Request) -> Curve:
    """The review stays free to change while the sandbox runs."""
    measuring = _Measuring(review, request)
    undecided, accepted = _offered(review)
    offer, searched = measuring.search(undecided, accepted, BudgetSearch.curve)
    points = [measuring.point(choice, undecided, offer) for choice in searched.answer]
    harmful = sorted((snr, number) for number, snr in searched.harms.items() if number < len(undecided))
    return Curve(points, [(undecided[number], snr) for snr, number in harmful[:_NAMED] if snr < math.inf])


def accept_within(review: Review, min_snr: float, request: Request) -> Budgeted:
    """As one step. If no change that saves anything keeps to the budget, that is an error and nothing changes."""
    if isinstance(min_snr, bool) or not isinstance(min_snr, Real) or not math.isfinite(min_snr):
        raise ExplorerError(f"{min_snr!r} is no ratio of signal to noise; give decibels, such as 40.")
    measuring = _Measuring(review, request)
    with review.lock:
        revision, (undecided, accepted) = review.history.revision, _offered(review)
    offer, searched = measuring.search(undecided, accepted, methodcaller("within", min_snr))
    choices: list[Selection] = searched.answer
    for choice in choices[:_CONFIRMATIONS]:
        if budgeted := measuring.accept(measuring.point(choice, undecided, offer), min_snr, revision):
            notes = [
                f"Left all {len(kind):,} of {undecided[kind[0]].rule} in float, since {len(overflowing):,} of them "
                "already lose too much on these inputs, as by overflow."
                for kind, overflowing in searched.spared
                if len(kind) > len(overflowing)
            ]
            return budgeted._replace(notes=[*notes, *budgeted.notes])
    raise _out_of_reach(min_snr, offer, searched, bool(review.model.accepted), measuring.inputs)


def accept_point(review: Review, point: Point, revision: int, request: Request) -> Budgeted:
    """A point of the `curve` that was made at this revision of the review."""
    budgeted = _Measuring(review, request).accept(point, -math.inf, revision)
    assert budgeted
    return budgeted


def _out_of_reach(
    min_snr: float, offer: Offer, searched: Searched[T], has_accepted: bool, inputs: GivenInputs
) -> ExplorerError:
    if not offer.savers(offer.inseparable()):
        return ExplorerError(
            "No change that is left makes the model smaller, so a budget has nothing to choose."
        )
    mildest = max(
        (snr for number, snr in searched.harms.items() if offer.saved_by([number]) > 0), default=math.inf
    )
    cause = f", since the mildest leaves it {in_words(mildest)}" if mildest < min_snr else ""
    remedy = "lower the budget" + (
        ", or take back what you have accepted" if has_accepted and not cause else ""
    )
    return ExplorerError(
        f"No change that makes the model smaller keeps the output at {min_snr:g} dB on {inputs.label}{cause}; {remedy}."
    )


def _offered(review: Review) -> tuple[list[Match], list[Match]]:
    """The changes that could be accepted, and those that are."""
    with review.lock:
        ready = review.in_state(None, State.READY)
        undecided = [
            match for match in ready if _is_a_change(match) and not review.model.overlaps_rejected(match)
        ]
        if not undecided:
            raise ExplorerError("No change of the proposal is left to accept; take some decisions back.")
        return undecided, list(filter(_is_a_change, review.model.accepted))


def _is_a_change(match: Match) -> bool:
    return isinstance(match.proposer, ChangeProposer)


class _Missed(Exception):
    """Ends a step whose result does not keep to the budget."""


class _Measuring:
    """The runs for one request."""

    def __init__(self, review: Review, request: Request) -> None:
        if review.proposal is None:
            raise ExplorerError(
                "Only a proposal's changes are measured at the output; give a second model, or the optimiser float16."
            )
        if not review.proposal.changes:
            raise ExplorerError(
                f"{review.proposal.name} changes nothing, so there is nothing to choose from."
            )
        self._review, self._proposal, self._runtime = review, review.proposal, review.runtime
        self.inputs = inputs_of(review, request.inputs)
        self._progress = request.progress
        self._seconds = request.seconds or MODEL_SECONDS

    def search(
        self, undecided: Sequence[Match], accepted: Sequence[Match], ask: Callable[[BudgetSearch], T]
    ) -> tuple[Offer, Searched[T]]:
        matches = [*undecided, *accepted]
        changes = list(map(change_of, matches))
        harms = (harm_of(self._review, match, self.inputs) for match in matches)
        with self._review.lock:
            whole_values, borders = uncut(self._proposal), borders_between(changes, self._proposal)
        known = {number: snr for number, snr in enumerate(harms) if snr is not None}
        with self._explaining():
            with self._patching() as patching:
                offer = patching.offer(changes[: len(undecided)], changes[len(undecided) :], known, borders)
                job = partial(self._job(patching).search, patching.patches(changes), whole_values, offer, ask)
            searched = SANDBOX.run(job, self._seconds, self._progress)
        for number, snr in searched.harms.items():
            self._review.evidence.harms[alone(matches[number], self.inputs, self._runtime)] = snr
        return offer, searched

    def point(self, choice: Selection, undecided: Sequence[Match], offer: Offer) -> Point:
        with self._patching() as patching:
            size = patching.size - offer.saved_in_all({*offer.accepted, *choice.changes})
        return Point([undecided[number] for number in choice.changes], size, choice.snr_db)

    def accept(self, point: Point, min_snr: float, revision: int) -> Budgeted | None:
        """None, with nothing changed, if a run of the whole result falls short."""
        review = self._review
        try:
            with self._explaining(), review.history.step():
                if review.history.revision != revision:
                    raise ExplorerError(
                        "Nothing was accepted, since the review changed meanwhile; try again."
                    )
                offered = len(_offered(review)[0])
                judge_by(review, Request(self.inputs, review.basis.tolerance))
                accepted = review.accept_these(point.matches)
                with self._patching() as patching:
                    result = patching.scratch.write(review.skeleton(), review.source.weights)
                snr_db = SANDBOX.run(
                    partial(self._job(patching).snr_of, result), self._seconds, self._progress
                )
                if snr_db < min_snr:
                    raise _Missed
        except _Missed:
            return None
        notes = list(filter(None, [note_on_noise(review, self.inputs)]))
        return Budgeted(
            accepted, offered, snr_db, (patching.size, stored_bytes(result.skeleton)), self.inputs, notes
        )

    def _job(self, patching: Patching) -> HarmJob:
        promised = list(self._review.basis.input_shapes)
        return HarmJob(patching.original, self._runtime, self.inputs.feeds, promised, self._seconds)

    @contextmanager
    def _patching(self) -> Iterator[Patching]:
        evidence = self._review.evidence
        with evidence.patching_lock:
            if evidence.patching is None or evidence.patching.proposal is not self._proposal:
                self._progress("Writing the model")
                evidence.patching = Patching(self._proposal)
            yield evidence.patching

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except NotRun as reason:
            raise ExplorerError(f"The changes cannot be measured, since {reason}.") from None
