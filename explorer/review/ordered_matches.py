"""A list of matches that stays in graph order."""

from bisect import bisect_left
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

from explorer.review.match import Match

T = TypeVar("T")
_SORT_KEY = attrgetter("sort_key")


class OrderedMatches:
    """Some matches in graph order, and once they have been asked for, their public faces in the same order.

    A script may list all matches after each decision. Copying a list is ten times faster than making it anew.
    """

    def __init__(self) -> None:
        self.matches: list[Match] = []
        self._faces: list[Any] = []
        self._face_of: Callable[[Match], Any] | None = None

    def add(self, match: Match) -> None:
        position = len(self.matches)
        # The first scan mostly goes in order.
        if self.matches and match.sort_key < self.matches[-1].sort_key:
            position = bisect_left(self.matches, match.sort_key, key=_SORT_KEY)
        self.matches.insert(position, match)
        if self._face_of:
            self._faces.insert(position, self._face_of(match))

    def remove(self, match: Match) -> None:
        position = bisect_left(self.matches, match.sort_key, key=_SORT_KEY)
        del self.matches[position]
        if self._face_of:
            del self._faces[position]

    def faces(self, face_of: Callable[[Match], T]) -> list[T]:
        """A new list. `face_of` must do the same at every call."""
        if self._face_of is None:
            self._faces = list(map(face_of, self.matches))
            self._face_of = face_of
        return self._faces.copy()
