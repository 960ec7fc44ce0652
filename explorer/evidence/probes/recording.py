"""Running a whole model once for each input, and keeping inner values, so that sites can be run in their place."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from explorer.errors import brief
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Trial
from explorer.evidence.inputs.trials import Trials
from explorer.evidence.probes.taps import UNREACHED_SHAPE, Tap, TappedModel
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
    file: Path  # Arrays in numpy's format, one after the other.
    offsets: dict[Tap, int]  # Where each starts.


@dataclass(frozen=True)
class Recording:
    """Values of a model, in one file for each input that it ran on."""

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
                    feed[tap.name] = _as_input(np.load(file))
            if all(value.shape != UNREACHED_SHAPE for value in feed.values()):
                about = f"the values that {take.trial.about} give here"
                found.append(Trial(feed, take.trial.kind, about, is_in_place=True))
        return found

    def only(self, taps: Sequence[Tap]) -> "Recording":
        """The part that one site needs, which is far quicker to send to the sandbox."""
        takes = [take._replace(offsets={tap: take.offsets[tap] for tap in taps}) for take in self.takes]
        return Recording(frozenset(taps), takes, self.notes)

    def delete(self) -> None:
        for take in self.takes:
            take.file.unlink(missing_ok=True)


def record(
    model: ModelFile, given: list[Feed], needed: list[Tap], wished: list[Tap], stem: Path
) -> Recording:
    """Keep the `needed` values, and as many of the `wished` ones as fit. This runs in the sandbox.

    Sizes may depend on the data, so a first pass measures them. It also finds inputs on which the model runs.
    """
    taps = [*needed, *wished]
    with _tapped(model, taps, shape_only=True) as measure:
        trials = Trials([model.skeleton], measure, is_site=False)
        runs = [ran for feed in given or [{}] for ran in trials.in_each_size(feed)]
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
    with _tapped(model, kept, shape_only=False) as run:
        for i, (trial, _) in enumerate(runs):
            path = stem.with_name(f"{stem.name}-{i}")
            try:
                takes.append(Take(trial._replace(feed={}), path, _store(path, kept, run(trial.feed))))
            except (Refused, OSError) as error:
                raise NotRun(f"its values cannot be recorded ({brief(error)})") from None
    return Recording(frozenset(kept), takes, list(dict.fromkeys(trials.notes)))


def _store(path: Path, taps: list[Tap], values: list[Any]) -> dict[Tap, int]:
    offsets = {}
    with path.open("wb") as file:
        for tap, value in zip(taps, values, strict=True):
            offsets[tap] = file.tell()
            np.save(file, _as_stored(value))
    return offsets


def _tapped(model: ModelFile, taps: list[Tap], *, shape_only: bool) -> closing[Runner]:
    tapped = TappedModel(model.skeleton)
    outputs = [tapped.add(tap, shape_only=shape_only) for tap in taps]
    return closing(
        Runner(ONNX_RUNTIME, model.variant(tapped.finished()), outputs).or_reference("whole model")
    )


def _bytes(tap: Tap, shape: Any) -> int:
    if shape.shape == UNREACHED_SHAPE:
        return 0
    return math.prod(shape.tolist()) * (numpy_dtype(tap.dtype).itemsize if tap.dtype else 8)


def _as_stored(value: Any) -> Any:
    """numpy's format holds strings only in an array of their own kind."""
    return value.astype(str) if value.dtype.kind == "O" else value


def _as_input(value: Any) -> Any:
    return value.astype(object) if value.dtype.kind == "U" else value
