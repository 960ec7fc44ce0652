"""Grouping changes into kinds, and naming each in words that a person can read."""

from collections import Counter
from collections.abc import Callable

from explorer.changes.cutting import Change
from explorer.changes.sameness import are_equal, signature
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node
from explorer.graph.proto.types import HALVES

_NAMED_OPERATORS = 7


def by_kind(changes: list[Change], half_of: Callable[[Change], str]) -> dict[str, list[Change]]:
    """Changes of a kind replace the same operators by the same operators. The commonest kind comes first."""
    groups: dict[object, list[Change]] = {}
    stems: dict[object, str] = {}
    for change in changes:
        before, after, outcome = _described(change, half_of(change))
        key: object = (*(tuple(sorted(node.op for node in side)) for side in (before, after)), outcome)
        groups.setdefault(key, []).append(change)
        if key not in stems:
            stems[key] = f"{_operators(before)} → {' '.join(filter(None, [_operators(after), outcome]))}"
    kinds: dict[str, list[Change]] = {}
    for key, group in groups.items():
        stem = name = stems[key]
        number = 1
        while name in kinds:
            number += 1
            name = f"{stem} ({number})"
        kinds[name] = group
    return dict(sorted(kinds.items(), key=lambda kind: -len(kind[1])))


def _described(change: Change, half: str) -> tuple[list[Node], list[Node], str]:
    """The nodes to name on each side, and the outcome. A change to halves is named without its Casts."""
    before, after = change.before.nodes, change.after.nodes
    old, new = ([node for node in side if node.op != "Cast"] for side in (before, after))
    if not half:
        return before, after, _outcome(change)
    if not any(dtype_of(value) in HALVES for node in new for value in (*node.inputs, *node.outputs) if value):
        return before, after, f"through {half}"
    if Counter(node.op for node in old) == Counter(node.op for node in new):
        return old, [], half
    return old, new, f"in {half}"


def _outcome(change: Change) -> str:
    """What the operators alone do not tell."""
    before, after = change.before, change.after
    if not change.results:
        return "nothing (unused)"
    if not after.nodes:
        if change.passed_on:
            return "nothing (a duplicate)" if change.is_duplicate else "nothing"
        return "a constant"
    if [node.op for node in before.nodes] != [node.op for node in after.nodes]:
        return ""
    if list(map(signature, before.nodes)) != list(map(signature, after.nodes)):
        return "with other attributes"
    old, new = list(before.constants.values()), list(after.constants.values())
    if len(old) != len(new) or not all(map(are_equal, old, new)):
        return "with other constants"
    return "with other inputs"


def _operators(nodes: list[Node]) -> str:
    counts = Counter(node.proto.op_type for node in nodes)
    words = [op if number == 1 else f"{op} ×{number}" for op, number in counts.items()]
    if len(words) > _NAMED_OPERATORS:
        rest = sum(list(counts.values())[_NAMED_OPERATORS - 2 : -1])
        words[_NAMED_OPERATORS - 2 : -1] = [f"{rest} more"]
    return ", ".join(words)
