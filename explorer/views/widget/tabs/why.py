"""The Why not tab: the sites that a rule nearly matches."""

import time
from functools import partial

from explorer.errors import ExplorerError
from explorer.graph.graph import Node
from explorer.review.index.match import Finding, Match
from explorer.review.search import search
from explorer.review.why import NearMiss, NearMisses, Sweep
from explorer.rulebook.checks import State
from explorer.views.diagrams.node_picture import nodes_by_key
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.tabs.tab import Tab

_FEW_NODES = 500  # So many are searched in no time that one would notice.
_STRETCH = 0.5  # Seconds of searching between two screens.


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
        self._question: object = None  # That the answers are to.
        self._answers = NearMisses([], "")
        self._sweep: Sweep | None = None
        self._running: Sweep | None = None

    def enter(self, finding: Finding | None) -> None:
        """A blocked match raises the question for its rule. Any other says nothing of what the user misses."""
        if isinstance(finding, Match) and finding.state is State.BLOCKED and not self.at:
            self.rule = finding.rule

    @property
    def has_rules(self) -> bool:
        """A proposal's kinds of change may be all there is, and they have no near misses."""
        return not all(map(self.desk.survey.is_change, self.review.catalog))

    @property
    def _asked(self) -> object:
        return self.desk.revision, self.rule, self.at

    @property
    def answers(self) -> NearMisses:
        """In a large model they come by and by. Each drawing of the tab keeps that search going."""
        if self._question != self._asked:
            self._sweep, self.choices = None, []
            self._answers, self.index = self._in_order(self._start()), 0
            self._question = self._asked
        if self._sweep and self._sweep.unfinished and self._running is not self._sweep:
            self._running = self._sweep
            self.desk.host.aside(partial(self._sweep_on, self._sweep))
        return self._answers

    @property
    def unfinished(self) -> list[str]:
        """The rules whose near misses are still to come. Ask for the answers first."""
        return self._sweep.unfinished if self._sweep else []

    def _start(self) -> NearMisses:
        review, rule = self.review, f"rule:{self.rule}" if self.rule else None
        try:
            if self.at or len(review.graph) <= _FEW_NODES:
                return review.why_not(rule, self.at or None)
            self._sweep = Sweep(review.graph, review.index, review.catalog.select(rule), are_named=bool(rule))
            return self._sweep.so_far()
        except ExplorerError as error:
            self.choices = search(review.graph, self.at) if self.at else []
            return NearMisses([], str(error))

    def _sweep_on(self, sweep: Sweep) -> None:
        """For one stretch, in another thread. After an error it stays the running one, and so ends."""
        end = time.monotonic() + _STRETCH
        while True:
            with self.review.lock:
                if sweep is not self._sweep or self._question != self._asked:
                    return
                if not sweep.step() or time.monotonic() > end:
                    self._take_up(sweep.so_far())
                    self._running = None
                    return

    def _take_up(self, found: NearMisses) -> None:
        """The site in view stays so, unless it is just the first."""
        shown = self._answers[self.index] if self.index else None
        self._answers = self._in_order(found)
        places = [(miss.proposer, miss.site.root) for miss in self._answers]
        place = (shown.proposer, shown.site.root) if shown else None
        self.index = places.index(place) if place and place in places else 0

    def _in_order(self, found: NearMisses) -> NearMisses:
        groups = found.helpful_groups()
        if not self.at:
            groups.sort(key=lambda group: (group[0].match is not None, len(group[0].differences)))
        return NearMisses([miss for group in groups for miss in group], found.summary)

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
