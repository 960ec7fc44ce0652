"""Running two versions of a model on one input, in the sandbox, to see which inner values are equal.

All of a model's values together may take many times as much memory as its weights, so only a sample of each is kept.
"""

import math
from collections import defaultdict
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.trials import Trials, shapes_of
from explorer.evidence.probes.taps import Tap, TappedModel, sample_of
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import Runner
from explorer.graph.inference.inferred import Place
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, TensorType, onnx_dtype
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile

_EQUAL = 1e-4  # Relative distance.
_GLANCE = 512  # Elements of a sample by which equal ones are looked up.
_REPAIRS = 4
_OUR_SUSPECTS, _THEIR_SUSPECTS = 6, 10


class _Sample(NamedTuple):
    shape: tuple[int, ...]  # Of the whole value.
    elements: Array


_Samples = dict[str, _Sample]


class Versions(NamedTuple):
    """An original ("ours") and a proposal ("theirs"), as the sandbox gets them."""

    original: ModelFile
    proposed: ModelFile
    our_names: list[str]  # The values to look at, in graph order.
    their_names: list[str]
    inputs: dict[str, str]  # What the proposal calls each of the original's.
    outputs: dict[str, str]


def distances(models: Versions, pairs: dict[str, str]) -> dict[str, float]:
    """For some values of the original, how far the proposal's value of the given name is from each."""
    our_names, their_names = set(models.our_names), set(models.their_names)
    pairs = {own: other for own, other in pairs.items() if own in our_names and other in their_names}
    feed = _feed(models)
    ours = _Sampling(models.original, list(pairs)).run(feed)
    theirs = _Sampling(models.proposed, list(dict.fromkeys(pairs.values()))).run(_for_proposal(feed, models))
    return {
        own: _distance(ours[own], theirs[other])
        for own, other in pairs.items()
        if own in ours and other in theirs
    }


def equal_values(models: Versions) -> dict[str, list[str]]:
    """For each float value of the proposal, the original's values that are equal to it.

    After a wrong or lossy change nothing is equal any more. So the proposal runs again with the original's value put
    in at such a place. If what follows is then equal, those two values stand for each other too.
    """
    feed = _feed(models)
    ours = _Sampling(models.original, models.our_names).run(feed)
    index = _Index(ours)
    forced: Feed = {}
    theirs = _Sampling(models.proposed, models.their_names).run(_for_proposal(feed, models))
    equal = index.equal_to(theirs)
    for _ in range(_REPAIRS):
        if all(name in equal or name not in theirs for name in models.outputs.values()):
            break
        repair = _find_repair(models, feed, ours, theirs, index, equal, forced)
        if repair is None:
            break
        forced, theirs, equal = repair
    return equal


def _find_repair(
    models: Versions,
    feed: Feed,
    ours: _Samples,
    theirs: _Samples,
    index: "_Index",
    equal: dict[str, list[str]],
    forced: Feed,
) -> tuple[Feed, _Samples, dict[str, list[str]]] | None:
    """Try putting a value of the original where the proposal loses track. Returns the new state if that helps."""
    our_lost = _lost(models.original.skeleton, ours, {name for names in equal.values() for name in names})
    for other in _lost(models.proposed.skeleton, theirs, set(equal))[:_THEIR_SUSPECTS]:
        suspects = [own for own in our_lost if _form(ours[own]) == _form(theirs[other])][:_OUR_SUSPECTS]
        if not suspects:
            continue
        whole = _whole_values(models.original, suspects, feed)
        with closing(
            _Sampling(models.proposed, models.their_names, forced | {other: whole[suspects[0]]})
        ) as sampling:
            for own in sorted(suspects, key=lambda own: _distance(ours[own], theirs[other])):
                trying = forced | {other: whole[own]}
                try:
                    values = sampling.run(_for_proposal(feed, models) | trying)
                except NotRun:
                    continue
                now_equal = index.equal_to(values)
                gained = [values[name] for name in now_equal if name not in equal]
                if len(now_equal) > len(equal) + 1 and not all(
                    _rearranges(each, whole[own]) for each in gained
                ):
                    return trying, values, now_equal
    return None


def _rearranges(sample: _Sample, put_in: Array) -> bool:
    """A value that only rearranges the one that was put in proves nothing."""
    return math.prod(sample.shape) == put_in.size and bool(np.isin(sample.elements, put_in).all())


def _lost(model: onnx.ModelProto, values: _Samples, equal: set[str]) -> list[str]:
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

    def __init__(self, values: _Samples) -> None:
        names: dict[object, list[str]] = defaultdict(list)
        for name, value in values.items():
            if _is_telling(value):
                names[_form(value)].append(name)
        self._values = values
        self._names = names
        self._glances = {
            form: np.stack([_glance(values[name]) for name in group]) for form, group in names.items()
        }

    def equal_to(self, values: _Samples) -> dict[str, list[str]]:
        equal = {}
        for name, value in values.items():
            if _form(value) in self._names and _is_telling(value):
                glance = _glance(value)
                apart = np.linalg.norm(self._glances[_form(value)] - glance, axis=1)
                close = (
                    self._names[_form(value)][i]
                    for i in np.flatnonzero(apart <= 10 * _EQUAL * np.linalg.norm(glance))
                )
                if same := [own for own in close if _distance(self._values[own], value) < _EQUAL]:
                    equal[name] = same
        return equal


class _Sampling:
    """A model that gives samples of these values, and takes those of `forced` as inputs."""

    def __init__(self, model: ModelFile, names: list[str], forced: Feed | None = None) -> None:
        tapped = TappedModel(model.skeleton)
        tapped.force({name: TensorType(onnx_dtype(v.dtype), v.shape) for name, v in (forced or {}).items()})
        # The model's own outputs are there in any case, and need not be tensors.
        whole = set(protos.output_names(model.skeleton.graph))
        self._outputs = {name: [name] if name in whole else tapped.add_sample(name) for name in names}
        self._runner = _runner(
            model.variant(tapped.finished()), [*chain.from_iterable(self._outputs.values())]
        )

    def run(self, feed: Feed) -> _Samples:
        results, samples = iter(_run(self._runner, feed)), {}
        for name, outputs in self._outputs.items():
            *given_shape, value = islice(results, len(outputs))
            if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
                shape = tuple(given_shape[0].tolist()) if given_shape else value.shape
                samples[name] = _Sample(
                    shape, sample_of(value) if value.size == math.prod(shape) else value.copy()
                )
        return samples

    def close(self) -> None:
        self._runner.close()


def _feed(models: Versions) -> Feed:
    """Where the model has a mask, the second trial is a padded one. It is preferred, so that the mask has an effect."""
    model = models.original
    with closing(_runner(model, list(protos.output_names(model.skeleton.graph)))) as runner:
        trials = Trials.of_one(Flow(model), runner).in_each_size({})
        feeds = [trial.feed for trial, _ in islice(trials, 2)]
    return feeds[-1] if shapes_of(feeds[-1]) == shapes_of(feeds[0]) else feeds[0]


def _for_proposal(feed: Feed, models: Versions) -> Feed:
    return {models.inputs[name]: value for name, value in feed.items() if name in models.inputs}


def _whole_values(model: ModelFile, names: list[str], feed: Feed) -> dict[str, Array]:
    tapped = TappedModel(model.skeleton)
    outputs = [tapped.add(Tap(Place(), name, 0), shape_only=False) for name in names]
    values = _run(_runner(model.variant(tapped.finished()), outputs), feed)
    return {name: value.copy() for name, value in zip(names, values, strict=True)}


def _runner(model: ModelFile, outputs: list[str]) -> Runner:
    runner = Runner(ONNX_RUNTIME, model, outputs)
    if runner.refusal:
        raise NotRun(str(runner.refusal))
    return runner


def _run(runner: Runner, feed: Feed) -> list[Any]:
    """What it returns holds on to all of the runtime's memory, so what is kept has to be copied."""
    try:
        return runner(feed)
    except Refused as error:
        raise NotRun(str(error)) from None


def _is_telling(sample: _Sample) -> bool:
    """Sizes, masks and fills are equal to many others by chance."""
    glance = _glance(sample)
    return (
        sample.elements.dtype.kind == "f"
        and len(np.unique(glance)) > min(2, sample.elements.size - 1)
        and bool(0 < np.abs(glance).max(initial=0) < 1e30)
    )


def _form(sample: _Sample) -> object:
    return sample.elements.dtype, sample.shape


def _glance(sample: _Sample) -> Array:
    return sample.elements[:: (sample.elements.size // _GLANCE) | 1].astype(float)


def _distance(one: _Sample, other: _Sample) -> float:
    if _form(one) != _form(other):
        return np.inf
    first, second = one.elements, other.elements
    with np.errstate(all="ignore"):
        apart = np.linalg.norm(
            np.where(first == second, 0, first.astype(float) - second.astype(float)).ravel()
        )
        size = np.linalg.norm(np.nan_to_num(first.astype(float), posinf=0, neginf=0).ravel())
    if apart == 0:
        return 0.0
    return float(np.nan_to_num(apart / size, nan=np.inf)) if size else np.inf
