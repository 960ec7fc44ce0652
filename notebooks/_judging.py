"""An exercise: the kind of answer that it wants, its judge, and what it says."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from explorer import ExplorerError

from ._answers import Answer

Judge = Callable[..., str | None]


class Exercise(NamedTuple):
    """How to judge an answer, and what to say if it is wrong or right."""

    judge: Judge
    wanted: Answer
    hint: str
    praise: str

    def fault(self, answer: object, given: Iterable[object]) -> str | None:
        if answer is None:
            return "There is no answer to check."
        if not self.wanted.fits(answer):
            return f"The answer should be {self.wanted.words}."
        try:
            return self.judge(answer, *given)
        except ExplorerError as error:
            return f"That answer cannot be used. {error}"


def exercise(wanted: Answer, hint: str, praise: str) -> Callable[[Judge], Exercise]:
    """Make an exercise of its judge. The stored lesson shows the hint, so that must not give the answer away."""
    return lambda judge: Exercise(judge, wanted, hint, praise)
