"""Gathering evidence for a review: on one match, on the whole model, and on which rewrite is at fault."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

from explorer.errors import ExplorerError
from explorer.evidence.compare import MODEL_SECONDS, SITE_SECONDS, WholeModel, compare_models
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Inputs
from explorer.evidence.tolerance import Tolerance
from explorer.graph.inference.input_shapes import with_input_shapes
from explorer.review.decisions.working_model import Action, WorkingModel
from explorer.review.evidence import GENERATED, GivenInputs
from explorer.review.index.match import Match, in_order
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.runtimes.sandbox import NotRun, Progress, silently


@dataclass(frozen=True)
class Request:
    """How the user wants something compared."""

    inputs: Inputs | GivenInputs | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    seconds: float | None = None
    is_timed: bool = True  # Timing a match takes longer than its verdict does.
    progress: Progress = silently  # Of a whole model.

    def __post_init__(self) -> None:
        if self.seconds is not None and not (isinstance(self.seconds, Real) and self.seconds > 0):
            raise ExplorerError(f"{self.seconds!r} is no time limit; give seconds above 0, such as 600.")


USUAL = Request()


def inputs_of(review: Review, inputs: Inputs | GivenInputs | None) -> GivenInputs:
    """These, or else the review's."""
    return review.basis.inputs if inputs is None else _read(review, inputs)


def on_own_terms(review: Review, request: Request = USUAL) -> Request:
    """For a match: with the review's inputs and tolerance, where the request gives none."""
    tolerance = review.basis.tolerance if request.tolerance == Tolerance() else request.tolerance
    return replace(request, inputs=inputs_of(review, request.inputs), tolerance=tolerance)


def judge_by(review: Review, request: Request) -> None:
    """Make these the review's inputs and tolerance. The decisions stay, and their verdicts are made anew."""
    inputs = _read(review, request.inputs)
    with review.history.step():
        review.history.basis = review.basis.choosing(tolerance=request.tolerance, inputs=inputs)


def _read(review: Review, inputs: Inputs | GivenInputs | None) -> GivenInputs:
    if inputs is None or isinstance(inputs, GivenInputs):
        return inputs or GENERATED
    return GivenInputs.read(inputs, with_input_shapes(review.source.skeleton, review.basis.input_shapes))


def compare_match(review: Review, match: Match, request: Request = USUAL) -> Comparison:
    """The review stays free to change while the sandbox runs."""
    return _compare(review, match, on_own_terms(review, request))


def compare_many(
    review: Review,
    matches: Sequence[Match],
    request: Request = USUAL,
    progress: Callable[[int], None] = lambda done: None,
) -> dict[Match, Comparison]:
    """Verdicts without times. They are made in graph order, so that one run of the model serves many."""
    request, results = replace(request, inputs=_read(review, request.inputs), is_timed=False), {}
    for match in sorted(matches, key=in_order):
        results[match] = _compare(review, match, request)
        progress(len(results))
    return results


def accept_agreeing(
    review: Review,
    rule: str | None = None,
    request: Request = USUAL,
    progress: Callable[[int], None] = lambda done: None,
) -> int:
    """`accept_all`, but only the matches that agree. Those that an accepted one enables are run when they appear."""
    request, wanted = replace(on_own_terms(review, request), is_timed=False), review.wanted(rule)
    ready = [match for match in review.in_state(rule, State.READY) if match.proposer in wanted]
    at_first = compare_many(review, ready, request, progress)
    results = {match.subject: result for match, result in at_first.items()}

    def agrees(match: Match) -> bool:
        if match.subject not in results:
            results[match.subject] = _compare(review, match, request)
        return results[match.subject].verdict is Verdict.AGREES

    with review.history.step():
        judge_by(review, request)
        return review.accept_all(rule, only=agrees)


def _compare(review: Review, match: Match, request: Request) -> Comparison:
    from explorer.evidence.compare_site import compare_site  # Slow to import.

    given = _read(review, request.inputs)
    runtime = review.runtime
    seconds = request.seconds or SITE_SECONDS
    try:
        with review.lock:
            models = match.site_models()
        recorder = review.evidence.recorder(models.first.scope.graph, given)
        comparison = compare_site(
            models, recorder, request.tolerance, seconds, runtime=runtime, is_timed=request.is_timed
        )
    except NotRun as reason:
        comparison = Comparison(Verdict.NOT_RUN, str(reason))
    # Also of one that was not run.
    comparison = replace(comparison, runtime=runtime.name, tolerance=request.tolerance)
    return review.evidence.keep(match.subject, given, comparison)


def compare_whole(review: Review, request: Request = USUAL, model: WorkingModel | None = None) -> Comparison:
    """Run the original against the review's model as it is now, or against `model`."""
    with review.lock:
        model = model or review.model
        subject, result = model.subject, WholeModel(model.skeleton(), review.source)
    given = _read(review, request.inputs)
    original = WholeModel(with_input_shapes(review.source.skeleton, model.input_shapes), review.source)
    seconds = request.seconds or MODEL_SECONDS
    comparison = compare_models(
        original,
        result,
        given.feeds,
        request.tolerance,
        seconds,
        runtime=review.runtime,
        promised=model.input_shapes,
        progress=request.progress,
    )
    return review.evidence.keep(subject, given, comparison)


def bisect(review: Review, request: Request) -> Match | None:
    """The first accepted match after which the outputs differ, or None if they agree in the end."""
    from explorer.review.decisions.replay import entry_of, replay  # Slow to import.

    decisions = [decision for decision in review.model.decisions if decision.action is not Action.REJECT]

    def differs(length: int) -> bool:
        entries = map(entry_of, decisions[:length])
        model = replay(review.source, review.basis.input_shapes, entries, review.catalog).model
        result = compare_whole(review, request, model)
        if result.verdict is Verdict.NOT_RUN:
            raise ExplorerError(f"There is nothing to bisect by: {result.reason}.")
        return result.verdict is Verdict.DIFFERS

    if not (decisions and differs(len(decisions))):
        return None
    culprit = decisions[bisect_left(range(len(decisions)), True, 1, key=differs) - 1]
    if culprit.match is None:
        raise ExplorerError(f"No rewrite but the {culprit} changes the outputs; take that back.")
    return culprit.match
