"""Where the error between two runs jumps, and whether that is a difference or only amplified rounding."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from explorer.evidence.probes.gaps import JUMP, LARGE, Gaps, Pair
from explorer.evidence.probes.sketches import distance, least_distance, sketch_of
from explorer.evidence.reading.flow import data_read_by
from explorer.evidence.tracing.causes import Blame, Kind, cause_of
from explorer.evidence.tracing.stretches import Stretch, Stretches

_RISE = 2  # A factor on the error that arrives. It is enough where a number is seen to differ.
_PLAIN_STEPS = 256  # Rounding steps that other operators may be off by.
_COARSE, _COARSE_STEPS = 1e-3, 4  # A relative error, and the rounding steps that are plain from there on.
_GROSS = 1e4  # A jump by this factor has a cause of its own.
_MOST_RERUNS = 6


class Jump(NamedTuple):
    pair: Pair
    arriving: float
    ours: Stretch
    theirs: Stretch
    cause: Blame


class Jumps:
    def __init__(self, gaps: Gaps) -> None:
        self._gaps = gaps
        self._stretches = Stretches(*gaps.runs, gaps.partners)
        self._reruns = 0

    def first(self) -> Jump | None:
        """Any other difference goes before a loss of precision, which the user has asked for."""
        imprecise = None
        for jump in self._differences():
            if jump.cause.kind is not Kind.PRECISION:
                return jump
            imprecise = imprecise or jump
        return imprecise

    def at(self, pair: Pair) -> Jump:
        gaps = self._gaps
        sides = self._stretches.leading_to(pair.own, pair.other, slack := _RISE * gaps.rounding(pair))
        cause = cause_of(*sides, self._stretches, gaps.partners)
        operators = [sorted(node.op_type for node in side.computing) for side in sides]
        if cause.kind in (Kind.NONE, Kind.OPERATOR) and operators[0] == operators[1]:
            # What passed for another layout may come from a weight whose columns are out of order.
            longer = self._stretches.leading_to(pair.own, pair.other, slack, doubts_order=True)
            if [side.border for side in longer] != [side.border for side in sides]:
                earlier = cause_of(*longer, self._stretches, gaps.partners)
                sides, cause = (longer, earlier) if earlier.kind is Kind.NUMBER else (sides, cause)
        return Jump(pair, gaps.arriving[pair.own], *sides, cause)

    def _differences(self) -> Iterator[Jump]:
        """In the original's order, but one that the very next partners make good for the most part comes last."""
        gaps, fading = self._gaps, []
        pairs = sorted([*gaps.pairs.values(), *gaps.outputs], key=lambda pair: gaps.runs[0].order[pair.own])
        rises = list(filter(self._rises, dict.fromkeys(pairs)))
        for number, pair in enumerate(rises):
            if self._is_a_difference(jump := self.at(pair)):
                if jump.cause.kind is not Kind.NOT_FINITE and self._fades(pair, rises[number + 1 :]):
                    fading.append(jump)
                else:
                    yield jump
        yield from fading

    def _rises(self, pair: Pair) -> bool:
        arriving = self._gaps.arriving.get(pair.own, math.inf)
        return pair.gap.error > _RISE * (arriving + self._gaps.step(pair))

    def _fades(self, pair: Pair, later: list[Pair]) -> bool:
        """A factor that has moved is made good where it meets another value. That one may hold the true difference."""
        gaps, error = self._gaps, pair.gap.error
        if error < LARGE or not any(gaps.arriving[each.own] < error / _GROSS for each in later):
            return False
        reached, errors = {pair.own}, []
        for node in gaps.runs[0].nodes:
            if not reached.isdisjoint(data_read_by(node)):
                errors += [gaps.pairs[name].gap.error for name in node.output if name in gaps.pairs]
                reached.update(name for name in node.output if name not in gaps.pairs)
        return bool(errors) and max(errors) < error / 10

    def _is_a_difference(self, jump: Jump) -> bool:
        error, kind, step = jump.pair.gap.error, jump.cause.kind, self._gaps.step(jump.pair)
        if kind in (Kind.NUMBER, Kind.NOT_FINITE) or error == math.inf:
            return True
        is_clear = error > max(
            JUMP * jump.arriving, min(_PLAIN_STEPS * step, max(LARGE, _COARSE_STEPS * step))
        )
        if kind is Kind.PRECISION or (kind is Kind.NONE and not jump.arriving):
            return is_clear
        # Among coarse numbers another operator stands out less, so there a run has to tell.
        plain = min(_PLAIN_STEPS * step, max(_COARSE, _COARSE_STEPS * step))
        factor = _GROSS if kind is Kind.NONE else JUMP if jump.arriving < _COARSE / 10 else _RISE
        if error <= max(factor * jump.arriving, plain):
            return False
        if not jump.arriving:
            return True
        self._reruns += 1
        return self._own_error(jump) > plain if self._reruns <= _MOST_RERUNS else is_clear

    def _own_error(self, jump: Jump) -> float:
        """The error that is left if the proposal's stretch gets the original's values."""
        ours, theirs = self._gaps.runs
        sources = {
            other: own
            for other in jump.theirs.border
            if (partner := self._gaps.partners.of_theirs(other))
            for own in partner.names
            if distance(ours.sketches[own], theirs.sketches[other]) <= _RISE * jump.arriving
            and other not in theirs.feed
        }
        if not sources:
            return jump.pair.gap.error
        values = dict(ours.again(set(sources.values())))
        with np.errstate(over="ignore"):
            forced = {
                other: values[own].reshape(theirs.sketches[other].shape).astype(theirs.sketches[other].dtype)
                for other, own in sources.items()
            }
        result = sketch_of(dict(theirs.again([jump.pair.other], forced))[jump.pair.other])
        wanted = ours.sketches[jump.pair.own]
        return least_distance(wanted, result) if jump.pair.gap.is_least else distance(wanted, result)
