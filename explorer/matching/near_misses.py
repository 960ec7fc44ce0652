"""Searching for sites that almost fit a pattern, and telling them from noise."""

from collections.abc import Collection, Container, Iterable, Iterator
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from explorer.graph.index import Node
from explorer.matching.align import FUEL, Alignment, Kind, TooHard, align, constant, lightest, producer
from explorer.matching.language import Call, Expr, Hole, Literal, OneOf, children, walk
from explorer.matching.slots import holds

BUDGET = 3
_ACCOUNTS = 500  # Alignments that are weighed per site.
# Every model is full of these, so that they agree says little.
_COMMON = frozenset({"Add", "Sub", "Mul", "Div", "Reshape", "Transpose", "Shape", "Cast"})


class Candidate(NamedTuple):
    root: Node
    alignment: Alignment
    nodes: tuple[Node, ...]
    agreement: int
    possible: int

    @property
    def rank(self) -> tuple[int, ...]:
        """Lower is better: what agrees minus what differs, and then the account that needs fewer ghosts."""
        faults = self.alignment.faults
        ghosts = sum(fault.kind is Kind.MISSING for fault in faults)
        reshaped = sum(fault.kind in (Kind.OPERATOR, Kind.VALUE) for fault in faults)
        # Just above a missing node, any node at all would pass for a wrong operator.
        gaps = [fault.goal.found for fault in faults if fault.kind is Kind.MISSING]
        arbitrary = sum(fault.kind is Kind.OPERATOR and fault.goal.found in gaps for fault in faults)
        return (len(faults) - self.agreement, -self.agreement, arbitrary, ghosts, reshaped)

    @property
    def is_similar(self) -> bool:
        return 2 * self.agreement > self.possible


def everywhere(
    pattern: Expr, height: int, nodes: Collection[Node], barred: Container[Node]
) -> list[Candidate]:
    """The near misses in a model, best first. None overlaps a better one or a `barred` node."""
    ops = {call.op for call in walk(pattern) if isinstance(call, Call)}
    above: dict[Node, set[str]] = {}
    for op in ops:
        for node in below([n for n in nodes if n.op == op and n not in barred], height + BUDGET - 1, barred):
            above.setdefault(node, set()).add(op)

    @cache
    def likeliest(expr: Expr, present: frozenset[str]) -> frozenset[Call]:
        """The operators of the spelling that lacks the fewest."""
        parts = [likeliest(child, present) for child in children(expr)]
        if isinstance(expr, OneOf):
            return min(parts, key=lambda calls: sum(call.op not in present for call in calls))
        return frozenset({expr} if isinstance(expr, Call) else ()).union(*parts)

    @cache
    def affordable(present: frozenset[str]) -> int:
        """How many faults a site with only these operators above it can have, and still be similar."""
        calls = likeliest(pattern, present)
        lost = [1 if call.op in _COMMON else weight(call) for call in calls if call.op not in present]
        spare = sum(map(weight, calls)) - 1 - 2 * sum(lost)
        return min(BUDGET, len(lost) + spare) if spare >= 0 and len(lost) <= BUDGET else 0

    roots: dict[int, list[Node]] = {budget: [] for budget in range(BUDGET + 1)}
    for node in nodes:
        if node in above and (node.op in ops or any((m := producer(v)) and m.op in ops for v in node.inputs)):
            roots[affordable(frozenset(above[node]))].append(node)
    found = (c for budget in roots if budget for c in _best_at_each(pattern, roots[budget], budget, barred))
    return distinct(c for c in found if c.alignment.faults and c.is_similar)


def around(pattern: Expr, height: int, targets: Collection[Node], barred: Container[Node]) -> list[Candidate]:
    """The best accounts that involve one of `targets`: a short one however poor, or else a long but good one."""
    roots = list(islice(below(targets, height + BUDGET - 1, barred), 100))
    short = [c for c in _best_at_each(pattern, roots, BUDGET, barred, targets) if c.agreement]
    if any(candidate.is_similar for candidate in short) or len(lightest(pattern)) <= BUDGET:
        return distinct(short)
    long = _best_at_each(pattern, roots[:10], BUDGET + 2, barred, targets)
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
    pattern: Expr,
    roots: Iterable[Node],
    budget: int,
    barred: Container[Node],
    involving: Collection[Node] = (),
) -> Iterator[Candidate]:
    fuel = 5 * FUEL
    for root in (root for root in roots if root.outputs):
        found: list[Candidate] = []
        try:
            for alignment in align(pattern, root.outputs[0], budget, barred, fuel):
                if found and (not found[0].alignment.faults or len(found) >= _ACCOUNTS):
                    break
                candidate = _weigh(root, alignment)
                if root in candidate.nodes and (
                    not involving or any(n in involving for n in candidate.nodes)
                ):
                    found.append(candidate)
        except TooHard:  # A pattern that is hopeless at one site is so at many.
            fuel = max(fuel * 2 // 3, FUEL // 10)
        if found:
            yield min(found, key=attrgetter("rank"))


def weight(call: Call) -> int:
    """How much it says that an operator agrees, with the numbers written beside it."""
    numbers = sum(isinstance(a.expr, Literal) and a.expr.value is not None for a in call.arguments)
    return numbers + (1 if call.op in _COMMON else 2)


def _numbers_in_common(call: Call, node: Node) -> int:
    known = list(filter(None, map(constant, node.inputs)))
    return sum(any(holds(child, k) for k in known) for child in children(call) if isinstance(child, Literal))


def _weigh(root: Node, alignment: Alignment) -> Candidate:
    played = dict(alignment.pairs)
    agreement = sum(
        weight(c) if c.op == node.op else _numbers_in_common(c, node) for c, node in played.items()
    )
    possible = sum(map(weight, played))
    nodes = {node for _, node in alignment.pairs}
    for kind, node, goal in alignment.faults:
        if kind in (Kind.MISSING, Kind.OPERATOR) and isinstance(goal.expr, Call):
            possible += weight(goal.expr) * (kind is Kind.MISSING)
            possible += any(isinstance(c, Hole) and c not in alignment.bound for c in children(goal.expr))
        elif kind is Kind.EXTRA:
            nodes.add(node)
            possible += 1
        else:
            is_counted = (
                goal.call is not None and isinstance(goal.expr, Literal) and goal.expr in children(goal.call)
            )
            agreement -= is_counted and goal.expr.value is not None  # type: ignore[attr-defined]
            possible += not is_counted
    return Candidate(root, alignment, tuple(sorted(nodes, key=attrgetter("order"))), agreement, possible)


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    kept, taken, roots = [], set[Node](), set[Node]()
    for candidate in sorted(candidates, key=lambda c: (c.rank, c.root.order)):
        shared = taken.intersection(candidate.nodes)
        if candidate.root not in taken and not shared & roots and 2 * len(shared) <= len(candidate.nodes):
            kept.append(candidate)
            taken.update(candidate.nodes)
            roots.add(candidate.root)
    return kept
