"""The Why not tab: the sites that a rule nearly matches."""

from explorer.errors import ExplorerError
from explorer.graph.graph import Node
from explorer.review.index.match import Finding, Match
from explorer.review.search import search
from explorer.review.why import NearMiss, NearMisses
from explorer.rulebook.checks import State
from explorer.views.diagrams.node_picture import nodes_by_key
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.tabs.tab import Tab


class WhyTab(Tab):
    """The user's question, and the near misses that answer it."""

    name = "why"
    title = "Why not"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.rule = ""  # Empty for every rule.
        self.at = ""
        self.index = 0
        self.choices: list[Node] = []  # What `at` may mean, if it names no node.
        self._answers: tuple[object, NearMisses] | None = None

    def enter(self, finding: Finding | None) -> None:
        """A blocked match raises the question for its rule. Any other says nothing of what the user misses."""
        if isinstance(finding, Match) and finding.state is State.BLOCKED and not self.at:
            self.rule = finding.rule

    @property
    def has_rules(self) -> bool:
        """A proposal's kinds of change may be all there is, and they have no near misses."""
        return not all(map(self.desk.survey.is_change, self.review.catalog))

    @property
    def answers(self) -> NearMisses:
        question = (self.desk.revision, self.rule, self.at)
        if self._answers is None or self._answers[0] != question:
            self.choices = []
            try:
                found = self.review.why_not(f"rule:{self.rule}" if self.rule else None, self.at or None)
            except ExplorerError as error:
                found = NearMisses([], str(error))
                self.choices = search(self.review.graph, self.at) if self.at else []
            ordered = [miss for group in self._sorted_groups(found) for miss in group]
            self._answers = question, NearMisses(ordered, found.summary)
            self.index = 0
        return self._answers[1]

    def _sorted_groups(self, found: NearMisses) -> list[list[NearMiss]]:
        groups = found.helpful_groups()
        if self.at:
            return groups
        return sorted(groups, key=lambda group: (group[0].match is not None, len(group[0].differences)))

    @property
    def finding(self) -> NearMiss | None:
        return self.answers[self.index] if self.answers else None

    @action
    def ask(self, rule: str = "", at: str = "") -> None:
        self.desk.tab = self.name
        self.rule, self.at = rule, at.strip()

    @action
    def ask_at(self, key: str) -> None:
        for node in nodes_by_key(self.review.graph, [key]):
            self.at = node.label

    @action
    def step(self, by: int) -> None:
        if self.answers:
            self.index = (self.index + by) % len(self.answers)

    @action
    def choose(self, index: int) -> None:
        if 0 <= index < len(self.answers):
            self.index = index
