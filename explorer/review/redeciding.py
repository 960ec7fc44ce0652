"""Making decisions again where something has changed, and keeping those that still apply.

Each is one step, which can be undone.
"""

from typing import NamedTuple

from explorer.errors import ExplorerError
from explorer.graph.inference.shapes import InputShapes
from explorer.review import proposing
from explorer.review.autosave import Saved
from explorer.review.decisions.recipe import Entry, MatchEntry
from explorer.review.decisions.replay import entry_of, replay
from explorer.review.review import Review


class Lost(NamedTuple):
    """A decision that no longer applies."""

    entry: Entry
    reason: str


def resume(review: Review, saved: Saved) -> list[Lost]:
    """Make a saved review's decisions in place of the present ones. Shapes that are given now win."""
    recipe, proposal, catalog = saved.recipe, review.proposal, review.catalog
    shapes = {**recipe.input_shapes, **review.model.input_shapes}
    usable, trouble = catalog, ""
    if recipe.proposal and proposal is None:
        try:
            proposal = proposing.proposal_of(recipe.proposal, saved.path, review.source, shapes)
            usable = catalog = proposing.catalog_with(proposal, review)
        except ExplorerError as error:
            trouble = str(error)
    elif recipe.proposal and proposal and recipe.proposal.name != proposal.name:
        # Two optimisers may change the same nodes in different ways.
        usable = catalog.with_rules(rule for rule in catalog if rule not in proposal.kinds)
        trouble = f"it was a change of {recipe.proposal.name}, and this review is of {proposal.name}."
    model, skipped = replay(review.source, shapes, recipe.decisions, usable)
    with review.history.step():
        review.proposal, review.catalog, review.history.model = proposal, catalog, model

    lost = []
    for position, reason in skipped.items():
        entry = recipe.decisions[position]
        lacks_rule = isinstance(entry, MatchEntry) and entry.rule not in usable.by_name
        lost.append(Lost(entry, trouble if trouble and lacks_rule else reason))
    return lost


def use_input_shapes(review: Review, shapes: InputShapes) -> list[Lost]:
    entries = list(map(entry_of, review.model.decisions))
    model, skipped = replay(review.source, shapes, entries, review.catalog)
    with review.history.step():
        review.history.model = model
    return [Lost(entries[position], reason) for position, reason in skipped.items()]
