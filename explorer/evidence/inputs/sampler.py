"""Drawing seeded values that suit each input of a model."""

import math
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from explorer.evidence.inputs.free_dimensions import InputSizes
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.reading.aims import Aims
from explorer.evidence.reading.flow import Flow
from explorer.evidence.reading.roles import Role, use_of
from explorer.graph.proto.types import Array, is_float, numpy_dtype

_HALVES = (0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 0, 1, -1, 2, -2)
_LARGEST_CONSTANT = 1e6  # Beside a larger input, every other one is lost in rounding.
_ORDINARY_LIMIT = 8
_RANDOM_MASKS = 0.1  # The scale at which a mask gets zeros anywhere.
_WORDS = ("a", "b", "A", "Two words", "é", "")
_INTEGER_REACH = {1e-3: 3, 0.1: 9, 1: 100, 3: 1000, 10: 100_000}  # Any other scale takes the whole type.


class Flavour(Enum):
    """What a trial's values are like, which decides how a difference is read."""

    GIVEN = auto()  # The user's own.
    ORDINARY = auto()
    WIDE = auto()  # The original may overflow.
    EXACT = auto()  # They sit on ties and thresholds on purpose.
    NOT_FINITE = auto()


class Trial(NamedTuple):
    feed: Feed
    kind: Flavour
    about: str  # Completes "on …".
    is_in_place: bool = False  # The values were recorded at a site's border.

    @property
    def is_everyday(self) -> bool:
        """As against inputs that are made to be extreme."""
        return self.kind in (Flavour.GIVEN, Flavour.ORDINARY)


class Sampler:
    """Draws values for the required inputs of one model."""

    def __init__(self, flow: Flow, aims: Aims) -> None:
        types = {name: found for name, found in required(flow.model).items() if found.dtype}
        self.dtypes = {name: numpy_dtype(found.dtype) for name, found in types.items()}
        self.uses = {name: use_of(flow, name, found) for name, found in types.items()}
        self.aims = aims
        self.rng = np.random.default_rng(0)

    def with_role(self, names: Collection[str], *roles: Role) -> list[str]:
        return [name for name in names if name in self.uses and self.uses[name].role in roles]

    def float_data(self, names: Collection[str]) -> list[str]:
        return [name for name in self.with_role(names, Role.DATA) if is_float(self.dtypes[name])]

    def ordinary(self, shapes: InputSizes, *, gently: bool = False) -> Feed:
        """`gently` keeps integers at 1, which is a valid id, mask, length and size alike."""
        return {name: self._ordinary(name, shape, gently) for name, shape in shapes.items()}

    def draws_integers(self, names: Collection[str]) -> bool:
        """Whether drawing gently would change anything."""
        return any(self.dtypes[name].kind in "iu" for name in self.with_role(names, Role.DATA, Role.SIZE))

    def narrowed(self, feed: Feed, factor: float) -> Feed | None:
        """The same inputs, with the float data scaled down. None if they are of ordinary size already."""
        floats = self.float_data(feed)
        if all(
            np.abs(feed[name][np.isfinite(feed[name])]).max(initial=0) < _ORDINARY_LIMIT for name in floats
        ):
            return None
        return feed | {name: np.asarray(feed[name] * factor).astype(feed[name].dtype) for name in floats}

    def scaled(self, name: str, shape: tuple[int, ...], scale: float) -> Array:
        dtype, (role, rows) = self.dtypes[name], self.uses[name]
        values: Any
        if dtype.kind == "O":
            values = self._words(shape, scale)
        elif role is Role.MASK:
            values = self.rng.integers(0, 2, shape) if scale == _RANDOM_MASKS else np.ones(shape)
        elif role is Role.INDEX:
            values = self.rng.integers(0, rows, shape)
        elif role is Role.SETTING:
            values = self.rng.uniform(0.5, 2, shape)
        elif dtype.kind == "b":
            values = self.rng.integers(0, 2, shape)
        elif dtype.kind in "iu":
            values = self._integers(dtype, shape, _INTEGER_REACH.get(scale, 2**64))
        else:
            values = self.rng.standard_normal(shape) * scale
        return within(values, dtype)

    def edges(self, dtype: np.dtype[Any], numbers: Sequence[float]) -> Array:
        """The values at which operators that are almost the same part ways: these numbers, and the usual ones."""
        numbers = [*numbers, *(-number for number in numbers)]
        if dtype.kind in "iu":
            lowest, highest = self.integer_limits(dtype)
            whole = {round(number) + step for number in (0, lowest, highest, *numbers) for step in (-1, 0, 1)}
            if self.aims.divides:
                whole.discard(0)
            return np.array(sorted(n for n in whole if lowest <= n <= highest), dtype)
        if not np.issubdtype(dtype, np.floating):
            return np.array(_HALVES).astype(dtype)
        largest = min(_LARGEST_CONSTANT, float(np.finfo(dtype).max) / 2)
        own = np.array([number for number in numbers if 0 < abs(number) <= largest], dtype)
        own = own[own != 0]
        neighbours = [np.nextafter(own, dtype.type(limit)) for limit in (-np.inf, np.inf)]
        beyond = 2 * own  # One step past a dropped bound is still within the tolerance.
        return np.unique(np.concatenate([np.array(_HALVES, dtype), own, *neighbours, beyond]))

    def integer_limits(self, dtype: np.dtype[Any]) -> tuple[int, int]:
        limits = np.iinfo(dtype)
        if self.aims.divides and dtype.kind == "i":  # The lowest integer divided by -1 stops the processor.
            return limits.min + 1, limits.max
        return limits.min, limits.max

    def _ordinary(self, name: str, shape: tuple[int, ...], gently: bool) -> Array:
        dtype, role = self.dtypes[name], self.uses[name].role
        is_integer = dtype.kind in "iu"
        if role in (Role.MASK, Role.SETTING) or (gently and is_integer and role is not Role.INDEX):
            return np.ones(shape, dtype)
        if role is Role.SIZE:
            return np.asarray(self.rng.integers(1, 5, shape)).astype(dtype)
        return self.scaled(name, shape, 1)

    def _integers(self, dtype: np.dtype[Any], shape: tuple[int, ...], reach: int) -> Array:
        """There is no zero, which would spoil every trial of a division."""
        lowest, highest = self.integer_limits(dtype)
        values = self.rng.integers(max(lowest, -reach), min(highest, reach), shape, dtype, endpoint=True)
        return np.asarray(np.where(values == 0, dtype.type(1), values))

    def _words(self, shape: tuple[int, ...], scale: float) -> Array:
        """The model's own words, and at a wide scale whole sentences of them."""
        words = [*self.aims.words, *_WORDS]
        length = 6 if scale > 1 and self.aims.words else 1
        texts = [" ".join(self.rng.choice(words, length)) for _ in range(math.prod(shape))]
        return np.array(texts, object).reshape(shape)


def within(values: Any, dtype: np.dtype[Any]) -> Array:
    """As an array of this type. A float that is too large for it becomes its largest."""
    if np.issubdtype(dtype, np.floating):
        values = np.clip(np.asarray(values, float), float(np.finfo(dtype).min), float(np.finfo(dtype).max))
    return np.asarray(values).astype(dtype)
