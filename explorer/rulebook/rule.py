"""What a rule is. The class is the rule, and an instance is one match."""

from __future__ import annotations

import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar
from weakref import WeakSet

import onnx

from explorer.display import Drawn
from explorer.errors import ExplorerError
from explorer.graph.graph import Node
from explorer.matching.holes import Hole
from explorer.matching.language import Expr, Operand, Part, piece_of
from explorer.matching.pieces import Piece, calls_in, walk
from explorer.matching.prefilter import Prefilter
from explorer.matching.site import Site

if TYPE_CHECKING:
    from explorer.rulebook.checks import Assessment

MAX_OPERATORS = 200
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Condition:
    sentence: str
    test: Callable[[Any], object]
    when: Piece | None
    remedy: str


def require(sentence: str, *, when: Expr | None = None, remedy: str = "") -> Callable[[F], F]:
    """Mark a method as a condition. `sentence` states what must hold, and `remedy` what to do if it does not.

    With `when`, the condition applies only to spellings that contain that part of the pattern.
    """
    if not isinstance(sentence, str):
        raise ExplorerError('A condition needs its sentence; write @require("what must hold").')

    def mark(method: F) -> F:
        part = None if when is None else piece_of(when)
        method._condition = Condition(sentence, method, part, remedy)  # type: ignore[attr-defined]
        return method

    return mark


class Redefinitions:
    """Running a notebook cell again makes a new class, and nothing else would tell an open review.

    The review takes it up later, because during the class statement its name still means the old class.
    """

    listening: ClassVar[WeakSet[Redefinitions]] = WeakSet()

    def __init__(self) -> None:
        self.waiting: dict[str, type[Rule]] = {}
        self.listening.add(self)

    def take(self, known: dict[str, type[Rule]]) -> list[type[Rule]]:
        waiting, self.waiting = self.waiting, {}
        pairs = ((known.get(name), new) for name, new in waiting.items())
        return [new for old, new in pairs if old and old is not new and old.__module__ == "__main__"]


class _RuleType(type):
    def _repr_html_(cls) -> str:
        return Drawn._repr_html_(cls)  # type: ignore[arg-type]

    def __repr__(cls: Any) -> str:
        return f"{cls.name}: {cls._summary}" if "_summary" in vars(cls) else super().__repr__()


class Rule(metaclass=_RuleType):
    """Subclass this with holes, a `pattern`, any `@require` conditions and a `replacement`.

    The docstring's first paragraph is the sentence for learners. A class whose name starts with an underscore
    is only a base for others.
    """

    name: ClassVar[str]
    family: ClassVar[str]
    title: ClassVar[str]
    pattern: ClassVar[Part[Operand]]
    opset: ClassVar[int] = 1
    caveat: ClassVar[str] = ""
    opt_in: ClassVar[bool] = False  # `accept_all` takes its matches only when the rule is named.
    yields_to: ClassVar[tuple[str, ...]] = ()  # It is not offered inside a match of these rules.

    _summary: ClassVar[str]
    _remarks: ClassVar[list[str]]
    _source: ClassVar[str]
    _conditions: ClassVar[tuple[Condition, ...]]
    _pattern: ClassVar[Piece]
    _prefilter: ClassVar[Prefilter]
    _finder: ClassVar[Callable[[type[Rule], Node], Assessment | None] | None] = None

    def __init__(self, site: Site) -> None:
        self._site = site

    def replacement(self) -> Expr | Mapping[Operand, Expr]:
        """What takes the pattern's place. For several results, a dict from each matched part to its new formula."""
        raise NotImplementedError

    def spelled(self, part: Expr) -> bool:
        """Whether the spelling that matched contains `part`, as in `self.spelled(MyRule.gate)`."""
        return self._site.bindings.has(piece_of(part))

    @classmethod
    def example(cls) -> onnx.ModelProto:
        """A small model that holds the pattern's first spelling."""
        from explorer.rulebook.examples import example

        return example(cls)

    def __init_subclass__(cls) -> None:
        # `inspect.getsource` cannot find a class that was defined in a notebook.
        frame = sys._getframe(1)
        lines = linecache.getlines(frame.f_code.co_filename)[frame.f_lineno - 1 :]
        is_written = lines and lines[0].lstrip().startswith("class ")
        cls._source = textwrap.dedent("".join(inspect.getblock(lines))) if is_written else ""
        if cls.__name__.startswith("_"):
            return
        members = {name: item for base in reversed(cls.__mro__) for name, item in vars(base).items()}
        _check(cls, members)
        own = vars(cls)
        cls.name = own.get("name") or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        cls.title = own.get("title") or cls.__name__
        cls.family = getattr(cls, "family", cls.name)
        paragraphs = inspect.cleandoc(cls.__doc__ or cls.title).split("\n\n")
        cls._summary, *cls._remarks = (" ".join(paragraph.split()) for paragraph in paragraphs)
        cls._conditions = tuple(m._condition for m in members.values() if hasattr(m, "_condition"))
        cls._pattern = piece_of(cls.pattern)
        cls._prefilter = Prefilter(cls._pattern)
        if cls.__module__ == "__main__" and cls.__qualname__ == cls.__name__:
            for listener in Redefinitions.listening:
                listener.waiting[cls.name] = cls


def _check(rule: type[Rule], members: dict[str, Any]) -> None:
    def fault(cause: str) -> ExplorerError:
        return ExplorerError(f"The rule {rule.__name__} {cause}.")

    pattern = members.get("pattern")
    if not isinstance(pattern, Expr) or piece_of(pattern).heads is None:
        raise fault("needs a pattern that ends in an operator; write, say, pattern = op.Relu(x)")
    if rule.replacement is Rule.replacement:
        raise fault("has no replacement; add a method replacement(self) that returns an expression")
    used = set(walk(piece_of(pattern)))
    for name, member in members.items():
        if isinstance(member, Expr) and name != "pattern" and name in {*vars(Rule), *Rule.__annotations__}:
            raise fault(f"uses {name!r}, which every rule has, as a name in its pattern; choose another")
        if isinstance(member, Hole) and piece_of(member) not in used and name in vars(rule):
            raise fault(f"never binds the hole {name!r}; use it in the pattern or remove it")
    if len(calls_in(piece_of(pattern))) > MAX_OPERATORS:
        raise fault(f"has more than {MAX_OPERATORS} operators in its pattern; split it")
    if not isinstance(rule.opset, int) or isinstance(rule.yields_to, str):
        raise fault("needs a number as its opset and a tuple of names as yields_to; mend them")
