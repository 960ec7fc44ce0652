"""Undo and redo. Each step either happens whole or, even when interrupted, not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import NamedTuple

from explorer.review.ledger import Decision, Ledger


class Step(NamedTuple):
    start: Ledger
    length: int
    made: list[Decision]  # On `start`, after its first `length` decisions.
    end: Ledger  # Another ledger after an upgrade or a replay.


class History:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.done: list[Step] = []
        self.undone: list[Step] = []
        self.revision = 0
        self.listeners: list[Callable[[], None]] = []
        self.lock = RLock()  # JupyterLab may deliver a click while a cell runs.

    @contextmanager
    def step(self) -> Iterator[None]:
        start, length = self.ledger, len(self.ledger.decisions)
        with self._all_or_nothing():
            yield
            if self.ledger is start and len(start.decisions) == length:
                return
            self.done.append(Step(start, length, start.decisions[length:], self.ledger))
            self.undone = []
        self.changed()

    def undo(self) -> bool:
        with self.lock:
            if not self.done:
                return False
            step = self.done[-1]
            try:
                step.start.rewind(step.length)
            except BaseException:  # Half undone is no state to be in, so finish.
                _mend(step.start, step.length)
                raise
            finally:
                self.ledger = step.start
                self.undone.append(self.done.pop())
                self.changed()
        return True

    def redo(self) -> bool:
        with self._all_or_nothing():
            if not self.undone:
                return False
            step = self.undone[-1]
            for decision in step.made:
                step.start.push(decision)
            self.ledger = step.end
            self.done.append(step)
            self.undone = self.undone[:-1]
        self.changed()
        return True

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Whatever is decided inside is taken back at once, unseen."""
        with self._all_or_nothing():
            length = len(self.ledger.decisions)
            yield
            self.ledger.rewind(length)

    def changed(self) -> None:
        self.revision += 1
        for listener in list(self.listeners):
            listener()

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        with self.lock:
            ledger, length, steps, undone = (
                self.ledger,
                len(self.ledger.decisions),
                len(self.done),
                self.undone,
            )
            try:
                yield
            except BaseException:
                if len(ledger.decisions) > length:
                    _mend(ledger, length)
                self.ledger, self.undone = ledger, undone
                del self.done[steps:]
                raise


def _mend(ledger: Ledger, length: int) -> None:
    ledger.forget()
    ledger.rewind(length)
    ledger.forget()
