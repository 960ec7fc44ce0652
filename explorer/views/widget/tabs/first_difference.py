"""First difference, in the Overview: where the proposal departs from the original, and the error along the way."""

from collections.abc import Hashable
from functools import partial

from explorer.evidence.tracing.trace import ErrorTrace
from explorer.review.first_difference import kept_trace, trace_of
from explorer.review.index.match import Match
from explorer.rulebook.checks import State
from explorer.views.diagrams import trace_pictures
from explorer.views.diagrams.diagram import Diagram
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.tabs.tab import DetourTab


class FirstDifferenceTab(DetourTab):
    """The trace is made in the background. A difference opens by itself, unless the user has gone on meanwhile."""

    name = "first_difference"
    title = "First difference"
    under = "overview"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._asked: tuple[Hashable, Hashable] = None, None  # The proposal and the inputs.

    @property
    def trace(self) -> ErrorTrace | None:
        return kept_trace(self.review)

    def diagrams(self) -> list[Diagram]:
        return trace_pictures.sides(self.trace) if self.trace else []

    def keep_up(self) -> None:
        """Have the present proposal traced on the present inputs."""
        proposal, inputs = self.review.proposal, self.review.basis.inputs
        if proposal is None and self.desk.tab == self.name:
            self.desk.tab = self.under
        if proposal and self._asked != (proposal, inputs):
            is_new, self._asked = self._asked[0] is not proposal, (proposal, inputs)
            self.desk.host.aside(partial(self._make, self._place() if is_new else None))

    def _make(self, place: Hashable) -> None:
        if self.review.proposal is None:
            return
        trace = trace_of(self.review)
        trace_pictures.plot(trace)  # While the lock is free. It is remembered.
        with self.review.lock:
            desk = self.desk
            is_idle = place == self._place() and desk.tab in (self.under, "review") and not desk.dialog
            if (
                is_idle
                and trace.first_difference
                and not any(each.match for each in self.review.model.decisions)
            ):
                self.open()

    def _place(self) -> Hashable:
        return self.desk.revision, self.desk.cursor.match

    @property
    def change(self) -> Match | None:
        """The smallest undecided one that replaces a node of the first difference."""
        found = self.trace and self.trace.first_difference
        if not (found and self.review.proposal):
            return None
        marked, kinds = found.sides[0].marked, self.review.proposal.kinds
        holding = [
            match
            for match in self.review.in_state(None, State.READY, State.BLOCKED)
            if match.proposer in kinds and any(node.first_output_name in marked for node in match.site.nodes)
        ]
        return min(holding, key=lambda match: len(match.site.nodes), default=None)

    @action
    def open(self) -> None:
        if self.review.proposal:
            self.enter(self.desk.finding)
            self.desk.tab = self.name

    @action
    def review_change(self) -> None:
        if change := self.change:
            self.desk.show_match(change)

    @action
    def use_inputs(self, inputs: str = "") -> None:
        """They become the review's, so that the changes are judged on them too."""
        self.desk.judge_on(inputs)
