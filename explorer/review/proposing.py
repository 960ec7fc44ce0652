"""Giving a review a proposal: a second model, or what an optimiser makes of the first."""

from explorer.changes import optimizers
from explorer.changes.functions import with_other_functions_renamed
from explorer.changes.optimizers import Optimizer
from explorer.changes.proposal import Origin, Proposal, cut_proposal
from explorer.errors import ExplorerError
from explorer.evidence.tolerance import Tolerance
from explorer.graph.indexing import build_graph
from explorer.graph.inference.input_shapes import InputShapes, with_input_shapes
from explorer.graph.opsets.upgrade import upgrade
from explorer.graph.storage.source import ModelLike, Source, load
from explorer.review.decisions.basis import show_shapes
from explorer.review.decisions.working_model import WorkingModel
from explorer.review.review import Review
from explorer.rulebook.catalog import installed
from explorer.runtimes.sandbox import Progress, silently
from explorer.runtimes.scratch import Scratch


def begin_with(
    review: Review, proposal: ModelLike | None, optimizer: Optimizer | None, progress: Progress = silently
) -> None:
    """For the two arguments with which users open a review. Neither need be given, and no undo takes them away."""
    if proposal is not None and optimizer is not None:
        raise ExplorerError("A review has one proposal; give a second model or an optimiser, but not both.")
    if proposal is not None:
        origin = read(proposal)
    elif optimizer is not None:
        progress(f"Running {optimizers.name_of(optimizer)}")
        origin = optimised(review.source, review.basis.input_shapes, optimizer)
    else:
        return
    progress("Cutting the proposal into changes")
    with review.history.step():
        changes, model = _cut(review.model, origin)
        _go_on_with(review, model)
    review.history.start_from(review.basis.choosing(proposal=changes))


def use_proposal(review: Review, model: ModelLike, progress: Progress = silently) -> None:
    """Offer the changes that lead from the review's source to `model`, in place of an earlier proposal's.

    A failure is an ExplorerError and changes nothing.
    """
    _refuse_to_lose_decisions(review)
    _adopt(review, read(model), progress)


def use_optimizer(review: Review, optimizer: Optimizer, progress: Progress = silently) -> None:
    """As `use_proposal`, with what an optimiser makes of the source. It runs without the review's lock."""
    _refuse_to_lose_decisions(review)
    progress(f"Running {optimizers.name_of(optimizer)}")
    _adopt(review, optimised(review.source, review.basis.input_shapes, optimizer), progress)


def drop_proposal(review: Review) -> None:
    """Go on with the rules alone, and the usual tolerance. A review that has no rules gets the installed ones."""
    with review.history.step():
        _refuse_to_lose_decisions(review)
        review.rules = review.rules if review.rules.by_name else installed()
        review.history.basis = review.basis.choosing(proposal=None, tolerance=Tolerance())


def read(model: ModelLike) -> Origin:
    source = load(model)
    return Origin(source.name, source, source.path, source.path.stat().st_size if source.path else 0)


def optimised(source: Source, input_shapes: InputShapes, optimizer: Optimizer) -> Origin:
    if optimizer == optimizers.FLOAT16:
        from explorer.changes.precision.float16 import in_float16  # Slow to import.

        return Origin(optimizers.FLOAT16, in_float16(source), optimizer=optimizers.FLOAT16)
    folder = Scratch()
    skeleton = with_input_shapes(source.skeleton, input_shapes)
    return Origin(
        optimizers.name_of(optimizer),
        load(optimizers.optimise(optimizer, skeleton, source.weights, folder)),
        optimizer=optimizer if isinstance(optimizer, str) else "",
        input_shapes=input_shapes,
        folder=folder,
    )


def cut(origin: Origin, source: Source, input_shapes: InputShapes) -> Proposal:
    """A review's proposal is always cut for its present shapes, so that a change is judged on those."""
    return _cut(WorkingModel.start(source, input_shapes), origin)[0]


def _adopt(review: Review, origin: Origin, progress: Progress) -> None:
    progress("Cutting the proposal into changes")
    with review.history.step():
        _refuse_to_lose_decisions(review)
        proposal = cut(origin, review.source, review.basis.input_shapes)
        if proposal.opset > review.graph.opset:
            _go_on_with(review, review.model.upgraded(proposal.opset))
        review.history.basis = review.basis.choosing(proposal=proposal)


def _go_on_with(review: Review, model: WorkingModel) -> None:
    if review.target:
        review.target.refuse_opset(review.graph, model.graph.opset)
    review.history.model = model


def _cut(model: WorkingModel, origin: Origin) -> tuple[Proposal, WorkingModel]:
    """`model` has no edits. It is returned at the opset of the cut."""
    skeleton = with_other_functions_renamed(model.graph.skeleton, origin.model.skeleton)
    try:
        proposed, notes = build_graph(skeleton, origin.model.weights, {}), []
    except ExplorerError as error:
        raise ExplorerError(f"In the proposal {origin.name}: {error}") from None
    if proposed.opset > model.graph.opset:
        notes.append(
            f"The proposal is at opset {proposed.opset}, so the model is first upgraded from {model.graph.opset}."
        )
        model = model.upgraded(proposed.opset)
    elif 0 < proposed.opset < model.graph.opset:
        notes.append(
            f"The proposal is at opset {proposed.opset}, and is read as upgraded to {model.graph.opset}."
        )
        proposed = upgrade(proposed, model.graph.opset)
    notes += notes_on_shapes(origin, model.input_shapes)
    return cut_proposal(model.graph, proposed, origin, notes), model


def notes_on_shapes(origin: Origin | None, input_shapes: InputShapes) -> list[str]:
    if origin is None or not origin.input_shapes or origin.input_shapes == input_shapes:
        return []
    return [
        f"{origin.name} was run for {show_shapes(origin.input_shapes)}, and its changes may count on that."
    ]


def _refuse_to_lose_decisions(review: Review) -> None:
    if review.proposal and any(map(review.basis.is_on_a_change, review.model.decisions)):
        raise ExplorerError(
            f"You have decided on changes of {review.proposal.name}, which would be lost; "
            "take those decisions back, or export the model and open that."
        )
