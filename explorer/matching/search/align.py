"""The matcher: one search that lays a pattern over a graph, from the pattern's end towards its holes.

An `Alignment` holds a stack of goals, each "the pattern wants this piece where the model has that value". The search
takes one goal at a time. Meeting it binds the piece and may add goals, such as one for each argument of an operator.
Where a goal can be met in several ways, the alignment forks, and the forks wait their turn.

This file only matches exactly. Given a budget, the search also asks `repairs.py` how else a goal could be explained.
Each repair is a fork with a fault on record, and ends as a near miss.

Whatever an exact search can tell of a node or a value must be in `trails.py`'s description of it.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from explorer.graph.graph import Node, Value
from explorer.matching.patterns import copies, literals
from explorer.matching.patterns.found import Found, constant, producer
from explorer.matching.patterns.pieces import (
    Call,
    Checked,
    Choice,
    Hole,
    Literal,
    Numerator,
    Output,
    Piece,
    SeeThrough,
    Unshared,
    calls_that_see_through,
    spellings,
)
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.goals import Audition, Goal, are_equal_constants
from explorer.matching.search.repairs import Budget, Repairs, is_coherent
from explorer.matching.sites.bindings import Bindings

FUEL = 20_000  # Goals per site. Commutative operators could otherwise take exponential time.
_ONE = Literal(1)
_EXACT = Budget()


class TooHard(Exception):
    """The search ran out of fuel."""


def align(
    pattern: Piece,
    root: Node,
    budget: Budget = _EXACT,
    barred: Container[Node] = (),
    fuel: int = FUEL,
    looked_at: dict[Node, None] | None = None,
) -> Iterator[Alignment]:
    """Every way to lay `pattern` over the graph so that it ends in `root`, those with fewer faults first.

    `budget` says how many faults one may have. No node in `barred` takes part. `looked_at` gets each node
    that is tried for an operator of the pattern, or for a repair.
    """
    return _Search(pattern, budget, barred, fuel, {} if looked_at is None else looked_at).run(root)


class _Search:
    """The search at one site. Each `match_…` method advances an alignment by one goal, or returns False."""

    def __init__(
        self, pattern: Piece, budget: Budget, barred: Container[Node], fuel: int, looked_at: dict[Node, None]
    ) -> None:
        self.pattern = pattern
        self.looked_at = looked_at
        self.budget = budget
        self.most_faults = budget.faults
        self.barred = barred
        self.fuel = fuel
        self.seeing_through = calls_that_see_through(pattern)
        self.repairs = Repairs(pattern, budget, barred, looked_at) if budget.faults else None
        self.waiting: list[list[Alignment]] = [[] for _ in range(budget.faults + 1)]  # By their faults.

    def run(self, root: Node) -> Iterator[Alignment]:
        for index in reversed(_final_outputs(self.pattern)):
            if index < len(root.outputs):
                self.waiting[0].append(Alignment([Goal(self.pattern, root.outputs[index])], Bindings()))
        for stack in self.waiting:
            while stack:
                state = stack.pop()
                if self._finish(state) and is_coherent(state):
                    yield state

    def _finish(self, state: Alignment) -> bool:
        """Meet an alignment's goals until none is left, or one cannot be met."""
        repairs = self.repairs if len(state.faults) < self.most_faults else None
        is_thrifty = repairs is not None and self.budget.is_all_reserved(state.faults)
        goals, bindings = state.goals, state.bindings
        while goals:
            self.fuel -= 1
            if self.fuel < 0:
                raise TooHard
            goal = goals.pop()
            piece = goal.piece
            if piece.heads:  # It wants an operator.
                if (piece in bindings.found or bindings.also_found) and bindings.has_met(piece, goal.found):
                    continue
                if repairs:
                    left = self.most_faults - len(state.faults) - repairs.outlook.cost_of_open_goals(state)
                    if left < repairs.outlook.cost(state, piece, goal.found):
                        return False
                node = copies.copier(goal.found) if goal.call in self.seeing_through else None
                if node and copies.original(goal.found)[1]:
                    if node.op not in piece.heads:
                        _see_through(state, goal, node)
                        continue
                    _see_through(self._fork(state), goal, node)  # The pattern may also mean this very node.
                # Even an operator that fits may be the wrong one to pair with the piece.
                if repairs and left and (not is_thrifty or piece in self.budget.lacking):
                    self._postpone(repairs.of_structure(state, goal, left))
            if not _MATCH[type(piece)](self, state, goal, piece):
                if repairs and (not is_thrifty or goal.call in self.budget.lacking):
                    self._postpone(repairs.of_mismatch(state, goal))
                return False
        return True

    def _postpone(self, forks: Iterable[Alignment]) -> None:
        for fork in forks:
            if len(fork.faults) <= self.most_faults:
                self.waiting[len(fork.faults)].append(fork)

    def match_call(self, state: Alignment, goal: Goal, call: Call) -> bool:
        node = producer(goal.found)
        if node is None:
            return False
        self.looked_at[node] = None
        if node in self.barred or not state.may_play(call, node):
            return False
        audition = Audition(call, node)
        if (node.is_wide and audition.is_far_too_wide()) or audition.unmentioned():
            return False
        ways = audition.ways(likely_only=not self.most_faults or self._must_fit(state, call.children))
        if not ways:
            return False
        state.bindings.play(call, node)
        while len(ways) > 1:
            self._fork(state).expect(ways.pop())
        state.expect(ways[0])
        return True

    def match_choice(self, state: Alignment, goal: Goal, choice: Choice) -> bool:
        bindings = state.bindings
        if choice in bindings.chosen:  # A part that occurs twice has the same spelling both times.
            options = [bindings.chosen[choice]]
        elif len(choice.options) == 1:
            options = choice.options
        elif not self.repairs or self._must_fit(state, choice.options):
            maker = goal.found.producer if isinstance(goal.found, Value) else None
            options = _spellings_ending_in(choice, maker.op if maker else "")
        else:
            options = self.repairs.spellings(choice, goal.found)
        if not options:
            return False
        bindings.bind(choice, goal.found)
        for option in options[:0:-1]:  # All but the first, backwards.
            _take(self._fork(state), goal, choice, option)
        _take(state, goal, choice, options[0])
        return True

    def match_numerator(self, state: Alignment, goal: Goal, numerator: Numerator) -> bool:
        known = constant(goal.found)
        return not (known and literals.holds(_ONE, known)) and self.match_choice(state, goal, numerator)

    def match_output(self, state: Alignment, goal: Goal, output: Output) -> bool:
        value = goal.found
        if not isinstance(value, Value) or value.producer is None:
            return False
        if value.producer.outputs.index(value) != output.index:
            return False
        state.bindings.bind(output, value)
        state.expect([goal.with_pair(output.call, value.producer.outputs[0])])
        return True

    def match_hole(self, state: Alignment, goal: Goal, hole: Hole) -> bool:
        bindings, found = state.bindings, goal.found
        if hole in bindings.found:
            if _is_same(hole, bindings.found[hole], found) or bindings.has_met(hole, found):
                return True
            return goal.call in self.seeing_through and _bind_common_original(bindings, hole, found)
        fits = hole.is_optional if found is None else hole.accepts(found)
        if fits:
            bindings.found[hole] = found
        return fits

    def match_literal(self, state: Alignment, goal: Goal, literal: Literal) -> bool:
        if literal.value is None:
            return goal.found is None
        known = constant(goal.found)
        # A power that is almost whole is NaN for every negative base.
        exactly = goal.call is not None and goal.call.op == "Pow"
        return known is not None and literals.holds(literal, known, exactly=exactly)

    def _must_fit(self, state: Alignment, pieces: Sequence[Piece]) -> bool:
        """Whether these pieces need the right operators: no fault is left to spend, and none has excused them."""
        is_spent = len(state.faults) == self.most_faults
        return is_spent and not any(piece.heads and state.bindings.has_seen(piece) for piece in pieces)

    def _fork(self, state: Alignment) -> Alignment:
        """Another exact way to go on. The latest fork is taken up first."""
        fork = state.fork()
        self.waiting[len(fork.faults)].append(fork)
        return fork


# How each kind of piece is matched. All kinds of hole are one kind of piece.
_MATCH: dict[type[Piece], Callable[[_Search, Alignment, Goal, Any], bool]] = {
    Call: _Search.match_call,
    Choice: _Search.match_choice,
    Unshared: _Search.match_choice,
    SeeThrough: _Search.match_choice,
    Checked: _Search.match_choice,
    Numerator: _Search.match_numerator,
    Output: _Search.match_output,
    Hole: _Search.match_hole,
    Literal: _Search.match_literal,
}


def _take(state: Alignment, goal: Goal, choice: Choice, option: Piece) -> None:
    state.bindings.chosen[choice] = option
    state.goals.append(Goal(option, goal.found, goal.reader, goal.call, goal.slot))


def _see_through(state: Alignment, goal: Goal, copier: Node) -> None:
    state.bindings.copiers += (copier,)
    state.bindings.allow(goal.piece, goal.found)
    state.goals.append(goal.with_pair(goal.piece, copier.inputs[0]))


def _bind_common_original(bindings: Bindings, hole: Hole, found: Found) -> bool:
    """A hole that occurs twice has met two values. If they are copies of one, it stands for that one."""
    first, before_first = copies.original(bindings.found[hole])
    second, before_second = copies.original(found)
    if first is not second:
        return False
    bindings.found[hole] = first
    bindings.copiers += (*before_first, *before_second)
    return True


def _is_same(hole: Hole, first: Found, second: Found) -> bool:
    """Whether a hole that occurs twice has met one thing both times."""
    if first == second:
        return True
    return not hole.is_data and are_equal_constants(constant(first), constant(second))


@lru_cache(maxsize=16384)
def _spellings_ending_in(choice: Choice, op: str) -> list[Piece]:
    """A glance at the operator, which spares a search without repairs most of its forks."""
    if op in copies.COPYING_OPS:  # Any spelling may lie behind it.
        return choice.options
    return [option for option in choice.options if option.heads is None or op in option.heads]


@lru_cache(maxsize=1024)
def _final_outputs(pattern: Piece) -> list[int]:
    """Which outputs of its last node the pattern can mean. Nearly always, that is only the first."""
    return sorted({end.index if isinstance(end, Output) else 0 for end in spellings(pattern)})
