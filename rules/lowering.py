"""Standard operators as their formulas, for a target that lacks them."""

from math import pi, sqrt

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from explorer import Axes, Expr, Operand, Rule, Scalar, Tensor, op, require, surely

microsoft = op["com.microsoft"]
_MOST_FACTORS = 16
_MOST_HALVES = 2**15  # So many float16 numbers up to 1 have a sum that float16 still holds.


def is_narrow(x: Operand) -> bool:
    return x.dtype.name in ("float16", "bfloat16")


def widened(x: Operand) -> Expr:
    """Sums and squares are taken in float at least, as the fused operators take them."""
    return op.Cast(x, to=TensorProto.FLOAT) if is_narrow(x) else x


def narrowed(result: Expr, like: Operand) -> Expr:
    """Undoes `widened(like)`."""
    return op.Cast(result, to=helper.np_dtype_to_tensor_dtype(like.dtype)) if is_narrow(like) else result


class _WayOut(Rule):
    family = "lowering"
    way_out = True

    x = Tensor()


class _OnFloats(_WayOut):
    @require("x is a float")
    def is_a_float(self) -> bool:
        return "float" in self.x.dtype.name


class _Shifted(_WayOut):
    yields_to = ("softmax_axis",)  # Where only its spelling is in the way, the operator stays.

    axis = Axes()

    @require("x has that axis, since older opsets let it lie beyond the last")
    def has_the_axis(self) -> bool:
        return self.axis[0] < 0

    @property
    def axes(self) -> list[int]:
        """Before opset 13, the axis was only the first of those that count."""
        return list(self.axis if self.pattern.opset >= 13 else range(self.axis[0], 0))

    @property
    def sum_may_overflow(self) -> bool:
        first, *others = self.axes
        return is_narrow(self.x) and (bool(others) or not surely(lambda: self.x.shape[first] <= _MOST_HALVES))

    def shifted(self) -> Expr:
        x = widened(self.x) if self.sum_may_overflow else self.x
        return x - op.ReduceMax(x, axes=self.axes)

    def finished(self, result: Expr) -> Expr:
        return narrowed(result, self.x) if self.sum_may_overflow else result


class LowerSoftmax(_Shifted):
    """Softmax is exp(x) over the sum of those. Subtracting the largest x first keeps it from overflowing."""

    title = "Spell out Softmax"

    pattern = op.Softmax(_WayOut.x, axis=_Shifted.axis)

    def replacement(self) -> Expr:
        powers = op.Exp(self.shifted())
        return self.finished(powers / op.ReduceSum(powers, axes=self.axes))


class LowerLogSoftmax(_Shifted):
    """LogSoftmax is x less the logarithm of the sum of exp(x). The Log of a tiny Softmax would be -inf."""

    title = "Spell out LogSoftmax"

    pattern = op.LogSoftmax(_WayOut.x, axis=_Shifted.axis)

    def replacement(self) -> Expr:
        shifted = self.shifted()
        if (
            self.x.dtype == "float64"
        ):  # Beside an infinite x, ONNX Runtime gives -inf for doubles, and else NaN.
            most = float(np.finfo(np.float64).max)
            shifted = self.x - op.Clip(op.ReduceMax(self.x, axes=self.axes), -most, most)
        return self.finished(shifted - op.Log(op.ReduceSum(op.Exp(shifted), axes=self.axes)))


class LowerLogSumExp(_OnFloats):
    """log(sum(exp(x))) is m + log(sum(exp(x - m))) for any finite m. With the largest x as m, nothing overflows."""

    title = "Spell out ReduceLogSumExp"

    axes, keepdims = Axes(), Scalar(example=1)
    pattern = op.ReduceLogSumExp(_OnFloats.x, axes=axes, keepdims=keepdims)

    def replacement(self) -> Expr:
        x, axes = widened(self.x), list(self.axes) or None
        most = float(np.finfo(np.promote_types(self.x.dtype, np.float32)).max)
        largest = op.Clip(op.ReduceMax(x, axes=axes), -most, most)
        result = largest + op.Log(op.ReduceSum(op.Exp(x - largest), axes=axes))
        # A sum of one number only drops the axes.
        return narrowed(result if self.keepdims else op.ReduceSum(result, axes=axes, keepdims=0), self.x)


class LowerSoftplus(_WayOut):
    """log(1 + exp(x)) is max(x, 0) + log(1 + exp(-|x|)), in which nothing overflows."""

    title = "Spell out Softplus"

    pattern = op.Softplus(_WayOut.x)

    def replacement(self) -> Expr:
        return op.Relu(self.x) + op.Log(1 + op.Exp(-op.Abs(self.x)))


class LowerSigmoid(_WayOut):
    """Sigmoid is 1 / (1 + exp(-x)). Where the exponential overflows, that is 0, as it should be."""

    title = "Spell out Sigmoid"

    pattern = op.Sigmoid(_WayOut.x)

    def replacement(self) -> Expr:
        return 1 / (1 + op.Exp(-self.x))


def power(x: Expr, exponent: int) -> Expr:
    """By repeated squaring."""
    if exponent == 1:
        return x
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


class LowerPow(_OnFloats):
    """A small whole power is a product, and a power of 1/2 is a square root."""

    title = "Spell out Pow"

    exponent = Scalar(example=3.0)
    pattern = _WayOut.x**exponent

    @require(f"the exponent is 0.5, -0.5, or whole, not 0 and at most {_MOST_FACTORS} in size")
    def is_small(self) -> bool:
        return abs(float(self.exponent)) in (0.5, *range(1, _MOST_FACTORS + 1))

    def replacement(self) -> Expr:
        exponent = float(self.exponent)
        if abs(exponent) != 0.5:
            return power(1 / self.x if exponent < 0 else self.x, int(abs(exponent)))
        # Unlike Sqrt, Pow takes -inf for inf and -0 for 0. The Max turns -inf round, and keeps any other sign.
        most = float(ml_dtypes.finfo(self.x.dtype).max)  # type: ignore[no-untyped-call]
        root = op.Sqrt(op.Max(self.x, self.x * -0.5 - most))
        return root if exponent > 0 else 1 / op.Abs(root)


class LowerReciprocal(_WayOut):
    """Reciprocal is 1 / x."""

    title = "Spell out Reciprocal"

    pattern = op.Reciprocal(_WayOut.x)

    def replacement(self) -> Expr:
        return 1 / self.x


class LowerNeg(_WayOut):
    """-x is x times -1."""

    title = "Spell out Neg"

    pattern = -_WayOut.x

    def replacement(self) -> Expr:
        return self.x * -1


class LowerIsNan(_WayOut):
    """NaN is the one float that does not equal itself."""

    name = "lower_isnan"
    title = "Spell out IsNaN"
    opset = 11  # Before it, Equal takes no floats.

    pattern = op.IsNaN(_WayOut.x)

    def replacement(self) -> Expr:
        return op.Not(op.Equal(self.x, self.x))


class ApproximateErf(_OnFloats):
    """erf(x) is close to tanh(2 / sqrt(pi) * (x + 0.08943 x³)). Inside a Gelu, that gives its tanh form."""

    title = "Approximate Erf by Tanh"
    approximates = 4e-4

    pattern = op.Erf(_WayOut.x)

    def replacement(self) -> Expr:
        return op.Tanh(2 / sqrt(pi) * self.x * (1 + 2 * 0.044715 * (self.x * self.x)))
