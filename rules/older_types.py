"""Ways out for element types that an operator took only later."""

from functools import reduce

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from explorer import Const, Expr, Rule, Tensor, Tensors, op, require


class _OlderType(Rule):
    family = "lowering"
    way_out = True


class IntegerExtreme(_OlderType):
    """Before opset 12, Max and Min take only floats. For integers, a comparison chooses."""

    title = "Write Max or Min of integers as a choice"
    opset = 12

    first = Tensor(example=np.int64(0))
    others = Tensors(example=[np.array([3, -2])])
    pattern = (op.Max | op.Min)(first, *others)

    @require("the operands are integers", defining=True)
    def are_integers(self) -> bool:
        return self.first.dtype.kind in "iu"

    def replacement(self) -> Expr:
        wins = op.Greater if self.pattern.op == "Max" else op.Less
        start: Expr = self.first
        return reduce(lambda a, b: op.Where(wins(a, b), a, b), self.others, start)


class ExponentType(_OlderType):
    """Before opset 12, a Pow's exponent has the type of its base."""

    title = "Give an exponent the type of its base"
    opset = 12

    x = Tensor()
    exponent = Const(example=np.array(3))
    pattern = op.Pow(x, exponent)

    @require("x is a float, and the exponent has another type", defining=True)
    def has_two_types(self) -> bool:
        return self.x.dtype.kind == "f" and self.exponent.dtype != self.x.dtype

    @require("the type of x holds the exponent exactly")
    def is_exact(self) -> bool:
        with np.errstate(all="ignore"):
            return bool(self.exponent.array.astype(self.x.dtype).tolist() == self.exponent.array.tolist())

    def replacement(self) -> Expr:
        return op.Pow(self.x, self.exponent.array.astype(self.x.dtype))


class NarrowIntegers(_OlderType):
    """Before opset 14, arithmetic takes no integers of 8 or 16 bits. In a wider type, it gives the same low bits."""

    title = "Calculate in wider integers"
    opset = 14

    a, b = Tensor(example=np.int8(0)), Tensor(example=np.int8(0))
    pattern = (op.Add | op.Sub | op.Mul | op.Div)(a, b)

    @require("the operands are integers of 8 or 16 bits", defining=True)
    def are_narrow(self) -> bool:
        return self.a.dtype.kind in "iu" and self.a.dtype.itemsize <= 2

    def replacement(self) -> Expr:
        may_overflow = self.a.dtype == np.uint16 and self.pattern.op == "Mul"
        wide = np_dtype_to_tensor_dtype(np.dtype(np.int64 if may_overflow else np.int32))
        result = getattr(op, self.pattern.op)(op.Cast(self.a, to=wide), op.Cast(self.b, to=wide))
        return op.Cast(result, to=np_dtype_to_tensor_dtype(self.a.dtype))
