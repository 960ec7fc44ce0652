"""The first pass. It runs without the runtime's optimiser, which would fuse both sides alike and hide the rewrite."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.sampler import Flavour, Trial
from explorer.evidence.inputs.trials import Ran, elements_in
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import Distance, Tolerance, worst
from explorer.evidence.verdict.judge import Judge, where_defined
from explorer.evidence.verdict.ledger import Ledger, difference, failure
from explorer.evidence.verdict.rounding import Cause, Explanation, Rounding
from explorer.graph.proto.types import is_float
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun

_HOPELESS = 4  # Trials in which rounding drowns the outputs, before any other has counted.
_NARROWER = 0.25


@dataclass(frozen=True)
class OptimiserOff:
    """Looks for a difference between two models that run exactly as they are written."""

    before: Runner
    after: Runner
    judge: Judge
    rounding: Rounding
    ledger: Ledger
    can_arrive: Callable[[Trial], bool]  # Asked only of a trial that shows a difference.
    deadline: float  # After which no further trial starts.

    def first_difference(self, schedule: Iterable[Ran]) -> Comparison | None:
        for trial, expected in schedule:
            if found := self._compare(trial, expected):
                return found
            if len(self.ledger.drowned) >= _HOPELESS and not self.ledger.counted:
                break
            if time.monotonic() > self.deadline:
                self.ledger.note(
                    "The search was cut short to keep within the time limit; a longer one tries more."
                )
                break
        return None

    def largest_difference(self, runs: Iterable[Ran]) -> Comparison | None:
        """Users choose a tolerance by the errors that they see, so those must not depend on which run differs first."""
        remaining = iter(runs)
        largest = self.first_difference(remaining)
        counterexample = self.ledger.counterexample
        for trial, expected in remaining:
            if largest is None or largest.largest_error is None:  # It fails, which no tolerance mends.
                break
            try:
                found = self._compare(trial, expected)
            except NotRun:  # That takes nothing from the difference that is known.
                continue
            if found and (found.largest_error is None or found.largest_error > largest.largest_error):
                largest, counterexample = found, trial
        self.ledger.counterexample = counterexample
        return largest

    def refuse_inconclusive(self) -> None:
        counted, drowned = self.ledger.counted, self.ledger.drowned
        telling = [trial for trial, _ in counted if trial.kind is not Flavour.EXACT]
        if drowned and len(drowned) >= len(telling):
            raise NotRun(
                f"inconclusive: the outputs differ by {worst(drowned).largest_error:.2g}, but one rounding "
                "step moves the original as much; give realistic inputs, or go by each match's evidence"
            )
        if all(_is_all_nan(output) for _, outputs in counted for output in outputs):
            raise NotRun("the original gives only NaN on these inputs; give realistic ones")

    def seems_to_differ(self, trial: Trial, *, by_failing: bool) -> bool:
        """A quick look that leaves no trace, and does not ask what rounding does."""
        try:
            expected = self.before(trial.feed)
        except Refused:
            return False
        try:
            actual = self.after(trial.feed)
        except Refused:
            return by_failing
        return not by_failing and self.judge.lenient_distance(trial, expected, actual).mismatch is not None

    def fault_on(self, trial: Trial) -> str:
        """What is wrong on a trial that `seems_to_differ`. Empty if it turns out to be nobody's fault."""
        expected = self.before(trial.feed)
        if not self.can_arrive(trial):
            return ""
        try:
            actual = self.after(trial.feed)
        except Refused:
            return "the rewritten model fails"
        distance = self.judge.lenient_distance(trial, expected, actual)
        if distance.mismatch and self._explain(trial, expected, actual).cause is Cause.FAULT:
            return f"{distance.output} {distance.mismatch.worst}"
        return ""

    def _compare(self, trial: Trial, expected: list[Any]) -> Comparison | None:
        if not (self.ledger.counted or self.ledger.drowned):
            self.judge.calibrate(expected)
        self.ledger.tell_progress()
        try:
            actual = self.after(trial.feed)
        except Refused as error:
            if self.after.is_reference:
                raise NotRun(f"onnx's reference cannot run the rewrite ({error})") from None
            if not self.can_arrive(trial):
                return None
            self.ledger.counterexample = trial
            return failure(f"the rewritten model fails ({error})", trial)
        distance = self.judge.distance(expected, actual)
        if not distance.mismatch:
            return self._count(trial, expected, self._if_only_weights(trial, expected, actual) or distance)
        if not self.can_arrive(trial):
            return None
        self.judge.refuse_random(self.before, trial, expected)
        if defined := where_defined(trial, expected, actual):
            distance = self.judge.distance(expected, actual := defined)
            if distance.mismatch and trial.kind is not Flavour.NOT_FINITE and elements_in(trial.feed):
                return self._again_without_overflow(trial, expected, actual, distance)
            self.ledger.note(
                "On extreme inputs the original gives NaN or infinity; those places were left out."
            )
        return self._blame(trial, expected, actual, distance)

    def _blame(
        self, trial: Trial, expected: list[Any], actual: list[Any], distance: Distance
    ) -> Comparison | None:
        if distance.mismatch:
            cause, place = self._explain(trial, expected, actual)
            if cause is Cause.UNCLEAR:
                self.ledger.drop("one rounding step moves the original as much as the rewrite")
                self.ledger.drowned.append(distance)
                return None
            if cause is Cause.ROUNDING:
                self.ledger.trials.amplifies_rounding |= not self.ledger.counted
                self.ledger.amplified[len(self.ledger.counted)] = distance
                distance = replace(distance, mismatch=None)
            elif place:
                self.ledger.note(f"The first inner value that differs is {place}.")
        return self._count(trial, expected, distance)

    def _if_only_weights(self, trial: Trial, expected: list[Any], actual: list[Any]) -> Distance | None:
        """The tolerance is for nodes that round in another way. Without those, measured rounding is the limit."""
        applies = self.ledger.trials.contrast.is_only_in_weights and self.judge.tolerance == Tolerance()
        if not (
            applies and self.rounding.exceeds_rounding(trial, expected, actual) and self.can_arrive(trial)
        ):
            return None
        self.ledger.note("The difference is small, but more than rounding, and only weights have changed.")
        return self.judge.distance(expected, actual, Tolerance(0, 0))

    def _explain(self, trial: Trial, expected: list[Any], actual: list[Any]) -> Explanation:
        """The user's own tolerance is the last word."""
        if self.judge.tolerance != Tolerance():
            return Explanation(Cause.FAULT)
        if self.ledger.drowned and trial.kind is Flavour.EXACT:  # Such a model is no calmer on ties.
            trial = trial._replace(kind=Flavour.WIDE)
        return self.rounding.explain(trial, expected, actual)

    def _count(self, trial: Trial, expected: list[Any], distance: Distance) -> Comparison | None:
        self.ledger.counted.append((trial, expected))
        self.ledger.distances.append(distance)
        if not distance.mismatch:
            return None
        self.ledger.counterexample = trial
        return difference(trial, distance)

    def _again_without_overflow(
        self, trial: Trial, expected: list[Any], actual: list[Any], distance: Distance
    ) -> Comparison | None:
        """An overflow also spoils the elements beside it, so narrower inputs have to tell."""
        trials = self.ledger.trials
        narrower = trials.sampler.narrowed(trial.feed, _NARROWER)
        if narrower is None:
            return self._blame(trial, expected, actual, distance)
        self.ledger.drop("the original overflows")
        again = next(trials.that_run([trial._replace(feed=narrower)]), None)
        return self._compare(*again) if again else None


def _is_all_nan(output: Any) -> bool:
    if not isinstance(output, np.ndarray) or not is_float(output.dtype) or not output.size:
        return False
    return bool(np.isnan(output).all())
