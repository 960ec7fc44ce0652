"""Offering the reviews of this model that were saved earlier."""

from explorer.errors import count
from explorer.review.keeping.autosave import Autosave
from explorer.review.keeping.restoring import resume
from explorer.views.widget.action import Controller, action
from explorer.views.widget.desk import Desk, Dialog


class Resuming(Controller):
    """The autosave, and the offer to take up an earlier one."""

    name = "resuming"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.autosave = Autosave(self.review)
        self.earlier = self.autosave.earlier()
        self._is_answered = not self.earlier

    @property
    def is_offering(self) -> bool:
        """Deciding anything is an answer too."""
        self._is_answered = self._is_answered or self.autosave.has_work
        return not self._is_answered

    @action
    def choose(self) -> None:
        self.earlier = self.autosave.earlier()
        self.desk.dialog = Dialog("resuming.html", "choice", self.earlier)

    @action
    def resume(self, name: str = "", python: str = "") -> None:
        """Without a name, the latest. `python` is the interpreter that the button said it would run."""
        saved = next((each for each in self.earlier if name in ("", each.path.stem)), None)
        if saved is None or not (self.is_offering or self.desk.dialog):
            return
        news = resume(self.review, saved.recipe, saved.path, python=python)
        self._is_answered = True
        self.desk.tell(news, f"Resumed {count(len(self.review.model.decisions), 'decision')}.")
        self.desk.cursor.seek_undecided()

    @action
    def dismiss(self) -> None:
        self._is_answered = True
