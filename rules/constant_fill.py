"""A fill is a ConstantOfShape. An operator on a fill is another fill, so chains fold one step at a time."""

import math
from typing import Any

import numpy as np

from explorer import Expr, Footing, Ints, Rule, Scalar, Tensor, evaluated, op, require, surely


class _Fill(Rule):
    family = "fill"
    opset = 9
    trusts = Footing.PROVED

    shape = Tensor(example=np.array([2, 3]))
    value = Scalar(default=np.float32(0), example=np.array([5], np.float32))
    fill = op.ConstantOfShape(shape, value=value)

    def filled(self, shape: object, value: Any) -> Expr:
        return op.ConstantOfShape(shape, value=np.array([value]))


class _OnTheValue(_Fill):
    """An operator that treats every element alike."""

    def new_value(self) -> Any:
        return evaluated(self.pattern, {self.fill: self.value}).array.flat[0]

    @require("every runtime gives the same result")
    def is_defined(self) -> bool:
        return self.new_value() is not None

    def replacement(self) -> Expr:
        return self.filled(self.shape, self.new_value())


class FillReshape(_Fill):
    """Every element of a fill is the same, so reshaping it is filling the new shape."""

    title = "Fold a Reshape into a fill"

    target = Ints(example=[-1, 2])
    allowzero = Scalar(example=0)
    pattern = op.Reshape(_Fill.fill, target, allowzero=allowzero)

    @require("the new sizes can be worked out")
    def resolves(self) -> bool:
        if min(self.target, default=1) > 0:
            return True
        return math.prod(self.fill.shape.sizes) == math.prod(self.pattern.shape.sizes)

    def replacement(self) -> Expr:
        return self.filled(list(self.pattern.shape.sizes), self.value)


class FillScale(_OnTheValue):
    """Arithmetic between a fill and one number can be done once, on the fill's value.

    Each step is rounded to the tensor's type, where a runtime may carry a chain of float16 in float.
    """

    title = "Fold arithmetic into a fill"

    number = Scalar(example=2.0)
    arithmetic = op.Mul | op.Add | op.Sub | op.Div
    pattern = arithmetic(_Fill.fill, number) | (op.Sub | op.Div)(number, _Fill.fill)


class FillCast(_OnTheValue):
    """Casting a fill is filling with the cast value."""

    title = "Fold a Cast into a fill"

    to = Scalar(example=7)
    pattern = op.Cast(_Fill.fill, to=to)


class FillExpand(_Fill):
    """Expanding a fill is filling the larger shape. Expand broadcasts both ways, so that may not be its target."""

    title = "Fold an Expand into a fill"

    target = Tensor(example=np.array([4, 1, 3]))
    pattern = op.Expand(_Fill.fill, target)

    def result_shape(self) -> object:
        if self.target.same_as(self.shape):
            return self.shape
        if surely(lambda: self.target.as_shape.fits_in(self.shape.as_shape)):
            return self.shape
        if surely(lambda: self.shape.as_shape.fits_in(self.target.as_shape)):
            return self.target
        return list(self.pattern.shape.sizes)

    @require("the result's shape is known, or is known to be the fill's or the target")
    def has_shape(self) -> bool:
        return self.result_shape() is not None

    def replacement(self) -> Expr:
        return self.filled(self.result_shape(), self.value)


class FillSlice(_Fill):
    """A slice of a fill is a smaller fill."""

    title = "Fold a Slice into a fill"

    starts = Ints(example=[1])
    ends = Ints(example=[3])
    axes = Ints(default=(), example=[1])
    steps = Ints(default=(), example=[1])
    pattern = op.Slice(_Fill.fill, starts=starts, ends=ends, axes=axes, steps=steps)

    def cuts(self) -> list[tuple[int, int, int, int]]:
        axes, steps = self.axes or range(len(self.starts)), self.steps or [1] * len(self.starts)
        return list(zip(axes, self.starts, self.ends, steps, strict=True))

    @require(
        "no backward slice starts before the front or ends at the largest integer, where runtimes disagree"
    )
    def runtimes_agree(self) -> bool:
        backward = [(axis, start, end) for axis, start, end, step in self.cuts() if step < 0]
        return all(start >= -self.fill.shape.sizes[axis] and end < 2**31 - 1 for axis, start, end in backward)

    def replacement(self) -> Expr:
        return self.filled(list(self.pattern.shape.sizes), self.value)


class FillUnary(_OnTheValue):
    """A function of a fill is a fill of that function's value."""

    title = "Fold a function into a fill"

    pattern = (op.Neg | op.Abs | op.Log | op.Tanh)(_Fill.fill)
