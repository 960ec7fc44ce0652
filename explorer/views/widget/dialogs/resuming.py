"""Offering the reviews of this model that were saved earlier."""

from explorer.errors import count
from explorer.review.autosave import Autosave
from explorer.review.redeciding import resume
from explorer.views.widget.action import Part, action
from explorer.views.widget.desk import Desk, Dialog


class Resuming(Part):
    """The autosave, and the offer to take up an earlier one."""

    name = "resuming"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.autosave = Autosave(self.review)
        self.earlier = self.autosave.earlier()
        self.is_offering = bool(self.earlier) and not self.autosave.has_work

    @action
    def choose(self) -> None:
        self.earlier = self.autosave.earlier()
        self.desk.dialog = Dialog("resuming.html", "choice", self.earlier)

    @action
    def resume(self, name: str = "") -> None:
        """Without a name, the latest."""
        saved = next((each for each in self.earlier if name in ("", each.path.stem)), None)
        if saved is None or not (self.is_offering or self.desk.dialog):
            return
        lost = resume(self.review, saved)
        self.is_offering = False
        self.desk.notice = f"Resumed {count(len(self.review.model.decisions), 'decision')}."
        self.desk.dialog = Dialog("resuming.html", "lost", lost) if lost else None
        self.desk.cursor.seek_undecided()

    @action
    def dismiss(self) -> None:
        self.is_offering = False
