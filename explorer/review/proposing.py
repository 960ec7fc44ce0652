"""Giving a review a proposal: a second model, or what an optimiser makes of the first."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from explorer.changes import optimizers
from explorer.changes.functions import with_other_functions_renamed
from explorer.changes.optimizers import Optimizer
from explorer.changes.proposal import Origin, Proposal, cut_proposal
from explorer.errors import ExplorerError
from explorer.graph.indexing import build_graph
from explorer.graph.inference.shapes import InputShapes, with_input_shapes
from explorer.graph.opsets.upgrade import upgrade
from explorer.graph.storage.source import ModelLike, Source, load
from explorer.review.decisions.recipe import ProposalEntry
from explorer.review.decisions.working_model import WorkingModel
from explorer.review.review import Review
from explorer.rulebook.catalog import Catalog, installed
from explorer.rulebook.proposer import Proposer
from explorer.runtimes.scratch import Scratch

Progress = Callable[[str], None]


def _silently(text: str) -> None:
    pass


def use_proposal(review: Review, model: ModelLike, progress: Progress = _silently) -> None:
    """Offer the changes that lead from the review's source to `model`, each kind as one rule of its catalog.

    They take the place of an earlier proposal's. A failure is an ExplorerError and changes nothing.
    """
    _refuse_to_lose_decisions(review)
    _adopt(review, _read(model), progress)


def use_optimizer(review: Review, optimizer: Optimizer, progress: Progress = _silently) -> None:
    """As `use_proposal`, with what an optimiser makes of the source. `optimizers.KNOWN` has the names.

    The optimiser runs without the review's lock.
    """
    _refuse_to_lose_decisions(review)
    progress(f"Running {optimizers.name_of(optimizer)}")
    _adopt(review, _optimised(review.source, review.model.input_shapes, optimizer), progress)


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


def drop_proposal(review: Review) -> None:
    """Go on with the rules alone. A review that has none gets the installed ones."""
    with review.lock:
        _refuse_to_lose_decisions(review)
        _forget_steps_with_changes(review)
        catalog = review.catalog.with_rules(_rules_of(review) or installed())
        review.proposal = None
        review.use_catalog(catalog)


def entry_of(proposal: Proposal, recipe: Path) -> ProposalEntry:
    origin = proposal.origin
    if origin.path is None:
        return ProposalEntry(name=origin.name, optimizer=origin.optimizer)
    return ProposalEntry(
        name=origin.name, model=Path(os.path.relpath(origin.path, recipe.resolve().parent)).as_posix()
    )


def proposal_of(entry: ProposalEntry, recipe: Path, source: Source, input_shapes: InputShapes) -> Proposal:
    """Make the proposal that a recipe names again."""
    path = Path(os.path.normpath(recipe.resolve().parent / entry.model))
    if entry.optimizer:
        second = _optimised(source, input_shapes, entry.optimizer)
    elif entry.model and os.path.isfile(path):  # noqa: PTH113  Path.is_file raises on a name that is too long.
        second = _read(path)
    else:
        where = f"is not at {entry.model!r}" if entry.model else "was no file"
        raise ExplorerError(
            f"The recipe reviews {entry.name!r}, which {where}; give it with --proposal, proposal= or optimizer=."
        )
    return _cut(WorkingModel.start(source, input_shapes), second)[0]


def catalog_with(proposal: Proposal, review: Review) -> Catalog:
    """The review's, with the kinds of this proposal in place of an earlier one's."""
    return review.catalog.with_rules([*proposal.kinds, *_rules_of(review)])


def _rules_of(review: Review) -> list[Proposer]:
    kinds = review.proposal.kinds if review.proposal else []
    return [proposer for proposer in review.catalog if proposer not in kinds]


class _SecondModel(NamedTuple):
    source: Source
    origin: Origin


def _read(model: ModelLike) -> _SecondModel:
    source = load(model)
    return _SecondModel(source, Origin(source.name, source.path))


def _optimised(source: Source, input_shapes: InputShapes, optimizer: Optimizer) -> _SecondModel:
    folder = Scratch()
    skeleton = with_input_shapes(source.skeleton, input_shapes)
    path = optimizers.optimise(optimizer, skeleton, source.weights, folder)
    known_name = optimizer if isinstance(optimizer, str) else ""
    return _SecondModel(
        load(path), Origin(optimizers.name_of(optimizer), optimizer=known_name, folder=folder)
    )


def _adopt(review: Review, second: _SecondModel, progress: Progress) -> None:
    progress("Cutting the proposal into changes")
    with review.lock:
        _refuse_to_lose_decisions(review)
        if review.model.decisions:  # The cut has to see a graph without edits.
            proposal, _ = _cut(WorkingModel.start(review.source, review.model.input_shapes), second)
            model = (
                review.model.upgraded(proposal.opset) if proposal.opset > review.graph.opset else review.model
            )
        else:
            proposal, model = _cut(review.model, second)
        if review.target:
            review.target.refuse_opset(review.graph, model.graph.opset)
        _forget_steps_with_changes(review)
        review.catalog, review.proposal = catalog_with(proposal, review), proposal
        with review.history.step():
            review.history.model = model
        review.history.changed()


def _cut(model: WorkingModel, second: _SecondModel) -> tuple[Proposal, WorkingModel]:
    """Also returns the model at the opset of the cut."""
    skeleton = with_other_functions_renamed(model.graph.skeleton, second.source.skeleton)
    proposed, notes = build_graph(skeleton, second.source.weights, {}), []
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
    return cut_proposal(model.graph, proposed, second.origin, notes), model


def _forget_steps_with_changes(review: Review) -> None:
    """Undo and redo must not bring back a decision on a proposal that has gone."""
    history = review.history
    if any(
        review.is_on_a_change(decision)
        for step in history.undone
        for decision in (*step.made, *step.end.decisions)
    ):
        history.undone = []
    earlier_models = {step.start for step in history.done}
    if any(review.is_on_a_change(decision) for model in earlier_models for decision in model.decisions):
        history.done = []


def _refuse_to_lose_decisions(review: Review) -> None:
    if review.proposal and any(map(review.is_on_a_change, review.model.decisions)):
        raise ExplorerError(
            f"You have decided on changes of {review.proposal.name}, which would be lost; "
            "take those decisions back, or export the model and open that."
        )
