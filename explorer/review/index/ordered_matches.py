"""A collection of matches that can be read in graph order."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from explorer.review.index.grouping import traits
from explorer.review.index.match import Match, in_order

T = TypeVar("T")


class OrderedMatches:
    """Some matches. Their list in graph order, their public faces and their traits are kept from the first use on.

    A script or the widget asks for these after each decision, and must not go through all matches for that.
    """

    def __init__(self) -> None:
        self._by_identity: dict[int, Match] = {}
        self._in_order: list[Match] | None = None
        self._faces: list[Any] = []
        self._face_of: Callable[[Match], Any] | None = None
        self._traits: Counter[str] | None = None

    def __len__(self) -> int:
        return len(self._by_identity)

    def in_any_order(self) -> Iterator[Match]:
        return iter(self._by_identity.values())

    @property
    def matches(self) -> list[Match]:
        if self._in_order is None:
            self._in_order = sorted(self._by_identity.values(), key=in_order)
        return self._in_order

    def add(self, match: Match) -> None:
        self._by_identity[id(match)] = match
        if self._traits is not None:
            self._traits[traits(match)] += 1
        if self._in_order is not None:
            position = bisect_left(self._in_order, in_order(match), key=in_order)
            self._in_order.insert(position, match)
            if self._face_of:
                self._faces.insert(position, self._face_of(match))

    def remove(self, match: Match) -> None:
        del self._by_identity[id(match)]
        if self._traits is not None:
            self._traits[traits(match)] -= 1
        if self._in_order is not None:
            position = bisect_left(self._in_order, in_order(match), key=in_order)
            while self._in_order[position] is not match:  # A node and its rewired copy have one place.
                position += 1
            del self._in_order[position]
            if self._face_of:
                del self._faces[position]

    def count_by_traits(self) -> Counter[str]:
        if self._traits is None:
            self._traits = Counter(map(traits, self.in_any_order()))
        return +self._traits  # A copy, without the counts of 0.

    def faces(self, face_of: Callable[[Match], T]) -> list[T]:
        """A new list. `face_of` must do the same at every call."""
        if self._face_of is None:
            self._faces = list(map(face_of, self.matches))
            self._face_of = face_of
        return self._faces.copy()
