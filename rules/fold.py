"""Steps that a convolution or a matrix product can take over at no cost, mostly by a change to its weights."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from explorer import (
    Const,
    Expr,
    Footing,
    Ints,
    Operand,
    Rule,
    Scalar,
    Tensor,
    computed,
    op,
    require,
    surely,
    unshared,
)
from explorer.rules.cleanup import SMALL, is_affordable

Array = NDArray[Any]
_MILD = 1e6  # Up to this factor, only a weight at the very end of float's range could leave it.


def by_channel(weight: Array, groups: int, is_transposed: bool) -> Array:
    """A view of a weight as [groups, outputs / groups, inputs / groups, window].

    A Conv's weight is [outputs, inputs / groups, ...], and a ConvTranspose's [inputs, outputs / groups, ...].
    """
    grouped = weight.reshape(groups, weight.shape[0] // groups, weight.shape[1], -1)
    return grouped.swapaxes(1, 2) if is_transposed else grouped


def can_scale(weight: Array, factor: Array, groups: int, is_transposed: bool) -> bool:
    """Whether each output channel stays finite and precise. Its errors count in proportion to its largest weight."""
    channels = by_channel(weight, groups, is_transposed)
    limits = ml_dtypes.finfo(weight.dtype)  # type: ignore[no-untyped-call]
    with np.errstate(all="ignore"):
        peaks = np.maximum(channels.max((2, 3)), -channels.min((2, 3))).ravel().astype(float)
        new_peaks = peaks * np.abs(factor.astype(np.promote_types(weight.dtype, np.float32)))
        # Training leaves channels that are as nothing beside the others, and those have no precision to lose.
        is_dead = peaks <= float(limits.eps) ** 2 * peaks.max()
        is_precise = is_dead | (factor == 0) | (factor == 1) | (new_peaks >= float(limits.tiny) / 2)
        return bool(np.isfinite(new_peaks.astype(weight.dtype)).all() and is_precise.all())


def scaled(weight: Array, factor: Array, groups: int, is_transposed: bool) -> Array:
    """The weight with each output channel times its factor."""
    if not can_scale(weight, factor, groups, is_transposed):
        raise OverflowError(f"folding takes it beyond the range of {weight.dtype}")
    result = weight.astype(np.promote_types(weight.dtype, np.float32), order="C")
    by_channel(result, groups, is_transposed)[...] *= factor.astype(result.dtype).reshape(groups, -1, 1, 1)
    return result


def can_fold(weight: Operand, factor: Array, new_bias: Array, groups: int, is_transposed: bool) -> bool:
    """Whether the scaled weight and the new bias stay within their type. An empty weight has faded away already."""
    if 0 in weight.shape:
        return False
    with np.errstate(all="ignore"):
        if not np.isfinite(new_bias.astype(weight.dtype)).all():
            return False
    if (factor == 1).all():
        return True
    is_mild = ((np.abs(factor) >= 1 / _MILD) & (np.abs(factor) <= _MILD)).all()
    if is_mild and weight.dtype != "float16" and math.prod(weight.shape) > SMALL:
        return True  # A large weight is not read for so remote a risk. `scaled` checks it in the end.
    return can_scale(weight.array, factor, groups, is_transposed)


class _Fold(Rule):
    family = "fold"
    trusts = Footing.DECLARED
    opset = 7  # Broadcasting and BatchNormalization had other rules before.


class _IntoConv(_Fold):
    """conv(x) * factor + offset, with one factor and one offset for each channel."""

    x = Tensor(example=(1, 2, 4, 4))
    weight = Const(example=(2, 2, 3, 3))
    bias = Const(default=None, example=(2,))
    groups = Scalar(example=1)
    conv = unshared((op.Conv | op.ConvTranspose)(x, weight, bias, ..., group=groups))

    def factor_and_offset(self) -> tuple[Array, Array] | None:
        """As doubles. None if the constants are not one for each channel."""
        raise NotImplementedError

    @property
    def is_transposed(self) -> bool:
        return self.conv.op == "ConvTranspose"

    @property
    def channels(self) -> int:
        return int(self.weight.shape[1] * self.groups if self.is_transposed else self.weight.shape[0])

    def new_bias(self, factor: Array, offset: Array) -> Array:
        bias: Array = offset if self.bias is None else self.bias.array.astype(float) * factor + offset
        return bias

    @require("the constants hold one number for each channel", defining=True)
    def is_per_channel(self) -> bool:
        return self.factor_and_offset() is not None

    @require("the new weight and bias are finite, and no channel's weights fade away")
    def stays_in_range(self) -> bool:
        if (step := self.factor_and_offset()) is None:
            return True
        return can_fold(self.weight, step[0], self.new_bias(*step), int(self.groups), self.is_transposed)

    def replacement(self) -> Expr:
        step = self.factor_and_offset()
        assert step is not None
        factor, offset = step
        changes: dict[str, object] = {}
        if self.pattern.op != "Add":
            changes["W"] = computed(scaled, self.weight, factor, int(self.groups), self.is_transposed)
        if self.pattern.op != "Mul" or self.bias is not None:
            changes["B"] = self.new_bias(factor, offset).astype(self.weight.dtype)
        return self.conv.replace(**changes)


class _ScalesWeight(_Fold):
    weight: Const

    @require(
        f"the weight has at most {SMALL:,} elements, or its new copy makes the model no larger",
        remedy="Something else reads this weight too, or it is stored in a smaller type.",
    )
    def makes_no_copy(self) -> bool:
        return is_affordable(self.weight, self.weight)


class FoldBatchNorm(_ScalesWeight, _IntoConv):
    """A BatchNormalization scales and shifts each channel, which the convolution's weight and bias can do."""

    title = "Fold a BatchNormalization into a convolution"

    scale, shift, mean, variance = (Const(example=(2,)) for _ in range(4))
    epsilon, momentum = Scalar(example=1e-5), Scalar(example=0.9)
    # One that trains has more outputs.
    (pattern,) = op.BatchNormalization(
        _IntoConv.conv, scale, shift, mean, variance, epsilon=epsilon, momentum=momentum
    ).outputs(1)

    def factor_and_offset(self) -> tuple[Array, Array] | None:
        constants = (self.scale, self.shift, self.mean, self.variance)
        if any(constant.shape != (self.channels,) for constant in constants):
            return None
        scale, shift, mean, variance = (constant.array.astype(float) for constant in constants)
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + self.epsilon)
            return factor, shift - mean * factor


class _OneConstant(_IntoConv):
    constant = Const(example=(2, 1, 1))

    def per_channel(self) -> Array | None:
        if not self.constant.shape.fits_in((1, self.channels, *[1] * (self.weight.rank - 2))):
            return None
        return np.broadcast_to(self.constant.array.astype(float).ravel(), self.channels)


class FoldConvMul(_ScalesWeight, _OneConstant):
    """Multiplying each channel of a convolution's result is multiplying its weight and bias."""

    title = "Fold a Mul into a convolution"
    pattern = _IntoConv.conv * _OneConstant.constant

    def factor_and_offset(self) -> tuple[Array, Array] | None:
        factor = self.per_channel()
        return None if factor is None else (factor, np.zeros(self.channels))


class FoldConvAdd(_OneConstant):
    """Adding a number to each channel of a convolution's result is what its bias does."""

    title = "Fold an Add into a convolution"
    yields_to = ("hardswish", "hardsigmoid")
    pattern = _IntoConv.conv + _OneConstant.constant

    def factor_and_offset(self) -> tuple[Array, Array] | None:
        offset = self.per_channel()
        return None if offset is None else (np.ones(self.channels), offset)


class FoldPad(_Fold):
    """A Conv can pad its input with zeros by itself."""

    title = "Fold a Pad into a Conv"

    x = Tensor(example=(1, 2, 4, 4))
    weight = Tensor(example=np.linspace(-1, 1, 36, dtype=np.float32).reshape(2, 2, 3, 3))
    bias = Tensor(default=None, example=np.ones(2, np.float32))
    pads = Ints(example=[0, 0, 1, 1, 0, 0, 1, 1])
    filler = Scalar(default=0, example=0.0)
    own_pads = Ints(default=(), example=[0, 0, 0, 0])
    auto_pad = Scalar(example="NOTSET")
    padded = unshared(op.Pad(x, pads, filler))
    pattern = op.Conv(padded, weight, bias, ..., pads=own_pads, auto_pad=auto_pad)

    def starts_and_ends(self) -> Array:
        return np.reshape(self.pads, (2, -1))

    @require("the padding is zeros", defining=True)
    def pads_with_zeros(self) -> bool:
        return bool(self.filler == 0)

    @require("the Pad only adds, and not to the batch or the channels", defining=True)
    def pads_the_image(self) -> bool:
        return min(self.pads) >= 0 and not self.starts_and_ends()[:, :2].any()

    @require("the weight is constant and finite, since runtimes skip a Conv's own padding")
    def has_finite_weight(self) -> bool:
        return self.weight.is_constant and bool(np.isfinite(self.weight.array).all())

    @require("the Conv does not choose its own padding")
    def has_explicit_pads(self) -> bool:
        return self.auto_pad == "NOTSET" or (self.auto_pad == "VALID" and not any(self.own_pads))

    def replacement(self) -> Expr:
        pads = self.starts_and_ends()[:, 2:].ravel() + (self.own_pads or 0)
        return self.pattern.replace(X=self.x, pads=pads, auto_pad=None)


class FoldGemm(_Fold):
    """On matrices, x @ weight + bias is a Gemm."""

    title = "Fuse MatMul and Add into Gemm"

    trusts = Footing.PROVED

    x = Tensor(example=(3, 4))
    weight, bias = Const(example=(4, 2)), Const(example=(2,))
    pattern = unshared(x @ weight) + bias

    @require("x and the weight are certain to be matrices", defining=True)
    def has_matrices(self) -> bool:
        return surely(lambda: self.x.rank == self.weight.rank == 2)

    @require("the bias is one row or one number", defining=True)
    def has_row_bias(self) -> bool:
        return self.bias.shape.fits_in((1, *self.weight.shape[-1:]))

    def replacement(self) -> Expr:
        return op.Gemm(self.x, self.weight, self.bias)


class FoldLinearMul(_ScalesWeight):
    """Multiplying each column of x @ weight + bias is multiplying that column of the weight and of the bias."""

    title = "Fold a Mul into a linear layer"
    trusts = Footing.PROVED

    x = Tensor(example=(1, 3, 4))
    weight, bias, row = Const(example=(4, 2)), Const(default=None, example=(2,)), Const(example=(2,))
    flip = Scalar(default=0, example=0)
    product = unshared(x @ weight)
    layer = unshared((product + bias) | op.Gemm(x, weight, bias, ..., transB=flip)) | product
    pattern = layer * row

    @require(
        "the weight is a matrix of floats, and the factor has one number for each of its columns",
        defining=True,
    )
    def is_per_column(self) -> bool:
        if self.weight.rank != 2 or 0 in self.weight.shape or "float" not in self.weight.dtype.name:
            return False
        columns = self.weight.shape[0 if self.is_flipped else 1]
        return columns > 1 and self.row.shape[-1:] == (columns,) and math.prod(self.row.shape) == columns

    @require("the factor adds no axis, and the bias is one row or one number, since any other would grow")
    def keeps_the_shape(self) -> bool:
        if self.has_bias and math.prod(self.bias.shape[:-1]) != 1:
            return False
        return self.row.rank <= 1 or self.row.rank <= self.layer.rank

    @require("the new weight and bias are finite, and no column's weights fade away")
    def stays_in_range(self) -> bool:
        return not self.is_per_column() or can_fold(
            self.weight, self.factor, self.new_bias, 1, not self.is_flipped
        )

    @property
    def is_flipped(self) -> bool:
        return self.layer.op == "Gemm" and bool(self.flip)

    @property
    def has_bias(self) -> bool:
        return self.layer.op != "MatMul" and self.bias is not None

    @property
    def factor(self) -> Array:
        return self.row.array.astype(float).ravel()

    @property
    def new_bias(self) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.factor * (self.bias.array.astype(float) if self.has_bias else 0))

    def replacement(self) -> Expr:
        # A weight of [inputs, outputs] is laid out as a ConvTranspose's.
        weight = computed(scaled, self.weight, self.factor, 1, not self.is_flipped)
        bias = self.new_bias.astype(self.weight.dtype) if self.has_bias else None
        if self.layer.op == "Gemm":
            return self.layer.replace(B=weight, C=bias)
        return op.MatMul(self.x, weight) if bias is None else op.MatMul(self.x, weight) + bias
