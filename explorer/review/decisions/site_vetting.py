"""Running one site of each form in the target's runtime. The answer serves all sites of that form, in any model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING
from zlib import crc32

from explorer.errors import ExplorerError, brief, count
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.tolerance import Tolerance
from explorer.graph.graph import Graph
from explorer.review.index.match import Match
from explorer.review.index.match_index import MatchIndex
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets.forms import form_in_place, form_of
from explorer.rulebook.targets.runtime_target import RuntimeTarget, complaint_in
from explorer.rulebook.targets.target import Target
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.remembered import remembered_of
from explorer.runtimes.runtime import Runtime
from explorer.runtimes.sandbox import SANDBOX, NotRun

if TYPE_CHECKING:
    from explorer.evidence.probes.recorder import Recorder

SECONDS = 60.0
_MOST_SILENCES = 2  # In one model. After that the runtime is at fault, and not some rewrite.


def vet(match: Match, target: Target | None, *, judges_the_rule: bool = True) -> str:
    """Why the target now blocks the match; empty if it does not.

    Without `judges_the_rule`, a match that differs in the plain run too is left to whoever has accepted it.
    """
    if not isinstance(target, RuntimeTarget):
        return ""
    if complaint := target.complaint(match.proposer, match.assessment):
        return complaint
    graph = match.site.root.scope.graph
    if target.needs_lowering(graph):  # The runtime would load no site yet.
        return ""
    remembered, form = remembered_of(target.runtime), form_in_place(match.assessment)
    if remembered.complaint(match.rule, form) is not None:
        return ""
    only_here = f"{form} in {graph.table(_fingerprint)}"
    if remembered.complaint(match.rule, only_here) is not None:
        return ""
    try:
        result, is_a_change = _run(match, target.runtime)
    except NotRun as silence:  # A busy machine may be the cause, so this is not remembered.
        return _blame_for_silence(match, target, str(silence))
    complaint = brief(result.reason, 400)
    # The runtime runs neither side of a way out whose result needs another.
    is_on_the_way = result.verdict is Verdict.NOT_RUN and any(map(target.in_the_way, match.site.nodes))
    if result.verdict is Verdict.AGREES or (result.only_in_runtime and not is_on_the_way):
        complaint = complaint and f"{complaint}, at the first such site that was run"  # In any model.
        remembered.keep(match.rule, form, complaint)
        return complaint
    if result.verdict is Verdict.NOT_RUN or is_a_change:
        # It shows nothing of the runtime, but another model may.
        remembered.keep(match.rule, only_here, "")
    elif judges_the_rule:
        target.blame(graph, (match.proposer, form_of(match.assessment)), f"when it is run, {complaint}")
        return complaint
    return ""


def block_those_like(match: Match, index: MatchIndex) -> list[Match]:
    """After `vet` has had a complaint. Returns the matches that are new, such as those that had given way."""
    undecided = [
        each for state in (State.READY, State.WAITING) for each in index.among([match.proposer], state)
    ]
    return index.refresh([(each.proposer, each.site.root) for each in undecided])


def vet_all(matches: Iterable[Match], index: MatchIndex) -> None:
    """So that those which "accept all" would not take are listed as blocked."""
    queue = list(matches) if isinstance(index.catalog.target, RuntimeTarget) else []
    for match in queue:  # The list grows.
        is_open = (
            index.is_current(match) and match.state is not State.BLOCKED and match.assessment.replacement
        )
        if is_open and vet(match, index.catalog.target):
            queue += block_those_like(match, index)


def notes_on_what_failed(proposers: Iterable[Proposer], index: MatchIndex) -> list[str]:
    """A sentence for each of these that has matches which a run has blocked, with the first complaint."""
    notes = []
    for proposer in proposers if isinstance(index.catalog.target, RuntimeTarget) else ():
        blocked = index.by_state(State.BLOCKED, proposer)
        if complaints := list(filter(None, (complaint_in(match.assessment) for match in blocked))):
            notes.append(
                f"Left {count(len(complaints), 'match', 'matches')} of {proposer.name}: {complaints[0]}."
            )
    return notes


def _run(match: Match, runtime: Runtime) -> tuple[Comparison, bool]:
    """As for its evidence. Also tells whether it is a proposal's change, which may be meant to differ."""
    from explorer.evidence.compare_site import compare_site  # Slow to import.
    from explorer.evidence.verdict.site_job import SiteJob

    try:
        models = match.site_models()
    except NotRun as reason:
        return Comparison(Verdict.NOT_RUN, str(reason)), False
    if runtime is ONNX_RUNTIME:  # It is so seldom wrong that a first look spares a run of the whole model.
        look = SiteJob(
            models.site, models.wider, None, False, runtime, Tolerance(), is_timed=False, only_optimiser=True
        )
        if (result := SANDBOX.run(look.run, SECONDS)).verdict is Verdict.AGREES:
            return result, models.is_a_change
    recorder = models.first.scope.graph.table(_recorder)
    result = compare_site(models, recorder, Tolerance(), SECONDS, runtime=runtime, is_timed=False)
    return result, models.is_a_change


def _blame_for_silence(match: Match, target: RuntimeTarget, silence: str) -> str:
    graph = match.site.root.scope.graph
    (silences := graph.table(_silences)).append(silence)
    if len(silences) >= _MOST_SILENCES:
        raise ExplorerError(
            f"{target.title} cannot be used on this model: {silence}, on {match.rule} at {match.place} "
            "and once before; nothing was changed, so mend that runtime or choose another target."
        )
    complaint = f"when it is run in {target.title}, {silence}"
    target.blame(graph, (match.proposer, form_of(match.assessment)), complaint)
    return complaint


def _silences(graph: Graph) -> list[str]:
    return []


def _recorder(graph: Graph) -> Recorder:
    from explorer.evidence.probes.recorder import Recorder

    return Recorder(graph, [])


def _fingerprint(graph: Graph) -> str:
    return f"{crc32(graph.skeleton.SerializeToString()):08x} {graph.inferences.input_shapes}"
