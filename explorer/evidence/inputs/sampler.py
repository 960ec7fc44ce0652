"""Seeded input values that are chosen to find faults."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer.evidence.inputs.free_dimensions import Shapes
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.inputs.roles import Flow, Role
from explorer.graph.proto.types import Array, is_float, numpy_dtype

# A wrong bound shows only on wide inputs, and a dropped epsilon only on narrow ones.
_SCALES = (10.0, 1e-3, 100.0, 0.1)
_HALVES = (0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 0, 1, -1, 2, -2)
_LARGEST_CONSTANT = 1e6  # Beside a larger input, every other one is lost in rounding.
_WIDEST_SCALE = 1e4  # Inputs of this scale still fit a float16.
_MOST_ROUNDS = 24  # That a small input gets, to take each chosen value once.
_FEW_ELEMENTS = 8
_MOST_SWITCHES = 4
_ORDINARY_LIMIT = 8
_MASK_FILL = 1e4  # Attention masks add this much or more, with a minus sign.
_WORDS = ("a", "b", "A", "Two words", "é", "")


class Kind(Enum):
    """What a trial's values are like, which decides how a difference is read."""

    GIVEN = auto()  # The user's own.
    ORDINARY = auto()
    WIDE = auto()  # The original may overflow.
    EXACT = auto()  # They sit on ties and thresholds on purpose.
    NOT_FINITE = auto()


class Trial(NamedTuple):
    feed: Feed
    kind: Kind
    about: str  # Completes "on …".
    is_in_place: bool = False  # The values were recorded at a site's border.


class Sampler:
    """Draws values for the inputs of the first model, with the constants of all the models in mind."""

    def __init__(self, models: Sequence[onnx.ModelProto]) -> None:
        flows = list(map(Flow, models))
        types = {name: found for name, found in required(models[0]).items() if found.dtype}
        self._dtypes = {name: numpy_dtype(found.dtype) for name, found in types.items()}
        self._uses = {name: flows[0].use_of(name, found) for name, found in types.items()}
        self._numbers = list(dict.fromkeys(number for flow in flows for number in flow.numbers_near_inputs()))
        self._altered_bounds = flows[0].bounds() ^ flows[-1].bounds()
        self._divides = any(flow.operators & {"Div", "Mod"} for flow in flows)
        self.drops_a_guard_for_masked_rows = (
            flows[0].guards_a_softmax() and "IsNaN" not in flows[-1].operators
        )
        self._rng = np.random.default_rng(0)

    def ordinary(self, shapes: Shapes, *, gently: bool = False) -> Feed:
        """`gently` keeps integers at 1, which is a valid id, mask, length and size alike."""
        return {name: self._ordinary(name, shape, gently) for name, shape in shapes.items()}

    def padded(self, feed: Feed, fixed: Collection[str]) -> Iterator[Trial]:
        """Whatever could be a mask, with a different length in each row."""
        masks = [name for name in feed if name not in fixed and self._could_be_a_mask(name, feed[name])]
        if masks:
            right = {name: _padding(feed[name]) for name in masks}
            yield Trial(feed | right, Kind.ORDINARY, "inputs padded on the right")
            left = {name: mask[..., ::-1].copy() for name, mask in right.items()}
            yield Trial(feed | left, Kind.ORDINARY, "inputs padded on the left")

    def switched(self, feed: Feed, fixed: Collection[str]) -> Iterator[Trial]:
        """Each single boolean or integer at 0 and at 1, since it may choose a branch of the model."""
        switches = [name for name in feed if name not in fixed and self._could_be_a_switch(name, feed[name])]
        for name in switches[:_MOST_SWITCHES]:
            kind = Kind.ORDINARY if feed[name].dtype.kind == "b" else Kind.EXACT
            for setting in (0, 1):
                if feed[name].item() != setting:
                    value = np.full_like(feed[name], setting)
                    yield Trial(feed | {name: value}, kind, f"inputs with {name} = {value.item()}")

    def variations(self, feed: Feed, fixed: Collection[str]) -> Iterator[Trial]:
        """Other values in the same shapes. The inputs in `fixed` keep theirs."""
        free = [name for name in feed if name in self._uses and name not in fixed]
        data = [name for name in free if self._uses[name].role is Role.DATA and feed[name].dtype.kind != "O"]
        redrawn = [name for name in free if self._uses[name].role is not Role.SIZE]
        yield from self._at_scales(feed, redrawn, _SCALES)
        if sizes := [name for name in free if self._uses[name].role is Role.SIZE]:
            drawn = {
                name: self._rng.integers(0, 5, feed[name].shape).astype(feed[name].dtype) for name in sizes
            }
            yield Trial(feed | drawn, Kind.ORDINARY, "other small integers")
            yield Trial(
                feed | {name: np.zeros_like(feed[name]) for name in sizes}, Kind.EXACT, "sizes of zero"
            )
        if data:
            yield from self._exact(feed, data)

    def rescaled(self, feed: Feed) -> Iterator[Trial]:
        """Wide and narrow floats, and some as large as a bound that only one model has. Other inputs stay."""
        floats = [name for name in feed if name in self._uses and is_float(feed[name].dtype)]
        data = [name for name in floats if self._uses[name].role is Role.DATA]
        far_bounds = [
            abs(bound) for bound in self._altered_bounds if _SCALES[0] < abs(bound) <= _WIDEST_SCALE
        ]
        yield from self._at_scales(feed, data, [*_SCALES[:2], *sorted(far_bounds)[-1:]])

    def _at_scales(self, feed: Feed, names: list[str], scales: Sequence[float]) -> Iterator[Trial]:
        for scale in scales if names else ():
            drawn = {name: self._scaled(name, feed[name].shape, scale) for name in names}
            yield Trial(feed | drawn, Kind.WIDE if scale > 1 else Kind.ORDINARY, f"inputs of scale {scale:g}")

    def not_finite(self, feed: Feed) -> Iterator[Trial]:
        floats = [name for name, array in feed.items() if is_float(array.dtype) and array.size >= 4]
        floats = [name for name in floats if self._uses[name].role is Role.DATA]
        if floats:
            name = max(floats, key=lambda name: feed[name].size)
            with_nan, with_infinities = feed[name].copy(), feed[name].copy()
            with_nan.flat[0] = np.nan
            with_infinities.flat[[0, -1]] = [np.inf, -np.inf]
            yield Trial(feed | {name: with_nan}, Kind.NOT_FINITE, "inputs with a NaN")
            yield Trial(feed | {name: with_infinities}, Kind.NOT_FINITE, "inputs with infinities")

    def nudged(self, feed: Feed) -> Feed:
        """The same inputs, each float moved by about one rounding step.

        Zeros and a mask's fill stay. No rounding made them, and one step of a fill outweighs the data beside it.
        """
        moved = dict(feed)
        for name, array in feed.items():
            if isinstance(array, np.ndarray) and array.dtype.kind == "f":
                away = self._rng.choice([-np.inf, np.inf], array.shape).astype(array.dtype)
                stays = (array == 0) | (array <= -_MASK_FILL) | (array == np.finfo(array.dtype).max)
                moved[name] = np.asarray(np.nextafter(array, np.where(stays, array, away)))
        return moved

    def narrowed(self, feed: Feed, factor: float) -> Feed | None:
        """The same inputs, with the float data scaled down. None if they are of ordinary size already."""
        floats = [
            name for name, use in self._uses.items() if use.role is Role.DATA and is_float(self._dtypes[name])
        ]
        if all(np.abs(feed[name]).max(initial=0) < _ORDINARY_LIMIT for name in floats):
            return None
        return feed | {name: np.asarray(feed[name] * factor).astype(feed[name].dtype) for name in floats}

    def draws_integers(self, names: Collection[str]) -> bool:
        """Whether drawing gently would change anything."""
        roles = (self._uses[name].role for name in names if self._dtypes[name].kind in "iu")
        return any(role in (Role.DATA, Role.SIZE) for role in roles)

    def holds_sizes(self, name: str) -> bool:
        return self._uses[name].role in (Role.SIZE, Role.SETTING)

    def _ordinary(self, name: str, shape: tuple[int, ...], gently: bool) -> Array:
        dtype, role = self._dtypes[name], self._uses[name].role
        is_integer = dtype.kind in "iu"
        if role in (Role.MASK, Role.SETTING) or (gently and is_integer and role is not Role.INDEX):
            return np.ones(shape, dtype)
        if role is Role.SIZE:
            return np.asarray(self._rng.integers(1, 5, shape)).astype(dtype)
        return self._scaled(name, shape, 1)

    def _scaled(self, name: str, shape: tuple[int, ...], scale: float) -> Array:
        dtype, (role, rows) = self._dtypes[name], self._uses[name]
        values: Any
        if dtype.kind == "O":
            values = self._rng.choice(_WORDS, shape)
        elif role is Role.MASK:
            values = self._rng.integers(0, 2, shape) if scale == _SCALES[-1] else np.ones(shape)
        elif role is Role.INDEX:
            values = self._rng.integers(0, rows, shape)
        elif role is Role.SETTING:
            values = self._rng.uniform(0.5, 2, shape)
        elif dtype.kind == "b":
            values = self._rng.integers(0, 2, shape)
        elif dtype.kind in "iu":
            values = self._integers(dtype, shape, scale)
        else:
            values = self._rng.standard_normal(shape) * scale
        return np.asarray(values).astype(dtype)

    def _integers(self, dtype: np.dtype[Any], shape: tuple[int, ...], scale: float) -> Array:
        """The widest scale takes the whole type. There is no zero, which would spoil every trial of a division."""
        lowest, highest = self._integer_limits(dtype)
        reach = {1e-3: 3, 0.1: 9, 1: 100, 10: 100_000}.get(scale, 2**64)
        values = self._rng.integers(max(lowest, -reach), min(highest, reach), shape, dtype, endpoint=True)
        return np.asarray(np.where(values == 0, dtype.type(1), values))

    def _integer_limits(self, dtype: np.dtype[Any]) -> tuple[int, int]:
        limits = np.iinfo(dtype)
        if self._divides and dtype.kind == "i":  # The lowest integer divided by -1 stops the processor.
            return limits.min + 1, limits.max
        return limits.min, limits.max

    def _exact(self, feed: Feed, names: list[str]) -> Iterator[Trial]:
        def filled(fill: Callable[[Array], Any], about: str) -> Trial:
            values = {name: np.asarray(fill(feed[name])).astype(feed[name].dtype) for name in names}
            return Trial(feed | values, Kind.EXACT, about)

        yield filled(np.zeros_like, "zeros")
        yield filled(np.ones_like, "ones")
        sizes = [feed[name].size for name in names if feed[name].size]
        for _ in range(3 if min(sizes, default=0) < _FEW_ELEMENTS else 1):
            yield filled(self._ties, "inputs with ties")
        pools = {
            name: self._rng.permutation(self._edges(feed[name].dtype)) for name in names if feed[name].size
        }
        rounds = max((math.ceil(len(pool) / feed[name].size) for name, pool in pools.items()), default=0)
        for turn in range(min(rounds, _MOST_ROUNDS)):
            values = {}
            for name, pool in pools.items():
                like = feed[name]
                taken = np.resize(np.roll(pool, -turn * like.size), like.size)
                values[name] = self._rng.permutation(taken).reshape(like.shape)
            yield Trial(feed | values, Kind.EXACT, "halves, limits and the model's own constants")

    def _ties(self, like: Array) -> Array:
        lowest = 0 if like.dtype.kind in "ub" else -1
        return np.asarray(self._rng.integers(lowest, 2, like.shape))

    def _edges(self, dtype: np.dtype[Any]) -> Array:
        """The values at which operators that are almost the same part ways."""
        numbers = [number for number in self._numbers if math.isfinite(number)]
        numbers += [-number for number in numbers]
        if dtype.kind in "iu":
            lowest, highest = self._integer_limits(dtype)
            integers = {
                round(number) + step for number in (0, lowest, highest, *numbers) for step in (-1, 0, 1)
            }
            if self._divides:
                integers.discard(0)
            return np.array(sorted(n for n in integers if lowest <= n <= highest), dtype)
        if dtype.kind != "f":
            return np.array(_HALVES).astype(dtype)
        largest = min(_LARGEST_CONSTANT, float(np.finfo(dtype).max) / 2)
        own = np.array([number for number in numbers if 0 < abs(number) <= largest], dtype)
        own = own[own != 0]
        neighbours = [np.nextafter(own, dtype.type(limit)) for limit in (-np.inf, np.inf)]
        beyond = 2 * own  # One step past a dropped bound is still within the tolerance.
        return np.unique(np.concatenate([np.array(_HALVES, dtype), own, *neighbours, beyond]))

    def _could_be_a_switch(self, name: str, value: Any) -> bool:
        if name not in self._uses or value.size != 1:
            return False
        return value.dtype.kind in "biu" and self._uses[name].role is Role.DATA

    def _could_be_a_mask(self, name: str, value: Any) -> bool:
        if name not in self._uses or value.ndim == 0 or value.shape[-1] < 2:
            return False
        role = self._uses[name].role
        if value.dtype.kind not in "iub":
            return role is Role.MASK
        return role in (Role.MASK, Role.DATA) or (role is Role.SIZE and value.ndim > 1)


def _padding(like: Array) -> Array:
    """Ones and then zeros along the last axis. Every row keeps a one, and the first loses about half."""
    length = like.shape[-1]
    rows = np.arange(math.prod(like.shape[:-1])).reshape(*like.shape[:-1], 1)
    kept = 1 + (length // 2 - 1 + 2 * rows) % length
    return np.asarray(np.arange(length) < kept).astype(like.dtype)
