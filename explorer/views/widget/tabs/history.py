"""The History tab: the decisions so far, undoing them, and the evidence on the whole model."""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from explorer.errors import count
from explorer.review.checking import Request, bisect, compare_whole
from explorer.review.decisions.basis import differences
from explorer.review.decisions.history import Step
from explorer.review.decisions.working_model import Decision
from explorer.views.options import parse_path
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.dialogs.taking_back import take_back_or_ask
from explorer.views.widget.tabs.tab import Tab

PAGE_SIZE = 100


class Run(NamedTuple):
    """Decisions in a row that one step made."""

    start: int  # The position of the first among all decisions.
    decisions: list[Decision]


def _in_words(step: Step) -> str:
    on_matches = [decision for decision in step.added if decision.match]
    parts = []
    if on_matches:
        parts.append(str(on_matches[0]) if len(on_matches) == 1 else count(len(on_matches), "decision"))
    elif changed := differences(step.start_basis, step.end_basis):
        parts.append(f"the step to {', '.join(changed)}")
    elif not step.added:
        parts.append("a replay, a take-back or a changed rule")
    before, after = step.start.graph.opset, step.end.graph.opset
    if before != after or not parts:
        parts.append(f"the step from opset {before} to {after}")
    return " and ".join(parts)


class HistoryTab(Tab):
    """A page of decisions, and the comparison of the whole model."""

    name = "history"
    title = "History"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.page = 0
        self.unfolded: int | None = None  # The start of the run that is listed decision by decision.
        self.inputs = ""  # The path that the user last compared on.

    def runs(self) -> list[Run]:
        """Newest first."""
        decisions = self.review.model.decisions

        def kind(position: int) -> object:
            decision = decisions[position]
            return decision.step, decision.action, decision.opset

        runs = []
        for _, group in groupby(range(len(decisions)), kind):
            positions = list(group)
            runs.append(Run(positions[0], [decisions[position] for position in positions]))
        return runs[::-1]

    def page_of(self, runs: list[Run]) -> tuple[int, list[Run], bool]:
        """The number of the page in view, its runs, and whether older ones follow."""
        page = max(0, min(self.page, (len(runs) - 1) // PAGE_SIZE))
        end = (page + 1) * PAGE_SIZE
        return page, runs[end - PAGE_SIZE : end], end < len(runs)

    @action
    def turn_to(self, page: int) -> None:
        self.page = page

    @action
    def unfold(self, start: int | None = None) -> None:
        self.unfolded = start

    @action
    def undo(self, revision: int) -> None:
        if revision == self.desk.revision and self.review.undo():
            self._announce("Undid", self.review.history.undone[-1])

    @action
    def redo(self, revision: int) -> None:
        if revision == self.desk.revision and self.review.redo():
            self._announce("Redid", self.review.history.done[-1])

    def _announce(self, verb: str, step: Step) -> None:
        self.desk.notice = f"{verb}: {_in_words(step)}."
        if step.made and step.made[0].match:
            self.desk.cursor.reveal(step.made[0].match)

    @action
    def take_back(self, revision: int, start: int, length: int) -> None:
        if revision == self.desk.revision:
            take_back_or_ask(self.desk, self.review.model.decisions[start : start + length])

    @action
    def compare(self, inputs: str = "") -> None:
        self.inputs = inputs.strip()

        def work() -> None:
            compare_whole(self.review, replace(self._request(), progress=self.desk.host.progress))

        self.desk.host.in_background(work)

    @action
    def find_fault(self) -> None:
        def work() -> None:
            self.desk.host.progress("Looking for the first rewrite that changes the outputs")
            if match := bisect(self.review, self._request()):
                self.desk.show_match(match)
                self.desk.notice = "The outputs first differ after this rewrite."
            else:
                self.desk.notice = "The outputs agree."

        self.desk.host.in_background(work)

    def _request(self) -> Request:
        return Request(parse_path(self.inputs) if self.inputs else self.review.basis.inputs)
