"""A rule as its author writes it. The class is the rule, and an instance is one match."""

from __future__ import annotations

import inspect
import linecache
import re
import textwrap
from collections.abc import Mapping
from functools import partial
from types import FrameType
from typing import Any, ClassVar
from weakref import WeakSet

import onnx

from explorer.display import html_of
from explorer.errors import ExplorerError
from explorer.graph.sizes.footing import Footing
from explorer.matching.authoring.any_node import NodeWith
from explorer.matching.authoring.holes import HolePart
from explorer.matching.authoring.language import Expr, Operand, Part, piece_of
from explorer.matching.patterns.pieces import Call, walk
from explorer.matching.sites.site import Site
from explorer.rulebook.conditions import condition_of
from explorer.rulebook.node_rules import proposer_for
from explorer.rulebook.pattern_rules import Definition
from explorer.rulebook.proposer import About, Proposer

MAX_OPERATORS = 200


class Redefinitions:
    """The rules whose notebook cells have run again. Each run makes a new class, which nothing else announces.

    A review takes them up later, because during the class statement its name still means the old class.
    """

    listening: ClassVar[WeakSet[Redefinitions]] = WeakSet()

    def __init__(self) -> None:
        self.waiting: dict[str, Proposer] = {}
        self.listening.add(self)

    def take(self, known: Mapping[str, Proposer]) -> list[Proposer]:
        """Those that replace one of the `known` rules."""
        waiting, self.waiting = self.waiting, {}
        replacing = []
        for name, new in waiting.items():
            old = known.get(name)
            if old and old is not new and rule_of(old).__module__ == "__main__":
                replacing.append(new)
        return replacing


class _RuleType(type):
    """Lets a rule's class itself be shown in a notebook, as a card."""

    def _repr_html_(cls) -> str:
        proposer = proposer_of(cls)
        return html_of(proposer) if proposer else ""

    def __repr__(cls) -> str:
        proposer = proposer_of(cls)
        return f"{proposer.name}: {proposer.about.summary}" if proposer else super().__repr__()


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
    way_out: ClassVar[bool] = False  # It is offered only at a node that the target cannot run.
    approximates: ClassVar[float] = 0  # The most by which its result may be off. That makes it opt-in.
    yields_to: ClassVar[tuple[str, ...]] = ()  # It is not offered inside a match of these rules.
    trusts: ClassVar[Footing] = Footing.SYMBOLIC  # The most that the sizes which it reads may rest on.

    _lines: ClassVar[list[str]]
    _proposer: ClassVar[Proposer]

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
        return cls._proposer.example()

    def __init_subclass__(cls) -> None:
        frame = inspect.currentframe()
        cls._lines = _lines_from(frame.f_back if frame else None)
        if cls.__name__.startswith("_"):
            return
        members = {name: item for base in reversed(cls.__mro__) for name, item in vars(base).items()}
        _check(cls, members)
        cls.name = vars(cls).get("name") or default_name(cls.__name__)
        cls.title = vars(cls).get("title") or cls.__name__
        cls.family = getattr(cls, "family", cls.name)
        cls._proposer = _make_proposer(cls, members)
        if cls.__module__ == "__main__" and cls.__qualname__ == cls.__name__:
            for listener in Redefinitions.listening:
                listener.waiting[cls.name] = cls._proposer


def default_name(class_name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name).lower()


def proposer_of(item: object) -> Proposer | None:
    """What is behind a rule's class. None for a base class and for anything else."""
    return vars(item).get("_proposer") if isinstance(item, _RuleType) else None


def rule_of(proposer: Proposer) -> type[Rule]:
    """The class that `Session.rules` lists. A proposer that was not written as one gets a class that describes it."""
    if proposer.face is None:
        about = proposer.about
        members = {name: getattr(about, name) for name in ("name", "family", "title", "caveat", "way_out")}
        proposer.face = _RuleType(
            "_Described", (Rule,), {**members, "__doc__": about.summary, "_proposer": proposer}
        )
    assert issubclass(proposer.face, Rule)
    return proposer.face


def _lines_from(frame: FrameType | None) -> list[str]:
    """Those from the class on that `frame` is defining. `inspect.getsource` cannot find one in a notebook."""
    lines = linecache.getlines(frame.f_code.co_filename)[frame.f_lineno - 1 :] if frame else []
    return lines if lines and lines[0].lstrip().startswith("class ") else []


def _source_of(rule: type[Rule]) -> str:
    """The class statements of a rule and its bases."""
    tails = filter(None, (vars(base).get("_lines") for base in reversed(rule.__mro__)))
    return "\n".join(textwrap.dedent("".join(inspect.getblock(lines))) for lines in tails)


def _make_proposer(rule: type[Rule], members: dict[str, Any]) -> Proposer:
    paragraphs = re.split(r"\n\s*\n", (rule.__doc__ or rule.title).strip())
    summary, *remarks = (" ".join(paragraph.split()) for paragraph in paragraphs)
    conditions = list(filter(None, map(condition_of, members.values())))
    error = f"It only approximates, and may be off by {rule.approximates:g}." if rule.approximates else ""
    about = About(
        name=rule.name,
        family=rule.family,
        title=rule.title,
        summary=summary,
        remarks=tuple(remarks),
        requirements=tuple(condition.sentence for condition in conditions),
        caveat=" ".join(filter(None, [error, rule.caveat])),
        read_source=partial(_source_of, rule),
        opt_in=rule.opt_in or bool(rule.approximates),
        approximates=rule.approximates,
        way_out=rule.way_out,
        yields_to=tuple(rule.yields_to),
        opset=rule.opset,
    )
    parts = [piece_of(member) for member in vars(rule).values() if isinstance(member, Expr)]
    is_pure = rule.__module__.startswith("explorer.")
    definition = Definition(piece_of(rule.pattern), parts, conditions, rule.opset, rule, rule.trusts, is_pure)
    proposer = proposer_for(about, definition)
    proposer.face = rule
    return proposer


def _check(rule: type[Rule], members: dict[str, Any]) -> None:
    def fault(cause: str) -> ExplorerError:
        return ExplorerError(f"The rule {rule.__name__} {cause}.")

    pattern = members.get("pattern")
    if not isinstance(pattern, Expr) or piece_of(pattern).heads is None:
        raise fault("needs a pattern that ends in an operator; write, say, pattern = op.Relu(x)")
    if rule.replacement is Rule.replacement:
        raise fault("has no replacement; add a method replacement(self) that returns an expression")
    used = set(walk(piece_of(pattern)))
    if NodeWith in map(type, used - {piece_of(pattern)}):
        raise fault("has an AnyNode inside its pattern; make it the whole pattern")
    for name, member in members.items():
        if not isinstance(member, Expr):
            continue
        if name != "pattern" and (name in vars(Rule) or name in Rule.__annotations__):
            raise fault(f"uses {name!r}, which every rule has, as a name in its pattern; choose another")
        if isinstance(member, HolePart) and piece_of(member) not in used and name in vars(rule):
            raise fault(f"never binds the hole {name!r}; use it in the pattern or remove it")
    if sum(isinstance(piece, Call) for piece in used) > MAX_OPERATORS:
        raise fault(f"has more than {MAX_OPERATORS} operators in its pattern; split it")
    if not isinstance(rule.opset, int) or isinstance(rule.yields_to, str):
        raise fault("needs a number as its opset and a tuple of names as yields_to; mend them")
    if isinstance(rule.approximates, bool) or not isinstance(rule.approximates, int | float):
        raise fault("needs its largest error as `approximates`; write, say, approximates = 1e-3")
    if not isinstance(rule.trusts, Footing):
        raise fault("has a `trusts` that is no Footing; write, say, trusts = Footing.PROVED")
