"""One change as two regions of the original: its nodes there, and the proposal's nodes in their place."""

from collections.abc import Callable, Iterable

import onnx

from explorer.changes.cutting import Change
from explorer.changes.renaming import Renaming
from explorer.errors import ExplorerError
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import may_be_float
from explorer.graph.region import Region, Sides


def sides_of(change: Change, renaming: Renaming, later_borders: Callable[[], Iterable[Value]]) -> Sides:
    if change.reads_a_given_container:
        raise ExplorerError("it reads an input that is no tensor; compare the whole model")
    if change.results:
        before, after = change.before, in_the_original(change, renaming)
    else:  # Nothing reads these nodes, so there is nothing to differ.
        results = [value for value in change.root.outputs if value.name]
        before = after = Region(change.before.nodes, results, constant_of=change.before.constants.get)
    if change.lead_in:
        before, after = before.fed_by(change.lead_in), after.fed_by(change.lead_in)
    old, new = ({node.op for node in side.nodes} for side in (change.before, change.after))
    # A quantiser is calibrated for the range of the data, and halves hold only part of what floats do.
    rests_on_a_range = "QuantizeLinear" in new - old or bool(renaming.half_of(change))
    return Sides(
        before,
        after,
        change.before.nodes,
        renaming.original,
        holds_only_in_place=rests_on_a_range or change.may_make_a_cycle,
        holds_for_other_data=_holds_for_other_data(change),
        defaults=renaming.defaults,
        later_borders=later_borders,
    )


def in_the_original(change: Change, renaming: Renaming) -> Region:
    """Copies of the proposal's nodes that read the original's values and define its results, as a rule's new nodes do.

    A result that none of them makes is passed on by a provisional Identity. They keep the proposal's scope, whose
    graph has their weights and functions.
    """
    representative, after = renaming.pairing.representative, change.after
    values = {other: representative[other] for other in after.inputs}
    values |= {other: own for own, other in change.results.items() if representative.get(other) is own}
    kept = {other: renaming.stands_for(other) for other in after.constants}
    values |= {other: own for other, own in kept.items() if own and own.has_default}
    for other in (*after.constants, *(value for node in after.nodes for value in node.outputs)):
        if other not in values:
            values[other] = Value(renaming.new_name(other.name), other.scope)
    nodes = [renaming.node(node, values, node.scope, node.order) for node in after.nodes]
    for own, other in change.results.items():
        if (source := values.get(other) or representative[other]) is not own:
            proto = onnx.helper.make_node("Identity", [source.name], [own.name])
            nodes.append(Node(proto, "Identity", (source,), own.scope))
            nodes[-1].outputs, nodes[-1].is_provisional = (own,), True
    constants = {values[other]: known for other, known in after.constants.items()}
    return Region(nodes, change.results, constant_of=constants.get)


def _holds_for_other_data(change: Change) -> bool:
    """Whether the change rests on no equality between values outside it, so that other data can be tried."""

    def is_data(value: Value) -> bool:
        readers = [node for node in change.before.nodes if value in node.reads()]
        is_only_measured = bool(readers) and all(node.op in protos.MEASURING for node in readers)
        return not is_only_measured and may_be_float(dtype_of(value))

    on_one_side = set(filter(is_data, set(change.before.inputs) ^ set(change.read_after)))
    return _are_free(on_one_side, set(change.border))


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
