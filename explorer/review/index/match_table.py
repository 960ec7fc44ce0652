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
    """The matches that an index has found. Only `add` and `drop` may change its public members."""

    def __init__(self, rejected_ids: Container[str]) -> None:
        self.by_key: dict[Key, Match] = {}
        # By a rule's name, and under None for all rules together.
        self.by_state: dict[tuple[str | None, State], OrderedMatches] = defaultdict(OrderedMatches)
        self.states: dict[Key, State] = {}  # Under which each match is listed.
        self._rejected_ids = rejected_ids
        self._totals: dict[Proposer, int] = defaultdict(int)
        # The matches to look at again when a node goes, and when a value gains or loses a reader.
        # Most nodes have one such match, and then all of its nodes share one tuple.
        self._watching_node: dict[Node, Keys | tuple[Key]] = {}
        self._watching_value: dict[Value | None, Keys] = defaultdict(dict)

    def with_matches(self, proposers: Iterable[Proposer]) -> list[Proposer]:
        return list(filter(self._totals.get, proposers))

    def containing(self, node: Node) -> list[Match]:
        matches = map(self.by_key.get, self._watching_node.get(node, ()))
        return [match for match in matches if match and node in match.site.nodes]

    def add(self, key: Key, match: Match) -> None:
        self.by_key[key] = match
        self._totals[match.proposer] += 1
        is_rejected = bool(self._rejected_ids) and match.id in self._rejected_ids
        state = self.states[key] = State.REJECTED if is_rejected else match.state
        self.by_state[None, state].add(match)
        self.by_state[match.rule, state].add(match)
        alone = (key,)
        for node in match.site.nodes + match.assessment.watched:
            keys = self._watching_node.setdefault(node, alone)
            if keys is alone:
                continue
            if isinstance(keys, dict):
                keys[key] = None
            elif keys != alone:
                self._watching_node[node] = {keys[0]: None, key: None}
        for value in match.assessment.watched_values:
            self._watching_value[value][key] = None

    def drop(self, key: Key) -> None:
        match = self.by_key.pop(key)
        self._totals[match.proposer] -= 1
        state = self.states.pop(key)
        self.by_state[None, state].remove(match)
        self.by_state[match.rule, state].remove(match)

    def take_stale(self, removed: Iterable[Node], moved: Iterable[Node]) -> Keys:
        """The places to look at again after an edit. Each is named once, until its match is added again."""
        keys: Keys = {}
        for node in removed:
            for key in self._watching_node.pop(node, ()):
                keys[key] = None
        if self._watching_value:  # Few rules watch any.
            for node in moved:
                for value in node.inputs:
                    keys.update(self._watching_value.pop(value, ()))
        return keys

    def stop_watching(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._watching_node.pop(node, None)
