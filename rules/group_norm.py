"""GroupNorm, which exporters write as an InstanceNormalization between two Reshapes."""

import numpy as np
from onnx import TensorProto

from explorer import Const, Expr, Operand, Scalar, Tensor, op, require
from explorer.rules.normalization import _Centring, is_one_number

microsoft = op["com.microsoft"]
TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def flat(weights: Operand, x: Operand, dtype: np.dtype[np.generic]) -> object:
    """One weight per channel of x as a 1-D tensor; the model's own where it only unsqueezed one."""
    is_for_all = is_one_number(weights) and x.shape[1] != 1
    if weights.is_constant:
        vector, stored = weights.array.ravel().astype(dtype), weights.stored
        if is_for_all:
            return vector.repeat(x.shape[1:2].sizes)
        return stored if stored.dtype == dtype and np.array_equal(stored.array, vector) else vector
    reshaped: Expr = weights if weights.rank == 1 else op.Reshape(weights, [-1])
    if is_for_all:
        reshaped = op.Expand(reshaped, x.shape[1:2].sizes)
    return reshaped if weights.dtype == dtype else op.Cast(reshaped, to=TensorProto.FLOAT)


class _Grouped(_Centring):
    family = "groupnorm"

    x = Tensor(example=(2, 4, 3, 3))
    grouping = Tensor(example=np.array([0, 2, -1]))
    ones = Const(example=np.ones(2, np.float32))
    zeros = Const(example=np.zeros(2, np.float32))
    ones_size, zeros_size = Tensor(), Tensor()
    size = Tensor()
    weight = Tensor(example=np.array([0.5, 1, 1.5, 2], np.float32).reshape(4, 1, 1))
    bias = Tensor(example=np.array([-1, 0, 1, 2], np.float32).reshape(4, 1, 1))

    grouped = op.Reshape(x, grouping, ...)
    measured = op.Shape(x)
    inner_scale = ones | op.Expand(ones, ones_size)  # PyTorch's dynamo exporter expands one number.
    inner_bias = zeros | op.Expand(zeros, zeros_size)
    normalized = op.InstanceNormalization(grouped, inner_scale, inner_bias, epsilon=_Centring.epsilon)
    restored = op.Reshape(normalized, measured | size, ...)
    affine = restored * weight + bias

    @property
    def groups(self) -> int:
        return self.inner_scale.shape.sizes[0]

    def per_channel(self, weights: Operand) -> bool:
        if is_one_number(weights):
            return weights.rank <= self.x.rank
        channel_first = (*self.x.shape[1:2], *[1] * (self.x.rank - 2))
        return weights.shape == (channel_first if weights.rank < self.x.rank else (1, *channel_first))

    @require("the inner scale is all ones and the inner bias all zeros", when=affine)
    def inner_is_plain(self) -> bool:
        return bool((self.ones.array == 1).all() and (self.zeros.array == 0).all())

    @require("no group spans two samples of the batch", when=affine)
    def keeps_batch(self) -> bool:
        return self.grouped.shape[:1] == self.x.shape[:1]

    @require("each group holds whole channels", when=affine)
    def whole_channels(self) -> bool:
        return self.x.rank >= 3 and self.groups > 0 and self.x.shape[1] % self.groups == 0

    @require("the second Reshape restores the shape of x", when=affine)
    def restores_shape(self) -> bool:
        """A size of 0 in its target copies one of the groups' sizes. With three axes, that is a 0 too."""
        copies_no_other = self.grouped.rank == 3 or all(size > 0 for size in self.x.shape[2:].sizes)
        return copies_no_other and (self.spelled(_Grouped.measured) or self.restored.shape == self.x.shape)

    @require("there is one weight per channel, or one for all", when=affine)
    def weight_per_channel(self) -> bool:
        return self.per_channel(self.weight)

    @require("there is one bias per channel, or one for all", when=affine)
    def bias_per_channel(self) -> bool:
        return self.per_channel(self.bias)


class GroupNorm(_Grouped):
    """Normalising groups of channels, then scaling and shifting each channel, is one operator.

    ONNX defines the variance here as the mean of the squares less the square of the mean. In float that fails
    when the mean is far larger than the spread, so the new node keeps its statistics in double.
    """

    name = "groupnorm"
    title = "Fuse GroupNorm"
    opset = 21  # Opset 18 has the operator too, but deprecated, and with one weight per group.
    caveat = "ONNX Runtime has no kernel for GroupNormalization and expands it again, which is slower than the pattern."

    pattern = _Grouped.affine

    @require("the batch cannot be empty, or the pattern's Reshape refuses that as the fused operator does")
    def has_samples(self) -> bool:
        return (self.grouping.is_constant and -1 in self.grouping.array) or bool(self.x.shape[0] > 0)

    def replacement(self) -> Expr:
        dtype = self.x.dtype
        return op.GroupNormalization(
            self.x,
            flat(self.weight, self.x, dtype),
            flat(self.bias, self.x, dtype),
            num_groups=self.groups,
            epsilon=self.epsilon,
            stash_type=TensorProto.DOUBLE,
        )


class _Contrib(_Grouped):
    opt_in = True
    caveat = "com.microsoft.GroupNorm does not run on ONNX Runtime's CPU provider."

    @require("x is a float or float16 image of rank 4", when=_Grouped.x)
    def is_image(self) -> bool:
        return self.x.dtype in ("float32", "float16") and self.x.rank == 4

    def fused(self, groups: int, activation: int) -> Expr:
        gamma, beta = (flat(each, self.x, np.dtype(np.float32)) for each in (self.weight, self.bias))
        norm = microsoft.GroupNorm(
            op.Transpose(self.x, perm=TO_NHWC),
            gamma,
            beta,
            groups=groups,
            epsilon=float(self.epsilon),
            activation=activation,
            channels_last=1,
        )
        return op.Transpose(norm, perm=TO_NCHW)


class GroupNormSilu(_Contrib):
    """ONNX Runtime's own GroupNorm can also apply the SiLU, y * sigmoid(y), that follows it in a UNet."""

    name = "groupnorm_silu"
    title = "Fuse GroupNorm and SiLU for ONNX Runtime"

    nhwc = Tensor()
    num_groups, stash_type = Scalar(), Scalar()
    standard = op.GroupNormalization(
        _Grouped.x,
        _Grouped.weight,
        _Grouped.bias,
        num_groups=num_groups,
        epsilon=_Grouped.epsilon,
        stash_type=stash_type,
    )
    contrib = microsoft.GroupNorm(nhwc, ..., activation=0)
    transposed = op.Transpose(contrib, perm=TO_NCHW)
    y = _Grouped.affine | standard | transposed | contrib
    pattern = y * op.Sigmoid(y)

    def replacement(self) -> Expr:
        if self.spelled(GroupNormSilu.contrib):
            norm = self.contrib.replace(activation=1)
            return op.Transpose(norm, perm=TO_NCHW) if self.spelled(GroupNormSilu.transposed) else norm
        return self.fused(self.num_groups if self.spelled(GroupNormSilu.standard) else self.groups, 1)


class GroupNormOrt(_Contrib):
    """ONNX Runtime has a GroupNorm of its own for GPUs, which wants the channels last."""

    name = "groupnorm_ort"
    title = "Fuse GroupNorm for ONNX Runtime"

    pattern = _Grouped.affine

    def replacement(self) -> Expr:
        return self.fused(self.groups, 0)
