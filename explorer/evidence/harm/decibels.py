"""Harm is told as the output's ratio of signal to noise. Infinity means none, and minus infinity a broken output."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from explorer.evidence.tolerance import Mismatch, in_doubles, length_of, paired_items
from explorer.graph.proto.types import Array

_SMALLEST_MASK = 500
# A mask's entries are within the one factor of the largest, and no others within the second.
_MASK_SPREAD, _MASK_GAP = 4, 16


def snr_of(before: Any, after: Any) -> float:
    """Of a list or a dict, that of its worst item."""
    if isinstance(before, list | dict) or isinstance(after, list | dict):
        items = paired_items(before, after)
        return -math.inf if isinstance(items, Mismatch) else worst_snr(items)
    if before is after:
        return math.inf
    before, after = np.asarray(before), np.asarray(after)
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        return -math.inf
    if np.array_equal(before, after):
        return math.inf
    if before.dtype.kind in "OSU":
        return -math.inf
    a, b = in_doubles(before), in_doubles(after)
    is_finite = np.isfinite(a)
    if not is_finite.all():
        if not np.array_equal(a[~is_finite], b[~is_finite], equal_nan=True):
            return -math.inf
        a, b = a[is_finite], b[is_finite]
    snr_db = _ratio(a, b)
    while (is_signal := _beside_a_mask(a)) is not None:
        a, b = a[is_signal], b[is_signal]
        snr_db = min(snr_db, _ratio(a, b))
    return snr_db


def _beside_a_mask(values: Array) -> Array | None:
    """Which entries are not a mask's, if some are. Those would drown the signal, and any error in it."""
    sizes = np.abs(values)
    largest = sizes.max(initial=0)
    if largest < _SMALLEST_MASK:
        return None
    is_signal: Array = sizes < largest / _MASK_SPREAD
    return is_signal if 0 < sizes.max(initial=0, where=is_signal) < largest / _MASK_GAP else None


def _ratio(a: Array, b: Array) -> float:
    with np.errstate(all="ignore"):
        signal, noise = length_of(a), length_of(a - b)
    if noise == 0:
        return math.inf
    return 20 * math.log10(signal / noise) if 0 < signal / noise < math.inf else -math.inf


def worst_snr(pairs: Iterable[tuple[Any, Any]]) -> float:
    return min((snr_of(before, after) for before, after in pairs), default=math.inf)


def has_signal(value: Any) -> bool:
    """Whether it holds anything that a change could be seen to harm."""
    if isinstance(value, list | dict):
        return any(map(has_signal, value.values() if isinstance(value, dict) else value))
    if value is None:
        return False
    array = np.asarray(value)
    return bool(array.size if array.dtype.kind in "OSU" else np.isfinite(array).any())


def noise_of(snr_db: float) -> float:
    """Its power, as a share of the signal's. The noise of several changes roughly adds up."""
    return 10 ** min(-snr_db / 10, 300)


def in_words(snr_db: float) -> str:
    """Completes "leaves the output …"."""
    if math.isinf(snr_db):
        return "as it is" if snr_db > 0 else "broken"
    return f"at {math.floor(10 * snr_db) / 10:.1f} dB"  # Rounding up could show a budget as met.
