"""Every match in a graph, kept up to date by looking again only around each edit."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from threading import RLock

from explorer.graph import constants, protos
from explorer.graph.graph import Graph, Node, Value
from explorer.matching.prefilter import Glimpse, glimpse
from explorer.review.census import Census
from explorer.review.match import Match
from explorer.review.ordered_matches import OrderedMatches
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Disturbance, Proposer

Key = tuple[Proposer, Node]  # A proposer has at most one match that ends in a node.
in_order = attrgetter("sort_key")
_CROWD = 64  # Matches.


@dataclass
class _PutOff:
    """Some proposers, and what they have missed."""

    proposers: set[Proposer]
    keys: dict[Key, None] = field(default_factory=dict)
    changed: dict[Node, None] = field(default_factory=dict)
    moved: dict[Node, None] = field(default_factory=dict)


class MatchIndex:
    """The matches of a catalog's proposers in one graph, by state and by node.

    A proposer's matches are found when they are first asked for, so a rule that nobody asks about costs nothing.
    """

    def __init__(self, graph: Graph, catalog: Catalog, rejected_ids: Container[str]) -> None:
        self.catalog = catalog
        self._graph = graph
        self._rejected_ids = rejected_ids
        self._matches: dict[Key, Match] = {}
        self._totals: dict[Proposer, int] = defaultdict(int)
        self._homes: dict[Key, list[OrderedMatches]] = {}  # The collections that each match is in.
        # By a rule's name, and under None for all rules together.
        self._by_state: dict[tuple[str | None, State], OrderedMatches] = defaultdict(OrderedMatches)
        self._offered = OrderedMatches()
        self._followed: dict[Proposer, None] = {}  # From the start of their scan on, these see each edit.
        self._unscanned = dict.fromkeys(catalog)  # Until its end, since the user may interrupt it.
        self._scanning = RLock()  # The widget asks from a thread of its own.
        self._is_offer_complete = False
        self._census: Census | None = None  # Serves the scans between two edits.
        self._put_off: _PutOff | None = None
        self._set_aside: dict[Key, None] | None = None
        self._to_restore: dict[Key, Match | None] | None = None
        # The matches to look at again when a node goes, and when a value gains or loses a reader.
        self._watching_node: dict[Node, dict[Key, None]] = defaultdict(dict)
        self._watching_value: dict[Value | None, dict[Key, None]] = defaultdict(dict)
        # These four list only followed proposers.
        self._by_glimpse: dict[Glimpse, list[Proposer]] = {}
        self._affected_by_op: dict[str, list[Proposer]] = defaultdict(list)
        self._affected_by_any_op: list[Proposer] = []
        self._yielding_to: dict[str, list[Proposer]] = defaultdict(list)

    # Asking

    def by_state(self, state: State, proposer: Proposer | None = None) -> list[Match]:
        """In graph order. The list is the index's own, and changes with it."""
        return self.ordered(state, proposer).matches

    def ordered(self, state: State, proposer: Proposer | None = None) -> OrderedMatches:
        if self._unscanned:
            self._scan([proposer] if proposer else list(self._unscanned))
        return self._by_state[proposer.name if proposer else None, state]

    def offered(self) -> OrderedMatches:
        """The ready matches, without those of rules that the catalog holds back."""
        if not self._is_offer_complete:
            self._scan(proposer for proposer in self.catalog if not self.catalog.holds_back(proposer))
            self._is_offer_complete = True
        return self._offered

    def of(self, proposer: Proposer) -> list[Match]:
        """In any state and any order."""
        return [match for state in State for match in self.ordered(state, proposer).in_any_order()]

    def among(self, proposers: Collection[Proposer], state: State) -> list[Match]:
        """In any order."""
        self._scan(proposers)
        return [match for proposer in proposers for match in self.ordered(state, proposer).in_any_order()]

    def has_any(self, proposer: Proposer) -> bool:
        if proposer in self._unscanned:
            self._scan([proposer])
        return self._totals[proposer] > 0

    def ending_in(self, root: Node, proposer: Proposer) -> Match | None:
        self._scan([proposer])
        return self._matches.get((proposer, root))

    def is_current(self, match: Match) -> bool:
        return self._matches.get((match.proposer, match.site.root)) is match

    def at(self, node: Node) -> list[Match]:
        """The matches that contain a node, in graph order."""
        self._scan(list(self._unscanned))
        return sorted(self._known_at(node), key=in_order)

    def rivals(self, match: Match) -> list[Match]:
        """The matches that this one would retire, or that would retire it."""
        site = match.site
        overlapping = {
            id(other): other for node in site.nodes for other in self.at(node) if other is not match
        }
        rivals = [
            other
            for other in overlapping.values()
            if other.state is not State.BLOCKED
            and (other.site.root in site.nodes or site.root in other.site.nodes)
        ]
        return sorted(rivals, key=in_order)

    # Scanning

    def _scan(self, proposers: Iterable[Proposer]) -> None:
        if due := [proposer for proposer in proposers if proposer in self._unscanned]:
            with self._scanning, protos.lasting():
                for proposer in due:
                    self._scan_one(proposer)

    def _scan_one(self, proposer: Proposer, waiting: tuple[Proposer, ...] = ()) -> None:
        """Those that it yields to go first. `waiting` are the proposers for whose sake it is scanned."""
        if proposer not in self._unscanned or proposer in waiting:
            return
        for other in filter(None, map(self.catalog.by_name.get, proposer.about.yields_to)):
            self._scan_one(other, (*waiting, proposer))
        if proposer not in self._followed:
            self._start_following(proposer)
        self._census = self._census or Census(self._graph)
        self.refresh([(proposer, root) for root in self._census.possible_roots(proposer)])
        del self._unscanned[proposer]

    def _start_following(self, proposer: Proposer) -> None:
        self._by_glimpse.clear()
        if proposer.ops is None:
            self._affected_by_any_op.append(proposer)
        for op in proposer.ops or ():
            self._affected_by_op[op].append(proposer)
        for name in proposer.about.yields_to:
            self._yielding_to[name].append(proposer)
        self._followed[proposer] = None

    # Following edits

    def update(self, removed: Sequence[Node], added: Sequence[Node]) -> list[Match]:
        """Follow an edit. Returns the matches that are new or were looked at again."""
        self._census = None
        keys: dict[Key, None] = {}
        moved = [*removed, *added]
        for node in removed:
            if node in self._watching_node:
                keys |= self._watching_node.pop(node)
        if self._watching_value:  # Few rules watch any.
            for node in moved:
                for value in node.inputs:
                    keys.update(self._watching_value.pop(value, ()))
        if self._set_aside is not None and len(keys) > _CROWD:
            keys = self._without_those_that_can_wait(keys, self._set_aside)
        disturbance = Disturbance(list(dict.fromkeys([*added, *_changed_by(moved)])), moved)
        concerned = self._concerned_by(disturbance)
        if late := self._put_off:
            late.keys |= {key: None for key in keys if key[0] in late.proposers}
            late.changed |= dict.fromkeys(disturbance.changed)
            late.moved |= dict.fromkeys(moved)
            keys = {key: None for key in keys if key[0] not in late.proposers}
            concerned = [proposer for proposer in concerned if proposer not in late.proposers]
        return self._follow(disturbance, concerned, keys)

    @contextmanager
    def putting_off(self, proposers: Iterable[Proposer]) -> Iterator[None]:
        """These follow all edits inside at once, at the end. Until then their matches may be stale."""
        late = _PutOff(self._followed.keys() & proposers)
        self._put_off = late if late.proposers else None
        try:
            yield
        finally:
            self._put_off = None
        if late.moved:
            disturbance = Disturbance([node for node in late.changed if node.live], list(late.moved))
            concerned = [
                proposer for proposer in self._concerned_by(disturbance) if proposer in late.proposers
            ]
            self._follow(disturbance, concerned, late.keys)

    @contextmanager
    def setting_crowds_aside(self) -> Iterator[list[Match]]:
        """Where one edit makes very many matches stale, those that can wait are found again only at the end.

        The list then gets them.
        """
        found: list[Match] = []
        self._set_aside = keys = dict[Key, None]()
        try:
            yield found
        finally:
            self._set_aside = None
        found += self.refresh(keys)

    def _without_those_that_can_wait(self, keys: dict[Key, None], aside: dict[Key, None]) -> dict[Key, None]:
        for key in keys:
            if key[0].can_wait and key in self._matches:
                self._drop(key, self._matches[key])
                aside[key] = None
        return {key: None for key in keys if key not in aside}

    def after_trying(self, removed: Sequence[Node], added: Sequence[Node]) -> tuple[list[Match], set[str]]:
        """Like `update`, for an edit that is about to be reverted. The index stays as it is.

        Also returns the ids of the matches that the edit would retire. Every proposer must have been asked before.
        """
        self._to_restore = before = dict[Key, Match | None]()
        fresh = self.update(removed, added)
        self._to_restore = None
        for key, old in before.items():
            if key in self._matches:
                self._drop(key, self._matches[key])
            if old:
                self._add(key, old)
        for node in added:
            self._watching_node.pop(node, None)
        return fresh, {old.id for old in before.values() if old} - {match.id for match in fresh}

    def _concerned_by(self, disturbance: Disturbance) -> list[Proposer]:
        by_op = {p: None for node in disturbance.changed for p in self._affected_by_op.get(node.op, ())}
        return [*by_op, *self._affected_by_any_op]

    def _follow(
        self, disturbance: Disturbance, proposers: list[Proposer], keys: dict[Key, None]
    ) -> list[Match]:
        for proposer in proposers:
            for root in proposer.roots_near(disturbance):
                keys[proposer, root] = None
        possible = {root: self._proposers_at(root) for root in {root for _, root in keys} if root.live}
        return self.refresh(
            (proposer, root)
            for proposer, root in keys
            if proposer in possible.get(root, ()) or (proposer, root) in self._matches
        )

    def refresh(self, keys: Iterable[Key]) -> list[Match]:
        """Look at these places again. Returns the matches that are there now."""
        fresh: list[Match] = []
        later: dict[Key, None] = {}  # A rule that yields to others waits until those have been looked at.
        for key in keys:
            proposer, _ = key
            if proposer not in self._followed:
                continue
            if proposer.about.yields_to:
                later[key] = None
            else:
                self._look(key, fresh, later)
        while later:
            self._look(later.popitem()[0], fresh, later)
        return fresh

    def _look(self, key: Key, fresh: list[Match], later: dict[Key, None]) -> None:
        """Replace the match at one place, and add the new one to `fresh`."""
        proposer, root = key
        old, new = self._matches.get(key), None
        if self._to_restore is not None:
            self._to_restore.setdefault(key, old)
        if old:
            self._drop(key, old)
        is_open = root.live and not root.is_provisional and not self._has_to_yield(proposer, root)
        if is_open and (assessment := self.catalog.assess(proposer, root)):
            new = Match(proposer, assessment)
            fresh.append(new)
            self._add(key, new)
        if (old or new) and proposer.name in self._yielding_to:
            for match in filter(None, (old, new)):
                self._queue_those_that_yield(match, later)

    def _queue_those_that_yield(self, match: Match, later: dict[Key, None]) -> None:
        """This match has come or gone, which may hide or uncover those of the rules that give way to it."""
        for other in self._yielding_to[match.rule]:
            if other is match.proposer:
                continue
            for node in match.site.nodes:
                if node.live and _may_be_root(other, node) and other in self._proposers_at(node):
                    later[other, node] = None

    def _proposers_at(self, node: Node) -> list[Proposer]:
        """Those whose sites may end in this node."""
        if not (node.outputs and node.outputs[0].name):
            lenient = (proposer for proposer in self._followed if not proposer.needs_first_output)
            return [proposer for proposer in lenient if _may_be_root(proposer, node)]
        seen = glimpse(node)
        if seen not in self._by_glimpse:
            candidates = (proposer for proposer in self._followed if _may_be_root(proposer, node))
            self._by_glimpse[seen] = [proposer for proposer in candidates if proposer.may_end_in(seen)]
        return self._by_glimpse[seen]

    def _has_to_yield(self, proposer: Proposer, node: Node) -> bool:
        names = proposer.about.yields_to
        if not names:
            return False
        return any(match.rule in names and match.state is not State.BLOCKED for match in self._known_at(node))

    def _known_at(self, node: Node) -> list[Match]:
        matches = (self._matches.get(key) for key in self._watching_node.get(node, ()))
        return [match for match in matches if match and node in match.site.nodes]

    def _add(self, key: Key, match: Match) -> None:
        is_rejected = bool(self._rejected_ids) and match.id in self._rejected_ids
        state = State.REJECTED if is_rejected else match.state
        self._matches[key] = match
        self._totals[match.proposer] += 1
        self._homes[key] = self._lists_for(match, state)
        for matches in self._homes[key]:
            matches.add(match)
        for node in (*match.site.nodes, *match.assessment.watched):
            self._watching_node[node][key] = None
        for value in match.assessment.watched_values:
            self._watching_value[value][key] = None

    def _drop(self, key: Key, match: Match) -> None:
        del self._matches[key]
        self._totals[match.proposer] -= 1
        for matches in self._homes.pop(key):
            matches.remove(match)

    def _lists_for(self, match: Match, state: State) -> list[OrderedMatches]:
        lists = [self._by_state[None, state], self._by_state[match.rule, state]]
        if state is State.READY and not self.catalog.holds_back(match.proposer):
            lists.append(self._offered)
        return lists


def _may_be_root(proposer: Proposer, node: Node) -> bool:
    return proposer.root_ops is None or node.op in proposer.root_ops


def _changed_by(moved: Sequence[Node]) -> Iterator[Node]:
    """The nodes that stay, but mean something else to a rule now that these have come or gone."""
    for node in moved:
        if node.op in constants.CONSTANT_OPS:
            yield from _constant_readers(node)
        for value in node.inputs:
            # Whether a node's second output is in use decides a guard.
            if value and (maker := value.producer) and len(maker.outputs) > 1 and maker.live:
                yield maker


def _constant_readers(node: Node) -> Iterator[Node]:
    level = [node]
    for _ in range(constants.DEPTH + 1):
        users = dict.fromkeys(user for node in level for value in node.outputs for user in value.users)
        yield from users
        level = [user for user in users if user.op in constants.CONSTANT_OPS]
        if not level:
            return
