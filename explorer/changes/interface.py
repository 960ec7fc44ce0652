"""What the proposal and the original have, or lack, in common outside their nodes."""

from collections.abc import Iterator, Mapping

import onnx

from explorer.changes.pairing import Hints, Pairing
from explorer.changes.sameness import Stored, are_equal
from explorer.errors import ExplorerError, count
from explorer.evidence.inputs.given import required
from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph
from explorer.graph.proto import protos
from explorer.graph.proto.types import HALVES, TensorType, read_type

_SMALL_MODEL = 40  # Nodes. Such a model may well be rewritten from end to end.
_LISTED = 5

_Types = Mapping[str, TensorType]  # Of a model's inputs, or of its outputs.


def paired_ends(original: Graph, proposed: Graph, name: str) -> Hints:
    """Inputs and outputs pair by name. Those that are left pair in order, if they are as many and as typed."""
    their_inputs, main = required(proposed.skeleton), proposed.main
    inputs = _pair(required(original.skeleton), their_inputs)
    outputs = _pair(_outputs(original.skeleton), _outputs(proposed.skeleton))
    unknown = [name for name in their_inputs if name not in inputs.values() and main.values[name].users]
    if unknown:
        raise unrelated(name, f"it reads the input {unknown[0]!r}, which the original lacks")
    for own, other in inputs.items():
        first, second = original.main.values[own].type(), main.values[other].type()
        if not _can_stand_for(first, second):
            raise unrelated(name, f"its input {other!r} is {second}, and the original's is {first}")
    if not outputs:
        raise unrelated(name, "they have no output in common")
    sparse = {tensor.values.name: tensor for tensor in original.skeleton.graph.sparse_initializer}
    for tensor in proposed.skeleton.graph.sparse_initializer:
        if sparse.get(tensor.values.name) != tensor:
            raise ExplorerError(
                f"{name} has a new sparse initializer, which no change can hold; make it dense."
            )
        inputs[tensor.values.name] = tensor.values.name
    return Hints(inputs, outputs)


def unrelated(name: str, cause: str) -> ExplorerError:
    return ExplorerError(
        f"{name} is not a version of this model: {cause}; name what an optimiser made of this one."
    )


def refuse_unrelated(original: Graph, pairing: Pairing, name: str) -> None:
    inner = (value for value in pairing.counterpart if value.producer and not value.is_output)
    if len(original) > _SMALL_MODEL and not any(inner):
        raise unrelated(name, "they have no inner value in common")


def notes(original: Graph, proposed: Graph, hints: Hints) -> Iterator[str]:
    """No change carries these over: an export keeps the original's inputs, outputs and metadata."""
    ours, theirs = original.skeleton, proposed.skeleton
    yield from _notes_on_ends("input", required(ours), required(theirs), hints.inputs)
    yield from _notes_on_ends("output", _outputs(ours), _outputs(theirs), hints.outputs)
    their_inputs = {info.name for info in theirs.graph.input}
    weights = {tensor.name for tensor in ours.graph.initializer}
    if fixed := [info.name for info in ours.graph.input if info.name in weights - their_inputs]:
        yield f"The proposal no longer lists {count(len(fixed), 'weight')} as inputs: {_listed(fixed)}."
    yield from _notes_on_defaults(original, proposed)
    yield from other_outputs(original, proposed, hints)
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if getattr(ours, field) != getattr(theirs, field):
            yield f"The proposal has another {field}."
    old, new = ({entry.key: entry.value for entry in model.metadata_props} for model in (ours, theirs))
    if keys := [key for key in old | new if old.get(key) != new.get(key)]:
        yield f"The proposal has other metadata: {_listed(keys)}."


def needs_other_inputs(proposed: Graph, hints: Hints) -> bool:
    """A runtime asks for every input, also one that no node reads."""
    return any(name not in hints.inputs.values() for name in required(proposed.skeleton))


def other_outputs(original: Graph, proposed: Graph, hints: Hints) -> Iterator[str]:
    """The outputs that differ although no node of the original makes them, so that no change can show it."""
    stored, other_stored = Stored(original), Stored(proposed)
    for name, other_name in hints.outputs.items():
        own, other = original.main.values[name], proposed.main.values[other_name]
        if own.producer:
            continue
        while other.producer and other.producer.op == "Identity" and (source := other.producer.inputs[0]):
            other = source
        if constant := stored.constant(own):
            other_constant = other_stored.constant(other) or constant_of(other)
            if not (other_constant and are_equal(constant, other_constant)):
                yield f"The output {name} is a stored constant, and the proposal gives another."
        elif hints.inputs.get(name) != other.name:
            yield f"The output {name} is an input, and the proposal gives something else."


def _notes_on_defaults(original: Graph, proposed: Graph) -> Iterator[str]:
    if original.skeleton.ir_version < 4:  # There every weight is an input, and none can be given.
        return
    stored, other_stored = Stored(original), Stored(proposed)
    their_inputs = set(protos.input_names(proposed.skeleton.graph))
    changed = []
    for name in filter(their_inputs.__contains__, protos.input_names(original.skeleton.graph)):
        own, other = (
            stored.constant(original.main.values[name]),
            other_stored.constant(proposed.main.values[name]),
        )
        if own and other and not are_equal(own, other):
            changed.append(name)
    if changed:
        yield f"The proposal has other defaults for {_listed(changed)}. An accepted change reads them as constants."


def _notes_on_ends(kind: str, ours: _Types, theirs: _Types, pairs: Mapping[str, str]) -> Iterator[str]:
    for name, own in ours.items():
        if name not in pairs:
            yield f"The proposal drops the {kind} {name}."
        elif pairs[name] != name:
            yield f"The proposal renames the {kind} {name} to {pairs[name]}."
        elif _fixed_sizes(own) != _fixed_sizes(theirs[name]):
            yield f"The proposal declares the {kind} {name} as {theirs[name]} instead of {own}."
    paired = [name for name in ours if name in pairs]
    if narrowed := [name for name in paired if _is_narrowed(ours[name], theirs[pairs[name]])]:
        yield f"The proposal has 16-bit floats for the {kind}s {_listed(narrowed)}, which an export keeps in float."
    if [pairs[name] for name in paired] != [name for name in theirs if name in pairs.values()]:
        yield f"The proposal lists the {kind}s in another order."
    for name in theirs:
        if name not in pairs.values():
            yield f"The proposal adds the {kind} {name}."


def _fixed_sizes(declared: TensorType) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in declared.shape or ()]


def _outputs(model: onnx.ModelProto) -> _Types:
    return {info.name: read_type(info.type) for info in model.graph.output}


def _pair(ours: _Types, theirs: _Types) -> dict[str, str]:
    pairs = {name: name for name in ours if name in theirs}
    left, other_left = ({n: each for n, each in ends.items() if n not in pairs} for ends in (ours, theirs))
    if len(left) == len(other_left) and all(map(_can_stand_for, left.values(), other_left.values())):
        pairs.update(zip(left, other_left, strict=True))
    return pairs


def _is_narrowed(own: TensorType, other: TensorType) -> bool:
    return own.dtype == onnx.TensorProto.FLOAT and other.dtype in HALVES


def _can_stand_for(own: TensorType, other: TensorType) -> bool:
    return not own.contradicts(TensorType(0, other.shape) if _is_narrowed(own, other) else other)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (", …" if len(names) > _LISTED else "")
