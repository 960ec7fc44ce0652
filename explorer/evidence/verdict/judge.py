"""Reading one trial: is a difference the rewrite's fault, or the original's own overflow, rounding or randomness?"""

from dataclasses import replace
from typing import Any

import numpy as np

from explorer.evidence.inputs.sampler import Kind, Sampler, Trial
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import Distance, Tolerance, typical_size, worst
from explorer.graph.proto.types import Array, is_float
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun

_NOISE_FACTOR = 5  # A rewrite rounds otherwise at several places, and the inputs are nudged at one.


class Judge:
    """Measures outputs against those of the original."""

    def __init__(self, names: list[str], nodes: int, tolerance: Tolerance, sampler: Sampler) -> None:
        self._names = names
        self._nodes = nodes
        self._tolerance = tolerance
        self._sampler = sampler
        self._usual_sizes = [0.0] * len(names)

    def calibrate(self, ordinary_outputs: list[Any]) -> None:
        self._usual_sizes = list(map(typical_size, ordinary_outputs))

    def distance(self, expected: list[Any], actual: list[Any]) -> Distance:
        outputs = zip(self._names, expected, actual, self._usual_sizes, strict=True)
        return worst(
            replace(self._tolerance.measure(before, after, self._nodes, usual), output=name)
            for name, before, after, usual in outputs
        )

    def refuse_random(self, original: Runner, trial: Trial, expected: list[Any]) -> None:
        if self.distance(expected, original(trial.feed)).mismatch:
            raise NotRun(
                "the original gives other outputs each time it runs; pass inputs that switch its randomness off"
            )

    def is_amplified_rounding(
        self, original: Runner, trial: Trial, expected: list[Any], error: float, *, seen_before: bool
    ) -> bool:
        """Whether one rounding step in the inputs moves the original about as far as the rewrite did.

        On a tie or a threshold one step moves any model far, and that is just what an exact trial looks for.
        So it is excused only if the original was `seen_before` to amplify rounding on other inputs.
        """
        if trial.kind is Kind.EXACT and not seen_before:
            return False
        if not np.isfinite(error) or self._tolerance != Tolerance():
            return False
        try:
            noise = self.distance(expected, original(self._sampler.nudged(trial.feed))).largest_error
        except Refused:
            return False
        return bool(0 < noise < np.inf and error <= _NOISE_FACTOR * noise)


def where_defined(trial: Trial, expected: list[Any], actual: list[Any]) -> list[Any] | None:
    """`actual`, made to agree wherever the original has no number to go by. None if there is no such place.

    exp(x) / sum(exp(x)) is NaN for a large x, and x / norm(x) for zeros. A rewrite that gives a number there is
    not wrong. On ordinary inputs, though, a NaN is what the model means, and has to stay.
    """
    if trial.kind in (Kind.GIVEN, Kind.ORDINARY):
        return None
    patched = [
        _where_defined(trial.kind, before, after) for before, after in zip(expected, actual, strict=True)
    ]
    return None if all(new is old for new, old in zip(patched, actual, strict=True)) else patched


def _where_defined(kind: Kind, before: Any, after: Any) -> Any:
    are_alike = (
        isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and before.shape == after.shape
    )
    if not (are_alike and before.dtype == after.dtype and is_float(before.dtype)):
        return after
    is_undefined: Array
    if kind is Kind.NOT_FINITE:
        # Where infinity already makes a NaN, how far that spreads depends on the order of the arithmetic.
        is_undefined = np.isnan(after) & np.isnan(before).any() & (before == 0)
    else:
        is_undefined = ~np.isfinite(before) & np.isfinite(after)
    return np.where(is_undefined, before, after) if is_undefined.any() else after
