"""HardSwish and HardSigmoid, the piecewise linear activations of mobile networks."""

from explorer import Expr, Rule, Tensor, near, op, require


class _Activation(Rule):
    family = "hardswish"
    x = Tensor()

    @require("x is float or float16, the types for which ONNX Runtime has a kernel")
    def has_kernel(self) -> bool:
        return self.x.dtype in ("float32", "float16")


class HardSwish(_Activation):
    """x * clip(x + 3, 0, 6) / 6 is one operator, which passes over the data once instead of four times.

    Near the largest float the pattern overflows to infinity, and HardSwish does not.
    """

    name = "hardswish"
    title = "Fuse HardSwish"
    opset = 14

    x = _Activation.x
    gate = op.Clip(x + 3, 0, 6)
    pattern = (
        (gate * x) / 6
        | (gate * x) * near(1 / 6)
        | (gate / 6 | gate * near(1 / 6)) * x
        | gate * (x / 6 | x * near(1 / 6))
    )

    def replacement(self) -> Expr:
        return op.HardSwish(self.x)


class HardSigmoid(_Activation):
    """clip(x + 3, 0, 6) / 6 is a HardSigmoid: a straight ramp from 0 at x = -3 to 1 at x = 3."""

    name = "hardsigmoid"
    title = "Fuse HardSigmoid"
    opset = 6

    gate = op.Clip(_Activation.x + 3, 0, 6)
    pattern = gate / 6 | gate * near(1 / 6)

    def replacement(self) -> Expr:
        return op.HardSigmoid(self.x, alpha=1 / 6, beta=0.5)


class HardSwishFromHardSigmoid(_Activation):
    """A value times its own HardSigmoid is HardSwish, as long as the slope is 1/6 and not the default 0.2."""

    name = "hardswish_from_hardsigmoid"
    title = "Fuse HardSigmoid into HardSwish"
    opset = 14

    x = _Activation.x
    pattern = op.HardSigmoid(x, alpha=near(1 / 6), beta=0.5) * x

    def replacement(self) -> Expr:
        return op.HardSwish(self.x)
