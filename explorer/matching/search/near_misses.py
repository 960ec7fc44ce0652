"""Searching for sites that almost fit a pattern, and telling them from noise."""

from collections.abc import Collection, Container, Generator, Iterable, Iterator, Mapping
from itertools import islice, pairwise
from operator import attrgetter
from typing import NamedTuple

from explorer.graph.graph import Node, Value
from explorer.matching.patterns.copies import copier
from explorer.matching.patterns.found import constant, is_weight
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
from explorer.matching.search.repairs import Budget, single_inputs
from explorer.matching.sites.site import Site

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


def everywhere(pattern: Piece, nodes: Collection[Node], barred: Container[Node]) -> PausingSearch:
    """The near misses in a model, best first. None overlaps a better one or a `barred` node."""
    telling, listed = near_telltales(pattern, nodes, barred), []
    for best in _best_at_each(pattern, budgets(pattern, nodes, telling, barred), barred):
        if best and best.alignment.faults and best.is_worth_listing:
            listed.append(best)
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
    everything = list(next(iter(targets)).scope.graph.nodes()) if targets else []
    telling = near_telltales(pattern, everything, barred)
    nearby = list(islice(below(targets, height + MOST_FAULTS - 1, barred), 100))
    roots = [node for node in nearby if node in telling]
    others = [node for node in nearby if node not in telling and node.op in ends_without_telltale(pattern)]
    allowed = dict.fromkeys(roots, _SHORT) | dict.fromkeys(others, _ONE)
    short = [c for c in _best_at_each(pattern, allowed, barred, targets) if c and c.agreement]
    if any(candidate.is_similar for candidate in short) or len(shortest_spelling(pattern)) <= MOST_FAULTS:
        return distinct(short)
    long = _best_at_each(pattern, dict.fromkeys(roots[:10], _LONG), barred, targets)
    return distinct([c for c in long if c and c.is_similar] or short)


def _best_at_each(
    pattern: Piece, roots: Mapping[Node, Budget], barred: Container[Node], involving: Collection[Node] = ()
) -> Iterator[Candidate | None]:
    """The best account of each root, if any. If `involving` is given, an account must contain one of those nodes."""
    fuel = 5 * FUEL
    for root, budget in roots.items():
        best: Candidate | None = None
        try:
            for alignment in islice(
                _accounts(align(pattern, root, budget, barred, fuel), root, involving), _ACCOUNTS
            ):
                to_beat = best.faults_less_agreement if best else 0
                if best and len(alignment.faults) > len(best.alignment.faults) and best.is_worth_listing:
                    to_beat -= 1  # More faults must do better, not just as well.
                    # Mending its fewer faults is enough, whatever a longer spelling would need.
                    if not any(map(_cuts_short, best.alignment.faults)):
                        break
                    if _blamed(best.alignment) <= _blamed(alignment):
                        continue
                agreement, possible = _weigh(alignment)
                if best is None or len(alignment.faults) - agreement <= to_beat:
                    nodes = tuple(sorted(_nodes(alignment), key=attrgetter("order")))
                    candidate = Candidate(root, alignment, nodes, agreement, possible)
                    best = min(best or candidate, candidate, key=attrgetter("rank"))
                if not alignment.faults:
                    break
        except TooHard:  # A pattern that is hopeless at one site is so at many.
            fuel = max(fuel * 2 // 3, FUEL // 10)
        yield best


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
        if kind is FaultKind.SWAPPED and not _could_be_swapped(node):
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


def _could_be_swapped(node: Node) -> bool:
    """Not a product of matrices that in the other order would pair a fixed size with another size."""
    if node.op != "MatMul":
        return True
    left, right = (Site(node, (node,)).type_of(value).shape or () for value in node.inputs if value)
    sizes = {*left[-2:-1], *right[-1:]}
    return len(sizes) < 2 or not any(isinstance(size, int) for size in sizes)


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
