"""Enumerations whose members users see as plain strings, and names that must not stand twice."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from itertools import count


class Word(str, Enum):  # noqa: UP042 - a guest imports this, and its Python may be older than StrEnum.
    """A member equals its string, and also prints as that string inside a list or a dict."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


def numbered(stem: str) -> Iterator[str]:
    """`x`, `x_2`, `x_3` and so on."""
    return (stem if number == 1 else f"{stem}_{number}" for number in count(1))


def take_name(taken: set[str], stem: str) -> str:
    """The first of the `numbered` names that is not `taken`, to which it is added."""
    name = next(name for name in numbered(stem) if name not in taken)
    taken.add(name)
    return name
