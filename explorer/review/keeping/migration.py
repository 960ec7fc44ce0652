"""Bringing a recipe of an earlier version up to date, so that it gives the graph that it gave then.

Such a recipe may take things for granted that now have to be said. Only trying it on its model tells.
"""

from collections import Counter
from collections.abc import Callable

import onnx

from explorer.graph.edit.snapshot import finished
from explorer.graph.proto.types import UNNAMED, read_type
from explorer.review.decisions.entries import MatchEntry
from explorer.review.decisions.replay import Replayed
from explorer.review.keeping.recipe import VERSION, Recipe, ShapesEntry


def with_its_proposal_spelled_out(recipe: Recipe) -> Recipe:
    """Version 2 gave an optimiser the review's shapes, and cut a proposal into other changes."""
    if recipe.version == VERSION or not recipe.proposal:
        return recipe
    shapes = recipe.input_shapes if recipe.proposal.optimizer else {}
    proposal = recipe.proposal.model_copy(update={"input_shapes": shapes, "cut_as_version_2": True})
    return recipe.model_copy(update={"proposal": proposal})


def migrated(
    recipe: Recipe, original: onnx.ModelProto, attempt: Callable[[Recipe], Replayed]
) -> tuple[Recipe, list[str]]:
    """Also returns notes for the user."""
    if recipe.version == VERSION:
        return recipe, []
    recipe = _with_each_decision(recipe, beyond_target=True)  # It was never held to one.
    named = _inputs_that_share_names(original)
    trusting = recipe.model_copy(update={"input_shapes": named | recipe.input_shapes})
    then = attempt(trusting)
    for allowance in ("keeps_identity", "by_root"):
        if then.skipped:
            lenient = _with_each_decision(trusting, **{allowance: True})
            if (other := attempt(lenient)).skipped.keys() < then.skipped.keys():
                trusting, then = lenient, other
    wary = trusting.model_copy(update={"input_shapes": recipe.input_shapes})
    if wary == trusting or _are_alike(attempt(wary), then):
        return wary, []
    note = (
        "This recipe took input sizes of one name to be equal, so the input shapes now say that. "
        "If they can differ, as a mask's length does from the tokens' in a cached decoder, review the model afresh."
    )
    return trusting, [note]


def _inputs_that_share_names(model: onnx.ModelProto) -> ShapesEntry:
    """With their declared shapes. Versions 1 and 2 took two sizes of one name to be equal."""
    declared = {info.name: read_type(info.type).shape or () for info in model.graph.input}
    uses = Counter(size for shape in declared.values() for size in shape)
    return {
        name: list(shape)
        for name, shape in declared.items()
        if any(isinstance(size, str) and size != UNNAMED and uses[size] > 1 for size in shape)
    }


def _with_each_decision(recipe: Recipe, **fields: bool) -> Recipe:
    decisions = [
        entry.model_copy(update=fields) if isinstance(entry, MatchEntry) else entry
        for entry in recipe.decisions
    ]
    return recipe.model_copy(update={"decisions": decisions})


def _are_alike(one: Replayed, other: Replayed) -> bool:
    """But for the shapes that their inputs declare."""
    graphs = (finished(each.model.graph) for each in (one, other))
    return one.skipped.keys() == other.skipped.keys() and next(graphs) == next(graphs)
