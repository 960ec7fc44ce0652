"""The reviewed model, in memory or in a file."""

from concurrent.futures import ThreadPoolExecutor

import onnx

from explorer.errors import ExplorerError
from explorer.graph.edit import export
from explorer.graph.edit.export import Exported
from explorer.graph.proto.types import show_dims
from explorer.paths import PathLike
from explorer.review.decisions.model_vetting import vet_model, vets_whole_models
from explorer.review.obstacles import refuse_what_is_in_the_way
from explorer.review.review import Review
from explorer.review.standing import notes_on_other_domains
from explorer.rulebook.targets.runtime_target import RuntimeTarget
from explorer.runtimes.load_check import new_refusal
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Missing, Refused
from explorer.runtimes.sandbox import NotRun


def to_proto(review: Review) -> onnx.ModelProto:
    refuse_what_is_in_the_way(review)
    if vets_whole_models(review.target):
        _check_running(review)
    model = review.skeleton()
    review.source.weights.restore(model)
    return model


def export_model(review: Review, path: PathLike, *, overwrite_source: bool = False) -> Exported:
    refuse_what_is_in_the_way(review)
    skeleton = review.skeleton()
    with ThreadPoolExecutor(1) as pool:  # The sandbox starts while the weights are written.
        on_loading = pool.submit(_check_loading, review, skeleton)
        files, nodes, notes = export.export(
            skeleton, review.source, path, overwrite_source, on_loading.result
        )
    for name, dims in review.model.pinned_shapes.items():
        notes.append(f"The input {name} is now {show_dims(tuple(dims))}, as you gave it.")
    return Exported(files, nodes, [*on_loading.result(), *notes_on_other_domains(review), *notes])


def notes_on_loading(review: Review) -> list[str]:
    """A note if the runtime takes the source, but not the model as it is now."""
    if vets_whole_models(review.target):
        fault, notes = vet_model(review.model, review.source, review.basis)
        return [f"The result is wrong {fault}."] if fault else notes
    return _loading(review, review.skeleton())[1]


def _check_loading(review: Review, skeleton: onnx.ModelProto) -> list[str]:
    """A result that no longer loads is refused, unless the user has asked for something that the runtime lacks."""
    if vets_whole_models(review.target):
        return _check_running(review)
    refusal, notes = _loading(review, skeleton)
    if refusal and not (isinstance(refusal, Missing) and _may_be_asked_for(review)):
        raise ExplorerError(
            f"{_in_words(refusal)}; nothing was written, so take back the rewrite that made that node."
        )
    return notes


def _check_running(review: Review) -> list[str]:
    fault, notes = vet_model(review.model, review.source, review.basis)
    if fault:
        raise ExplorerError(
            f"The result is wrong {fault}; nothing was written, so bisect to find the rewrite, and take it back."
        )
    return notes


def _may_be_asked_for(review: Review) -> bool:
    """Whether the user has chosen another opset, or a rule or a proposal that may write operators of any runtime."""
    if isinstance(review.target, RuntimeTarget):
        return False
    unasked = review.catalog.unasked
    return review.graph.opset != review.original_opset or any(
        match.rule not in unasked or not all(node.is_standard for node in match.accepted_edit.added)
        for match in review.model.accepted
        if match.accepted_edit
    )


def _loading(review: Review, skeleton: onnx.ModelProto) -> tuple[Refused | None, list[str]]:
    """A refusal that the source does not get, and the notes for the user."""
    source = review.source
    if skeleton == source.skeleton:
        return None, []
    try:
        refusal = new_refusal(skeleton, source.skeleton, source.weights, ONNX_RUNTIME)
    except NotRun as reason:
        return None, [f"The result is not shown to load in {ONNX_RUNTIME.name}: {reason}."]
    return refusal, [f"{_in_words(refusal)}."] if refusal else []


def _in_words(refusal: Refused) -> str:
    return f"{ONNX_RUNTIME.name} loads the original on a CPU, but not the result: {refusal}"
