"""Laying a translated pattern over a graph, with the order of operands counting as it does in onnxscript."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Set
from contextlib import suppress
from itertools import islice

from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.protos import COMMUTATIVE
from explorer.matching.patterns.pieces import last_calls
from explorer.matching.search import near_misses
from explorer.matching.search.align import TooHard, align
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.differences import Difference, differences, marked_by
from explorer.matching.search.goals import FaultKind
from explorer.matching.search.near_misses import Candidate, PausingSearch
from explorer.matching.search.pattern import Pattern
from explorer.matching.search.prospects import MOST_FAULTS, below, weight
from explorer.matching.search.repairs import Budget
from explorer.matching.search.terrain import Terrain
from explorer.rulebook.bridge import refusals
from explorer.rulebook.bridge.translation import Translation

_ALIGNMENTS = 64  # Weighed per site.


class TranslatedPattern(Pattern):
    """Finds how one translated pattern fits, or almost fits. `commutes` says that the rule tries both orders."""

    def __init__(self, translation: Translation, *, commutes: bool) -> None:
        super().__init__(translation.piece)
        self.translation = translation
        self._commutes = commutes
        self._starts_at_its_end = translation.start in last_calls(translation.piece)

    def near_misses(self, terrain: Terrain, barred: Container[Node], shared: Set[Node]) -> PausingSearch:
        usual = map(self._in_likeliest_order, (yield from super().near_misses(terrain, barred, shared)))
        return near_misses.distinct([*self._slips(terrain.in_order, barred), *usual])

    def near_misses_around(self, targets: Collection[Node], barred: Container[Node]) -> list[Candidate]:
        return list(map(self._in_likeliest_order, super().near_misses_around(targets, barred)))

    def differences(self, alignment: Alignment) -> tuple[Difference, ...]:
        hinted = []
        for fault in sorted(alignment.faults, key=lambda fault: fault.node.order):
            (plain,) = differences(Alignment([], alignment.bindings, (fault,)))
            sentence = f"{plain} {refusals.hint(fault)}".strip()
            hinted.append(Difference(plain.kind, plain.node, plain.summary, sentence, *marked_by(plain)))
        return tuple(hinted)

    def _slips(self, nodes: Collection[Node], barred: Container[Node]) -> Iterator[Candidate]:
        """Sites that differ only in the order of operands or in a domain. They are never noise."""
        height, ops = self.prefilter.height, self.prefilter.ops
        op_types = {protos.split_op(op)[1] for op in ops}
        strangers = [node for node in nodes if node.proto.op_type in op_types and node.op not in ops]
        near_strangers = below(strangers, height, barred)
        for root in nodes:
            if root.proto.op_type not in op_types or root in barred:
                continue
            budget = min(len(ops), MOST_FAULTS) if root in near_strangers else 0
            fits = [
                self._counting_swaps(alignment)
                for alignment in self._alignments(root, budget, barred)
                if all(map(refusals.is_other_domain, alignment.faults))
            ]
            best = min(fits, key=lambda alignment: len(alignment.faults), default=None)
            if best and best.faults:
                total = sum(weight(call) for call, _ in best.bindings.played)
                yield Candidate(root, best, best.bindings.nodes(), agreement=total, possible=total)

    def closest(self, root: Node) -> Alignment | None:
        """How the translated pattern fits where their matcher starts at `root`. Its only faults are swaps."""
        ends = [root] if self._starts_at_its_end else below([root], self.prefilter.height, ())
        fits = [
            self._counting_swaps(alignment)
            for end in ends
            for alignment in self._alignments(end)
            if (self.translation.start, root) in alignment.bindings.played
        ]
        return min(fits, key=lambda alignment: len(alignment.faults), default=None)

    def _alignments(self, end: Node, budget: int = 0, barred: Container[Node] = ()) -> Iterator[Alignment]:
        with suppress(TooHard):
            yield from islice(align(self.piece, end, Budget(budget), barred), _ALIGNMENTS)

    def _counting_swaps(self, alignment: Alignment) -> Alignment:
        return alignment if self._commutes else alignment.fork(*refusals.swapped_pairs(alignment))

    def _in_likeliest_order(self, candidate: Candidate) -> Candidate:
        """The search takes either order of an Add's operands as equally good, and may blame the wrong one."""
        accounts = [candidate.alignment]
        if any(node.op in COMMUTATIVE for node in candidate.nodes):
            blamed = _blamed(candidate.alignment)
            accounts += (
                other
                for other in self._alignments(candidate.root, len(candidate.alignment.faults))
                if _blamed(other) == blamed and other.bindings.nodes() == candidate.alignment.bindings.nodes()
            )
        return candidate._replace(alignment=min(map(self._counting_swaps, accounts), key=_unlikeliness))


def _blamed(alignment: Alignment) -> Counter[tuple[FaultKind, Node]]:
    return Counter((fault.kind, fault.node) for fault in alignment.faults)


def _unlikeliness(alignment: Alignment) -> tuple[int, int]:
    """Where a constant is wanted, an input with a default value is more likely meant than any other value."""
    met = [fault.goal.found for fault in alignment.faults]
    defaults = [value for value in met if isinstance(value, Value) and value.has_default]
    return -len(defaults), len(alignment.faults)
