"""Keeping a review's work: as a model, or as a recipe.

What recipes need is imported with the first one, since that takes a good part of a whole `apply`.
"""

from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import onnx

from explorer.errors import ExplorerError
from explorer.graph.edit import export
from explorer.graph.edit.export import Exported
from explorer.graph.proto.types import show_dims
from explorer.paths import PathLike, user_path
from explorer.review.decisions.working_model import Decision
from explorer.review.review import Review
from explorer.runtimes.load_check import loading_notes

# Each decision's line in a recipe. The widget saves one at every step, of what may be thousands of decisions.
_LINES: WeakKeyDictionary[Decision, str] = WeakKeyDictionary()


def to_proto(review: Review) -> onnx.ModelProto:
    model = review.skeleton()
    review.source.weights.restore(model)
    return model


def export_model(review: Review, path: PathLike, *, overwrite_source: bool = False) -> Exported:
    skeleton = review.skeleton()
    with ThreadPoolExecutor(1) as pool:  # The sandbox starts while the weights are written.
        on_loading = pool.submit(notes_on_loading, review, skeleton)
        files, notes = export.export(skeleton, review.source, path, overwrite_source)
    for name, dims in review.model.pinned_shapes.items():
        notes.append(f"The input {name} is now {show_dims(tuple(dims))}, as you gave it.")
    return Exported(files, [*on_loading.result(), *notes])


def notes_on_loading(review: Review, skeleton: onnx.ModelProto) -> list[str]:
    """A note if ONNX Runtime loads the source, but not this."""
    if skeleton == review.source.skeleton:
        return []
    return loading_notes(skeleton, review.source.skeleton, review.source.weights)


def save_recipe(review: Review, path: PathLike) -> None:
    from explorer.review import proposing
    from explorer.review.decisions import recipe
    from explorer.review.decisions.replay import entry_of

    shapes = {name: list(dims) for name, dims in review.model.input_shapes.items()}
    decisions = list(review.model.decisions)
    for decision in decisions:
        if decision not in _LINES:
            _LINES[decision] = recipe.line_of(entry_of(decision))
    proposal = None
    if review.proposal and any(review.is_on_a_change(decision) for decision in decisions):
        proposal = proposing.entry_of(review.proposal, user_path(path))
    head = recipe.Head(model=review.source.name, proposal=proposal, input_shapes=shapes)
    export.write_text(path, head.text_with(_LINES[decision] for decision in decisions), review.source)


def replay_recipe(review: Review, path: PathLike) -> None:
    """Make a recipe's decisions in place of the present ones, as one step. Every one must apply."""
    from explorer.review import proposing
    from explorer.review.decisions import recipe
    from explorer.review.decisions.replay import replay

    loaded, given = recipe.load(path), review.model.input_shapes
    for name, dims in loaded.input_shapes.items():
        if list(given.get(name, dims)) != dims:
            raise ExplorerError(
                f"The recipe was made for {name} of shape {dims}; leave out your input shape."
            )
    shapes, proposal, catalog = {**given, **loaded.input_shapes}, review.proposal, review.catalog
    if loaded.proposal and proposal is None:
        proposal = proposing.proposal_of(loaded.proposal, user_path(path), review.source, shapes)
        catalog = proposing.catalog_with(proposal, review)
    model, skipped = replay(review.source, shapes, loaded.decisions, catalog)
    if skipped:
        first = min(skipped)
        raise ExplorerError(
            f"Decision {first + 1} of the recipe, {loaded.decisions[first]}, does not apply: {skipped[first]}"
        )
    with review.history.step():
        review.proposal, review.catalog = proposal, catalog
        review.history.model = model
