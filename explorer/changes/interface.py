"""What the proposal and the original have, or lack, in common outside their nodes."""

from collections.abc import Iterator, Mapping, Sequence

import onnx

from explorer.changes.pairing import Hints, Pairing
from explorer.changes.sameness import Stored, are_equal
from explorer.errors import ExplorerError, count
from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph
from explorer.graph.proto import protos
from explorer.graph.proto.types import HALVES, TensorType, read_type

_SMALL_MODEL = 40  # Nodes. Such a model may well be rewritten from end to end.
_LISTED = 5


def paired_ends(original: Graph, proposed: Graph, name: str) -> Hints:
    """Inputs and outputs pair by name. Those that are left pair in order, if they are as many and as typed."""
    inputs = _pair(_inputs(original), _inputs(proposed))
    outputs = _pair(original.skeleton.graph.output, proposed.skeleton.graph.output)
    main = proposed.main
    unknown = [
        info.name
        for info in _inputs(proposed)
        if info.name not in inputs.values() and main.values[info.name].users
    ]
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
    yield from _notes_on_ends("input", _inputs(original), _inputs(proposed), hints.inputs)
    yield from _notes_on_ends("output", ours.graph.output, theirs.graph.output, hints.outputs)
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
    return any(info.name not in hints.inputs.values() for info in _inputs(proposed))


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


def _notes_on_ends(
    kind: str,
    ours: Sequence[onnx.ValueInfoProto],
    theirs: Sequence[onnx.ValueInfoProto],
    pairs: Mapping[str, str],
) -> Iterator[str]:
    types = {info.name: read_type(info.type) for info in theirs}
    for info in ours:
        own = read_type(info.type)
        if info.name not in pairs:
            yield f"The proposal drops the {kind} {info.name}."
        elif pairs[info.name] != info.name:
            yield f"The proposal renames the {kind} {info.name} to {pairs[info.name]}."
        elif _fixed_sizes(own) != _fixed_sizes(types[info.name]):
            yield f"The proposal declares the {kind} {info.name} as {types[info.name]} instead of {own}."
    narrowed = [
        info.name
        for info in ours
        if info.name in pairs
        and read_type(info.type).dtype == onnx.TensorProto.FLOAT
        and types[pairs[info.name]].dtype in HALVES
    ]
    if narrowed:
        yield f"The proposal has 16-bit floats for the {kind}s {_listed(narrowed)}, which an export keeps in float."
    in_our_order = [pairs[info.name] for info in ours if info.name in pairs]
    if in_our_order != [name for name in types if name in pairs.values()]:
        yield f"The proposal lists the {kind}s in another order."
    for name in types:
        if name not in pairs.values():
            yield f"The proposal adds the {kind} {name}."


def _fixed_sizes(declared: TensorType) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in declared.shape or ()]


def _inputs(graph: Graph) -> list[onnx.ValueInfoProto]:
    """Without the weights that some exporters list as inputs."""
    defaults = {tensor.name for tensor in graph.skeleton.graph.initializer}
    return [info for info in graph.skeleton.graph.input if info.name not in defaults]


def _pair(ours: Sequence[onnx.ValueInfoProto], theirs: Sequence[onnx.ValueInfoProto]) -> dict[str, str]:
    def fit(own: onnx.ValueInfoProto, other: onnx.ValueInfoProto) -> bool:
        return _can_stand_for(read_type(own.type), read_type(other.type))

    by_name = {info.name: info for info in theirs}
    pairs = {info.name: info.name for info in ours if info.name in by_name}
    left, other_left = ([info for info in infos if info.name not in pairs] for infos in (ours, theirs))
    if len(left) == len(other_left) and all(map(fit, left, other_left)):
        pairs |= {own.name: other.name for own, other in zip(left, other_left, strict=True)}
    return pairs


def _can_stand_for(own: TensorType, other: TensorType) -> bool:
    """A float may have become a 16-bit one."""
    is_narrowed = own.dtype == onnx.TensorProto.FLOAT and other.dtype in HALVES
    return not own.contradicts(TensorType(0, other.shape) if is_narrowed else other)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (", …" if len(names) > _LISTED else "")
