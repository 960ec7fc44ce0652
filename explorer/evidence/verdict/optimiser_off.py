"""The first pass. It runs without the runtime's optimiser, which would fuse both sides alike and hide the rewrite."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.sampler import Kind, Trial
from explorer.evidence.inputs.trials import Ran, elements_in
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import Distance, worst
from explorer.evidence.verdict.judge import Judge, where_defined
from explorer.evidence.verdict.ledger import Ledger, difference, failure
from explorer.graph.proto.types import is_float
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun

_HOPELESS = 4  # Trials in which the original amplifies rounding, before any other has counted.
_NARROWER = 0.25


@dataclass(frozen=True)
class OptimiserOff:
    """Looks for a difference between two models that run exactly as they are written."""

    before: Runner
    after: Runner
    judge: Judge
    ledger: Ledger

    def first_difference(self, schedule: Iterable[Ran]) -> Comparison | None:
        """Raises `NotRun` if no difference was found and the trials were inconclusive."""
        for number, (trial, expected) in enumerate(schedule):
            if number == 0:
                self.judge.calibrate(expected)
            if found := self._compare(trial, expected):
                self._note_if_right_in_place(trial)
                return found
            if len(self.ledger.amplified) >= _HOPELESS and not self.ledger.counted:
                break
        self._refuse_inconclusive()
        return None

    def largest_difference(self, first: Comparison, runs: list[Ran]) -> Comparison:
        """Goes on past the `first` difference, through the `runs` with which the schedule began.

        Users choose a tolerance by the errors that they see, so those must not depend on which run differed first.
        """
        largest = first
        for trial, expected in runs[len(self.ledger.counted) + len(self.ledger.amplified) :]:
            if largest.largest_error is None:  # It fails, which no tolerance mends.
                break
            try:
                found = self._compare(trial, expected)
            except NotRun:  # That takes nothing from the difference that is known.
                continue
            if found and (found.largest_error is None or found.largest_error > largest.largest_error):
                largest = found
        return largest

    def _compare(self, trial: Trial, expected: list[Any]) -> Comparison | None:
        try:
            actual = self.after(trial.feed)
        except Refused as error:
            if self.after.is_reference:
                raise NotRun(f"onnx's reference cannot run the rewrite ({error})") from None
            return failure(f"the rewritten model fails ({error})", trial)
        distance = self.judge.distance(expected, actual)
        if distance.mismatch:
            self.judge.refuse_random(self.before, trial, expected)
            if defined := where_defined(trial, expected, actual):
                distance = self.judge.distance(expected, defined)
                if distance.mismatch and trial.kind is not Kind.NOT_FINITE and elements_in(trial.feed):
                    return self._again_without_overflow(trial, expected, distance)
                self.ledger.note(
                    "On extreme inputs the original gives NaN or infinity; those places were left out."
                )
        if distance.mismatch and self._is_rounding(trial, expected, distance):
            self.ledger.drop("one rounding step in the inputs moves the original as much as the rewrite")
            self.ledger.amplified.append(distance)
            return None
        return self._count(trial, expected, distance)

    def _count(self, trial: Trial, expected: list[Any], distance: Distance) -> Comparison | None:
        self.ledger.counted.append((trial, expected))
        self.ledger.distances.append(distance)
        return difference(trial, distance) if distance.mismatch else None

    def _again_without_overflow(
        self, trial: Trial, expected: list[Any], distance: Distance
    ) -> Comparison | None:
        """An overflow also spoils the elements beside it, so narrower inputs have to tell."""
        trials = self.ledger.trials
        narrower = trials.sampler.narrowed(trial.feed, _NARROWER)
        if narrower is None:
            return self._count(trial, expected, distance)
        self.ledger.drop("the original overflows")
        again = next(trials.that_run([trial._replace(feed=narrower)]), None)
        return self._compare(*again) if again else None

    def _is_rounding(self, trial: Trial, expected: list[Any], distance: Distance) -> bool:
        return self.judge.is_amplified_rounding(
            self.before, trial, expected, distance.largest_error, seen_before=bool(self.ledger.amplified)
        )

    def _note_if_right_in_place(self, differing: Trial) -> None:
        agreed = [trial for trial, _ in self.ledger.counted if trial.is_in_place]
        if agreed and not differing.is_in_place and not self.ledger.amplified:
            self.ledger.note("With the optimiser off, it agrees on the values that it got in the model.")

    def _refuse_inconclusive(self) -> None:
        counted, amplified = self.ledger.counted, self.ledger.amplified
        telling = [trial for trial, _ in counted if trial.kind is not Kind.EXACT]
        if amplified and len(amplified) >= len(telling):
            raise NotRun(
                f"inconclusive: the outputs differ by {worst(amplified).largest_error:.2g}, but one rounding "
                "step in these inputs moves the original as much; give realistic inputs, or go by each match's evidence"
            )
        if all(_is_all_nan(output) for _, outputs in counted for output in outputs):
            raise NotRun("the original gives only NaN on these inputs; give realistic ones")


def _is_all_nan(output: Any) -> bool:
    if not isinstance(output, np.ndarray) or not is_float(output.dtype) or not output.size:
        return False
    return bool(np.isnan(output).all())
