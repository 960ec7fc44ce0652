"""The second pass for a target's runtime: the trials that agreed in the plain run, now in that runtime."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from explorer.errors import listed
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.sampler import Flavour, Trial
from explorer.evidence.inputs.trials import shapes_of
from explorer.evidence.tolerance import Distance, Tolerance, typical_size
from explorer.evidence.verdict.default_session import FAR_WORSE, DefaultSession
from explorer.evidence.verdict.judge import where_defined
from explorer.evidence.verdict.ledger import difference, failure
from explorer.graph.proto.types import show_dims
from explorer.runtimes.runtime import Refused
from explorer.runtimes.worker import report

ON_THE_ORIGINAL = "The original itself"  # Starts a note on what the runtime makes of that.
_GROSS_DB = 40
_NEGLIGIBLE = 1e-5  # Of the size of the outputs on ordinary inputs.


@dataclass(frozen=True)
class _Doubt:
    """A trial shows neither a fault of the rewrite nor that there is none."""

    reason: str = ""
    is_grave: bool = False  # The outputs were wrong without an error, which no other trial makes good.


@dataclass(frozen=True)
class GuestSession:
    """Nothing is known of such a runtime. So it agrees only if it is seen to give the right outputs.

    The plain run says what those are. Where the runtime is wrong on the original too, the rewrite is not blamed, but
    neither does it agree.
    """

    session: DefaultSession
    where: str  # As in "in tract 0.23.9".
    deadline: float
    has_draws: bool  # Then the runtime's random numbers are not those of the plain run.

    def first_difference(self) -> Comparison | None:
        ledger, shown, doubts = self.session.ledger, 0, list[_Doubt]()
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
            found = self._compare(trial, expected, max(FAR_WORSE * rounding, self._negligible(trial)))
            if isinstance(found, Comparison):
                return replace(found, reason=f"{self.where}, {found.reason}")
            doubts += [found] if found else []
            shown += found is None
        grave = [doubt for doubt in doubts if doubt.is_grave]
        if shown and not grave:
            return None
        reason = next(filter(None, (doubt.reason for doubt in grave or doubts)), "no input was a fair test")
        return Comparison(Verdict.NOT_RUN, f"{self.where}, {reason}")

    def _compare(self, trial: Trial, expected: list[Any], allowed: float) -> Comparison | _Doubt | None:
        """None if the outputs are right. Errors up to `allowed` are rounding."""
        session, judge = self.session, self.session.judge
        try:
            actual = session.after(trial.feed)
        except Refused as error:
            if not session.can_arrive(trial):
                return _Doubt()
            if self._original_on(trial) is None:
                return _Doubt(f"the rewritten model fails ({error}), and so does the original")
            return failure(f"the rewritten model fails ({error})", trial)
        distance = judge.lenient_distance(trial, expected, actual)
        if distance.mismatch and distance.largest_error > allowed:
            if not session.can_arrive(trial):
                return _Doubt()
            if found := self._blame(trial, expected, where_defined(trial, expected, actual) or actual):
                return found
        if not distance.mismatch or trial.is_everyday:
            session.ledger.distances.append(replace(distance, mismatch=None))
        return None

    def _blame(self, trial: Trial, expected: list[Any], actual: list[Any]) -> Comparison | _Doubt | None:
        """What the runtime does to one output of the original, or to some of its elements, excuses no others."""
        session, judge = self.session, self.session.judge
        original = self._original_on(trial)
        if original is None and not trial.is_everyday:  # Nothing tells what the runtime is worth there.
            return _Doubt()
        wrong = list(actual)  # Without what is merely less exact.
        news = list(actual)  # Also without what the runtime does to the original.
        if original is not None:
            pairs = (expected, actual), (expected, original), (original, actual)
            distances = zip(*(judge.distances(*pair) for pair in pairs), strict=True)
            for i, (new, own, apart) in enumerate(distances):
                is_no_worse = own.mismatch and new.largest_error <= FAR_WORSE * own.largest_error
                if new.mismatch and not _is_gross(new) and (not apart.mismatch or is_no_worse):
                    session.ledger.note(
                        f"On some inputs both models are less exact {self.where} than in the plain run."
                    )
                    wrong[i] = news[i] = expected[i]
                elif is_no_worse:
                    news[i] = _where_the_original_is_right(expected[i], actual[i], own)
        if not judge.distance(expected, wrong).mismatch or session.is_rounding(trial, expected, wrong):
            return None
        for new, whole, each in zip(judge.distances(expected, news), actual, news, strict=True):
            if new.mismatch and (each is whole or _is_gross(new)):
                session.ledger.distances.append(new)
                return difference(trial, new)
        return self._wrong_in_both(trial, judge.distance(expected, wrong))

    def _wrong_in_both(self, trial: Trial, distance: Distance) -> _Doubt:
        assert distance.mismatch
        if not trial.is_everyday:
            self._note(trial, f"is wrong {self.where}", "")
        fault = f"{distance.output} {distance.mismatch.worst}, on {trial.about}"
        if self.has_draws:
            fault += "; the cause may be that it draws other random numbers"
        return _Doubt(f"the original is wrong, and so is the rewritten model ({fault})", trial.is_everyday)

    def _negligible(self, trial: Trial) -> float:
        """Made-up inputs can cancel to mere rounding, as equal ones do in a norm, and each runtime has its own."""
        if trial.is_everyday or self.session.judge.tolerance != Tolerance():
            return 0.0
        _, ordinary = self.session.ledger.counted[0]
        return _NEGLIGIBLE * min(map(typical_size, ordinary), default=0.0)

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
        if any(note.startswith(start) for note in ledger.notes):
            return
        if trial.is_everyday:
            ledger.note(f"{start}: {detail}.")
        else:
            ledger.note(f"On some extreme inputs the original too {what}, so those do not count there.")


def _is_gross(distance: Distance) -> bool:
    return not math.isfinite(distance.largest_error) or (distance.snr_db or 0) < _GROSS_DB


def _where_the_original_is_right(expected: Any, actual: Any, own: Distance) -> Any:
    """`actual`, with the expected numbers wherever the runtime is wrong on the original."""
    elements = own.mismatch.elements if own.mismatch else None
    if elements is None or not isinstance(actual, np.ndarray) or actual.shape != np.shape(expected):
        return expected
    patched = actual.copy()
    patched.flat[elements] = expected.flat[elements]
    return patched
