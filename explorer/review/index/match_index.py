"""Every match in a graph, kept up to date by looking again only around each edit."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import RLock

from explorer.graph.graph import Graph, Node
from explorer.review.index.census import Census
from explorer.review.index.followers import Followers, disturbance_of, may_be_root
from explorer.review.index.match import Match, in_order
from explorer.review.index.match_table import Key, Keys, MatchTable
from explorer.review.index.ordered_matches import OrderedMatches
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import State
from explorer.rulebook.lookout import Disturbance
from explorer.rulebook.proposer import Proposer

_CROWD = 64  # Matches.


@dataclass
class _PutOff:
    """Some proposers, and what they have missed."""

    proposers: set[Proposer]
    keys: Keys = field(default_factory=dict)
    changed: dict[Node, None] = field(default_factory=dict)
    moved: dict[Node, None] = field(default_factory=dict)


class MatchIndex:
    """The matches of a catalog's proposers in one graph, by state and by node.

    A proposer's matches are found when they are first asked for, so a rule that nobody asks about costs nothing.
    """

    def __init__(self, graph: Graph, catalog: Catalog, rejected_ids: Container[str]) -> None:
        self.catalog = catalog
        self._graph = graph
        self._table = MatchTable(rejected_ids)
        self._followers = Followers()
        self._unscanned = dict.fromkeys(catalog)  # Until the end of its scan, which the user may interrupt.
        self._scanning = RLock()  # The widget asks from a thread of its own.
        self._census: Census | None = None  # Serves the scans between two edits.
        # Three ways to spare work for a while. Each is None outside the method that is named.
        self._put_off: _PutOff | None = None  # `putting_off`
        self._set_aside: Keys | None = None  # `setting_crowds_aside`
        self._to_restore: dict[Key, Match | None] | None = None  # `after_trying`

    # Asking

    def by_state(self, state: State, proposer: Proposer | None = None) -> list[Match]:
        """In graph order. The list is the index's own, and changes with it."""
        return self.ordered(state, proposer).matches

    def ordered(self, state: State, proposer: Proposer | None = None) -> OrderedMatches:
        if self._unscanned:
            self._scan([proposer] if proposer else list(self._unscanned))
        return self._table.by_state[proposer.name if proposer else None, state]

    def of(self, proposer: Proposer) -> list[Match]:
        """In any state and any order."""
        return [match for state in State for match in self.ordered(state, proposer).in_any_order()]

    def among(self, proposers: Collection[Proposer], state: State) -> list[Match]:
        """In any order."""
        self._scan(proposers)
        return [match for proposer in proposers for match in self.ordered(state, proposer).in_any_order()]

    def with_matches(self, proposers: list[Proposer]) -> list[Proposer]:
        """Those that have any, in whichever state."""
        if self._unscanned:
            self._scan(proposers)
        return self._table.with_matches(proposers)

    def ending_in(self, root: Node, proposer: Proposer) -> Match | None:
        self._scan([proposer])
        return self._table.by_key.get((proposer, root))

    def first(self, state: State, proposer: Proposer) -> Match | None:
        """In graph order. This looks no further, so that it can be used before the others are found."""
        yielded_to = self.catalog.yielded_to_by(proposer)
        # Where it yields to itself, a later match may hide an earlier one.
        yields_to_itself = proposer in self.catalog.with_those_yielded_to(yielded_to)
        with self._scanning:
            if proposer in self._unscanned and not (yields_to_itself or proposer.about.way_out):
                self._scan(yielded_to)
                for key in self._start_scan(proposer):
                    self.refresh([key])
                    if self._table.states.get(key) is state:
                        return self._table.by_key[key]
                del self._unscanned[proposer]
        return next(iter(self.by_state(state, proposer)), None)

    def is_current(self, match: Match) -> bool:
        return self._table.by_key.get((match.proposer, match.site.root)) is match

    def at(self, node: Node) -> list[Match]:
        """The matches that contain a node, in graph order."""
        self._scan(list(self._unscanned))
        return sorted(self._table.containing(node), key=in_order)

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
            with self._scanning:
                for proposer in due:
                    self._scan_one(proposer)

    def _scan_one(self, proposer: Proposer, waiting: tuple[Proposer, ...] = ()) -> None:
        """Those that it yields to go first. `waiting` are the proposers for whose sake it is scanned."""
        if proposer not in self._unscanned or proposer in waiting:
            return
        if self.catalog.is_idle(proposer, self._graph):
            del self._unscanned[proposer]
            return
        for other in self.catalog.yielded_to_by(proposer):
            self._scan_one(other, (*waiting, proposer))
        self.refresh(self._start_scan(proposer))
        del self._unscanned[proposer]

    def _start_scan(self, proposer: Proposer) -> list[Key]:
        """Returns the places to look at, in graph order."""
        if proposer not in self._followers.all:
            self._followers.add(proposer)
        self._census = self._census or Census(self._graph)
        return [(proposer, root) for root in self._census.possible_roots(proposer.lookout)]

    # Following edits

    def update(self, removed: Sequence[Node], added: Sequence[Node]) -> list[Match]:
        """Follow an edit. Returns the matches that are new or were looked at again."""
        self._census = None
        disturbance = disturbance_of(removed, added)
        keys = self._table.take_stale(removed, disturbance.moved)
        if self._set_aside is not None and len(keys) > _CROWD:
            keys = self._without_those_that_can_wait(keys, self._set_aside)
        concerned = self._followers.concerned_by(disturbance)
        if late := self._put_off:
            late.keys |= {key: None for key in keys if key[0] in late.proposers}
            late.changed |= dict.fromkeys(disturbance.changed)
            late.moved |= dict.fromkeys(disturbance.moved)
            keys = {key: None for key in keys if key[0] not in late.proposers}
            concerned = [proposer for proposer in concerned if proposer not in late.proposers]
        return self._follow(disturbance, concerned, keys)

    @contextmanager
    def putting_off(self, proposers: Iterable[Proposer]) -> Iterator[None]:
        """These follow all edits inside at once, at the end. Until then their matches may be stale."""
        late = _PutOff(self._followers.all.keys() & proposers)
        self._put_off = late if late.proposers else None
        try:
            yield
        finally:
            self._put_off = None
        if late.moved:
            disturbance = Disturbance([node for node in late.changed if node.live], list(late.moved))
            concerned = self._followers.concerned_by(disturbance)
            self._follow(disturbance, [each for each in concerned if each in late.proposers], late.keys)

    @contextmanager
    def setting_crowds_aside(self) -> Iterator[list[Match]]:
        """Where one edit makes very many matches stale, those that can wait are found again only at the end.

        The list then gets them.
        """
        found: list[Match] = []
        self._set_aside = keys = Keys()
        try:
            yield found
        finally:
            self._set_aside = None
        found += self.refresh(keys)

    def _without_those_that_can_wait(self, keys: Keys, aside: Keys) -> Keys:
        for key in keys:
            if key[0].lookout.can_wait and key in self._table.by_key:
                self._table.drop(key)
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
            if key in self._table.by_key:
                self._table.drop(key)
            if old:
                self._table.add(key, old)
        self._table.stop_watching(added)
        return fresh, {old.id for old in before.values() if old} - {match.id for match in fresh}

    def _follow(self, disturbance: Disturbance, proposers: list[Proposer], keys: Keys) -> list[Match]:
        for proposer in proposers:
            for root in proposer.lookout.roots_near(disturbance):
                keys[proposer, root] = None
        roots = {root for _, root in keys if root.live}
        possible = {root: self._followers.that_may_end_in(root) for root in roots}
        return self.refresh(
            (proposer, root)
            for proposer, root in keys
            if proposer in possible.get(root, ()) or (proposer, root) in self._table.by_key
        )

    def refresh(self, keys: Iterable[Key]) -> list[Match]:
        """Look at these places again. Returns the matches that are there now."""
        fresh: list[Match] = []
        later: Keys = {}  # A rule that yields to others waits until those have been looked at.
        for key in keys:
            proposer, _ = key
            if proposer not in self._followers.all:
                continue
            if proposer.about.yields_to:
                later[key] = None
            else:
                self._look(key, fresh, later)
        while later:
            self._look(later.popitem()[0], fresh, later)
        return fresh

    def _look(self, key: Key, fresh: list[Match], later: Keys) -> None:
        """Replace the match at one place, and add the new one to `fresh`."""
        proposer, root = key
        old, new = self._table.by_key.get(key), None
        if self._to_restore is not None:
            self._to_restore.setdefault(key, old)
        if old:
            self._table.drop(key)
        is_open = root.live and not root.is_provisional and not self._has_to_yield(proposer, root)
        if is_open and (assessment := self.catalog.assess(proposer, root)):
            new = Match(proposer, assessment)
            fresh.append(new)
            self._table.add(key, new)
        if (old or new) and proposer.name in self._followers.yielding_to:
            for match in filter(None, (old, new)):
                self._queue_those_that_yield(match, later)

    def _queue_those_that_yield(self, match: Match, later: Keys) -> None:
        """This match has come or gone, which may hide or uncover those of the rules that give way to it."""
        for other in self._followers.yielding_to[match.rule]:
            for node in match.site.nodes:
                if other is match.proposer and node is match.site.root:
                    continue
                if node.live and may_be_root(other, node) and other in self._followers.that_may_end_in(node):
                    later[other, node] = None

    def _has_to_yield(self, proposer: Proposer, node: Node) -> bool:
        names = proposer.about.yields_to
        if not names:
            return False
        matches = self._table.containing(node)
        return any(match.rule in names and match.state is not State.BLOCKED for match in matches)
