"""Operators of ONNX Runtime's own domain, in the forms that its CPU kernels run."""

from explorer import (
    Axes,
    Const,
    Expr,
    Footing,
    Operand,
    Rule,
    Scalar,
    Tensor,
    op,
    require,
    see_through,
    unshared,
)
from explorer.rules.normalization import EXAMPLE_SCALE, _Centring, _WithEpsilon

microsoft = op["com.microsoft"]


def is_one_per_column(weights: Operand, x: Operand) -> bool:
    """The kernels broadcast nothing along the last axis."""
    return weights.rank == 1 and weights.shape == x.shape[-1:]


class _Contrib(Rule):
    family = "onnxruntime"
    trusts = Footing.DECLARED
    caveat = "Only ONNX Runtime knows the operators of com.microsoft."

    x = Tensor()


class _SkipNorm(_Contrib, _WithEpsilon):
    skip = Tensor()
    scale = Tensor(example=EXAMPLE_SCALE)
    axis = Axes(example=-1)
    linear_bias = Const(
        example=EXAMPLE_SCALE / 2
    )  # Of the layer that makes x. The kernel can add it on the way.
    total = unshared(_Contrib.x + linear_bias) + skip | _Contrib.x + skip

    @require("both terms of the sum have one shape, as a residual connection's do", defining=True)
    def is_residual(self) -> bool:
        return self.x.shape == self.skip.shape

    @require("the sum has rank 2 or 3")
    def has_usual_rank(self) -> bool:
        return self.total.rank in (2, 3)

    @require("only the last axis is normalised")
    def is_along_last_axis(self) -> bool:
        return self.axis == (-1,)

    @require("scale is a vector of x's type, as long as the last axis")
    def scale_fits(self) -> bool:
        return self.scale.dtype == self.x.dtype and is_one_per_column(self.scale, self.total)

    @require("a bias before the sum is a vector as long as the last axis", when=linear_bias)
    def linear_bias_fits(self) -> bool:
        return is_one_per_column(self.linear_bias, self.x)

    def fused(self, name: str, *weights: Operand | None) -> dict[Operand, Expr]:
        """The fourth output is the sum, which the next residual connection reads."""
        linear_bias = self.linear_bias if self.spelled(_SkipNorm.linear_bias) else None
        node = getattr(microsoft, name)(self.x, self.skip, *weights, linear_bias, epsilon=float(self.epsilon))
        normalized, _, _, total = node.outputs(4)
        return {self.pattern: normalized, self.total: total}


class SkipLayerNorm(_SkipNorm, _Centring):
    """A residual Add and the LayerNormalization after it are one pass over the data, which also gives the sum."""

    name = "skip_layernorm"
    title = "Fuse a residual Add and LayerNorm for ONNX Runtime"
    yields_to = ("layernorm_bias",)
    opt_in = True
    caveat = (
        f"{_Contrib.caveat} On a CPU this one is slower than the two nodes that it replaces, "
        "so it is taken only by name."
    )

    bias = Tensor(default=None, example=EXAMPLE_SCALE - 1)
    pattern = see_through(
        op.LayerNormalization(
            _SkipNorm.total, _SkipNorm.scale, bias, axis=_SkipNorm.axis, epsilon=_SkipNorm.epsilon
        )
    )

    @require("a bias is a vector as long as the last axis")
    def bias_fits(self) -> bool:
        return self.bias is None or is_one_per_column(self.bias, self.total)

    def replacement(self) -> dict[Operand, Expr]:
        return self.fused("SkipLayerNormalization", self.scale, self.bias)


class SkipRmsNorm(_SkipNorm):
    """A residual Add and the RMSNormalization after it are one pass over the data, which also gives the sum."""

    name = "skip_rmsnorm"
    title = "Fuse a residual Add and RMSNorm for ONNX Runtime"

    pattern = see_through(
        op.RMSNormalization(_SkipNorm.total, _SkipNorm.scale, axis=_SkipNorm.axis, epsilon=_SkipNorm.epsilon)
    )

    def replacement(self) -> dict[Operand, Expr]:
        return self.fused("SkipSimplifiedLayerNormalization", self.scale)


class BiasGelu(_Contrib):
    """The bias of a linear layer can be added inside the Gelu that follows. The tanh form is called FastGelu."""

    title = "Fuse a bias and Gelu for ONNX Runtime"

    bias = Tensor(example=EXAMPLE_SCALE)
    biased = unshared(_Contrib.x + bias)
    exact = op.Gelu(biased)
    pattern = see_through(exact | op.Gelu(biased, approximate="tanh"))

    @require("the bias is a vector as long as the last axis", defining=True)
    def bias_fits(self) -> bool:
        return is_one_per_column(self.bias, self.x)

    def replacement(self) -> Expr:
        fuse = microsoft.BiasGelu if self.spelled(BiasGelu.exact) else microsoft.FastGelu
        return fuse(self.x, self.bias)


class QuickGelu(_Contrib):
    """x * sigmoid(alpha * x) is ONNX Runtime's QuickGelu. With an alpha of 1 it is SiLU."""

    title = "Fuse Swish as QuickGelu for ONNX Runtime"

    x = _Contrib.x
    alpha = Scalar(example=1.702)
    pattern = see_through(x * op.Sigmoid(alpha * x | x))

    def replacement(self) -> Expr:
        return microsoft.QuickGelu(self.x, alpha=float(self.alpha) if self.spelled(QuickGelu.alpha) else 1.0)
