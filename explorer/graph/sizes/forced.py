"""What the graph forces on the inputs' sizes that the model gives one name: a run in which they differ fails.

The name only says where to look. All this holds for inputs that are not empty.
"""

import math
from collections import Counter
from contextlib import suppress

from explorer.graph.evaluation import size_rules
from explorer.graph.evaluation.facts import Arguments
from explorer.graph.evaluation.symbols import (
    Integer,
    Symbol,
    Symbols,
    Undefined,
    least_of,
    parts_of,
    single_term,
    size_of,
)

FORCING = frozenset({"Gemm", "MatMul", "Reshape"})
_Factors = frozenset[tuple[Symbol, int]]


class Forced:
    """It is shown the nodes that always run, and tells `symbols` which sizes cannot enlarge others."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._ratios: dict[tuple[_Factors, _Factors], set[tuple[int, int]]] = {}  # What each can still be.
        self.equal: list[tuple[Integer, Integer]] = []  # Sizes of inputs.
        self.has_learnt = False

    def look_at(self, given: Arguments) -> None:
        """The node is one of `FORCING`."""
        with suppress(Undefined, IndexError):
            a, b = _equal_in(given)
            self._one_of(a, [b])
            self._one_of(b, [a])

    def look_at_broadcasts(self) -> None:
        for size, number in self._symbols.broadcast_with_numbers:
            self._one_of(size, [1, number])

    def _one_of(self, size: Integer, options: list[Integer]) -> None:
        """`size` equals one of the options. They differ only in their coefficients."""
        if size in options or (term := single_term(size)) is None:
            return
        if len(term[0]) == 1 and (ratio := term[0][0].ratio):
            with suppress(Undefined):
                self._one_of(ratio[0] * term[1], [ratio[1] * option for option in options])
            return
        terms = [found for option in options if (found := single_term(option))]
        if len(terms) < len(options) or not least_of(size, *options):
            return
        left, right = Counter(term[0]), Counter(terms[0][0])
        left, right = left - right, right - left
        possible = {_in_lowest_terms(coefficient, term[1]) for _, coefficient in terms}
        if _is_no_smaller(list(left.elements()), list(right.elements())):
            possible = {(above, below) for above, below in possible if above >= below}
        known = self._ratios.setdefault((frozenset(left.items()), frozenset(right.items())), possible)
        known &= possible
        if known == {(1, 1)} and left:
            self._equal_products(list(left.elements()), list(right.elements()))

    def _equal_products(self, left: list[Symbol], right: list[Symbol]) -> None:
        partners = {symbol.label: symbol for symbol in right if symbol.is_namesake}
        pairs = [(a, partners.pop(a.label)) for a in left if a.is_namesake and a.label in partners]
        if not len(pairs) == len(left) == len(right):
            return
        if len(pairs) == 1 and not any(symbol.broadcast_of for symbol in pairs[0]):
            self.equal.append((size_of(pairs[0][0]), size_of(pairs[0][1])))
            self.has_learnt = True
        # If no factor on the left is below its partner, then none is above it.
        elif all(parts_of(size_of(b)) < a.broadcast_of for a, b in pairs):
            for a, b in pairs:
                for part in a.broadcast_of - parts_of(size_of(b)):
                    self._symbols.note_fit(part, size_of(b))
            self.has_learnt = True


def _is_no_smaller(left: list[Symbol], right: list[Symbol]) -> bool:
    """Whether the left is one size that broadcasting has made of the right."""
    return len(left) == len(right) == 1 and parts_of(size_of(right[0])) < left[0].broadcast_of


def _in_lowest_terms(a: int, b: int) -> tuple[int, int]:
    return a // math.gcd(a, b), b // math.gcd(a, b)


def _equal_in(given: Arguments) -> tuple[Integer, Integer]:
    """Two sizes that the node needs to be equal."""
    if given.node.op == "Reshape":
        target = given.sizes("shape", 1)
        if not least_of(*target):
            raise Undefined("the target adapts to the data")
        return size_rules.product(given.shape()), size_rules.product(target)
    a, b = given.shape(0), given.shape(1)
    if given.node.op == "MatMul":
        return a[-1], b[-2:][0]
    return a[0 if given.attribute("transA", 0) else 1], b[1 if given.attribute("transB", 0) else 0]
