"""Where the points and the ticks of a curve of size against error lie. The template draws them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from explorer.errors import show_bytes

_MARGIN = 4  # Per cent, which keeps the points off the frame.
_BAND = 11  # Per cent at the top and at the bottom, for outputs that are exact or broken.
_MOST_TICKS = 6


class Tick(NamedTuple):
    at: float  # Per cent, from the left or from the top.
    label: str


class CurvePicture(NamedTuple):
    places: list[tuple[float, float]]
    across: list[Tick]
    down: list[Tick]


def curve_picture(sizes: Sequence[int], snrs: Sequence[float]) -> CurvePicture:
    """The model shrinks towards the right, and its output worsens towards the bottom."""
    largest, smallest = max(sizes), min(sizes)
    finite = [snr for snr in snrs if math.isfinite(snr)] or [0]
    best, worst = math.ceil(max(finite)), math.ceil(min(finite)) - 1
    top = _MARGIN + _BAND * (math.inf in snrs)
    bottom = 100 - _MARGIN - _BAND * (-math.inf in snrs)

    def x(size: float) -> float:
        share = (largest - size) / (largest - smallest) if largest > smallest else 0.5
        return round(_MARGIN + share * (100 - 2 * _MARGIN), 2)

    def y(snr: float) -> float:
        if math.isinf(snr):
            return _MARGIN if snr > 0 else 100 - _MARGIN
        return round(top + (best - snr) / (best - worst) * (bottom - top), 2)

    down = [Tick(y(snr), f"{snr:g} dB") for snr in _round_numbers(worst, best)]
    down += [
        Tick(y(snr), label) for snr, label in ((math.inf, "exact"), (-math.inf, "broken")) if snr in snrs
    ]
    across = [Tick(x(size), show_bytes(size)) for size in _round_numbers(smallest, largest)]
    return CurvePicture([(x(size), y(snr)) for size, snr in zip(sizes, snrs, strict=True)], across, down)


def _round_numbers(low: int, high: int) -> range:
    power = 10 ** max(len(str((high - low) // _MOST_TICKS)) - 1, 0)
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * _MOST_TICKS >= high - low)
    return range(-(-low // step) * step, high + 1, step)
