"""What a fused node stands for: a sub-view of the Review tab and of the Model tab."""

from explorer.review import expanding
from explorer.review.decisions.working_model import WorkingModel
from explorer.review.expanding import Expanded
from explorer.views.diagrams import pictures
from explorer.views.diagrams.diagram import Diagram
from explorer.views.diagrams.node_picture import nodes_by_key
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.tabs.tab import DetourTab


class ExpandingTab(DetourTab):
    """The node beside its definition. A fused node inside that can be expanded in turn."""

    name = "expanding"
    title = "Expand"
    under = "review"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.trail: list[Expanded] = []  # From the outermost node to the one on show.

    def diagrams(self) -> list[Diagram]:
        return pictures.of_expanded(self.trail[-1]) if self.trail else []

    @property
    def inner(self) -> list[str]:
        return expanding.fused_results(self.trail[-1].match, self.review.rules) if self.trail else []

    @action
    def result(self, match: str, op: str) -> None:
        shown = self.desk.cursor.match
        if shown and shown.id == match and self.desk.tab == "review":
            self._show(expanding.expand_result(shown, self.review.rules, op))

    @action
    def node(self, key: str, is_original: bool) -> None:
        review = self.review
        model = WorkingModel.start(review.source, review.model.input_shapes) if is_original else review.model
        for node in nodes_by_key(model.graph, [key]) if self.desk.tab == "model" else ():
            self._show(expanding.expand_node(node, review.rules))

    def _show(self, expanded: Expanded) -> None:
        self.enter(self.desk.finding)
        self.trail, self.under, self.desk.tab = [expanded], self.desk.tab, self.name

    @action
    def further(self, op: str) -> None:
        if op in self.inner:
            self.trail.append(expanding.expand_result(self.trail[-1].match, self.review.rules, op))

    @action
    def back(self) -> None:
        if len(self.trail) > 1:
            self.trail.pop()
        elif self.desk.tab == self.name:
            self.desk.tab = self.under
