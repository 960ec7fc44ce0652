"""What a comparison has found so far, and the result that this adds up to."""

import math
from dataclasses import replace

from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Flavour, Trial
from explorer.evidence.inputs.trials import Ran, Trials, shapes_of
from explorer.evidence.timing import Timing
from explorer.evidence.tolerance import Distance, worst
from explorer.runtimes.worker import report


class Ledger:
    """The trials that have counted, how far the outputs were apart on each, and what else there is to tell."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.counted: list[Ran] = []
        self.distances: list[Distance] = []  # Of both sessions.
        self.amplified: dict[int, Distance] = {}  # Of the counted trials that differ, but only by rounding.
        self.drowned: list[Distance] = []  # Of those that were dropped, since rounding could hide a fault.
        self.counterexample: Trial | None = None  # Found with the optimiser off.
        self.timings: list[Timing] = []
        self.notes: list[str] = []

    def note(self, *texts: str) -> None:
        self.notes += texts

    def tell_progress(self) -> None:
        report(f"Comparing on input {len(self.counted) + len(self.drowned) + 1:,}")

    def drop(self, reason: str) -> None:
        """`reason` completes "Dropped 1 trial where …"."""
        self.trials.dropped.append(reason)

    def completed(self, result: Comparison) -> Comparison:
        """The bare verdict, with its figures and notes."""
        # Rounding that is amplified on a few inputs, or on extreme ones, has its note and says little of the rewrite.
        is_rare = 2 * len(self.amplified) < len(self.counted)
        left_out = {
            i for i in self.amplified if is_rare or self.counted[i][0].kind in (Flavour.WIDE, Flavour.EXACT)
        }
        distance = worst(each for i, each in enumerate(self.distances) if i not in left_out)
        if result.verdict is Verdict.AGREES:
            is_amplified = bool(self.amplified.keys() - left_out)
            result = replace(result, largest_error=distance.largest_error, amplifies_rounding=is_amplified)
        if result.largest_error is not None and math.isfinite(result.largest_error):
            result = replace(result, cosine=distance.cosine, snr_db=distance.snr_db)
        if self.timings:
            first = self.timings[0]
            result = replace(result, seconds_before=first.seconds_before, seconds_after=first.seconds_after)
        feeds = [result.inputs] if result.inputs else [trial.feed for trial, _ in self.counted]
        return replace(
            result,
            trials=len(self.counted),
            shapes=_distinct_shapes(feeds),
            dropped=len(self.trials.dropped),
            timings=tuple(self.timings),
            notes=tuple(dict.fromkeys([*self.trials.note_on_dropped(), *self.trials.notes, *self.notes])),
        )


def failure(reason: str, trial: Trial) -> Comparison:
    return Comparison(Verdict.DIFFERS, f"{reason} on {trial.about}", inputs=trial.feed)


def difference(trial: Trial, distance: Distance, prefix: str = "") -> Comparison:
    mismatch = distance.mismatch
    assert mismatch
    return Comparison(
        Verdict.DIFFERS,
        f"{prefix}{distance.output} {mismatch}, on {trial.about}",
        distance.largest_error,
        inputs=trial.feed,
        output=distance.output,
        before=mismatch.before,
        after=mismatch.after,
        elements=mismatch.elements,
    )


def _distinct_shapes(feeds: list[Feed]) -> dict[str, list[tuple[int, ...]]]:
    found: dict[str, list[tuple[int, ...]]] = {}
    for feed in feeds:
        for name, shape in shapes_of(feed).items():
            if shape not in found.setdefault(name, []):
                found[name].append(shape)
    return found
