"""Enumerations whose members users see as plain strings."""

from enum import StrEnum


class Word(StrEnum):
    """A member equals its string, and also prints as that string inside a list or a dict."""

    def __repr__(self) -> str:
        return repr(self.value)
