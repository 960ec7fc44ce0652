"""Biases that are all zeros, which exporters write out although the input is optional."""

import numpy as np

from explorer import Const, Expr, Rule, Scalar, Tensor, op, require


class _ZeroBias(Rule):
    family = "zero_bias"

    x = Tensor(example=(1, 2, 4, 4))
    weight = Tensor(example=np.linspace(-1, 1, 36, dtype=np.float32).reshape(2, 2, 3, 3))
    bias = Const(example=np.zeros(2, np.float32))

    @require(
        "the bias is all zeros", remedy="This bias changes the result, so it has to stay.", defining=True
    )
    def is_zero(self) -> bool:
        return not self.bias.array.any()

    def replacement(self) -> Expr:
        return self.pattern.replace(B=None)


class ZeroBiasConv(_ZeroBias):
    """Adding zeros changes nothing, so a Conv can do without such a bias."""

    title = "Drop a Conv's zero bias"
    pattern = op.Conv(_ZeroBias.x, _ZeroBias.weight, _ZeroBias.bias, ...)


class ZeroBiasConvTranspose(_ZeroBias):
    """Adding zeros changes nothing, so a ConvTranspose can do without such a bias."""

    title = "Drop a ConvTranspose's zero bias"
    pattern = op.ConvTranspose(_ZeroBias.x, _ZeroBias.weight, _ZeroBias.bias, ...)


class ZeroBiasQLinearConv(_ZeroBias):
    """A quantised convolution's bias is its ninth input. The zeros before it are zero points, and stay."""

    name = "zero_bias_qlinear_conv"
    title = "Drop a QLinearConv's zero bias"

    x = Tensor(example=np.arange(32, dtype=np.uint8).reshape(1, 2, 4, 4))
    weight = Tensor(example=np.arange(4, dtype=np.uint8).reshape(2, 2, 1, 1))
    bias = Const(example=np.zeros(2, np.int32))
    x_scale, w_scale, y_scale = (Tensor(example=np.array(0.1, np.float32)) for _ in range(3))
    x_zero, w_zero, y_zero = (Tensor(example=np.array(0, np.uint8)) for _ in range(3))
    pattern = op.QLinearConv(x, x_scale, x_zero, weight, w_scale, w_zero, y_scale, y_zero, bias, ...)


class ZeroBiasGemm(_ZeroBias):
    """Gemm computes alpha * A @ B + beta * C, and needs no C that is all zeros."""

    title = "Drop a Gemm's zero bias"
    opset = 11  # C is optional from here on.

    x = Tensor(example=(3, 4))
    weight = Tensor(example=np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2))
    beta = Scalar(example=1.0)
    pattern = op.Gemm(x, weight, _ZeroBias.bias, ..., beta=beta)

    @require("beta is finite, since infinity times zero is NaN")
    def beta_is_finite(self) -> bool:
        return bool(np.isfinite(self.beta))

    def replacement(self) -> Expr:
        return self.pattern.replace(C=None)
