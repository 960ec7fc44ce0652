"""Which inner values the release of recipe version 2 found equal. This serves only reviews that began in it.

Their recipes name the changes that followed from this, so it must not be improved. It runs in the sandbox.
"""

from collections import defaultdict
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import onnx

from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.trials import Trials, shapes_of
from explorer.evidence.probes.runs import Versions
from explorer.evidence.probes.taps import TappedModel
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import Runner
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, TensorType, onnx_dtype
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile

_EQUAL = 1e-4  # Relative distance.
_SAMPLE = 512  # Elements by which equal values are looked up.
_REPAIRS = 4
_OUR_SUSPECTS, _THEIR_SUSPECTS = 6, 10

_Values = dict[str, Array]
_Equal = dict[str, list[str]]  # For values of the proposal, the original's that are equal to each.


def distances(models: Versions, pairs: dict[str, str]) -> dict[str, float]:
    """For some values of the original, how far the proposal's value of the given name is from each."""
    feed, ours = _run_original(models, list(pairs))
    theirs = _Whole(models.proposed, list(dict.fromkeys(pairs.values())), {}).run(feed)
    return {
        own: _distance(ours[own], theirs[other])
        for own, other in pairs.items()
        if own in ours and other in theirs
    }


def equal_values(models: Versions, our_names: list[str], their_names: list[str]) -> _Equal:
    """Where the proposal loses track, a value of the original is put in, if what follows is then equal."""
    feed, ours = _run_original(models, our_names)
    index = _Index(ours)
    forced: _Values = {}
    theirs = _Whole(models.proposed, their_names, {}).run(feed)
    equal = index.equal_to(theirs)

    def repaired() -> tuple[_Values, _Values, _Equal] | None:
        our_lost = _lost(models.original.skeleton, ours, {name for names in equal.values() for name in names})
        for other in _lost(models.proposed.skeleton, theirs, set(equal))[:_THEIR_SUSPECTS]:
            suspects = [own for own in our_lost if _form(ours[own]) == _form(theirs[other])][:_OUR_SUSPECTS]
            if not suspects:
                continue
            proposal = _Whole(models.proposed, their_names, forced | {other: theirs[other]})
            for own in sorted(suspects, key=lambda own: _distance(ours[own], theirs[other])):
                trying = forced | {other: ours[own]}
                with suppress(NotRun):
                    values = proposal.run(feed | trying)
                    now_equal = index.equal_to(values)
                    gained = (values[name] for name in now_equal if name not in equal)
                    if len(now_equal) > len(equal) + 1 and not all(_rearranges(v, ours[own]) for v in gained):
                        return trying, values, now_equal
        return None

    for _ in range(_REPAIRS):
        is_done = all(name in equal or name not in theirs for name in models.outputs.values())
        if is_done or not (repair := repaired()):
            break
        forced, theirs, equal = repair
    return equal


def _rearranges(value: Array, put_in: Array) -> bool:
    return np.array_equal(np.sort(value, axis=None), np.sort(put_in, axis=None))


def _lost(model: onnx.ModelProto, values: _Values, equal: set[str]) -> list[str]:
    """The float values from which no equal one is computed, those nearest to an equal one first."""
    leads_on = set(equal)
    for node in reversed(model.graph.node):
        if node.op_type not in ("Shape", "Size") and leads_on.intersection(node.output):
            leads_on.update(node.input)
    depths: dict[str, int] = {}
    for node in model.graph.node:
        depth = 1 + max((depths.get(name, 0) for name in node.input), default=0)
        for name in node.output:
            if name not in leads_on and name in values and _is_telling(values[name]):
                depths[name] = depth
    return sorted(depths, key=depths.__getitem__)


class _Index:
    """The original's values, to look equal ones up in."""

    def __init__(self, values: _Values) -> None:
        self._values = values
        self._names: dict[object, list[str]] = defaultdict(list)
        for name, value in values.items():
            if _is_telling(value):
                self._names[_form(value)].append(name)
        self._samples = {
            form: np.stack([_sample(values[name]) for name in names]) for form, names in self._names.items()
        }

    def equal_to(self, values: _Values) -> _Equal:
        equal = {}
        for name, value in values.items():
            if (names := self._names.get(_form(value))) and _is_telling(value):
                sample = _sample(value)
                apart = np.linalg.norm(self._samples[_form(value)] - sample, axis=1)
                close = (names[i] for i in np.flatnonzero(apart <= 10 * _EQUAL * np.linalg.norm(sample)))
                if same := [own for own in close if _distance(self._values[own], value) < _EQUAL]:
                    equal[name] = same
        return equal


class _Whole:
    """A model that gives these values whole, and takes values like the `forced` ones as inputs."""

    def __init__(self, file: ModelFile, names: list[str], forced: _Values) -> None:
        tapped = TappedModel(file.skeleton)
        tapped.force({name: TensorType(onnx_dtype(v.dtype), v.shape) for name, v in forced.items()})
        model = tapped.finished()
        declared = set(protos.output_names(model.graph))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
        self.runner = Runner(ONNX_RUNTIME, file.variant(model), names)
        if self.runner.refusal:
            raise NotRun(str(self.runner.refusal))

    def run(self, feed: Feed) -> _Values:
        try:
            results: list[Any] = self.runner(feed)
        except Refused as error:
            raise NotRun(str(error)) from None
        if self.runner.is_reference:
            raise NotRun("ONNX Runtime cannot hand over all of the values")
        named = zip(self.runner.outputs, results, strict=True)
        return {name: v for name, v in named if isinstance(v, np.ndarray) and v.dtype.kind in "fiub"}


def _run_original(models: Versions, names: list[str]) -> tuple[Feed, _Values]:
    """Also gives the feed, as the proposal takes it. The second trial is a padded one, if there is a mask."""
    file = models.original
    runner = _Whole(file, list(protos.output_names(file.skeleton.graph)), {}).runner
    feeds = [trial.feed for trial, _ in islice(Trials.of_one(Flow(file), runner).in_each_size({}), 2)]
    feed = feeds[-1] if shapes_of(feeds[-1]) == shapes_of(feeds[0]) else feeds[0]
    theirs = {models.inputs[name]: value for name, value in feed.items() if name in models.inputs}
    return theirs, _Whole(file, names, {}).run(feed)


def _is_telling(value: Array) -> bool:
    """Sizes, masks and fills are equal to many others by chance."""
    sample = _sample(value)
    is_varied = len(np.unique(sample)) > min(2, value.size - 1)
    return value.dtype.kind == "f" and is_varied and value.size > 0 and bool(np.abs(sample).max() < 1e30)


def _form(value: Array) -> object:
    return value.dtype, value.shape


def _sample(value: Array) -> Array:
    return value.ravel()[:: (value.size // _SAMPLE) | 1].astype(float)


def _distance(first: Array, second: Array) -> float:
    if _form(first) != _form(second):
        return np.inf
    with np.errstate(all="ignore"):
        gaps = np.where(first == second, 0, first.astype(float) - second.astype(float))
        apart = np.linalg.norm(gaps.ravel())
        size = np.linalg.norm(np.nan_to_num(first.astype(float), posinf=0, neginf=0).ravel())
    if apart == 0:
        return 0.0
    return float(np.nan_to_num(apart / size, nan=np.inf)) if size else np.inf
