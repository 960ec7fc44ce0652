"""ONNX Runtime's fused activations and products as standard operators, for a target that lacks them."""

from math import isfinite, pi, sqrt

import numpy as np

from explorer import Const, Expr, Ints, Operand, Scalar, Tensor, op, require
from explorer.rules.lowering import _WayOut, is_narrow, microsoft
from explorer.rules.normalization import EXAMPLE_SCALE

# What may end a FusedConv or a FusedGemm, with the names of its parameters.
ACTIVATIONS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "HardSwish": (),
    "Elu": ("alpha",),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


class _Biased(_WayOut):
    bias = Tensor(default=None, example=EXAMPLE_SCALE)

    def biased(self) -> Expr:
        return self.x if self.bias is None else self.x + self.bias


class LowerBiasGelu(_Biased):
    """ONNX Runtime's Gelu is x * (1 + erf(x / sqrt 2)) / 2. Its BiasGelu first adds a bias."""

    title = "Spell out ONNX Runtime's Gelu"

    pattern = (microsoft.BiasGelu | microsoft.Gelu)(_WayOut.x, _Biased.bias)

    def replacement(self) -> Expr:
        x = self.biased()
        return x * 0.5 * (1 + op.Erf(x / sqrt(2)))


class LowerFastGelu(_Biased):
    """ONNX Runtime's FastGelu may add a bias, and is then Gelu in its tanh form."""

    title = "Spell out FastGelu"

    pattern = microsoft.FastGelu(_WayOut.x, _Biased.bias)

    @require("x is not double, since ONNX Runtime has these constants with six digits only")
    def is_not_double(self) -> bool:
        return self.x.dtype != "float64"

    def replacement(self) -> Expr:
        x = self.biased()
        return x * 0.5 * (1 + op.Tanh(sqrt(2 / pi) * x * (1 + 0.044715 * (x * x))))


def is_ordinary(number: float, x: Operand) -> bool:
    """Whether a float attribute is finite, and keeps its size as a constant of x's type."""
    if not isfinite(number):
        return False
    return x.dtype != "float16" or number == 0 or 2**-14 <= abs(number) <= 2**15


class LowerQuickGelu(_WayOut):
    """ONNX Runtime's QuickGelu is x * sigmoid(alpha * x)."""

    title = "Spell out QuickGelu"

    alpha = Scalar(default=np.float32(1.702), example=1.702)
    pattern = microsoft.QuickGelu(_WayOut.x, alpha=alpha)

    @require("alpha is finite, and x's type can hold it")
    def alpha_fits(self) -> bool:
        return is_ordinary(self.alpha, self.x)

    def replacement(self) -> Expr:
        return self.x * op.Sigmoid(self.x if self.alpha == 1 else float(self.alpha) * self.x)


class _Activated(_WayOut):
    activation = Scalar(default="", example="LeakyRelu")

    @require("the activation is a standard operator")
    def is_standard(self) -> bool:
        return not self.activation or self.activation in ACTIVATIONS

    def activated(self, x: Expr, parameters: dict[str, float]) -> Expr:
        if self.activation == "HardSwish":  # That operator needs opset 14.
            return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)
        return getattr(op, self.activation)(x, **parameters) if self.activation else x


class LowerFusedConv(_Activated):
    """ONNX Runtime's FusedConv is a Conv, perhaps the Add of a further input, and an activation."""

    title = "Spell out FusedConv"

    x = Tensor(example=(1, 2, 5, 5))
    weight = Tensor(example=np.linspace(-1, 1, 72, dtype=np.float32).reshape(4, 2, 3, 3))
    bias, addend = Tensor(default=None, example=EXAMPLE_SCALE), Tensor(default=None, example=(1, 4, 3, 3))
    parameters = Const(default=None, example=np.array([0.1], np.float32))
    auto_pad, group = Scalar(default=None, example="NOTSET"), Scalar(default=None, example=1)
    kernel_shape, pads = Ints(default=None, example=[3, 3]), Ints(default=None, example=[0, 0, 0, 0])
    strides, dilations = Ints(default=None, example=[1, 1]), Ints(default=None, example=[1, 1])
    pattern = microsoft.FusedConv(
        x,
        weight,
        bias,
        addend,
        activation=_Activated.activation,
        activation_params=parameters,
        auto_pad=auto_pad,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
        dilations=dilations,
    )

    def replacement(self) -> Expr:
        conv = op.Conv(
            self.x,
            self.weight,
            self.bias,
            auto_pad=self.auto_pad,
            group=self.group,
            kernel_shape=self.kernel_shape,
            pads=self.pads,
            strides=self.strides,
            dilations=self.dilations,
        )
        numbers = [] if self.parameters is None else self.parameters.array.ravel().tolist()
        parameters = dict(zip(ACTIVATIONS.get(self.activation, ()), numbers, strict=False))
        return self.activated(conv if self.addend is None else conv + self.addend, parameters)


class LowerFusedGemm(_Activated):
    """ONNX Runtime's FusedGemm is a Gemm and an activation."""

    title = "Spell out FusedGemm"

    x = Tensor(example=(2, 3))
    weight = Tensor(example=np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4))
    bias = Tensor(default=None, example=EXAMPLE_SCALE)
    alpha, beta = Scalar(default=None, example=1.0), Scalar(default=None, example=1.0)
    transposes_x, transposes_weight = Scalar(default=None, example=0), Scalar(default=None, example=0)
    activation_alpha = Scalar(default=None, example=0.1)
    activation_beta, activation_gamma = Scalar(default=None), Scalar(default=None)
    pattern = microsoft.FusedGemm(
        x,
        weight,
        bias,
        alpha=alpha,
        beta=beta,
        transA=transposes_x,
        transB=transposes_weight,
        activation=_Activated.activation,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activation_gamma=activation_gamma,
    )

    def replacement(self) -> Expr:
        product = op.Gemm(
            self.x,
            self.weight,
            self.bias,
            alpha=self.alpha,
            beta=self.beta,
            transA=self.transposes_x,
            transB=self.transposes_weight,
        )
        given = {"alpha": self.activation_alpha, "beta": self.activation_beta, "gamma": self.activation_gamma}
        return self.activated(product, {name: given[name] for name in ACTIVATIONS.get(self.activation, ())})


def arranged(x: Operand, swaps_last_two: bool, has_rows_first: bool) -> Expr:
    """An operand of a FusedMatMul as MatMul takes it. A vector is never transposed."""
    if not (swaps_last_two or has_rows_first) or x.rank < 2:
        return x
    *batch, rows, columns = range(x.rank)
    if has_rows_first:
        rows, *batch, columns = range(x.rank)
    return op.Transpose(x, perm=[*batch, columns, rows] if swaps_last_two else [*batch, rows, columns])


class LowerFusedMatMul(_WayOut):
    """ONNX Runtime's FusedMatMul is a MatMul that may transpose either operand, and scale the product."""

    name = "lower_fused_matmul"
    title = "Spell out FusedMatMul"

    y = Tensor(example=(2, 5, 4))
    alpha = Scalar(default=1.0, example=0.5)
    swaps_x, swaps_y = Scalar(default=0, example=0), Scalar(default=0, example=1)
    x_has_rows_first, y_has_rows_first = Scalar(default=0, example=0), Scalar(default=0, example=0)
    pattern = microsoft.FusedMatMul(
        _WayOut.x,
        y,
        alpha=alpha,
        transA=swaps_x,
        transB=swaps_y,
        transBatchA=x_has_rows_first,
        transBatchB=y_has_rows_first,
    )

    @require("alpha is finite, and x's type can hold it")
    def alpha_fits(self) -> bool:
        return is_ordinary(self.alpha, self.x)

    def replacement(self) -> Expr:
        x = arranged(self.x, self.swaps_x, self.x_has_rows_first)
        y = arranged(self.y, self.swaps_y, self.y_has_rows_first)
        alpha = float(self.alpha)
        if alpha == 1:
            return x @ y
        # In float16 the product may overflow unless it is made smaller first.
        return (x * alpha) @ y if is_narrow(self.x) and abs(alpha) < 1 else (x @ y) * alpha
