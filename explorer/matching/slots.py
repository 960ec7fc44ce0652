"""Where an opset keeps each argument of a pattern's operator, and whether a constant is the one wanted."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from explorer.graph import protos
from explorer.graph.constants import Constant, from_attribute
from explorer.graph.types import Array, is_float
from explorer.graph.weights import SMALL
from explorer.matching.language import Argument, Call, Expr, Ints, Literal, Scalar, Tensor

COMMUTATIVE = frozenset(
    {"Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)  # fmt: skip
BROADCASTING = COMMUTATIVE | {
    "Sub", "Div", "Pow", "Mod", "Where", "PRelu", "BitShift", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"
}  # fmt: skip
# Rounding steps by which a constant may miss, by its size in bytes. One step of a 16-bit float is 0.1% or more.
_STEPS = {4: 4, 8: 4}


class Slot(NamedTuple):
    expr: Expr
    name: str
    position: int | None  # None for an attribute.
    default: Constant | None = None


class Layout(NamedTuple):
    slots: tuple[Slot, ...]  # Constants first, which fail fastest; then operators; then holes.
    positions: frozenset[int]
    attributes: frozenset[str]
    is_binary: bool


@lru_cache(maxsize=4096)
def layout(call: Call, opset: int) -> Layout:
    slots = [locate(call.op, opset, argument) for argument in call.arguments]
    slots.sort(key=lambda slot: 2 if isinstance(slot.expr, Tensor) else slot.expr._heads is not None)
    positions = frozenset(slot.position for slot in slots if slot.position is not None)
    attributes = frozenset(slot.name for slot in slots if slot.position is None)
    return Layout(tuple(slots), positions, attributes, positions == {0, 1})


def locate(op: str, opset: int, argument: Argument) -> Slot:
    return Slot(argument.expr, *_locate(op, opset, argument.position, argument.keyword))


@lru_cache(maxsize=4096)
def _locate(
    op: str, opset: int, position: int | None, keyword: str
) -> tuple[str, int | None, Constant | None]:
    """A position means what it does in the newest opset: `Clip(x, 0, 6)` also finds opset 6's attributes."""
    schema = protos.schema(op, opset)
    if schema is None:
        return keyword or f"input {(position or 0) + 1}", position, None
    name = keyword or protos.input_name(op, protos.schemas(op)[-1].since_version, position or 0)
    inputs = [formal.name for formal in schema.inputs]
    if name in inputs:
        return name, inputs.index(name), default(op, opset, name)
    return name, None if name in schema.attributes else position, default(op, opset, name)


@lru_cache(maxsize=4096)
def default(op: str, opset: int, name: str) -> Constant | None:
    """An attribute that a later opset adds defaults there to how the operator behaved before."""
    current = protos.schema(op, opset)
    for schema in protos.schemas(op) if current else ():
        if current and schema.since_version >= current.since_version and name in schema.attributes:
            return from_attribute(schema.attributes[name].default_value)
    return None


def suits(hole: Expr, constant: Constant) -> bool:
    if isinstance(hole, Scalar):
        return constant.size == 1
    if isinstance(hole, Ints):
        return len(constant.shape) <= 1 and constant.size <= SMALL and constant.array.dtype.kind in "iu"
    return True


def holds(literal: Literal, constant: Constant, *, exactly: bool = False) -> bool:
    if constant.key is None:
        return constant.size == np.size(literal.value) and _equal(literal, constant.array, exactly)
    verdict = literal.verdicts.get((constant.key, exactly))
    if verdict is None:
        verdict = _equal(literal, constant.array, exactly)
        if len(literal.verdicts) < 1000:
            literal.verdicts[constant.key, exactly] = verdict
    return verdict


def _equal(literal: Literal, found: Array, exactly: bool) -> bool:
    wanted = np.asarray(literal.value)
    if literal.value is None or (found.shape != wanted.shape if wanted.ndim else found.size != 1):
        return False
    if wanted.dtype.kind in "US" or not is_float(found.dtype):
        return bool(found.ravel().tolist() == wanted.ravel().tolist())
    with np.errstate(all="ignore"):
        rounded = wanted.astype(found.dtype).astype(float)
        steps = 0 if exactly else _STEPS.get(found.dtype.itemsize, 0)
        slack = steps * np.abs(np.spacing(rounded.astype(found.dtype))) if steps else 0
        slack = np.nan_to_num(np.maximum(slack, literal.rel * np.abs(rounded)))
        # A number that the type cannot hold is not there: 1e-12 is no float16 zero, and 1e9 no infinity.
        fits = [math.isclose(a, b, rel_tol=0.1) for a, b in zip(rounded.flat, wanted.flat, strict=True)]
        actual = found.astype(float)
        return all(fits) and bool(((actual == rounded) | (np.abs(actual - rounded) <= slack)).all())
