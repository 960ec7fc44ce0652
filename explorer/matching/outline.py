"""What the engine needs to know of a pattern, to look only in the right places."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from explorer.graph.index import Node
from explorer.matching.language import Call, Expr, OneOf, children, spellings, walk

# A node's operator, and for each computed input its operator with those that feed it in turn.
Glimpse = tuple[Any, ...]


def glimpse(node: Node) -> Glimpse:
    """Models repeat themselves, so what was decided for one glimpse serves many nodes."""
    found: list[Any] = [node.op]
    for value in node.inputs:
        if value and (maker := value.producer):
            found.append((maker.op, *[v.producer.op for v in maker.inputs if v and v.producer]))
    return tuple(found)


class Outline:
    def __init__(self, pattern: Expr) -> None:
        self.limit = ""  # For an onnxscript rule: why the pattern is only a stand-in for its own.
        calls = [expr for expr in walk(pattern) if isinstance(expr, Call)]
        self.ops = frozenset(call.op for call in calls)
        self.roots = pattern._heads or frozenset()
        self.height = _height(pattern, {})
        self.readers: dict[str, set[str]] = {op: set() for op in self.ops}
        for call in calls:
            for inner in (s for child in children(call) for s in spellings(child) if isinstance(s, Call)):
                self.readers[inner.op].add(call.op)
        self.may_end_in: Callable[[Glimpse], bool] = lru_cache(4096)(partial(_may_be, pattern))


def _may_be(expr: Expr, seen: Glimpse | str) -> bool:
    if isinstance(seen, str):
        return expr._heads is None or seen in expr._heads
    if expr._heads and seen[0] not in expr._heads:
        return False
    if isinstance(expr, OneOf):
        return any(_may_be(option, seen) for option in expr.options)
    if not isinstance(expr, Call):
        return True
    feeders = seen[1:]
    wanted = (child for child in children(expr) if child._heads)
    return all(any(_may_be(child, feeder) for feeder in feeders) for child in wanted)


def _height(expr: Expr, known: dict[Expr, int]) -> int:
    if expr not in known:
        known[expr] = max((_height(child, known) for child in children(expr)), default=0) + isinstance(
            expr, Call
        )
    return known[expr]
