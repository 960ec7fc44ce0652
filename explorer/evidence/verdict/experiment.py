"""One comparison, from loading the models to the verdict. This is what the sandbox process runs."""

import math
import time
import weakref
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
import onnx

from explorer.evidence import timing
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.inputs.sampler import Trial
from explorer.evidence.inputs.schedule import Reach, at_a_site, from_inputs
from explorer.evidence.inputs.trials import Trials, shapes_of
from explorer.evidence.probes.recording import WholeOriginal
from explorer.evidence.reading.contrast import Contrast
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import Tolerance, worst
from explorer.evidence.variants.fair import made_fair
from explorer.evidence.verdict import remarks
from explorer.evidence.verdict.default_session import DefaultSession
from explorer.evidence.verdict.guest_session import GuestSession
from explorer.evidence.verdict.judge import Judge
from explorer.evidence.verdict.ledger import Ledger
from explorer.evidence.verdict.optimiser_off import OptimiserOff
from explorer.evidence.verdict.plainest import with_plainest_inputs
from explorer.evidence.verdict.rounding import Rounding
from explorer.runtimes.guests.guest_runtime import GuestRuntime
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Mode, Refused, Runtime, Unsupported
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile, Scratch
from explorer.runtimes.worker import report

# Of the time limit. The rest is for the trial under way, the default session and the times.
_SEARCH_SHARE = 0.25
_GUESTS_SHARE = 0.7  # Of the time limit, after which no further trial starts in a target's runtime.


@dataclass(frozen=True)
class Placement:
    """Where two small models stand in a whole one."""

    reach: Reach
    held: Collection[str]  # The inputs that keep their recorded values.
    recorded: list[Trial]
    original: WholeOriginal | None  # None if it does not run.


@dataclass(frozen=True)
class Experiment:
    """Two models and how to compare them."""

    before: ModelFile
    after: ModelFile
    runtime: Runtime
    tolerance: Tolerance
    given: list[Feed] = field(default_factory=list)  # The user's inputs to a whole model, maybe partial.
    promised: Collection[str] = ()  # The inputs whose shapes the user gave.
    site: Placement | None = None
    only_optimiser: bool = False  # Asks only whether a default session breaks what is right without it.
    is_brief: bool = False  # A whole model that is not small then gets only ordinary and padded inputs.
    is_timed: bool = True
    seconds: float = math.inf  # After which it would be stopped, with nothing to show.

    def run(self) -> Comparison:
        try:
            with np.errstate(all="ignore"), closing(_Run(self)) as run:  # The search is after overflows.
                return run.comparison()
        except NotRun as reason:
            return Comparison(Verdict.NOT_RUN, str(reason))


def rehearse() -> None:
    """Compare a tiny model with itself, so that the libraries set themselves up before the real models are there."""
    text = '<ir_version: 8, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    with Scratch() as scratch:
        file = ModelFile.write(onnx.parser.parse_model(text), scratch.folder)
        Experiment(file, file, ONNX_RUNTIME, Tolerance(), is_timed=False).run()


class _Run:
    """The state of an experiment while it runs. Only one mode's sessions are open at a time, to save memory."""

    def __init__(self, experiment: Experiment) -> None:
        report("Loading both models")
        self.deadline = time.monotonic() + _SEARCH_SHARE * experiment.seconds
        self.guests_deadline = time.monotonic() + _GUESTS_SHARE * experiment.seconds
        self.experiment, self.site = experiment, experiment.site
        # A target's runtime does not say what is right. It runs second, and is held to the plain run.
        self.guest = experiment.runtime if isinstance(experiment.runtime, GuestRuntime) else None
        self.runtime = ONNX_RUNTIME if self.guest else experiment.runtime
        self.files = experiment.before, experiment.after
        self.outputs = [info.name for info in experiment.before.skeleton.graph.output]
        self.contrast = Contrast(*map(Flow, self.files))
        self.sides = made_fair(self.contrast.flows)
        this = weakref.proxy(self)  # In a cycle, every trial's arrays would stay long after the verdict.
        self.trials = Trials(
            self.contrast,
            lambda feed: this.before(feed),
            is_site=bool(self.site),
            promised=experiment.promised,
        )
        self.judge = Judge(self.outputs, len(experiment.before.skeleton.graph.node), experiment.tolerance)
        self.rounding = Rounding(self.runtime, self.contrast, self.sides, self.outputs)
        self.ledger = Ledger(self.trials)
        self.runners: dict[tuple[object, Mode, Runtime], Runner] = {}
        known = [*experiment.given, *(trial.feed for trial in (self.site.recorded if self.site else ()))]
        self.trials.refuse_huge(known[0] if known else {})

    def load(self, file: ModelFile, mode: Mode, runtime: Runtime | None = None) -> Runner:
        runtime = runtime or self.runtime
        if (key := (file.path, mode, runtime)) not in self.runners:
            is_timed = self.experiment.is_timed and file.path in (each.path for each in self.files)
            is_counted = is_timed and runtime is self.experiment.runtime
            self.runners[key] = Runner(runtime, file, self.outputs, mode, count_nodes=is_counted)
        return self.runners[key]

    def close(self) -> None:
        self.rounding.close()
        while self.runners:
            self.runners.popitem()[1].close()

    def comparison(self) -> Comparison:
        experiment, mode = self.experiment, self.runtime.modes[0]
        if reason := self.difference_in_interface() or self.difference_in_loading(mode):
            return Comparison(Verdict.NOT_RUN if experiment.only_optimiser else Verdict.DIFFERS, reason)
        self.before = self.load(self.sides[0].file(), mode).or_reference("original")
        self.after = self.load(self.sides[1].file(), mode).or_reference("rewritten model")
        difference = self.with_optimiser_off()
        if self.guest:
            difference = self.in_the_guest(self.guest, difference)
        elif self.before.is_reference or self.after.is_reference:
            side = "original" if self.before.is_reference else "rewritten model"
            self.ledger.note(
                f"{self.runtime.name} cannot run the {side} on a CPU, so onnx's reference did, untimed."
            )
        elif difference is None or (experiment.is_timed and difference.largest_error is not None):
            self.time(mode)
            if len(self.runtime.modes) > 1:
                difference = self.in_default_session(difference)
        self.add_remarks(difference)
        return self.ledger.completed(difference or Comparison(Verdict.AGREES))

    def difference_in_interface(self) -> str:
        first, second = (file.skeleton for file in self.files)
        outputs = [info.name for info in second.graph.output]
        if sorted(outputs) != sorted(self.outputs):
            return f"the outputs are {outputs} instead of {self.outputs}"
        if extra := required(second).keys() - required(first).keys():
            return f"the second model also needs the inputs {sorted(extra)}"
        return ""

    def difference_in_loading(self, mode: Mode) -> str:
        refusal = self.load(self.files[1], mode).refusal
        if not refusal or isinstance(refusal, Unsupported) or self.load(self.files[0], mode).refusal:
            return ""
        return f"{self.runtime.name} loads the original but not the rewritten model ({refusal})"

    def with_optimiser_off(self) -> Comparison | None:
        experiment, trials = self.experiment, self.trials
        search = OptimiserOff(
            self.before, self.after, self.judge, self.rounding, self.ledger, self.can_arrive, self.deadline
        )
        if self.site:
            found = self.at_its_site(search, self.site)
        else:
            is_brief = experiment.is_brief and not self.contrast.is_small
            schedule = trials.in_each_size if is_brief else partial(from_inputs, trials)
            found = search.first_difference(chain.from_iterable(map(schedule, experiment.given or [{}])))
        if found is None:
            search.refuse_inconclusive()
            # The runtime is in question, and outputs that never vary can be wrong there too.
            if experiment.is_brief:
                return None
            if not (experiment.given or experiment.only_optimiser):
                remarks.refuse_unreached(self.contrast, self.ledger.distances)
            if not self.site or self.site.reach is Reach.INPUTS:
                remarks.refuse_unvaried(self.contrast.flows[0], self.ledger.counted, is_site=bool(self.site))
            return None
        if experiment.only_optimiser:
            raise NotRun(found.reason)
        if experiment.is_brief:
            return found
        report("Making the counterexample small")
        given = {name for feed in experiment.given for name in feed}
        reach, held = (self.site.reach, self.site.held) if self.site else (Reach.INPUTS, given)
        return with_plainest_inputs(found, search, reach, held)

    def at_its_site(self, search: OptimiserOff, site: Placement) -> Comparison | None:
        trials = self.trials
        recorded = list(trials.that_run(site.recorded))
        found = search.largest_difference(recorded)
        if found or (recorded and self.experiment.only_optimiser):
            return found
        if self.experiment.only_optimiser:
            return search.first_difference(trials.in_each_size({}))
        found = search.first_difference(at_a_site(trials, recorded, site.reach, site.held))
        if found and recorded:
            self.ledger.note(remarks.ON_WHAT_COULD_ARRIVE[site.reach])
        is_inner = site.reach in (Reach.INNER, Reach.IN_PLACE)
        if not found and site.original and is_inner and trials.aims.windows:
            found = search.first_difference(trials.that_run(site.original.trials_at(trials.aims.windows)))
        return found

    def can_arrive(self, trial: Trial) -> bool:
        """The nodes that a site leaves out may refuse sizes and indices which it takes."""
        site = self.site
        if not (site and site.original and site.reach is Reach.INPUTS) or trial.is_in_place:
            return True
        is_usual = any(shapes_of(trial.feed) == shapes_of(other.feed) for other in site.recorded)
        has_integers = any(value.dtype.kind in "iu" for value in trial.feed.values())
        return (is_usual and not has_integers) or site.original.takes(trial.feed)

    def in_default_session(self, difference: Comparison | None) -> Comparison | None:
        """If the run with the optimiser off has found a `difference`, only the times are still of use."""
        self.close()
        mode = Mode.DEFAULT_SESSION
        if refusal := self.load(self.files[1], mode).refusal:
            if own := self.load(self.files[0], mode).refusal:
                self.ledger.note(f"A default session does not load the original ({own}).")
                return difference
            reason = f"a default session loads the original but not the rewritten model ({refusal})"
            return difference or Comparison(Verdict.DIFFERS, reason, only_in_runtime=True)
        if difference is None and (found := self.second_pass(mode, self.runtime).first_difference()):
            difference = replace(found, only_in_runtime=True)
        self.time(mode)
        return difference

    def in_the_guest(self, guest: Runtime, difference: Comparison | None) -> Comparison | None:
        """In each of its modes. If the plain run has found a `difference`, only the times are still of use."""
        if difference and not (self.experiment.is_timed and difference.largest_error is not None):
            return difference
        for mode in guest.modes:
            self.close()
            if difference is None:
                is_usual = mode is guest.modes[-1]
                where = f"in {guest.name}" + ("" if is_usual else " with its optimiser off")
                session = GuestSession(
                    self.second_pass(mode, guest), where, self.guests_deadline, self.sides[0].has_draws
                )
                if found := session.first_difference():
                    difference = replace(found, only_in_runtime=True)
            self.time(mode, guest)
        return difference

    def second_pass(self, mode: Mode, runtime: Runtime) -> DefaultSession:
        before, after = (side.file(rounds=False) for side in self.sides)
        return DefaultSession(
            lambda feed: self.load(before, mode, runtime)(feed),
            self.load(after, mode, runtime),
            self.judge,
            self.rounding,
            self.ledger,
            self.can_arrive,
        )

    def time(self, mode: Mode, runtime: Runtime | None = None) -> None:
        if not self.experiment.is_timed:
            return
        report("Timing both models")
        feed = self.ledger.counted[0][0].feed
        before, after = (self.load(file, mode, runtime) for file in self.files)
        try:
            # The first run is slow, and is the one that counts nodes.
            for runner in (before, after):
                if not runner.has_run:
                    runner(feed)
            times = timing.race(lambda: before.seconds(feed), lambda: after.seconds(feed))
        except Refused:  # That a side fails is the verdict's matter.
            return
        # A site's model needs an Identity wherever a rewrite only passes a value on.
        left_out = "Identity" if self.site else None
        old, new = (sum(op != left_out for op in each.executed_ops) for each in (before, after))
        self.ledger.timings.append(timing.summarize(mode, *times, (old, new)))

    def add_remarks(self, difference: Comparison | None) -> None:
        experiment, ledger = self.experiment, self.ledger
        models = [file.skeleton for file in self.files]
        if difference is None and not self.site:
            ledger.note(*remarks.on_agreement(models, experiment.given, ledger.counted))
        if difference is None and ledger.amplified:
            ledger.note(remarks.on_amplified_rounding(list(ledger.amplified.values())))
        if difference:
            ledger.note(*map(str, self.contrast.altered_weights[: remarks.NAMED_WEIGHTS]))
        if difference and difference.largest_error is not None:
            ledger.note(*remarks.on_rounding(models, difference, worst(ledger.distances)))
        if experiment.tolerance != Tolerance():
            ledger.note(f"Judged with {experiment.tolerance}.")
