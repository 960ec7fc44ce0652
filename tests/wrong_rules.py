"""Rules that pass every guard and are wrong all the same. Only evidence can catch them."""

from explorer import Rule, Scalar, Tensor, op


class LooseBound(Rule):
    x, top = Tensor(), Scalar()
    pattern = op.Clip(x + 3, 0, top) * x / 6

    def replacement(self):
        return op.HardSwish(self.x)


class _Norm(Rule):
    x, eps = Tensor(), Scalar()
    d = x - op.ReduceMean(x, axes=[-1])
    pattern = d / op.Sqrt(op.ReduceMean(d**2, axes=[-1]) + eps)


class DropsEpsilon(_Norm):
    def replacement(self):
        return op.LayerNormalization(self.x, [1.0] * 4, epsilon=0.0)


class WrongAxis(_Norm):
    def replacement(self):
        return op.LayerNormalization(self.x, op.Expand(1.0, op.Shape(self.x)), epsilon=self.eps, axis=0)


class SwapsOperands(Rule):
    a, b = Tensor(), Tensor()
    pattern = a + -b

    def replacement(self):
        return self.b - self.a


class IgnoresNan(Rule):
    x = Tensor()
    pattern = x - x

    def replacement(self):
        return op.ConstantOfShape(op.Shape(self.x))
