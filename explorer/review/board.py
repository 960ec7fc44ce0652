"""Every match in a graph, kept up to date by looking again only around each edit."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from operator import attrgetter

from explorer.graph import constants, protos
from explorer.graph.graph import Graph, Node, Value
from explorer.matching.near_misses import below
from explorer.matching.prefilter import Glimpse, glimpse
from explorer.review.findings import Match
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import BLOCKED, assess
from explorer.rulebook.rule import Rule

REJECTED = "rejected"
Spot = tuple[type[Rule], Node]
_CONSTANT_OPS = constants.SEEN_THROUGH | {"Constant"}
in_order = attrgetter("_key")


class Board:
    """The matches of some rules in one graph, by state and by node. A *spot* is a rule and a node it may end in."""

    def __init__(self, graph: Graph, catalog: Catalog, rejected: Container[str]) -> None:
        self.catalog = catalog
        self.found: dict[Spot, Match] = {}
        self._rejected = rejected
        self._shelves: dict[tuple[str | None, str], list[Match]] = defaultdict(list)
        self._shelved: dict[Spot, str] = {}
        self._watchers: dict[Node, dict[Spot, None]] = defaultdict(dict)
        self._value_watchers: dict[Value | None, dict[Spot, None]] = defaultdict(dict)
        self._containing: dict[str, list[type[Rule]]] = defaultdict(list)
        self._foreign = [rule for rule in catalog if rule._finder]
        self._yielding = {rule.name: [r for r in catalog if rule.name in r.yields_to] for rule in catalog}
        for rule in catalog:
            for op in rule._prefilter.ops:
                self._containing[op].append(rule)
        self._candidates: dict[Glimpse, list[type[Rule]]] = {}
        ends = {op for rule in catalog for op in rule._prefilter.roots}
        with protos.bulk():
            nodes = (node for node in graph.nodes() if node.op in ends or self._foreign)
            self.refresh((rule, node) for node in nodes for rule in self._may_end_in(node))

    def shelf(self, state: str, rule: type[Rule] | None = None) -> list[Match]:
        """The matches in a state, in graph order. The list is the board's own."""
        return self._shelves[rule.name if rule else None, state]

    def is_current(self, match: Match) -> bool:
        return self.found.get((match._rule, match._site.root)) is match

    def at(self, node: Node) -> list[Match]:
        """The matches that contain a node."""
        matches = (self.found.get(spot) for spot in self._watchers.get(node, ()))
        return [match for match in matches if match and node in match._site.nodes]

    def rivals(self, match: Match) -> list[Match]:
        """The matches that this one would retire, or that would retire it."""
        site = match._site
        others = {id(other): other for node in site.nodes for other in self.at(node) if other is not match}
        found = [o for o in others.values() if o._site.root in site.nodes or site.root in o._site.nodes]
        return sorted((other for other in found if other.state != BLOCKED), key=in_order)

    def update(self, removed: Sequence[Node], added: Sequence[Node]) -> list[Match]:
        """Returns the matches that are new or were looked at again."""
        spots: dict[Spot, None] = {}
        changed = dict.fromkeys(added)
        for node in removed:
            spots.update(self._watchers.pop(node, ()))
        for node in (*removed, *added):
            if node.op in _CONSTANT_OPS:
                changed.update(dict.fromkeys(_constant_readers(node)))
            for value in node.inputs:
                spots.update(self._value_watchers.pop(value, ()))  # It has gained or lost a reader.
                # Whether a node's second output is in use decides a guard.
                if value and (maker := value.producer) and len(maker.outputs) > 1 and maker.live:
                    changed[maker] = None
        for node in changed:
            for rule in self._containing.get(node.op, ()):
                spots.update(dict.fromkeys((rule, root) for root in _roots_below(rule, node)))
        for rule in self._foreign:  # Their checks may look at who else reads a value.
            read = (
                v for node in (*removed, *added) for v in node.inputs if v and not constants.constant_of(v)
            )
            near = [*changed, *(value.producer for value in read if value.producer and value.producer.live)]
            spots.update(dict.fromkeys((rule, root) for root in below(near, rule._prefilter.height, ())))
        return self.refresh(
            s for s in spots if s in self.found or (s[1].live and s[0] in self._may_end_in(s[1]))
        )

    def refresh(self, spots: Iterable[Spot]) -> list[Match]:
        fresh: list[Match] = []
        later: dict[Spot, None] = {}
        for spot in spots:
            if spot[0].yields_to:
                later[spot] = None
            else:
                self._look(spot, fresh, later)
        while later:
            self._look(later.popitem()[0], fresh, later)
        return fresh

    def _look(self, spot: Spot, fresh: list[Match], later: dict[Spot, None]) -> None:
        rule, node = spot
        old, new = self.found.get(spot), None
        if old:
            self._drop(spot, old)
        is_open = node.live and not node.is_provisional and not self._is_covered(rule, node)
        if is_open and (found := assess(rule, node)):
            fresh.append(new := Match(rule, found))
            self._add(spot, new)
        for other in self._yielding[rule.name]:
            inside = (
                n
                for match in (old, new)
                if match
                for n in match._site.nodes
                if n.live and n.op in other._prefilter.roots
            )
            later.update(
                {(other, n): None for n in inside if other is not rule and other in self._may_end_in(n)}
            )

    def _may_end_in(self, node: Node) -> list[type[Rule]]:
        if (seen := glimpse(node)) not in self._candidates:
            self._candidates[seen] = [rule for rule in self.catalog if rule._prefilter.may_end_in(seen)]
        return self._candidates[seen] if node.outputs and node.outputs[0].name else []

    def _is_covered(self, rule: type[Rule], node: Node) -> bool:
        return bool(rule.yields_to) and any(
            m.rule in rule.yields_to and m.state != BLOCKED for m in self.at(node)
        )

    def _add(self, spot: Spot, match: Match) -> None:
        self.found[spot] = match
        self._shelved[spot] = state = (
            REJECTED if self._rejected and match.id in self._rejected else match.state
        )
        for name in (None, match.rule):
            insort(self._shelves[name, state], match, key=in_order)
        for node in (*match._site.nodes, *match._found.watched):
            self._watchers[node][spot] = None
        for value in match._found.watched_values:
            self._value_watchers[value][spot] = None

    def _drop(self, spot: Spot, match: Match) -> None:
        del self.found[spot]
        state = self._shelved.pop(spot)
        for name in (None, match.rule):
            shelf = self._shelves[name, state]
            del shelf[bisect_left(shelf, match._key, key=in_order)]


def _roots_below(rule: type[Rule], start: Node) -> Iterator[Node]:
    """Where a match that contains `start` could end."""
    prefilter = rule._prefilter
    level = {start: None}
    for _ in range(prefilter.height):
        yield from (node for node in level if node.op in prefilter.roots)
        level = {
            user: None
            for node in level
            if (readers := prefilter.readers[node.op])
            for value in node.outputs
            for user in value.users
            if user.op in readers
        }
        if not level:
            return


def _constant_readers(node: Node) -> Iterator[Node]:
    level = [node]
    for _ in range(constants.DEPTH + 1):
        users = dict.fromkeys(user for node in level for value in node.outputs for user in value.users)
        yield from users
        if not (level := [user for user in users if user.op in _CONSTANT_OPS]):
            return
