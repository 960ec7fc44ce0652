"""What the sandbox runs to measure harm."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from explorer.evidence.harm.budget import BudgetSearch, Spared
from explorer.evidence.harm.decibels import has_signal, worst_snr
from explorer.evidence.harm.offer import Offer
from explorer.evidence.harm.patches import Patch
from explorer.evidence.harm.stages import StagedModel
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.trials import Ran, Trials
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import Runner, not_run_if_refused
from explorer.evidence.variants.fair import made_fair
from explorer.runtimes.runtime import Runtime, Unsupported
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile
from explorer.runtimes.worker import report

T = TypeVar("T")
_SPLITTING_SHARE = 0.5  # Of the time limit.


class Searched(NamedTuple, Generic[T]):
    answer: T
    harms: dict[int, float]  # Of the changes that were tried alone.
    spared: list[Spared]
    runs: int


@dataclass(frozen=True)
class HarmJob:
    original: ModelFile
    runtime: Runtime
    given: list[Feed]  # What these leave out is generated, alike in every job.
    promised: Collection[str]
    seconds: float

    def search(
        self, patches: Sequence[Patch], uncut: Collection[str], offer: Offer, ask: Callable[[BudgetSearch], T]
    ) -> Searched[T]:
        deadline = time.monotonic() + _SPLITTING_SHARE * self.seconds
        report("Running the original")
        with closing(StagedModel(self.original, patches, uncut, self.runtime)) as model:
            self._run_original(Trials.of_one(Flow(self.original), model.record, self.promised))
            search = BudgetSearch(model, offer, deadline)
            return Searched(ask(search), search.harms, search.spared, search.runs)

    def snr_of(self, result: ModelFile) -> float:
        """Of a whole model, as it would be exported."""
        report("Running the result")
        before, after = made_fair([Flow(self.original), Flow(result)])
        with closing(Runner(self.runtime, before.file()).or_reference("original")) as original:
            ran = self._run_original(Trials.of_one(before.flow, original, self.promised))
        with closing(Runner(self.runtime, after.file(), original.outputs)) as runner:
            if original.is_reference or isinstance(runner.refusal, Unsupported):
                runner.or_reference("result")
            with not_run_if_refused(f"{self.runtime.name} does not run the result"):
                return min(worst_snr(zip(wanted, runner(trial.feed), strict=True)) for trial, wanted in ran)

    def _run_original(self, trials: Trials) -> list[Ran]:
        ran = [trials.first(feed) for feed in self.given or [{}]]
        if not any(has_signal(outputs) for _, outputs in ran):
            raise NotRun("the original's outputs hold no finite number on these inputs; give others")
        return ran
