"""Arithmetic on sizes that are known only at run time.

An `Integer` is a plain one or a `Polynomial` over symbols. Two that compare equal are equal in every run. Two that
do not may still be.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeAlias

from explorer.graph.proto.types import MadeUpSize

TO_THE_END = 2**31 - 1  # Exporters write this or more as the end of a Slice.
_MOST_TERMS = 8  # And factors in a term. Repeated squaring would otherwise take exponential time.


class Undefined(ValueError):
    """A result cannot be worked out before the model runs. The message says why."""


@dataclass(eq=False, slots=True)
class Symbol:
    """A number that is known only at run time."""

    number: int  # Sorts the factors of a product.
    least: int | None  # The lowest value that it can have; None if it may be negative.
    label: str  # For people. Sizes that differ may have one label.
    is_namesake: bool = False  # Whether it comes from inputs' sizes that only the model says are equal.
    is_cut_from_enough: bool = False  # Whether a Slice leaves it of an axis that is not empty.
    usually: Integer | None = None  # It equals this size, unless that is 0.
    broadcast_of: frozenset[Integer] = frozenset()
    # For a Reshape's -1: all elements, and those of the other axes.
    ratio: tuple[Integer, Integer] | None = None
    # Those that have it as their newest symbol.
    polynomials: dict[_Summands, Polynomial] = field(default_factory=dict, repr=False)


Product = tuple[Symbol, ...]
_Summands = frozenset[tuple[Product, int]]
_NUMBER = attrgetter("number")


class Polynomial:
    """A sum of products of symbols, each with its coefficient. At least one product has a symbol.

    Equal ones are one object, which `_sum` or `size_of` gives. So shapes compare and hash as quickly as numbers.
    """

    __slots__ = ("lowest", "symbol", "terms")

    def __init__(self, terms: _Summands) -> None:
        self.terms = terms
        (product, coefficient), *others = terms
        # The symbol that it is, if it is no more than that.
        self.symbol = product[0] if len(product) == coefficient == 1 and not others else None
        self.lowest = _lowest(terms)

    def __add__(self, other: Integer) -> Integer:
        return _sum([*self.terms, *terms_of(other)])

    def __mul__(self, other: Integer) -> Integer:
        return _sum(
            (tuple(sorted(left + right, key=_NUMBER)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    def __neg__(self) -> Integer:
        return self * -1

    def __sub__(self, other: Integer) -> Integer:
        return self + -other

    def __rsub__(self, other: Integer) -> Integer:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "?"


Integer: TypeAlias = int | Polynomial


def terms_of(size: Integer) -> Iterable[tuple[Product, int]]:
    return size.terms if isinstance(size, Polynomial) else [((), int(size))]


def _sum(terms: Iterable[tuple[Product, int]]) -> Integer:
    totals: dict[Product, int] = {}
    for product, coefficient in terms:
        totals[product] = totals.get(product, 0) + coefficient
    totals = {product: total for product, total in totals.items() if total}
    if len(totals) > _MOST_TERMS or any(len(product) > _MOST_TERMS for product in totals):
        raise Undefined("the sizes are too involved")
    if not any(totals):
        return totals.get((), 0)
    return _polynomial(
        frozenset(totals.items()), max([product[-1] for product in totals if product], key=_NUMBER)
    )


def _polynomial(terms: _Summands, newest: Symbol) -> Polynomial:
    return newest.polynomials.get(terms) or newest.polynomials.setdefault(terms, Polynomial(terms))


def single_term(size: Integer) -> tuple[Product, int] | None:
    first, *rest = terms_of(size)
    return None if rest else first


def lone_symbol(size: Integer) -> Symbol | None:
    return size.symbol if isinstance(size, Polynomial) else None


def symbols_in(size: Integer) -> set[Symbol]:
    return {symbol for product, _ in terms_of(size) for symbol in product}


def size_of(symbol: Symbol) -> Polynomial:
    return _polynomial(frozenset([((symbol,), 1)]), symbol)


def label_of(size: Integer) -> int | str:
    """Sizes get one label if they are equal, or would be if the model's names held."""
    if isinstance(size, int):
        return size
    if size.symbol:
        return size.symbol.label
    terms = ((sorted(symbol.label for symbol in product), times) for product, times in size.terms)
    return MadeUpSize.of(*sorted(terms))


def least_of(*sizes: Integer) -> int:
    """1 if none of these can be 0, and otherwise 0."""
    return int(all(is_at_least(size, 1) for size in sizes))


def is_at_least(size: Integer, bound: int) -> bool:
    """Whether that holds in every run."""
    lowest = size.lowest if isinstance(size, Polynomial) else size
    return lowest is not None and lowest >= bound


def lower_bound(size: Integer) -> int | None:
    return size.lowest if isinstance(size, Polynomial) else size


def _lowest(terms: _Summands) -> int | None:
    total = 0
    for product, coefficient in terms:
        if product and coefficient < 0:
            return None
        for symbol in product:
            if symbol.least is None:
                return None
            coefficient *= symbol.least
        total += coefficient
    return total


def quotient(dividend: Integer, divisor: Integer) -> Integer | None:
    """None unless the division leaves no remainder in any run."""
    term = single_term(divisor)
    if term is None or term[1] == 0:
        return None
    factors, number = Counter(term[0]), term[1]
    terms = []
    for product, coefficient in terms_of(dividend):
        if coefficient % number or not factors <= Counter(product):
            return None
        terms.append((tuple((Counter(product) - factors).elements()), coefficient // number))
    return _sum(terms)


class Symbols:
    """The symbols of one graph. The same origin gives the same symbol."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Polynomial] = {}
        self.broadcast_with_numbers: dict[tuple[Integer, Integer], None] = {}
        # For a size, the sets of sizes whose broadcast it cannot enlarge.
        self._fits: dict[Integer, set[frozenset[Integer]]] = {}

    def named(self, *origin: Hashable, least: int | None = 0, label: str = "", **traits: Any) -> Polynomial:
        key = (origin, least)
        if key not in self._known:
            number = len(self._known)
            self._known[key] = size_of(
                Symbol(number, least, label or MadeUpSize.of("size", number), **traits)
            )
        return self._known[key]

    def broadcast(self, a: Integer, b: Integer) -> Integer:
        """The size that broadcasting gives, in a run where it succeeds. Either symbol may turn out to be 1."""
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if isinstance(a, int) or isinstance(b, int):
            number, size = (a, b) if isinstance(a, int) else (b, a)
            self.broadcast_with_numbers[size, number] = None
            return number
        parts = parts_of(a) | parts_of(b)
        needed = frozenset(part for part in parts if not self._adds_nothing(part, parts)) or parts
        if len(needed) == 1:
            return next(iter(needed))
        label, *other_labels = {name for name in map(label_of, needed) if isinstance(name, str)}
        symbols = [lone_symbol(part) for part in needed]
        return self.named(
            "broadcast",
            needed,
            least=least_of(*needed),
            label="" if other_labels else label,
            is_namesake=not other_labels and all(symbol and symbol.is_namesake for symbol in symbols),
            broadcast_of=needed if len(needed) <= _MOST_TERMS else frozenset(),
        )

    def _adds_nothing(self, part: Integer, parts: frozenset[Integer]) -> bool:
        # Where a size is 0 the result is 0 too, so one that differs from it only then adds nothing.
        return _usually(part) in parts or any(others <= parts for others in self._fits.get(part, ()))

    def sliced(self, size: Integer, start: Integer, end: Integer, step: int) -> Integer:
        """What a Slice leaves of an axis, where that depends on the run."""
        is_front = start == 0 and is_at_least(end, 1)
        least = 0
        if step > 0 and (is_front or (is_at_least(-start, 1) and is_at_least(end, TO_THE_END))):
            least = least_of(size)
        elif step == 1 and isinstance(start, int) and isinstance(end, int) and start >= 0:
            left = lower_bound(size) or 0
            least = max((left + end if end < 0 else min(left, end)) - start, 0)
        length = self.named(
            "slice", size, start, end, step, least=least, is_cut_from_enough=is_at_least(size, 1)
        )
        if is_front and step == 1 and isinstance(size, int) and size > 1:
            # A table of 512 positions that is cut to a text's length broadcasts with the text only if it is as long.
            self.note_fit(length, end)
        return length

    def rest(self, total: Integer, others: Integer) -> Integer:
        """What a Reshape's -1 stands for."""
        if (exact := quotient(total, others)) is not None:
            return exact
        return self.named("rest", total, others, least=least_of(total), ratio=(total, others))

    def unless_zero(self, size: Integer, fallback: Integer) -> Integer:
        """`size`, or `fallback` in a run where `size` is 0. This is how Reshape reads its target."""
        if size == 0 or _usually(fallback) == size:
            return fallback
        if size == fallback or is_at_least(size, 1) or _vanishes_with(fallback, size):
            return size
        label = label_of(size)
        assert isinstance(label, str)
        return self.named("unless zero", size, fallback, least=least_of(fallback), label=label, usually=size)

    def note_fit(self, size: Integer, larger: Integer) -> None:
        """From now on a broadcast of both is `larger`, as one of a mask's batch and that of the tokens may be."""
        self._fits.setdefault(size, set()).add(parts_of(larger))


def parts_of(size: Integer) -> frozenset[Integer]:
    """The sizes of which this one is the broadcast."""
    symbol = lone_symbol(size)
    return symbol.broadcast_of if symbol and symbol.broadcast_of else frozenset([size])


def _usually(size: Integer) -> Integer | None:
    symbol = lone_symbol(size)
    return symbol.usually if symbol else None


def _vanishes_with(size: Integer, cause: Integer) -> bool:
    """Whether `size` is 0 whenever `cause` is."""
    term = single_term(cause)
    if term is None:
        return False
    may_be_zero = {symbol for symbol in term[0] if not symbol.least}
    return size == 0 or all(may_be_zero <= set(product) for product, _ in terms_of(size))
