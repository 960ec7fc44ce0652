"""The result of running two models."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from explorer.display import Drawn
from explorer.errors import count
from explorer.evidence.timing import Timing
from explorer.evidence.tolerance import Tolerance
from explorer.graph.proto.types import Array, show_dims
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.words import Word

_NAMED_INPUTS = _NAMED_SHAPES = 4


class Verdict(Word):
    """In order of how much a reviewer needs to see it."""

    DIFFERS = "differs"
    NOT_RUN = "not run"
    AGREES = "agrees"


@dataclass(frozen=True, repr=False)
class Comparison(Drawn):
    """Sampling is not proof: "agrees" means that no input that was tried showed a difference."""

    verdict: Verdict
    reason: str = ""  # Why it differs or was not run.
    largest_error: float | None = None
    trials: int = 0
    seconds_before: float | None = None  # With the optimiser off.
    seconds_after: float | None = None
    notes: tuple[str, ...] = ()
    # Where it differs:
    inputs: dict[str, Any] | None = field(default=None, compare=False)
    output: str | None = None
    before: Array | None = field(default=None, compare=False)
    after: Array | None = field(default=None, compare=False)
    elements: Array | None = field(default=None, compare=False)  # Flat indices, worst first.
    counterexample: str = ""  # The plainest inputs that still show it, in a sentence.
    plainest_inputs: dict[str, Any] | None = field(default=None, compare=False)
    # The worst of any output on any input. The ratio is infinite where the outputs are equal.
    cosine: float | None = None
    snr_db: float | None = None
    shapes: dict[str, list[tuple[int, ...]]] = field(default_factory=dict, compare=False)  # Of each input.
    # Then it agrees only part by part, and the figures say little of the rewrite.
    amplifies_rounding: bool = False
    dropped: int = 0  # Trials that could not be judged. The notes say why.
    timings: tuple[Timing, ...] = ()
    runtime: str = ONNX_RUNTIME.name
    only_in_runtime: bool = False  # It agrees in the plain run, and the `reason` is of that runtime.
    tolerance: Tolerance = field(default_factory=Tolerance)

    def __repr__(self) -> str:
        lines = [
            f"{self.verdict.capitalize()}{finding(self)}.",
            self.counterexample,
            figures(self),
            shapes_tried(self),
        ]
        return "\n".join(filter(None, [*lines, *map(str, self.timings), *self.notes]))


# The parts of a comparison's text, which the templates share.


def finding(result: Comparison) -> str:
    """What follows the verdict's word."""
    if result.verdict is Verdict.AGREES:
        inputs = count(result.trials, "input") + in_which_runtime(result)
        if result.amplifies_rounding:
            return f" part by part on {inputs}; the model amplifies rounding{_how_far(result.snr_db)}"
        return f" on {inputs}, largest difference {result.largest_error:.2g}"
    if result.largest_error is None:
        return f": {result.reason}"
    return f": {result.reason}; largest difference {result.largest_error:.2g}"


def _how_far(snr_db: float | None) -> str:
    """In proportion, since noise can drive such a model's outputs to any size."""
    return "" if snr_db is None else f" to as much as {100 * 10 ** (-snr_db / 20):.3g}% of an output"


def in_which_runtime(result: Comparison) -> str:
    return "" if result.runtime == ONNX_RUNTIME.name else f" in {result.runtime}"


def figures(result: Comparison) -> str:
    if result.cosine is None or result.snr_db is None or result.snr_db == math.inf:
        return ""
    # Two digits past the run of nines, so that 0.9991 can be told from 0.99999995.
    decimals = math.ceil(-math.log10(max(1 - result.cosine, 1e-9))) + 1
    cosine = f"{result.cosine:.{max(decimals, 3)}f}" if result.cosine < 1 - 1e-9 else "1"
    return f"Cosine similarity {cosine}, signal to noise {result.snr_db:.0f} dB."


def shapes_tried(result: Comparison) -> str:
    parts = [f"{name} {_some(shapes)}" for name, shapes in result.shapes.items()]
    if len(parts) > _NAMED_INPUTS:
        parts[_NAMED_INPUTS:] = [count(len(parts) - _NAMED_INPUTS, "more input")]
    return f"Shapes: {'; '.join(parts)}." if parts else ""


def _some(shapes: list[tuple[int, ...]]) -> str:
    """Of many, the first ones and the largest."""
    if len(shapes) <= _NAMED_SHAPES:
        return " and ".join(map(show_dims, shapes))
    return f"{show_dims(shapes[0])} and {len(shapes) - 1} more, up to {show_dims(max(shapes, key=math.prod))}"
