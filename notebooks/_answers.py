"""The kinds of answer that an exercise may want. A judge sees only an answer of its kind."""

from collections.abc import Callable, Collection, Mapping, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer import Rule, Session


class Answer(NamedTuple):
    """A kind of answer. Its words end the sentence "The answer should be …"."""

    words: str
    fits: Callable[[Any], bool]


def several(words: str, item: Answer) -> Answer:
    """Any number of items, in any order."""
    return Answer(words, lambda answer: _has_items(answer) and all(map(item.fits, answer)))


def in_order(words: str, *items: Answer) -> Answer:
    """Just these items."""

    def fits(answer: Any) -> bool:
        if not _has_items(answer) or isinstance(answer, Set) or len(answer) != len(items):
            return False
        return all(item.fits(part) for item, part in zip(items, answer, strict=True))

    return Answer(words, fits)


def _has_items(answer: object) -> bool:
    if isinstance(answer, np.ndarray):
        return answer.ndim > 0
    return isinstance(answer, Collection) and not isinstance(answer, str | bytes | Mapping)


def _is_number(answer: Any) -> bool:
    """One that a float tensor can hold."""
    is_real = isinstance(answer, Real) and not isinstance(answer, bool)
    return is_real and bool(abs(answer) < 1e38)


def _is_model(answer: object) -> bool:
    return isinstance(answer, onnx.ModelProto) or (isinstance(answer, str) and "=>" in answer)


NUMBER = Answer("a number", _is_number)
WHOLE = Answer("a whole number", lambda answer: _is_number(answer) and answer == int(answer))
FLAG = Answer("0 or 1", lambda answer: isinstance(answer, Real | np.bool_) and answer in (0, 1))
NAME = Answer("one name, in quotes", lambda answer: isinstance(answer, str))
NAMES = several("a list of names, each in quotes", NAME)
MODEL = Answer("the whole text of a model", _is_model)
SESSION = Answer("a Session, such as view.session", lambda answer: isinstance(answer, Session))
RULE = Answer(
    "your rule's class itself, without quotes or brackets",
    lambda answer: isinstance(answer, type) and issubclass(answer, Rule),
)
