"""The fused normalisations as their formulas, for a target that lacks them.

The variance is the mean square of the centred values. ONNX's own function bodies take the mean of the squares less the
square of the mean, which loses every digit where the mean is far larger than the spread.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from explorer import Expr, Operand, Scalar, Tensor, op, require
from explorer.rules.lowering import _WayOut, microsoft, narrowed, widened
from explorer.rules.normalization import EXAMPLE_SCALE

# ONNX Runtime writes this one at opsets below 17 too, where the standard does not have it yet.
EARLY_LAYER_NORM = getattr(op, "LayerNormalization (invalid)")


class Normalised(NamedTuple):
    """The result of a normalisation before its scale and bias, and the statistics behind it."""

    result: Expr
    mean: Expr
    deviation: Expr


def root_mean_square(x: Expr, axes: list[int], epsilon: float) -> Expr:
    return op.Sqrt(op.ReduceMean(x * x, axes=axes) + float(epsilon))


def normalised(x: Expr, axes: list[int], epsilon: float) -> Normalised:
    mean = op.ReduceMean(x, axes=axes)
    centred = x - mean
    deviation = root_mean_square(centred, axes, epsilon)
    return Normalised(centred / deviation, mean, deviation)


def plus(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + bias


def per_channel(weights: Operand, rank: int) -> Expr:
    """Shaped to broadcast along axis 1."""
    return op.Unsqueeze(weights, axes=list(range(1, rank - 1))) if rank > 2 else weights


class _LastAxes(_WayOut):
    scale = Tensor(example=EXAMPLE_SCALE)
    axis = Scalar(default=-1, example=-1)
    epsilon = Scalar(default=1e-5, example=1e-5)
    stash_type = Scalar(default=1, example=1)
    settings = {"axis": axis, "epsilon": epsilon, "stash_type": stash_type}  # noqa: RUF012

    @property
    def axes(self) -> list[int]:
        return list(range(self.axis if self.axis < 0 else self.axis - self.x.rank, 0))


class LowerLayerNorm(_LastAxes):
    """LayerNormalization subtracts the mean, divides by the standard deviation, and then scales and shifts."""

    name = "lower_layernorm"
    title = "Spell out LayerNorm"

    bias = Tensor(default=None, example=EXAMPLE_SCALE - 1)
    arguments = (_WayOut.x, _LastAxes.scale, bias)
    fused = op.LayerNormalization(*arguments, **_LastAxes.settings)
    first_of_2, mean_of_2 = fused.outputs(2)
    first_of_3, mean_of_3, inverse_deviation = fused.outputs(3)
    pattern = first_of_3 | first_of_2 | fused | EARLY_LAYER_NORM(*arguments, **_LastAxes.settings)

    def replacement(self) -> dict[Operand, Expr]:
        result, mean, deviation = normalised(widened(self.x), self.axes, self.epsilon)
        results = {self.pattern: plus(narrowed(result, self.x) * self.scale, self.bias)}
        if self.spelled(LowerLayerNorm.first_of_2):
            results[self.mean_of_2] = self.stashed(mean)
        if self.spelled(LowerLayerNorm.first_of_3):
            results[self.mean_of_3] = self.stashed(mean)
            results[self.inverse_deviation] = self.stashed(1 / deviation)
        return results

    def stashed(self, statistic: Expr) -> Expr:
        computed_in = np.promote_types(self.x.dtype, np.float32)
        is_right = helper.np_dtype_to_tensor_dtype(computed_in) == self.stash_type
        return statistic if is_right else op.Cast(statistic, to=self.stash_type)


class LowerRmsNorm(_LastAxes):
    """RMSNormalization, which ONNX Runtime also calls SimplifiedLayerNormalization, divides by the root of the mean
    square, and then scales.
    """

    name = "lower_rmsnorm"
    title = "Spell out RMSNorm"

    pattern = (op.RMSNormalization | op.SimplifiedLayerNormalization)(
        _WayOut.x, _LastAxes.scale, **_LastAxes.settings
    )

    def replacement(self) -> Expr:
        x = widened(self.x)
        result = x / root_mean_square(x, self.axes, self.epsilon)
        if np.promote_types(self.x.dtype, np.float32) != self.scale.dtype:  # The result has the scale's type.
            result = op.Cast(result, to=helper.np_dtype_to_tensor_dtype(self.scale.dtype))
        return result * self.scale


class _AfterASum(_WayOut):
    skip = Tensor()
    scale = Tensor(example=EXAMPLE_SCALE)
    linear_bias = Tensor(default=None, example=EXAMPLE_SCALE / 2)
    epsilon = Scalar(default=1e-12, example=1e-5)

    def summed(self) -> Expr:
        total = widened(self.x) + widened(self.skip)
        return total if self.linear_bias is None else total + widened(self.linear_bias)


class LowerSkipLayerNorm(_AfterASum):
    """ONNX Runtime's SkipLayerNormalization is a residual Add and a LayerNorm, and gives the sum too."""

    name = "lower_skip_layernorm"
    title = "Spell out SkipLayerNorm"

    bias = Tensor(default=None, example=EXAMPLE_SCALE - 1)
    fused = microsoft.SkipLayerNormalization(
        _WayOut.x, _AfterASum.skip, _AfterASum.scale, bias, _AfterASum.linear_bias, epsilon=_AfterASum.epsilon
    )
    first, total = fused.outputs(4)[::3]
    pattern = first | fused

    def replacement(self) -> dict[Operand, Expr]:
        total = self.summed()
        result = narrowed(normalised(total, [-1], self.epsilon).result, self.x)
        results = {self.pattern: plus(result * self.scale, self.bias)}
        if self.spelled(LowerSkipLayerNorm.first):
            results[self.total] = narrowed(total, self.x)
        return results


class LowerSkipRmsNorm(_AfterASum):
    """ONNX Runtime's SkipSimplifiedLayerNormalization is a residual Add and an RMSNorm, and gives the sum too."""

    name = "lower_skip_rmsnorm"
    title = "Spell out SkipRMSNorm"

    fused = microsoft.SkipSimplifiedLayerNormalization(
        _WayOut.x, _AfterASum.skip, _AfterASum.scale, _AfterASum.linear_bias, epsilon=_AfterASum.epsilon
    )
    first, total = fused.outputs(4)[::3]
    pattern = first | fused

    def replacement(self) -> dict[Operand, Expr]:
        total = self.summed()
        result = narrowed(total / root_mean_square(total, [-1], self.epsilon), self.x)
        results: dict[Operand, Expr] = {self.pattern: result * self.scale}
        if self.spelled(LowerSkipRmsNorm.first):
            results[self.total] = narrowed(total, self.x)
        return results


class _PerChannel(_WayOut):
    x = Tensor(example=(2, 4, 3, 3))
    scale, bias = Tensor(example=EXAMPLE_SCALE), Tensor(example=EXAMPLE_SCALE - 1)
    epsilon = Scalar(default=1e-5, example=1e-5)

    def in_groups(self, x: Expr, groups: int) -> Expr:
        """`x` has its channels on axis 1."""
        grouped = op.Reshape(x, [0, int(groups), -1])
        return op.Reshape(normalised(grouped, [-1], self.epsilon).result, op.Shape(x))

    def scaled_and_shifted(self, x: Expr) -> Expr:
        return x * per_channel(self.scale, self.x.rank) + per_channel(self.bias, self.x.rank)


class LowerInstanceNorm(_PerChannel):
    """InstanceNormalization normalises each channel of each sample by itself."""

    name = "lower_instancenorm"
    title = "Spell out InstanceNorm"

    pattern = op.InstanceNormalization(
        _PerChannel.x, _PerChannel.scale, _PerChannel.bias, epsilon=_PerChannel.epsilon
    )

    def replacement(self) -> Expr:
        result = normalised(widened(self.x), list(range(2, self.x.rank)), self.epsilon).result
        return self.scaled_and_shifted(narrowed(result, self.x))


class LowerGroupNorm(_PerChannel):
    """GroupNormalization makes a row of each group of channels, normalises it, and scales and shifts each channel."""

    name = "lower_groupnorm"
    title = "Spell out GroupNorm"

    groups, stash_type = Scalar(example=2), Scalar(example=1)
    pattern = op.GroupNormalization(
        _PerChannel.x,
        _PerChannel.scale,
        _PerChannel.bias,
        num_groups=groups,
        epsilon=_PerChannel.epsilon,
        stash_type=stash_type,
    )

    @require("x is not double, unless the statistics are too")
    def keeps_precision(self) -> bool:
        return self.x.dtype != "float64" or self.stash_type == TensorProto.DOUBLE

    def replacement(self) -> Expr:
        return self.scaled_and_shifted(narrowed(self.in_groups(widened(self.x), self.groups), self.x))


class LowerOrtGroupNorm(_PerChannel):
    """ONNX Runtime's own GroupNorm usually has the channels last, and may end in a SiLU."""

    name = "lower_groupnorm_ort"
    title = "Spell out ONNX Runtime's GroupNorm"

    x = Tensor(example=(2, 3, 3, 4))
    groups, has_silu = Scalar(example=2), Scalar(example=1)
    channels_last = Scalar(default=1, example=1)
    pattern = microsoft.GroupNorm(
        x,
        _PerChannel.scale,
        _PerChannel.bias,
        groups=groups,
        epsilon=_PerChannel.epsilon,
        activation=has_silu,
        channels_last=channels_last,
    )

    def replacement(self) -> Expr:
        x = op.Transpose(widened(self.x), perm=[0, 3, 1, 2]) if self.channels_last else widened(self.x)
        scale, bias = (op.Reshape(widened(weights), [-1, 1, 1]) for weights in (self.scale, self.bias))
        y = self.in_groups(x, self.groups) * scale + bias
        result = narrowed(y * op.Sigmoid(y) if self.has_silu else y, self.x)
        return op.Transpose(result, perm=[0, 2, 3, 1]) if self.channels_last else result
