"""Gelu, the activation of BERT and GPT-2, in its exact form and in the one that approximates it with tanh."""

from math import pi, sqrt

from explorer import Expr, Rule, Tensor, near, op, product_of, require, see_through

DIGITS = 1e-5  # Model code often writes these constants with six digits.


class _Gelu(Rule):
    family = "gelu"
    opset = 20

    x = Tensor()


class GeluErf(_Gelu):
    """x * (1 + erf(x / sqrt 2)) / 2 is one operator: x times the chance that a normal variable is below x."""

    name = "gelu_erf"
    title = "Fuse Gelu"

    x = _Gelu.x
    gate = 1 + op.Erf(product_of(x, over=near(sqrt(2), DIGITS)))
    pattern = see_through(product_of(x, gate, 0.5))

    def replacement(self) -> Expr:
        return op.Gelu(self.x)


class GeluTanh(_Gelu):
    """x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x³))) / 2 is Gelu with approximate="tanh".

    It differs from the exact Gelu by up to 0.0005, so each form keeps its own attribute.
    """

    name = "gelu_tanh"
    title = "Fuse Gelu in its tanh form"

    x = _Gelu.x
    slope, bend = near(sqrt(2 / pi), DIGITS), near(0.044715)
    cubic = product_of(slope, x + (product_of(bend, x**3) | product_of(bend, x, x, x)))
    factored = product_of(slope, x, 1 + (product_of(bend, x**2) | product_of(bend, x, x)))
    gate = 1 + op.Tanh(cubic | factored)
    pattern = see_through(product_of(x, 0.5, gate))

    @require("x is not double, since ONNX defines this Gelu with constants of float's precision")
    def is_not_double(self) -> bool:
        return self.x.dtype != "float64"

    def replacement(self) -> Expr:
        return op.Gelu(self.x, approximate="tanh")
