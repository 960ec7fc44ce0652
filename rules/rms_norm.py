"""RMSNormalization, which language models since T5 and Llama use in place of LayerNormalization."""

from onnx import TensorProto

from explorer import Expr, Scalar, Tensor, mean, op, product_of, require, rsqrt, see_through, square
from explorer.rules.normalization import EXAMPLE_SCALE, _AlongLastAxes, fits

LAYER_NORMS = ("layernorm", "layernorm_unscaled")  # They subtract the mean, and then do just this.


def inverse_rms(x: Expr) -> Expr:
    return rsqrt(mean(square(x), _AlongLastAxes.axes) + _AlongLastAxes.epsilon)


class _RootMeanSquare(_AlongLastAxes):
    family = "rmsnorm"
    opset = 23

    def fused(self, scale: object) -> Expr:
        stash_type = TensorProto.DOUBLE if self.x.dtype == "float64" else None  # By default it is float.
        return op.RMSNormalization(
            self.x, scale, axis=self.axes[0], epsilon=self.epsilon, stash_type=stash_type
        )


class RmsNorm(_RootMeanSquare):
    """Dividing by the root of the mean square, and then scaling, is one operator.

    A float16 model casts to float for the statistics and back, which the fused operator does by itself. The scale
    may be computed, as Gemma's 1 + w is.
    """

    name = "rmsnorm"
    title = "Fuse RMSNorm"
    yields_to = LAYER_NORMS

    x = _RootMeanSquare.x
    scale = Tensor(example=EXAMPLE_SCALE)
    own_type = Scalar(example=TensorProto.FLOAT)

    in_float = op.Cast(x, to=TensorProto.FLOAT)
    cast_back = op.Cast(product_of(in_float, inverse_rms(in_float)), to=own_type)
    pattern = see_through(product_of(x, inverse_rms(x), scale) | cast_back * scale)

    @require("scale does not enlarge x")
    def scale_fits(self) -> bool:
        return fits(self.scale, self.x)

    @require("x is a float of at most 32 bits, and the result is cast back to its type", when=cast_back)
    def casts_back(self) -> bool:
        return (
            self.x.dtype.name in ("float16", "bfloat16", "float32") and self.cast_back.dtype == self.x.dtype
        )

    def replacement(self) -> Expr:
        return self.fused(self.in_normalized_shape(self.scale))


class RmsNormUnscaled(_RootMeanSquare):
    """Dividing by the root of the mean square is an RMSNormalization whose scale is all ones."""

    name = "rmsnorm_unscaled"
    title = "Fuse RMSNorm without a scale"
    yields_to = (*LAYER_NORMS, "rmsnorm")

    x = _RootMeanSquare.x
    pattern = see_through(product_of(x, inverse_rms(x)))

    def replacement(self) -> Expr:
        return self.fused(self.ones())
