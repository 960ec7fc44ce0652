"""The second pass for a target's runtime: the trials that agreed in the plain run, now in that runtime."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

from explorer.errors import listed
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.sampler import Flavour, Trial
from explorer.evidence.inputs.trials import shapes_of
from explorer.evidence.tolerance import Distance, Tolerance, typical_size
from explorer.evidence.verdict.default_session import FAR_WORSE, DefaultSession
from explorer.evidence.verdict.ledger import difference, failure
from explorer.graph.proto.types import show_dims
from explorer.runtimes.runtime import Refused
from explorer.runtimes.worker import report

ON_THE_ORIGINAL = "The original itself"  # Starts a note on what the runtime makes of that.
_EVERYDAY = (Flavour.GIVEN, Flavour.ORDINARY)
_GROSS_DB = 40
_NEGLIGIBLE = 1e-5  # Of the size of the outputs on ordinary inputs.


@dataclass(frozen=True)
class GuestSession:
    """Nothing is known of such a runtime. So it agrees only if it is seen to give the right outputs.

    The plain run says what those are. A rewrite is not blamed where the runtime does as badly on the original.
    """

    session: DefaultSession
    where: str  # As in "in tract 0.23.9".
    deadline: float
    has_draws: bool  # Then the runtime's random numbers are not those of the plain run.

    def first_difference(self) -> Comparison | None:
        ledger, shown, doubts = self.session.ledger, 0, list[str]()
        for number, (trial, expected) in enumerate(ledger.counted):
            if shown and time.monotonic() > self.deadline:
                ledger.note(
                    f"Only {number:,} of the inputs were run {self.where}, to keep within the time limit."
                )
                break
            if trial.kind is Flavour.NOT_FINITE:
                continue
            report(f"Comparing {self.where}, on input {number + 1:,} of {len(ledger.counted):,}")
            rounding = ledger.amplified.get(number, Distance()).largest_error
            found = self._compare(trial, expected, rounding)
            if found is None:
                shown += 1
            elif found.verdict is Verdict.NOT_RUN:
                doubts.append(found.reason)
            else:
                return replace(found, reason=f"{self.where}, {found.reason}")
        reason = next(filter(None, doubts), "no input was a fair test")
        return None if shown else _doubt(f"{self.where}, {reason}")

    def _compare(self, trial: Trial, expected: list[Any], rounding: float) -> Comparison | None:
        """A `_doubt` if the trial shows neither a fault of the rewrite nor that there is none."""
        session, judge = self.session, self.session.judge
        try:
            actual = session.after(trial.feed)
        except Refused as error:
            if not session.can_arrive(trial):
                return _doubt()
            if self._original_on(trial) is None:
                return _doubt(f"the rewritten model fails ({error}), and so does the original")
            return failure(f"the rewritten model fails ({error})", trial)
        distance = judge.lenient_distance(trial, expected, actual)
        if not distance.mismatch:
            session.ledger.distances.append(distance)
            return None
        if distance.largest_error <= max(FAR_WORSE * rounding, self._negligible(trial)):
            return None
        if not session.can_arrive(trial):
            return _doubt()
        if (original := self._original_on(trial)) is not None:
            own = judge.distance(expected, original)
            is_as_the_original = not judge.distance(original, actual).mismatch
            is_no_worse = is_as_the_original or distance.largest_error <= FAR_WORSE * own.largest_error
            if own.mismatch and is_no_worse:
                return self._excused(trial, own, is_as_the_original=is_as_the_original)
            if is_as_the_original:
                return None
        elif trial.kind not in _EVERYDAY:  # Nothing tells what the runtime is worth on such inputs.
            return _doubt()
        if session.is_rounding(trial, expected, actual):
            return None
        session.ledger.distances.append(distance)
        return difference(trial, distance)

    def _negligible(self, trial: Trial) -> float:
        """Made-up inputs can cancel to mere rounding, as equal ones do in a norm, and each runtime has its own."""
        if trial.kind in _EVERYDAY or self.session.judge.tolerance != Tolerance():
            return 0.0
        _, ordinary = self.session.ledger.counted[0]
        return _NEGLIGIBLE * min(map(typical_size, ordinary), default=0.0)

    def _excused(self, trial: Trial, own: Distance, *, is_as_the_original: bool) -> Comparison | None:
        """The runtime is off by `own` on the original too."""
        assert own.mismatch
        if math.isfinite(own.largest_error) and (own.snr_db or 0) >= _GROSS_DB:
            self.session.ledger.note(
                f"On some inputs both models are less exact {self.where} than in the plain run."
            )
            return None
        fault = f"{own.output} {own.mismatch.worst}, on {trial.about}"
        if self.has_draws:
            fault += "; the cause may be that it draws other random numbers"
        self._note(trial, f"is wrong {self.where}", fault)
        return None if is_as_the_original else _doubt(f"both models are wrong ({fault})")

    def _original_on(self, trial: Trial) -> list[Any] | None:
        try:
            return self.session.before(trial.feed)
        except Refused as error:
            shapes = listed([show_dims(shape) for shape in shapes_of(trial.feed).values()], 3)
            self._note(trial, f"fails {self.where}", f"{error}, on {trial.about} ({shapes})")
            return None

    def _note(self, trial: Trial, what: str, detail: str) -> None:
        """Only the first of each kind."""
        ledger, start = self.session.ledger, f"{ON_THE_ORIGINAL} {what}"
        if trial.kind not in _EVERYDAY:
            ledger.note(f"On some extreme inputs the original too {what}, so those do not count there.")
        elif not any(note.startswith(start) for note in ledger.notes):
            ledger.note(f"{start}: {detail}.")


def _doubt(reason: str = "") -> Comparison:
    return Comparison(Verdict.NOT_RUN, reason)
