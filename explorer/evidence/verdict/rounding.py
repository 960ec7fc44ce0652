"""Telling rounding from a fault, by measuring it.

Both models run again, with the original's values put in wherever a changed node reads or makes one. Each changed
part is then judged by itself, in its place, so that nothing behind it can amplify its rounding. A part that still
differs is held against how far it moves when its values are nudged by a rounding step.
"""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from enum import Enum, auto
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Flavour, Trial
from explorer.evidence.probes.excerpts import Excerpts
from explorer.evidence.probes.taps import Tap, TappedModel
from explorer.evidence.reading.contrast import Contrast
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import (
    Mismatch,
    Tolerance,
    errors_between,
    in_doubles,
    length_of,
    paired_items,
    rounding_step,
)
from explorer.evidence.variants.fair import Fair
from explorer.evidence.variants.nudges import ROUNDING_OPERATORS, add_factors, nudged
from explorer.graph.inference.inferred import Place
from explorer.graph.proto.types import Array, TensorType, onnx_dtype
from explorer.runtimes.runtime import Refused, Runtime

_DRAWS = 4
_NOISE_FACTOR = 4  # A rewrite rounds otherwise at more places than are nudged.
_PLAIN_STEPS = 32  # A part that is off by fewer rounding steps needs no measuring.
_GAIN = 32  # Nudges this much larger tell a slope from a jump.
_DROWNED = 0.05  # Noise of this share of the signal could hide a fault.
_MOST_BYTES = 2**31  # Of the inner values that are held at a time.


class Cause(Enum):
    ROUNDING = auto()
    UNCLEAR = auto()  # Rounding moves the original so far that it would hide a fault too.
    FAULT = auto()


class Explanation(NamedTuple):
    cause: Cause
    place: str = ""  # The first inner value that is at fault.


class Rounding:
    """It loads what it needs when it is first asked."""

    def __init__(
        self, runtime: Runtime, contrast: Contrast, sides: Sequence[Fair], outputs: list[str]
    ) -> None:
        self._runtime = runtime
        self._contrast = contrast
        self._sides = sides
        self._outputs = outputs
        self._nodes = len(sides[0].flow.nodes)
        self._probes: dict[object, Runner] = {}
        self._growth = 0.0  # Bytes of inner values, for each byte of the outputs.

    def explain(self, trial: Trial, expected: list[Any], actual: list[Any]) -> Explanation:
        """Why the outputs of the two models are further apart than the usual tolerance."""
        try:
            if self._is_the_originals_halves(trial.feed, actual):
                return Explanation(Cause.ROUNDING)
            # No rounding makes a NaN or an infinity, however small the change that led to it.
            if (
                self._cuts
                and not any(map(_is_spoilt, expected, actual))
                and self._growth * _bytes(expected) <= _MOST_BYTES
            ):
                return self._in_place(trial, expected)
        except Refused:  # Such as where a name has come to mean something else.
            pass
        return self.as_a_whole(trial, expected, actual)

    def as_a_whole(self, trial: Trial, expected: list[Any], actual: list[Any]) -> Explanation:
        return self._judge(trial, {}, self._outputs, expected, actual)

    def exceeds_rounding(self, trial: Trial, expected: list[Any], actual: list[Any]) -> bool:
        """Whether outputs that are within the usual tolerance are still further apart than rounding takes them."""
        arrays = [i for i, before in enumerate(expected) if isinstance(before, np.ndarray)]
        errors = {i: _apart(expected[i], actual[i]) for i in arrays if not _is_plain(expected[i], actual[i])}
        if not errors:
            return False
        noise = self._noise(trial, {}, self._outputs, {i: expected[i] for i in errors})
        return any(error > _NOISE_FACTOR * noise[i] > 0 for i, error in errors.items())

    def close(self) -> None:
        for probe in self._probes.values():
            probe.close()
        self._probes.clear()

    @cached_property
    def _cuts(self) -> list[str]:
        """The inner values of both main graphs that a changed node reads or makes, in the original's order."""
        touched = {name for _, node in self._contrast.changed() for name in (*node.input, *node.output)}
        old, new = ([name for node in side.flow.steps for name in node.output] for side in self._sides)
        shared = touched.intersection(new) - {"", *self._outputs}
        return [name for name in old if name in shared]

    def _in_place(self, trial: Trial, expected: list[Any]) -> Explanation:
        inner = zip(self._cuts, self._probe(0, self._cuts, {})(trial.feed), strict=True)
        forced = {name: v for name, v in inner if isinstance(v, np.ndarray) and rounding_step(v.dtype)}
        self._growth = _bytes(list(forced.values())) / max(_bytes(expected), 1)
        names = [*forced, *self._outputs]
        actual = self._probe(1, names, forced)(trial.feed | forced)
        return self._judge(trial, forced, names, [*forced.values(), *expected], actual)

    def _judge(
        self, trial: Trial, forced: Feed, names: list[str], expected: list[Any], actual: list[Any]
    ) -> Explanation:
        errors = {
            i: _apart(before, after, in_any_type=name in forced)
            for i, (name, before, after) in enumerate(zip(names, expected, actual, strict=True))
            if not (_is_plain(before, after) if name in forced else self._is_tolerated(before, after))
        }
        noise = dict.fromkeys(errors, 0.0)
        if errors and np.isfinite(list(errors.values())).all():
            noise = self._noise(trial, forced, names, {i: expected[i] for i in errors})
        for i, error in errors.items():
            if not error <= _NOISE_FACTOR * noise[i]:
                return Explanation(Cause.FAULT, names[i] if names[i] in forced else "")
        is_drowned = any(noise[i] > _DROWNED * _signal(expected[i]) for i in errors)
        return Explanation(Cause.UNCLEAR if is_drowned else Cause.ROUNDING)

    def _is_tolerated(self, before: Any, after: Any) -> bool:
        return not Tolerance().measure(before, after, self._nodes).mismatch

    def _noise(
        self, trial: Trial, forced: Feed, names: list[str], values: dict[int, Any]
    ) -> dict[int, float]:
        """How far the original's `values` move at most.

        On a tie or a threshold any nudge moves a model far, and that is just what an exact trial looks for. So
        there a move counts only if it grows with the nudge.
        """

        flow, model = self._sides[0].flow, self._sides[0].model()
        arithmetic = (
            node for node in self._contrast.removed or flow.nodes if node.op_type in ROUNDING_OPERATORS
        )
        factors = add_factors(model, flow, {node.output[0]: () for node in arithmetic})

        def moves(draws: range, gain: float) -> dict[int, float]:
            found = dict.fromkeys(values, 0.0)
            feed = {name: value for name, value in (trial.feed | forced).items() if runner.reads(name)}
            for draw in draws:
                with suppress(Refused):
                    for i, moved in zip(values, runner(nudged(feed, factors, draw, gain)), strict=True):
                        if np.isfinite(distance := _apart(values[i], moved)):
                            found[i] = max(found[i], distance)
            return found

        with closing(self._loaded(0, model, [names[i] for i in values], forced)) as runner:
            noise = moves(range(_DRAWS), 1)
            if trial.kind is Flavour.EXACT and any(noise.values()):
                larger = moves(range(2), _GAIN)
                return {i: move if larger[i] > _NOISE_FACTOR * move else 0.0 for i, move in noise.items()}
        return noise

    def _is_the_originals_halves(self, feed: Feed, actual: list[Any]) -> bool:
        """Whether the rewrite gives what the original would, if its float16 arithmetic did not round or overflow."""
        original = self._sides[0]
        results = (node.output[0] for node in self._contrast.removed if node.op_type in ROUNDING_OPERATORS)
        if not original.has_halves or onnx.TensorProto.FLOAT16 not in (
            original.flow.type_of(name).dtype for name in results
        ):
            return False
        exact = self._probe(0, self._outputs, {}, rounds=False)(feed)
        return all(map(self._is_tolerated, exact, actual))

    def _probe(self, side: int, names: list[str], forced: Feed, *, rounds: bool = True) -> Runner:
        """It is kept for the next trial."""
        key = side, tuple(names), tuple((v.dtype, v.ndim) for v in forced.values()), rounds
        if key not in self._probes:
            self._probes[key] = self._loaded(side, self._sides[side].model(rounds=rounds), names, forced)
        return self._probes[key]

    def _loaded(self, side: int, model: onnx.ModelProto, names: list[str], forced: Feed) -> Runner:
        """A model that gives the values in `names` as it computes them, while it goes on with those `forced`."""
        tapped = TappedModel(model)
        computed = tapped.force({name: _any_sizes(name, value) for name, value in forced.items()})
        outputs = [tapped.add(Tap(Place(), computed.get(name, name), 0), shape_only=False) for name in names]
        excerpts = Excerpts(tapped.finished())  # The runtime would compute the other nodes all the same.
        model = excerpts.model(excerpts.needed_for(outputs, forced.__contains__), excerpts.inputs, outputs)
        return Runner(self._runtime, self._sides[side].flow.file.variant(model))


def _any_sizes(name: str, value: Array) -> TensorType:
    """The runtime takes sizes of one name for equal when it plans its memory."""
    return TensorType(onnx_dtype(value.dtype), tuple(f"{name}[{axis}]" for axis in range(value.ndim)))


def _is_plain(before: Array, after: Any) -> bool:
    """What follows an inner value may amplify any error in it, so only one of the size of rounding passes."""
    error = _apart(before, after, in_any_type=True)
    return error == 0 or error <= _PLAIN_STEPS * rounding_step(before.dtype) * _signal(before)


def _apart(first: Any, second: Any, *, in_any_type: bool = False) -> float:
    """The length of their difference. No rounding gives another shape, type or key, so that is infinitely far."""
    if isinstance(first, list | dict) or isinstance(second, list | dict):
        items = paired_items(first, second)
        return math.inf if isinstance(items, Mismatch) else math.hypot(*starmap(_apart, items))
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or not (in_any_type or first.dtype == second.dtype):
        return math.inf
    if np.array_equal(first, second):
        return 0.0
    if first.dtype.kind in "OSU":
        return math.inf
    with np.errstate(all="ignore"):
        length = length_of(errors_between(in_doubles(first), in_doubles(second)))
    return length or (math.inf if first.dtype.kind in "iu" else 0.0)


def _signal(value: Any) -> float:
    """The length of its finite part, less any mask's fill."""
    if isinstance(value, list | dict):
        return math.hypot(*map(_signal, value.values() if isinstance(value, dict) else value))
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        return 0.0
    with np.errstate(all="ignore"):
        numbers = in_doubles(array)
        return length_of(numbers[np.isfinite(numbers) & (numbers.real > -1e9)])


def _is_spoilt(before: Any, after: Any) -> bool:
    are_floats = all(isinstance(each, np.ndarray) and rounding_step(each.dtype) for each in (before, after))
    return (
        are_floats and before.shape == after.shape and bool((np.isfinite(before) != np.isfinite(after)).any())
    )


def _bytes(values: list[Any]) -> int:
    return sum(getattr(value, "nbytes", 0) for value in values)
