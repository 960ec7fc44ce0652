"""Models repeat themselves, so the search for near misses runs only at the first of the sites that look alike.

As with the `trails` of an exact search, what it does next depends only on the nodes that it has looked at so far.
It can tell more of them, though, and only its best account is kept. That is remembered for one sweep.
"""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from explorer.graph.graph import WIDE, Graph, Node, Value, by_op
from explorer.graph.proto.types import TensorType
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.copies import copier, original
from explorer.matching.patterns.found import constant, is_weight
from explorer.matching.patterns.pieces import Hole, Piece, calls_in, walk
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.goals import Fault, Goal
from explorer.matching.search.repairs import Budget, could_be_swapped
from explorer.matching.search.trails import can_be_retraced

_Search = Callable[[Node, Budget, dict[Node, None]], Alignment | None]


class _Look(NamedTuple):
    number: int  # For what any search can tell of a node.
    values: list[Value | None]  # To which it can go on from there.
    long_constants: list[Constant]  # Among those. Their sizes matter only to some holes.


class Terrain:
    """A graph that does not change, and how each of its nodes looks. The searches for all patterns share it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._looks: dict[Node, _Look] = {}
        self._numbers: dict[Hashable, int] = {}

    @cached_property
    def by_op(self) -> dict[str, list[Node]]:
        return by_op(self.graph.nodes())

    @cached_property
    def in_order(self) -> list[Node]:
        return [node for scope in self.graph.scopes.values() for node in scope.in_order()]

    def look(self, node: Node) -> _Look:
        if node not in self._looks:
            values = [each for value in (*node.inputs, *node.outputs) for each in _with_sources(value)]
            look = node.op, node.scope.opset, node.is_valid, len(node.inputs), *map(_look_of, values)
            long = [known for known in map(constant, values) if known and not known.key]
            self._looks[node] = _Look(self._numbers.setdefault(look, len(self._numbers)), values, long)
        return self._looks[node]


def _with_sources(value: Value | None) -> list[Value | None]:
    """A value, what it is a copy of, and the first output of the node that makes that."""
    if value is None or value.producer is None:
        return [value]
    values = [value, *[node.inputs[0] for node in original(value)[1]]]
    maker = values[-1] and values[-1].producer
    return [*values, maker.outputs[0]] if maker and len(maker.outputs) > 1 else values


def _look_of(value: Value | None) -> Hashable:
    if value is None:
        return None
    known, maker = constant(value), value.producer
    made = maker and (maker.op, maker.outputs.index(value), bool(maker.bodies), bool(copier(value)))
    return made, len(value.users) > 1, known and (known.key, is_weight(value))


@dataclass(slots=True)
class _Step:
    """A search looked at the maker of a value next, or else it ended."""

    then: dict[Hashable, "_Step"] = field(default_factory=dict)  # By what it saw there.
    looks_behind: int = 0  # The value's place among those that it had met.
    ending: tuple[Alignment | None, list[Any]] | None = None  # Its result, and the values of that site.


class Lookalikes:
    """Runs `search` at a root, unless it has at one that looks alike. It must enter each node that it looks at."""

    def __init__(self, pattern: Piece, terrain: Terrain, barred: Container[Node], search: _Search) -> None:
        self._terrain = terrain
        self._barred = barred
        self._search = search
        self._ops = {call.op for call in calls_in(pattern)}
        self._can_be_retraced = can_be_retraced(walk(pattern))
        self._holes = [piece for piece in walk(pattern) if isinstance(piece, Hole)]
        self._suited: dict[TensorType, Hashable] = {}
        self._first_steps: dict[Budget, _Step] = {}

    def result(self, root: Node, budget: Budget) -> Alignment | None:
        values: list[Any] = [root.outputs[0]]
        step = self._first_steps.get(budget)
        while step:
            if step.ending:
                result, known = step.ending
                return result and _moved(result, dict(zip(known, values, strict=True)))
            step = step.then.get(self._see(values[step.looks_behind].producer, values))
        looked_at = {root: None}
        result = self._search(root, budget, looked_at)
        if self._can_be_retraced and not any(map(_is_wide, looked_at)):
            values, step = [root.outputs[0]], self._first_steps.setdefault(budget, _Step())
            for node in looked_at:
                step.looks_behind = values.index(node.outputs[0])
                step = step.then.setdefault(self._see(node, values), _Step())
            step.ending = result, values
        return result

    def _see(self, node: Node, values: list[Any]) -> Hashable:
        """All that this search can tell of a node, such as which of its values it has met. They join the `values`."""
        if _is_wide(node):
            return None
        number, around, long_constants = self._terrain.look(node)
        values += around
        if_played = node.op in self._ops and (node.attribute_bytes(), could_be_swapped(node))
        suiting = tuple(map(self._suited_by, long_constants))
        return number, if_played, suiting, node in self._barred, *map(values.index, around)

    def _suited_by(self, known: Constant) -> Hashable:
        if known.type not in self._suited:
            self._suited[known.type] = tuple(hole.accepts(known) for hole in self._holes)
        return self._suited[known.type]


def _is_wide(node: Node) -> bool:
    return node.is_wide or len(node.outputs) > WIDE


def _moved(alignment: Alignment, counterparts: dict[Any, Any]) -> Alignment:
    def twin(node: Node) -> Any:
        return counterparts[node.outputs[0]].producer

    faults = []
    for kind, node, goal in alignment.faults:
        found, reader = counterparts.get(goal.found, goal.found), goal.reader and twin(goal.reader)
        faults.append(Fault(kind, twin(node), Goal(goal.piece, found, reader, goal.call, goal.slot)))
    return Alignment([], alignment.bindings.moved(counterparts), tuple(faults))
