"""Offering the reviews of this model that were saved earlier."""

from explorer.review import keeping
from explorer.review.autosave import Autosave
from explorer.views.action import Part, action
from explorer.views.desk import Desk


class Resuming(Part):
    name = "resuming"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.autosave = Autosave(self.review)

    @action
    def resume(self) -> None:
        if offer := self.autosave.offer:
            keeping.replay_recipe(self.review, offer[0])
            self.dismiss()
            self.desk.cursor.seek_undecided()

    @action
    def dismiss(self) -> None:
        self.autosave.offer = None
