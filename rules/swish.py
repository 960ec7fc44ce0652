"""Swish, the activation of Llama and of diffusion models."""

import numpy as np

from explorer import Expr, Rule, Scalar, Tensor, op, require, see_through


class Swish(Rule):
    """x * sigmoid(alpha * x) is one operator. Without alpha it is called SiLU, and with 1.702 it stands in for Gelu.

    ONNX Runtime has no kernel for Swish, and expands it again.
    """

    title = "Fuse Swish"
    opset = 24

    x = Tensor()
    alpha = Scalar(example=1.702)
    pattern = see_through(x * op.Sigmoid(x | alpha * x))

    @require("alpha survives as a float attribute, since a double would lose its last digits", when=alpha)
    def alpha_fits(self) -> bool:
        with np.errstate(over="ignore"):
            return float(np.float32(self.alpha)) == float(self.alpha)

    def replacement(self) -> Expr:
        return op.Swish(self.x, alpha=self.alpha if self.spelled(Swish.alpha) else None)
