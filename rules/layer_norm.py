"""LayerNormalization, which exporters spell out in up to nine operators before opset 17."""

import numpy as np
from onnx import TensorProto

from explorer import Expr, Ints, Operand, Rule, Scalar, Tensor, Unknown, op, require


def reshaped(weights: Operand, sizes: tuple[int, ...]) -> object:
    """A constant stays a constant. Anything else gets a Reshape."""
    if weights.is_constant:
        return weights.array.reshape(sizes)
    return op.Reshape(weights, np.array(sizes, np.int64))


def is_one_for_all(weights: Operand, x: Operand) -> bool:
    """Whether `weights` is a vector of one number that may have to stretch along the last axis of `x`.

    A default ONNX Runtime session merges an Add with the LayerNormalization after it if the scale and the bias
    are vectors. The merged operator normalises the last axis alone, and broadcasts neither vector. So the rules
    here write a vector only where that is right, and elsewhere the same numbers in another rank.
    """
    try:
        if weights.shape != (1,):
            return False
    except Unknown:
        return False  # It fits in x and its size has a name, so that is the size of x.
    try:
        return x.shape[-1:] != (1,)
    except Unknown:
        return True


class _Normalization(Rule):
    family = "layernorm"
    opset = 17

    x = Tensor()
    mean_axes = Ints(default=())
    variance_axes = Ints(default=())
    epsilon = Scalar(example=1e-5)

    deviation = x - op.ReduceMean(x, axes=mean_axes, keepdims=1)
    variance = op.ReduceMean(deviation**2 | deviation * deviation, axes=variance_axes, keepdims=1)
    std = op.Sqrt(variance + epsilon)
    normalized = deviation / std | deviation * (op.Reciprocal(std) | 1 / std)

    def from_the_end(self, axes: tuple[int, ...]) -> list[int]:
        """No axes at all means every axis."""
        return sorted(axis if axis < 0 else axis - self.x.rank for axis in axes or range(self.x.rank))

    @require("the mean and the variance reduce the same axes")
    def same_axes(self) -> bool:
        return self.from_the_end(self.mean_axes) == self.from_the_end(self.variance_axes)

    @require(
        "the reduced axes are the last ones",
        remedy="LayerNormalization has no other form. A rule of your own could transpose these axes to the end.",
    )
    def trailing_axes(self) -> bool:
        axes = self.from_the_end(self.mean_axes)
        return bool(axes) and axes == list(range(-len(axes), 0))

    @require("epsilon survives as a float attribute")
    def epsilon_fits(self) -> bool:
        with np.errstate(all="ignore"):
            error = abs(float(np.float32(self.epsilon)) - float(self.epsilon))
        return error <= min(1e-10, 1e-7 * abs(float(self.epsilon)))

    def fused(self, scale: object) -> Expr:
        stash_type = TensorProto.DOUBLE if self.x.dtype == "float64" else None
        axis = self.from_the_end(self.mean_axes)[0]
        return op.LayerNormalization(self.x, scale, axis=axis, epsilon=self.epsilon, stash_type=stash_type)


class LayerNorm(_Normalization):
    """Subtracting the mean, dividing by the standard deviation and scaling is one operator.

    In float16 the fused operator keeps its statistics in float, so let the evidence decide. Where several scales
    share one normalisation, each is a match of its own, and the shared nodes go with the last. ONNX
    Runtime refuses the fused operator if a normalised axis has length 0. A scale that is a vector gets
    another rank if it has to broadcast, because a default session would get that wrong after an Add.
    """

    name = "layernorm"
    title = "Fuse LayerNorm"

    scale = Tensor(example=np.array([0.5, 1, 1.5, 2], np.float32))
    pattern = _Normalization.normalized * scale

    @require("scale does not enlarge x")
    def scale_fits(self) -> bool:
        return self.scale.shape == () or self.scale.shape.fits_in(self.x.shape)

    def replacement(self) -> Expr:
        if is_one_for_all(self.scale, self.x):
            return self.fused(reshaped(self.scale, ()))
        if self.scale.rank == 1 and len(self.from_the_end(self.mean_axes)) > 1:
            return self.fused(reshaped(self.scale, (1, -1)))
        return self.fused(self.scale)


class LayerNormUnscaled(_Normalization):
    """A normalisation with no scale is a LayerNormalization whose scale is all ones."""

    name = "layernorm_unscaled"
    title = "Fuse LayerNorm without a scale"
    yields_to = ("layernorm",)

    pattern = _Normalization.normalized

    def replacement(self) -> Expr:
        try:
            sizes = self.x.shape[self.from_the_end(self.mean_axes)[0] :].sizes
        except Unknown:
            sizes = ()
        # A scalar 1 broadcasts, and serves where the sizes are unknown or huge.
        return self.fused(np.ones(sizes if np.prod(sizes, dtype=float) <= 2**16 else (), self.x.dtype))


class LayerNormBias(Rule):
    """LayerNormalization can add the bias itself, which saves a pass over its result."""

    name = "layernorm_bias"
    family = "layernorm"
    title = "Fold a bias into LayerNorm"
    opset = 17

    x = Tensor()
    scale = Tensor(example=np.array([0.5, 1, 1.5, 2], np.float32))
    bias = Tensor(example=np.array([-1, 0, 1, 2], np.float32))
    norm = op.LayerNormalization(x, scale, None, ...)
    pattern = norm + bias

    @require("bias does not enlarge x")
    def bias_fits(self) -> bool:
        return self.bias.shape == () or self.bias.shape.fits_in(self.x.shape)

    def replacement(self) -> Expr:
        if is_one_for_all(self.bias, self.x):
            return self.norm.replace(B=reshaped(self.bias, ()))
        return self.norm.replace(B=self.bias)
