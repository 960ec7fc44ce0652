"""The error between two models along the way, and their first difference."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from explorer.display import Drawn
from explorer.graph.graph import Graph


class TracePoint(NamedTuple):
    """A value of the original, and how far the proposal's is from it."""

    position: int  # Of its node, among the original's that are no Constant.
    node: str
    # Relative to its length. Infinite where only one of the two is finite, or their sizes differ.
    error: float
    is_least: bool  # Their layouts differ, so the error may be more.


class Side(NamedTuple):
    """The nodes of one model that lead to the first difference, from values that still agree."""

    results: tuple[str, ...]  # The first output of each.
    # Those that are named as differing, each with the settings that do.
    marked: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class FirstDifference:
    """`nodes` names the original's nodes that differ, and `proposed_nodes` the proposal's."""

    nodes: tuple[str, ...]
    proposed_nodes: tuple[str, ...]
    text: str
    point: TracePoint = field(repr=False)
    sides: tuple[Side, Side] = field(repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class ErrorTrace(Drawn):
    """Both models on one input. It says nothing of others, on which a change may still differ."""

    first_difference: FirstDifference | None = None
    points: tuple[TracePoint, ...] = ()
    # The largest, relative to that output's length. None if they did not run.
    output_error: float | None = None
    outputs_differ: bool = False  # By more than rounding.
    notes: tuple[str, ...] = ()
    has_halves: bool = False  # Whether an output is computed through 16-bit floats.
    reason: str = ""  # Why they did not run.
    length: int = 0  # The original's nodes, without the Constants.
    graphs: tuple[Graph, Graph] | None = field(default=None, compare=False)  # To draw the sides from.

    @property
    def headline(self) -> str:
        if self.first_difference:
            return f"First difference {self.first_difference}"
        if self.output_error is None:
            return f"The search for a first difference was not run: {self.reason}."
        if not any(point.error for point in self.points):
            return "No first difference: the values that both models compute are equal."
        error = show_error(self.output_error)
        rounding = "rounding to 16 bits" if self.has_halves else "rounding"
        if self.outputs_differ:
            return f"No first difference: no one place is at fault, but {rounding} grows to {error} at the outputs."
        return f"No first difference: the models agree but for {rounding}, which is {error} at the outputs."

    def __repr__(self) -> str:
        return "\n".join([self.headline, *self.notes])


def show_error(error: float) -> str:
    """With its ratio of signal to noise, where that says anything."""
    return f"{error:.2g} ({-20 * math.log10(error):.0f} dB)" if 0 < error < 0.9 else f"{error:.2g}"
