"""The curve of size against error, on which the user picks how many of a proposal's changes to accept."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from explorer.errors import ExplorerError
from explorer.review.checking import Request
from explorer.views.diagrams.curve_picture import CurvePicture, curve_picture
from explorer.views.options import parse_number
from explorer.views.widget.action import JobController, action
from explorer.views.widget.desk import Desk, Dialog

if TYPE_CHECKING:
    from explorer.review.budgeting import Budgeted, Curve

_USUAL_DB = 40


class Budgeting(JobController):
    """A curve holds for the decisions that it was made on, so it is there again after an undo."""

    name = "budgeting"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.picked = 0
        self._curve: tuple[Hashable, Curve] | None = None

    # What the template asks

    @property
    def curve(self) -> Curve | None:
        return self._curve[1] if self._curve and self._curve[0] == self._state() else None

    def picture(self, curve: Curve) -> CurvePicture:
        return curve_picture([point.size for point in curve.points], [point.snr_db for point in curve.points])

    def _state(self) -> Hashable:
        review = self.review
        return tuple(review.model.decisions), review.proposal, review.basis.inputs, review.runtime.name

    # Actions

    @action
    def ask(self) -> None:
        """Without the user's inputs it waits for them, since a curve can take minutes."""
        self.desk.dialog = Dialog("budgeting.html", "choice", self)
        if self.review.basis.inputs.feeds and not self.curve:
            self.start_job(self._measure)

    @action
    def measure(self, inputs: str = "") -> None:
        if not self.is_working:
            self.desk.judge_on(inputs)
            self.start_job(self._measure)

    @action
    def pick(self, point: int) -> None:
        if self.curve and 0 <= point < len(self.curve.points):
            self.picked = point

    @action
    def visit(self, match: str) -> None:
        found = self.review.current(match)
        self.desk.dialog = None
        self.desk.show_match(found)

    @action
    def accept_point(self, revision: int, point: int) -> None:
        from explorer.review.budgeting import accept_point  # Slow to import.

        if self.curve and (revision, point) == (self.desk.revision, self.picked):
            chosen = self.curve.points[point]
            self.start_job(lambda: self._tell(accept_point(self.review, chosen, revision, self._request)))

    @action
    def accept_within(self, min_snr: str = "") -> None:
        from explorer.review.budgeting import accept_within

        if (decibels := parse_number(min_snr)) is None:
            raise ExplorerError(
                "No budget is given; type the decibels that the output has to keep, such as 40."
            )
        self.start_job(lambda: self._tell(accept_within(self.review, decibels, self._request)))

    # In the background

    @property
    def _request(self) -> Request:
        return Request(progress=self.desk.host.progress)

    def _measure(self) -> None:
        from explorer.review.budgeting import curve

        with self.review.lock:
            state = self._state()
        measured = curve(self.review, self._request)
        with self.review.lock:
            self._curve, self.picked = (state, measured), _first_pick(measured)

    def _tell(self, budgeted: Budgeted) -> None:
        with self.review.lock:
            self.desk.notice = " ".join([str(budgeted), *budgeted.notes])
            if self.desk.dialog and self.desk.dialog.about is self:
                self.desk.dialog = None
            self.desk.cursor.seek_undecided()


def _first_pick(curve: Curve) -> int:
    """The most changes at a usual budget, or else the fewest."""
    return max((i for i, point in enumerate(curve.points) if i and point.snr_db >= _USUAL_DB), default=1)
