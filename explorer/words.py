"""Enumerations whose members users see as plain strings."""

from enum import Enum


class Word(str, Enum):  # noqa: UP042 - a guest imports this, and its Python may be older than StrEnum.
    """A member equals its string, and also prints as that string inside a list or a dict."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)
