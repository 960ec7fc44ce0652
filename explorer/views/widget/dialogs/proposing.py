"""Choosing a proposal and a tolerance for its changes, and making a rule of one kind of them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from explorer.changes.optimizers import NAMES
from explorer.drafting.draft import is_finished
from explorer.errors import count
from explorer.evidence.tolerance import Tolerance
from explorer.review.drafts import free_name
from explorer.review.proposing import drop_proposal, use_optimizer, use_proposal
from explorer.views.options import parse_number, parse_path
from explorer.views.widget.action import JobController, action
from explorer.views.widget.desk import Desk, Dialog
from explorer.views.widget.listing import Filter


class _Draft(NamedTuple):
    name: str
    source: str
    is_finished: bool


class Proposing(JobController):
    """The dialogs about another optimiser's work."""

    name = "proposing"
    optimizers = NAMES

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._drafted: dict[str, str] = {}  # For each kind, the name of its draft.

    @action
    def ask(self) -> None:
        self.desk.dialog = Dialog("proposing.html", "choice", self)

    @action
    def run_optimizer(self, optimizer: str) -> None:
        self._adopt(lambda: use_optimizer(self.review, optimizer, self.desk.host.progress))

    @action
    def open_file(self, path: str) -> None:
        file = Path(parse_path(path))
        self._adopt(lambda: use_proposal(self.review, file, self.desk.host.progress))

    @action
    def drop(self) -> None:
        if self.review.proposal and not self.is_working:
            name = self.review.proposal.name
            drop_proposal(self.review)
            self.desk.dialog, self.desk.tab, self.desk.notice = None, "overview", f"Put {name} aside."

    def _adopt(self, propose: Callable[[], None]) -> None:
        def work() -> None:
            propose()
            with self.review.lock:
                self._show_changes()

        self.start_job(work)

    def _show_changes(self) -> None:
        desk, proposal = self.desk, self.review.proposal
        assert proposal
        # Someone who has closed the dialog and gone on reviewing must not find another match under their keys.
        if desk.dialog and desk.dialog.about is self:
            desk.dialog, desk.tab = None, "overview"
            desk.cursor.filter = Filter()
            desk.cursor.go(next(iter(proposal.kinds), None), 0)
        else:
            desk.notice = f"{proposal.name} makes {count(len(proposal.changes), 'change')}; see the overview."

    @action
    def make_a_rule(self, kind: str) -> None:
        of_others = [name for other, name in self._drafted.items() if other != kind]
        name = self._drafted[kind] = free_name("MyRule", self.review.catalog, of_others)
        source = self.review.draft_from_kind(kind, name)
        self.desk.dialog = Dialog("proposing.html", "drafted", _Draft(name, source, is_finished(source)))

    @action
    def copied(self) -> None:
        """The browser has put the drafted rule on the clipboard."""
        if self.desk.dialog and isinstance(draft := self.desk.dialog.about, _Draft):
            steps = "Paste it into a cell" if draft.is_finished else "Paste it into a cell, finish it"
            self.desk.notice = f"Copied the rule. {steps}, and call view.session.add_rules({draft.name})."

    @action
    def use_tolerance(self, rtol: str = "", atol: str = "", inputs: str = "") -> None:
        self.desk.judge_on(inputs, Tolerance(parse_number(rtol), parse_number(atol)))
