"""Searching for sites that almost fit a pattern, and telling them from noise."""

from collections.abc import Collection, Container, Generator, Iterable, Iterator, Set
from itertools import islice, pairwise, repeat, starmap
from operator import attrgetter
from typing import NamedTuple

from explorer.graph.graph import ORDER, Node, Value
from explorer.matching.patterns.copies import copier
from explorer.matching.patterns.found import constant, is_weight, producer
from explorer.matching.patterns.pieces import Call, Hole, Literal, Piece, shortest_spelling
from explorer.matching.search.align import FUEL, TooHard, align
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.goals import ABOUT_A_CALL, Fault, FaultKind, Goal
from explorer.matching.search.prospects import (
    MOST_FAULTS,
    below,
    budgets,
    ends_without_telltale,
    near_telltales,
    reads,
    weight,
)
from explorer.matching.search.repairs import Budget, could_be_swapped, single_inputs
from explorer.matching.search.terrain import Lookalikes, Terrain

_ONE = Budget(1)
_SHORT = Budget(MOST_FAULTS)
# For a large pattern, when the user asks at a node and nothing closer is found.
_LONG = Budget(MOST_FAULTS + 2)
_ACCOUNTS = 500  # Alignments that are weighed per site.

# One of these can stand in a pattern's way without making the site another computation.
_RESHAPING = frozenset({"Reshape", "Squeeze", "Unsqueeze", "Cast", "CastLike"})
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Clip"})
_EVERYDAY = _RESHAPING | _ARITHMETIC | {"Transpose", "Sigmoid"}
_MOVING = _RESHAPING | {"Transpose", "Slice", "Split", "Concat", "Gather", "Expand", "Flatten", "Tile"}
_GRAVE = 2  # What a grave fault weighs beyond an ordinary one.


class Rank(NamedTuple):
    """How good an account of a site is. Lower is better, and an earlier field decides first."""

    faults_less_agreement: int
    negated_agreement: int
    arbitrary_operators: int  # Beside a missing node, any node at all would pass for a wrong operator.
    grave_faults: int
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
    def faults_less_agreement(self) -> int:
        """Extra nodes in a row weigh more, since any gap ends if enough nodes are called extra."""
        faults = self.alignment.faults
        places = [(goal.reader, goal.slot) for kind, _, goal in faults if kind is FaultKind.EXTRA]
        in_a_row = len([a for a, b in pairwise(places) if a[0] is b[0] and a[1] is b[1]])
        return len(faults) + _GRAVE * in_a_row - self.agreement

    @property
    def rank(self) -> Rank:
        faults = self.alignment.faults
        gaps = [fault.goal.found for fault in faults if fault.kind is FaultKind.MISSING]
        wrong_operators = [fault for fault in faults if fault.kind is FaultKind.OPERATOR]
        wrong_values = [fault for fault in faults if fault.kind in (FaultKind.VALUE, FaultKind.OUTPUT)]
        chosen = self.alignment.bindings.chosen.items()
        return Rank(
            faults_less_agreement=self.faults_less_agreement,
            negated_agreement=-self.agreement,
            arbitrary_operators=len([f for f in wrong_operators if f.goal.found in gaps or not _is_akin(f)]),
            grave_faults=sum(map(_is_grave, faults)),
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


PausingSearch = Generator[None, None, list[Candidate]]  # A search that pauses after each site.


def _is_of_another_sort(fault: Fault) -> bool:
    """Such as a Gather for a Reshape, a Slice for an Add, or a norm with a bias for one without."""
    wanted = fault.goal.piece
    if (literal := _written_literal(fault.goal)) and literal.value is None:
        return True
    if fault.kind is not FaultKind.OPERATOR or not isinstance(wanted, Call):
        return False
    return any(wanted.op in sort and fault.node.op not in sort for sort in (_RESHAPING, _ARITHMETIC))


def _is_akin(fault: Fault) -> bool:
    """Whether a wrong operator could be a slip for the right one: it is of its sort, and has as many inputs."""
    wanted, node = fault.goal.piece, fault.node
    assert isinstance(wanted, Call)
    if node.proto.op_type == wanted.op:  # In another domain.
        return True
    is_of_its_sort = all((wanted.op in sort) == (node.op in sort) for sort in (_MOVING, _ARITHMETIC))
    return is_of_its_sort and len(node.inputs) == len(single_inputs(wanted, node.scope.opset))


def _is_grave(fault: Fault) -> bool:
    """Whether it suggests another computation rather than a slip. It takes a large pattern to outweigh that."""
    kind, node, goal = fault
    if kind is FaultKind.SWAPPED:
        return node.op not in _ARITHMETIC
    if kind is FaultKind.VALUE and node.op == "Concat":
        return True
    if kind is FaultKind.EXTRA:
        inputs = [value for value in node.inputs if value]
        if node.op in _ARITHMETIC:
            inputs = [value for value in inputs if not is_weight(value)]
        return len(inputs) > 1 and node.op not in _RESHAPING
    if isinstance(goal.piece, Hole) and not goal.piece.is_data:
        is_computed = isinstance(goal.found, Value) and goal.found.producer and not constant(goal.found)
        return goal.found is None or bool(is_computed)
    return False


def is_everyday(pattern: Piece) -> bool:
    """Whether it is one or two nodes that reshape, gate or do arithmetic. Half of a model is almost that."""
    calls = shortest_spelling(pattern)
    return len(calls) <= 2 and all(call.op in _EVERYDAY for call in calls)


def everywhere(pattern: Piece, terrain: Terrain, barred: Container[Node], shared: Set[Node]) -> PausingSearch:
    """The near misses in a model, best first. None overlaps a better one or a `barred` node.

    One may have nodes that are `shared` with a match, but does not end among them: it would only retell that match.
    """
    telling, listed = near_telltales(pattern, terrain, barred), []
    lookalikes = Lookalikes(pattern, terrain, barred, _Accounts(pattern, barred).to_list)
    for root, budget in budgets(pattern, terrain, telling, barred).items():
        if root not in shared or shared.isdisjoint(map(producer, root.inputs)):
            if alignment := lookalikes.result(root, budget):
                listed.append(_candidate(root, alignment))
            yield
    return distinct(c for c in listed if c.root in telling or _is_plain_without_telltale(pattern, c))


def _is_plain_without_telltale(pattern: Piece, candidate: Candidate) -> bool:
    """Whether what is left is as long as the whole pattern can be. A dense layer's transposed weight does not count."""
    agreeing = {node for call, node in candidate.alignment.bindings.played if call.op == node.op}
    on_data = [node for node in agreeing if not all(map(constant, filter(None, node.inputs)))]
    return len(on_data) >= len(shortest_spelling(pattern))


def around(
    pattern: Piece, height: int, targets: Collection[Node], barred: Container[Node]
) -> list[Candidate]:
    """The best accounts that involve one of `targets`: a short one however poor, or else a long but good one."""
    telling = near_telltales(pattern, Terrain(next(iter(targets)).scope.graph), barred)
    nearby = list(islice(below(targets, height + MOST_FAULTS - 1, barred), 100))
    roots = [node for node in nearby if node in telling]
    others = [node for node in nearby if node not in telling and node.op in ends_without_telltale(pattern)]
    allowed = dict.fromkeys(roots, _SHORT) | dict.fromkeys(others, _ONE)
    short = [
        c for c in starmap(_Accounts(pattern, barred, targets).best, allowed.items()) if c and c.agreement
    ]
    if any(candidate.is_similar for candidate in short) or len(shortest_spelling(pattern)) <= MOST_FAULTS:
        return distinct(short)
    long = map(_Accounts(pattern, barred, targets).best, roots[:10], repeat(_LONG))
    return distinct([c for c in long if c and c.is_similar] or short)


class _Accounts:
    """Finds the best account of a site. If `involving` is given, it must contain one of those nodes."""

    def __init__(self, pattern: Piece, barred: Container[Node], involving: Collection[Node] = ()) -> None:
        self._pattern = pattern
        self._barred = barred
        self._involving = involving
        self._fuel = 5 * FUEL

    def to_list(self, root: Node, budget: Budget, looked_at: dict[Node, None]) -> Alignment | None:
        """The best account, if it has faults and is worth listing."""
        best = self.best(root, budget, looked_at)
        return best.alignment if best and best.alignment.faults and best.is_worth_listing else None

    def best(self, root: Node, budget: Budget, looked_at: dict[Node, None] | None = None) -> Candidate | None:
        alignments = align(self._pattern, root, budget, self._barred, self._fuel, looked_at)
        best: Candidate | None = None
        try:
            for alignment in islice(_accounts(alignments, root, self._involving), _ACCOUNTS):
                to_beat = best.faults_less_agreement if best else 0
                if best and len(alignment.faults) > len(best.alignment.faults) and best.is_worth_listing:
                    to_beat -= 1  # More faults must do better, not just as well.
                    # Mending its fewer faults is enough, whatever a longer spelling would need.
                    if not any(map(_cuts_short, best.alignment.faults)):
                        break
                    if _blamed(best.alignment) <= _blamed(alignment):
                        continue
                if best is None:
                    best = _candidate(root, alignment)
                elif len(alignment.faults) - _weigh(alignment)[0] <= to_beat:
                    best = min(best, _candidate(root, alignment), key=attrgetter("rank"))
                if not alignment.faults:
                    break
        except TooHard:  # A pattern that is hopeless at one site is so at many.
            self._fuel = max(self._fuel * 2 // 3, FUEL // 10)
        return best


def _candidate(root: Node, alignment: Alignment) -> Candidate:
    return Candidate(root, alignment, tuple(sorted(_nodes(alignment), key=ORDER)), *_weigh(alignment))


def _cuts_short(fault: Fault) -> bool:
    """Whether the search looked no further there, so that it may hide a part that agrees but for more faults."""
    if fault.kind is FaultKind.OPERATOR:
        return not _is_akin(fault)
    return fault.kind is FaultKind.MISSING or (fault.kind is FaultKind.VALUE and bool(fault.goal.piece.heads))


def _blamed(alignment: Alignment) -> set[tuple[FaultKind, Node]]:
    return {(fault.kind, fault.node) for fault in alignment.faults}


def _accounts(
    alignments: Iterable[Alignment], root: Node, involving: Collection[Node]
) -> Iterator[Alignment]:
    for alignment in alignments:
        nodes = _nodes(alignment)
        if root in nodes and not (involving and nodes.isdisjoint(involving)):
            yield alignment


def _nodes(alignment: Alignment) -> set[Node]:
    extra = [fault.node for fault in alignment.faults if fault.kind is FaultKind.EXTRA]
    return {node for _, node in alignment.bindings.played}.union(alignment.bindings.copiers, extra)


def _weigh(alignment: Alignment) -> tuple[int, int]:
    """The weight of what agrees, and the weight if everything did."""
    bindings = alignment.bindings
    agreement = possible = 0
    for call, node in dict(bindings.played).items():
        if call.op == node.op == "Cast" and copier(node.outputs[0]):
            continue  # Another spelling sees through it, and must not lose by that.
        agreement += (
            weight(call) if call.op in (node.op, node.proto.op_type) else _numbers_in_common(call, node)
        )
        possible += weight(call)
    for kind, node, goal in alignment.faults:
        piece = goal.piece
        if kind is FaultKind.SWAPPED and not could_be_swapped(node):
            agreement -= 1
        if kind in ABOUT_A_CALL and isinstance(piece, Call):
            if kind is FaultKind.MISSING:
                possible += weight(piece)
            if any(isinstance(child, Hole) and child not in bindings.found for child in piece.children):
                possible += 1
        elif kind is not FaultKind.EXTRA and (literal := _written_literal(goal)):
            if literal.value is not None:  # The weight of its call has counted this number as agreeing.
                agreement -= 1
        else:
            possible += 1
    return agreement, possible


def _numbers_in_common(call: Call, node: Node) -> int:
    written = [child for child in call.children if isinstance(child, Literal)]
    return len([literal for literal in written if reads(node, literal)])


def _written_literal(goal: Goal) -> Literal | None:
    """The literal that a goal wants, if the pattern writes it as an argument rather than implies it."""
    if isinstance(goal.piece, Literal) and goal.call and goal.piece in goal.call.children:
        return goal.piece
    return None


def retells(candidate: Candidate, told: Container[Node]) -> bool:
    """Whether most of its nodes are `told`, and the rest too few to be another layer that shares those."""
    fresh = len([node for node in candidate.nodes if node not in told])
    return 2 * fresh < len(candidate.nodes) and fresh <= MOST_FAULTS + 1


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Best first, without those that mostly retell a better one or share a root with it."""
    kept, taken, roots = [], set[Node](), set[Node]()
    for candidate in sorted(candidates, key=lambda c: (c.rank, c.root.order)):
        if (
            roots.isdisjoint(candidate.nodes)
            and candidate.root not in taken
            and not retells(candidate, taken)
        ):
            kept.append(candidate)
            taken.update(candidate.nodes)
            roots.add(candidate.root)
    return kept
