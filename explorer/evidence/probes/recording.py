"""Running a whole model once for each input, and keeping inner values, so that sites can be run in their place."""

import math
import pickle
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from explorer.errors import brief
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Trial
from explorer.evidence.inputs.trials import Ran, Trials
from explorer.evidence.probes.taps import UNREACHED_SHAPE, Tap, TappedModel
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import Runner
from explorer.graph.proto.types import numpy_dtype
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile

MAX_BYTES = 512 * 2**20  # Of the values that one recording keeps, over all its inputs.
_SMALL_BYTES = 2**15


class TooLarge(NotRun):
    """The values of one site exceed the limit. Those of the next may not."""


class Take(NamedTuple):
    """One run of the model."""

    trial: Trial  # Without its inputs.
    file: Path  # Pickled arrays, one after the other.
    offsets: dict[Tap, int]  # Where each starts.


@dataclass(frozen=True)
class Recording:
    """Values of a model, in one file for each input that it ran on."""

    model: Path
    promised: Collection[str]  # The inputs whose shapes the user gave.
    taps: frozenset[Tap]
    takes: list[Take]
    notes: list[str]

    def trials(self, taps: Sequence[Tap]) -> list[Trial]:
        """One for each run that reached all of these values."""
        found = []
        for take in self.takes:
            feed = {}
            with take.file.open("rb") as file:
                for tap in taps:
                    file.seek(take.offsets[tap])
                    feed[tap.name] = pickle.load(file)
            found += _in_place(take.trial, feed)
        return found

    def only(self, taps: Sequence[Tap]) -> "Recording":
        """The part that one site needs, which is far quicker to send to the sandbox."""
        takes = [take._replace(offsets={tap: take.offsets[tap] for tap in taps}) for take in self.takes]
        return replace(self, taps=frozenset(taps), takes=takes)

    def delete(self) -> None:
        for take in self.takes:
            take.file.unlink(missing_ok=True)


def record(
    model: ModelFile,
    given: list[Feed],
    promised: Collection[str],
    needed: list[Tap],
    wished: list[Tap],
    stem: Path,
) -> Recording:
    """Keep the `needed` values, and as many of the `wished` ones as fit. This runs in the sandbox.

    Sizes may depend on the data, so a first pass measures them. It also finds inputs on which the model runs.
    """
    taps = [*needed, *wished]
    with closing(_tapped(model, taps, shape_only=True)) as measure:
        trials, runs = Trials.of_one(Flow(model), measure, promised), list[Ran]()
        for feed in given or [{}]:
            runs += trials.in_each_size(feed)
            runs += trials.in_odd_sizes()
    sizes = [sum(_bytes(tap, shapes[i]) for _, shapes in runs) for i, tap in enumerate(taps)]
    room = MAX_BYTES - sum(sizes[: len(needed)])
    if room < 0:
        raise TooLarge(f"the values here take more than the limit of {MAX_BYTES >> 20} MB")
    kept = list(needed)
    # Small values cost little, and a site often reads some that were made far from it.
    candidates = zip(wished, sizes[len(needed) :], strict=True)
    for tap, size in sorted(candidates, key=lambda candidate: candidate[1] > _SMALL_BYTES):
        if size <= room:
            kept.append(tap)
            room -= size
    takes = []
    with closing(_tapped(model, kept, shape_only=False)) as run:
        for i, (trial, _) in enumerate(runs):
            path = stem.with_name(f"{stem.name}-{i}")
            try:
                takes.append(Take(trial._replace(feed={}), path, _store(path, kept, run(trial.feed))))
            except (Refused, OSError) as error:
                raise NotRun(f"its values cannot be recorded ({brief(error)})") from None
    return Recording(model.path, promised, frozenset(kept), takes, list(dict.fromkeys(trials.notes)))


class WholeOriginal:
    """The model around a site, for what its recording cannot tell. It is loaded when it is first asked."""

    def __init__(self, recording: Recording, border: list[Tap]) -> None:
        self._path = recording.model
        self._border = border
        self._runner: Runner | None = None

    def takes(self, feed: Feed) -> bool:
        """Whether it runs on these values of some of its inputs."""
        try:
            self._trials.first(feed)
        except NotRun:
            return False
        return True

    def trials_at(self, lengths: Collection[int]) -> Iterator[Trial]:
        """The values at the site's border, on inputs of these lengths."""
        with suppress(NotRun):
            self._trials.first({})
            for trial, values in self._trials.at_lengths(lengths):
                yield from _in_place(
                    trial, {tap.name: v for tap, v in zip(self._border, values, strict=True)}
                )

    def close(self) -> None:
        if self._runner:
            self._runner.close()

    @cached_property
    def _trials(self) -> Trials:
        model = ModelFile(self._path, onnx.load(self._path, load_external_data=False))
        self._runner = _tapped(model, self._border, shape_only=False)
        return Trials.of_one(Flow(model), self._runner)


def _in_place(trial: Trial, feed: Feed) -> list[Trial]:
    """None if the run has not reached all of these values."""
    if any(value.shape == UNREACHED_SHAPE for value in feed.values()):
        return []
    return [Trial(feed, trial.kind, f"the values that {trial.about} give here", is_in_place=True)]


def _store(path: Path, taps: list[Tap], values: list[Any]) -> dict[Tap, int]:
    offsets = {}
    with path.open("wb") as file:
        for tap, value in zip(taps, values, strict=True):
            offsets[tap] = file.tell()
            pickle.dump(value, file)  # numpy's own format holds neither bfloat16 nor Python's strings.
    return offsets


def _tapped(model: ModelFile, taps: list[Tap], *, shape_only: bool) -> Runner:
    tapped = TappedModel(model.skeleton)
    outputs = [tapped.add(tap, shape_only=shape_only) for tap in taps]
    return Runner(ONNX_RUNTIME, model.variant(tapped.finished()), outputs).or_reference("whole model")


def _bytes(tap: Tap, shape: Any) -> int:
    if shape.shape == UNREACHED_SHAPE:
        return 0
    return math.prod(shape.tolist()) * (numpy_dtype(tap.dtype).itemsize if tap.dtype else 8)
