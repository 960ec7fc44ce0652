"""What a rule's author requires of a site."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from explorer.errors import ExplorerError
from explorer.matching.authoring.language import Expr, piece_of
from explorer.matching.patterns.pieces import Piece

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "_condition"


@dataclass(frozen=True, eq=False)
class Condition:
    """A method of a rule that must return true, with the sentence that says why."""

    sentence: str
    test: Callable[[Any], object]
    when: Piece | None
    remedy: str
    defining: bool = False


def require(
    sentence: str, *, when: Expr | None = None, remedy: str = "", defining: bool = False
) -> Callable[[F], F]:
    """Mark a method as a condition. `sentence` states what must hold, and `remedy` what to do if it does not.

    With `when`, the condition applies only to spellings that contain that part of the pattern.
    With `defining`, it says what the rule is about: a site where it is false is an ordinary part of the model,
    and is shown only to someone who asks about that rule or that node.
    """
    if not isinstance(sentence, str):
        raise ExplorerError('A condition needs its sentence; write @require("what must hold").')

    def mark(method: F) -> F:
        part = None if when is None else piece_of(when)
        setattr(method, _MARK, Condition(sentence, method, part, remedy, defining))
        return method

    return mark


def condition_of(member: object) -> Condition | None:
    """The condition that `require` made of a member of a rule's class, if it did."""
    return getattr(member, _MARK, None)
