"""What the rules for LayerNormalization and RMSNormalization have in common."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explorer import Axes, Operand, Rule, Scalar, Tensor, Unknown, op, require, surely

Array = NDArray[Any]
EXAMPLE_SCALE = np.array([0.5, 1, 1.5, 2], np.float32)
_MOST_STORED = 2**16


def survives_as_float(number: np.generic) -> bool:
    """Whether a float attribute can stand for this number, which may be a double."""
    if number.dtype.itemsize <= 4 and number.dtype.kind == "f":
        return math.isfinite(number)
    with np.errstate(all="ignore"):
        error = abs(float(np.float32(number)) - float(number))
    return error <= min(1e-10, 1e-7 * abs(float(number)))


def fits(weights: Operand, x: Operand) -> bool:
    return weights.rank == 0 or weights.shape.fits_in(x.shape)


def is_one_number(weights: Operand) -> bool:
    return all(isinstance(size, int) and size == 1 for size in weights.shape)


def stretched(weights: Operand, like: Operand, axes: int, *, may_store: bool = True) -> object:
    """A scale or a bias in exactly the shape of the last axes of `like`, since not every runtime broadcasts it.

    One that varies along an earlier axis has no such form. It stays as it is, for the target to judge.
    """
    if weights.rank == axes and all(isinstance(size, int) and size != 1 for size in weights.shape):
        return weights  # It has no size that could broadcast.
    extra = max(weights.rank - axes, 0)
    if not axes or not surely(lambda: weights.shape[:extra] == (1,) * extra):
        return weights
    has_all = weights.rank >= axes and surely(lambda: weights.shape[extra:] == like.shape[-axes:])
    if has_all and not extra:
        return weights
    if weights.is_constant and may_store:
        numbers = weights.array.reshape(weights.array.shape[extra:])
        return numbers if has_all else _repeated(numbers, like, axes)
    trimmed = op.Squeeze(weights, axes=list(range(extra))) if extra else weights
    return trimmed if has_all else op.Expand(trimmed, op.Shape(like, start=-axes))


def _repeated(numbers: Array, like: Operand, axes: int) -> object:
    """Stored whole, unless the sizes are unknown or huge."""
    with suppress(Unknown):
        shape = like.shape[-axes:]
        # Asking for a size that is no number would set off symbolic inference, whose answer may not be stored.
        if all(isinstance(size, int) for size in shape) and math.prod(shape.sizes) <= _MOST_STORED:
            return np.broadcast_to(numbers, np.broadcast_shapes(numbers.shape, shape.sizes))
    return op.Expand(numbers, op.Shape(like, start=-axes))


class _WithEpsilon(Rule):
    epsilon = Scalar(example=1e-5)

    @require("epsilon is not negative", when=epsilon)
    def epsilon_is_usual(self) -> bool:
        return bool(self.epsilon >= 0)


class _Centring(_WithEpsilon):
    """A norm that subtracts the mean."""

    x: Tensor

    @require(
        "epsilon is positive, or 0 in 16 bits, since a kernel may round the variance of a nearly constant row to 0",
        when=_WithEpsilon.epsilon,
    )
    def epsilon_is_usual(self) -> bool:
        """A kernel's statistics are wider than 16 bits, where BERT's epsilon fades to 0."""
        return bool(self.epsilon > 0 or (self.epsilon == 0 and self.x.dtype.itemsize == 2))


class _AlongLastAxes(_WithEpsilon):
    x = Tensor()
    axes = Axes()

    @require(
        "the reduced axes are the last ones",
        remedy="The fused operator has no other form. A rule of your own could transpose these axes to the end.",
    )
    def trailing_axes(self) -> bool:
        return bool(self.axes) and self.axes == tuple(range(-len(self.axes), 0))

    @require("epsilon survives as a float attribute")
    def epsilon_fits(self) -> bool:
        return survives_as_float(self.epsilon)

    def in_normalized_shape(self, weights: Operand) -> object:
        return stretched(weights, self.x, len(self.axes))

    def as_gain(self, scale: Operand) -> object:
        """For a scale that widens the inverse root. The guards take such a constant only if it is passed on."""
        return stretched(scale, self.x, len(self.axes), may_store=is_one_number(scale))

    def ones(self) -> object:
        """A scale that changes nothing."""
        return _repeated(np.ones((), self.x.dtype), self.x, len(self.axes))
