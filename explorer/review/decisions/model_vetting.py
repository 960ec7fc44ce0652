"""Running the whole model in the target's runtime, whose optimiser may trip over rewrites that are each right alone."""

import json
from bisect import bisect_left
from collections.abc import Callable
from hashlib import blake2b
from typing import NamedTuple

from explorer.errors import brief
from explorer.evidence.compare import MODEL_SECONDS, WholeModel, compare_models
from explorer.evidence.comparison import Verdict
from explorer.graph.inference.input_shapes import with_input_shapes
from explorer.graph.storage.source import Source
from explorer.review.decisions.basis import Basis
from explorer.review.decisions.history import History
from explorer.review.decisions.working_model import Action, WorkingModel
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.targets.forms import form_of
from explorer.rulebook.targets.runtime_target import RuntimeTarget
from explorer.rulebook.targets.target import Target
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.remembered import remembered_of

_TOPIC = "whole model"


class Vetted(NamedTuple):
    """What the runtime makes of a model."""

    fault: str  # Why it is wrong there, though the plain run is right; empty if it is not.
    notes: list[str]


def vets_whole_models(target: Target | None) -> bool:
    """The installed ONNX Runtime is the one in which the rules are tested, and a whole model takes long to run."""
    return isinstance(target, RuntimeTarget) and target.runtime is not ONNX_RUNTIME


def vet_model(model: WorkingModel, source: Source, basis: Basis) -> Vetted:
    """On padded inputs of a few sizes, or on the review's."""
    from explorer.evidence.verdict.guest_session import ON_THE_ORIGINAL  # Slow to import.

    runtime, remembered = basis.runtime, remembered_of(basis.runtime)
    before, after = with_input_shapes(source.skeleton, model.input_shapes), model.skeleton()
    terms = f"{source.digest} {model.input_shapes} {basis.inputs.digest} {basis.tolerance}"
    question = blake2b(terms.encode() + after.SerializeToString(), digest_size=8).hexdigest()
    if answer := remembered.complaint(_TOPIC, question):
        return Vetted(*json.loads(answer))
    models = WholeModel(before, source), WholeModel(after, source)
    result = compare_models(
        *models,
        basis.inputs.feeds,
        basis.tolerance,
        MODEL_SECONDS,
        runtime=runtime,
        promised=model.input_shapes,
        is_timed=False,
        is_brief=True,
    )
    notes = [note for note in result.notes if note.startswith(ON_THE_ORIGINAL)]
    reason = brief(result.reason, 400)
    is_at_fault = result.verdict is Verdict.DIFFERS and result.only_in_runtime
    if result.verdict is not Verdict.AGREES and not is_at_fault:
        notes = [f"The whole model is not shown to be right in {runtime.name}: {reason}."]
    vetted = Vetted(reason if is_at_fault else "", notes)
    is_settled = result.verdict is not Verdict.NOT_RUN or result.only_in_runtime  # Or time may have run out.
    (remembered.keep if is_settled else remembered.note)(_TOPIC, question, json.dumps(vetted))
    return vetted


def until_it_is_right(history: History, source: Source, catalog: Catalog, accept: Callable[[], int]) -> int:
    """Call `accept`, as one step. While that leaves the model wrong in the runtime, block the cause and start over."""
    if not vets_whole_models(catalog.target):
        return accept()
    with history.step():
        start, length = history.model, len(history.model.decisions)
        while (accepted := accept()) and _blame_the_first_at_fault(history, length, source, catalog):
            start.rewind(length)
            start.forget()
            history.model = start
        return accepted


def _blame_the_first_at_fault(history: History, earlier: int, source: Source, catalog: Catalog) -> bool:
    """Returns whether there is one. The `earlier` decisions are the user's, and the export judges those."""
    target, basis = catalog.target, history.basis
    assert isinstance(target, RuntimeTarget)
    if not vet_model(history.model, source, basis).fault:
        return False
    from explorer.review.decisions.replay import entry_of, replay  # Slow to import.

    entries = list(map(entry_of, history.model.decisions))

    def after(length: int) -> WorkingModel:
        return replay(source, basis.input_shapes, entries[:length], catalog).model

    def is_wrong(length: int) -> bool:
        return bool(vet_model(after(length), source, basis).fault)

    length = bisect_left(range(len(entries)), True, earlier, key=is_wrong)
    if length == earlier:
        return False
    model = after(length)  # In which the last match still has the surroundings that it was accepted in.
    decision, graph, fault = model.decisions[-1], model.graph, vet_model(model, source, basis).fault
    if not fault:
        return False
    if match := decision.match:
        return target.blame(
            graph, (match.proposer, form_of(match.assessment)), f"in the whole model, {fault}"
        )
    if decision.action is Action.UPGRADE and decision.opset:
        return target.blame(graph, decision.opset, f"once the model is at opset {decision.opset}, {fault}")
    return False
