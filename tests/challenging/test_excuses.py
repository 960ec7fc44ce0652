"""What counts against a rule at one site, and what does not."""

import numpy as np
import pytest

from explorer import Const, Rule, Tensor, challenge, op
from explorer.rules.group_norm import GroupNormSilu

HEAD = '<ir_version: 11, opset_import: ["" : 23]> '


def verdict_at(rule, text, **inputs):
    arrays = {name: np.array(numbers, np.float32) for name, numbers in inputs.items()}
    (outcome,) = challenge(rule, models=[HEAD + text], inputs=arrays, seconds=0)
    return outcome.at_first_site


def test_a_nan_in_any_input_has_to_come_through():
    class SignByTests(Rule):
        x, w = Tensor(), Tensor()
        pattern = op.Sign(w * 0 + 1) * x

        def replacement(self):
            return op.Cast(op.Less(op.Abs(self.w), np.inf), to=1) * self.x

    text = """g (float[8] x, float[4,1] w) => (float[4,8] y) <float zero = {0}, float one = {1}>
        { z = Mul(w, zero) o = Add(z, one) s = Sign(o) y = Mul(s, x) }"""
    assert verdict_at(SignByTests, text) == "fails"


def test_an_infinite_constant_excuses_nothing():
    class TimesZero(Rule):
        x, w = Tensor(), Const()
        pattern = x + w * 0

        def replacement(self):
            return self.x + 0

    text = (
        "g (float[4] x) => (float[4] y) <float w = {%s}, float zero = {0}> { z = Mul(w, zero) y = Add(x, z) }"
    )
    assert [verdict_at(TimesZero, text % w) for w in ("2", "inf")] == ["holds", "fails"]


class Append(Rule):
    """Its Reshape refuses an empty `past`."""

    past, new = Tensor(), Tensor()
    pattern = -op.Concat(past, new, axis=1)

    def replacement(self):
        return op.Concat(-op.Reshape(self.past, [0, 0, -1]), -self.new, axis=1)


@pytest.mark.parametrize(
    ("batch", "length", "verdict"), [(0, 2, "not tried"), (1, 0, "fails"), (1, 2, "holds")]
)
def test_an_empty_batch_may_be_refused_but_not_an_empty_cache(batch, length, verdict):
    text = "g (float[B,N,2] past, float[B,1,2] new) => (float[B,M,2] y) { c = Concat<axis = 1>(past, new) y = Neg(c) }"
    assert verdict_at(Append, text, past=np.ones((batch, length, 2)), new=np.ones((batch, 1, 2))) == verdict


def test_a_bias_that_cancels_a_norm_is_rounding():
    text = """g (float[2,2] x) => (float[2,2] y) <float one = {1}>
        { n = LayerNormalization(x, one) y = Add(n, one) }"""
    assert verdict_at("rule:layernorm_bias", text, x=[[4.5, 0.5], [0.5, 3]]) == "holds"


def test_a_norm_of_equal_numbers_without_epsilon_has_no_value():
    class AnyEpsilon(GroupNormSilu):
        def epsilon_is_usual(self):
            """No longer a condition."""

    text = """g (float[1,4,4,4] x) => (float[1,4,4,4] y) <float[4] w = {3,3,3,3}, float[4] b = {1,2,3,4}>
        { n = GroupNormalization<num_groups = 1, epsilon = 0.0>(x, w, b) s = Sigmoid(n) y = Mul(n, s) }"""
    assert verdict_at(AnyEpsilon, text, x=np.full((1, 4, 4, 4), 1e-9)) == "holds"


def test_an_original_whose_product_overflows_in_float16_has_no_value():
    """The soft cap makes the infinite scores finite again, and equal."""
    text = """g (float16[1,1,1,1] q, float16[1,1,2,1] k, float16[1,1,2,1] v) => (float16[1,1,1,1] y)
        <float16 hundred = {22080}> { s = Mul(q, hundred) y = Attention<scale = 1.0, softcap = 100.0>(s, k, v) }"""
    inputs = {"q": [[[[1000]]]], "k": [[[[1e-4], [2e-4]]]], "v": [[[[0], [1]]]]}
    assert verdict_at("rule:attention_scale", text, **inputs) == "holds"


def test_the_mean_of_an_infinite_row_may_be_nan_or_infinite():
    text = """g (float[2,1,1,2] x, float[1,2] scale, float[2,1,1,1] bias) => (float[2,1,1,2] y, float[2,1,1,1] mean)
        { n, mean = LayerNormalization(x, scale) y = Add(n, bias) }"""
    assert verdict_at("rule:layernorm_bias", text, x=[[[[np.inf, 2]]], [[[3, np.inf]]]]) != "fails"


def test_the_cancellation_in_the_originals_variance_is_rounding():
    text = """g (float[1,2,2,1] x) => (float[1,2,2,1] y) <float[2] w = {1, 2}>
        { n = GroupNormalization<num_groups = 2>(x, w, w) s = Sigmoid(n) y = Mul(s, n) }"""
    x = np.reshape(
        [0.25845280289649963, 0.5685494542121887, 1.0298044681549072, 1.0430010557174683], (1, 2, 2, 1)
    )
    assert verdict_at("rule:groupnorm_silu", text, x=x) == "holds"


def test_a_constant_that_cancels_itself_inside_an_operator_is_rounding():
    text = """g (float[1,1,2,1] x) => (float[1,1,2,1] y) <float[1] w = {-10000}>
        { n = GroupNormalization<num_groups = 1>(x, w, w) s = Sigmoid(n) y = Mul(n, s) }"""
    assert verdict_at("rule:groupnorm_silu", text, x=[[[[2], [0]]]]) == "holds"


def test_a_nan_that_only_the_reference_gives_does_not_excuse_any_result():
    class SevenForNan(Rule):
        way_out = True

        x = Tensor()
        pattern = op.ReduceMax(x, keepdims=0)

        def replacement(self):
            has_nan = op.ReduceMax(op.Cast(op.IsNaN(self.x), to=1), keepdims=0)
            return op.Where(op.Greater(has_nan, 0), np.float16(7), -op.ReduceMin(-self.x, keepdims=0))

    text = "g (float16[3] x) => (float16 y) { y = ReduceMax<keepdims = 0>(x) }"
    assert verdict_at(SevenForNan, text, x=[1, np.nan, 2]) == "fails"
