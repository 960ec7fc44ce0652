"""Rules written for onnxscript, tried with the rule sets that it ships."""

import importlib
import pkgutil

import onnx
import onnx_ir as ir
import pytest
from onnxscript.rewriter import RewriteRule, RewriteRuleSet, ort_fusions, rules
from onnxscript.rewriter.rules import common
from onnxscript.rewriter.rules.fusion import _layer_norm

from explorer import Session
from explorer.demo import demo_model
from tests.helpers import NORM, assert_same_outputs, hardswish, layernorm, model, noise, ops

W = "float[4,4] w = {1,2,3,4,4,3,2,1,1,2,3,4,1,1,1,1}, " + NORM
CONV = {"inputs": "float[1,1,2,4] x", "outputs": "float[1,4,?,?] y"}
KERNEL = "float[4,1,1,1] k = {1, 2, 3, 4}, float[4] none = {0, 0, 0, 0}, " + NORM
HALVES = "int64[1] a = {0}, int64[1] b = {2}, int64[1] c = {4}, " + NORM
SHIPPED = [
    (common.fuse_hardswish_rules(), model(hardswish())),
    (_layer_norm.layer_normalization_ruleset, model(layernorm(), constants=NORM)),
    (common.mul_by_1_rule, model("m = Mul(x, one) y = Relu(m)", constants="float one = {1}")),
    (common.successive_relu_rule, model("a = Relu(x) b = Relu(a) y = Relu(b)")),
    (common.min_max_rule, model("a = Min(x, six) y = Max(a, zero)")),
    (common.transpose_transpose_rule, model("a = Transpose<perm = [1, 0]>(x) y = Transpose<perm = [1, 0]>(a)")),
    (common.matmul_add_to_gemm_rule, model("m = MatMul(x, w) y = Add(m, bias)", constants=W)),
    (common.remove_optional_bias_from_conv_rule, model("y = Conv(x, k, none)", constants=KERNEL, **CONV)),
    (common.fuse_batchnorm_into_conv_rule, model("c = Conv(x, k, bias) y = BatchNormalization(c, scale, bias, none, scale)", constants=KERNEL, **CONV)),
    (common.slice_split_rule, model("q = Slice(x, b, c, last) p = Slice(x, a, b, last) y = Sub(p, q)", outputs="float[2,2] y", constants=HALVES)),
]  # fmt: skip


@pytest.mark.parametrize(
    ("rule", "proto"), SHIPPED, ids=[proto.graph.node[-1].op_type for _, proto in SHIPPED]
)
def test_we_rewrite_what_onnxscript_rewrites(rule, proto):
    session = Session(proto, [rule])
    for match in session.matches():
        assert "<svg" in match._repr_html_()
        assert match.compare().verdict == "agrees"
    assert session.to_proto() == proto
    assert session.accept_all()
    theirs = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    assert rule.apply_to_model(theirs)
    onnx.checker.check_model(ours := session.to_proto(), full_check=True)
    assert set(ops(ours)) - {"Identity"} == {node.op_type for node in theirs.graph} - {"Constant", "Identity"}
    assert ops(ours)["Identity"] <= sum(node.op_type == "Identity" for node in theirs.graph)
    shape = [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim]
    assert_same_outputs(proto, ours, {"x": noise(*shape)})


def shipped():
    found = {}
    for package in (rules, ort_fusions):
        for info in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if "test" not in info.name:
                items = vars(importlib.import_module(info.name)).values()
                found |= {id(item): item for item in items if isinstance(item, RewriteRule | RewriteRuleSet)}
    return list(found.values())


def test_every_shipped_rule_loads_scans_draws_and_explains():
    everything = shipped()
    assert len(everything) > 80
    for item in everything:
        session = Session(proto := demo_model(), [item])
        assert not any("it raised" in reason for match in session.blocked() for reason in match.reasons)
        assert session.why_not(session.rules[0], at="/norm1/Sqrt")[0]._repr_html_()
        assert session.to_proto() == proto


def test_their_check_decides_and_explains():
    session = Session(
        model("y = Conv(x, k, bias)", constants=KERNEL, **CONV), [common.remove_optional_bias_from_conv_rule]
    )
    assert "Bias is not all zeros" in session.blocked()[0].reasons[0]


def test_near_misses_come_from_the_translated_pattern():
    session = Session(
        model(layernorm().replace("Sqrt", "Abs"), constants=NORM), [_layer_norm.layer_normalization_ruleset]
    )
    assert [str(d) for d in session.why_not(session.rules[0])[0].differences] == [
        "y_std is an Abs; the rule needs a Sqrt."
    ]


def test_a_pattern_that_cannot_be_translated_says_so():
    assert (
        "cannot be translated" in Session(model("y = Relu(x)"), [common.slice_split_rule]).why_not().summary
    )


def test_looking_adds_no_opset_import():
    rule = RewriteRule(
        lambda op, x: op.Relu(x), lambda op, x: op.Gelu(x, _domain="com.microsoft"), name="contrib"
    )
    session = Session(proto := model("y = Relu(x)"), [rule])
    (match,) = session.matches("contrib")
    assert session.to_proto() == proto
    session.accept(match)
    assert session.to_proto().opset_import[1].domain == "com.microsoft"


def test_our_guards_have_the_last_word():
    proto = model("y = Mul(x, one)", "float[2,4] x, float one = {1}")
    assert Session(proto, [common.mul_by_1_rule]).matches() == []
