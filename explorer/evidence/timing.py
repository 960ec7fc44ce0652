"""How long two models take, and whether the difference is more than noise."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_FEWEST_ROUNDS = 7  # With fewer, nothing is called faster.
_MOST_ROUNDS = 50
_USUAL_SECONDS = 0.03  # Quick models race this long.
_MOST_SECONDS = 5.0  # Slow ones stop here, however few their rounds.
# Two sessions of one model differ a little for as long as they live, which no number of rounds averages out.
_SMALLEST_RATIO = 1.2
_SMALLEST_SECONDS = 5e-6


@dataclass(frozen=True)
class Timing:
    """Both models in one kind of session. A spread holds the middle 80% of the runs."""

    session: str  # "optimiser off" or "default session"
    seconds_before: float
    seconds_after: float
    spread_before: tuple[float, float]
    spread_after: tuple[float, float]
    nodes_before: int  # That the runtime executed; 0 if it does not say.
    nodes_after: int
    runs: int
    speed: str  # "faster", "slower" or "within noise"

    def __str__(self) -> str:
        before = show_duration(self.seconds_before, self.spread_before)
        after = show_duration(self.seconds_after, self.spread_after)
        nodes = f"; {self.nodes_before:,} → {self.nodes_after:,} nodes executed"
        is_counted = self.nodes_before or self.nodes_after
        return f"{self.session.capitalize()}: {before} → {after}, {show_speed(self)}{nodes if is_counted else ''}."


def show_speed(timing: Timing) -> str:
    """As in "1.4× faster"."""
    shorter, longer = sorted([timing.seconds_before, timing.seconds_after])
    return timing.speed if timing.speed == "within noise" else f"{longer / shorter:.1f}× {timing.speed}"


def show_gain(timing: Timing) -> str:
    """As in "13.6 ms faster"."""
    difference = show_duration(abs(timing.seconds_before - timing.seconds_after))
    return timing.speed if timing.speed == "within noise" else f"{difference} {timing.speed}"


def race(
    before: Callable[[], float], after: Callable[[], float], usual_seconds: float = _USUAL_SECONDS
) -> tuple[list[float], list[float]]:
    """The seconds that each run says it took. The two take turns, and alternate in going first."""
    times: tuple[list[float], list[float]] = ([], [])
    turns = [(before, times[0]), (after, times[1])]
    start = time.perf_counter()
    for rounds in range(1, _MOST_ROUNDS + 1):
        for run, seconds in turns:
            seconds.append(run())
        turns.reverse()
        spent = time.perf_counter() - start
        if spent > _MOST_SECONDS or (rounds >= _FEWEST_ROUNDS and spent > usual_seconds):
            break
    return times


def summarize(
    session: str,
    before: list[float],
    after: list[float],
    nodes: tuple[int, int],
    smallest_ratio: float = _SMALLEST_RATIO,
) -> Timing:
    low_before, median_before, high_before = _quantiles(before)
    low_after, median_after, high_after = _quantiles(after)
    speed = "within noise"
    if len(before) >= _FEWEST_ROUNDS and abs(median_before - median_after) > _SMALLEST_SECONDS:
        if high_after < low_before and median_before > smallest_ratio * median_after:
            speed = "faster"
        elif high_before < low_after and median_after > smallest_ratio * median_before:
            speed = "slower"
    spreads = (low_before, high_before), (low_after, high_after)
    return Timing(session, median_before, median_after, *spreads, *nodes, len(before), speed)


def _quantiles(seconds: list[float]) -> list[float]:
    """At 10%, 50% and 90%. The first call of np.quantile takes longer than the whole race."""
    places = np.array([0.1, 0.5, 0.9]) * (len(seconds) - 1)
    return [float(each) for each in np.interp(places, np.arange(len(seconds)), sorted(seconds))]


def show_duration(seconds: float, spread: tuple[float, float] | None = None) -> str:
    """As in `1.81 s`, or `1.81 ±0.04 s`."""
    unit, factor = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * factor
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    margin = f" ±{(spread[1] - spread[0]) / 2 * factor:,.{decimals}f}" if spread else ""
    return f"{value:,.{decimals}f}{margin} {unit}"
