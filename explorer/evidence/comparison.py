"""The result of running two models, and when two outputs count as the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from explorer.display import Drawn
from explorer.errors import ExplorerError, count
from explorer.graph.types import Array, TensorType, is_float, onnx_dtype

AGREES, DIFFERS, NOT_RUN = "agrees", "differs", "not run"
# Double is no tighter than this because ONNX stores attributes such as epsilon in float.
_RTOL = {"float64": 1e-7, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


@dataclass(frozen=True, repr=False)
class Comparison(Drawn):
    """Sampling is not proof: "agrees" means that no input that was tried showed a difference."""

    verdict: str
    reason: str = ""  # Why it differs or was not run.
    largest_error: float | None = None
    trials: int = 0
    seconds_before: float | None = None
    seconds_after: float | None = None
    notes: tuple[str, ...] = ()
    # Where it differs:
    inputs: dict[str, Any] | None = field(default=None, compare=False)
    output: str | None = None
    before: Array | None = field(default=None, compare=False)
    after: Array | None = field(default=None, compare=False)
    elements: Array | None = field(default=None, compare=False)  # Flat indices, worst first.

    def __repr__(self) -> str:
        if self.verdict == AGREES:
            text = f"Agrees on {count(self.trials, 'input')}, largest difference {self.largest_error:.2g}"
        else:
            text = f"{self.verdict.capitalize()}: {self.reason}"
        if self.seconds_before and self.seconds_after:
            text += f"; took {self.seconds_before * 1e3:.3g} ms before and {self.seconds_after * 1e3:.3g} ms after"
        return " ".join([text + ".", *self.notes])


class Mismatch(NamedTuple):
    reason: str
    before: Array | None = None
    after: Array | None = None
    elements: Array | None = None


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    nodes: int = 1  # Of the model. Rounding errors add up with the root of their number.

    def __post_init__(self) -> None:
        if not all(given is None or given >= 0 for given in (self.rtol, self.atol)):
            raise ExplorerError("A tolerance cannot be negative or NaN; give a number such as 1e-4.")

    def measure(self, before: Any, after: Any) -> tuple[float, Mismatch | None]:
        """The largest error, and the mismatch if it is too large."""
        if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
            before, after = list(before.values()), [after[key] for key in before]
        if isinstance(before, list) and isinstance(after, list):
            if len(before) != len(after):
                return np.inf, Mismatch(f"has {len(after)} items instead of {len(before)}")
            return max(
                map(self.measure, before, after), key=lambda r: (bool(r[1]), r[0]), default=(0.0, None)
            )
        before, after = np.asarray(before), np.asarray(after)
        types = [TensorType(onnx_dtype(array.dtype), array.shape) for array in (before, after)]
        if types[0] != types[1]:
            return np.inf, Mismatch(f"is {types[1]} instead of {types[0]}")
        errors, wrong = self._errors(before.ravel(), after.ravel())
        largest = float(errors.max(initial=0))
        if not wrong.any():
            return largest, None
        elements = np.flatnonzero(wrong)
        elements = elements[np.argsort(-errors[elements], kind="stable")]
        worst = elements[0]
        index = [int(i) for i in np.unravel_index(worst, before.shape)]
        reason = (
            f"is {after.flat[worst]!s} instead of {before.flat[worst]!s} at {index}, "
            f"and {len(elements):,} of {count(before.size, 'element')} differ"
        )
        return largest, Mismatch(reason, before, after, elements)

    def _errors(self, before: Array, after: Array) -> tuple[Array, Array]:
        if before.dtype.kind in "OSU":
            return (before != after).astype(float), before != after
        wide = complex if before.dtype.kind == "c" else float
        a, b = before.astype(wide), after.astype(wide)
        with np.errstate(all="ignore"):
            same = (before == after) | (np.isnan(a) & np.isnan(b))
            errors = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
            if not is_float(before.dtype) and wide is float:
                return errors, ~same & (errors >= (self.atol or 0))
            rtol = _RTOL.get(before.dtype.name, 1e-4) if self.rtol is None else self.rtol
            drift = min(0.1 * rtol * max(1, np.sqrt(self.nodes / 16)), max(rtol, 1e-3))
            slack = drift * (np.abs(a) + _typical_size(a)) if self.atol is None else self.atol
            return errors, ~same & (np.isinf(errors) | (errors > slack + rtol * np.abs(a)))


def _typical_size(array: Array) -> float:
    """The absolute slack follows this, so that tiny outputs are compared too, and a mask of -1e9 hides nothing."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    return float(min(sizes.max(), 200 * np.quantile(sizes, 0.1))) if sizes.size else 0.0
