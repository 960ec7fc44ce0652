"""What a run of two versions of a model tells about where to cut them into changes. This runs in the sandbox."""

import math
import shelve

from explorer.evidence.probes.gaps import Gaps, Pair
from explorer.evidence.probes.partners import REARRANGING
from explorer.evidence.probes.runs import Runs, SketchedRun, Versions
from explorer.evidence.probes.sketches import Sketch, distance
from explorer.evidence.reading.flow import data_read_by
from explorer.graph.proto import protos

_EQUAL = 1e-4  # Relative distance.

_Standing = dict[str, list[str]]  # For values of the proposal, those of the original that they stand for.


def distances(models: Versions, pairs: dict[str, str]) -> dict[str, float]:
    """For some values of the original, how far the proposal's value of the given name is from each."""
    ours, theirs = (run.sketches for run in Runs(models).on({}, is_padded=True))
    return {
        own: _distance(ours[own], theirs[other])
        for own, other in pairs.items()
        if own in ours and other in theirs
    }


def equal_values(models: Versions) -> _Standing:
    """For each float value of the proposal, the original's values that are equal to it.

    After a wrong or lossy change nothing is equal any more. So the proposal runs again with the original's values put
    in for their partners: for the first that differ, and if that is not enough, for all. Where what follows is then
    equal, the two stand for each other too.
    """
    ours, theirs = Runs(models).on({}, is_padded=True)
    gaps = Gaps(ours, theirs, models)
    put_in: dict[str, _Standing] = {}  # By the proposal's value, with its copies.
    with shelve.open(str(models.original.path.with_suffix(".values"))) as forced:  # They may be many.
        for are_all in (False, True):
            lost = [pair for pair in _lost(gaps) if are_all or gaps.arriving[pair.own] < _EQUAL]
            found = {pair.other: _standing(pair, gaps, 1.01 * pair.gap.error) for pair in lost}
            found = {
                other: standing
                for other, standing in found.items()
                if other in standing and other not in put_in
            }
            if found:
                put_in |= found
                partners = {standing[other][0]: other for other, standing in found.items()}
                forced.update((partners[own], value) for own, value in ours.again(partners))
                gaps = Gaps(ours, theirs.forcing(forced), models)
    equal: _Standing = {}
    for pair in filter(_is_usable, gaps.pairs.values()):
        equal |= _standing(pair, gaps, _EQUAL)
    doubtful = put_in.keys() - equal.keys()
    proved = {other for other in doubtful if _is_followed_by(other, equal, doubtful, theirs)}
    for other in doubtful:
        for copy, names in put_in[other].items():
            equal[copy] = names if other in proved else []
    return {other: equal[other] for other in theirs.sketches if equal.get(other)}


def _is_usable(pair: Pair) -> bool:
    return pair.is_telling and not pair.gap.is_least and pair.gap.error < math.inf


def _lost(gaps: Gaps) -> list[Pair]:
    """The pairs from which no equal one is computed."""
    pairs = [pair for pair in gaps.pairs.values() if _is_usable(pair) and pair.own in gaps.arriving]
    kept_up = {pair.own for pair in pairs if pair.gap.error < _EQUAL}
    for node in reversed(gaps.runs[0].nodes):
        if not kept_up.isdisjoint(node.output):
            kept_up.update(data_read_by(node))
    return [pair for pair in pairs if pair.own not in kept_up]


def _standing(pair: Pair, gaps: Gaps, limit: float) -> _Standing:
    """Among the copies of both, those of one type and layout."""
    ours, theirs = (run.sketches for run in gaps.runs)
    candidates = gaps.partners.ours[pair.own].names
    return {
        other: same
        for other in gaps.partners.theirs[pair.other].names
        if (same := [own for own in candidates if _distance(ours[own], theirs[other]) < limit])
    }


def _is_followed_by(start: str, equal: _Standing, doubtful: set[str], run: SketchedRun) -> bool:
    """Whether every way on leads to an equal value first. One that only rearranges this one proves nothing."""
    names, ends = [start], {*doubtful, *protos.output_names(run.flow.model.graph)}
    for name in names:  # The list grows.
        for reader, _ in run.flow.readers.get(name, ()):
            for result in reader.output if data_read_by(reader) else ():
                if reader.op_type in REARRANGING or result not in equal:
                    if result in ends and result not in equal:
                        return False
                    names += [] if result in names else [result]
    return True


def _distance(one: Sketch, other: Sketch) -> float:
    return distance(one, other) if (one.dtype, one.shape) == (other.dtype, other.shape) else math.inf
