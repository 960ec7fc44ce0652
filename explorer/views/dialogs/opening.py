"""Opening another model, or a recipe."""

from pathlib import Path

from explorer.api.session import Session
from explorer.errors import count
from explorer.review import keeping
from explorer.views.action import Part, action
from explorer.views.desk import Dialog
from explorer.views.options import parse_path, parse_shapes_field


class Opening(Part):
    name = "opening"

    @action
    def ask_for_model(self) -> None:
        self.desk.dialog = Dialog("opening.html", "model")

    @action
    def open_model(self, path: str, shapes: str = "") -> None:
        session = Session(Path(parse_path(path)), self.review.catalog, None, parse_shapes_field(shapes))
        self.desk.host.show(session)

    @action
    def ask_for_recipe(self) -> None:
        self.desk.dialog = Dialog("opening.html", "recipe")

    @action
    def replay(self, path: str) -> None:
        keeping.replay_recipe(self.review, parse_path(path))
        self.desk.notice = f"Replayed {count(len(self.review.model.decisions), 'decision')}."
        self.desk.dialog = None
