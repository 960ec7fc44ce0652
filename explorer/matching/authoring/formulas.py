"""Pieces of mathematics that exporters spell in several ways. Each is a choice of ordinary patterns."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

from explorer.errors import ExplorerError
from explorer.matching.authoring.holes import Axes, Scalar, axes_read_by
from explorer.matching.authoring.language import Expr, Operand, Operator, Part, near, op, piece_of
from explorer.matching.patterns import literals
from explorer.matching.patterns.found import constant, producer
from explorer.matching.patterns.pieces import (
    Argument,
    Call,
    Checked,
    Choice,
    Hole,
    Literal,
    Numerator,
    Piece,
    SeeThrough,
)
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.site import Site

_MOST_TERMS = 5  # Five have 105 bracketings, and six have 945.
_COUNTS_ITS_ELEMENTS = "a sum that stands for a mean is divided by the number of its elements"


def see_through(part: Expr) -> Part[Operand]:
    """`part`, also where an Identity or a Cast to the same type stands between any two of its operators."""
    return Part(SeeThrough(piece_of(part)))


class _Square(Part[Operand]):
    """It remembers its base, since ReduceSumSquare squares and sums in one node."""

    def __init__(self, base: Expr) -> None:
        super().__init__(piece_of(base**2 | base * base))
        self.base = base


def square(x: Expr) -> Part[Operand]:
    """`x ** 2` or `x * x`."""
    return _Square(x)


class _ReciprocalRoot(Part[Operand]):
    """It remembers its root, since a product may divide by that instead."""

    def __init__(self, x: Expr) -> None:
        self.root = op.Sqrt(x)
        super().__init__(piece_of(_any_of([op.Reciprocal(self.root), 1 / self.root, x**-0.5])))


def rsqrt(x: Expr) -> Part[Operand]:
    """`1 / sqrt(x)`. As a factor of `product_of`, it also matches a division by the root."""
    return _ReciprocalRoot(x)


def mean(x: Expr, axes: Axes) -> Part[Operand]:
    """The mean of `x` along `axes`, which stay as axes of length 1."""
    if not isinstance(axes, Axes):
        raise ExplorerError("mean() needs a hole for its axes; write axes = Axes() and mean(x, axes).")
    sums = [op.ReduceSum(x, axes=axes, keepdims=1)]
    if isinstance(x, _Square):
        sums.append(op.ReduceSumSquare(x.base, axes=axes, keepdims=1))
    total, number = _any_of(sums), Scalar()
    piece_of(number).label = "the number"
    test = partial(_counts_its_elements, piece_of(total), piece_of(axes), piece_of(number))
    divided = Checked(piece_of(total / number | total * number), _COUNTS_ITS_ELEMENTS, test)
    # This operator has no axes to give, so the hole finds them left out, and knows what that means.
    pooled = Call("GlobalAveragePool", [Argument(piece_of(x), 0), Argument(piece_of(axes), None, "axes")])
    return Part(Choice([piece_of(op.ReduceMean(x, axes=axes, keepdims=1)), divided, pooled]))


def _counts_its_elements(total: Piece, axes: Piece, number: Piece, site: Site) -> bool:
    """Whether `number` turns the sum `total` into a mean."""
    site.reads += (axes, number)
    bindings = site.bindings
    summing, given = producer(bindings.get(total)), constant(bindings.get(number))
    assert summing and summing.inputs[0] and given
    shape = MatchedValue(site, summing.inputs[0]).shape()
    summed = [shape[axis:][:1].sizes for axis in axes_read_by(site, summing, bindings.get(axes))]
    count = math.prod(sizes[0] if sizes else 0 for sizes in summed)  # A scalar has no such axis.
    divides = any(call.op == "Div" and number in call.children for call, _ in bindings.played)
    return count > 0 and literals.holds(Literal(count if divides else 1 / count), given)


class _Term(NamedTuple):
    """One operand of a product or a sum."""

    value: Expr
    divisor: Expr | None = None  # Dividing by this is the same as multiplying by `value`.
    usually_divides: bool = False


def product_of(*factors: Expr | float, over: Expr | float | None = None) -> Part[Operand]:
    """The product in any order and bracketing, divided by `over` if that is given.

    A model may divide by the reciprocal of a number, and multiply by the reciprocal of `over`.
    """
    terms = [_factor(factor) for factor in factors]
    if over is not None:
        divisor = Expr(piece_of(over))
        reciprocal = _reciprocal_of_number(divisor) or op.Reciprocal(divisor) | 1 / divisor
        terms.append(_Term(reciprocal, divisor, usually_divides=True))
    return _in_any_order(op.Mul, terms)


def sum_of(*terms: Expr | float) -> Part[Operand]:
    """The sum in any order and bracketing."""
    return _in_any_order(op.Add, [_Term(Expr(piece_of(term))) for term in terms])


def _factor(factor: Expr | float) -> _Term:
    if isinstance(factor, _ReciprocalRoot):
        return _Term(factor, factor.root, usually_divides=True)
    value = Expr(piece_of(factor))
    return _Term(value, _reciprocal_of_number(value))


def _reciprocal_of_number(item: Expr) -> Expr | None:
    piece = piece_of(item)
    if isinstance(piece, Literal) and isinstance(piece.value, int | float) and piece.value != 0:
        return near(1 / piece.value, piece.rel)
    return None


def _in_any_order(operator: Operator, terms: list[_Term]) -> Part[Operand]:
    if not 2 <= len(terms) <= _MOST_TERMS:
        raise ExplorerError(
            f"A product or a sum takes 2 to {_MOST_TERMS} operands, not {len(terms)}; group or add some."
        )
    # A term is known by the place where it first occurs, so that x * x * x has one bracketing and not three.
    pieces = [piece_of(term.value) for term in terms]
    places = tuple(pieces.index(piece) for piece in pieces)
    combined: dict[tuple[int, ...], Expr] = {(place,): terms[place].value for place in places}

    def combine(group: tuple[int, ...]) -> Expr:
        key = tuple(sorted(group))
        if key not in combined:
            spellings: list[Expr] = []
            for left, right in _splits(group):
                spellings += _joined(operator, terms, left, right, combine)
            combined[key] = _any_of(spellings)
        return combined[key]

    return Part(piece_of(combine(places)))


def _splits(group: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Each way to make two groups of one. The first takes the last member off, as `a * b * c` does."""
    seen = set()
    for size in range(len(group) - 1, (len(group) - 1) // 2, -1):
        for chosen in combinations(range(len(group)), size):
            left = tuple(group[i] for i in chosen)
            right = tuple(member for i, member in enumerate(group) if i not in chosen)
            key = frozenset([tuple(sorted(left)), tuple(sorted(right))])
            if key not in seen:
                seen.add(key)
                yield left, right


def _joined(
    operator: Operator,
    terms: list[_Term],
    left: tuple[int, ...],
    right: tuple[int, ...],
    combine: Callable[[tuple[int, ...]], Expr],
) -> list[Expr]:
    """The ways in which one node joins two groups of terms, the usual one first."""
    spellings: list[Expr] = [operator(combine(left), combine(right))]
    for rest, (place, *others) in ((left, right), (right, left)):
        term = terms[place]
        if term.divisor and not others:
            numerator = piece_of(combine(rest))
            if isinstance(numerator, Hole) and piece_of(term.divisor).is_data:
                numerator = Numerator(numerator)
            spellings.insert(0 if term.usually_divides else len(spellings), Expr(numerator) / term.divisor)
    return spellings


def _any_of(spellings: Sequence[Expr]) -> Expr:
    return spellings[0] if len(spellings) == 1 else Expr(Choice([piece_of(each) for each in spellings]))
