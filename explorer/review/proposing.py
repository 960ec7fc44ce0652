"""Giving a review a proposal: a second model, or what an optimiser makes of the first."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from explorer.changes import optimizers
from explorer.changes.optimizers import Optimizer
from explorer.changes.proposal import Origin, Proposal, cut_proposal
from explorer.errors import ExplorerError
from explorer.graph import opset
from explorer.graph.indexing import build_graph
from explorer.graph.shapes import with_input_shapes
from explorer.graph.source import ModelLike, Source, load
from explorer.review.review import Review
from explorer.review.working_model import WorkingModel

Progress = Callable[[str], None]


def _silently(text: str) -> None:
    pass


def use_proposal(review: Review, model: ModelLike, progress: Progress = _silently) -> None:
    """Offer the changes that lead from the review's source to `model`, each kind as one rule of its catalog.

    They take the place of an earlier proposal's. A failure is an ExplorerError and changes nothing. The slow part
    does not hold the review's lock.
    """
    source = load(model)
    _adopt(review, source, Origin(source.name, source.path), progress)


def use_optimizer(review: Review, optimizer: Optimizer, progress: Progress = _silently) -> None:
    """As `use_proposal`, with what an optimiser makes of the source. `optimizers.KNOWN` has the names."""
    _refuse_to_lose_decisions(review)
    name, folder = optimizers.name_of(optimizer), TemporaryDirectory(prefix="rewrite-explorer-")
    progress(f"Running {name}")
    skeleton = with_input_shapes(review.source.skeleton, review.model.input_shapes)
    path = optimizers.optimise(optimizer, skeleton, review.source.weights, Path(folder.name))
    origin = Origin(name, optimizer=optimizer if isinstance(optimizer, str) else "", folder=folder)
    _adopt(review, replace(load(path), name=name), origin, progress)


def use_either(
    review: Review, proposal: ModelLike | None, optimizer: Optimizer | None, progress: Progress = _silently
) -> None:
    """For the two arguments that users have. Neither need be given."""
    if proposal is not None and optimizer is not None:
        raise ExplorerError("A review has one proposal; give a second model or an optimiser, but not both.")
    if proposal is not None:
        use_proposal(review, proposal, progress)
    elif optimizer is not None:
        use_optimizer(review, optimizer, progress)


def _adopt(review: Review, source: Source, origin: Origin, progress: Progress) -> None:
    _refuse_to_lose_decisions(review)
    progress("Cutting the proposal into changes")
    with review.lock:
        # The cut has to see the graph without edits, and nothing may edit it meanwhile.
        if not review.model.decisions:
            _offer(review, *_cut(review.model, source, origin))
            return
    proposal, _ = _cut(WorkingModel.start(review.source, review.model.input_shapes), source, origin)
    with review.lock:
        needed = proposal.opset
        _offer(
            review, proposal, review.model.upgraded(needed) if needed > review.graph.opset else review.model
        )


def _cut(model: WorkingModel, source: Source, origin: Origin) -> tuple[Proposal, WorkingModel]:
    """Also returns the model at the opset of the cut."""
    proposed, notes = build_graph(source.skeleton, source.weights, {}), []
    if proposed.opset > model.graph.opset:
        notes.append(
            f"The proposal is at opset {proposed.opset}, so the model is first upgraded from {model.graph.opset}."
        )
        model = model.upgraded(proposed.opset)
    elif 0 < proposed.opset < model.graph.opset:
        notes.append(
            f"The proposal is at opset {proposed.opset}, and is read as upgraded to {model.graph.opset}."
        )
        proposed = opset.upgrade(proposed, model.graph.opset)
    return cut_proposal(model.graph, proposed, origin, notes), model


def _offer(review: Review, proposal: Proposal, model: WorkingModel) -> None:
    if review.target:
        review.target.refuse_opset(review.graph, model.graph.opset)
    earlier = review.proposal.kinds if review.proposal else []
    others = [proposer for proposer in review.catalog if proposer not in earlier]
    review.proposal = proposal
    review.catalog = review.catalog.with_rules([*proposal.kinds, *others])
    with review.history.step():
        review.history.model = model
    review.history.changed()


def _refuse_to_lose_decisions(review: Review) -> None:
    if review.proposal is None:
        return
    if any(
        decision.match and decision.match.proposer in review.proposal.kinds
        for decision in review.model.decisions
    ):
        raise ExplorerError(
            f"You have decided on changes of {review.proposal.name}, and a review has one proposal; "
            "take those decisions back, or export the model and open that."
        )
