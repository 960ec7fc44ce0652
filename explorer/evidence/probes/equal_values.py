"""Running two versions of a model on one input, in the sandbox, to see which inner values are equal."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.trials import Trials, shapes_of
from explorer.evidence.probes.taps import Tap, TappedModel
from explorer.evidence.runner import Runner
from explorer.graph.inference.inferred import Place
from explorer.graph.proto.types import Array, TensorType, onnx_dtype
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile

Values = dict[str, Array]
_EQUAL = 1e-4  # Relative distance.
_SAMPLE = 512  # Elements of each value that are compared.
_REPAIRS = 4
_OUR_SUSPECTS, _THEIR_SUSPECTS = 6, 10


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
    computed = set(models.their_names)
    pairs = {own: other for own, other in pairs.items() if other in computed}
    feed, ours = _run_original(models._replace(our_names=list(pairs)))
    theirs = _run(models.proposed, list(dict.fromkeys(pairs.values())), feed)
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
    feed, ours = _run_original(models)
    index = _Index(ours)
    forced: dict[str, str] = {}
    theirs = _run(models.proposed, models.their_names, feed)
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
    ours: Values,
    theirs: Values,
    index: "_Index",
    equal: dict[str, list[str]],
    forced: dict[str, str],
) -> tuple[dict[str, str], Values, dict[str, list[str]]] | None:
    """Try putting a value of the original where the proposal loses track. Returns the new state if that helps."""
    our_lost = _lost(models.original.skeleton, ours, {name for names in equal.values() for name in names})
    for other in _lost(models.proposed.skeleton, theirs, set(equal))[:_THEIR_SUSPECTS]:
        suspects = [own for own in our_lost if _form(ours[own]) == _form(theirs[other])][:_OUR_SUSPECTS]
        if not suspects:
            continue
        runner = _runner(
            models.proposed, models.their_names, {name: theirs[name] for name in (*forced, other)}
        )
        for own in sorted(suspects, key=lambda own: _distance(ours[own], theirs[other])):
            trying = forced | {other: own}
            try:
                outputs = runner(feed | {name: ours[source] for name, source in trying.items()})
            except Refused:
                continue
            values = _arrays(models.their_names, outputs)
            now_equal = index.equal_to(values)
            if len(now_equal) > len(equal) + 1 and _gained_by_computing(now_equal, equal, values, other):
                return trying, values, now_equal
    return None


def _gained_by_computing(
    now_equal: dict[str, list[str]], equal: dict[str, list[str]], values: Values, forced: str
) -> bool:
    """A value that only rearranges the one that was put in proves nothing."""
    put_in = np.sort(values[forced], axis=None)
    gained = (values[name] for name in now_equal if name not in equal)
    return any(
        value.size != put_in.size or not np.array_equal(np.sort(value, axis=None), put_in) for value in gained
    )


def _lost(model: onnx.ModelProto, values: Values, equal: set[str]) -> list[str]:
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

    def __init__(self, values: Values) -> None:
        names: dict[object, list[str]] = defaultdict(list)
        for name, value in values.items():
            if _is_telling(value):
                names[_form(value)].append(name)
        self._values = values
        self._names = names
        self._samples = {
            form: np.stack([_sample(values[name]) for name in group]) for form, group in names.items()
        }

    def equal_to(self, values: Values) -> dict[str, list[str]]:
        equal = {}
        for name, value in values.items():
            if _form(value) in self._names and _is_telling(value):
                sample = _sample(value)
                apart = np.linalg.norm(self._samples[_form(value)] - sample, axis=1)
                close = (
                    self._names[_form(value)][i]
                    for i in np.flatnonzero(apart <= 10 * _EQUAL * np.linalg.norm(sample))
                )
                if same := [own for own in close if _distance(self._values[own], value) < _EQUAL]:
                    equal[name] = same
        return equal


def _run_original(models: Versions) -> tuple[Feed, Values]:
    """Where the model has a mask, the second trial is a padded one. It is preferred, so that the mask has an effect."""
    runner = _runner(models.original, [info.name for info in models.original.skeleton.graph.output])
    trials = Trials([models.original.skeleton], runner, is_site=False).in_each_size({})
    feeds = [trial.feed for trial, _ in trials]
    is_second_padded = len(feeds) > 1 and shapes_of(feeds[1]) == shapes_of(feeds[0])
    feed = feeds[1] if is_second_padded else feeds[0]
    values = _run(models.original, models.our_names, feed)
    return {models.inputs[name]: value for name, value in feed.items() if name in models.inputs}, values


def _run(model: ModelFile, names: list[str], feed: Feed) -> Values:
    runner = _runner(model, names)
    try:
        return _arrays(names, runner(feed))
    except Refused as error:
        raise NotRun(str(error)) from None


def _runner(model: ModelFile, names: list[str], forced: Values | None = None) -> Runner:
    """The model with these values as outputs, and with the `forced` ones as inputs."""
    tapped = TappedModel(model.skeleton)
    for name, value in (forced or {}).items():
        tapped.force(name, TensorType(onnx_dtype(value.dtype), value.shape))
    outputs = [tapped.add(Tap(Place(), name, 0), shape_only=False) for name in names]
    runner = Runner(ONNX_RUNTIME, model.variant(tapped.finished()), outputs)
    if runner.refusal:
        raise NotRun(str(runner.refusal))
    return runner


def _arrays(names: list[str], outputs: list[Any]) -> Values:
    named = zip(names, outputs, strict=True)
    return {
        name: value for name, value in named if isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
    }


def _is_telling(value: Array) -> bool:
    """Sizes, masks and fills are equal to many others by chance."""
    sample = _sample(value)
    return (
        value.dtype.kind == "f"
        and len(np.unique(sample)) > min(2, value.size - 1)
        and bool(np.abs(sample).max() < 1e30)
    )


def _form(value: Array) -> object:
    return value.dtype, value.shape


def _sample(value: Array) -> Array:
    return value.ravel()[:: (value.size // _SAMPLE) | 1].astype(float)


def _distance(first: Array, second: Array) -> float:
    if _form(first) != _form(second):
        return np.inf
    with np.errstate(all="ignore"):
        apart = np.linalg.norm(
            np.where(first == second, 0, first.astype(float) - second.astype(float)).ravel()
        )
        size = np.linalg.norm(np.nan_to_num(first.astype(float), posinf=0, neginf=0).ravel())
    if apart == 0:
        return 0.0
    return float(np.nan_to_num(apart / size, nan=np.inf)) if size else np.inf
