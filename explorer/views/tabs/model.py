"""The Model tab: the whole model in Netron, with a mark at the site that the user came from."""

from typing import Literal
from uuid import uuid4

from explorer.graph.graph import Value
from explorer.graph.snapshot import finished
from explorer.graph.splice import Edit
from explorer.review.match import Finding
from explorer.review.working_model import Address
from explorer.views import netron
from explorer.views.action import action
from explorer.views.desk import Desk
from explorer.views.tabs.tab import Tab

Which = Literal["original", "current"]


class ModelTab(Tab):
    name = "model"
    title = "Model"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.which: Which = "current"
        self._finding: Finding | None = None
        self._id = uuid4().hex

    def enter(self, finding: Finding | None) -> None:
        self._finding = finding

    @property
    def finding(self) -> Finding | None:
        return self._finding

    @property
    def key(self) -> str:
        """Changes whenever the browser needs another model."""
        return f"{self._id} {self.desk.revision if self.which == 'current' else 'original'}"

    @property
    def fits_netron(self) -> bool:
        size = self.desk.size if self.which == "current" else self.desk.original_size
        return size <= netron.MAX_NODES

    @property
    def focus(self) -> str:
        """The name of the node to mark."""
        if self.finding is None:
            return ""
        root, model = self.finding.site.root, self.review.model
        name = root.outputs[0].name
        for decision in model.decisions:  # A later rewrite may have swallowed this one.
            if decision.edit and any(value.name == name for value in decision.edit.dropped):
                name = _successor(decision.edit).name
        now = model.node_at(Address(root.scope.path, name)) or root
        while now.scope.owner:
            now = now.scope.owner
        return (now if self.which == "current" or root.scope.owner else root).label

    @action
    def step(self, by: int) -> None:
        self.desk.cursor.step(by)
        self._finding = self.desk.cursor.match

    @action
    def choose(self, which: Which) -> None:
        self.which = which

    @action
    def send(self, key: str, needs_program: bool = False) -> None:
        """The browser asks for this when it sees a key that is new to it."""
        if needs_program:
            self.desk.host.transmit({"kind": "program"}, netron.program())
        skeleton = self.review.source.skeleton if self.which == "original" else finished(self.review.graph)
        self.desk.host.transmit({"kind": "model", "key": key}, netron.outline(skeleton))


def _successor(edit: Edit) -> Value:
    """The value that stands for a site after its rewrite."""
    result = edit.definitions[-1].outputs[0]
    return edit.passed_on.get(result, result)
