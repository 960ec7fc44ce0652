"""Models repeat themselves, so the search at one site is retraced at the sites that look alike.

What an exact search does next depends only on what it has seen so far. So its course is kept as a *trail*: look at
this node; if it looks like that, look at the next; now the pattern fits. Trails with the same start form a tree. At
a site that leaves all of them, the search runs, and adds its own.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from explorer.graph.constants import CONSTANT_OPS, constant_of
from explorer.graph.graph import WIDE, Graph, Node, Value
from explorer.graph.storage.constant_data import SHORT
from explorer.matching.patterns import copies
from explorer.matching.patterns.pieces import Holding, Hole, Literal, Piece, SeeThrough, walk
from explorer.matching.search.align import align
from explorer.matching.sites.bindings import Bindings


@dataclass(eq=False, slots=True)
class _Turn:
    """One thing that a search did: it looked at the maker of a value, or it found a fit. With neither, it ended."""

    then: dict[Hashable, "_Turn"]  # By what it saw there.
    looks_behind: int = 0  # The value's number.
    fit: Bindings | None = None
    values: tuple[Value | None, ...] = ()  # Of the site at which it found that fit.


class Fit(NamedTuple):
    """One way in which a pattern fits a site."""

    bindings: Bindings
    trail: Hashable = None  # Equal at sites that look alike. None at the first of them.
    values: Sequence[Any] = ()  # All that the search has met, in the same order at each of them.


class _Sight:
    """The values that a search has met at one site. Each description holds all that a search can tell of a thing."""

    __slots__ = ("numbers", "sees_settings", "sees_through", "values")

    def __init__(self, sees_through: bool, sees_settings: bool) -> None:
        self.sees_through = sees_through
        self.sees_settings = sees_settings  # Only such a hole asks for the type of a long constant.
        self.values: list[Any] = [None]  # None is an input that is left out.
        self.numbers: dict[Value | None, int] = {None: 0}

    def of_node(self, node: Node) -> Hashable:
        inputs = self.of_values(node.inputs[:WIDE])
        return inputs, len(node.inputs), len(node.outputs), node.is_valid, node.attribute_bytes()

    def of_values(self, values: Iterable[Any]) -> Hashable:
        numbers = self.numbers
        seen: list[Hashable] = []
        for value in values:
            if value in numbers:
                seen.append(numbers[value])
                continue
            numbers[value] = len(numbers)
            self.values.append(value)
            maker = value.producer
            if maker and maker.op not in CONSTANT_OPS and len(maker.outputs) == 1 and not maker.bodies:
                seen.append(maker.op)
            else:
                seen.append(self._of_other_value(value, maker))
        return tuple(seen)

    def _of_other_value(self, value: Value, maker: Node | None) -> Hashable:
        known = value.constant or constant_of(value)
        data = known and (known.key or (known.type if self.sees_settings else "long"))
        if maker is None or maker.op == "Constant":
            return data, maker is None
        copied = maker.inputs[:1] if self.sees_through and copies.original(value)[1] else ()
        others = self.of_values((maker.outputs[0], *copied))
        return data, maker.op, bool(maker.bodies), maker.outputs.index(value), others


class Trails:
    """The exact search for one pattern."""

    def __init__(self, pattern: Piece) -> None:
        pieces = walk(pattern)
        self._pattern = pattern
        has_settings = any(isinstance(piece, Hole) and piece.role is Holding.SETTING for piece in pieces)
        self._new_sight = partial(_Sight, SeeThrough in map(type, pieces), has_settings)
        self._can_be_retraced = can_be_retraced(pieces)

    def fits(self, root: Node) -> Iterator[Fit]:
        """Those of every alignment that ends in `root`, in the order in which `align` gives them."""
        sight = self._new_sight()
        turn = root.scope.graph.table(_first_turns).get(self._start(root, sight))
        given = 0
        while turn:
            if turn.looks_behind:
                turn = turn.then.get(sight.of_node(sight.values[turn.looks_behind].producer))
            elif turn.fit:
                counterparts = dict(zip(turn.values, sight.values, strict=True))
                yield Fit(turn.fit.moved(counterparts), turn, sight.values)
                given += 1
                turn = turn.then.get(None)
            else:
                return
        yield from map(Fit, islice(self._search(root), given, None))

    def _start(self, root: Node, sight: _Sight) -> Hashable:
        return self._pattern, root.scope.opset, sight.of_values(root.outputs)

    def _search(self, root: Node) -> Iterator[Bindings]:
        looked_at: dict[Node, None] = {}
        fits = (alignment.bindings for alignment in align(self._pattern, root, looked_at=looked_at))
        if not self._can_be_retraced:
            yield from fits
            return
        sight, recorded = self._new_sight(), 0
        turns, seen = root.scope.graph.table(_first_turns), self._start(root, sight)
        for fit in chain(fits, [None]):
            for node in islice(looked_at, recorded, None):
                turns = turns.setdefault(seen, _Turn({}, sight.numbers[node.outputs[0]])).then
                seen = sight.of_node(node)
            recorded = len(looked_at)
            turns, seen = turns.setdefault(seen, _Turn({}, 0, fit, tuple(sight.values))).then, None
            if fit:
                yield fit


def _first_turns(graph: Graph) -> dict[Hashable, _Turn]:
    return {}


def can_be_retraced(pieces: Iterable[Piece]) -> bool:
    return not any(map(_sees_more_than_a_description, pieces))


def _sees_more_than_a_description(piece: Piece) -> bool:
    """That has neither the data of a long constant nor all the inputs of a wide node."""
    is_long = isinstance(piece, Literal) and np.size(piece.value) > SHORT
    return is_long or piece.is_variadic or len(piece.children) > WIDE
