"""Grouping changes into kinds, and naming each in words that a person can read."""

from collections import Counter

from explorer.changes.cutting import Change
from explorer.changes.sameness import are_equal, signature
from explorer.graph.graph import Node

_NAMED_OPERATORS = 7


def by_kind(changes: list[Change]) -> dict[str, list[Change]]:
    """Changes of a kind replace the same operators by the same operators. The commonest kind comes first."""
    groups: dict[object, list[Change]] = {}
    for change in changes:
        sides = (tuple(sorted(node.op for node in side.nodes)) for side in (change.before, change.after))
        groups.setdefault((*sides, _outcome(change)), []).append(change)
    kinds: dict[str, list[Change]] = {}
    for group in groups.values():
        stem = name = _name(group[0])
        number = 1
        while name in kinds:
            number += 1
            name = f"{stem} ({number})"
        kinds[name] = group
    return dict(sorted(kinds.items(), key=lambda kind: -len(kind[1])))


def _name(change: Change) -> str:
    after = " ".join(filter(None, [_operators(change.after.nodes), _outcome(change)]))
    return f"{_operators(change.before.nodes)} → {after}"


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
