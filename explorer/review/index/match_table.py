"""Where an index keeps its matches: by place, by state, and by what would make each stale."""

from collections import defaultdict
from collections.abc import Container, Iterable

from explorer.graph.graph import Node, Value
from explorer.review.index.match import Match
from explorer.review.index.ordered_matches import OrderedMatches
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer

Key = tuple[Proposer, Node]  # A proposer has at most one match that ends in a node.
Keys = dict[Key, None]  # A set that keeps its order.


class MatchTable:
    """The matches that an index has found. Only `add` and `drop` may change `by_key` and `by_state`."""

    def __init__(self, rejected_ids: Container[str]) -> None:
        self.by_key: dict[Key, Match] = {}
        # By a rule's name, and under None for all rules together.
        self.by_state: dict[tuple[str | None, State], OrderedMatches] = defaultdict(OrderedMatches)
        self._rejected_ids = rejected_ids
        self._totals: dict[Proposer, int] = defaultdict(int)
        self._homes: dict[Key, list[OrderedMatches]] = {}  # The collections that each match is in.
        # The matches to look at again when a node goes, and when a value gains or loses a reader.
        self._watching_node: dict[Node, Keys] = defaultdict(dict)
        self._watching_value: dict[Value | None, Keys] = defaultdict(dict)

    def has_any(self, proposer: Proposer) -> bool:
        return self._totals[proposer] > 0

    def containing(self, node: Node) -> list[Match]:
        matches = (self.by_key.get(key) for key in self._watching_node.get(node, ()))
        return [match for match in matches if match and node in match.site.nodes]

    def add(self, key: Key, match: Match) -> None:
        self.by_key[key] = match
        self._totals[match.proposer] += 1
        self._homes[key] = self._homes_for(match)
        for matches in self._homes[key]:
            matches.add(match)
        for node in (*match.site.nodes, *match.assessment.watched):
            self._watching_node[node][key] = None
        for value in match.assessment.watched_values:
            self._watching_value[value][key] = None

    def drop(self, key: Key) -> None:
        match = self.by_key.pop(key)
        self._totals[match.proposer] -= 1
        for matches in self._homes.pop(key):
            matches.remove(match)

    def take_stale(self, removed: Iterable[Node], moved: Iterable[Node]) -> Keys:
        """The places to look at again after an edit. Each is named once, until its match is added again."""
        keys: Keys = {}
        for node in removed:
            if node in self._watching_node:
                keys |= self._watching_node.pop(node)
        if self._watching_value:  # Few rules watch any.
            for node in moved:
                for value in node.inputs:
                    keys.update(self._watching_value.pop(value, ()))
        return keys

    def stop_watching(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._watching_node.pop(node, None)

    def _homes_for(self, match: Match) -> list[OrderedMatches]:
        is_rejected = bool(self._rejected_ids) and match.id in self._rejected_ids
        state = State.REJECTED if is_rejected else match.state
        return [self.by_state[None, state], self.by_state[match.rule, state]]
