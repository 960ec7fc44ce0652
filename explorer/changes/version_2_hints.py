"""The hints that the release of recipe version 2 took from runs. This serves only reviews that began in it.

Their recipes name the changes that followed from these, so they must not be improved.
"""

from collections import defaultdict
from functools import partial

from explorer.changes.cutting import Change
from explorer.changes.hints_from_runs import computed, one_to_one
from explorer.changes.pairing import Hints, Pairing
from explorer.changes.versions import written
from explorer.evidence.probes import version_2_values as probe
from explorer.graph.graph import Graph, Value
from explorer.runtimes.sandbox import SANDBOX, NotRun

_SECONDS = 300
_MOST_FOR_PAIRING, _MOST_FOR_REUSE = 2**31, 2**27  # Bytes of weights.
_APART, _TOGETHER = 0.1, 1e-4  # Relative distances.


def equal_values(original: Graph, proposed: Graph, hints: Hints) -> dict[str, str]:
    """For values of the original, the value of the proposal that holds the same numbers. Empty if they do not run."""
    ours, theirs = ([value.name for value in computed(graph)] for graph in (original, proposed))
    try:
        with written(original, proposed, hints, _MOST_FOR_PAIRING) as models:
            equal = SANDBOX.run(partial(probe.equal_values, models, ours, theirs), _SECONDS)
    except NotRun:
        return {}
    return one_to_one(original, proposed, equal)


def reused_names(
    original: Graph, proposed: Graph, hints: Hints, pairing: Pairing, changes: list[Change]
) -> frozenset[str]:
    """Values that only changes read and that differ, although all that follows agrees."""
    followers: dict[Value, list[Value]] = defaultdict(list)
    for change in changes:
        for value in change.before.inputs:
            followers[value] += change.results
    results = [value for change in changes for value in change.results if value.scope.is_main]
    between = [
        value
        for value in results
        if followers[value] and not value.is_output and not any(node in pairing.twins for node in value.users)
    ]
    if not between:
        return frozenset()
    theirs = set(computed(proposed))
    pairs = {own.name: other.name for own in results if (other := pairing.counterpart[own]) in theirs}
    try:
        with written(original, proposed, hints, _MOST_FOR_REUSE) as models:
            distances = SANDBOX.run(partial(probe.distances, models, pairs), _SECONDS)
    except NotRun:
        return frozenset()
    reused: set[str] = set()
    for value in reversed(between):
        is_made_good = all(v.name in reused or distances.get(v.name, 1) < _TOGETHER for v in followers[value])
        if distances.get(value.name, 0) > _APART and is_made_good:
            reused.add(value.name)
    return frozenset(reused)
