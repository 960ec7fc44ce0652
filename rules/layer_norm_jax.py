"""LayerNormalization as it comes from JAX and Flax, whose reductions always drop their axes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from explorer import Expr, Operand, Scalar, Tensor, op, product_of, require, rsqrt, square, surely
from explorer.rules.normalization import EXAMPLE_SCALE, _AlongLastAxes, _Centring, fits

COUNT, SHARE = Scalar(example=4.0), Scalar(example=0.25)


def dropping() -> dict[str, Any]:
    """A reduction's keywords. tf2onnx sets noop_with_empty_axes, and the axes read as none where that matters."""
    return {"axes": _AlongLastAxes.axes, "keepdims": 0, "noop_with_empty_axes": Scalar(example=0, default=0)}


def averaged(total: Expr) -> Any:
    return total / COUNT | total * SHARE


def restored(statistic: Expr) -> Any:
    """With its axes back."""
    wide = op.Reshape(statistic, Tensor(example=np.array([2, 3, 1])), ...) | op.Unsqueeze(statistic, Tensor())
    return wide | op.Expand(wide, Tensor())


def means(x: Expr, *, of_squares: bool = False) -> tuple[Any, Any]:
    """The mean without the reduced axes, and with them."""
    terms = square(x) if of_squares else x
    total: Expr = op.ReduceSum(terms, **dropping())
    if of_squares:
        total = total | op.ReduceSumSquare(x, **dropping())
    flat = averaged(total) | op.ReduceMean(terms, **dropping())
    return flat, restored(flat) | averaged(restored(total))


def steps(result: Operand, x: Operand) -> Iterator[Operand]:
    """The values on the way from x to a statistic of it."""
    if result == x or result.is_constant:
        return
    yield result
    for each in result.inputs[: 2 if result.op in ("Add", "Sub", "Mul", "Div", "Max") else 1]:
        assert each
        yield from steps(each, x)


class LayerNormJax(_Centring, _AlongLastAxes):
    """JAX drops the axes that it reduces, and puts them back by a Reshape. With those steps too, it is one operator.

    Flax takes the variance as the mean of the squares less the square of the mean. That loses digits where the mean is
    far larger than the spread, so the two forms then differ by the original's own rounding.
    """

    name = "layernorm_jax"
    family = "layernorm"
    title = "Fuse LayerNorm as JAX writes it"
    opset = 17
    # A scale belongs to the match. The sites of the other norms are no near misses.
    yields_to = (name, "layernorm", "layernorm_unscaled", "rmsnorm", "rmsnorm_unscaled")

    x, epsilon, count, share = _AlongLastAxes.x, _AlongLastAxes.epsilon, COUNT, SHARE
    scale = Tensor(example=EXAMPLE_SCALE)

    flat_centre, centre = means(x)
    flat_squares, squares = means(x, of_squares=True)
    deviation = x - centre
    variance = (
        restored(op.Max(0, flat_squares - square(flat_centre)))
        | op.Max(0, squares - square(centre))
        | means(deviation | x - restored(flat_centre), of_squares=True)[1]
    )
    inverse_std = rsqrt(variance + epsilon)
    pattern = product_of(scale, inverse_std, deviation) | product_of(deviation, inverse_std)

    @require("x is float or double, since squares in 16 bits overflow or fade to 0")
    def has_wide_type(self) -> bool:
        return self.x.dtype in ("float32", "float64")

    @require("each sum is divided by the number of its elements", when=count)
    def divides_by_count(self) -> bool:
        return 0 < float(self.count) == self.elements()

    @require("each sum is multiplied by one over the number of its elements", when=share)
    def multiplies_by_share(self) -> bool:
        return self.elements() > 0 and bool(self.share == self.share.dtype.type(1 / self.elements()) != 0)

    @require("the mean and the variance get their axes back where those were")
    def restores_axes(self) -> bool:
        on_the_way = [*steps(self.centre, self.x), *steps(self.variance, self.x)]
        return all(self.lines_up(step) for step in on_the_way if step.op in ("Reshape", "Unsqueeze"))

    @require("no Expand enlarges x")
    def expands_within_x(self) -> bool:
        on_the_way = [*steps(self.centre, self.x), *steps(self.variance, self.x)]
        return all(changes_nothing(step) or fits(step, self.x) for step in on_the_way if step.op == "Expand")

    @require("scale does not enlarge x", when=scale)
    def scale_fits(self) -> bool:
        return fits(self.scale, self.x)

    def elements(self) -> int:
        return math.prod(self.x.shape[axis:][:1].sizes[0] for axis in self.axes)

    def lines_up(self, statistic: Operand) -> bool:
        """A Reshape keeps the number of elements, so one size that is in doubt follows from the others."""
        rank, found = self.x.rank, statistic.shape
        if len(found) != rank or any(found[axis] != 1 for axis in self.axes):
            return False
        kept = [(found[axis], self.x.shape[axis]) for axis in range(-rank, 0) if axis not in self.axes]
        certain = [a for a, b in kept if is_surely(a, b)]
        if len(certain) == len(kept) - 1 and all(size > 0 for size in certain):
            return True
        return all(a == b for a, b in kept)

    def replacement(self) -> Expr:
        scale = self.as_gain(self.scale) if self.spelled(LayerNormJax.scale) else self.ones()
        return op.LayerNormalization(self.x, scale, axis=self.axes[0], epsilon=self.epsilon)


def is_surely(size: object, other: object) -> bool:
    return surely(lambda: size == other)


def changes_nothing(expanded: Operand) -> bool:
    source = expanded.inputs[0]
    assert source
    return is_surely(expanded.shape, source.shape)
