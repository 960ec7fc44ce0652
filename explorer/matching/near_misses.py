"""Searching for sites that almost fit a pattern, and telling them from noise."""

from collections.abc import Collection, Container, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from explorer.graph.graph import Node, Value
from explorer.matching.align import FUEL, TooHard, align
from explorer.matching.alignment import Alignment
from explorer.matching.found import constant, is_weight
from explorer.matching.goals import Fault, Goal, Kind
from explorer.matching.literals import holds
from explorer.matching.pieces import Call, Choice, Hole, Literal, Piece, calls_in, shortest_spelling

BUDGET = 3  # The most faults of a near miss.
_LONG_BUDGET = BUDGET + 2  # For a large pattern, when the user asks at a node and nothing closer is found.
_ACCOUNTS = 500  # Alignments that are weighed per site.
# Every model is full of these, so that they agree says little.
_COMMON = frozenset({"Add", "Sub", "Mul", "Div", "Reshape", "Transpose", "Shape", "Cast"})
_EVERYDAY = _COMMON | {"Concat", "Expand", "Gather", "MatMul", "Slice", "Sqrt", "Unsqueeze", "Where"}
_MANY_CALLS = 15  # In all spellings of a pattern together.
_WHOLE_LAYERS = frozenset({"Attention", "RotaryEmbedding"})  # No slip puts another operator in their place.

# One of these can stand in a pattern's way without making the site another computation.
_RESHAPING = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Cast", "CastLike"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Clip"})
_GRAVE = 2  # What a grave fault weighs beyond an ordinary one.


class Rank(NamedTuple):
    """How good an account of a site is. Lower is better, and an earlier field decides first."""

    faults_less_agreement: int
    negated_agreement: int
    arbitrary_operators: int  # Just before a missing node, any node at all would pass for a wrong operator.
    missing_nodes: int
    wrong_operators_and_values: int
    unusual_spellings: int


class Candidate(NamedTuple):
    """One account of how a site differs from a pattern, with how much speaks for it."""

    root: Node
    alignment: Alignment
    nodes: tuple[Node, ...]
    agreement: int  # The `weight` of what agrees.
    possible: int  # The weight if everything agreed.

    @property
    def rank(self) -> Rank:
        faults = self.alignment.faults
        gaps = [fault.goal.found for fault in faults if fault.kind is Kind.MISSING]
        wrong_operators = [fault.goal.found for fault in faults if fault.kind is Kind.OPERATOR]
        wrong_values = [fault for fault in faults if fault.kind in (Kind.VALUE, Kind.OUTPUT)]
        chosen = self.alignment.bindings.chosen.items()
        return Rank(
            faults_less_agreement=len(faults) - self.agreement,
            negated_agreement=-self.agreement,
            arbitrary_operators=len([value for value in wrong_operators if value in gaps]),
            missing_nodes=len(gaps),
            wrong_operators_and_values=len(wrong_operators) + len(wrong_values),
            unusual_spellings=len([choice for choice, option in chosen if option is not choice.options[0]]),
        )

    @property
    def is_similar(self) -> bool:
        """Whether more than half agrees. Anything less is noise."""
        return 2 * self.agreement > self.possible

    @property
    def is_worth_listing(self) -> bool:
        """Whether someone who has not asked about this site would want to hear of it."""
        if len(self.nodes) <= 2 and any(map(_is_of_another_sort, self.alignment.faults)):
            return False
        grave = [fault for fault in self.alignment.faults if _is_grave(fault)]
        return 2 * self.agreement > self.possible + _GRAVE * len(grave)


def _is_of_another_sort(fault: Fault) -> bool:
    """Such as a Gather for a Reshape, or a Slice for an Add."""
    wanted = fault.goal.piece
    if fault.kind is not Kind.OPERATOR or not isinstance(wanted, Call):
        return False
    return any(wanted.op in sort and fault.node.op not in sort for sort in (_RESHAPING, _ARITHMETIC))


def _is_grave(fault: Fault) -> bool:
    """Whether it suggests another computation rather than a slip. It takes a large pattern to outweigh that."""
    kind, node, goal = fault
    if kind is Kind.SWAPPED:
        return node.op not in _ARITHMETIC
    if kind is Kind.VALUE and node.op == "Concat":
        return True
    if kind is Kind.EXTRA:
        inputs = [value for value in node.inputs if value]
        if node.op in _ARITHMETIC:
            inputs = [value for value in inputs if not is_weight(value)]
        return len(inputs) > 1 and node.op not in _RESHAPING
    if isinstance(goal.piece, Hole) and not goal.piece.is_data:
        is_computed = isinstance(goal.found, Value) and goal.found.producer and not constant(goal.found)
        return goal.found is None or bool(is_computed)
    return False


def everywhere(
    pattern: Piece, height: int, nodes: Collection[Node], barred: Container[Node]
) -> list[Candidate]:
    """The near misses in a model, best first. None overlaps a better one or a `barred` node."""
    ops = {call.op for call in calls_in(pattern)}
    above: dict[Node, set[str]] = {}  # For each node, which of the pattern's operators lead to it.
    for op in ops:
        starts = [node for node in nodes if node.op == op and node not in barred]
        for node in below(starts, height + BUDGET - 1, barred):
            above.setdefault(node, set()).add(op)

    roots: dict[int, list[Node]] = {budget: [] for budget in range(BUDGET + 1)}
    for node in _near_telltales(pattern, nodes, barred):
        if node in above and (node.op in ops or _reads_one_of(node, ops)):
            roots[_affordable_faults(pattern, frozenset(above[node]))].append(node)
    candidates: list[Candidate] = []
    for budget in range(1, BUDGET + 1):
        candidates += _best_at_each(pattern, roots[budget], budget, barred)
    return distinct(c for c in candidates if c.alignment.faults and c.is_worth_listing)


def _near_telltales(pattern: Piece, nodes: Collection[Node], barred: Container[Node]) -> Collection[Node]:
    """A pattern with many spellings takes long to try, and nearly fits anywhere if only everyday operators count."""
    calls = calls_in(pattern)
    telltales = {call.op for call in calls} - _EVERYDAY
    if not telltales or (len(calls) <= _MANY_CALLS and telltales.isdisjoint(_WHOLE_LAYERS)):
        return nodes
    near: set[Node] = set()
    for op in telltales:
        starts = [node for node in nodes if node.op == op and node not in barred]
        near.update(below(starts, (_depth_of(op, pattern) or 0) + BUDGET, barred))
    return [node for node in nodes if node in near]


@lru_cache(maxsize=4096)
def _depth_of(op: str, piece: Piece) -> int | None:
    """The most operators that can follow `op` in a piece, or None if it has no such operator."""
    depths = [depth for child in piece.children if (depth := _depth_of(op, child)) is not None]
    if not isinstance(piece, Call):
        return max(depths, default=None)
    if depths:
        return max(depths) + 1
    return 0 if piece.op == op else None


def _reads_one_of(node: Node, ops: set[str]) -> bool:
    return any(value and value.producer and value.producer.op in ops for value in node.inputs)


@lru_cache(maxsize=4096)
def _affordable_faults(pattern: Piece, present: frozenset[str]) -> int:
    """How many faults a site with only these operators above it can have, and still be similar."""
    calls = _likeliest_spelling(pattern, present)
    losses = [1 if call.op in _COMMON else weight(call) for call in calls if call.op not in present]
    spare = sum(map(weight, calls)) - 1 - 2 * sum(losses)
    if spare < 0 or len(losses) > BUDGET:
        return 0
    return min(BUDGET, len(losses) + spare)


@lru_cache(maxsize=4096)
def _likeliest_spelling(piece: Piece, present: frozenset[str]) -> frozenset[Call]:
    """The operators of the spelling that lacks the fewest."""
    parts = [_likeliest_spelling(child, present) for child in piece.children]
    if isinstance(piece, Choice):
        return min(parts, key=lambda calls: len([call for call in calls if call.op not in present]))
    own = [piece] if isinstance(piece, Call) else []
    return frozenset(own).union(*parts)


def around(
    pattern: Piece, height: int, targets: Collection[Node], barred: Container[Node]
) -> list[Candidate]:
    """The best accounts that involve one of `targets`: a short one however poor, or else a long but good one."""
    everything = list(next(iter(targets)).scope.graph.nodes()) if targets else []
    possible = set(_near_telltales(pattern, everything, barred))
    roots = [node for node in islice(below(targets, height + BUDGET - 1, barred), 100) if node in possible]
    short = [c for c in _best_at_each(pattern, roots, BUDGET, barred, targets) if c.agreement]
    if any(candidate.is_similar for candidate in short) or len(shortest_spelling(pattern)) <= BUDGET:
        return distinct(short)
    long = _best_at_each(pattern, roots[:10], _LONG_BUDGET, barred, targets)
    return distinct([c for c in long if c.is_similar] or short)


def below(starts: Iterable[Node], depth: int, barred: Container[Node]) -> dict[Node, None]:
    """`starts` and what reads them, nearest first."""
    seen = level = dict.fromkeys(starts)
    for _ in range(depth):
        users = (user for node in level for value in node.outputs for user in value.users)
        level = {user: None for user in users if user not in seen and user not in barred}
        seen = seen | level
    return seen


def _best_at_each(
    pattern: Piece,
    roots: Iterable[Node],
    budget: int,
    barred: Container[Node],
    involving: Collection[Node] = (),
) -> Iterator[Candidate]:
    """The best account of each root. If `involving` is given, an account must contain one of those nodes."""
    fuel = 5 * FUEL
    for root in roots:
        accounts: list[Candidate] = []
        try:
            for alignment in align(pattern, root, budget, barred, fuel):
                candidate = _weigh(root, alignment)
                is_involved = not involving or any(node in involving for node in candidate.nodes)
                if root in candidate.nodes and is_involved:
                    accounts.append(candidate)
                    if not alignment.faults or len(accounts) == _ACCOUNTS:
                        break
        except TooHard:  # A pattern that is hopeless at one site is so at many.
            fuel = max(fuel * 2 // 3, FUEL // 10)
        if accounts:
            yield min(accounts, key=attrgetter("rank"))


def weight(call: Call) -> int:
    """How much it says that an operator agrees, with the numbers written beside it."""
    numbers = [child for child in call.children if isinstance(child, Literal) and child.value is not None]
    return len(numbers) + (1 if call.op in _COMMON else 2)


def _weigh(root: Node, alignment: Alignment) -> Candidate:
    bindings = alignment.bindings
    agreement = possible = 0
    for call, node in dict(bindings.played).items():
        agreement += weight(call) if call.op == node.op else _numbers_in_common(call, node)
        possible += weight(call)
    nodes = set(bindings.nodes())
    for kind, node, goal in alignment.faults:
        piece = goal.piece
        if kind in (Kind.MISSING, Kind.OPERATOR) and isinstance(piece, Call):
            if kind is Kind.MISSING:
                possible += weight(piece)
            if any(isinstance(child, Hole) and child not in bindings.found for child in piece.children):
                possible += 1
        elif kind is Kind.EXTRA:
            nodes.add(node)
            possible += 1
        elif literal := _written_literal(goal):
            if literal.value is not None:  # The weight of its call has counted this number as agreeing.
                agreement -= 1
        else:
            possible += 1
    return Candidate(root, alignment, tuple(sorted(nodes, key=attrgetter("order"))), agreement, possible)


def _numbers_in_common(call: Call, node: Node) -> int:
    constants = [known for known in map(constant, node.inputs) if known]
    written = [child for child in call.children if isinstance(child, Literal)]
    return len([literal for literal in written if any(holds(literal, known) for known in constants)])


def _written_literal(goal: Goal) -> Literal | None:
    """The literal that a goal wants, if the pattern writes it as an argument rather than implies it."""
    if isinstance(goal.piece, Literal) and goal.call and goal.piece in goal.call.children:
        return goal.piece
    return None


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Best first, without those that mostly retell a better one or share a root with it."""
    kept, taken, roots = [], set[Node](), set[Node]()
    for candidate in sorted(candidates, key=lambda c: (c.rank, c.root.order)):
        shared = taken.intersection(candidate.nodes)
        if candidate.root not in taken and not shared & roots and 2 * len(shared) <= len(candidate.nodes):
            kept.append(candidate)
            taken.update(candidate.nodes)
            roots.add(candidate.root)
    return kept
