"""Opening another model or a recipe, and giving input shapes."""

from pathlib import Path

from explorer.api.session import Session
from explorer.errors import count
from explorer.review import keeping
from explorer.review.redeciding import use_input_shapes
from explorer.rulebook.catalog import installed
from explorer.views.options import parse_path, parse_shapes_field
from explorer.views.widget.action import Part, action
from explorer.views.widget.desk import Dialog
from explorer.views.widget.listing import Filter


class Opening(Part):
    """The dialogs that start a review anew."""

    name = "opening"

    @action
    def ask_for_model(self) -> None:
        self.desk.dialog = Dialog("opening.html", "model")

    @action
    def open_model(self, path: str, shapes: str = "") -> None:
        # A proposal's changes belong to this model. Where they are all there is, the next gets the installed rules.
        catalog = self.review.catalog
        rules = [rule for rule in catalog if not self.desk.survey.is_change(rule)] or installed()
        session = Session(Path(parse_path(path)), catalog.with_rules(rules), None, parse_shapes_field(shapes))
        self.desk.host.show(session)

    @action
    def ask_for_shapes(self) -> None:
        source = self.review.source.skeleton.graph
        weights = {tensor.name for tensor in source.initializer}
        values = self.review.graph.scopes[""].values
        inputs = {info.name: values[info.name].type() for info in source.input if info.name not in weights}
        self.desk.dialog = Dialog("opening.html", "shapes", inputs)

    @action
    def use_shapes(self, shapes: str) -> None:
        given, lost = parse_shapes_field(shapes), []
        if given != {name: list(dims) for name, dims in self.review.model.input_shapes.items()}:
            lost = use_input_shapes(self.review, given)
        self.desk.dialog = Dialog("resuming.html", "lost", lost) if lost else None
        self.desk.cursor.filter = Filter()
        self.desk.cursor.seek_undecided()

    @action
    def ask_for_recipe(self) -> None:
        self.desk.dialog = Dialog("opening.html", "recipe")

    @action
    def replay(self, path: str) -> None:
        keeping.replay_recipe(self.review, parse_path(path))
        self.desk.notice = f"Replayed {count(len(self.review.model.decisions), 'decision')}."
        self.desk.dialog = None
