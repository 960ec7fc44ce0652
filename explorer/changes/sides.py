"""One change as two small models that run: its nodes in the original, and in the proposal."""

from collections.abc import Callable, Iterable

import onnx

from explorer.changes.cutting import Change, Cone
from explorer.changes.sameness import is_random
from explorer.changes.translation import Translation
from explorer.errors import ExplorerError
from explorer.graph.borrowed import Borrowed
from explorer.graph.cut import Sides
from explorer.graph.graph import Value
from explorer.graph.proto.types import MadeUpSize, is_float, numpy_dtype

_MAX_BYTES = 2**30  # Of the weights on one side.


def sides_of(
    change: Change, translation: Translation, borrowed: Borrowed, later_borders: Callable[[], Iterable[Value]]
) -> Sides:
    """Both have the same inputs: all that either reads."""
    representative = translation.pairing.representative
    their_border = [representative[value] for value in change.after.border]
    _refuse_what_a_run_cannot_judge(change)
    led_in = {value for node in change.lead_in.nodes for value in node.outputs}
    read = dict.fromkeys([*change.before.border, *their_border, *change.lead_in.border])
    border = [value for value in read if value not in led_in]
    results = list(change.results) or [value for value in change.root.outputs if value.name]

    before = _model(change, border, results)
    before.graph.node.extend(node.proto for node in change.before.nodes)
    _add_constants(before, change.before, {})

    after = _model(change, border, results)
    names = {other.name: representative[other].name for other in change.after.border}
    defined = {other: own for own, other in change.results.items() if representative.get(other) is own}
    names |= {other.name: own.name for other, own in defined.items()}
    after.graph.node.extend(translation.node(node, names) for node in change.after.nodes)
    _add_constants(
        after, change.after, {value: translation.new_name(value.name) for value in change.after.constants}
    )
    for own, other in change.results.items():
        if other not in defined or own in change.passed_on:
            source = names.get(other.name) or translation.new_name(other.name)
            after.graph.node.append(onnx.helper.make_node("Identity", [source], [own.name]))

    if not change.results:  # Nothing reads these nodes, so there is nothing to differ.
        after.CopyFrom(before)

    graph = change.root.scope.graph
    for model in (before, after):
        _put_in_front(model, change.lead_in)
        # Where both models have a function of one name, its own changes are reviewed apart.
        Borrowed.of(graph.skeleton).add_what_is_used(model)
        borrowed.add_what_is_used(model)
        graph.weights.restore(model)
    return Sides(
        before, after, border, change.before.nodes, _holds_for_other_data(change, their_border), later_borders
    )


def _refuse_what_a_run_cannot_judge(change: Change) -> None:
    if change.reads_a_given_container:
        raise ExplorerError("it reads an input that is no tensor; compare the whole model")
    old, new = (sum(map(is_random, cone.nodes)) for cone in (change.before, change.after))
    if change.results and old != new:
        raise ExplorerError("it changes how often random numbers are drawn")


def _put_in_front(model: onnx.ModelProto, cone: Cone) -> None:
    if not cone.nodes:
        return
    for position, node in enumerate(cone.nodes):
        model.graph.node.insert(position, node.proto)
    stored = {tensor.name for tensor in model.graph.initializer}
    lacking = {value: known for value, known in cone.constants.items() if value.name not in stored}
    _add_constants(model, Cone(constants=lacking), {})


def _model(change: Change, border: list[Value], results: list[Value]) -> onnx.ModelProto:
    scope = change.root.scope
    model = onnx.ModelProto(ir_version=max(scope.graph.skeleton.ir_version, 8))
    model.opset_import.append(onnx.helper.make_opsetid("", scope.opset))
    model.graph.name = "change"
    model.graph.input.extend(map(_declared, border))
    model.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in results)
    return model


def _declared(value: Value) -> onnx.ValueInfoProto:
    """Where the type is unknown a guess stands in, which the values from a run correct."""
    dtype, shape = value.type()
    dims = (
        [None if isinstance(dim, MadeUpSize) else dim for dim in shape] if shape is not None else [None] * 3
    )
    return onnx.helper.make_tensor_value_info(value.name, dtype or onnx.TensorProto.FLOAT, dims)


def _add_constants(model: onnx.ModelProto, cone: Cone, names: dict[Value, str]) -> None:
    if sum(known.size * numpy_dtype(known.dtype).itemsize for known in cone.constants.values()) > _MAX_BYTES:
        raise ExplorerError(f"its weights take more than {_MAX_BYTES >> 30} GB")
    for value, known in cone.constants.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(known.array, names.get(value, value.name))
        )


def _holds_for_other_data(change: Change, their_border: list[Value]) -> bool:
    """Whether the change rests on no equality between values outside it, so that other data can be tried."""
    old, new = ({node.op for node in cone.nodes} for cone in (change.before, change.after))
    if "QuantizeLinear" in new - old:  # It rests on the range of the data that it was calibrated with.
        return False

    def is_data(value: Value) -> bool:
        dtype = value.type().dtype
        readers = [node for node in change.before.nodes if value in node.reads()]
        is_only_measured = bool(readers) and all(node.op in ("Shape", "Size") for node in readers)
        return not is_only_measured and (not dtype or is_float(numpy_dtype(dtype)))

    on_one_side = set(filter(is_data, set(change.before.border).symmetric_difference(their_border)))
    return _are_free(on_one_side, {*change.before.border, *their_border})


def _are_free(values: set[Value], border: set[Value]) -> bool:
    """Whether these are inputs from which nothing else on the border is computed, so that they may hold anything."""
    if any(value.producer for value in values):
        return False
    makers = {value.producer for value in border if value.producer} if values else set()
    stack = list(makers)
    while stack:
        for value in stack.pop().reads():
            if value in values:
                return False
            if value.producer and value.producer not in makers:
                makers.add(value.producer)
                stack.append(value.producer)
    return True
