"""The Model tab: the model in Netron, with a mark at the site that the user came from."""

from functools import cached_property
from typing import Literal, NamedTuple
from uuid import uuid4

from explorer.graph.edit.snapshot import finished
from explorer.graph.edit.splice import Edit
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.matching.search.differences import marked_by
from explorer.review.decisions.working_model import WorkingModel
from explorer.review.expanding import can_expand
from explorer.review.index.match import Finding
from explorer.review.search import search
from explorer.review.why import NearMiss
from explorer.views.diagrams.node_picture import nodes_by_key
from explorer.views.widget import netron
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.tabs.tab import DetourTab

Which = Literal["original", "current"]


class View(NamedTuple):
    """What Netron is to show."""

    scope: Scope
    size: int  # Of the whole scope.
    mark: Node | None
    centre: Node | None  # Of the part that is shown. None if the scope is shown whole.


class ModelTab(DetourTab):
    """The frame that shows Netron, and the part of the model that is sent to it."""

    name = "model"
    title = "Model"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.which: Which = "current"
        self.limit = netron.FEW_NODES
        self.text = ""
        self._visited: Node | None = None  # Chosen from the search. It is marked instead of the site.
        self._clicked = ""  # The label of the node that was last clicked in Netron.
        self._id = uuid4().hex

    def enter(self, finding: Finding | None) -> None:
        super().enter(finding)
        self._visited, self._clicked = None, ""

    @property
    def near_miss(self) -> NearMiss | None:
        return self._finding if isinstance(self._finding, NearMiss) else None

    @cached_property
    def _original(self) -> Graph:
        return WorkingModel.start(self.review.source, self.review.model.input_shapes).graph

    @property
    def view(self) -> View:
        graph = self._graph
        mark = self._mark(graph)
        scope = mark.scope if mark else graph.main
        nodes = netron.drawn_nodes(scope)
        return View(scope, len(nodes), mark, (mark or nodes[0]) if len(nodes) > self.limit else None)

    @property
    def _graph(self) -> Graph:
        return self.review.graph if self.which == "current" else self._original

    @property
    def found(self) -> list[Node]:
        return search(self._graph, self.text)

    @property
    def shows_more(self) -> bool:
        return self.limit == netron.MOST_NODES

    def fused_node(self, view: View) -> Node | None:
        """The one that is clicked, or else marked, if it can be expanded."""
        clicked = (node for node in self._graph.nodes() if node.label == self._clicked)
        node = next(clicked, view.mark) if self._clicked else view.mark
        return node if node and can_expand(node, self.review.rules) else None

    def key(self, view: View) -> str:
        """Changes whenever the browser needs another model."""
        state = self.desk.revision if self.which == "current" else "original"
        part = f"{self.limit} at {view.centre.order.hex()}" if view.centre else "all"
        return f"{self._id} {state} {view.scope.path} {part}"

    def _node_of_interest(self) -> Node | None:
        if self._visited or self._finding is None:
            return self._visited
        if self.near_miss and self.near_miss.differences:
            at_fault, _ = marked_by(self.near_miss.differences[0])
            return at_fault
        return self._finding.site.root

    def _mark(self, graph: Graph) -> Node | None:
        """What stands for the node of interest in `graph`."""
        node = self._node_of_interest()
        if node is None:
            return None
        scope = graph.scopes.get(node.scope.path)
        name = node.first_output_name
        if graph is self.review.graph:
            for decision in self.review.model.decisions:  # A later rewrite may have swallowed this one.
                dropped = decision.edit.dropped if decision.edit else []
                if decision.edit and any(v.name == name and v.scope is scope for v in dropped):
                    name = _successor(decision.edit).name
        value = scope.lookup(name) if scope else None
        if value is None:
            return None
        maker = value.producer
        if maker and maker.live and maker.op != "Constant" and not maker.is_provisional:
            return maker
        return next(iter(value.users), None)

    @action
    def step(self, by: int) -> None:
        self.desk.cursor.step(by)
        self.enter(self.desk.cursor.match)

    @action
    def choose(self, which: Which) -> None:
        self.which = which

    @action
    def show_more(self, wanted: bool) -> None:
        self.limit = netron.MOST_NODES if wanted else netron.FEW_NODES

    @action
    def find(self, text: str = "") -> None:
        self.text = text.strip()

    @action
    def visit(self, key: str) -> None:
        if self.desk.tab != self.name:
            self.enter(None)
            self.desk.tab, self.which = self.name, "current"
        self._visited, self._clicked = next(iter(nodes_by_key(self._graph, [key])), None), ""

    @action
    def click(self, label: str) -> None:
        """The frame that shows Netron sends this. The mark stays, so that the picture does."""
        self._clicked = label

    @action
    def send(self, key: str, needs_program: bool = False) -> None:
        """The browser asks for this when it sees a key that is new to it."""
        if needs_program:
            self.desk.host.transmit({"kind": "program"}, netron.program())
        view = self.view
        if view.centre:
            model = netron.part(view.scope, netron.around(view.centre, self.limit))
        elif not view.scope.is_main:
            model = netron.part(view.scope, netron.drawn_nodes(view.scope))
        else:
            model = self.review.source.skeleton if self.which == "original" else finished(self.review.graph)
        self.desk.host.transmit({"kind": "model", "key": key}, netron.outline(model))


def _successor(edit: Edit) -> Value:
    """The value that stands for a site after its rewrite."""
    result = edit.definitions[-1].outputs[0]
    return edit.passed_on.get(result, result)
