"""Rules with one bug each, written without sight of the search. Each agrees on its own example."""

import numpy as np

from explorer import Axes, Const, Ints, Rule, Scalar, Tensor, Tensors, computed, op, require


class PadIntoConv(Rule):
    """It never reads the value that the Pad fills in."""

    x, w = Tensor(example=(1, 2, 5, 5)), Const(example=(3, 2, 3, 3))
    pads, value = Ints(example=(0, 0, 1, 1, 0, 0, 1, 1)), Scalar(example=0.0, default=0.0)
    pattern = op.Conv(op.Pad(x, pads, value), w)

    @require("only the two spatial axes are padded")
    def is_spatial(self):
        p = self.pads
        return len(p) == 8 and not any(p[:2] + p[4:6]) and min(p) >= 0

    def replacement(self):
        return op.Conv(self.x, self.w, pads=list(self.pads[2:4] + self.pads[6:]))


class DropCastRoundTrip(Rule):
    """The type in the middle may be narrower."""

    x, there, back = Tensor(), Scalar(example=11), Scalar(example=1)
    pattern = op.Cast(op.Cast(x, to=there), to=back)

    @require("the type comes back")
    def comes_back(self):
        return self.pattern.dtype == self.x.dtype

    def replacement(self):
        return self.x


class MergeClips(Rule):
    """It intersects the ranges, which is wrong where the second lies above the first."""

    x = Tensor()
    a, b, c, d = Scalar(example=-1.0), Scalar(example=1.0), Scalar(example=0.0), Scalar(example=6.0)
    pattern = op.Clip(op.Clip(x, a, b), c, d)

    def replacement(self):
        return op.Clip(self.x, float(max(self.a, self.c)), float(min(self.b, self.d)))


class MaxToLeakyRelu(Rule):
    """It checks the slope's sign, but a slope above 1 swaps the two branches."""

    x, slope = Tensor(), Scalar(example=0.1)
    pattern = op.Max(x, x * slope)

    @require("the slope is positive")
    def is_positive(self):
        return self.slope > 0

    def replacement(self):
        return op.LeakyRelu(self.x, alpha=float(self.slope))


class ScaleAfterMaxPool(Rule):
    """One channel with a negative scale turns the maximum into a minimum."""

    x = Tensor(example=(1, 3, 4, 4))
    scale = Const(example=np.array([0.5, 1.5, 2.0], np.float32).reshape(3, 1, 1))
    kernel = Ints(example=(2, 2))
    pattern = op.MaxPool(x * scale, kernel_shape=kernel)

    @require("there is one scale for each channel")
    def is_per_channel(self):
        return self.x.rank == 4 and self.scale.shape.sizes == (self.x.shape[1], 1, 1)

    def replacement(self):
        return op.MaxPool(self.x, kernel_shape=list(self.kernel)) * self.scale


class MultiplyBeforeDividing(Rule):
    """With integers the division truncates."""

    x, a, b = Tensor(), Const(), Const()
    pattern = (x / a) * b

    def replacement(self):
        return (self.x * self.b) / self.a


class BatchNormToAffine(Rule):
    """It matches any epsilon, and computes with the default."""

    x = Tensor(example=(2, 4))
    scale, bias, mean = Const(), Const(), Const()
    variance = Const(example=np.array([0.5, 1.0, 1.5, 2.0], np.float32))
    pattern = op.BatchNormalization(x, scale, bias, mean, variance, ...)

    @require("x is a matrix")
    def is_matrix(self):
        return self.x.rank == 2

    def replacement(self):
        factor = computed(lambda s, v: s / np.sqrt(v + 1e-5), self.scale, self.variance)
        return (self.x - self.mean) * factor + self.bias


class DropWholeSlice(Rule):
    """A slice that keeps the shape may still reverse an axis."""

    x = Tensor()
    starts, ends = Ints(example=(0,)), Ints(example=(2**31 - 1,))
    axes, steps = Ints(example=(1,)), Ints(example=(1,))
    pattern = op.Slice(x, starts, ends, axes, steps)

    @require("the shape stays")
    def keeps_shape(self):
        return self.pattern.shape == self.x.shape

    def replacement(self):
        return self.x


class ShiftIntoConvBias(Rule):
    """The Conv's padding is not shifted."""

    x, w = Tensor(example=(1, 2, 5, 5)), Const(example=(3, 2, 3, 3))
    b, shift = Const(example=(3,)), Scalar(example=0.5)
    conv = op.Conv(x + shift, w, b, ...)
    pattern = conv

    def replacement(self):
        def shifted(b, w, shift):
            return b + shift * w.reshape(len(w), -1).sum(axis=1)

        return self.conv.replace(X=self.x, B=computed(shifted, self.b, self.w, self.shift))


class MergePowers(Rule):
    """An even power loses the sign, as in (x ** 2) ** 0.5."""

    x, a, b = Tensor(), Scalar(example=2.0), Scalar(example=2.0)
    pattern = (x**a) ** b

    def replacement(self):
        return self.x ** float(self.a * self.b)


class NegatedArgMaxToArgMin(Rule):
    """It drops select_last_index, which shows only at ties."""

    x, axis, keep = Tensor(), Scalar(example=1), Scalar(example=1)
    pattern = op.ArgMax(-x, ..., axis=axis, keepdims=keep)

    def replacement(self):
        return op.ArgMin(self.x, axis=int(self.axis), keepdims=int(self.keep))


class ScaleIntoLayerNorm(Rule):
    """It carries the optional bias over without scaling it."""

    x, scale, factor = Tensor(), Const(), Const()
    norm = op.LayerNormalization(x, scale, ...)
    pattern = norm * factor

    @require("the factor has the scale's shape")
    def has_one_shape(self):
        return self.factor.shape == self.scale.shape

    def replacement(self):
        return self.norm.replace(Scale=computed(lambda s, f: s * f, self.scale, self.factor))


class DropRepeatedActivation(Rule):
    """One of the listed operators is not idempotent."""

    x = Tensor()
    activation = op.Relu | op.Abs | op.Ceil | op.Floor | op.Sign | op.HardSigmoid
    inner = activation(x)
    pattern = activation(inner)

    @require("both are the same operator")
    def is_repeated(self):
        return self.pattern.op == self.inner.op

    def replacement(self):
        return self.inner


class FlattenNestedMean(Rule):
    """Nested Sums flatten, and so the author added Mean, which does only where the groups are of one size."""

    first, second = Tensors(), Tensors()
    pattern = op.Mean(op.Mean(*first), op.Mean(*second))

    def replacement(self):
        return op.Mean(*self.first, *self.second)


class TransposeAfterAdd(Rule):
    """It transposes the bias as if it had full rank; a vector stays as it is, on the wrong axis."""

    x, bias = Tensor(example=(4, 4)), Const(example=(4, 4))
    pattern = op.Transpose(x, perm=[1, 0]) + bias

    @require("the bias does not widen the result")
    def fits(self):
        return self.bias.rank <= 2 and self.x.shape[0] == self.x.shape[1]

    def replacement(self):
        return op.Transpose(self.x + np.ascontiguousarray(self.bias.array.T), perm=[1, 0])


class ConsecutiveGatherToSlice(Rule):
    """It looks only at the first index, the last and their number."""

    x, indices = Tensor(example=(6, 3)), Ints(example=(1, 2, 3, 4))
    pattern = op.Gather(x, indices)

    @require("the indices are a range")
    def is_range(self):
        i = self.indices
        return len(i) > 0 and min(i) >= 0 and i[-1] - i[0] + 1 == len(i)

    def replacement(self):
        first, end = self.indices[0], self.indices[-1] + 1
        return op.Slice(self.x, np.array([first]), np.array([end]), np.array([0]))


class ScaledSumToMean(Rule):
    """It compares the divisor with the last size, whichever axis is summed."""

    x, axes, n = Tensor(), Axes(), Scalar(example=4.0)
    pattern = op.ReduceSum(x, axes=axes, keepdims=1) / n

    @require("the divisor is the number of elements")
    def is_count(self):
        return len(self.axes) == 1 and self.n == self.x.shape[-1]

    def replacement(self):
        return op.ReduceMean(self.x, axes=list(self.axes), keepdims=1)


class SoftmaxBetweenTransposes(Rule):
    """Before opset 13, Softmax flattens everything from its axis on."""

    x = Tensor()
    pattern = op.Transpose(op.Softmax(op.Transpose(x, perm=[0, 2, 1]), axis=-1), perm=[0, 2, 1])

    def replacement(self):
        return op.Softmax(self.x, axis=1)


class DropShiftBeforeSoftmax(Rule):
    """Its test for a uniform constant looks at the first row only."""

    x, shift = Tensor(example=(3, 4)), Const(example=np.full((3, 4), 2.0, np.float32))
    pattern = op.Softmax(x + shift, axis=-1)

    @require("the shift is the same along the axis")
    def is_uniform(self):
        rows = np.atleast_2d(self.shift.array)
        row = rows.reshape(-1, rows.shape[-1])[0]
        return bool((row == row[0]).all())

    def replacement(self):
        return op.Softmax(self.x, axis=-1)


class SigmoidGateWithSharedGate(Rule):
    """Its further result lacks the factor."""

    x, alpha = Tensor(), Scalar(example=1.0)
    gate = op.Sigmoid(x * alpha)
    pattern = x * gate

    @require("x is float")
    def is_float(self):
        return self.x.dtype == "float32"

    def replacement(self):
        fused = op["com.microsoft"].QuickGelu(self.x, alpha=float(self.alpha))
        return {self.pattern: fused, self.gate: op.Sigmoid(self.x)}
