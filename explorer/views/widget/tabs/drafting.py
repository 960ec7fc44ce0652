"""New rule, in the Rules tab: picking nodes in a diagram, and copying the rule that matches them."""

from typing import NamedTuple

from explorer.drafting.draft import draft
from explorer.errors import ExplorerError
from explorer.graph.graph import Node
from explorer.graph.region import Region
from explorer.review.drafts import free_name, replaced_by, sites_of
from explorer.review.search import search
from explorer.rulebook.proposer import Proposer
from explorer.views.diagrams import pictures
from explorer.views.diagrams.diagram import Diagram
from explorer.views.diagrams.node_picture import key_of, nodes_by_key
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.tabs.tab import DetourTab


class Draft(NamedTuple):
    name: str
    source: str = ""
    sites: int = 0  # At which its pattern fits.
    problem: str = ""  # Why there is no source.
    replaces: Proposer | None = None  # The rule that has this name already.


class DraftingTab(DetourTab):
    """The picked nodes, and the rule that is drafted from them."""

    name = "drafting"
    title = "New rule"
    under = "rules"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.text = ""
        self.rule_name = ""  # As typed. If it is empty, one is suggested.
        self._keys: list[str] = []  # Of the picked nodes, in the order of picking.
        self._copied: dict[str, set[str]] = {}  # For each name that was copied, the keys of its nodes.
        self._draft: tuple[object, Draft] | None = None

    @property
    def picked(self) -> list[Node]:
        """Without those that an accepted rewrite has removed since."""
        return nodes_by_key(self.review.graph, self._keys)

    @property
    def found(self) -> list[Node]:
        return search(self.review.graph, self.text) if self.text else []

    def picture(self) -> Diagram:
        return pictures.of_picked(self.picked)

    @property
    def draft(self) -> Draft:
        question = (self.desk.revision, tuple(self._keys), self.rule_name)
        if self._draft is None or self._draft[0] != question:
            self._draft = question, self._write()
        return self._draft[1]

    def _write(self) -> Draft:
        nodes = self.picked
        name = self.rule_name or self._suggested_name(nodes)
        try:
            source = draft([Region(nodes)], name=name)
            sites = sites_of(source, self.review.graph)
        except ExplorerError as error:
            return Draft(name, problem=str(error))
        return Draft(name, source, sites, replaces=replaced_by(name, self.review.catalog))

    def _suggested_name(self, nodes: list[Node]) -> str:
        in_order = sorted(nodes, key=lambda node: node.order)
        operators = dict.fromkeys(node.proto.op_type for node in in_order if node.is_standard)
        stem = f"Fuse{''.join(list(operators)[:3])}"
        of_others = [name for name, keys in self._copied.items() if keys != set(self._keys)]
        return free_name(stem, self.review.catalog, of_others)

    @action
    def start(self) -> None:
        """From the site that another tab shows."""
        if self.desk.finding:
            self.start_from([key_of(node) for node in self.desk.finding.site.nodes])

    @action
    def start_from(self, keys: list[str]) -> None:
        self.clear()
        self._keys, self.desk.tab = keys, self.name
        self.enter(self.desk.finding)

    @action
    def type(self, text: str = "", rule_name: str = "") -> None:
        self.text, self.rule_name = text.strip(), rule_name.strip()

    @action
    def pick(self, key: str) -> None:
        if key not in self._keys:
            self._keys.append(key)

    @action
    def drop(self, key: str) -> None:
        if key in self._keys:
            self._keys.remove(key)

    @action
    def clear(self) -> None:
        self._keys, self.rule_name = [], ""

    @action
    def copied(self) -> None:
        """The browser has put the source on the clipboard."""
        name = self.draft.name
        self._copied[name] = set(self._keys)
        self.desk.notice = (
            f"Copied {name}. Paste it into a cell of the notebook, write its replacement, "
            f"and call view.session.add_rules({name})."
        )
