"""Making decisions again where something has changed, and keeping those that still apply."""

from collections.abc import Sequence
from typing import NamedTuple

from explorer.graph.shapes import InputShapes
from explorer.review.recipe import Entry, Recipe
from explorer.review.replay import entry_of, replay
from explorer.review.review import Review


class Lost(NamedTuple):
    """A decision that no longer applies."""

    entry: Entry
    reason: str


def resume(review: Review, saved: Recipe) -> list[Lost]:
    """Make a saved review's decisions in place of the present ones. Shapes that are given now win."""
    return _redecide(review, {**saved.input_shapes, **review.model.input_shapes}, saved.decisions)


def use_input_shapes(review: Review, shapes: InputShapes) -> list[Lost]:
    return _redecide(review, shapes, list(map(entry_of, review.model.decisions)))


def _redecide(review: Review, shapes: InputShapes, entries: Sequence[Entry]) -> list[Lost]:
    """As one step, which can be undone."""
    model, skipped = replay(review.source, shapes, entries, review.catalog)
    with review.history.step():
        review.history.model = model
    return [Lost(entries[position], reason) for position, reason in skipped.items()]
