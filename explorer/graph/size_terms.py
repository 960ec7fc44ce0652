"""Sizes as terms, such as `4 * batch * (past + length)`. Equal terms are equal sizes, whatever the model is fed.

Every term stands for a number that is not negative. An operation whose result has no such term returns None.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from explorer.graph.types import MadeUpSize


@dataclass(frozen=True)
class Named:
    """A size of which only the name is known. `origin` is the graph input and the axis that have it, if any."""

    name: str
    origin: tuple[str, int] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Product:
    number: int
    factors: frozenset[tuple[Symbol, int]]  # Each with its exponent.


@dataclass(frozen=True)
class Sum:
    number: int
    summands: frozenset[tuple[Symbol, int]]  # Each with the number of times that it is added.


@dataclass(frozen=True)
class Broadcast:
    """What these sizes broadcast to. Each is either that or 1."""

    sizes: frozenset[Symbol]


@dataclass(frozen=True)
class Clamped:
    """The smaller of two sizes, as when a table of 512 positions is cut to the length of a text."""

    size: Symbol
    limit: int


Symbol = Named | Product | Sum | Broadcast | Clamped
Term = int | Symbol
Terms = tuple[Term, ...]


class Trace(NamedTuple):
    """What is known of one value."""

    shape: Terms | None = None
    # The elements of a short list or a scalar: terms, integers of any sign, booleans or numpy floats. None
    # stands for one that is not known.
    elements: tuple[Any, ...] | None = None


def is_size(element: object) -> bool:
    return isinstance(element, Symbol) or (type(element) is int and element >= 0)


def product(terms: Iterable[Term]) -> Term:
    number, factors = 1, Counter[Symbol]()
    for term in terms:
        own_number, own_factors = _as_product(term)
        number *= own_number
        factors += own_factors
    return _product(number, factors)


def quotient(dividend: Term, divisor: Term) -> Term | None:
    """Only where the division leaves no remainder."""
    (number, factors), (by_number, by_factors) = _as_product(dividend), _as_product(divisor)
    if by_number == 0 or number % by_number or by_factors - factors:
        return None
    return _product(number // by_number, factors - by_factors)


def total(terms: Iterable[Term]) -> Term:
    number, summands = 0, Counter[Symbol]()
    for term in terms:
        own_number, own_summands = _as_sum(term)
        number += own_number
        summands += own_summands
    return _sum(number, summands)


def difference(minuend: Term, subtrahend: Term) -> Term | None:
    """Only where all that is taken away is a part of the minuend."""
    (number, summands), (less_number, less_summands) = _as_sum(minuend), _as_sum(subtrahend)
    if less_number > number or less_summands - summands:
        return None
    return _sum(number - less_number, summands - less_summands)


def broadcast(terms: Iterable[Term]) -> Term:
    """The size that these broadcast to, given that they do."""
    sizes: set[Symbol] = set()
    for term in terms:
        if isinstance(term, Broadcast):
            sizes |= term.sizes
        elif not isinstance(term, int):
            sizes.add(term)
        elif term != 1:
            return term
    # A size that was clamped to 2 or more broadcasts with the original only where the two are equal.
    sizes -= {size for size in sizes if isinstance(size, Clamped) and size.limit > 1 and size.size in sizes}
    if len(sizes) > 1:
        return Broadcast(frozenset(sizes))
    return sizes.pop() if sizes else 1


def broadcast_shapes(shapes: Iterable[Terms]) -> Terms:
    shapes = list(shapes)
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(broadcast(sizes) for sizes in zip(*padded, strict=True))


def name_of(symbol: Symbol) -> str:
    """Equal terms have equal names, and others do not."""
    if isinstance(symbol, Named):
        return symbol.name
    if isinstance(symbol, Clamped):
        parts = [repr(name_of(symbol.size)), str(symbol.limit)]
    elif isinstance(symbol, Broadcast):
        parts = sorted(repr(name_of(size)) for size in symbol.sizes)
    else:
        counted = symbol.factors if isinstance(symbol, Product) else symbol.summands
        parts = [str(symbol.number), *sorted(f"{name_of(part)!r} {count}" for part, count in counted)]
    return MadeUpSize.of(type(symbol).__name__, blake2b(" ".join(parts).encode(), digest_size=12).hexdigest())


def _as_product(term: Term) -> tuple[int, Counter[Symbol]]:
    if isinstance(term, int):
        return term, Counter()
    if isinstance(term, Product):
        return term.number, Counter(dict(term.factors))
    return 1, Counter([term])


def _product(number: int, factors: Counter[Symbol]) -> Term:
    if number == 0 or not factors:
        return number
    if number == 1 and factors.total() == 1:
        return next(iter(factors))
    return Product(number, frozenset(factors.items()))


def _as_sum(term: Term) -> tuple[int, Counter[Symbol]]:
    if isinstance(term, int):
        return term, Counter()
    if isinstance(term, Sum):
        return term.number, Counter(dict(term.summands))
    return 0, Counter([term])


def _sum(number: int, summands: Counter[Symbol]) -> Term:
    if not summands:
        return number
    if number == 0 and summands.total() == 1:
        return next(iter(summands))
    return Sum(number, frozenset(summands.items()))
