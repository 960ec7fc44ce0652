"""Reading one trial: how far apart are the outputs, where the original has a number to go by?"""

from dataclasses import replace
from typing import Any

import numpy as np

from explorer.evidence.inputs.sampler import Flavour, Trial
from explorer.evidence.runner import Runner
from explorer.evidence.tolerance import Distance, Tolerance, typical_size, worst
from explorer.graph.proto.types import Array, is_float
from explorer.runtimes.sandbox import NotRun


class Judge:
    """Measures outputs against those of the original."""

    def __init__(self, names: list[str], nodes: int, tolerance: Tolerance) -> None:
        self._names = names
        self._nodes = nodes
        self.tolerance = tolerance
        self._usual_sizes = [0.0] * len(names)

    def calibrate(self, ordinary_outputs: list[Any]) -> None:
        self._usual_sizes = list(map(typical_size, ordinary_outputs))

    def distance(
        self, expected: list[Any], actual: list[Any], tolerance: Tolerance | None = None
    ) -> Distance:
        return worst(self.distances(expected, actual, tolerance))

    def distances(
        self, expected: list[Any], actual: list[Any], tolerance: Tolerance | None = None
    ) -> list[Distance]:
        """One for each output."""
        measure = (tolerance or self.tolerance).measure
        outputs = zip(self._names, expected, actual, self._usual_sizes, strict=True)
        return [
            replace(measure(before, after, self._nodes, usual), output=name)
            for name, before, after, usual in outputs
        ]

    def refuse_random(self, original: Runner, trial: Trial, expected: list[Any]) -> None:
        if self.distance(expected, original(trial.feed)).mismatch:
            raise NotRun(
                "the original gives other outputs each time it runs; pass inputs that switch its randomness off"
            )

    def lenient_distance(self, trial: Trial, expected: list[Any], actual: list[Any]) -> Distance:
        """Without the places where the original has no number to go by."""
        distance = self.distance(expected, actual)
        if distance.mismatch and (defined := where_defined(trial, expected, actual)):
            return self.distance(expected, defined)
        return distance


def where_defined(trial: Trial, expected: list[Any], actual: list[Any]) -> list[Any] | None:
    """`actual`, made to agree wherever the original has no number to go by. None if there is no such place.

    exp(x) / sum(exp(x)) is NaN for a large x, and x / norm(x) for zeros. A rewrite that gives a number there is
    not wrong. On ordinary inputs, though, a NaN is what the model means, and has to stay.
    """
    if trial.is_everyday:
        return None
    patched = [
        output_where_defined(trial.kind, before, after)
        for before, after in zip(expected, actual, strict=True)
    ]
    return None if all(new is old for new, old in zip(patched, actual, strict=True)) else patched


def output_where_defined(kind: Flavour, before: Any, after: Any) -> Any:
    are_alike = (
        isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and before.shape == after.shape
    )
    if not (are_alike and before.dtype == after.dtype and is_float(before.dtype)):
        return after
    is_undefined: Array
    if kind is Flavour.NOT_FINITE:
        # Where infinity already makes a NaN, how far that spreads depends on the order of the arithmetic.
        is_undefined = np.isnan(after) & np.isnan(before).any() & (before == 0)
    else:
        is_undefined = np.isnan(before) | (np.isinf(before) & np.isfinite(after))
    return np.where(is_undefined, before, after) if is_undefined.any() else after
