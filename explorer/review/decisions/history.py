"""Undo and redo. Each step either happens whole or, even when interrupted, not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import NamedTuple

from explorer.review.decisions.basis import Basis
from explorer.review.decisions.working_model import Decision, WorkingModel


class Step(NamedTuple):
    """What one undo takes back."""

    start: WorkingModel
    length: int
    made: list[Decision]  # On `start`, after its first `length` decisions.
    end: WorkingModel  # Another model after an upgrade or a replay.
    added: list[Decision]  # Also those made on `end`. Empty if the step made earlier decisions anew.
    start_basis: Basis
    end_basis: Basis


class History:
    """The present basis and working model, and the steps to them. Whoever reads or changes it holds `lock`."""

    def __init__(self, basis: Basis, model: WorkingModel) -> None:
        self.basis = basis
        self.model = model
        self.done: list[Step] = []
        self.undone: list[Step] = []
        self.revision = 0
        self._is_in_a_step = False
        self.listeners: list[Callable[[], None]] = []
        self.lock = RLock()  # JupyterLab may deliver a click while a cell runs.

    @contextmanager
    def step(self) -> Iterator[None]:
        """Whatever is decided inside is one step for undo, also in further steps. If that raises, none of it stays."""
        with self.lock:
            if self._is_in_a_step:
                yield
                return
            start, length, basis = self.model, len(self.model.decisions), self.basis
            start.step = start.decisions[-1].step + 1 if length else 1
            with self._all_or_nothing():
                self._is_in_a_step = True
                try:
                    yield
                finally:
                    self._is_in_a_step = False
                if self.model is start and len(start.decisions) == length and self.basis == basis:
                    return
                end = self.model
                is_continued = end is start or end.decisions[:length] == start.decisions[:length]
                added = end.decisions[length:] if is_continued else []
                self.done.append(Step(start, length, start.decisions[length:], end, added, basis, self.basis))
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
                self.model, self.basis = step.start, step.start_basis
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
            self.model, self.basis = step.end, step.end_basis
            self.done.append(step)
            self.undone = self.undone[:-1]
        self.changed()
        return True

    def start_from(self, basis: Basis) -> None:
        """While a review is being opened: make this the basis that it has always had."""
        self.basis = basis
        self.done = [step._replace(start_basis=basis, end_basis=basis) for step in self.done]

    def changed(self) -> None:
        self.revision += 1
        for listener in list(self.listeners):
            listener()

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        with self.lock:
            model, length = self.model, len(self.model.decisions)
            steps, undone, basis = len(self.done), self.undone, self.basis
            try:
                yield
            except BaseException:
                if len(model.decisions) > length:
                    _mend(model, length)
                self.model, self.undone, self.basis = model, undone, basis
                del self.done[steps:]
                raise


def _mend(model: WorkingModel, length: int) -> None:
    """Rewind a model that was interrupted in the middle of a change."""
    model.forget()  # Its index may be half updated, so rewinding must not touch it.
    model.rewind(length)
    model.forget()  # Counts the rejections afresh, since the interrupted one may have been counted in part.
