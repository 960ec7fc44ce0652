"""The pattern language. All operator overloading and descriptors live here."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, overload

import numpy as np
import onnx

from explorer.errors import ExplorerError, suggest
from explorer.graph import protos

if TYPE_CHECKING:
    from explorer.graph.index import Node
    from explorer.matching.site import Operand  # noqa: F401 - Named in the base classes below.

T = TypeVar("T")
REQUIRED: Any = object()
_LITERALS = (int, float, str, list, tuple, np.ndarray, np.generic)


class Expr:
    """A piece of a pattern or of a replacement. `+ - * / **` build operators, and `|` separates spellings."""

    _label = ""
    _heads: frozenset[str] | None = None  # The operators that can produce a match; None if any value can.
    __array_ufunc__ = None  # Makes `numpy_scalar * expr` come here.

    def __add__(self, other: object) -> Call:
        return op.Add(self, other)

    def __radd__(self, other: object) -> Call:
        return op.Add(other, self)

    def __sub__(self, other: object) -> Call:
        return op.Sub(self, other)

    def __rsub__(self, other: object) -> Call:
        return op.Sub(other, self)

    def __mul__(self, other: object) -> Call:
        return op.Mul(self, other)

    def __rmul__(self, other: object) -> Call:
        return op.Mul(other, self)

    def __truediv__(self, other: object) -> Call:
        return op.Div(self, other)

    def __rtruediv__(self, other: object) -> Call:
        return op.Div(other, self)

    def __pow__(self, other: object) -> Call:
        return op.Pow(self, other)

    def __rpow__(self, other: object) -> Call:
        return op.Pow(other, self)

    def __neg__(self) -> Call:
        return op.Neg(self)

    def __or__(self, other: object) -> OneOf:
        return OneOf([self, as_expr(other)])

    def __ror__(self, other: object) -> OneOf:
        return OneOf([as_expr(other), self])


class Literal(Expr):
    """A number, list, string or array. None stands for an input that is left out."""

    def __init__(self, value: Any, rel: float = 0) -> None:
        self.value = value
        self.rel = rel
        self.verdicts: dict[object, bool] = {}


def near(value: float, rel: float = 0) -> Expr:
    """A constant that exporters round: within a few steps of its type, or within `rel` of `value`."""
    return Literal(value, rel)


def as_expr(value: object) -> Expr:
    if isinstance(value, Expr):
        return value
    if value is None or isinstance(value, _LITERALS):
        return Literal(value)
    hint = f"write {value.__name__}()" if isinstance(value, type) else "use a hole, an operator or a constant"
    raise ExplorerError(f"{value!r} cannot be part of a pattern; {hint}.")


class Part(Expr, Generic[T]):
    """On a rule's class it is the pattern; on an instance it is what the pattern matched."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._label = self._label or name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else instance._site.read(self)


class Hole(Part[T]):
    _wanted = ""

    def __init__(self, *, default: Any = REQUIRED, example: Any = None) -> None:
        """`default` serves where the model leaves the input or attribute out. `example` is for example models."""
        self._default = default
        self._example = example


class Tensor(Hole["Operand"]):
    """Any value."""

    _wanted = "a value"


class Const(Hole["Operand"]):
    """Any constant. Its data is read only when a rule asks for `.array`."""

    _wanted = "a constant"


class Scalar(Hole[Any]):
    """A constant with one element. It reads as a numpy scalar of the constant's own type."""

    _wanted = "a constant with one element"


class Ints(Hole[tuple[int, ...]]):
    """A constant list of integers. It reads as a tuple."""

    _wanted = "a constant list of integers"


class Argument(NamedTuple):
    expr: Expr
    position: int | None
    keyword: str = ""


class Call(Part["Operand"]):
    def __init__(
        self, op: str, arguments: list[Argument], *, is_open: bool = False, original: Node | None = None
    ) -> None:
        self.op = op
        self.arguments = arguments
        self.is_open = is_open  # Further inputs and attributes are welcome.
        self.original = original  # In a replacement: the node that this is an altered copy of.

    @cached_property
    def _heads(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.op})


class OneOf(Part["Operand"]):
    def __init__(self, options: list[Expr]) -> None:
        self.options = options

    @cached_property
    def _heads(self) -> frozenset[str] | None:  # type: ignore[override]
        heads = [option._heads for option in self.options]
        return None if None in heads else frozenset().union(*filter(None, heads))


class Operator:
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *inputs: object, **keywords: object) -> Call:
        """A keyword is found wherever the model's opset keeps it. A final `...` allows anything further."""
        is_open = bool(inputs) and inputs[-1] is ...
        arguments = [Argument(as_expr(item), i) for i, item in enumerate(inputs[: len(inputs) - is_open])]
        check_call(self.name, len(arguments), tuple(keywords), is_open)
        arguments += [Argument(as_expr(item), None, name) for name, item in keywords.items()]
        return Call(self.name, arguments, is_open=is_open)

    def __or__(self, other: Operator) -> Operators:
        return Operators([self, other])


class Operators:
    """`(op.Abs | op.Neg)(x)`: a choice of operators at one place."""

    def __init__(self, operators: list[Operator]) -> None:
        self.operators = operators

    def __call__(self, *inputs: object, **keywords: object) -> OneOf:
        return OneOf([operator(*inputs, **keywords) for operator in self.operators])

    def __or__(self, other: Operator) -> Operators:
        return Operators([*self.operators, other])


class Domain:
    """`op.Relu` is a standard operator, and `op["com.microsoft"].Gelu` one of another domain."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getitem__(self, domain: str) -> Domain:
        return Domain("" if domain in ("", "ai.onnx") else f"{domain}.")

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, operator := Operator(self._prefix + name))  # Spares the next look-up.
        return operator


op = Domain()


@cache
def check_call(name: str, inputs: int, keywords: tuple[str, ...], is_open: bool) -> None:
    if "." in name:
        return
    if not (versions := protos.schemas(name)):
        known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
        hint = suggest(name, known, 'write op["its.domain"].Name for another domain.')
        raise ExplorerError(f"ONNX has no operator {name!r}; {hint}")
    formals = {formal.name for schema in versions for formal in schema.inputs}
    known = formals.union(*(schema.attributes for schema in versions))
    for keyword in keywords:
        if keyword not in known:
            hint = suggest(keyword, known, f"it has {', '.join(sorted(known))}.")
            raise ExplorerError(f"{name} has no input or attribute {keyword!r}; {hint}")
    too_few = not is_open and inputs + len(formals.intersection(keywords)) < min(
        s.min_input for s in versions
    )
    if too_few or inputs > max(schema.max_input for schema in versions):
        names = ", ".join(formal.name for formal in versions[-1].inputs)
        raise ExplorerError(f"{name} cannot take {inputs} inputs; its inputs are {names}.")


def children(expr: Expr) -> list[Expr]:
    if isinstance(expr, Call):
        return [argument.expr for argument in expr.arguments]
    return expr.options if isinstance(expr, OneOf) else []


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every piece of every spelling, once."""
    stack, seen = list(roots), set(roots)
    while stack:
        yield (expr := stack.pop())
        fresh = [child for child in dict.fromkeys(children(expr)) if child not in seen]
        seen.update(fresh)
        stack += fresh


def spellings(expr: Expr) -> list[Expr]:
    """The alternatives at one place, with nested choices flattened."""
    return [s for option in expr.options for s in spellings(option)] if isinstance(expr, OneOf) else [expr]
