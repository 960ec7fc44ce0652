"""Drafting a rule from some nodes."""

from typing import NamedTuple

from explorer.views.action import Part, action
from explorer.views.desk import Dialog


class Draft(NamedTuple):
    node_names: list[str]
    source: str


class Drafting(Part):
    name = "drafting"

    @action
    def start(self) -> None:
        if self.desk.finding:
            self._show(list(self.desk.finding.node_names))

    @action
    def again(self, nodes: str) -> None:
        self._show([name.strip() for name in nodes.splitlines() if name.strip()])

    def _show(self, node_names: list[str]) -> None:
        draft = Draft(node_names, self.review.draft_rule(node_names))
        self.desk.dialog = Dialog("drafting.html", "draft", draft)
