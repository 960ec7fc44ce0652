"""How far apart two outputs are, and whether that still counts as the same."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from explorer.errors import ExplorerError, count
from explorer.graph.proto.types import Array, TensorType, is_float, onnx_dtype

# Double is no tighter than this because ONNX stores attributes such as epsilon in float.
_RTOL = {"float64": 1e-7, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_ROUNDING_STEP = {"float64": 2**-52, "float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}
_SAMPLE = 4096  # Elements that are looked at to tell an output's typical size.
_SHORTEST = 1e-150  # The square of a shorter length fades to zero.
_CONTAINERS: dict[type, str] = {list: "a sequence", dict: "a map", type(None): "nothing"}


class Mismatch(NamedTuple):
    worst: str  # As in "is 1 instead of 2 at [0]".
    before: Array | None = None
    after: Array | None = None
    elements: Array | None = None  # Flat indices, worst first.

    def __str__(self) -> str:
        if self.before is None or self.elements is None or self.before.size == 1:
            return self.worst
        return f"{self.worst}, and {len(self.elements):,} of {count(self.before.size, 'element')} differ"


@dataclass(frozen=True)
class Distance:
    """Between two outputs, or the worst of several such pairs."""

    largest_error: float = 0.0
    cosine: float | None = None
    snr_db: float | None = None
    mismatch: Mismatch | None = None  # Set if the distance is beyond the tolerance.
    output: str = ""


def worst(distances: Iterable[Distance]) -> Distance:
    found = list(distances)
    if not found:
        return Distance()
    gravest = max(found, key=lambda distance: (distance.mismatch is not None, distance.largest_error))
    cosine = min((distance.cosine for distance in found if distance.cosine is not None), default=None)
    snr_db = min((distance.snr_db for distance in found if distance.snr_db is not None), default=None)
    return replace(gravest, cosine=cosine, snr_db=snr_db)


@dataclass(frozen=True)
class Tolerance:
    """The user's `rtol` and `atol`. Where one is None, it follows the type and the size of each output."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if not all(given is None or given >= 0 for given in (self.rtol, self.atol)):
            raise ExplorerError("A tolerance cannot be negative or NaN; give a number such as 1e-4.")

    def __str__(self) -> str:
        given = {"rtol": self.rtol, "atol": self.atol}
        return " and ".join(f"{name} {value:g}" for name, value in given.items() if value is not None)

    def measure(self, before: Any, after: Any, nodes: int = 1, usual_size: float = 0) -> Distance:
        """`nodes` made this output, and `usual_size` is its typical size on ordinary inputs."""
        if isinstance(before, list | dict) or isinstance(after, list | dict):
            items = paired_items(before, after)
            if isinstance(items, Mismatch):
                return Distance(math.inf, mismatch=items)
            return worst(self.measure(a, b, nodes) for a, b in items)
        before, after = np.asarray(before), np.asarray(after)
        wanted, found = (TensorType(onnx_dtype(array.dtype), array.shape) for array in (before, after))
        if wanted != found:
            return Distance(math.inf, mismatch=Mismatch(f"is {found} instead of {wanted}"))
        if before.dtype.kind in "OSU":
            is_wrong = (before != after).ravel()
            errors = is_wrong.astype(float)
            return Distance(float(is_wrong.any()), mismatch=_mismatch(before, after, errors, is_wrong))
        if np.array_equal(before, after):
            return Distance(0.0, 1.0, math.inf)
        return self._measure_numbers(before, after, nodes, usual_size)

    def _measure_numbers(self, before: Array, after: Array, nodes: int, usual_size: float) -> Distance:
        a, b = in_doubles(before), in_doubles(after)
        with np.errstate(all="ignore"):
            if is_float(before.dtype) or before.dtype.kind == "c":
                errors = errors_between(a, b)
                allowed = self._allowed(a, before.dtype.name, nodes, usual_size)
                is_wrong = np.isinf(errors) | (errors > allowed)
            else:
                errors = _integer_errors(before.ravel(), after.ravel())
                is_wrong = errors > (self.atol or 0)
            cosine, snr_db = _likeness(a, b, errors)
        return Distance(float(errors.max()), cosine, snr_db, _mismatch(before, after, errors, is_wrong))

    def _allowed(self, expected: Array, dtype: str, nodes: int, usual_size: float) -> Any:
        rtol = _RTOL.get(dtype, 1e-4) if self.rtol is None else self.rtol
        sizes = np.abs(expected)
        if self.atol is not None:
            return self.atol + rtol * sizes
        # Rounding errors add up with the root of the number of nodes.
        drift = min(0.1 * rtol * max(1, math.sqrt(nodes / 16)), max(rtol, 1e-3))
        # 2 * sigmoid(2x) - 1 is tiny for a tiny x, yet carries the rounding of a number near 1.
        cancelled = min(4 * _ROUNDING_STEP.get(dtype, 0), rtol) * usual_size
        return (rtol + drift) * sizes + drift * typical_size(expected) + cancelled


def paired_items(before: Any, after: Any) -> list[tuple[Any, Any]] | Mismatch:
    """The items of two sequences or of two maps, side by side, or else why they do not pair."""
    if isinstance(before, dict) and isinstance(after, dict):
        if odd := before.keys() ^ after.keys():
            return Mismatch(f"{'lacks' if min(odd) in before else 'also has'} the key {min(odd)!r}")
        return [(before[key], after[key]) for key in before]
    if isinstance(before, list) and isinstance(after, list):
        if len(before) != len(after):
            return Mismatch(f"has {len(after)} items instead of {len(before)}")
        return list(zip(before, after, strict=True))
    wanted, found = (_CONTAINERS.get(type(value), "a tensor") for value in (before, after))
    return Mismatch(f"is {found} instead of {wanted}")


def in_doubles(array: Array) -> Array:
    """Its elements in a row."""
    return array.ravel().astype(complex if array.dtype.kind == "c" else float)


def errors_between(a: Array, b: Array) -> Array:
    """For each element. It is 0 between two NaNs, and infinite where they differ and either is not finite."""
    errors = np.asarray(np.abs(a - b))
    errors[np.isnan(errors)] = np.inf
    errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return errors


def rounding_step(dtype: np.dtype[Any]) -> float:
    """Relative to a number's size. 0 for a type that does not round."""
    return _ROUNDING_STEP.get(dtype.name, 0.0)


def _integer_errors(before: Array, after: Array) -> Array:
    """Subtracted as integers, since two large ones can round to the same float. Wrapping around keeps that exact."""
    wide = np.uint64 if before.dtype.kind == "u" else np.int64
    a, b = before.astype(wide), after.astype(wide)
    errors: Array = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
    return errors.astype(float)


def typical_size(output: Any) -> float:
    """The largest magnitude among an output's elements, capped at a multiple of its small ones.

    The absolute slack is in proportion to it. So tiny outputs are compared too, and a mask of -1e9 hides nothing.
    """
    if not isinstance(output, np.ndarray) or output.dtype.kind in "OSU":
        return 0.0
    sizes = np.abs(in_doubles(output[np.isfinite(output) & (output != 0)]))
    if not sizes.size:
        return 0.0
    sample = np.sort(sizes[:: (sizes.size // _SAMPLE) | 1])
    # The 10% quantile. np.quantile takes many times as long on a small array.
    small = np.interp(0.1 * (sample.size - 1), np.arange(sample.size), sample)
    return float(min(sizes.max(), 200 * small))


def _likeness(a: Array, b: Array, errors: Array) -> tuple[float | None, float | None]:
    """The cosine similarity, and the ratio of signal to noise in decibels."""
    if np.isinf(errors).any():
        return None, None
    is_finite = np.isfinite(a)
    if not is_finite.all():
        a, b, errors = a[is_finite], b[is_finite], errors[is_finite]
    signal, other, noise = map(length_of, (a, b, errors))
    if not _SHORTEST < signal < math.inf or not math.isfinite(other + noise):
        return None, None
    cosine = _dot(a, b) / signal / other if other else 0.0
    return min(cosine, 1.0), 20 * math.log10(signal / noise) if noise else math.inf


def length_of(vector: Array) -> float:
    length = math.sqrt(_dot(vector, vector))
    if length < _SHORTEST and (peak := float(np.abs(vector).max(initial=0))):
        return peak * length_of(np.abs(vector) / peak)
    return length


def _dot(a: Array, b: Array) -> float:
    """Not by BLAS, whose threads would go on spinning while the models run."""
    return float(np.einsum("i,i", a.conj() if a.dtype.kind == "c" else a, b).real)


def _mismatch(before: Array, after: Array, errors: Array, is_wrong: Array) -> Mismatch | None:
    elements = np.flatnonzero(is_wrong)
    if not elements.size:
        return None
    elements = elements[np.argsort(-errors[elements], kind="stable")]
    first = elements[0]
    index = [int(i) for i in np.unravel_index(first, before.shape)]
    text = f"is {after.flat[first]!s} instead of {before.flat[first]!s}" + (f" at {index}" if index else "")
    return Mismatch(text, before, after, elements)
