"""Asking a run of both models which values are equal, where names cannot tell."""

from collections import defaultdict
from functools import partial

from explorer.changes.cutting import Change
from explorer.changes.pairing import Hints, Pairing
from explorer.changes.versions import written
from explorer.evidence.probes import equal_values as probe
from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Value
from explorer.runtimes.sandbox import SANDBOX, NotRun

_SECONDS = 300
_FEW_NAMES = 0.3  # Values that have a namesake, as a share of those of the smaller model.
_MOST_FOR_PAIRING = 2**31  # Bytes of weights.
_MOST_FOR_REUSE = 2**27  # Less, since every opening of such a proposal has to wait for the run.
_SMALL_MODEL = 300  # Nodes.
_APART, _TOGETHER = 0.01, 1e-4  # Relative distances.


def names_are_gone(original: Graph, proposed: Graph) -> bool:
    ours = original.main.values
    inner = [value for value in computed(proposed) if not value.is_output]
    most = min(len(inner), sum(not value.is_output for value in computed(original)))
    return sum(value.name in ours for value in inner) < _FEW_NAMES * most


def equal_values(original: Graph, proposed: Graph, hints: Hints) -> dict[str, str]:
    """For values of the original, the value of the proposal that holds the same numbers. Empty if they do not run."""
    try:
        with written(original, proposed, hints, _MOST_FOR_PAIRING) as models:
            equal = SANDBOX.run(partial(probe.equal_values, models), _SECONDS)
    except NotRun:
        return {}
    return one_to_one(original, proposed, equal)


def one_to_one(original: Graph, proposed: Graph, equal: dict[str, list[str]]) -> dict[str, str]:
    """`equal` gives, for values of the proposal, all of the original's that are equal to each."""
    ours, theirs = original.main.values, proposed.main.values
    classes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    our_computed, their_computed = (
        {value.name for value in computed(graph)} for graph in (original, proposed)
    )
    for name in filter(their_computed.__contains__, equal):
        classes[tuple(filter(our_computed.__contains__, equal[name]))].append(name)
    pairs: dict[str, str] = {}
    for candidates, names in classes.items():
        # A no-op, or a Relu on positive numbers, makes several values equal. Their readers tell them apart.
        free = [ours[name] for name in candidates]
        for name in reversed(names):
            alike = [own for own in free if _reader_ops(own) == _reader_ops(theirs[name])]
            if alike or free:
                own = (alike or free)[-1]
                pairs[own.name] = name
                free = free[: free.index(own)]
    return pairs


def reused_names(
    original: Graph, proposed: Graph, hints: Hints, pairing: Pairing, changes: list[Change]
) -> frozenset[str]:
    """Values between changes that differ, although all that follows agrees: their names mean something else now.

    In a small model they may also pass through nodes that stay, as a factor that is moved across a Relu does.
    """
    followers: dict[Value, list[Value]] = defaultdict(list)
    for change in changes:
        for value in change.before.inputs:
            followers[value] += change.results
    leading_to_a_change = set(followers)
    twins = [node for node in original.main.in_order() if node in pairing.twins]
    for node in reversed(twins) if len(original) <= _SMALL_MODEL else ():
        made = [value for value in node.outputs if value in pairing.counterpart]
        for value in node.reads():
            followers[value] += made
            if not leading_to_a_change.isdisjoint(made):
                leading_to_a_change.add(value)

    def is_between_changes(value: Value) -> bool:
        is_followed = len(original) <= _SMALL_MODEL or not any(node in pairing.twins for node in value.users)
        return value.scope.is_main and not value.is_output and value in leading_to_a_change and is_followed

    between = [value for change in changes for value in change.results if is_between_changes(value)]
    if not between:
        return frozenset()
    seen = set(between)
    for value in between:  # The list grows.
        further = [v for v in followers[value] if v not in seen and v.scope.is_main]
        seen.update(further)
        between += filter(is_between_changes, further)
    pairs = {value.name: pairing.counterpart[value].name for value in seen}
    try:
        with written(original, proposed, hints, _MOST_FOR_REUSE) as models:
            distances = SANDBOX.run(partial(probe.distances, models, pairs), _SECONDS)
    except NotRun:
        return frozenset()
    reused: set[str] = set()
    for value in sorted(
        between, key=lambda value: value.producer.order if value.producer else b"", reverse=True
    ):
        is_made_good = all(v.name in reused or distances.get(v.name, 1) < _TOGETHER for v in followers[value])
        if distances.get(value.name, 0) > _APART and is_made_good:
            reused.add(value.name)
    return frozenset(reused)


def computed(graph: Graph) -> list[Value]:
    nodes = graph.main.in_order()
    return [value for node in nodes for value in node.outputs if value.name and not constant_of(value)]


def _reader_ops(value: Value) -> set[str]:
    return {reader.op for reader in value.users}
