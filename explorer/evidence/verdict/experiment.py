"""One comparison, from loading the models to the verdict. This is what the sandbox process runs."""

from contextlib import closing
from dataclasses import dataclass, field

from explorer.evidence import timing
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.inputs.sampler import Trial
from explorer.evidence.inputs.schedule import Reach, model_trials, site_trials, trials_in_place
from explorer.evidence.inputs.trials import Trials
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import Tolerance, worst
from explorer.evidence.verdict.default_session import DefaultSession
from explorer.evidence.verdict.judge import Judge
from explorer.evidence.verdict.ledger import Ledger
from explorer.evidence.verdict.optimiser_off import OptimiserOff
from explorer.evidence.verdict.remarks import on_agreement, on_rounding
from explorer.runtimes.runtime import Mode, Refused, Runtime, Unsupported
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile


@dataclass(frozen=True)
class Experiment:
    """Two models and how to compare them, in a form that can be sent to the sandbox."""

    before: ModelFile
    after: ModelFile
    runtime: Runtime
    tolerance: Tolerance
    given: list[Feed] = field(default_factory=list)  # The user's inputs to a whole model, maybe partial.
    in_place: list[Trial] = field(default_factory=list)  # The values that a site gets inside its model.
    is_site: bool = False
    only_optimiser: bool = False  # Asks only whether a default session breaks what is right without it.
    reach: Reach = Reach.ANY
    is_timed: bool = True

    def run(self) -> Comparison:
        try:
            with closing(_Run(self)) as run:
                return run.comparison()
        except NotRun as reason:
            return Comparison(Verdict.NOT_RUN, str(reason))


class _Run:
    """The state of an experiment while it runs. Only one pair of sessions is open at a time, to save memory."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.models = experiment.before.skeleton, experiment.after.skeleton
        graph = self.models[0].graph
        self.outputs = [info.name for info in graph.output]
        self.trials = Trials(self.models, lambda feed: self.before(feed), is_site=experiment.is_site)
        self.judge = Judge(self.outputs, len(graph.node), experiment.tolerance, self.trials.sampler)
        self.ledger = Ledger(self.trials)
        known = [*experiment.given, *(trial.feed for trial in experiment.in_place)]
        self.trials.refuse_huge(known[0] if known else {})
        self.runtime = experiment.runtime
        self.before = self.load(experiment.before, self.runtime.modes[0])
        self.after = self.load(experiment.after, self.runtime.modes[0])

    def load(self, model: ModelFile, mode: Mode) -> Runner:
        return Runner(self.runtime, model, self.outputs, mode, count_nodes=self.experiment.is_timed)

    def close(self) -> None:
        self.before.close()
        self.after.close()

    def comparison(self) -> Comparison:
        if reason := self.difference_in_interface() or self.difference_in_loading():
            return Comparison(Verdict.NOT_RUN if self.experiment.only_optimiser else Verdict.DIFFERS, reason)
        self.before.or_reference("original")
        self.after.or_reference("rewritten model")
        difference = self.with_optimiser_off()
        if difference and self.experiment.only_optimiser:
            raise NotRun(difference.reason)
        if self.before.is_reference or self.after.is_reference:
            side = "original" if self.before.is_reference else "rewritten model"
            self.ledger.note(
                f"{self.runtime.name} cannot run the {side} on a CPU, so onnx's reference did, untimed."
            )
        elif difference is None or (self.experiment.is_timed and difference.largest_error is not None):
            self.time(self.runtime.modes[0])
            if len(self.runtime.modes) > 1:
                difference = self.in_default_session(difference)
        self.add_remarks(difference)
        return self.ledger.completed(difference or Comparison(Verdict.AGREES))

    def difference_in_interface(self) -> str:
        first, second = self.models
        outputs = [info.name for info in second.graph.output]
        if sorted(outputs) != sorted(self.outputs):
            return f"the outputs are {outputs} instead of {self.outputs}"
        if extra := required(second).keys() - {info.name for info in first.graph.input}:
            return f"the second model also needs the inputs {sorted(extra)}"
        return ""

    def difference_in_loading(self) -> str:
        refusal = self.after.refusal
        if not refusal or self.before.refusal or isinstance(refusal, Unsupported):
            return ""
        return f"{self.runtime.name} loads the original but not the rewritten model ({refusal})"

    def with_optimiser_off(self) -> Comparison | None:
        experiment = self.experiment
        first_pass = OptimiserOff(self.before, self.after, self.judge, self.ledger)
        if experiment.reach is not Reach.ANY:
            rescale = experiment.tolerance.atol is None  # The user's is meant for values of the real size.
            runs = list(self.trials.that_run(experiment.in_place))
            schedule = trials_in_place(self.trials, runs, experiment.reach, rescale=rescale)
            found = first_pass.first_difference(schedule)
            return found and first_pass.largest_difference(found, runs)
        if experiment.is_site:
            schedule = site_trials(self.trials, experiment.in_place, vary=not experiment.only_optimiser)
        else:
            schedule = model_trials(self.trials, experiment.given)
        return first_pass.first_difference(schedule)

    def in_default_session(self, difference: Comparison | None) -> Comparison | None:
        """If the run with the optimiser off has found a `difference`, only the times are still of use."""
        self.close()
        self.before = self.load(self.experiment.before, Mode.DEFAULT_SESSION)
        if refusal := self.before.refusal:
            self.ledger.note(f"A default session does not load the original ({refusal}).")
            return difference
        self.after = self.load(self.experiment.after, Mode.DEFAULT_SESSION)
        if refusal := self.after.refusal:
            reason = f"a default session loads the original but not the rewritten model ({refusal})"
            return difference or Comparison(Verdict.DIFFERS, reason)
        if difference is None:
            difference = DefaultSession(self.before, self.after, self.judge, self.ledger).first_difference()
        self.time(Mode.DEFAULT_SESSION)
        return difference

    def time(self, session: Mode) -> None:
        if not self.experiment.is_timed:
            return
        feed = self.ledger.counted[0][0].feed
        try:
            # The first run is slow, and is the one that counts nodes.
            for runner in (self.before, self.after):
                if not runner.has_run:
                    runner(feed)
            times = timing.race(lambda: self.before(feed), lambda: self.after(feed))
        except Refused:  # That a side fails is the verdict's matter.
            return
        nodes = self.before.executed_nodes(), self.after.executed_nodes()
        self.ledger.timings.append(timing.summarize(session, *times, nodes))

    def add_remarks(self, difference: Comparison | None) -> None:
        experiment, ledger = self.experiment, self.ledger
        if difference is None and not experiment.is_site:
            outputs = [outputs for _, outputs in ledger.counted]
            ledger.note(*on_agreement(self.models, experiment.given, outputs))
        if difference and difference.largest_error is not None:
            ledger.note(*on_rounding(self.models, worst(ledger.distances)))
            if ledger.amplified and not experiment.is_site:
                ledger.note(
                    "On other inputs the original amplifies rounding, so see each match's evidence too."
                )
        if experiment.tolerance != Tolerance():
            ledger.note(f"Judged with {experiment.tolerance}.")
