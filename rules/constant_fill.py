"""A fill is a ConstantOfShape. An operator on a fill is another fill, so chains fold one step at a time."""

import math
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from explorer import Expr, Footing, Ints, Rule, Scalar, Tensor, op, require, surely

ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def is_ordinary(dtype: np.dtype[Any]) -> bool:
    """Strings and types of 8-bit floats or less have rounding and saturation rules of their own."""
    return dtype.name == "bfloat16" or (dtype.kind in "biuf" and dtype.type.__module__ == "numpy")


class _Fill(Rule):
    family = "fill"
    opset = 9
    trusts = Footing.PROVED

    shape = Tensor(example=np.array([2, 3]))
    value = Scalar(default=np.float32(0), example=np.array([5], np.float32))
    fill = op.ConstantOfShape(shape, value=value)

    def filled(self, shape: object, value: Any) -> Expr:
        return op.ConstantOfShape(shape, value=np.array([value]))


class FillReshape(_Fill):
    """Every element of a fill is the same, so reshaping it is filling the new shape."""

    title = "Fold a Reshape into a fill"

    target = Ints(example=[-1, 2])
    allowzero = Scalar(example=0)
    pattern = op.Reshape(_Fill.fill, target, allowzero=allowzero)

    def sizes(self) -> list[int]:
        """A 0 copies the fill's size at that place, and a -1 takes what is left."""
        copies = not self.allowzero
        sizes = [
            self.fill.shape.sizes[i] if size == 0 and copies else size for i, size in enumerate(self.target)
        ]
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes[sizes.index(-1)] = math.prod(self.fill.shape.sizes) // -math.prod(sizes)
        return sizes

    @require("the new sizes can be worked out")
    def resolves(self) -> bool:
        return min(self.sizes(), default=0) >= 0

    def replacement(self) -> Expr:
        return self.filled(self.sizes(), self.value)


class FillScale(_Fill):
    """Arithmetic between a fill and one number can be done once, on the fill's value.

    Each step is rounded to the tensor's type. ONNX Runtime carries float16 chains in float instead.
    """

    title = "Fold arithmetic into a fill"

    number = Scalar(example=2.0)
    arithmetic = op.Mul | op.Add | op.Sub | op.Div
    pattern = arithmetic(_Fill.fill, number) | (op.Sub | op.Div)(number, _Fill.fill)

    def operands(self) -> tuple[Any, Any]:
        return (self.value, self.number) if self.pattern.inputs[0] == self.fill else (self.number, self.value)

    @require("an integer division neither divides by zero nor overflows")
    def is_defined(self) -> bool:
        if self.pattern.op != "Div" or self.value.dtype.kind not in "iu":
            return True
        a, b = map(int, self.operands())
        return b != 0 and (a, b) != (np.iinfo(self.value.dtype).min, -1)

    @require("a float16 result neither overflows nor underflows, which the runtime's next step might undo")
    def stays_in_range(self) -> bool:
        if self.value.dtype != "float16":
            return True
        exact, rounded = self.compute(*map(np.float32, self.operands())), self.compute(*self.operands())
        return bool(np.isclose(rounded, exact, rtol=1e-2, atol=0, equal_nan=True))

    def replacement(self) -> Expr:
        return self.filled(self.shape, self.compute(*self.operands()))

    def compute(self, a: Any, b: Any) -> Any:
        with np.errstate(all="ignore"):
            if self.pattern.op == "Div" and a.dtype.kind in "iu":
                return (a - np.fmod(a, b)) // b  # ONNX truncates toward zero, where numpy rounds down.
            return ARITHMETIC[self.pattern.op](a, b)


class FillCast(_Fill):
    """Casting a fill is filling with the cast value."""

    title = "Fold a Cast into a fill"

    to = Scalar(example=7)
    pattern = op.Cast(_Fill.fill, to=to)

    @property
    def dtype(self) -> np.dtype[Any]:
        return tensor_dtype_to_np_dtype(int(self.to))

    @require("both types are booleans or ordinary numbers")
    def ordinary_types(self) -> bool:
        return is_ordinary(self.value.dtype) and is_ordinary(self.dtype)

    @require("a float fits the integer type, since ONNX leaves the rest undefined")
    def is_defined(self) -> bool:
        if self.dtype.kind not in "iu" or self.value.dtype.kind in "biu":
            return True
        return np.iinfo(self.dtype).min <= float(self.value) <= np.iinfo(self.dtype).max

    def replacement(self) -> Expr:
        with np.errstate(all="ignore"):
            return self.filled(self.shape, self.value.astype(self.dtype))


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
        sizes = list(self.fill.shape.sizes)
        for axis, start, end, step in self.cuts():
            sizes[axis] = len(range(sizes[axis])[start:end:step])
        return self.filled(sizes, self.value)


class FillUnary(_Fill):
    """A function of a fill is a fill of that function's value."""

    title = "Fold a function into a fill"

    pattern = (op.Neg | op.Abs | op.Log | op.Tanh)(_Fill.fill)

    def replacement(self) -> Expr:
        function = {"Neg": np.negative, "Abs": np.abs, "Log": np.log, "Tanh": np.tanh}[self.pattern.op]
        with np.errstate(all="ignore"):
            return self.filled(self.shape, function(self.value))
