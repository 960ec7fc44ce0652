"""The second pass: the trials that agreed with the optimiser off, now in the session that users get."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Flavour, Trial
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import Distance, Tolerance
from explorer.evidence.verdict.judge import Judge
from explorer.evidence.verdict.ledger import Ledger, difference, failure
from explorer.evidence.verdict.rounding import Cause, Rounding
from explorer.runtimes.runtime import Refused
from explorer.runtimes.worker import report

FAR_WORSE = 20  # Times the error that the runtime's optimiser causes in the original.
_IF_AMPLIFIED = 3  # Trials of a model that amplifies rounding on most. They can show only a gross fault.


@dataclass(frozen=True)
class DefaultSession:
    """Looks for a difference between two models that run with the runtime's optimiser on."""

    before: Callable[[Feed], list[Any]]  # It is run only where the rewrite seems wrong.
    after: Runner
    judge: Judge
    rounding: Rounding
    ledger: Ledger
    can_arrive: Callable[[Trial], bool]

    def first_difference(self) -> Comparison | None:
        for number, (trial, expected) in enumerate(self.ledger.counted, 1):
            report(f"Comparing in a default session, on input {number:,} of {len(self.ledger.counted):,}")
            rounding = self.ledger.amplified.get(number - 1, Distance()).largest_error
            if trial.kind is not Flavour.NOT_FINITE and (found := self._compare(trial, expected, rounding)):
                return found
            if number == _IF_AMPLIFIED < len(self.ledger.counted) < 2 * len(self.ledger.amplified):
                break
        return None

    def _compare(self, trial: Trial, expected: list[Any], rounding: float) -> Comparison | None:
        """With the optimiser off the original gave `expected`, and `rounding` took the rewrite that far from it."""
        judge, ledger = self.judge, self.ledger
        try:
            actual = self.after(trial.feed)
        except Refused as error:
            if self._original_on(trial) is None:
                return None
            return failure(f"in a default session the rewritten model fails ({error})", trial)
        distance = judge.lenient_distance(trial, expected, actual)
        if not distance.mismatch:
            ledger.distances.append(distance)
            return None
        if distance.largest_error <= FAR_WORSE * rounding:
            return None
        if (original := self._original_on(trial)) is None:
            return None
        own = judge.distance(expected, original)
        if own.mismatch and not distance.largest_error > FAR_WORSE * own.largest_error:
            ledger.note(
                "On some inputs a default session changes the outputs of the original too, "
                "so there only the run with the optimiser off counts."
            )
            return None
        if not judge.distance(original, actual).mismatch or self.is_rounding(trial, expected, actual):
            return None
        ledger.distances.append(distance)
        return difference(trial, distance, "in a default session, though not with the optimiser off, ")

    def _original_on(self, trial: Trial) -> list[Any] | None:
        """None if the trial is no fair test."""
        try:
            outputs = self.before(trial.feed)
        except Refused:
            self.ledger.note("On some inputs the original itself fails in a default session.")
            return None
        return outputs if self.can_arrive(trial) else None

    def is_rounding(self, trial: Trial, expected: list[Any], actual: list[Any]) -> bool:
        """No inner value is left to go by. A model that amplifies rounding does so on ties too."""
        if self.judge.tolerance != Tolerance():
            return False
        if self.ledger.amplified and trial.kind is Flavour.EXACT:
            trial = trial._replace(kind=Flavour.WIDE)
        return self.rounding.as_a_whole(trial, expected, actual).cause is not Cause.FAULT
