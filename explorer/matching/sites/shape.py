"""Shapes as conditions see them: a comparison is true, false, or raises `Unknown`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, SupportsIndex, overload

from explorer.errors import Unknown
from explorer.graph.proto.types import show_dims

Doubt = Callable[[], Unknown]


class Size:
    """A size that is known only by name. It equals itself, and nothing else can be said of it."""

    __slots__ = ("_doubt", "name")

    def __init__(self, name: str, doubt: Doubt) -> None:
        self.name = name
        self._doubt = doubt

    def _unknown(self, *_: object) -> NoReturn:
        raise self._doubt()

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, Size) and other.name == self.name) or self._unknown()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __index__ = __int__ = __float__ = _unknown
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _unknown
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = _unknown


class Shape(tuple[Any, ...]):
    """The sizes of a tensor, each a number or a `Size`."""

    _confirm: Callable[[], None] | None

    def __new__(cls, sizes: Iterable[Any] = (), confirm: Callable[[], None] | None = None) -> Shape:
        """`confirm` raises Unknown if the numbers are too uncertain to be stored in a model."""
        self = tuple.__new__(cls, sizes)
        self._confirm = confirm
        return self

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Shape: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        item = tuple.__getitem__(self, index)
        if not isinstance(index, slice):
            return item
        return Shape(item, self._confirm if item else None)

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
        """Plain numbers that a replacement may store. Unknown unless every size is one, for certain."""
        sizes = tuple([int(size) for size in self])
        if self._confirm:
            self._confirm()
        return sizes

    def __repr__(self) -> str:
        return show_dims(tuple(size.name if isinstance(size, Size) else size for size in self))


def _all_equal(pairs: Iterable[tuple[Any, Any]]) -> bool:
    """Numbers go first, since one pair that differs decides the matter whatever else is unknown."""
    named = []
    for a, b in pairs:
        if isinstance(a, Size) or isinstance(b, Size):
            named.append((a, b))
        elif a != b:
            return False
    return not named or all(a == b for a, b in named)
