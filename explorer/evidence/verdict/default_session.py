"""The second pass: the trials that agreed with the optimiser off, now in the session that users get."""

from dataclasses import dataclass
from typing import Any

from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.sampler import Kind, Trial
from explorer.evidence.runner import Runner
from explorer.evidence.verdict.judge import Judge, where_defined
from explorer.evidence.verdict.ledger import Ledger, difference, failure
from explorer.runtimes.runtime import Refused

_FAR_WORSE = 20  # Times the error that the runtime's optimiser causes in the original.


@dataclass(frozen=True)
class DefaultSession:
    """Looks for a difference between two models that run with the runtime's optimiser on."""

    before: Runner
    after: Runner
    judge: Judge
    ledger: Ledger

    def first_difference(self) -> Comparison | None:
        for trial, expected in self.ledger.counted:
            if trial.kind is not Kind.NOT_FINITE and (found := self._compare(trial, expected)):
                return found
        return None

    def _compare(self, trial: Trial, expected: list[Any]) -> Comparison | None:
        """`expected` is what the original gave with the optimiser off."""
        judge, ledger = self.judge, self.ledger
        try:
            original = self.before(trial.feed)
        except Refused:
            ledger.note("On some inputs the original itself fails in a default session.")
            return None
        try:
            actual = self.after(trial.feed)
        except Refused as error:
            return failure(f"in a default session the rewritten model fails ({error})", trial)
        distance = judge.distance(expected, actual)
        if distance.mismatch and (defined := where_defined(trial, expected, actual)):
            distance = judge.distance(expected, defined)
        if not distance.mismatch:
            ledger.distances.append(distance)
            return None
        own = judge.distance(expected, original)
        if own.mismatch and not distance.largest_error > _FAR_WORSE * own.largest_error:
            ledger.note(
                "On some inputs a default session changes the outputs of the original too, "
                "so there only the run with the optimiser off counts."
            )
            return None
        if not judge.distance(original, actual).mismatch:
            return None
        if judge.is_amplified_rounding(
            self.before, trial, original, distance.largest_error, seen_before=bool(ledger.amplified)
        ):
            ledger.drop("a default session amplifies the original's rounding")
            return None
        ledger.distances.append(distance)
        return difference(trial, distance, "in a default session, though not with the optimiser off, ")
