"""Laying a pattern over a graph. With an edit budget of 0 this finds matches, and above 0 near misses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from explorer.graph.constants import Constant, constant_of, from_attribute, origin
from explorer.graph.index import Node, Value
from explorer.matching import slots
from explorer.matching.language import (
    REQUIRED,
    Argument,
    Call,
    Const,
    Expr,
    Hole,
    Literal,
    OneOf,
    Tensor,
    children,
    walk,
)
from explorer.matching.slots import COMMUTATIVE, Slot

FUEL = 20_000  # Steps per site. Commutative operators could otherwise take exponential time.
_BRANCHES = frozenset({Call, OneOf})
_RANDOM = ("Random", "Bernoulli", "Dropout", "Multinomial")


class Kind(StrEnum):
    CONSTANT = "wrong constant"
    VALUE = "wrong value"
    OPERATOR = "wrong operator"
    ATTRIBUTE = "wrong attribute"
    SWAPPED = "swapped pair"
    EXTRA = "extra node"
    MISSING = "missing node"


class Reference(NamedTuple):
    """An attribute that is no constant, such as one that a function's caller supplies."""

    name: str


Found = Value | Constant | Reference | None


class Goal(NamedTuple):
    """The pattern wants `expr` where `reader`, which plays `call`, has `found`."""

    expr: Expr
    found: Found
    reader: Node | None = None
    call: Call | None = None
    slot: Slot | None = None


class Fault(NamedTuple):
    kind: Kind
    node: Node
    goal: Goal


class TooHard(Exception):
    """The search ran out of fuel."""


class Alignment:
    __slots__ = ("bound", "faults", "goals", "pairs")

    def __init__(
        self,
        goals: Any,
        bound: dict[Any, Any],
        pairs: tuple[tuple[Call, Node], ...],
        faults: tuple[Fault, ...],
    ) -> None:
        self.goals = goals  # A linked list, (goal, rest), so that forks share it.
        # What each piece matched. Also `(piece,)`: the spelling chosen, and `(piece, value)`: already aligned.
        self.bound = bound
        self.pairs = pairs
        self.faults = faults


def align(
    pattern: Expr, root: Value, budget: int = 0, barred: Container[Node] = (), fuel: int = FUEL
) -> Iterator[Alignment]:
    """Every way to lay `pattern` over the graph above `root`, those with fewer faults first."""
    return _Search(pattern, budget, barred).run(root, fuel)


def producer(found: Found) -> Node | None:
    """Patterns describe first outputs, and never nodes that hold subgraphs."""
    node = found.producer if isinstance(found, Value) else None
    return node if node and node.outputs[0] is found and not node.bodies else None


def constant(found: Found) -> Constant | None:
    if isinstance(found, Value):
        return found.constant or constant_of(found)
    return found if isinstance(found, Constant) else None


def is_weight(value: Value) -> bool:
    """A stored constant. A small fill is a constant too, but also a piece of structure."""
    maker = origin(value).producer
    return constant(value) is not None and not (maker and maker.op == "ConstantOfShape")


def is_data(expr: Expr) -> bool:
    """Whether a piece stands for a computed value rather than a constant."""
    return isinstance(expr, Call | OneOf | Tensor)


@lru_cache(maxsize=1024)
def lightest(expr: Expr) -> frozenset[Call]:
    """The operators of the shortest spelling."""
    parts = [lightest(child) for child in children(expr)]
    if isinstance(expr, OneOf):
        return min(parts, key=len)
    return frozenset({expr} if isinstance(expr, Call) else ()).union(*parts)


@lru_cache(maxsize=256)
def _shared(pattern: Expr) -> frozenset[Expr]:
    uses = Counter(child for expr in walk(pattern) for child in children(expr))
    return frozenset(expr for expr, times in uses.items() if times > 1)


def _may_match(expr: Expr, found: Found) -> bool:
    heads = expr._heads
    return heads is None or (
        isinstance(found, Value) and (node := found.producer) is not None and node.op in heads
    )


class _Search:
    """Each step either advances its alignment and returns True, or gives it up. Any step may leave forks."""

    def __init__(self, pattern: Expr, budget: int, barred: Container[Node]) -> None:
        self.pattern = pattern
        self.budget = budget
        self.barred = barred
        self.waiting: list[list[Alignment]] = [[] for _ in range(budget + 1)]

    def run(self, root: Value, fuel: int) -> Iterator[Alignment]:
        self.waiting[0].append(Alignment((Goal(self.pattern, root), None), {}, (), ()))
        for stack in self.waiting:
            while stack:
                state = stack.pop()
                while state.goals:
                    goal, state.goals = state.goals
                    if (fuel := fuel - 1) < 0:
                        raise TooHard
                    step = self._operator if type(goal.expr) in _BRANCHES else self._leaf
                    if not step(state, goal):
                        break
                else:
                    if not state.faults or self._is_coherent(state):
                        yield state

    @staticmethod
    def _is_coherent(state: Alignment) -> bool:
        """A node is not both missing and present, and "the wrong value" needs the right one to exist.

        Nor is whatever follows a site that stops early a wrong operator.
        """
        ends = {fault.kind for fault in state.faults if fault.goal.reader is None}
        return not ends >= {Kind.MISSING, Kind.OPERATOR} and all(
            (fault.goal.expr in state.bound) == (fault.kind is Kind.VALUE)
            for fault in state.faults
            if fault.kind in (Kind.MISSING, Kind.VALUE) and fault.goal.expr._heads
        )

    def _fork(self, state: Alignment, goals: list[Goal], *faults: Fault) -> Alignment:
        fork = Alignment(state.goals, state.bound.copy(), state.pairs, state.faults + faults)
        for goal in reversed(goals):
            fork.goals = (goal, fork.goals)
        if len(fork.faults) <= self.budget:
            self.waiting[len(fork.faults)].append(fork)
        return fork

    def _blame(self, state: Alignment, kind: Kind, goal: Goal, node: Node | None = None) -> bool:
        if len(state.faults) < self.budget and (node := node or goal.reader):
            self._fork(state, [], Fault(kind, node, goal))
        return False

    def _leaf(self, state: Alignment, goal: Goal) -> bool:
        expr, found = goal.expr, goal.found
        if isinstance(expr, Hole):
            if expr in state.bound:
                return state.bound[expr] is found or self._rebind(state, goal)
            if found is None:
                fits = expr._default is not REQUIRED
            elif isinstance(expr, Tensor):
                fits = not isinstance(found, Reference)
            else:
                fits = (known := constant(found)) is not None and slots.suits(expr, known)
            if fits:
                state.bound[expr] = found
                return True
        elif self._holds(goal):
            return True
        if goal.slot and goal.slot.position is None:
            return self._blame(state, Kind.ATTRIBUTE, goal)
        return self._blame(state, Kind.VALUE if found and not constant(found) else Kind.CONSTANT, goal)

    @staticmethod
    def _holds(goal: Goal) -> bool:
        assert isinstance(goal.expr, Literal)
        if goal.expr.value is None:
            return goal.found is None
        known = constant(goal.found)
        # A power that is almost whole is NaN for every negative base.
        exactly = goal.call is not None and goal.call.op == "Pow"
        return known is not None and slots.holds(goal.expr, known, exactly=exactly)

    def _rebind(self, state: Alignment, goal: Goal) -> bool:
        """A hole that occurs twice has met two different things."""
        first, second = state.bound[goal.expr], goal.found
        if not isinstance(goal.expr, Tensor):
            a, b = constant(first), constant(second)
            if a and b and a.key and a.key == b.key:
                return True
            is_attribute = goal.slot and goal.slot.position is None
            kind = Kind.VALUE if isinstance(goal.expr, Const) else Kind.CONSTANT
            return self._blame(state, Kind.ATTRIBUTE if is_attribute else kind, goal)
        if (goal.expr, second) in state.bound:
            return True
        if len(state.faults) < self.budget:
            for upper, lower in ((first, second), (second, first)):
                if (node := producer(lower)) and upper in node.inputs:
                    readers = (pair for pair in state.pairs if lower in pair[1].inputs)
                    call, reader = next(readers, state.pairs[-1])
                    fork = self._fork(
                        state, [], Fault(Kind.EXTRA, node, Goal(goal.expr, lower, reader, call))
                    )
                    fork.bound.update({goal.expr: upper, (goal.expr, lower): True})
                    return False
        return self._blame(state, Kind.VALUE, goal)

    def _operator(self, state: Alignment, goal: Goal) -> bool:
        expr, found, bound = goal.expr, goal.found, state.bound
        can_edit = len(state.faults) < self.budget
        is_repeat = expr in bound
        if is_repeat and (bound[expr] is found or (expr, found) in bound):
            return True
        if can_edit and expr._heads and expr in _shared(self.pattern):
            self._blame(state, Kind.VALUE, goal)
        if isinstance(expr, OneOf):
            if is_repeat:
                options = [bound[(expr,)]]
            else:
                options = [option for option in expr.options if self.budget or _may_match(option, found)]
                bound[expr] = found
            for option in reversed(options[1:]):
                self._fork(state, [Goal(option, *goal[1:])]).bound[(expr,)] = option
            if options:
                bound[(expr,)] = options[0]
                state.goals = (Goal(options[0], *goal[1:]), state.goals)
            return bool(options)
        assert isinstance(expr, Call)
        if (expr, found) in bound:
            return True
        node = producer(found)
        if node in self.barred:
            node = None
        if can_edit:
            self._edit(state, goal, expr, node)
        if node is None or node.op != expr.op:
            return False
        # Exporters do compute one thing twice, such as LayerNorm's `x - mean`. It must be the same thing.
        if is_repeat and (expr.is_open or "." in node.op or node.op.startswith(_RANDOM)):
            return False
        bound[(expr, found) if is_repeat else expr] = found
        state.pairs += ((expr, node),)
        return self._arguments(state, goal, expr, node)

    def _arguments(self, state: Alignment, goal: Goal, call: Call, node: Node) -> bool:
        layout, inputs = slots.layout(call, node.scope.opset), node.inputs
        attributes = _attributes(node) if node.proto.attribute else {}
        is_bare = layout.is_binary and len(inputs) == 2 and not attributes
        faults = [] if is_bare or call.is_open else _unmentioned(call, node, layout, attributes)
        can_edit = len(state.faults) < self.budget
        if faults and not can_edit:
            return False
        goals = _goals(call, node, layout, inputs, attributes, not self.budget)
        if layout.is_binary and len(inputs) == 2 and inputs[0] is not inputs[1]:
            is_free = node.op in COMMUTATIVE
            if (is_free or can_edit) and (
                other := _goals(call, node, layout, inputs[::-1], attributes, not self.budget)
            ):
                if goals is None:
                    goals = other
                else:
                    self._fork(state, other, *faults, *[Fault(Kind.SWAPPED, node, goal)] * (not is_free))
        if goals is None:
            return False
        if faults:
            self._fork(state, goals, *faults)
            return False
        for inner in reversed(goals):
            state.goals = (inner, state.goals)
        return True

    def _edit(self, state: Alignment, goal: Goal, call: Call, node: Node | None) -> None:
        """Fork for each way in which the structure might differ here."""
        found = goal.found
        if not isinstance(found, Value):
            return
        inputs = [s for s in slots.layout(call, found.scope.opset).slots if s.position is not None]
        data = [slot for slot in inputs if is_data(slot.expr)]
        is_repeat = call in state.bound
        if (blamed := goal.reader or node) and not is_repeat:
            for kept in data:
                lost = {c for s in data for c in lightest(s.expr)} - lightest(kept.expr) - state.bound.keys()
                if len(state.faults) + len(lost) < self.budget:
                    missing = [call, *sorted(lost, key=lambda c: -len(lightest(c)))]
                    faults = [Fault(Kind.MISSING, blamed, Goal(c, *goal[1:])) for c in missing]
                    self._fork(state, [Goal(kept.expr, *goal[1:])], *faults).bound[call, found] = True
        if node is None or is_weight(found):
            return
        if goal.reader:
            for value in dict.fromkeys(node.inputs[:3]):
                if value and not is_weight(value):
                    fork = self._fork(state, [Goal(call, value, *goal[2:])], Fault(Kind.EXTRA, node, goal))
                    fork.bound[call, found] = True
        if node.op != call.op and not is_repeat:
            for order in dict.fromkeys(
                [node.inputs, node.inputs[::-1] if len(node.inputs) == 2 else node.inputs]
            ):
                given = dict(enumerate(order))
                goals = [Goal(s.expr, given.get(s.position or 0), node, call, s) for s in inputs]
                goals = [g for g in goals if g.expr._heads or _could_fill(g)]
                if all(g.found for g in goals):
                    fork = self._fork(state, goals, Fault(Kind.OPERATOR, node, goal))
                    fork.bound[call] = found
                    fork.pairs += ((call, node),)


def _could_fill(goal: Goal) -> bool:
    """Where the operator is wrong anyway, an operand that does not fit is no second fault."""
    if isinstance(goal.expr, Hole) and (known := constant(goal.found)):
        return slots.suits(goal.expr, known)
    return is_data(goal.expr) and goal.found is not None


def _goals(
    call: Call,
    node: Node,
    layout: slots.Layout,
    inputs: tuple[Value | None, ...],
    attributes: dict[str, Found],
    is_exact: bool,
) -> list[Goal] | None:
    """None if a look at the operators shows that they cannot all be met."""
    goals = []
    for slot in layout.slots:
        expr, name, position, default = slot
        if position is None:
            found = attributes.get(name, default)
        else:
            found = inputs[position] if position < len(inputs) else None
        if expr._heads and is_exact and not _may_match(expr, found):
            return None
        goals.append(tuple.__new__(Goal, (expr, found, node, call, slot)))  # Twice as fast as Goal(...).
    return goals


def _attributes(node: Node) -> dict[str, Found]:
    weights = node.scope.graph.weights
    return {a.name: from_attribute(a, weights) or Reference(a.ref_attr_name) for a in node.proto.attribute}


def _unmentioned(call: Call, node: Node, layout: slots.Layout, attributes: dict[str, Found]) -> list[Fault]:
    """What the pattern does not mention must be absent or at its default, since it may change the meaning."""
    faults = []
    if len(node.inputs) > len(layout.positions) or not layout.is_binary:
        for i, value in enumerate(node.inputs):
            if value and i not in layout.positions:
                slot = slots.locate(node.op, node.scope.opset, Argument(Literal(None), i))
                faults.append(Fault(Kind.VALUE, node, Goal(slot.expr, value, node, call, slot)))
    for name, found in attributes.items():
        if name not in layout.attributes:
            usual = slots.default(node.op, node.scope.opset, name)
            if not (usual and usual.key and isinstance(found, Constant) and found.key == usual.key):
                slot = Slot(Literal(usual.array if usual else None), name, None)
                faults.append(Fault(Kind.ATTRIBUTE, node, Goal(slot.expr, found, node, call, slot)))
    return faults
