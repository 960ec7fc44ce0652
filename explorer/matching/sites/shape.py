"""Shapes as conditions see them: a comparison is true, false, or raises `Unknown`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol, SupportsIndex, overload

from explorer.errors import Unknown
from explorer.graph.evaluation.symbols import Polynomial, is_at_least, label_of
from explorer.graph.proto.types import show_dims


class Doubts(Protocol):
    """Whoever made a shape, and so can say why a question about it has no answer."""

    def not_known(self, size: Polynomial, other: Polynomial | None = None) -> Unknown: ...

    def may_be_empty(self, size: Polynomial) -> Unknown: ...

    def not_proved(self) -> Unknown: ...


class Size:
    """A size that is known only at run time. It equals the sizes that are sure to be the same, and may be above 0."""

    __slots__ = ("_doubts", "_integer")

    def __init__(self, integer: Polynomial, doubts: Doubts) -> None:
        self._integer = integer
        self._doubts = doubts

    def _unknown(self, *_: object) -> NoReturn:
        raise self._doubts.not_known(self._integer)

    def __eq__(self, other: object) -> bool:
        integer = other._integer if isinstance(other, Size) else None
        if integer != self._integer:
            raise self._doubts.not_known(self._integer, integer)
        return True

    def __gt__(self, other: object) -> bool:
        if not isinstance(other, int):
            self._unknown()
        if is_at_least(self._integer, other + 1):
            return True
        raise (
            self._doubts.may_be_empty(self._integer) if other == 0 else self._doubts.not_known(self._integer)
        )

    def __hash__(self) -> int:
        return hash(self._integer)

    def __repr__(self) -> str:
        return show_dims((label_of(self._integer),))[1:-1]

    __lt__ = __le__ = __ge__ = __bool__ = __index__ = __int__ = __float__ = _unknown
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _unknown
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = _unknown


class Shape(tuple[Any, ...]):
    """The sizes of a tensor, each a number or a `Size`."""

    # An entry for each axis, if any is a number that is only claimed. That axis has the doubts.
    _claims: tuple[Doubts | None, ...] = ()

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Shape: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        item = tuple.__getitem__(self, index)
        if not isinstance(index, slice):
            return item
        return ClaimedShape(item, self._claims[index]) if self._claims else Shape(item)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (tuple, list)) or len(other) != len(self):
            return False
        return _all_equal(zip(self, other, strict=True))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def fits_in(self, other: tuple[Any, ...]) -> bool:
        """Whether broadcasting this shape against `other` gives `other`."""
        pairs = zip(tuple(self)[::-1], tuple(other)[::-1], strict=False)
        return len(self) <= len(other) and _all_equal(
            [(a, b) for a, b in pairs if isinstance(a, Size) or a != 1]
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        """Plain numbers that a replacement may store. Unknown unless every size is one, and not just a claim."""
        sizes = tuple([int(size) for size in self])
        for doubts in filter(None, self._claims):
            raise doubts.not_proved()
        return sizes

    def __repr__(self) -> str:
        return f"[{','.join(map(repr, self))}]"


class ClaimedShape(Shape):
    """One whose sizes rest on more than the graph."""

    def __new__(cls, sizes: Iterable[Any], claims: tuple[Doubts | None, ...]) -> ClaimedShape:
        self = super().__new__(cls, sizes)
        self._claims = claims
        return self


def surely(claim: Callable[[], object]) -> bool:
    """Whether a claim about sizes is known to hold. Where that cannot be told, this is false.

    It serves to choose between two right replacements, of which the longer is for a size that is not known.
    """
    try:
        return bool(claim())
    except Unknown:
        return False


def _all_equal(pairs: Iterable[tuple[Any, Any]]) -> bool:
    """Numbers go first, since one pair that differs decides the matter whatever else is unknown."""
    named = []
    for a, b in pairs:
        if isinstance(a, Size) or isinstance(b, Size):
            named.append((a, b))
        elif a != b:
            return False
    return not named or all(a == b for a, b in named)
