"""All the evidence of one review. Every view reads it here, so that none can tell another story."""

from __future__ import annotations

import os
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from hashlib import blake2b
from operator import attrgetter
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import onnx

from explorer.errors import count
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs.given import Feed, Inputs, read
from explorer.evidence.tolerance import Tolerance
from explorer.graph.graph import Graph
from explorer.paths import user_path
from explorer.review.index.match import Match

if TYPE_CHECKING:
    from explorer.changes.patching import Patching
    from explorer.changes.proposal import Proposal
    from explorer.evidence.probes.recorder import Recorder
    from explorer.evidence.tracing.trace import ErrorTrace

_RECORDERS = 2  # Each keeps a copy of the weights on disk.
_GRAVEST_FIRST = list(Verdict)


@dataclass(frozen=True)
class GivenInputs:
    """The user's inputs, read and checked. Without feeds, inputs are generated."""

    feeds: list[Feed] = field(compare=False)
    digest: str
    path: Path | None = None

    @classmethod
    def read(cls, inputs: Inputs, model: onnx.ModelProto) -> GivenInputs:
        feeds = read(inputs, model)
        digest = blake2b(digest_size=8)
        for name, value in (item for feed in feeds for item in sorted(feed.items())):
            is_numbers = isinstance(value, np.ndarray) and value.dtype.kind != "O"
            digest.update(ascii((name, value.shape if is_numbers else None)).encode())
            digest.update(value.tobytes() if is_numbers else pickle.dumps(value))
        path = user_path(inputs).absolute() if isinstance(inputs, str | os.PathLike) else None
        return cls(feeds, digest.hexdigest(), path)

    @property
    def label(self) -> str:
        """Completes "On …"."""
        if self.path:
            return f"the inputs in {self.path.name}"
        return "your inputs" if self.feeds else "generated inputs"


GENERATED = GivenInputs([], "")


class Terms(NamedTuple):
    """How a verdict was reached. A verdict on other terms never replaces it."""

    inputs: str  # Their digest.
    runtime: str
    tolerance: Tolerance


class Record(NamedTuple):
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


class Evidence:
    """The results of comparisons: for each subject, the latest on each of the terms.

    A subject is a match, or the whole model after some decisions. `terms` gives those of the review as it is now.
    """

    def __init__(self, terms: Callable[[], Terms]) -> None:
        self._terms = terms
        self._results: dict[Hashable, dict[Terms, Record]] = {}
        self._recorders: dict[tuple[Graph, str], Recorder] = {}
        self._lock = Lock()
        # For each proposal, by the inputs' digest.
        self.traces: WeakKeyDictionary[Proposal, dict[str, ErrorTrace]] = WeakKeyDictionary()
        self.harms: dict[Hashable, float] = {}  # In decibels, for each change `alone`.
        self.patching: Patching | None = None  # Of the latest proposal. It keeps the weights on disk.
        self.patching_lock = Lock()  # Held while that is written to.
        self.verdicts_kept = 0  # So far. What was worked out from them holds until this grows.
        self.has_differences = False  # Until then, nobody need look through thousands of matches for one.

    def results(self, subject: Hashable) -> list[Record]:
        """On any terms. Those that differ come first."""
        results = list(self._results.get(subject, {}).values())
        return sorted(results, key=lambda each: _GRAVEST_FIRST.index(each.comparison.verdict))

    def gravest(self, subject: Hashable) -> Comparison | None:
        """The verdict on the review's terms. Where its inputs are generated, one on the user's may refute that."""
        if subject not in self._results:
            return None
        results, now = dict(self._results[subject]), self._terms()
        for terms, (_, comparison) in results.items() if now.inputs == GENERATED.digest else ():
            if comparison.verdict is Verdict.DIFFERS and terms._replace(inputs=now.inputs) == now:
                return comparison
        return results[now].comparison if now in results else None

    def tally(self, matches: Collection[Match]) -> Tally:
        gravest = map(self.gravest, filter(self._results.__contains__, map(attrgetter("subject"), matches)))
        verdicts = Counter(result.verdict for result in gravest if result)
        return Tally(verdicts, len(matches) - verdicts.total())

    def keep(self, subject: Hashable, given: GivenInputs, result: Comparison) -> Comparison:
        results = self._results.setdefault(subject, {})
        terms = Terms(given.digest, result.runtime, result.tolerance)
        if result.verdict is Verdict.DIFFERS:
            self.has_differences = True
        if result.verdict is not Verdict.NOT_RUN or terms not in results:  # A timeout refutes nothing.
            results[terms] = Record(given.label, result)
            self.verdicts_kept += 1
        return result

    def recorder(self, graph: Graph, given: GivenInputs) -> Recorder:
        """Of the values that this graph's sites get on these inputs."""
        from explorer.evidence.probes.recorder import Recorder  # Slow to import.

        with self._lock:
            key = graph, given.digest
            recorder = self._recorders.pop(key, None)
            if recorder is None:
                recorder = Recorder(graph, given.feeds)
            self._recorders[key] = recorder
            if len(self._recorders) > _RECORDERS:
                del self._recorders[next(iter(self._recorders))]
            return recorder
