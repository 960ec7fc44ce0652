"""Asking the sandbox for the values inside a model, as seldom as possible."""

from collections.abc import Iterable
from functools import partial
from itertools import count, islice
from threading import Lock

from explorer.evidence.inputs.given import Feed
from explorer.evidence.probes.recording import Recording, TooLarge, record
from explorer.evidence.probes.taps import Tap
from explorer.graph.graph import Graph
from explorer.graph.inference.input_shapes import with_input_shapes
from explorer.runtimes.sandbox import SANDBOX, NotRun
from explorer.runtimes.scratch import ModelFile, Scratch

MAX_WEIGHTS = 8 * 2**30  # Bytes. The sandbox reads a copy of them.
_KEPT = 4  # Recordings, on disk.
_MOST_WISHED = 5000


class Recorder:
    """The recordings of one model, on one set of the user's inputs or on generated ones."""

    def __init__(self, graph: Graph, given: list[Feed]) -> None:
        self.given = given
        self._skeleton = with_input_shapes(graph.skeleton, graph.inferences.input_shapes)
        self._weights = graph.weights
        self._promised = list(graph.inferences.input_shapes)
        self._scratch = Scratch()
        self._file: ModelFile | None = None
        self._recordings: list[Recording] = []
        self._numbers = count()
        self._failures: dict[object, tuple[float, str]] = {}  # With the time that was allowed.
        self._lock = Lock()

    def recording_of(self, needed: list[Tap], wished: Iterable[Tap], seconds: float) -> Recording:
        """A recording with the `needed` values. If the model has to run, it also keeps `wished` ones for later."""
        with self._lock:
            for recording in self._recordings:
                if recording.taps.issuperset(needed):
                    return recording.only(needed)
            # A failure such as a hang would recur for every site in the same graph, so it is remembered by graph.
            # A value of unknown type may itself be the cause, as a sequence is, and is remembered by itself.
            places = frozenset(tap.place if tap.dtype else tap for tap in needed)
            allowed, reason = self._failures.get(places, (0, ""))
            if seconds <= allowed:
                raise NotRun(reason)
            others = list(islice((tap for tap in wished if tap not in needed), _MOST_WISHED))
            try:
                recording = self._record(needed, others, seconds)
            except TooLarge:
                raise
            except NotRun as failure:
                self._failures[places] = seconds, str(failure)
                raise
            self._recordings.append(recording)
            if len(self._recordings) > _KEPT:
                self._recordings.pop(0).delete()
            return recording.only(needed)

    def _record(self, needed: list[Tap], wished: list[Tap], seconds: float) -> Recording:
        if self._file is None:
            self._file = self._write_model()
        stem = self._scratch.folder / f"recording{next(self._numbers)}"
        return SANDBOX.run(
            partial(record, self._file, self.given, self._promised, needed, wished, stem), seconds
        )

    def _write_model(self) -> ModelFile:
        if self._weights.size_of(self._skeleton) > MAX_WEIGHTS:
            raise NotRun(f"the model's weights take more than {MAX_WEIGHTS >> 30} GB")
        return self._scratch.write(self._skeleton, self._weights)
