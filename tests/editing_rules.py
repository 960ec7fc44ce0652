"""Rules, as a user would write them, that remove nodes or compute weights."""

import numpy as np

from explorer import Const, Rule, Scalar, Tensor, computed, op, require


class NoIdentity(Rule):
    x = Tensor()
    pattern = op.Identity(x)

    def replacement(self):
        return self.x


class TimesOne(Rule):
    x = Tensor()
    pattern = x * 1

    def replacement(self):
        return self.x


class NegatedConstant(Rule):
    c = Const()
    pattern = op.Neg(c)

    def replacement(self):
        return computed(np.negative, self.c)


def per_filter(factors):
    return factors.reshape(-1, 1, 1, 1)


class FoldBatchNorm(Rule):
    x = Tensor()
    w, b, scale, shift, mean, var = Const(), Const(), Const(), Const(), Const(), Const()
    epsilon = Scalar()
    conv = op.Conv(x, w, b, ...)
    pattern = op.BatchNormalization(conv, scale, shift, mean, var, epsilon=epsilon)

    def replacement(self):
        factors = computed(lambda s, v, e: s / np.sqrt(v + e), self.scale, self.var, self.epsilon)
        weight = computed(lambda w, f: w * per_filter(f), self.w, factors)
        bias = computed(lambda b, m, f, s: (b - m) * f + s, self.b, self.mean, factors, self.shift)
        return self.conv.replace(W=weight, B=bias)


class FoldMul(Rule):
    x = Tensor()
    w, b, factors = Const(), Const(), Const()
    conv = op.Conv(x, w, b, ...)
    pattern = conv * factors

    @require("there is one factor for each channel")
    def is_per_channel(self):
        return self.factors.shape == (self.w.shape[0], 1, 1)

    def replacement(self):
        weight = computed(lambda w, f: w * per_filter(f), self.w, self.factors)
        return self.conv.replace(W=weight, B=computed(lambda b, f: b * f.ravel(), self.b, self.factors))
