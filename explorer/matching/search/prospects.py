"""Where a search for near misses is worth starting, told from what lies upstream of each node.

If no Erf is near a node, a Gelu that ends there has at least that fault. Knowing so leaves the search fewer faults to
try elsewhere, and each one less makes it many times quicker.
"""

from collections.abc import Container, Iterable
from functools import lru_cache
from typing import NamedTuple

from explorer.graph.graph import Node
from explorer.matching.patterns.found import constant
from explorer.matching.patterns.literals import holds
from explorer.matching.patterns.pieces import Call, Choice, Literal, Piece, calls_in
from explorer.matching.search.repairs import Budget
from explorer.matching.search.terrain import Terrain

MOST_FAULTS = 3  # Of a near miss.
# Every model is full of these, so that they agree says little.
_COMMON = frozenset({"Add", "Sub", "Mul", "Div", "Reshape", "Transpose", "Shape", "Cast"})
_EVERYDAY = _COMMON | {
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "MatMul",
    "Slice",
    "Sqrt",
    "Squeeze",
    "Unsqueeze",
    "Where",
}
_MANY_CALLS = 15  # In all spellings of a pattern together.
_WHOLE_LAYERS = frozenset({"Attention", "RotaryEmbedding"})  # No slip puts another operator in their place.
_NUMBERS_ARE_INPUTS = frozenset({"Add", "Sub", "Mul", "Div", "Pow"})  # In every opset.


class Trace(NamedTuple):
    """A node that a call needs: its operator, and perhaps a number that it reads."""

    op: str
    number: Literal | None = None

    def is_left_by(self, node: Node) -> bool:
        """For a node with this operator."""
        return self.number is None or reads(node, self.number)


def reads(node: Node, number: Literal) -> bool:
    return any(holds(number, known) for known in map(constant, node.inputs) if known)


@lru_cache(maxsize=4096)
def weight(call: Call) -> int:
    """How much it says that an operator agrees, with the numbers written beside it."""
    return len(_numbers(call)) + (1 if call.op in _COMMON else 2)


def budgets(
    pattern: Piece, terrain: Terrain, telling: Container[Node], barred: Container[Node]
) -> dict[Node, Budget]:
    """The nodes in which a site that is similar to the pattern may end, each with the faults that it can have.

    Those that are not `telling` have no telltale near them, and that must be their only fault.
    """
    ops, ends = {call.op for call in calls_in(pattern)}, ends_without_telltale(pattern)
    found = {}
    for root, present in _traces_near(pattern, terrain, barred).items() if telling or ends else ():
        if root in telling and (root.op in ops or _reads_one_of(root, ops)):
            found[root] = _budget(pattern, present)
        elif root.op in ends and (budget := _budget(pattern, present)).reserved == 1:
            found[root] = budget._replace(faults=1)
    return {root: budget for root, budget in found.items() if budget.faults and root.outputs}


def _traces_near(pattern: Piece, terrain: Terrain, barred: Container[Node]) -> dict[Node, int]:
    """For each node, a bit for each of the pattern's `_depths` that is close enough upstream.

    On the way down there is a row of such bits for each further step that traces can go, and a step drops one row.
    """
    depths = _depths(pattern)
    row, flowing = len(depths), dict[Node, int]()
    for place, (trace, depth) in enumerate(depths.items()):
        bits = sum(1 << (place + row * step) for step in range(depth + MOST_FAULTS + 1))
        for node in filter(trace.is_left_by, _free(terrain, trace.op, barred)):
            flowing[node] = flowing.get(node, 0) | bits
    near, first_row = {}, 2**row - 1
    for node in filter(flowing.__contains__, terrain.in_order):
        near[node] = flowing[node] & first_row
        if onward := flowing[node] >> row:
            for value in node.outputs:
                for user in value.users:
                    if user not in barred:
                        flowing[user] = flowing.get(user, 0) | onward
    return near


def near_telltales(pattern: Piece, terrain: Terrain, barred: Container[Node]) -> set[Node]:
    """A pattern with many spellings takes long to try, and nearly fits anywhere if only everyday operators count."""
    calls = calls_in(pattern)
    telltales = {call.op for call in calls} - _EVERYDAY
    if not telltales or (len(calls) <= _MANY_CALLS and telltales.isdisjoint(_WHOLE_LAYERS)):
        return set(terrain.graph.nodes())
    near = set[Node]()
    for op in telltales:
        near.update(below(_free(terrain, op, barred), _depths(pattern)[Trace(op)] + MOST_FAULTS, barred))
    return near


@lru_cache(maxsize=1024)
def ends_without_telltale(pattern: Piece) -> frozenset[str]:
    """The last operators of a pattern that one slip can rob of every telltale, as attention of its Softmax."""
    telltales = frozenset(call for call in calls_in(pattern) if call.op not in _EVERYDAY)
    needed = _likeliest_spelling(pattern, telltales) & telltales
    if len(needed) != 1 or any(call.op in _WHOLE_LAYERS for call in needed):
        return frozenset()
    return pattern.heads or frozenset()


def below(starts: Iterable[Node], depth: int, barred: Container[Node]) -> dict[Node, None]:
    """`starts` and what reads them, nearest first."""
    seen = dict.fromkeys(starts)
    level = list(seen)
    for _ in range(depth):
        users = [user for node in level for value in node.outputs for user in value.users if user not in seen]
        level = [user for user in dict.fromkeys(users) if user not in barred]
        seen.update(dict.fromkeys(level))
    return seen


def _free(terrain: Terrain, op: str, barred: Container[Node]) -> list[Node]:
    return [node for node in terrain.by_op.get(op, ()) if node not in barred]


def _reads_one_of(node: Node, ops: set[str]) -> bool:
    return any(value and value.producer and value.producer.op in ops for value in node.inputs)


def _numbers(call: Call) -> list[Literal]:
    return [child for child in call.children if isinstance(child, Literal) and child.value is not None]


@lru_cache(maxsize=4096)
def _traces(call: Call) -> frozenset[Trace]:
    numbers = _numbers(call) if call.op in _NUMBERS_ARE_INPUTS else []
    return frozenset([Trace(call.op), *(Trace(call.op, number) for number in numbers)])


@lru_cache(maxsize=4096)
def _depths(piece: Piece) -> dict[Trace, int]:
    """For each trace in a piece, the most operators that can follow it."""
    is_call = isinstance(piece, Call)
    depths = dict.fromkeys(_traces(piece), 0) if isinstance(piece, Call) else {}
    for child in piece.children:
        for trace, depth in _depths(child).items():
            depths[trace] = max(depths.get(trace, 0), depth + is_call)
    return depths


@lru_cache(maxsize=4096)
def _budget(pattern: Piece, bits: int) -> Budget:
    """How many faults a site with only these traces can have and still be similar, and which it must have."""
    present = {trace for place, trace in enumerate(_depths(pattern)) if bits >> place & 1}
    lacking = frozenset(call for call in calls_in(pattern) if not _traces(call) <= present)
    absent = frozenset(call for call in lacking if Trace(call.op) not in present)
    calls = _likeliest_spelling(pattern, absent)
    losses = [1 if call.op in _COMMON else weight(call) for call in calls & absent]
    spare = sum(map(weight, calls)) - 1 - 2 * sum(losses)
    faults = min(MOST_FAULTS, len(losses) + spare)
    if all(call.op in _EVERYDAY for call in calls_in(pattern)):  # With more, it would almost fit anywhere.
        faults = min(faults, len(calls))
    reserved = len(_likeliest_spelling(pattern, lacking) & lacking)
    return Budget(faults, lacking, reserved) if spare >= 0 and reserved <= faults else Budget()


def _likeliest_spelling(pattern: Piece, lacking: frozenset[Call]) -> frozenset[Call]:
    """The operators of the spelling that lacks the fewest."""
    known: dict[Piece, frozenset[Call]] = {}

    def calls_of(piece: Piece) -> frozenset[Call]:
        if piece not in known:
            parts = [calls_of(child) for child in piece.children]
            if isinstance(piece, Choice):
                known[piece] = min(parts, key=lambda calls: len(calls & lacking))
            else:
                known[piece] = frozenset([piece] if isinstance(piece, Call) else []).union(*parts)
        return known[piece]

    return calls_of(pattern)
