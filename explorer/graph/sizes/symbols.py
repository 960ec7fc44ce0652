"""Arithmetic on sizes that are known only at run time.

A size is a plain integer or a `Polynomial` over symbols. Two sizes that compare equal are equal in every run. Two that
do not may still be.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

_MOST_TERMS = 8  # And factors in a term. Repeated squaring would otherwise take exponential time.


class Undefined(ValueError):
    """A result cannot be worked out before the model runs. The message says why."""


@dataclass(eq=False, slots=True)
class Symbol:
    number: int  # Sorts the factors of a product.
    least: int | None  # The lowest value that it can have; None if it may be negative.
    usually: Size | None = None  # It equals this size, unless that is 0.
    broadcast_of: frozenset[Size] = frozenset()


Product = tuple[Symbol, ...]


@dataclass(frozen=True, slots=True)
class Polynomial:
    """A sum of products of symbols, each with its coefficient. At least one product has a symbol."""

    terms: frozenset[tuple[Product, int]]

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Size) -> Size:
        return _sum(
            (tuple(sorted(left + right, key=lambda symbol: symbol.number)), a * b)
            for left, a in self.terms
            for right, b in _terms(other)
        )

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return "?"


Size: TypeAlias = int | Polynomial


def _terms(size: Size) -> Iterable[tuple[Product, int]]:
    return size.terms if isinstance(size, Polynomial) else [((), int(size))]


def _sum(terms: Iterable[tuple[Product, int]]) -> Size:
    totals: dict[Product, int] = {}
    for product, coefficient in terms:
        totals[product] = totals.get(product, 0) + coefficient
    totals = {product: total for product, total in totals.items() if total}
    if len(totals) > _MOST_TERMS or any(len(product) > _MOST_TERMS for product in totals):
        raise Undefined("the sizes are too involved")
    return Polynomial(frozenset(totals.items())) if any(totals) else totals.get((), 0)


def _single_term(size: Size) -> tuple[Product, int] | None:
    first, *rest = _terms(size)
    return None if rest else first


def _lone_symbol(size: Size) -> Symbol | None:
    term = _single_term(size)
    return term[0][0] if term and len(term[0]) == 1 and term[1] == 1 else None


def is_at_least(size: Size, bound: int) -> bool:
    """Whether that holds in every run."""
    total = 0
    for product, coefficient in _terms(size):
        if product and coefficient < 0:
            return False
        for symbol in product:
            if symbol.least is None:
                return False
            coefficient *= symbol.least
        total += coefficient
    return total >= bound


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the division leaves no remainder in any run."""
    term = _single_term(divisor)
    if term is None or term[1] == 0:
        return None
    factors, number = Counter(term[0]), term[1]
    terms = []
    for product, coefficient in _terms(dividend):
        if coefficient % number or not factors <= Counter(product):
            return None
        terms.append((tuple((Counter(product) - factors).elements()), coefficient // number))
    return _sum(terms)


class Symbols:
    """The symbols of one graph. The same origin gives the same symbol."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Polynomial] = {}

    def named(
        self,
        *origin: Hashable,
        least: int | None = 0,
        usually: Size | None = None,
        broadcast_of: frozenset[Size] = frozenset(),
    ) -> Polynomial:
        if origin not in self._known:
            symbol = Symbol(len(self._known), least, usually, broadcast_of)
            self._known[origin] = Polynomial(frozenset([((symbol,), 1)]))
        return self._known[origin]

    def broadcast(self, a: Size, b: Size) -> Size:
        """The size that broadcasting gives, in a run where it succeeds. Either symbol may turn out to be 1."""
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        parts: set[Size] = set()
        for size in (a, b):
            symbol = _lone_symbol(size)
            parts |= symbol.broadcast_of if symbol and symbol.broadcast_of else {size}
        # Where a size is 0 the result is 0 too, so one that differs from it only then adds nothing.
        needed = frozenset(part for part in parts if _usually(part) not in parts)
        if len(needed) == 1:
            return next(iter(needed))
        remembered = needed if len(needed) <= _MOST_TERMS else frozenset()
        return self.named("broadcast", needed, broadcast_of=remembered)

    def sliced(self, size: Size, start: Size, end: Size, step: int) -> Size:
        """What a Slice leaves of an axis, where that depends on the run."""
        return self.named("slice", size, start, end, step)

    def unless_zero(self, size: Size, fallback: Size) -> Size:
        """`size`, or `fallback` in a run where `size` is 0. This is how Reshape reads its target."""
        if size == 0 or _usually(fallback) == size:
            return fallback
        if size == fallback or is_at_least(size, 1) or _vanishes_with(fallback, size):
            return size
        return self.named("unless zero", size, fallback, least=int(is_at_least(fallback, 1)), usually=size)


def _usually(size: Size) -> Size | None:
    symbol = _lone_symbol(size)
    return symbol.usually if symbol else None


def _vanishes_with(size: Size, cause: Size) -> bool:
    """Whether `size` is 0 whenever `cause` is."""
    term = _single_term(cause)
    if term is None:
        return False
    may_be_zero = {symbol for symbol in term[0] if not symbol.least}
    return size == 0 or all(may_be_zero <= set(product) for product, _ in _terms(size))
