"""Taking decisions back, after asking if later ones would go with them."""

from collections.abc import Sequence
from typing import NamedTuple

from explorer.errors import count
from explorer.review import redeciding
from explorer.review.decisions.working_model import Decision
from explorer.review.index.match import Match
from explorer.views.widget.action import Controller, action
from explorer.views.widget.desk import Desk, Dialog


class PendingTakeBack(NamedTuple):
    revision: int
    unwanted: Sequence[Decision | Match]
    dependents: list[Decision]


def take_back_or_ask(desk: Desk, unwanted: Sequence[Decision | Match]) -> None:
    if dependents := redeciding.dependents(desk.review, unwanted):
        desk.dialog = Dialog(
            "taking_back.html", "question", PendingTakeBack(desk.revision, unwanted, dependents)
        )
    else:
        _take_back(desk, unwanted)


def _take_back(desk: Desk, unwanted: Sequence[Decision | Match]) -> None:
    dependents = redeciding.take_back(desk.review, unwanted)
    desk.notice = f"Took back {count(len(unwanted) + len(dependents), 'decision')}."


class TakingBack(Controller):
    name = "taking_back"

    @action
    def confirm(self) -> None:
        question = self.desk.dialog and self.desk.dialog.about
        if not isinstance(question, PendingTakeBack):
            return
        self.desk.dialog = None
        if question.revision == self.desk.revision:
            _take_back(self.desk, question.unwanted)
        else:
            self.desk.notice = "Nothing was taken back, since the review changed while you were asked."
