"""Notes that keep a verdict from saying more than it knows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from explorer.errors import count
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.inputs.trials import is_empty
from explorer.evidence.tolerance import Distance
from explorer.graph.proto import protos

_HALF_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
# Signal to noise, in decibels, above which rounding in such a model is the likely cause.
_HALF_ROUNDING, _QUANTISED_ROUNDING = 40, 20


def on_agreement(
    models: Sequence[onnx.ModelProto], given: list[Feed], outputs: list[list[Any]]
) -> Iterator[str]:
    """`outputs` holds those of the first model, for each trial."""
    first, second = map(required, models)
    if missing := [name for name in first if any(name not in feed for feed in given)]:
        yield f"Generated what was not given: {', '.join(missing)}."
    # Before IR version 4, every weight had to be listed as an input.
    defaults = [info.name for info in models[0].graph.input if info.name not in first]
    untried = [name for name in defaults if not any(name in feed for feed in given)]
    if untried and models[0].ir_version >= 4:
        yield f"{count(len(untried), 'input')} with a default, such as {untried[0]}, took no other value."
    for name in (name for name in first if name in second):
        dims = zip(first[name].shape or (), second[name].shape or (), strict=False)
        if any(isinstance(fixed, int) and not isinstance(free, int) for free, fixed in dims):
            yield f"The second model takes {name} only as {second[name]}, and the first as {first[name]}."
    for info, *values in zip(models[0].graph.output, *outputs, strict=True):
        if all(map(is_empty, values)):
            yield f"The output {info.name} is empty on these inputs, so its agreement says little."
        elif _is_constant(values):
            yield f"The output {info.name} is constant on these inputs, so its agreement says little."


def _is_constant(values: list[Any]) -> bool:
    if not all(isinstance(value, np.ndarray) and value.dtype.kind != "O" for value in values):
        return False
    arrays = [value for value in values if value.size]
    if sum(array.size for array in arrays) < 2:
        return False
    first = arrays[0].flat[0]
    if first != first:  # It is NaN.
        return all(np.isnan(array).all() for array in arrays)
    return all((array == first).all() for array in arrays)


def on_rounding(models: Sequence[onnx.ModelProto], distance: Distance) -> Iterator[str]:
    """The default tolerance follows an output's type, which says nothing of the types inside the model."""
    if distance.snr_db is None:
        return
    advice = "rounds this coarsely by itself; if these figures will do, set atol or rtol."
    if distance.snr_db > _QUANTISED_ROUNDING and any(map(_quantises, models)):
        yield f"A quantised model {advice}"
    elif distance.snr_db > _HALF_ROUNDING and any(map(_holds_halves, models)):
        yield f"A model with 16-bit floats {advice}"


def _quantises(model: onnx.ModelProto) -> bool:
    return any("Quantize" in node.op_type or "NBits" in node.op_type for node in protos.nodes(model.graph))


def _holds_halves(model: onnx.ModelProto) -> bool:
    return any(tensor.data_type in _HALF_TYPES for tensor in protos.tensors(model))
