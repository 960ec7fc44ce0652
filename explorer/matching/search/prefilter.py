"""What the engine needs to know of a pattern, to look only in the right places."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial

from explorer.graph.constants import constant_of
from explorer.graph.graph import Node
from explorer.matching.patterns import literals
from explorer.matching.patterns.copies import COPYING_OPS, MOST_COPIES
from explorer.matching.patterns.pieces import (
    Call,
    Checked,
    Literal,
    Piece,
    SeeThrough,
    Unshared,
    calls_that_see_through,
    last_calls,
    walk,
)

_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}  # Both their arguments are inputs, at every opset.
# Of nodes that may be copies: a pattern may have Casts of its own among them.
_LONGEST_RUN = 2 * MOST_COPIES + 2

# A node's operator, and a glimpse of each node that feeds it. The furthest nodes are only their operator.
Glimpse = tuple[str, tuple["Glimpse | str", ...]]
_ANYTHING = ("",)  # The feeders of a node that has too many to look at.


def glimpse(node: Node) -> Glimpse:
    """Three levels of operators. Models repeat themselves, so what holds for one glimpse serves many nodes."""
    if node.is_wide:
        return node.op, _ANYTHING
    feeders: list[Glimpse] = []
    for value in node.inputs:
        if value and (maker := value.producer):
            if maker.is_wide:
                feeders.append((maker.op, _ANYTHING))
            else:
                feeders.append((maker.op, tuple([v.producer.op for v in maker.inputs if v and v.producer])))
    return node.op, tuple(feeders)


class Prefilter:
    """Facts about a pattern that rule out most nodes before any search."""

    def __init__(self, pattern: Piece) -> None:
        pieces = walk(pattern)
        calls = [piece for piece in pieces if isinstance(piece, Call)]
        self.ops = frozenset(call.op for call in calls)
        self.roots = pattern.heads or frozenset()  # The operators in which it can end.
        self.height = _height(pattern, {})  # The most operators on a path through it.
        self.unshared = [piece for piece in pieces if isinstance(piece, Unshared)]
        self.checked = [piece for piece in pieces if isinstance(piece, Checked)]
        self.sees_through = SeeThrough in map(type, pieces)
        self._pattern, self._calls = pattern, calls
        self._last_numbers = {op: _numbers_read_by(op, pattern) for op in self.roots & _ARITHMETIC}
        self.may_end_in: Callable[[Glimpse], bool] = lru_cache(4096)(partial(self._may_be, pattern))

    @cached_property
    def _readers(self) -> dict[str, set[str]]:
        """The operators that read each."""
        readers: dict[str, set[str]] = {op: set() for op in self.ops}
        for call in self._calls:
            for child in call.children:
                for feeder in last_calls(child):
                    readers[feeder.op].add(call.op)
        return readers

    def has_its_number(self, root: Node) -> bool:
        """For a pattern such as `x * 1`, this rules out nearly every Mul. A glimpse shows no constants."""
        numbers = self._last_numbers.get(root.op)
        if not numbers:
            return True
        for value in root.inputs:
            if known := constant_of(value):
                for number in numbers:
                    if literals.holds(number, known):
                        return True
        return False

    def roots_near(self, changed: Sequence[Node]) -> Iterator[Node]:
        """The nodes in which a site may end that contains one of these."""
        level = {node: int(node.op in COPYING_OPS) for node in changed if node.op in self.ops}
        if self.sees_through:
            copies = {node: 1 for node in changed if node.op in COPYING_OPS}
            level |= {user: run for user, run in self._readers_of(copies) if user.op in self.ops}
        seen = set(level)
        for _ in range(self.height):
            yield from [node for node in level if node.op in self.roots]
            level = {
                user: run
                for node, before in level.items()
                if (readers := self._readers[node.op])
                for user, run in self._readers_of({node: before})
                if user.op in readers and user not in seen
            }
            if not level:
                return
            seen.update(level)

    def _readers_of(self, nodes: dict[Node, int]) -> list[tuple[Node, int]]:
        """With those beyond copies, if the pattern sees through any. Each number counts the copies in a row so far."""
        found: list[tuple[Node, int]] = []
        stack = list(nodes.items())
        for node, run in stack:  # The list grows as the walk goes on.
            for value in node.outputs:
                for user in value.users:
                    if not (self.sees_through and user.op in COPYING_OPS):
                        found.append((user, 0))
                    elif run < _LONGEST_RUN:
                        found.append((user, run + 1))
                        stack.append((user, run + 1))
        return found

    def _may_be(self, piece: Piece, seen: Glimpse | str) -> bool:
        if piece.heads is None:
            return True
        if isinstance(seen, str):
            return seen in piece.heads
        op, feeders = seen
        if op not in piece.heads:
            return False
        if not isinstance(piece, Call):
            return any(self._may_be(child, seen) for child in piece.children)
        sees_through = piece in calls_that_see_through(self._pattern)
        operators = [child for child in piece.children if child.heads]
        return all(self._may_be_among(child, feeders, sees_through) for child in operators)

    def _may_be_among(self, piece: Piece, feeders: tuple[Glimpse | str, ...], sees_through: bool) -> bool:
        if feeders == _ANYTHING or any(self._may_be(piece, feeder) for feeder in feeders):
            return True
        for feeder in feeders if sees_through else ():
            if isinstance(feeder, str):
                if feeder in COPYING_OPS:  # Anything may lie behind it.
                    return True
            elif feeder[0] in COPYING_OPS and self._may_be_among(piece, feeder[1], sees_through):
                return True
        return False


def _numbers_read_by(op: str, pattern: Piece) -> list[Literal]:
    """One for each spelling that ends in this operator. Empty if some spelling writes no number there."""
    numbers = []
    for call in last_calls(pattern):
        if call.op == op:
            inputs = [argument.piece for argument in call.arguments if argument.position in (0, 1)]
            written = [piece for piece in inputs if isinstance(piece, Literal) and piece.value is not None]
            if not written:
                return []
            numbers.append(written[0])
    return numbers


def _height(piece: Piece, known: dict[Piece, int]) -> int:
    if piece not in known:
        below = max([_height(child, known) for child in piece.children], default=0)
        known[piece] = below + 1 if isinstance(piece, Call) else below
    return known[piece]
