"""The pattern language as rule authors see it: operator overloading, and what `self.x` gives.

These classes are a thin face with few public members. Each holds one `pieces.Piece`, which `piece_of` hands to the
engine. The kinds of hole are in `holes.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np
import onnx

from explorer.errors import ExplorerError, suggest
from explorer.graph.graph import Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.graph.proto.unofficial import is_unofficial
from explorer.graph.sizes import ancestry
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.found import Found
from explorer.matching.patterns.pieces import (
    MOST_VARIADIC,
    Argument,
    Call,
    Choice,
    Literal,
    Output,
    Piece,
    Unshared,
)
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.shape import Shape
from explorer.matching.sites.site import Site

T = TypeVar("T")
_LITERALS = (int, float, str, list, tuple, np.ndarray, np.generic)


class Expr:
    """A piece of a pattern or of a replacement. `+ - * / ** @` build operators, and `|` separates spellings."""

    __array_ufunc__ = None  # Makes `numpy_scalar * expr` come here.

    def __init__(self, piece: Piece) -> None:
        self._piece = piece

    def __add__(self, other: object) -> Operation:
        return op.Add(self, other)

    def __radd__(self, other: object) -> Operation:
        return op.Add(other, self)

    def __sub__(self, other: object) -> Operation:
        return op.Sub(self, other)

    def __rsub__(self, other: object) -> Operation:
        return op.Sub(other, self)

    def __mul__(self, other: object) -> Operation:
        return op.Mul(self, other)

    def __rmul__(self, other: object) -> Operation:
        return op.Mul(other, self)

    def __truediv__(self, other: object) -> Operation:
        return op.Div(self, other)

    def __rtruediv__(self, other: object) -> Operation:
        return op.Div(other, self)

    def __pow__(self, other: object) -> Operation:
        return op.Pow(self, other)

    def __rpow__(self, other: object) -> Operation:
        return op.Pow(other, self)

    def __matmul__(self, other: object) -> Operation:
        return op.MatMul(self, other)

    def __rmatmul__(self, other: object) -> Operation:
        return op.MatMul(other, self)

    def __neg__(self) -> Operation:
        return op.Neg(self)

    def __or__(self, other: object) -> Part[Operand]:
        return Part(Choice([_single(self), _single(other)]))

    def __ror__(self, other: object) -> Part[Operand]:
        return Part(Choice([_single(other), _single(self)]))


def piece_of(item: object) -> Piece:
    """The piece behind anything that a formula may hold."""
    if isinstance(item, Expr):
        return item._piece
    if isinstance(item, (list, tuple)) and item and isinstance(item[0], Expr):
        raise ExplorerError("Several values cannot be one input; pick one, or spread them with a *.")
    if item is None or isinstance(item, _LITERALS):
        return Literal(item)
    hint = f"write {item.__name__}()" if isinstance(item, type) else "use a hole, an operator or a constant"
    raise ExplorerError(f"{item!r} cannot be part of a pattern; {hint}.")


def _single(item: object) -> Piece:
    """The piece behind something that has to be one value."""
    piece = piece_of(item)
    if piece.is_variadic:
        raise ExplorerError("Tensors() stands for several inputs; write it as in op.Concat(*parts).")
    return piece


def near(value: float, rel: float = 0) -> Expr:
    """A constant that exporters round: within a few steps of its type, or within `rel` of `value`."""
    return Expr(Literal(value, rel))


def unshared(part: Expr) -> Part[Operand]:
    """`part`, but only if nothing outside the match reads it. Where something does, the site is blocked."""
    piece = _single(part)
    if isinstance(piece, Literal):
        raise ExplorerError("A number has no readers; give unshared() a hole or an operator.")
    return Part(Unshared(piece))


class Part(Expr, Generic[T]):
    """On a rule's class it is a part of the pattern; on an instance it is what that part matched."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._piece.label = self._piece.label or name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else instance._site.read(self._piece, self._reading)

    def _reading(self, site: Site, found: Found) -> Any:
        """What a rule's methods get for this part."""
        return operand(site, found)


class Operand(Expr):
    """A value of the model, as a rule's conditions and replacement see it."""

    _piece: MatchedValue

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operand) and other._piece.found is self._piece.found

    def __hash__(self) -> int:
        return id(self._piece.found)

    @property
    def _particular(self) -> MatchedValue:
        """For any question on which sites may differ that have the same nodes, short constants, types and sizes."""
        self._piece.site.is_particular = True
        return self._piece

    def __repr__(self) -> str:
        return f"{self.name} {self._piece.type}"

    @property
    def name(self) -> str:
        return self._particular.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._piece.dtype()

    @property
    def shape(self) -> Shape:
        return self._piece.shape()

    @property
    def rank(self) -> int:
        return self._piece.rank()

    @property
    def is_constant(self) -> bool:
        return self._piece.is_constant()

    @property
    def depends_on_data(self) -> bool:
        """Whether the numbers that the caller passes may bear on it, and not only their shapes."""
        found = self._particular.found
        return isinstance(found, Value) and ancestry.depends_on_data(found)

    @property
    def is_finite(self) -> bool:
        """Whether it only moves and scales integers and finite constants."""
        found = self._particular.found
        return ancestry.is_finite(found) if isinstance(found, Value) else bool(np.isfinite(found.array).all())

    @property
    def array(self) -> Array:
        """A constant's data, read-only."""
        return self._piece.array()

    @property
    def stored(self) -> Operand:
        """The initializer or Constant behind a constant that was unsqueezed, reshaped or cast."""
        return Operand(self._particular.stored())

    @property
    def as_shape(self) -> Shape:
        """The sizes that this list of integers holds."""
        return self._particular.as_shape()

    def measure(self, axis: int) -> Expr:
        """For a replacement, from opset 15: the size of this axis at run time, as a list of one number."""
        return Expr(self._particular.measure(axis))

    @property
    def twins(self) -> dict[Operand, Operand]:
        """For a pattern that is a repeated node: each of its outputs, with the earlier node's."""
        return {Operand(later): Operand(earlier) for later, earlier in self._particular.twins()}

    @property
    def own_bytes(self) -> int:
        """The size of the stored data behind a constant, or 0 if something outside the match needs that too."""
        return self._particular.own_bytes()

    def same_as(self, other: Operand) -> bool:
        """Whether both are one value, or the Shape of one value."""
        return self._particular.same_as(other._piece)

    @property
    def op(self) -> str:
        """The operator that matched here."""
        return self._piece.node().op

    @property
    def opset(self) -> int:
        """That of the model, for an operator whose meaning has changed over time."""
        return self._piece.site.root.scope.opset

    @property
    def inputs(self) -> tuple[Operand | None, ...]:
        """The inputs of the node that matched here, in the model's order."""
        return tuple([Operand(value) if value else None for value in self._piece.inputs()])

    def replace(self, **changes: object) -> Expr:
        """This node with some inputs or attributes changed, or left out if None. All else is kept."""
        node = self._piece.node()
        if self._piece.found is not node.outputs[0]:
            raise ExplorerError(f"{self.name} is not a first output; call replace() on the first.")
        _check_call(node.op, 0, tuple(changes), is_open=True)
        return Expr(Call(node.op, _keyword_arguments(changes), original=node))


def evaluated(part: Operand, instead: Mapping[Operand, Any] | None = None) -> Operand:
    """A part's result as a constant. One of more than 1,024 elements is worked out only when it is needed.

    `instead` gives arrays that stand in for some of its inputs. Raises `Unknown` if the result depends on the run, and
    `ExplorerError` where runtimes could disagree, as on a float16 overflow or an integer division by zero.
    """
    arrays = {x._piece.found: Constant.of(np.asarray(array)) for x, array in (instead or {}).items()}
    return Operand(part._particular.evaluated(arrays))


def operand(site: Site, found: Found) -> Operand | None:
    """None for an input or attribute that is left out."""
    return Operand(MatchedValue(site, found)) if isinstance(found, (Value, Constant)) else None


class Operation(Part[Operand]):
    """An operator applied to its arguments. In a formula it stands for the first output."""

    _piece: Call

    def outputs(self, count: int) -> tuple[Part[Operand], ...]:
        """Each output of a node that has this many, as in `a, b = op.Split(x).outputs(2)`."""
        call = self._piece
        _check_outputs(call.op, count)
        counted = Call(call.op, call.arguments, is_open=call.is_open, outputs=count)
        return tuple(Part(Output(counted, index)) for index in range(count))


class Operator:
    """`op.Relu`: an operator that has yet to be given its arguments."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *inputs: object, **keywords: object) -> Operation:
        """A keyword is found wherever the model's opset keeps it. A final `...` allows anything further."""
        is_open = bool(inputs) and inputs[-1] is ...
        arguments, variadic = [], 0
        for position, item in enumerate(inputs[:-1] if is_open else inputs):
            piece = piece_of(item)
            arguments.append(Argument(piece, position))
            if piece.is_variadic:
                variadic += 1
        if variadic > MOST_VARIADIC:
            raise ExplorerError(f"{self.name} has {variadic} Tensors() among its inputs; use two at most.")
        _check_call(self.name, len(arguments) - variadic, tuple(keywords), is_open or variadic > 0)
        if keywords:
            arguments += _keyword_arguments(keywords)
        return Operation(Call(self.name, arguments, is_open=is_open))

    def __or__(self, other: Operator) -> Operators:
        return Operators([self, other])


class Operators:
    """`(op.Abs | op.Neg)(x)`: a choice of operators at one place."""

    def __init__(self, operators: list[Operator]) -> None:
        self.operators = operators

    def __call__(self, *inputs: object, **keywords: object) -> Part[Operand]:
        return Part(Choice([piece_of(operator(*inputs, **keywords)) for operator in self.operators]))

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
        operator = Operator(self._prefix + name)
        setattr(self, name, operator)  # Spares the next look-up.
        return operator


op = Domain()


def _keyword_arguments(keywords: dict[str, object]) -> list[Argument]:
    return [Argument(_single(item), None, name) for name, item in keywords.items()]


@cache
def _check_call(name: str, inputs: int, keywords: tuple[str, ...], is_open: bool) -> None:
    if not protos.is_standard(name) or is_unofficial(name) or name.endswith(protos.INVALID):
        return  # There is no schema to check.
    versions = protos.schemas(name)
    if not versions:
        known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
        hint = suggest(name, known, 'write op["its.domain"].Name for another domain.')
        raise ExplorerError(f"ONNX has no operator {name!r}; {hint}")
    asked = versions if keywords else ()  # Reading a schema is slow.
    formals = {formal.name for schema in asked for formal in schema.inputs}
    known = formals.union(*(schema.attributes for schema in asked))
    for keyword in keywords:
        if keyword not in known:
            hint = suggest(keyword, known, f"it has {', '.join(sorted(known))}.")
            raise ExplorerError(f"{name} has no input or attribute {keyword!r}; {hint}")
    given = inputs + len(formals.intersection(keywords))
    too_few = not is_open and given < min(schema.min_input for schema in versions)
    if too_few or inputs > max(schema.max_input for schema in versions):
        names = ", ".join(formal.name for formal in versions[-1].inputs)
        raise ExplorerError(f"{name} cannot take {inputs} inputs; its inputs are {names}.")


def _check_outputs(name: str, count: int) -> None:
    if not isinstance(count, int) or count < 1:
        raise ExplorerError(f"{name} cannot have {count!r} outputs; give a whole number from 1 on.")
    versions = protos.schemas(name)
    if versions and not any(schema.min_output <= count <= schema.max_output for schema in versions):
        names = ", ".join(formal.name for formal in versions[-1].outputs)
        raise ExplorerError(f"{name} cannot have {count} outputs; its outputs are {names}.")
