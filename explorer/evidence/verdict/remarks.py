"""Notes that keep a verdict from saying more than it knows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from explorer.errors import count
from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.inputs.sampler import Flavour
from explorer.evidence.inputs.schedule import Reach
from explorer.evidence.inputs.trials import Ran, is_empty
from explorer.evidence.reading.contrast import Contrast
from explorer.evidence.reading.flow import Flow, computed_from
from explorer.evidence.tolerance import Distance, worst
from explorer.graph.proto import protos
from explorer.runtimes.sandbox import NotRun

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
# Signal to noise, in decibels, above which rounding in such a model is the likely cause.
_HALF_ROUNDING, _QUANTISED_ROUNDING = 40, 20
NAMED_WEIGHTS = 3
_RARE = 1e-3  # The share of elements that may sit on the edge between two quantised values.
NEVER_REACHED = "Not run in its place: the model's inputs never reach it."
ON_WHAT_COULD_ARRIVE = {
    Reach.ANY: "With the optimiser off, it agrees on the values that it got in the model.",
    Reach.INPUTS: "These are inputs of the model, so the values did arrive. On ordinary ones it agrees.",
    Reach.INNER: "These values could arrive, but were not seen to. It agrees on those that it got in the model.",
}


def refuse_unvaried(flow: Flow, runs: list[Ran], *, is_site: bool) -> None:
    """Raises `NotRun` if generated inputs never moved any output that is computed from their values.

    A site's results may well be constant, and show nothing only if they are empty.
    """
    fed = computed_from(required(flow.model), flow.steps)
    columns = zip(flow.model.graph.output, *(outputs for _, outputs in runs), strict=True)
    outputs = {info.name: values for info, *values in columns if info.name in fed}
    is_generated = all(trial.kind is not Flavour.GIVEN for trial, _ in runs)
    if not (is_generated and outputs):
        return
    if all(is_empty(value) for values in outputs.values() for value in values):
        how = "empty"
    elif not is_site and all(map(_never_varies, outputs.values())):
        how = "the same"
    else:
        return
    raise NotRun(f"{next(iter(outputs))} was {how} on every input, which shows nothing; pass your own inputs")


def refuse_unreached(contrast: Contrast, distances: list[Distance]) -> None:
    """Raises `NotRun` if only a constant that the data picks from has changed, and no input picked what is new."""
    if not contrast.has_the_same_nodes or any(distance.largest_error for distance in distances):
        return
    for weight in contrast.altered_weights:
        for node, position in contrast.flows[0].readers[weight.name]:
            if (node.op_type.startswith("Gather") and position == 0) or (
                node.op_type == "Where" and position > 0
            ):
                altered = str(weight).removesuffix(".")
                raise NotRun(f"t{altered[1:]}, and no input that was tried shows that; pass your own inputs")


def on_agreement(models: Sequence[onnx.ModelProto], given: list[Feed], runs: list[Ran]) -> Iterator[str]:
    first, second = map(required, models)
    if missing := [name for name in first if any(name not in feed for feed in given)]:
        yield f"Generated what was not given: {', '.join(missing)}."
    for name in (name for name in first if name in second):
        dims = zip(first[name].shape or (), second[name].shape or (), strict=False)
        if any(isinstance(fixed, int) and not isinstance(free, int) for free, fixed in dims):
            yield f"The second model takes {name} only as {second[name]}, and the first as {first[name]}."
    for info, *values in zip(models[0].graph.output, *(outputs for _, outputs in runs), strict=True):
        if all(map(is_empty, values)):
            yield f"The output {info.name} is empty on these inputs, so its agreement says little."
        elif len(values) > 1 and _never_varies(values):
            yield f"The output {info.name} is constant on these inputs, so its agreement says little."


def _never_varies(values: list[Any]) -> bool:
    """Whether every trial gave the same, but for the number of rows."""
    rows = set()
    for value in values:
        if isinstance(value, np.ndarray):
            is_plain = value.ndim < 2 or not value.size or (value == value.flat[0]).all()
            parts = [np.unique(value)] if is_plain and value.size else value if value.size else []
            rows |= {
                repr(part.tolist()) if part.dtype.kind == "O" else (part + 0).tobytes() for part in parts
            }
        else:
            rows |= set(map(repr, value if isinstance(value, list) else [value]))
        if len(rows) > 1:
            return False
    return True


def on_amplified_rounding(distances: list[Distance]) -> str:
    return (
        f"On {count(len(distances), 'input')} the outputs are up to {worst(distances).largest_error:.2g} apart. "
        "That is rounding: in its place, no changed part is off by more than a few rounding steps move it."
    )


def on_rounding(models: Sequence[onnx.ModelProto], found: Comparison, distance: Distance) -> Iterator[str]:
    """The default tolerance follows an output's type, which says nothing of the types inside the model."""
    if distance.snr_db is None:
        return
    advice = "rounds this coarsely by itself; if these figures will do, set atol or rtol."
    elements, output = found.elements, found.before
    is_rare = elements is not None and output is not None and elements.size <= _RARE * output.size
    if is_rare and any(map(_quantises, models)):
        yield "So few elements differ that rounding may have put them on the next step; set atol to allow that."
    elif distance.snr_db > _QUANTISED_ROUNDING and any(map(_quantises, models)):
        yield f"A quantised model {advice}"
    elif distance.snr_db > _HALF_ROUNDING and any(map(_holds_halves, models)):
        yield f"A model with 16-bit floats {advice}"


def _quantises(model: onnx.ModelProto) -> bool:
    return any("Quantize" in node.op_type or "NBits" in node.op_type for node in protos.nodes(model.graph))


def _holds_halves(model: onnx.ModelProto) -> bool:
    return any(tensor.data_type in _HALF_TYPES for tensor in protos.tensors(model))
