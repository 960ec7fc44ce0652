"""Cutting a proposal into changes. A change is a paired value that the proposal gets in another way."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from explorer.changes.containers import is_container
from explorer.changes.pairing import Pairing
from explorer.graph.graph import Node, Value
from explorer.graph.storage.constant_data import Constant

_IN_ORDER = attrgetter("order")


@dataclass
class Cone:
    """The nodes of one model that compute some values, back to paired values."""

    nodes: list[Node] = field(default_factory=list)  # In graph order, without Constant nodes.
    constants: dict[Value, Constant] = field(default_factory=dict)
    border: dict[Value, None] = field(default_factory=dict)  # The paired values that they read.


@dataclass(eq=False)
class Change:
    """Some nodes of the original, and what the proposal has in their place.

    It speaks of the two graphs as they were when it was cut, whatever a review has decided since.
    """

    results: dict[Value, Value]  # For each value of the original, its counterpart. Empty for unused nodes.
    before: Cone
    after: Cone
    passed_on: set[Value]  # The results that are just another value of the original.
    is_duplicate: bool = False
    reads_a_given_container: bool = False  # An input that is a sequence, for one.
    lead_in: Cone = field(default_factory=Cone)  # The original's nodes that make the sequences that it reads.
    may_make_a_cycle: bool = False

    @property
    def root(self) -> Node:
        return self.before.nodes[-1]


def cut(pairing: Pairing) -> list[Change]:
    """In the original's graph order."""
    nodes = [node for scope in pairing.scopes.values() for node in scope.in_order()]
    changed = [value for node in nodes for value in node.outputs if pairing.is_changed(value)]
    changes = [_change(group, pairing) for group in _inseparable(changed, pairing)]
    for node in nodes:
        is_unused = not any(
            value.users or value.is_output or value in pairing.counterpart for value in node.outputs
        )
        if is_unused and node.op != "Constant" and node.first_output_name:
            changes.append(Change({}, _before([node], pairing), Cone(), set()))
    for change in changes:
        _add_lead_in(change, pairing)
    _mark_possible_cycles(changes, nodes, pairing)
    return sorted(changes, key=lambda change: change.root.order)


def _change(values: list[Value], pairing: Pairing) -> Change:
    results = {value: pairing.counterpart[value] for value in values}
    passed_on = {own for own, other in results.items() if pairing.representative.get(other, own) is not own}
    before = _before([value.producer for value in values if value.producer], pairing)
    made = [other for own, other in results.items() if own not in passed_on]
    constants = {other: constant for other in made if (constant := pairing.theirs.constant(other))}
    makers = [other.producer for other in made if other.producer and other not in constants]
    after = _cone(makers, pairing.theirs.constant, pairing.representative.__contains__)
    after.constants.update(constants)
    after.border.update(dict.fromkeys(results[own] for own in values if own in passed_on))
    kept = {pairing.representative[results[own]] for own in passed_on}
    return Change(
        results, before, after, passed_on, is_duplicate=bool(kept) and kept.isdisjoint(before.border)
    )


def _before(makers: list[Node], pairing: Pairing) -> Cone:
    return _cone(makers, pairing.ours.constant, pairing.counterpart.__contains__)


def _add_lead_in(change: Change, pairing: Pairing) -> None:
    """Only tensors can be recorded, so both sides are run from the tensors that a sequence is made of."""
    border = [*change.before.border, *(pairing.representative[value] for value in change.after.border)]
    makers = [value.producer for value in border if value.producer and is_container(value)]
    change.lead_in = _cone(makers, pairing.ours.constant, lambda value: not is_container(value))
    given = (value for value in (*border, *change.lead_in.border) if value.producer is None)
    change.reads_a_given_container = any(map(is_container, given))


def _cone(
    makers: list[Node], constant_of: Callable[[Value], Constant | None], is_paired: Callable[[Value], bool]
) -> Cone:
    cone, nodes = Cone(), dict.fromkeys(makers)
    made = {value for node in nodes for value in node.outputs}
    stack = list(nodes)
    while stack:
        for value in stack.pop().reads():
            if value in made:
                continue
            if constant := constant_of(value):
                cone.constants[value] = constant
            elif is_paired(value) or value.producer is None:
                cone.border[value] = None
            elif value.producer not in nodes:
                nodes[value.producer] = None
                stack.append(value.producer)
    cone.nodes = sorted(nodes, key=_IN_ORDER)
    return cone


def _inseparable(changed: list[Value], pairing: Pairing) -> Iterable[list[Value]]:
    """Values that one node makes together have to change together, and so do those that need its other outputs."""
    groups = {value: [value] for value in changed}
    by_node: dict[Node, list[Value]] = defaultdict(list)
    for value in changed:
        other = pairing.counterpart[value]
        if pairing.representative.get(other) is value and other.producer:
            by_node[other.producer].append(value)
        assert value.producer
        by_node[value.producer].append(value)
    with_several = {value.producer for value in changed if value.producer and len(value.producer.outputs) > 1}
    for value in changed if with_several else ():
        assert value.producer
        for node in with_several.intersection(_before([value.producer], pairing).nodes):
            by_node[node].append(value)
    for first, *others in by_node.values():
        for other in others:
            if groups[other] is not groups[first]:
                joined = groups[first] + groups[other]
                groups.update(dict.fromkeys(joined, joined))
    return {id(group): group for group in groups.values()}.values()


def _mark_possible_cycles(changes: list[Change], nodes: list[Node], pairing: Pairing) -> None:
    """Each model alone has no cycle. A mix of both can have one only where all their wires together do."""
    feeders = {node: {value.producer for value in node.reads() if value.producer} for node in nodes}
    for change in changes:
        read = (pairing.representative.get(value) for value in change.after.border)
        makers = {value.producer for value in read if value and value.producer}
        for result in change.results:
            assert result.producer
            feeders[result.producer] |= makers
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node, makers in feeders.items():
        for maker in makers:
            readers[maker].append(node)
    free = [node for node, makers in feeders.items() if not makers]
    for node in free:  # The list grows. What never joins it lies on a cycle, or behind one.
        for reader in readers[node]:
            feeders[reader].remove(node)
            if not feeders[reader]:
                free.append(reader)
    for change in changes:
        change.may_make_a_cycle = any(
            feeders[result.producer] for result in change.results if result.producer
        )
