"""The error between two runs at each pair of partners, and the error that arrives there."""

import math
from typing import NamedTuple

from explorer.evidence.probes.partners import Gap, Partners
from explorer.evidence.probes.runs import SketchedRun, Versions
from explorer.evidence.probes.sketches import distance
from explorer.evidence.reading.flow import data_read_by
from explorer.evidence.tolerance import rounding_step
from explorer.graph.proto.types import numpy_dtype

JUMP = 8  # A factor on the error that arrives, which ordinary nodes do not reach.
LARGE = 0.02  # A relative error that no rounding gives in a few nodes.
_FALL = 300  # A factor by which a sum with larger values seldom thins an error out.


class Pair(NamedTuple):
    own: str
    other: str
    gap: Gap
    is_telling: bool


class Gaps:
    """Values whose error is made good later, as when a factor has moved to another node, only looked like partners."""

    def __init__(self, ours: SketchedRun, theirs: SketchedRun, versions: Versions) -> None:
        self.runs = ours, theirs
        self.partners = Partners(ours, theirs, versions.inputs | versions.outputs)
        self.pairs = {  # By the original's name.
            own.first: Pair(own.first, other.first, self.partners.gap(own, other), own.sketch.is_telling)
            for own, other in self.partners.pairs()
        }
        self.outputs = [  # These have to be equal as they lie.
            self._of_outputs(own, other)
            for own, other in versions.outputs.items()
            if own in ours.sketches and other in theirs.sketches
        ]
        # For what a node makes, the largest error that it is computed from.
        self.arriving: dict[str, float] = {}
        self._steps = _rounding_steps(ours), _rounding_steps(theirs)
        self._follow(self._lasting_errors(list(versions.outputs)))

    def rounding(self, pair: Pair) -> float:
        """The error that a pair may have without any rise."""
        return max(self.arriving.get(pair.own, 0), self.step(pair))

    def step(self, pair: Pair) -> float:
        """The rounding step of the narrowest float that either value has passed through."""
        return max(self._steps[0].get(pair.own, 0), self._steps[1].get(pair.other, 0))

    def _of_outputs(self, own: str, other: str) -> Pair:
        first, second = self.runs[0].sketches[own], self.runs[1].sketches[other]
        error = distance(first, second) if first.shape == second.shape else math.inf
        return Pair(own, other, Gap(error, is_least=False), first.is_telling)

    def _follow(self, lasting: dict[str, float]) -> None:
        levels = {name: pair.gap.error for name, pair in self.pairs.items() if name in self.runs[0].feed}
        for node in self.runs[0].nodes:
            arriving = max((levels.get(name, 0) for name in data_read_by(node)), default=0)
            for name in filter(None, node.output):
                levels[name] = self.arriving[name] = arriving
                if pair := self.pairs.get(name):
                    if self._is_made_good(pair, lasting.get(name, 0)):
                        self.partners.part(self.partners.ours[self.pairs.pop(name).own])
                    else:
                        levels[name] = max(arriving, pair.gap.error)

    def _is_made_good(self, pair: Pair, later: float) -> bool:
        error, rounding = pair.gap.error, self.rounding(pair)
        if error == math.inf and self.runs[1].sketches[pair.other].spoilt == "infinity":
            return False  # A guard may catch a NaN, but nothing undoes an overflow.
        falls_far = later <= error / _FALL or later < min(3 * rounding, LARGE) < error / 16
        return error > JUMP * rounding and later <= 2 * JUMP * rounding and falls_far

    def _lasting_errors(self, outputs: list[str]) -> dict[str, float]:
        """For each value, the error that holds all the way from it to an output, on the way where that is largest."""
        lasting = dict.fromkeys(outputs, math.inf)
        lasting |= {pair.own: pair.gap.error for pair in self.outputs if pair.is_telling}
        for node in reversed(self.runs[0].nodes):
            passed_on = max((min(self._shown(name), lasting.get(name, 0)) for name in node.output), default=0)
            for name in data_read_by(node):
                lasting[name] = max(lasting.get(name, 0), passed_on)
        return lasting

    def _shown(self, name: str) -> float:
        """The error of a value, or infinity if it could hide any."""
        pair = self.pairs.get(name)
        if (
            pair is None
            or not pair.is_telling
            or (pair.gap.is_least and pair.gap.error > JUMP * self.step(pair))
        ):
            return math.inf
        return pair.gap.error


def _rounding_steps(run: SketchedRun) -> dict[str, float]:
    stored = {name: tensor.data_type for name, tensor in run.flow.tensors.items() if tensor.data_type}
    steps = {name: rounding_step(numpy_dtype(dtype)) for name, dtype in stored.items()}
    steps |= {name: rounding_step(sketch.dtype) for name, sketch in run.sketches.items()}
    for node in run.nodes:
        step = max((steps.get(name, 0) for name in data_read_by(node)), default=0)
        steps |= {name: max(steps.get(name, 0), step) for name in node.output}
    return steps
