"""Taking times, and printing them."""

import gc
import time
from statistics import median


def seconds(work, prepare=lambda: None):
    """One run. What `prepare` returns is given to `work`, and is not timed."""
    subject = prepare()
    gc.collect()
    start = time.perf_counter()
    result = work(subject)
    elapsed = time.perf_counter() - start
    del result, subject
    return elapsed


def in_turns(*measures, turns=5):
    """The median of each. They take turns, so that other work on the machine hits all alike."""
    rounds = [[measure() for measure in measures] for _ in range(turns)]
    return [median(times) for times in zip(*rounds, strict=True)]


def table(*rows):
    print("\n" + "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])))


def ms(value):
    return f"{value * 1e3:,.{0 if value > 0.02 else 2}f} ms"
