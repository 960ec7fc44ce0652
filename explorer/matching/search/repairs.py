"""The ways in which a model may differ from a pattern and still be a near miss.

Each repair looks at one goal, and yields forks of the alignment that go on as if the goal were met, with a fault on
record. It never changes the alignment that it is given.
"""

from collections.abc import Callable, Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from explorer.graph.graph import Node, Value
from explorer.graph.proto.protos import COMMUTATIVE, type_variable
from explorer.matching.patterns import arguments
from explorer.matching.patterns.arguments import Slot
from explorer.matching.patterns.copies import copier, original
from explorer.matching.patterns.found import Found, constant, is_weight, producer
from explorer.matching.patterns.pieces import (
    Call,
    Choice,
    Holding,
    Hole,
    Literal,
    Output,
    Piece,
    calls_that_see_through,
    last_calls,
    shortest_spelling,
)
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.goals import ABOUT_A_CALL, Audition, Fault, FaultKind, Goal
from explorer.matching.search.outlook import outlook_of
from explorer.matching.sites.site import Site

Forks = Iterator[Alignment]
Spare = Callable[[Piece, Found], int]  # The faults that a repair would leave, if it went on with this pair.
_INPUTS_OF_AN_EXTRA_NODE = 3  # The pattern may go on through any of its first few inputs.


class Budget(NamedTuple):
    """The faults that an alignment may have."""

    faults: int = 0
    lacking: frozenset[Call] = frozenset()  # No node near the site can play one of these without a fault.
    reserved: int = 0  # How many of them every spelling has, at the least.

    def is_all_reserved(self, spent: tuple[Fault, ...]) -> bool:
        """Whether what is left will be needed for the lacking calls."""
        unforeseen = [fault for fault in spent if not self._is_foreseen(fault)] if self.lacking else spent
        return len(unforeseen) + self.reserved >= self.faults

    def _is_foreseen(self, fault: Fault) -> bool:
        return (fault.goal.piece if fault.kind in ABOUT_A_CALL else fault.goal.call) in self.lacking


class Repairs:
    """Chooses the repairs to try for a goal. All that one can tell of a node must be seen in `terrain.py`."""

    def __init__(
        self, pattern: Piece, budget: Budget, barred: Container[Node], looked_at: dict[Node, None]
    ) -> None:
        self.seeing_through = calls_that_see_through(pattern)
        self.outlook = outlook_of(pattern, budget.lacking)
        self.barred = barred
        self.looked_at = looked_at

    def _look_behind(self, found: Found) -> Node | None:
        if node := producer(found):
            self.looked_at[node] = None
        return node

    def spellings(self, choice: Choice, found: Found) -> list[Piece]:
        """The first spelling, and those of which the model shows a trace here. Trying all would take far too long."""
        node = self._look_behind(found)
        feeders = [producer(original(value)[0]) for value in node.inputs] if node else []
        feeding = frozenset(feeder.op for feeder in feeders if feeder)
        return _traceable_spellings(choice, node.op if node else "", feeding)

    def of_structure(self, state: Alignment, goal: Goal, left: int) -> Forks:
        """For a goal that wants an operator, whether or not the model has it there, and may cost `left` faults."""
        piece, value = goal.piece, goal.found
        if piece in self.outlook.repeated:
            yield from other_value(state, goal)
        if not isinstance(value, Value):
            return
        node = self._look_behind(value)
        if node in self.barred:
            node = None

        def spare(piece: Piece, found: Found) -> int:
            return left - 1 - self.outlook.cost(state, piece, found)

        if isinstance(piece, Call):
            yield from missing_node(state, goal, piece, node, spare)
        if node is None or isinstance(piece, Choice):
            return
        is_computed = not is_weight(value)
        if is_computed:
            yield from extra_node(state, goal, node, spare)
        if isinstance(piece, Call):
            if state.may_play(piece, node):
                audition = Audition(piece, node)
                yield from swapped_operands(state, goal, audition)
                yield from unmentioned_arguments(state, audition)
            elif node.op != piece.op and is_computed and not self._is_invisible(piece, value):
                yield from wrong_operator(state, goal, piece, node, spare)

    def _is_invisible(self, call: Call, value: Value) -> bool:
        """A node that the pattern would see through is no wrong operator."""
        return call in self.seeing_through and copier(value) is not None

    def of_mismatch(self, state: Alignment, goal: Goal) -> Forks:
        """For a goal that could not be met."""
        piece = goal.piece
        if isinstance(piece, Output):
            yield from wrong_output(state, goal, piece)
        elif isinstance(piece, Hole) and piece in state.bindings.found:
            self._look_behind(state.bindings.found[piece])
            self._look_behind(goal.found)
            yield from extra_node_at_hole(state, goal) or wrong_reuse(state, goal, piece)
        elif isinstance(piece, Hole | Literal):
            yield from wrong_argument(state, goal)


@lru_cache(maxsize=16384)
def _traceable_spellings(choice: Choice, op: str, feeding: frozenset[str]) -> list[Piece]:
    def has_trace(call: Call) -> bool:
        operands = [child.heads for child in call.children if child.heads]
        has_its_operands = all(heads & feeding for heads in operands)
        follows_an_extra_node = call.op in feeding
        return call.op == op or has_its_operands or follows_an_extra_node

    first, *others = choice.options
    return [first, *(other for other in others if not other.heads or any(map(has_trace, last_calls(other))))]


def other_value(state: Alignment, goal: Goal) -> Forks:
    """The pattern uses a part twice, and in this place the model reads something else."""
    return _blame_reader(state, goal, FaultKind.VALUE)


def missing_node(state: Alignment, goal: Goal, call: Call, node: Node | None, spare: Spare) -> Forks:
    """The model lacks an operator, and has one of its operands in its place.

    The operators that only its other operands need are then missing too.
    """
    blamed = goal.reader or node
    if blamed is None or call in state.bindings.found:
        return
    for kept, others in _operands(call, blamed.scope.opset):
        lost = [inner for inner in others if inner not in state.bindings.found]
        if spare(kept, goal.found) >= len(lost):
            missing = [call, *lost]
            fork = state.fork(
                *[Fault(FaultKind.MISSING, blamed, goal.with_pair(c, goal.found)) for c in missing]
            )
            fork.bindings.allow(call, goal.found)
            fork.expect([goal.with_pair(kept, goal.found)])
            yield fork


@lru_cache(maxsize=4096)
def _operands(call: Call, opset: int) -> list[tuple[Piece, list[Call]]]:
    """Each computed operand, with the operators that only the others need, the last one first."""
    operands = [slot.piece for slot in single_inputs(call, opset) if slot.piece.is_data]
    needed = {inner for operand in operands for inner in shortest_spelling(operand)}
    last_first = sorted(needed, key=lambda inner: len(shortest_spelling(inner)), reverse=True)
    return [(kept, [each for each in last_first if each not in shortest_spelling(kept)]) for kept in operands]


def extra_node(state: Alignment, goal: Goal, node: Node, spare: Spare) -> Forks:
    """A node stands between two of the pattern's, and the pattern goes on at one of its inputs."""
    if goal.reader is None:
        return
    for value in dict.fromkeys(_data_of(node)[:_INPUTS_OF_AN_EXTRA_NODE]):
        if not value or spare(goal.piece, value) < 0:
            continue
        if len(node.inputs) == 1 or not is_weight(value):
            fork = state.fork(Fault(FaultKind.EXTRA, node, goal))
            fork.bindings.allow(goal.piece, goal.found)
            fork.expect([goal.with_pair(goal.piece, value)])
            yield fork


def _data_of(node: Node) -> list[Value | None]:
    """Its inputs without a target shape, axes or the like. What computes those is not on the data's way."""
    return [node.inputs[i] for i in _data_positions(node.op, node.scope.opset, len(node.inputs))]


@lru_cache(maxsize=4096)
def _data_positions(op: str, opset: int, inputs: int) -> list[int]:
    return [i for i in range(inputs) if i == 0 or type_variable(op, opset, i) != "tensor(int64)"]


def wrong_operator(state: Alignment, goal: Goal, call: Call, node: Node, spare: Spare) -> Forks:
    """A node has another operator. Those of its operands that do not fit are no further faults."""
    if call in state.bindings.found:
        return
    inputs, opset = node.inputs, node.scope.opset
    may_swap = (
        len(inputs) == 2 and inputs[0] is not inputs[1] and len(_data_positions(node.op, opset, 2)) == 2
    )
    for order in (inputs, inputs[::-1]) if may_swap else (inputs,):
        goals = []
        for slot in single_inputs(call, opset):
            piece, found = slot.piece, _input_for(slot, order)
            if piece.heads and (found is None or spare(piece, found) < 0):
                break
            if piece.heads or _could_be_met(piece, found):
                goals.append(Goal(piece, found, node, call, slot))
        else:
            fork = state.fork(Fault(FaultKind.OPERATOR, node, goal))
            fork.bindings.play(call, node)
            fork.expect(goals)
            yield fork


def _input_for(slot: Slot, inputs: tuple[Value | None, ...]) -> Value | None:
    return inputs[slot.position] if slot.position is not None and slot.position < len(inputs) else None


def swapped_operands(state: Alignment, goal: Goal, audition: Audition) -> Forks:
    """A node reads its two operands the other way round, and their order matters."""
    if audition.can_swap() and audition.node.op not in COMMUTATIVE:
        fork = state.fork(*audition.unmentioned(), Fault(FaultKind.SWAPPED, audition.node, goal))
        fork.bindings.play(audition.call, audition.node)
        fork.expect(audition.swapped())
        yield fork


def could_be_swapped(node: Node) -> bool:
    """Not a product of matrices that in the other order would pair a fixed size with another size."""
    if node.op != "MatMul":
        return True
    left, right = (Site(node, (node,)).type_of(value).shape or () for value in node.inputs if value)
    sizes = {*left[-2:-1], *right[-1:]}
    return len(sizes) < 2 or not any(isinstance(size, int) for size in sizes)


def unmentioned_arguments(state: Alignment, audition: Audition) -> Forks:
    """A node has inputs, attributes or outputs that the pattern does not allow."""
    if faults := audition.unmentioned():
        for way in reversed(audition.ways()):
            fork = state.fork(*faults)
            fork.bindings.play(audition.call, audition.node)
            fork.expect(way)
            yield fork


def wrong_output(state: Alignment, goal: Goal, output: Output) -> Forks:
    """A node reads another output of the right operator, or something else altogether."""
    maker = goal.found.producer if isinstance(goal.found, Value) else None
    for fork in _blame_reader(state, goal, FaultKind.OUTPUT):
        fork.bindings.allow(output, goal.found)
        if maker and maker.op == output.call.op:
            fork.expect([goal.with_pair(output.call, maker.outputs[0])])
        yield fork


def wrong_argument(state: Alignment, goal: Goal) -> Forks:
    """An input or attribute is not what a literal or a hole asks for."""
    if goal.is_attribute:
        return _blame_reader(state, goal, FaultKind.ATTRIBUTE)
    is_computed = goal.found is not None and constant(goal.found) is None
    return _blame_reader(state, goal, FaultKind.VALUE if is_computed else FaultKind.CONSTANT)


def extra_node_at_hole(state: Alignment, goal: Goal) -> list[Alignment]:
    """A hole that occurs twice has met a value, and also the output of a node that reads that value."""
    hole, played = goal.piece, state.bindings.played
    if not hole.is_data:
        return []
    first, second = state.bindings.found[hole], goal.found
    for before, after in ((first, second), (second, first)):
        node = producer(after)
        if node and before in node.inputs:
            call, reader = next(((c, n) for c, n in played if after in n.inputs), played[-1])
            fork = state.fork(Fault(FaultKind.EXTRA, node, Goal(hole, after, reader, call)))
            fork.bindings.found[hole] = before
            fork.bindings.allow(hole, after)
            return [fork]
    return []


def wrong_reuse(state: Alignment, goal: Goal, hole: Hole) -> Forks:
    """A hole that occurs twice has met two unrelated things."""
    if goal.is_attribute and not hole.is_data:
        yield from _blame_reader(state, goal, FaultKind.ATTRIBUTE)
        return
    yield from _wrong_first_reading(state, goal, hole)
    if hole.role is Holding.SETTING:
        yield from wrong_argument(state, goal)
    else:
        yield from _blame_reader(state, goal, FaultKind.VALUE)


def _wrong_first_reading(state: Alignment, goal: Goal, hole: Hole) -> Forks:
    """Of three places that should read one value, the odd one may be the first that the search has met."""
    first, second = state.bindings.found[hole], goal.found
    if hole.role is Holding.DATA and isinstance(second, Value) and len(second.users) > 1:
        readers = [(call, node) for call, node in state.bindings.played if first in node.inputs]
        if len(readers) == 1:
            ((call, node),) = readers
            fork = state.fork(Fault(FaultKind.VALUE, node, Goal(hole, first, node, call)))
            fork.bindings.found[hole] = second
            yield fork


def is_coherent(state: Alignment) -> bool:
    """Whether the faults of a finished alignment make sense together."""
    if not state.faults:
        return True
    # If the pattern's last operator is missing, whatever node comes next could pass for a wrong operator.
    at_the_end = {fault.kind for fault in state.faults if fault.goal.reader is None}
    if FaultKind.MISSING in at_the_end and FaultKind.OPERATOR in at_the_end:
        return False
    for kind, _, goal in state.faults:
        is_present = goal.piece in state.bindings.found
        if kind is FaultKind.MISSING and is_present:  # It turned up in another place.
            return False
        if (
            kind is FaultKind.VALUE and goal.piece.heads and not is_present
        ):  # There is no right value to read.
            return False
    return True


def _blame_reader(state: Alignment, goal: Goal, kind: FaultKind) -> Forks:
    if goal.reader:
        yield state.fork(Fault(kind, goal.reader, goal))


@lru_cache(maxsize=4096)
def single_inputs(call: Call, opset: int) -> list[Slot]:
    """The slots of a call's inputs, as if its variadic holes took none."""
    (layout,) = arguments.layouts(call, opset, 0)
    return [slot for slot in layout.slots if slot.position is not None and slot.length is None]


def _could_be_met(piece: Piece, found: Found) -> bool:
    if isinstance(piece, Hole) and constant(found):
        return piece.accepts(found)
    return piece.is_data and found is not None
