"""A formula as plain data: the pieces that patterns and replacements are made of.

Rule authors never see these. They write `language.Expr`s, and each of those holds one piece.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import Array, TensorType
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.found import Found

REQUIRED: Any = object()  # The default of a hole that has none.
MOST_VARIADIC = 2  # Holes per operator. Each more would multiply the ways to share out its inputs.


class Piece:
    """One place in a formula. A piece that occurs twice is one object, and must match one thing."""

    label = ""  # Its name in the rule's class, if it has one.
    children: Sequence["Piece"] = ()
    heads: frozenset[str] | None = None  # The operators that can produce a match; None if any value can.
    is_data = False  # Whether it stands for a computed value rather than a constant.
    is_variadic = False  # Whether it stands for any number of inputs.


Example = Array | TensorType | Piece


class Literal(Piece):
    """A number, list, string or array. None stands for an input that is left out."""

    def __init__(self, value: Any, rel: float = 0) -> None:
        self.value = value
        self.rel = rel
        self.comparisons: dict[object, bool] = {}  # Remembered by `literals.holds`.


class Holding(Enum):
    """What a hole stands for."""

    DATA = auto()  # Any value. Where the hole occurs twice, both must be the same value.
    INPUTS = auto()  # A run of inputs, of any length.
    WEIGHT = auto()  # A constant tensor. Where the hole occurs twice, equal short constants will do.
    SETTING = auto()  # A constant that a rule reads as plain numbers. Equal ones will do as well.


@dataclass(eq=False)
class Hole(Piece):
    """A place that the model fills. The classes in `holes.py` supply the fields."""

    role: Holding
    wanted: str  # Ends the sentence "the rule needs …".
    accepts: Callable[[Found], bool]
    # For each input that it fills in an example model: a constant's data, the type of a graph input, or a formula.
    examples: Callable[[], list[Example]]
    default: Any

    def __post_init__(self) -> None:
        self.is_data = self.role in (Holding.DATA, Holding.INPUTS)
        self.is_variadic = self.role is Holding.INPUTS
        self.is_optional = self.default is not REQUIRED


class Given(Piece):
    """In a replacement: a value or an attribute that the model already has, or a computed weight."""

    def __init__(self, found: Value | Constant) -> None:
        self.found = found


class Argument(NamedTuple):
    """What a call was given, by position or else by keyword."""

    piece: Piece
    position: int | None
    keyword: str = ""


class Call(Piece):
    """An operator with its arguments. As an argument itself, it means its node's first output."""

    is_data = True

    def __init__(
        self,
        op: str,
        arguments: list[Argument],
        *,
        is_open: bool = False,
        outputs: int | None = None,
        original: Node | None = None,
    ) -> None:
        self.op = op
        self.arguments = arguments
        self.is_open = is_open  # Written with `...`: further inputs and attributes are welcome.
        self.outputs = outputs  # How many outputs its node has; None if the formula does not say.
        self.original = original  # In a replacement: the node that this is an altered copy of.
        self.children = [argument.piece for argument in arguments]
        self.heads = frozenset([op])


class Output(Piece):
    """One output of an operator that has several."""

    is_data = True

    def __init__(self, call: Call, index: int) -> None:
        self.call = call
        self.index = index
        self.children = [call]
        self.heads = call.heads


class Choice(Piece):
    """Several spellings of one value."""

    is_data = True

    def __init__(self, options: list[Piece]) -> None:
        self.options = self.children = options
        if all(option.heads for option in options):
            self.heads = frozenset(op for option in options for op in option.heads or ())


class Unshared(Choice):
    """A value that nothing outside the match may read.

    To the search it is a choice of one, which records the value. Its readers are checked afterwards, so that a
    site with another reader is listed as blocked.
    """

    def __init__(self, piece: Piece) -> None:
        super().__init__([piece])
        self.is_data = piece.is_data

    @property
    def name(self) -> str:
        """What to call it in a sentence."""
        piece = self.options[0]
        if label := self.label or piece.label:
            return label
        return f"the {' or '.join(sorted(piece.heads))}'s result" if piece.heads else "that value"


class SeeThrough(Choice):
    """A part between whose operators a model may have nodes that only copy a value."""

    def __init__(self, piece: Piece) -> None:
        super().__init__([piece])


class Numerator(Choice):
    """A factor that is divided by something. It is not the number 1, since `1 / c` is how models spell a reciprocal."""

    def __init__(self, piece: Piece) -> None:
        super().__init__([piece])
        self.is_data = piece.is_data


class Checked(Choice):
    """A spelling with a condition of its own, which is asked like a rule's. `test` takes the site."""

    def __init__(self, piece: Piece, sentence: str, test: Callable[[Any], bool]) -> None:
        super().__init__([piece])
        self.sentence = sentence
        self.test = test


def walk(*roots: Piece) -> list[Piece]:
    """Every piece of every spelling, once."""
    pieces = list(roots)
    seen = set(roots)
    for piece in pieces:  # The list grows as the walk goes on.
        for child in piece.children:
            if child not in seen:
                seen.add(child)
                pieces.append(child)
    return pieces


def calls_in(*roots: Piece) -> list[Call]:
    return [piece for piece in walk(*roots) if isinstance(piece, Call)]


@lru_cache(maxsize=1024)
def calls_that_see_through(pattern: Piece) -> frozenset[Call]:
    """The operators that may read a copy of what the pattern says."""
    return frozenset(calls_in(*(piece for piece in walk(pattern) if isinstance(piece, SeeThrough))))


def spellings(piece: Piece) -> list[Piece]:
    """The alternatives at one place, with nested choices flattened."""
    if isinstance(piece, Choice):
        return [spelling for option in piece.options for spelling in spellings(option)]
    return [piece]


def last_calls(piece: Piece) -> list[Call]:
    """The operator in which each spelling of a piece ends."""
    ends = [spelling.call if isinstance(spelling, Output) else spelling for spelling in spellings(piece)]
    return [end for end in ends if isinstance(end, Call)]


@lru_cache(maxsize=1024)
def shortest_spelling(piece: Piece) -> frozenset[Call]:
    """The operators of the spelling that has the fewest."""
    parts = [shortest_spelling(child) for child in piece.children]
    if isinstance(piece, Choice):
        return min(parts, key=len)
    own = [piece] if isinstance(piece, Call) else []
    return frozenset(own).union(*parts)
