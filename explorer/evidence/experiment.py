"""One comparison, from choosing inputs to the verdict. This is what the sandbox process runs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from explorer.evidence import timing
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs import Feed, required
from explorer.evidence.judge import Judge, where_defined
from explorer.evidence.loading import in_brief
from explorer.evidence.remarks import on_agreement, on_rounding
from explorer.evidence.runtime import ModelFile, Runner
from explorer.evidence.sampler import Kind, Trial
from explorer.evidence.sandbox import NotRun
from explorer.evidence.tolerance import Distance, Tolerance, worst
from explorer.evidence.trials import Ran, Trials, shapes_of

OPTIMISER_OFF, DEFAULT_SESSION = "optimiser off", "default session"
_GPU_ONLY = "com.microsoft.GroupNorm"
_FAR_WORSE = 20  # Times the error that the runtime's optimiser causes in the original.
_HOPELESS = 4  # Trials in which the original amplifies rounding, before any other has counted.
_NARROWER = 0.25


@dataclass(frozen=True)
class Experiment:
    before: ModelFile
    after: ModelFile
    tolerance: Tolerance
    given: list[Feed] = field(
        default_factory=list
    )  # The user's inputs to a whole model. They may be partial.
    in_place: list[Trial] = field(default_factory=list)  # The values that a site gets inside its model.
    is_site: bool = False
    only_optimiser: bool = False  # Asks only whether a default session breaks what is right without it.

    def run(self) -> Comparison:
        try:
            return _Run(self).comparison()
        except NotRun as reason:
            return Comparison(Verdict.NOT_RUN, str(reason))


class _Run:
    """The state of an experiment while it runs."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.outputs = [info.name for info in experiment.before.skeleton.graph.output]
        models = experiment.before.skeleton, experiment.after.skeleton
        self.trials = Trials(models, lambda feed: self.before(feed), is_site=experiment.is_site)
        self.judge = Judge(self.outputs, len(models[0].graph.node), experiment.tolerance, self.trials.sampler)
        self.counted: list[Ran] = []
        self.distances: list[Distance] = []
        self.amplified: list[Distance] = []  # Of the trials that were dropped for the original's rounding.
        self.notes: dict[str, None] = {}
        self.timings: list[timing.Timing] = []
        known = [*experiment.given, *(trial.feed for trial in experiment.in_place)]
        self.trials.refuse_huge(known[0] if known else {})
        self.before = Runner(experiment.before, self.outputs)
        self.after = Runner(experiment.after, self.outputs)

    def comparison(self) -> Comparison:
        if reason := self.difference_in_interface() or self.difference_in_loading():
            return Comparison(Verdict.NOT_RUN if self.experiment.only_optimiser else Verdict.DIFFERS, reason)
        self.before.fall_back("original")
        self.after.fall_back("rewritten model")
        difference = self.with_optimiser_off()
        if difference and self.experiment.only_optimiser:
            raise NotRun(difference.reason)
        if self.before.is_reference or self.after.is_reference:
            side = "original" if self.before.is_reference else "rewritten model"
            self.note(f"ONNX Runtime cannot run the {side} on a CPU, so onnx's reference did, untimed.")
        elif difference is None or difference.largest_error is not None:
            self.time(OPTIMISER_OFF)
            difference = self.in_default_session(difference)
        return self.completed(difference or Comparison(Verdict.AGREES))

    def note(self, text: str) -> None:
        self.notes[text] = None

    # Before anything runs

    def difference_in_interface(self) -> str:
        first, second = self.experiment.before.skeleton, self.experiment.after.skeleton
        outputs = [info.name for info in second.graph.output]
        if sorted(outputs) != sorted(self.outputs):
            return f"the outputs are {outputs} instead of {self.outputs}"
        if extra := required(second).keys() - {info.name for info in first.graph.input}:
            return f"the second model also needs the inputs {sorted(extra)}"
        return ""

    def difference_in_loading(self) -> str:
        refusal = self.after.refusal
        if not refusal or self.before.refusal or _GPU_ONLY in refusal:
            return ""
        return f"ONNX Runtime loads the original but not the rewritten model ({refusal})"

    # With the optimiser off, which would otherwise fuse both sides alike and hide what the rewrite does

    def with_optimiser_off(self) -> Comparison | None:
        for trial, expected in self.all_trials():
            if difference := self.compare(trial, expected):
                return difference
            if len(self.amplified) >= _HOPELESS and not self.counted:
                break
        telling = [trial for trial, _ in self.counted if trial.kind is not Kind.EXACT]
        if self.amplified and len(self.amplified) >= len(telling):
            raise NotRun(
                f"inconclusive: the outputs differ by {worst(self.amplified).largest_error:.2g}, but one rounding "
                "step in these inputs moves the original as much; give realistic inputs, or go by each match's evidence"
            )
        return None

    def all_trials(self) -> Iterator[Ran]:
        experiment, trials = self.experiment, self.trials
        in_place = list(trials.that_run(experiment.in_place))
        if in_place:
            yield from self.calibrated(iter(in_place))
            template = min((trial.feed for trial, _ in in_place), key=_elements)
            yield from self.varied(template, [name for name in template if trials.sampler.holds_sizes(name)])
            if not trials.has_free_sizes() or len({_elements(trial.feed) for trial, _ in in_place}) > 1:
                return
            try:
                yield from trials.in_each_size({})
            except NotRun:
                self.note("No other sizes were found in which the site runs.")
            return
        for given in experiment.given or [{}]:
            in_each_size = self.calibrated(trials.in_each_size(given))
            first = next(in_each_size)
            yield from chain([first], in_each_size)
            yield from self.varied(first[0].feed, given)

    def calibrated(self, trials: Iterator[Ran]) -> Iterator[Ran]:
        first = next(trials)
        self.judge.calibrate(first[1])
        return chain([first], trials)

    def varied(self, feed: Feed, fixed: Collection[str]) -> Iterator[Ran]:
        if not self.experiment.only_optimiser:
            yield from self.trials.varied(feed, fixed)
            if self.experiment.is_site:
                yield from self.trials.that_run(self.trials.sampler.not_finite(feed))

    def compare(self, trial: Trial, expected: list[Any]) -> Comparison | None:
        try:
            actual = self.after(trial.feed)
        except Exception as error:  # The runtimes' errors share no narrower base class.
            if self.after.is_reference:
                raise NotRun(f"onnx's reference cannot run the rewrite ({in_brief(error)})") from None
            return _failure(f"the rewritten model fails ({in_brief(error)})", trial)
        distance = self.judge.distance(expected, actual)
        if distance.mismatch:
            self.judge.refuse_random(self.before, trial, expected)
            if defined := where_defined(trial, expected, actual):
                distance = self.judge.distance(expected, defined)
                if distance.mismatch and trial.kind is not Kind.NOT_FINITE and _elements(trial.feed):
                    return self.again_without_overflow(trial, expected, distance)
                self.note("On extreme inputs the original gives NaN or infinity; those places were left out.")
        if distance.mismatch and self.is_rounding(trial, expected, distance):
            self.trials.dropped.append(
                "one rounding step in the inputs moves the original as much as the rewrite"
            )
            self.amplified.append(distance)
            return None
        return self.count(trial, expected, distance)

    def count(self, trial: Trial, expected: list[Any], distance: Distance) -> Comparison | None:
        self.counted.append((trial, expected))
        self.distances.append(distance)
        return _difference("", trial, distance) if distance.mismatch else None

    def again_without_overflow(
        self, trial: Trial, expected: list[Any], distance: Distance
    ) -> Comparison | None:
        """An overflow also spoils the elements beside it, so narrower inputs have to tell."""
        narrower = self.trials.sampler.narrowed(trial.feed, _NARROWER)
        if narrower is None:
            return self.count(trial, expected, distance)
        self.trials.dropped.append("the original overflows")
        for again, outputs in self.trials.that_run([trial._replace(feed=narrower)]):
            return self.compare(again, outputs)
        return None

    def is_rounding(self, trial: Trial, expected: list[Any], distance: Distance) -> bool:
        # On a tie or a threshold, one step moves any model far, and that is just what such a trial looks for.
        if trial.kind is Kind.EXACT and not self.amplified:
            return False
        return self.judge.is_amplified_rounding(self.before, trial, expected, distance.largest_error)

    # In the session that users get

    def in_default_session(self, difference: Comparison | None) -> Comparison | None:
        """`difference` is what the run with the optimiser off has found. Then only the times are still of use."""
        del self.before, self.after  # Their memory is needed.
        self.before = Runner(self.experiment.before, self.outputs, optimise=True)
        if self.before.refusal:
            self.note(f"A default session does not load the original ({self.before.refusal}).")
            return difference
        self.after = Runner(self.experiment.after, self.outputs, optimise=True)
        if self.after.refusal:
            reason = (
                f"a default session loads the original but not the rewritten model ({self.after.refusal})"
            )
            return difference or Comparison(Verdict.DIFFERS, reason)
        for trial, expected in [] if difference else self.counted:
            if trial.kind is not Kind.NOT_FINITE and (difference := self.compare_optimised(trial, expected)):
                break
        self.time(DEFAULT_SESSION)
        return difference

    def compare_optimised(self, trial: Trial, expected: list[Any]) -> Comparison | None:
        try:
            original = self.before(trial.feed)
        except Exception:  # As above.
            self.note("On some inputs the original itself fails in a default session.")
            return None
        try:
            actual = self.after(trial.feed)
        except Exception as error:
            return _failure(f"in a default session the rewritten model fails ({in_brief(error)})", trial)
        distance = self.judge.distance(expected, actual)
        if distance.mismatch and (defined := where_defined(trial, expected, actual)):
            distance = self.judge.distance(expected, defined)
        if not distance.mismatch:
            self.distances.append(distance)
            return None
        own = self.judge.distance(expected, original)
        if own.mismatch and not distance.largest_error > _FAR_WORSE * own.largest_error:
            self.note(
                "On some inputs a default session changes the outputs of the original too, "
                "so there only the run with the optimiser off counts."
            )
            return None
        if not self.judge.distance(original, actual).mismatch:
            return None
        if self.is_rounding(trial, original, distance):
            self.trials.dropped.append("a default session amplifies the original's rounding")
            return None
        self.distances.append(distance)
        return _difference("in a default session, though not with the optimiser off, ", trial, distance)

    # The result

    def time(self, session: str) -> None:
        if self.experiment.only_optimiser:
            return
        feed = self.counted[0][0].feed
        try:
            for runner in (
                self.before,
                self.after,
            ):  # The first run is slow, and is the one that counts nodes.
                if not runner.has_run:
                    runner(feed)
            times = timing.race(lambda: self.before(feed), lambda: self.after(feed))
        except Exception:  # That a side fails is the verdict's matter.
            return
        nodes = self.before.executed_nodes, self.after.executed_nodes
        self.timings.append(timing.summarize(session, *times, nodes))

    def completed(self, result: Comparison) -> Comparison:
        experiment, distance = self.experiment, worst(self.distances)
        notes = [*self.trials.note_on_dropped(), *self.trials.notes, *self.notes]
        models = experiment.before.skeleton, experiment.after.skeleton
        if result.verdict is Verdict.AGREES:
            result = replace(result, largest_error=distance.largest_error)
            if not experiment.is_site:
                notes += on_agreement(models, experiment.given, [outputs for _, outputs in self.counted])
        elif result.largest_error is not None:
            notes += on_rounding(models, distance)
        if experiment.tolerance != Tolerance():
            notes.append(f"Judged with {experiment.tolerance}.")
        if result.largest_error is not None and np.isfinite(result.largest_error):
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
            notes=tuple(notes),
        )


def _failure(reason: str, trial: Trial) -> Comparison:
    return Comparison(Verdict.DIFFERS, f"{reason} on {trial.about}", inputs=trial.feed)


def _difference(how: str, trial: Trial, distance: Distance) -> Comparison:
    mismatch = distance.mismatch
    assert mismatch
    return Comparison(
        Verdict.DIFFERS,
        f"{how}{distance.output} {mismatch.reason}, on {trial.about}",
        distance.largest_error,
        inputs=trial.feed,
        output=distance.output,
        before=mismatch.before,
        after=mismatch.after,
        elements=mismatch.elements,
    )


def _elements(feed: Feed) -> int:
    return sum(np.size(value) for value in feed.values())


def _distinct_shapes(feeds: list[Feed]) -> dict[str, list[tuple[int, ...]]]:
    found: dict[str, list[tuple[int, ...]]] = {}
    for feed in feeds:
        for name, shape in shapes_of(feed).items():
            if shape not in found.setdefault(name, []):
                found[name].append(shape)
    return found
