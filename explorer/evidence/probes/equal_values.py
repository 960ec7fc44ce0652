"""What a run of two versions of a model tells about where to cut them into changes. This runs in the sandbox."""

import math

from explorer.evidence.probes.gaps import Gaps, data_read_by
from explorer.evidence.probes.runs import Run, Runs, Versions
from explorer.evidence.probes.sketches import Sketch, distance

_EQUAL = 1e-4  # Relative distance.


def distances(models: Versions, pairs: dict[str, str]) -> dict[str, float]:
    """For some values of the original, how far the proposal's value of the given name is from each."""
    ours, theirs = (run.sketches for run in Runs(models).on({}, is_padded=True))
    return {
        own: _distance(ours[own], theirs[other])
        for own, other in pairs.items()
        if own in ours and other in theirs
    }


def equal_values(models: Versions) -> dict[str, list[str]]:
    """For each float value of the proposal, the original's values that it stands for, with their type and layout.

    Those are equal to it. After a wrong or lossy change nothing is equal any more, and then any partner counts.
    """
    ours, theirs = Runs(models).on({}, is_padded=True)
    gaps = Gaps(ours, theirs, models)
    pairs = [pair for pair in gaps.pairs.values() if pair.is_telling and not pair.gap.is_least]
    kept_up = _leading_to({pair.own for pair in pairs if pair.gap.error < _EQUAL}, ours)
    equal = {}
    for pair in pairs:
        limit = _EQUAL if pair.own in kept_up else max(_EQUAL, 1.01 * pair.gap.error)
        candidates = gaps.partners.ours[pair.own].names
        for other in gaps.partners.theirs[pair.other].names:
            if same := [
                own for own in candidates if _distance(ours.sketches[own], theirs.sketches[other]) < limit
            ]:
                equal[other] = same
    return equal


def _leading_to(names: set[str], run: Run) -> set[str]:
    """These values, and all that they are computed from."""
    for node in reversed(run.nodes):
        if not names.isdisjoint(node.output):
            names.update(data_read_by(node))
    return names


def _distance(one: Sketch, other: Sketch) -> float:
    return distance(one, other) if (one.dtype, one.shape) == (other.dtype, other.shape) else math.inf
