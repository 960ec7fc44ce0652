"""Sending a rule to the sandbox, also one from a notebook or a file, which the other process cannot import."""

import io
import marshal
import sys
from types import CodeType
from typing import Any

import cloudpickle

from explorer.matching.authoring.language import Expr, piece_of
from explorer.matching.patterns import pieces
from explorer.rulebook.node_rules import proposer_for
from explorer.rulebook.pattern_rules import PatternProposer
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.rule import Rule, proposer_of

_NOT_SENT = frozenset({"__dict__", "__weakref__", "_proposer"})


def packed(item: object) -> bytes:
    """For `pickle.loads`."""
    stream = io.BytesIO()
    _Pickler(stream).dump(item)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A rule finds its parts by their identity, so those of a class that can be imported are sent as references."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._references: dict[int, tuple[Any, ...]] = {id(pieces.REQUIRED): (getattr, (pieces, "REQUIRED"))}
        for rule in filter(_is_importable, _subclasses(Rule)):
            for name, member in vars(rule).items():
                for index, piece in enumerate(
                    pieces.walk(piece_of(member)) if isinstance(member, Expr) else ()
                ):
                    self._references.setdefault(id(piece), (_piece, (rule, name, index)))

    def reducer_override(self, item: Any) -> Any:
        if id(item) in self._references:
            return self._references[id(item)]
        if isinstance(item, CodeType):  # cloudpickle would drop its file's name, which an error has to tell.
            return marshal.loads, (marshal.dumps(item),)
        if isinstance(item, Proposer) and item.face and _is_importable(item.face):
            return proposer_of, (item.face,)
        if isinstance(item, PatternProposer):
            return proposer_for, (item.about, item.definition), {"face": item.face}
        if isinstance(item, type) and issubclass(item, Rule) and not _is_importable(item):
            members = {name: member for name, member in vars(item).items() if name not in _NOT_SENT}
            members |= {"__name__": item.__name__, "__qualname__": item.__qualname__}
            return _bare_rule, (item.__bases__,), members, None, None, _set_members
        return super().reducer_override(item)


def _subclasses(base: type[Rule]) -> list[type[Rule]]:
    return [each for child in base.__subclasses__() for each in (child, *_subclasses(child))]


def _is_importable(rule: type) -> bool:
    """Only our own count, since another module may have changed since the sandbox imported it."""
    module = sys.modules.get(rule.__module__) if rule.__module__.startswith("explorer.") else None
    return getattr(module, rule.__qualname__, None) is rule


def _piece(rule: type, name: str, index: int) -> pieces.Piece:
    return pieces.walk(piece_of(vars(rule)[name]))[index]


def _bare_rule(bases: tuple[type, ...]) -> type:
    """The underscore spares it the checks of a rule's class, which it passed when it was written."""
    return type(Rule)("_Bare", bases, {})  # type: ignore[misc,no-any-return]


def _set_members(rule: type, members: dict[str, object]) -> None:
    for name, member in members.items():
        setattr(rule, name, member)
