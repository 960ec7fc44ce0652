"""Cutting a proposal into changes. A change is a paired value that the proposal gets in another way."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from explorer.changes.containers import is_container
from explorer.changes.pairing import Pairing
from explorer.changes.sameness import Stored
from explorer.graph.graph import Node, Value
from explorer.graph.region import Region


@dataclass(eq=False)
class Change:
    """Some nodes of the original, and what the proposal has in their place.

    It speaks of the two graphs as they were when it was cut, whatever a review has decided since.
    """

    results: dict[Value, Value]  # For each value of the original, its counterpart. Empty for unused nodes.
    before: Region  # Back to paired values, and without Constant nodes.
    after: Region  # Likewise, in the proposal.
    read_after: list[Value]  # The original's values that `after` reads or passes on.
    passed_on: set[Value]  # The results that are just another value of the original.
    is_duplicate: bool = False
    reads_a_given_container: bool = False  # An input that is a sequence, for one.
    lead_in: Region | None = None  # The original's nodes that make the sequences that it reads.
    may_make_a_cycle: bool = False

    @property
    def root(self) -> Node:
        return self.before.nodes[-1]

    @property
    def border(self) -> list[Value]:
        """The original's values that either side reads."""
        return [*self.before.inputs, *self.read_after]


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
            changes.append(Change({}, _before([node], (), pairing), Region([]), [], set()))
    for change in changes:
        _add_lead_in(change, pairing)
    _mark_possible_cycles(changes, nodes)
    return sorted(changes, key=lambda change: change.root.order)


def _change(values: list[Value], pairing: Pairing) -> Change:
    results = {value: pairing.counterpart[value] for value in values}
    passed_on = {own for own, other in results.items() if pairing.representative.get(other, own) is not own}
    before = _before([value.producer for value in values if value.producer], values, pairing)
    made = [other for own, other in results.items() if own not in passed_on]
    constants = {other: constant for other in made if (constant := pairing.theirs.constant(other))}
    makers = [other.producer for other in made if other.producer and other not in constants]
    after = _back_to(pairing.representative.__contains__, makers, results.values(), pairing.theirs)
    after.constants.update(constants)
    read = dict.fromkeys([*after.inputs, *(results[own] for own in values if own in passed_on)])
    read_after = [pairing.representative[value] for value in read]
    kept = {pairing.representative[results[own]] for own in passed_on}
    is_duplicate = bool(kept) and kept.isdisjoint(before.inputs)
    return Change(results, before, after, read_after, passed_on, is_duplicate)


def _before(makers: list[Node], results: Iterable[Value], pairing: Pairing) -> Region:
    return _back_to(pairing.counterpart.__contains__, makers, results, pairing.ours)


def _add_lead_in(change: Change, pairing: Pairing) -> None:
    """Only tensors can be recorded, so both sides are run from the tensors that a sequence is made of."""
    containers = list(filter(is_container, change.border))
    if makers := [value.producer for value in containers if value.producer]:
        change.lead_in = _back_to(lambda value: not is_container(value), makers, (), pairing.ours)
        containers += filter(is_container, change.lead_in.inputs)
    change.reads_a_given_container = any(value.producer is None for value in containers)


def _back_to(
    is_border: Callable[[Value], bool], makers: list[Node], results: Iterable[Value], stored: Stored
) -> Region:
    """These nodes, and all that they need as far back as a border or a stored constant."""

    def along(value: Value) -> Node | None:
        return None if stored.constant(value) or is_border(value) else value.producer

    return Region(makers, results, along=along, constant_of=stored.constant)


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
        for node in with_several.intersection(_before([value.producer], (), pairing).nodes):
            by_node[node].append(value)
    for first, *others in by_node.values():
        for other in others:
            if groups[other] is not groups[first]:
                joined = groups[first] + groups[other]
                groups.update(dict.fromkeys(joined, joined))
    return {id(group): group for group in groups.values()}.values()


def _reads_only_earlier_values(change: Change) -> bool:
    read = [value.producer.order for value in change.read_after if value.producer]
    return not read or all(max(read) < value.producer.order for value in change.results if value.producer)


def _mark_possible_cycles(changes: list[Change], nodes: list[Node]) -> None:
    """Each model alone has no cycle. A mix of both can have one only where all their wires together do."""
    if all(map(_reads_only_earlier_values, changes)):
        return
    feeders = {node: {value.producer for value in node.reads() if value.producer} for node in nodes}
    for change in changes:
        makers = {value.producer for value in change.read_after if value.producer}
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
