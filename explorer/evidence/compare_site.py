"""Handing a site to the sandbox, with the nodes around it where the verdict needs them."""

from dataclasses import replace

from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.schedule import Reach
from explorer.evidence.probes.recorder import Recorder
from explorer.evidence.site_models import SiteModels
from explorer.evidence.tolerance import Tolerance
from explorer.evidence.verdict.remarks import NEVER_REACHED, ON_WHAT_COULD_ARRIVE
from explorer.evidence.verdict.site_job import SiteJob, SitePair
from explorer.runtimes.runtime import Runtime
from explorer.runtimes.sandbox import SANDBOX, NotRun

_GROSS_DB = 30


def compare_site(
    models: SiteModels,
    recorder: Recorder,
    tolerance: Tolerance,
    seconds: float,
    *,
    runtime: Runtime,
    is_timed: bool,
) -> Comparison:
    """Raises `NotRun` if the sandbox gives no answer, or the model does not run on the user's inputs."""

    def run(site: SitePair, wider: SitePair | None = None, *, is_timed: bool) -> Comparison:
        recording, notes = None, []
        try:
            if site.border:
                needed = list(dict.fromkeys([*site.border, *(wider.border if wider else ())]))
                recording = recorder.recording_of(needed, models.values_for_other_sites(), seconds)
        except NotRun as reason:
            if recorder.given:
                raise NotRun(f"the model did not run on your inputs: {reason}") from None
            notes.append(f"Not run in its place, since {reason}.")
        if site.reach is Reach.IN_PLACE and models.first.scope.may_run_often:
            notes.append("It was run on the values of one turn or call only; compare the whole model too.")
        job = SiteJob(site, wider, recording, bool(recorder.given), runtime, tolerance, is_timed)
        result = SANDBOX.run(job.run, seconds)
        return replace(result, notes=(*result.notes, *notes), runtime=runtime.name, tolerance=tolerance)

    result = run(models.site, models.wider, is_timed=is_timed)
    if _may_be_made_good(result, models) and (behind := models.with_readers()):
        further = run(behind, is_timed=is_timed)
        if further.verdict is Verdict.AGREES:
            note = f"By itself it can give {result.output} other values, but with the nodes around it, it agrees."
            return replace(further, notes=(note, *further.notes))
        # Only these inputs lead into the subgraph.
        if further.verdict is Verdict.DIFFERS and models.first.scope.owner:
            return replace(further, reason=f"with the nodes around it, {further.reason}")
    elif _may_be_amplified(result, models) and (behind := models.with_readers()):
        further = run(behind, is_timed=False)
        if further.verdict is Verdict.DIFFERS:
            return replace(further, reason=f"with the nodes around it, {further.reason}")
    return result


def _may_be_made_good(result: Comparison, models: SiteModels) -> bool:
    """An optimiser may keep a value's name and change its meaning, where its readers do not mind.

    That shows at once, and is no small error. A rarer or slighter difference is a fault, even if what follows hides
    it. In a subgraph, though, a rare one may rest on values that no turn gets.
    """
    if result.verdict is not Verdict.DIFFERS or result.output is None:
        return False
    if not set(result.notes).isdisjoint(ON_WHAT_COULD_ARRIVE.values()):
        return models.first.scope.owner is not None
    is_reached = NEVER_REACHED not in result.notes
    return is_reached and (result.snr_db is None or result.snr_db < _GROSS_DB)


def _may_be_amplified(result: Comparison, models: SiteModels) -> bool:
    """An epsilon is within any tolerance where it is added, and matters to the division that follows.

    A subgraph's values were recorded in one turn only.
    """
    if result.verdict is Verdict.DIFFERS or result.tolerance != Tolerance():
        return False
    is_worth_a_run = models.alters_an_epsilon or models.site.reach is Reach.INPUTS
    return models.first.scope.owner is not None or (bool(result.largest_error) and is_worth_a_run)
