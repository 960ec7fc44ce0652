"""The challenges of one explorer. They run in the background, one after another."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from explorer.challenging import supervision
from explorer.challenging.findings import Challenge, Judgement
from explorer.challenging.hunt import Order
from explorer.graph.storage.source import ModelLike
from explorer.review.review import Review
from explorer.rulebook.bodies.body_proposer import BodyProposer
from explorer.rulebook.proposer import Proposer

SECONDS = 10
CONDITION_SECONDS = 4  # A rule has several.


class Question(NamedTuple):
    """Where a rule goes wrong, or would without one of its conditions."""

    rule: Proposer
    left_out: int | None = None
    place: str = ""  # Of a blocked match, from which the search starts.


class _Stopped(Exception):
    pass


@dataclass
class Challenges:
    review: Review
    in_background: Callable[[Callable[[], None]], None]
    progress: Callable[[str], None]
    on_answer: Callable[[str], None]  # It gets a sentence if the user has not asked.

    def __post_init__(self) -> None:
        self.answers: dict[Question, Challenge] = {}
        self._waiting: deque[tuple[Question, Order]] = deque()  # The first is running.
        self._is_working = False
        self._known = set(self.review.rules)
        self._unasked: set[Question] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def status(self, question: Question) -> str:
        """ "running" or "waiting", or else empty."""
        questions = [each for each, _ in list(self._waiting)]
        return "" if question not in questions else "waiting" if questions.index(question) else "running"

    def ask(self, question: Question, *models: ModelLike) -> None:
        """The review's lock must be held."""
        if question in self.answers or self.status(question):
            return
        seconds = SECONDS if question.left_out is None else CONDITION_SECONDS
        self._waiting.append(
            (question, Order(question.rule, seconds, models=models, left_out=question.left_out))
        )
        if not self._is_working:
            self._is_working = True
            self.in_background(self._work)

    def stop(self) -> None:
        self._waiting.clear()

    def take_up_new_rules(self) -> None:
        """Challenge the user's rules that were added, or written anew, since the explorer opened."""
        for rule in self.review.rules:
            if rule not in self._known:
                self._known.add(rule)
                if not is_built_in(rule):
                    self._unasked.add(Question(rule))
                    self.ask(Question(rule))

    def _work(self) -> None:
        try:
            while task := self._next():
                self._answer(*task)
        except BaseException:
            self.stop()
            self._is_working = False
            raise

    def _next(self) -> tuple[Question, Order] | None:
        with self.review.lock:
            self._is_working = bool(self._waiting)
            return self._waiting[0] if self._waiting else None

    def _answer(self, question: Question, order: Order) -> None:
        def progress(text: str) -> None:
            if self.status(question) != "running":
                raise _Stopped
            self.progress(text)

        try:
            answer = supervision.run(order, progress)
        except _Stopped:
            return
        with self.review.lock:
            self.answers[question] = answer
            if self.status(question) == "running":
                self._waiting.popleft()
            is_news = question in self._unasked and answer.verdict is Judgement.FAILS
            self.on_answer(
                f"{answer.rule} is wrong at some site. The Rules tab shows where." if is_news else ""
            )


def is_built_in(rule: Proposer) -> bool:
    is_ours = rule.face is not None and rule.face.__module__.startswith("explorer.rules.")
    return is_ours or isinstance(rule, BodyProposer)
