"""HardSwish and HardSigmoid, the piecewise linear activations of mobile networks."""

from explorer import Expr, Rule, Tensor, near, op, product_of, require, see_through


class _Activation(Rule):
    family = "hardswish"
    x = Tensor()


class _Ramp(_Activation):
    shifted = _Activation.x + 3
    gate = op.Clip(shifted, 0, 6) | op.Min(op.Relu(shifted), 6)

    @require("x is not double, since ONNX keeps the slope of 1/6 as a float")
    def is_not_double(self) -> bool:
        return self.x.dtype != "float64"


class HardSwish(_Ramp):
    """x * clip(x + 3, 0, 6) / 6 is one operator, which passes over the data once instead of four times.

    Near the largest float the pattern overflows to infinity, and HardSwish does not.
    """

    name = "hardswish"
    title = "Fuse HardSwish"
    opset = 14

    pattern = see_through(product_of(_Ramp.gate, _Ramp.x, over=6))

    def replacement(self) -> Expr:
        return op.HardSwish(self.x)


class HardSigmoid(_Ramp):
    """clip(x + 3, 0, 6) / 6 is a HardSigmoid: a straight ramp from 0 at x = -3 to 1 at x = 3."""

    name = "hardsigmoid"
    title = "Fuse HardSigmoid"
    opset = 6

    pattern = see_through(product_of(_Ramp.gate, over=6))

    def replacement(self) -> Expr:
        return op.HardSigmoid(self.x, alpha=1 / 6, beta=0.5)


class HardSwishFromHardSigmoid(_Activation):
    """A value times its own HardSigmoid is HardSwish, as long as the slope is 1/6 and not the default 0.2."""

    name = "hardswish_from_hardsigmoid"
    title = "Fuse HardSigmoid into HardSwish"
    opset = 14

    x = _Activation.x
    pattern = see_through(op.HardSigmoid(x, alpha=near(1 / 6), beta=0.5) * x)

    def replacement(self) -> Expr:
        return op.HardSwish(self.x)
