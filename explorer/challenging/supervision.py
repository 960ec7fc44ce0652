"""Running a search in the sandbox, where a rule or the runtime may crash or never return."""

import os
import pickle
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random

from explorer.challenging.findings import Challenge, Judgement
from explorer.challenging.hunt import Hunt, Order, Trail
from explorer.challenging.referee import Accident, Phase, Referee
from explorer.challenging.shipping import packed
from explorer.errors import brief, count
from explorer.runtimes.sandbox import SANDBOX, Died, NotRun, Progress, silently
from explorer.runtimes.scratch import Scratch
from explorer.runtimes.worker import report

_MOST_SECONDS = 180  # For one stretch of the search.
_STUCK_CPU_SECONDS = 5
_STUCK_SECONDS = 60  # For code that waits without working.
_STUCK = "stuck in "


def run(order: Order, progress: Progress = silently) -> Challenge:
    """After a crash the last stretch starts again, and knows what became of that site."""
    name = order.rule.name
    try:
        job = packed(order)
    except (pickle.PicklingError, TypeError) as error:
        note = f"It cannot be sent to another process ({brief(error)}); keep such objects out of its code."
        return Challenge(name, Judgement.NOT_TRIED, note=note)
    trail: Challenge | Trail = Trail(Random(order.seed))
    accidents: dict[int, Accident] = {}
    while isinstance(trail, Trail):
        progress(f"Challenging {name}: {count(trail.sites, 'site')}")
        log = _Log()
        try:
            trail = SANDBOX.run(partial(_search, job, trail, accidents), _MOST_SECONDS, log.take)
        except NotRun as reason:
            is_stuck = log.is_stuck or "no answer" in str(reason)
            is_at_fault = is_stuck or isinstance(reason, Died)  # Unlike a site whose process was killed.
            if log.phase is Phase.SEARCH or log.number in accidents or not is_at_fault:
                return Challenge(name, Judgement.NOT_TRIED, note=f"The search did not end, as {reason}.")
            accidents[log.number] = Accident(log.phase, is_stuck, log.function)
    return trail


class _Log:
    """What the search has last said of itself."""

    def __init__(self) -> None:
        self.number, self.phase, self.is_stuck, self.function = 0, Phase.SEARCH, False, ""

    def take(self, message: str) -> None:
        if message.startswith(_STUCK):
            self.is_stuck, self.function = True, message.removeprefix(_STUCK)
        else:
            number, phase = message.split()
            self.number, self.phase = int(number), Phase[phase]


def _search(job: bytes, trail: Trail, accidents: Mapping[int, Accident]) -> Challenge | Trail:
    try:
        order: Order = pickle.loads(job)
    except (ImportError, AttributeError) as error:
        raise NotRun(f"another process cannot import what the rule uses ({brief(error)})") from None
    # Odd sites make a rule's arithmetic warn all the time.
    with Scratch() as scratch, _watchdog() as announce, warnings.catch_warnings(action="ignore"):
        referee = Referee(order.contender, trail.tally, scratch.folder, accidents, announce)
        return Hunt(order, trail, referee).go_on()


@contextmanager
def _watchdog() -> Iterator[Callable[[int, Phase], None]]:
    """Gives the function that announces each phase. It ends the process if one lasts too long."""
    since: list[tuple[float, float] | None] = [None]
    is_over, searcher = threading.Event(), threading.get_ident()

    def announce(number: int, phase: Phase) -> None:
        since[0] = None if phase is Phase.SEARCH else (time.process_time(), time.monotonic())
        report(f"{number} {phase.name}")

    def watch() -> None:
        while not is_over.wait(0.25):
            if (start := since[0]) and (
                time.process_time() - start[0] > _STUCK_CPU_SECONDS
                or time.monotonic() - start[1] > _STUCK_SECONDS
            ):
                report(_STUCK + _rules_function(searcher))
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield announce
    finally:
        is_over.set()


def _rules_function(thread: int) -> str:
    """The outermost one on that thread's stack that is neither ours nor a library's. Its line would vary by chance."""
    others = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<frozen", "<string>")
    frames = traceback.extract_stack(sys._current_frames()[thread])  # noqa: SLF001
    return next((frame.name for frame in frames if not frame.filename.startswith(others)), "")
