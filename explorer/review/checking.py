"""Gathering evidence for a review: on one match, on the whole model, and on which rewrite is at fault."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from explorer.errors import ExplorerError
from explorer.evidence.compare import MODEL_SECONDS, SITE_SECONDS, WholeModel, compare_models
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Inputs
from explorer.evidence.tolerance import Tolerance
from explorer.graph.inference.shapes import with_input_shapes
from explorer.review.decisions.working_model import Action, WorkingModel
from explorer.review.evidence import GivenInputs
from explorer.review.index.match import Match
from explorer.review.index.match_index import in_order
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.runtimes.sandbox import NotRun


class Request(NamedTuple):
    """How the user wants something compared."""

    inputs: Inputs | None = None
    tolerance: Tolerance = Tolerance()
    seconds: float | None = None
    is_timed: bool = True  # Timing a match takes longer than its verdict does.


_USUAL = Request()


def compare_match(review: Review, match: Match, request: Request = _USUAL) -> Comparison:
    """The review stays free to change while the sandbox runs."""
    return _compare(review, match, request, GivenInputs.read(request.inputs, match.site.root.scope.graph))


def compare_many(
    review: Review,
    matches: Sequence[Match],
    request: Request = _USUAL,
    progress: Callable[[int], None] = lambda done: None,
) -> dict[Match, Comparison]:
    """Verdicts without times. They are made in graph order, so that one run of the model serves many."""
    return _compare_many(review, matches, request, GivenInputs.read(request.inputs, review.graph), progress)


def accept_agreeing(
    review: Review,
    rule: str | None = None,
    request: Request = _USUAL,
    progress: Callable[[int], None] = lambda done: None,
) -> int:
    """`accept_all`, but only the matches that agree. Those that an accepted one enables are run when they appear."""
    wanted = review.wanted(rule)
    ready = [match for match in review.in_state(rule, State.READY) if match.proposer in wanted]
    given = GivenInputs.read(request.inputs, review.graph)
    at_first = _compare_many(review, ready, request, given, progress)
    results = {match.subject: result for match, result in at_first.items()}

    def agrees(match: Match) -> bool:
        if match.subject not in results:
            results[match.subject] = _compare(review, match, request._replace(is_timed=False), given)
        return results[match.subject].verdict is Verdict.AGREES

    return review.accept_all(rule, only=agrees)


def _compare_many(
    review: Review,
    matches: Sequence[Match],
    request: Request,
    given: GivenInputs,
    progress: Callable[[int], None],
) -> dict[Match, Comparison]:
    results = {}
    for match in sorted(matches, key=in_order):
        results[match] = _compare(review, match, request._replace(is_timed=False), given)
        progress(len(results))
    return results


def _compare(review: Review, match: Match, request: Request, given: GivenInputs) -> Comparison:
    seconds = SITE_SECONDS if request.seconds is None else request.seconds
    try:
        with review.lock:
            models = match.site_models()
        comparison = review.evidence.compare_site(
            models, given, request.tolerance, seconds, is_timed=request.is_timed
        )
    except NotRun as reason:
        comparison = Comparison(Verdict.NOT_RUN, str(reason))
    return review.evidence.keep(match.subject, given, comparison)


def compare_whole(review: Review, request: Request = _USUAL, model: WorkingModel | None = None) -> Comparison:
    """Run the original against the review's model as it is now, or against `model`."""
    with review.lock:
        model = model or review.model
        subject, result = model.subject, WholeModel(model.skeleton(), review.source)
    given = GivenInputs.read(request.inputs, model.graph)
    original = WholeModel(with_input_shapes(review.source.skeleton, model.input_shapes), review.source)
    seconds = MODEL_SECONDS if request.seconds is None else request.seconds
    comparison = compare_models(original, result, given.feeds, request.tolerance, seconds)
    return review.evidence.keep(subject, given, comparison)


def bisect(review: Review, request: Request = _USUAL) -> Match | None:
    """The first accepted match after which the outputs differ, or None if they agree in the end."""
    decisions = [decision for decision in review.model.decisions if decision.action is not Action.REJECT]

    def agrees(length: int) -> bool:
        model, _ = review.replayed(decisions[:length])
        result = compare_whole(review, request, model)
        if result.verdict is Verdict.NOT_RUN:
            raise ExplorerError(f"There is nothing to bisect by: {result.reason}.")
        return result.verdict is Verdict.AGREES

    good, bad = 0, len(decisions)
    if not decisions or agrees(bad):
        return None
    while bad - good > 1:
        middle = (good + bad) // 2
        if agrees(middle):
            good = middle
        else:
            bad = middle
    culprit = decisions[good]
    if culprit.match is None:
        raise ExplorerError(f"No rewrite but the {culprit} changes the outputs; take that back.")
    return culprit.match
