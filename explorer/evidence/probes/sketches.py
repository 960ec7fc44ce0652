"""A few hundred numbers that stand for a value, from which its distance to another can be told.

All of a model's values together may take many times as much memory as its weights. So a value is *folded*: its
elements get random signs, and are summed into a short list. That keeps lengths and distances to within about 10%,
and unlike a sample it misses no element.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from explorer.graph.proto.types import Array, is_float

_LENGTH = 251  # A prime, so that a column of a value does not stay in a few sums.
_BLOCK = 256 * _LENGTH  # Elements that are folded at a time.
_FILL, _BELOW_DATA = -9e3, -1e3  # A mask fills with less than the first, and leaves a gap up to the second.
_LARGEST = 1e100  # Its square is a double.


class Sketch(NamedTuple):
    """What is kept of a value. A mask's fill counts as -1, and any other element that is not finite as 0."""

    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]
    in_order: Array  # Its elements as they lie, folded. A small value's are all there.
    by_size: Array  # Sorted and then folded, which no layout changes.
    length: float  # Of its elements, as a vector.
    peak: float  # The finite element that is furthest from 0.
    spoilt: str  # "NaN" or "infinity" if it holds that, other than as a mask's fill.
    is_telling: bool  # Sizes, masks and fills are not, since they are equal to many others by chance.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def sketches_of(values: Iterable[tuple[str, Array]]) -> dict[str, Sketch]:
    return {name: sketch_of(value) for name, value in values if holds_numbers(value)}


def holds_numbers(value: Array) -> bool:
    return value.dtype.kind in "iub" or is_float(value.dtype)


def sketch_of(value: Array) -> Sketch:
    elements = value.ravel().astype(
        np.float32 if value.itemsize < 4 or value.dtype == np.float32 else float, copy=False
    )
    ordered = np.sort(elements)  # NaN comes last.
    if not ordered.size:
        return Sketch(value.dtype, value.shape, np.zeros(0), np.zeros(0), 0.0, 0.0, "", is_telling=False)
    fills, below_data = np.searchsorted(ordered, np.array([_FILL, _BELOW_DATA], ordered.dtype))
    has_fill = is_float(value.dtype) and 0 < fills == below_data < ordered.size
    is_infinite = ordered[-1] == np.inf or (ordered[0] == -np.inf and not has_fill and ordered[-1] > -np.inf)
    spoilt = "NaN" if np.isnan(ordered[-1]) else "infinity" if is_infinite else ""
    peak = _peak(ordered)
    if has_fill or spoilt or ordered[0] == -np.inf or abs(peak) > _LARGEST:
        elements = _tamed(np.where(elements < _FILL, -1, elements) if has_fill else elements)
        ordered = np.sort(elements)
    has_a_third = np.searchsorted(ordered, ordered[0], "right") < np.searchsorted(ordered, ordered[-1])
    is_varied = has_a_third or (ordered.size <= 2 and (ordered.size == 1 or ordered[0] < ordered[1]))
    length = math.sqrt(np.einsum("i,i", elements, elements, dtype=float))
    is_telling = is_float(value.dtype) and bool(is_varied) and 0 < length < 1e30
    return Sketch(
        value.dtype, value.shape, _folded(elements), _folded(ordered), length, peak, spoilt, is_telling
    )


def distance(one: Sketch, other: Sketch) -> float:
    """Between their elements in the order in which they lie, relative to the first's length."""
    return _apart(one, other, one.in_order, other.in_order)


def least_distance(one: Sketch, other: Sketch) -> float:
    """The least that any other layout could make it."""
    return _apart(one, other, one.by_size, other.by_size)


def is_rearranged(one: Sketch, other: Sketch) -> bool:
    """Whether they hold nearly the same numbers, in another order.

    Sorting also hides noise: of a share `e` in `n` elements it leaves about the root of `e / n`. This is far less.
    """
    apart = distance(one, other)
    if not 0 < apart < math.inf:
        return False
    return least_distance(one, other) < min(0.1 * math.sqrt(apart / one.size), 0.01 * apart)


def _apart(one: Sketch, other: Sketch, first: Array, second: Array) -> float:
    if one.size != other.size or bool(one.spoilt) != bool(other.spoilt):
        return math.inf
    gap = first - second
    return math.sqrt(gap @ gap) / (one.length or other.length or 1)


def _peak(ordered: Array) -> float:
    finite = ordered if np.isfinite(ordered[[0, -1]]).all() else ordered[np.isfinite(ordered)]
    return float(max(finite[0], finite[-1], key=abs)) if finite.size else 0.0


def _tamed(elements: Array) -> Array:
    finite = np.nan_to_num(elements, nan=0, posinf=0, neginf=0)
    return finite.clip(-_LARGEST, _LARGEST) if finite.dtype == float else finite


def _folded(elements: Array) -> Array:
    if elements.size <= _LENGTH:
        return elements.astype(float)
    sums = np.zeros(_LENGTH)
    for number, start in enumerate(range(0, elements.size, _BLOCK)):
        block = elements[start : start + _BLOCK]
        shift = number * 7919 % _BLOCK  # Each block has other signs.
        signed = block * _signs()[shift : shift + block.size]
        rest = signed.size % _LENGTH
        sums += signed[rest:].reshape(-1, _LENGTH).sum(0, dtype=float)
        sums[:rest] += signed[:rest]
    return sums


@lru_cache(maxsize=1)
def _signs() -> Array:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), 2 * _BLOCK)
