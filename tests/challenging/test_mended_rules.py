"""Sites at which a challenge has shown a built-in rule to be wrong."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from explorer import Session, challenge
from explorer.rules.attention import AttentionGroupedHeads

HEAD = '<ir_version: 11, opset_import: ["" : 23]> '
LAYER_NORM = """g (float[2,N] x) => (float[2,N] y) <float eps = {1}, int64[1] last = {-1}> {
    mean = ReduceMean(x, last) d = Sub(x, mean) s = Mul(d, d) v = ReduceMean(s, last)
    e = Add(v, eps) r = Sqrt(e) y = Div(d, r) }"""
RMS_NORM = """g (float[2,N] x) => (float[2,N] y) <float eps = {1}, int64[1] last = {-1}> {
    s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, eps) r = Sqrt(e) y = Div(x, r) }"""
GROUP_NORM = """g (float[1,1,N] x) => (float[1,1,N] y)
    <int64[3] groups = {0,1,-1}, float[1] one = {1}, float[1] zero = {0}, float[1,1] w = {2}, float[1,1] b = {3}> {
    grouped = Reshape(x, groups) n = InstanceNormalization(grouped, one, zero)
    shape = Shape(x) back = Reshape(n, shape) m = Mul(back, w) y = Add(m, b) }"""
NO_GROUPS = """g (float[1,0,2,2] x) => (float[1,0,2,2] y)
    <int64[3] groups = {1,0,4}, float[0] none = {}, float[0,1,1] w = {}> {
    grouped = Reshape(x, groups) n = InstanceNormalization(grouped, none, none)
    shape = Shape(x) back = Reshape(n, shape) m = Mul(back, w) y = Add(m, w) }"""
OVER_ZERO = """g (float[1,1,1,2] x) => (float[1,1,1,2] y) <float zero = {0}> {
    t = Transpose <perm = [0,1,3,2]> (x) p = MatMul(x, t) d = Div(p, zero) s = Softmax(d) y = MatMul(s, x) }"""
NO_CHANNELS = """g (float[1,0,1] x) => (float[1,1,1] y) <float[1,0,1] w = {}, float two = {2}> {
    c = Conv(x, w) y = Mul(c, two) }"""
WIDER_VALUES = """g (float16[1,1,1,2] q, float16[1,1,1,2] k, float[1,1,1,2] v) => (float[1,1,1,2] y) {
    t = Transpose <perm = [0,1,3,2]> (k) p = MatMul(q, t) c = Cast <to = 1> (p) s = Softmax(c) y = MatMul(s, v) }"""


@pytest.mark.parametrize(
    ("rule", "text"),
    [("layernorm_unscaled", LAYER_NORM), ("rmsnorm_unscaled", RMS_NORM), ("groupnorm", GROUP_NORM)],
)
def test_a_norm_over_nothing_is_not_fused(rule, text):
    assert Session(HEAD + text.replace(",N]", ",3]"), f"rule:{rule}").matches()
    assert not Session(HEAD + text.replace(",N]", ",0]"), f"rule:{rule}").matches()


@pytest.mark.parametrize(
    ("rule", "text", "sentence"),
    [
        ("groupnorm", NO_GROUPS, "each group holds whole channels"),
        ("groupnorm_ort", NO_GROUPS, "each group holds whole channels"),
        ("attention", OVER_ZERO, "the scale is one positive number"),
        ("fold_conv_mul", NO_CHANNELS, "fade away"),
    ],
    ids=["groupnorm", "groupnorm_ort", "attention", "fold"],
)
def test_a_zero_that_it_would_divide_by_blocks_a_site_without_an_error(rule, text, sentence):
    (match,) = Session(HEAD + text, f"rule:{rule}").blocked()
    assert any(sentence in reason for reason in match.reasons)
    assert not any("Error" in reason for reason in match.reasons)


def test_a_reshape_that_copies_a_size_for_a_zero_restores_no_shape():
    text = GROUP_NORM.replace("int64[3] groups = {0,1,-1}", "int64[4] groups = {0,1,-1,1}").replace(
        "1,1,N", "1,1,N,N"
    )
    text = text.replace("float[1,1] ", "float[1,1,1] ")
    assert Session(HEAD + text.replace("N,N", "2,2"), "rule:groupnorm_ort").matches()
    for sizes in ("0,0", "N,N"):
        assert not Session(HEAD + text.replace("N,N", sizes), "rule:groupnorm_ort").matches()


def test_attention_does_not_narrow_its_values():
    inputs = {"v": np.full((1, 1, 1, 2), 9.4, np.float32)}
    (outcome,) = challenge("rule:attention", models=[HEAD + WIDER_VALUES], inputs=inputs, seconds=0)
    assert (outcome.verdict, outcome.sites) == ("holds", 1)


def test_heads_stay_repeated_where_the_present_keys_are_read():
    model = AttentionGroupedHeads.example()
    assert Session(model, [AttentionGroupedHeads]).matches()
    model.graph.node[-1].output.append("present")
    model.graph.output.append(helper.make_tensor_value_info("present", TensorProto.FLOAT, [None] * 4))
    assert not Session(model, [AttentionGroupedHeads]).matches()


def test_a_rotary_embedding_with_the_oldest_slices_waits_for_the_upgrade():
    text = """<ir_version: 7, opset_import: ["" : 9]> g (float[1,1,1,2] x) => (float[1,1,1,2] y)
        <float[1,1,2] cos = {1,1}, float[1,1,2] sin = {2,2}> {
        a = Slice<starts = [0], ends = [1], axes = [3]>(x)  b = Slice<starts = [1], ends = [2], axes = [3]>(x)
        n = Neg(b)  t = Concat<axis = 3>(n, a)  p = Mul(x, cos)  r = Mul(t, sin)  y = Add(p, r) }"""
    session = Session(text, "rule:rotary_stored")
    assert [match.state for match in session.blocked()] == ["waiting"]
    session.upgrade(23)
    assert session.accept_all() == 1


@pytest.mark.parametrize(
    ("rule", "opset", "graph"),
    [
        ("lower_softmax", 9, "(float[0] x) => (float[0] y) { y = Softmax(x) }"),
        ("lower_log_softmax", 10, "(float[0] x) => (float[0] y) { y = LogSoftmax(x) }"),
        ("lower_fused_matmul", 21, "(float[5,0] x) => (float[5,5] y) { y = com.microsoft.FusedMatMul<alpha: float = inf, transB = 1>(x, x) }"),
    ],
)  # fmt: skip
def test_a_way_out_leaves_a_site_that_has_no_formula(rule, opset, graph):
    site = f'<ir_version: 7, opset_import: ["" : {opset}, "com.microsoft" : 1]> g {graph}'
    (outcome,) = challenge(f"rule:{rule}", models=[site], seconds=0)
    assert outcome.at_first_site == "not tried"


@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_root_is_what_pow_gives_at_the_ends_of_the_floats(exponent):
    site = f"{HEAD} g (float[8] x) => (float[8] y) <float n = {{{exponent}}}> {{ y = Pow(x, n) }}"
    x = np.array([-np.inf, -4, -0.0, 0, 4, np.inf, np.nan, -1e-3], np.float32)
    (outcome,) = challenge("rule:lower_pow", models=[site], inputs={"x": x}, seconds=0)
    assert outcome.at_first_site == "holds"
