"""Opening and closing the folds of a diagram."""

from explorer.views.widget.action import Controller, action


class Folds(Controller):
    name = "folds"

    @action
    def open(self, key: str) -> None:
        self.desk.stage.opened_folds.add(key)

    @action
    def close(self) -> None:
        self.desk.stage.opened_folds.clear()
