"""LayerNormalization, which exporters spell out in up to nine operators before opset 17."""

import numpy as np
from onnx import TensorProto

from explorer import (
    Axes,
    Const,
    Expr,
    Ints,
    Rule,
    Scalar,
    Tensor,
    mean,
    op,
    product_of,
    require,
    rsqrt,
    see_through,
    square,
)
from explorer.rules.normalization import EXAMPLE_SCALE, _AlongLastAxes, _Centring, fits, stretched

EXAMPLE_BIAS = np.array([-1, 0, 1, 2], np.float32)
ALL_BUT_CHANNELS = [0, 2, 3]


class _Normalization(_Centring, _AlongLastAxes):
    family = "layernorm"
    opset = 17

    x, axes, epsilon = _AlongLastAxes.x, _AlongLastAxes.axes, _AlongLastAxes.epsilon
    variance_axes = Axes()

    centre = mean(x, axes)
    deviation = x - centre
    # Flax takes the mean of the squares less the square of the mean, which rounding can make negative.
    excess = mean(square(x), variance_axes) - square(centre)
    variance = mean(square(deviation), variance_axes) | op.Max(0, excess)
    inverse_std = rsqrt(variance + epsilon)
    normalized = see_through(product_of(deviation, inverse_std))

    @require("the mean and the variance reduce the same axes")
    def same_axes(self) -> bool:
        return self.axes == self.variance_axes

    @require("x is float or double, since Flax's variance loses its digits in 16 bits", when=excess)
    def has_wide_type(self) -> bool:
        return self.x.dtype in ("float32", "float64")


class LayerNorm(_Normalization):
    """Subtracting the mean, dividing by the standard deviation and scaling is one operator.

    ONNX lets the fused operator keep its statistics in float whatever the type of x, though ONNX Runtime keeps
    those of doubles in double. Where several scales share one normalisation, each is a match of its own, and the
    shared nodes go with the last. A scale or a bias that broadcasts is stretched to the normalised shape. One that
    varies from row to row cannot be, so only the target onnxruntime takes it. Under any other, the rule without a
    scale takes the site.
    """

    name = "layernorm"
    title = "Fuse LayerNorm"

    x, centre, deviation = _Normalization.x, _Normalization.centre, _Normalization.deviation
    inverse_std = _Normalization.inverse_std
    scale, bias = Tensor(example=EXAMPLE_SCALE), Tensor()

    gain = product_of(scale, inverse_std)
    scaled_first = deviation * gain | product_of(deviation * scale, inverse_std)
    multiplied_out = x * gain + (bias - centre * gain | bias + -centre * gain)  # As TensorFlow writes it.
    pattern = see_through(_Normalization.normalized * scale | scaled_first | multiplied_out)

    @require("scale does not enlarge x")
    def scale_fits(self) -> bool:
        return fits(self.scale, self.x)

    @require("bias does not enlarge x", when=bias)
    def bias_fits(self) -> bool:
        return fits(self.bias, self.x)

    def replacement(self) -> Expr:
        scale = (self.as_gain if self.spelled(LayerNorm.gain) else self.in_normalized_shape)(self.scale)
        bias = self.in_normalized_shape(self.bias) if self.spelled(LayerNorm.bias) else None
        return op.LayerNormalization(self.x, scale, bias, axis=self.axes[0], epsilon=self.epsilon)


class LayerNormUnscaled(_Normalization):
    """A normalisation with no scale is a LayerNormalization whose scale is all ones."""

    name = "layernorm_unscaled"
    title = "Fuse LayerNorm without a scale"
    yields_to = ("layernorm",)

    pattern = _Normalization.normalized

    def replacement(self) -> Expr:
        return op.LayerNormalization(self.x, self.ones(), axis=self.axes[0], epsilon=self.epsilon)


class LayerNormBias(Rule):
    """LayerNormalization can add the bias itself, which saves a pass over its result."""

    name = "layernorm_bias"
    family = "layernorm"
    title = "Fold a bias into LayerNorm"
    opset = 17

    x = Tensor()
    scale = Tensor(example=EXAMPLE_SCALE)
    bias = Tensor(example=EXAMPLE_BIAS)
    norm = op.LayerNormalization(x, scale, None, ...)
    pattern = norm + bias

    @require("bias does not enlarge x")
    def bias_fits(self) -> bool:
        return fits(self.bias, self.x)

    def replacement(self) -> Expr:
        return self.norm.replace(B=stretched(self.bias, self.scale, self.scale.rank))


class LayerNormFromBatchNorm(_Centring):
    """Keras 2 makes each row a channel, and normalises it by a BatchNormalization that is given its statistics."""

    name = "layernorm_from_batchnorm"
    family = "layernorm"
    title = "Fuse LayerNorm as Keras 2 writes it"
    opset = 17

    x = Tensor(example=(2, 4))
    scale = Tensor(example=EXAMPLE_SCALE)
    layout = Ints(example=[1, -1, 4, 1])
    ones, zeros = Const(example=np.ones(2, np.float32)), Const(example=np.zeros(2, np.float32))
    ones_size, zeros_size, size = Tensor(), Tensor(), Tensor()
    count, count_type, epsilon = Scalar(example=4.0), Scalar(), _Centring.epsilon

    rows = op.Reshape(x, layout)
    centre = op.ReduceMean(rows, axes=ALL_BUT_CHANNELS)
    row_sizes = op.Gather(op.Shape(rows), ALL_BUT_CHANNELS)
    counted = op.Cast(op.ReduceProd(row_sizes, axes=[0], keepdims=0), to=count_type)
    variance = op.ReduceSumSquare(rows - centre, axes=ALL_BUT_CHANNELS, keepdims=0) / (count | counted)
    normalized = op.BatchNormalization(
        rows,
        ones | op.Expand(ones, ones_size),
        zeros | op.Expand(zeros, zeros_size),
        op.Squeeze(centre, axes=ALL_BUT_CHANNELS),
        variance,
        epsilon=epsilon,
    )
    measured = op.Shape(x)
    as_int32 = op.Cast(op.Cast(measured, to=TensorProto.INT32), to=TensorProto.INT64)
    restored = op.Reshape(normalized, measured | as_int32 | size)
    pattern = see_through(restored * scale)

    @require("each channel holds one run of the last axis of x")
    def channels_are_rows(self) -> bool:
        return self.layout[:1] + self.layout[2:] == (1, self.x.shape[-1], 1)

    @require("the sum of squares is divided by the length of a row", when=count)
    def divides_by_length(self) -> bool:
        return bool(self.x.shape[-1] == float(self.count))

    @require("the BatchNormalization's own scale is all ones and its bias all zeros")
    def inner_is_plain(self) -> bool:
        return bool((self.ones.array == 1).all() and (self.zeros.array == 0).all())

    @require("the last Reshape restores the shape of x", when=size)
    def restores_shape(self) -> bool:
        return self.restored.shape == self.x.shape

    @require("scale is a vector as long as a row")
    def scale_fits(self) -> bool:
        return self.scale.shape == self.x.shape[-1:]

    def replacement(self) -> Expr:
        return op.LayerNormalization(self.x, self.scale, epsilon=self.epsilon)
