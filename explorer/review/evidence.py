"""All the evidence of one review. Every view reads it here, so that none can tell another story."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import onnx

from explorer.errors import count
from explorer.evidence.compare import compare_site
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed, Inputs, read
from explorer.evidence.inputs.schedule import Reach
from explorer.evidence.probes.recorder import Recorder
from explorer.evidence.site_models import SiteModels
from explorer.evidence.tolerance import Tolerance
from explorer.graph.graph import Graph
from explorer.graph.inference.shapes import with_input_shapes
from explorer.review.index.match import Match, Subject
from explorer.rulebook.proposer import Proposer
from explorer.runtimes.sandbox import NotRun

_RECORDERS = 2  # Each keeps a copy of the weights on disk.
_GRAVEST_FIRST = list(Verdict)
_GENERATED = ""  # The key of inputs that the user did not give.


@dataclass(frozen=True)
class GivenInputs:
    """The user's inputs, read and checked. Without feeds, inputs are generated."""

    feeds: list[Feed]
    label: str
    key: str

    @classmethod
    def read(cls, inputs: Inputs | None, graph: Graph) -> GivenInputs:
        if inputs is None:
            return cls([], _label(None), _GENERATED)
        feeds = read(inputs, _with_given_shapes(graph))
        return cls(feeds, _label(inputs), blake2b(pickle.dumps(feeds)).hexdigest())


def _label(inputs: Inputs | None) -> str:
    if inputs is None:
        return "generated inputs"
    return f"the inputs in {Path(inputs).name}" if isinstance(inputs, str | Path) else "your inputs"


class Result(NamedTuple):
    """A comparison, and the inputs that it was made on."""

    inputs: str  # Completes "On …".
    comparison: Comparison


class Tally(NamedTuple):
    """How some matches have fared."""

    verdicts: Counter[Verdict]
    pending: int  # Not tried yet.

    def __str__(self) -> str:
        agree, differ, not_run = (
            self.verdicts[v] for v in (Verdict.AGREES, Verdict.DIFFERS, Verdict.NOT_RUN)
        )
        parts = [
            count(differ, "differs", "differ") if differ else "",
            count(agree, "agrees", "agree") if agree else "",
            f"{not_run:,} could not be run" if not_run else "",
            f"{self.pending:,} not run yet" if self.pending else "",
        ]
        return ", ".join(filter(None, parts))


def _with_given_shapes(graph: Graph) -> onnx.ModelProto:
    return with_input_shapes(graph.skeleton, graph.shapes.input_shapes)


class Evidence:
    """Runs comparisons and keeps their results: for each subject, the latest on each set of inputs.

    A subject is a match, or the whole model after some decisions.
    """

    def __init__(self) -> None:
        self._results: dict[Hashable, dict[str, Result]] = {}
        self._recorders: dict[tuple[Graph, str], Recorder] = {}
        self._lock = Lock()
        self.has_differences = False  # Until then, nobody need look through thousands of matches for one.

    def results(self, subject: Hashable) -> list[Result]:
        """Those that differ come first."""
        results = list(self._results.get(subject, {}).values())
        return sorted(results, key=lambda each: _GRAVEST_FIRST.index(each.comparison.verdict))

    def gravest(self, subject: Hashable) -> Comparison | None:
        results = self.results(subject) if subject in self._results else None
        return results[0].comparison if results else None

    def tally(self, matches: Collection[Match]) -> Tally:
        gravest = [self.gravest(match.subject) for match in matches if match.subject in self._results]
        verdicts = Counter(result.verdict for result in gravest if result)
        return Tally(verdicts, len(matches) - verdicts.total())

    def keep(self, subject: Hashable, given: GivenInputs, result: Comparison) -> Comparison:
        results = self._results.setdefault(subject, {})
        if result.verdict is Verdict.DIFFERS:
            self.has_differences = True
        if result.verdict is not Verdict.NOT_RUN or given.key not in results:  # A timeout refutes nothing.
            results[given.key] = Result(given.label, result)
        return result

    def forget(self, is_meant: Callable[[Proposer], bool], inputs: Inputs | None) -> None:
        """Drop what some proposers' matches gave on these inputs."""
        for subject, results in list(self._results.items()):
            if isinstance(subject, Subject) and is_meant(subject.proposer):
                self._results[subject] = {
                    key: each for key, each in results.items() if each.inputs != _label(inputs)
                }

    def compare_site(
        self, models: SiteModels, given: GivenInputs, tolerance: Tolerance, seconds: float, *, is_timed: bool
    ) -> Comparison:
        recording, notes = None, []
        needed = list(dict.fromkeys([*models.site.border, *(models.wider.border if models.wider else ())]))
        try:
            if models.site.border:
                recorder = self._recorder(models.first.scope.graph, given)
                recording = recorder.recording_of(needed, models.values_for_other_sites(), seconds)
        except NotRun as reason:
            if given.feeds:
                return Comparison(Verdict.NOT_RUN, f"the model did not run on {given.label}: {reason}")
            notes.append(f"Not run in its place, since {reason}.")
        if models.site.reach is Reach.IN_PLACE and models.first.scope.may_run_often:
            notes.append("It was run on the values of one turn or call only; compare the whole model too.")
        result = compare_site(models.site, models.wider, recording, tolerance, seconds, is_timed=is_timed)
        return replace(result, notes=(*result.notes, *notes))

    def _recorder(self, graph: Graph, given: GivenInputs) -> Recorder:
        with self._lock:
            key = graph, given.key
            recorder = self._recorders.pop(key, None)
            if recorder is None:
                recorder = Recorder(_with_given_shapes(graph), graph.weights, given.feeds)
            self._recorders[key] = recorder
            if len(self._recorders) > _RECORDERS:
                del self._recorders[next(iter(self._recorders))]
            return recorder
