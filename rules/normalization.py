"""What the rules for LayerNormalization and RMSNormalization have in common."""

import math

import numpy as np
from onnx import TensorProto

from explorer import Axes, Operand, Rule, Scalar, Tensor, Unknown, require

EXAMPLE_SCALE = np.array([0.5, 1, 1.5, 2], np.float32)
_MOST_ONES = 2**16


def survives_as_float(number: np.generic) -> bool:
    """Whether a float attribute can stand for this number, which may be a double."""
    if number.dtype.itemsize <= 4 and number.dtype.kind == "f":
        return math.isfinite(number)
    with np.errstate(all="ignore"):
        error = abs(float(np.float32(number)) - float(number))
    return error <= min(1e-10, 1e-7 * abs(float(number)))


def fits(weights: Operand, x: Operand) -> bool:
    return weights.rank == 0 or weights.shape.fits_in(x.shape)


def stash_type(x: Operand) -> int | None:
    """The type for the statistics, which is float unless one is given."""
    return TensorProto.DOUBLE if x.dtype == np.float64 else None


class _AlongLastAxes(Rule):
    x = Tensor()
    axes = Axes()
    epsilon = Scalar(example=1e-5)

    @require(
        "the reduced axes are the last ones",
        remedy="The fused operator has no other form. A rule of your own could transpose these axes to the end.",
    )
    def trailing_axes(self) -> bool:
        return bool(self.axes) and self.axes == tuple(range(-len(self.axes), 0))

    @require("epsilon survives as a float attribute")
    def epsilon_fits(self) -> bool:
        return survives_as_float(self.epsilon)

    def attributes(self) -> dict[str, object]:
        return {"axis": self.axes[0], "epsilon": self.epsilon, "stash_type": stash_type(self.x)}

    def ones(self) -> object:
        """A scale that changes nothing. A scalar 1 broadcasts, and serves where the sizes are unknown or huge."""
        try:
            sizes = self.x.shape[self.axes[0] :].sizes
        except Unknown:
            sizes = ()
        return np.ones(sizes if np.prod(sizes, dtype=float) <= _MOST_ONES else (), self.x.dtype)
