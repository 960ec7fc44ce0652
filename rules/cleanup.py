"""Nodes that do nothing, that repeat another, or whose result is known before the model runs."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from explorer import (
    AnyNode,
    Const,
    ExplorerError,
    Expr,
    Footing,
    Ints,
    Operand,
    Rule,
    Scalar,
    Tensor,
    Unknown,
    evaluated,
    op,
    require,
)

SMALL = 1024  # A new constant of up to this many elements is always affordable.


def is_ordinary(dtype: np.dtype[Any]) -> bool:
    """Strings and types of 8-bit floats or less have rounding and saturation rules of their own."""
    return dtype.name == "bfloat16" or (dtype.kind in "biuf" and dtype.type.__module__ == "numpy")


def is_affordable(new: Operand, *sources: Operand | None) -> bool:
    """Whether a constant with the type and shape of `new` is small, or no larger than what goes with its sources."""
    elements = math.prod(new.shape)
    if elements <= SMALL:
        return True
    freed = {source.stored: source.own_bytes for source in sources if source is not None}
    return bool(elements * new.dtype.itemsize <= sum(freed.values()))


class _Cleanup(Rule):
    family = "cleanup"
    trusts = Footing.PROVED

    x = Tensor()


class _NoOp(_Cleanup):
    def replacement(self) -> Expr:
        return self.x


class NoOpIdentity(_NoOp):
    """An Identity only gives a value another name."""

    title = "Remove an Identity"

    x = Tensor(example=op.Relu(Tensor()))
    pattern = op.Identity(x)


class NoOpDropout(_NoOp):
    """Outside training, a Dropout passes its input on."""

    title = "Remove a Dropout"
    opset = 7  # Before that, training is the default.

    ratio = Tensor(default=None, example=np.array(0.5, np.float32))
    training = Scalar(default=False, example=False)
    pattern = op.Dropout(_Cleanup.x, ratio, training, ...)

    @require("it is not training", remedy="A Dropout that trains is random, so it has to stay.")
    def is_not_training(self) -> bool:
        return not self.training


class NoOpCast(_NoOp):
    """A Cast to the type that a value already has does nothing."""

    title = "Remove a Cast to the same type"
    opset = 6

    to = Scalar(example=1)
    like = Tensor()
    cast = op.Cast(_Cleanup.x, to=to)
    pattern = cast | op.CastLike(_Cleanup.x, like)

    @require("x is known to have that type already", defining=True)
    def keeps_type(self) -> bool:
        with suppress(Unknown):
            wanted = (
                tensor_dtype_to_np_dtype(int(self.to)) if self.spelled(NoOpCast.cast) else self.like.dtype
            )
            return self.x.dtype == wanted and is_ordinary(wanted)  # An 8-bit float may saturate.
        return False


class NoOpArithmetic(_NoOp):
    """x * 1, x / 1, x + 0 and x - 0 are x.

    Adding 0 turns -0 into +0, and without the Add it stays -0.
    """

    title = "Remove arithmetic that changes nothing"

    pattern = _Cleanup.x * 1 | _Cleanup.x / 1 | _Cleanup.x + 0 | _Cleanup.x - 0

    @require("the number is exactly 1 or 0, not a rounding step away, since a removal should change no bit")
    def is_exact(self) -> bool:
        first, second = self.pattern.inputs
        number = second if first == self.x else first
        return number is not None and number.array.item() in (0, 1)


class NoOpTranspose(_NoOp):
    """A Transpose that leaves every axis in its place does nothing."""

    title = "Remove a Transpose that moves nothing"

    order = Ints(example=[0, 1, 2])
    pattern = op.Transpose(_Cleanup.x, perm=order)

    @require("every axis stays in its place", defining=True)
    def moves_nothing(self) -> bool:
        return self.order == tuple(range(len(self.order)))


class TransposePair(_Cleanup):
    """Two Transposes in a row are one, or none if the second undoes the first."""

    title = "Merge two Transposes"

    first, second = Ints(default=(), example=[1, 0, 2]), Ints(default=(), example=[0, 2, 1])
    pattern = op.Transpose(op.Transpose(_Cleanup.x, perm=first), perm=second)

    def replacement(self) -> Expr:
        reverse = range(len(self.first or self.second))[::-1]  # What a Transpose without perm does.
        order = [(self.first or reverse)[axis] for axis in self.second or reverse]
        return self.x if order == sorted(order) else op.Transpose(self.x, perm=order)


class Duplicate(_Cleanup):
    """The same operator on the same inputs gives the same result, so one node can serve for both.

    Random operators and those for quantising are never merged.
    """

    title = "Merge a duplicate node"

    pattern = AnyNode.repeated(example=op.Relu(_Cleanup.x) + op.Relu(_Cleanup.x))

    def replacement(self) -> Mapping[Operand, Expr]:
        return self.pattern.twins


class ConstantResult(_Cleanup):
    """An operator on constants can be worked out once, and its result stored.

    DequantizeLinear is never worked out, so quantised weights stay small.
    """

    title = "Work out an operator on constants"

    weight = Const()
    pattern = AnyNode.on_constants(example=_Cleanup.x + op.Sqrt(weight))

    @require("every runtime gives the same result")
    def is_defined(self) -> bool:
        return evaluated(self.pattern).is_constant

    @require(f"the result has at most {SMALL:,} elements, or makes the model no larger", defining=True)
    def is_small(self) -> bool:
        with suppress(ExplorerError):
            return is_affordable(evaluated(self.pattern), *self.pattern.inputs)
        return True

    def replacement(self) -> Expr:
        return evaluated(self.pattern)
