"""Opening another model or a recipe, and giving input shapes."""

from dataclasses import replace
from pathlib import Path

from explorer.api.session import Session, review_of
from explorer.errors import ExplorerError, count
from explorer.review.keeping.restoring import replay_recipe
from explorer.review.redeciding import use_input_shapes
from explorer.views.options import parse_path, parse_shapes_field
from explorer.views.widget.action import Controller, action
from explorer.views.widget.desk import Dialog
from explorer.views.widget.listing import Filter


class Opening(Controller):
    """The dialogs that start a review anew."""

    name = "opening"

    @action
    def ask_for_model(self) -> None:
        self.desk.dialog = Dialog("opening.html", "model")

    @action
    def open_model(self, path: str, shapes: str = "") -> None:
        # Where a proposal's changes were all there is, the next model gets the installed rules.
        rules = self.review.rules if self.review.rules.by_name else None
        session = Session(Path(parse_path(path)), rules, None, parse_shapes_field(shapes))
        review, notice = review_of(session), ""
        try:
            review.refuse_target(target := self.review.target)
            review.history.start_from(replace(review.basis, target=target))
        except ExplorerError:
            notice = f"This model is at opset {review.graph.opset}, so the target is no longer {target}."
        self.desk.host.show(session, notice)

    @action
    def ask_for_shapes(self) -> None:
        source = self.review.source.skeleton.graph
        weights = {tensor.name for tensor in source.initializer}
        values = self.review.graph.main.values
        inputs = {info.name: values[info.name].type() for info in source.input if info.name not in weights}
        self.desk.dialog = Dialog("opening.html", "shapes", inputs)

    @action
    def use_shapes(self, shapes: str) -> None:
        self.desk.tell(use_input_shapes(self.review, parse_shapes_field(shapes)))
        self.desk.cursor.filter = Filter()
        self.desk.cursor.seek_undecided()

    @action
    def ask_for_recipe(self) -> None:
        self.desk.dialog = Dialog("opening.html", "recipe")

    @action
    def replay(self, path: str) -> None:
        news = replay_recipe(self.review, parse_path(path))
        self.desk.tell(news, f"Replayed {count(len(self.review.model.decisions), 'decision')}.")
