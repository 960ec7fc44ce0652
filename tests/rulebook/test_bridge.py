"""Rules written for onnxscript, tried with the rule sets that it ships."""

import importlib
import pkgutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx_ir.passes import common as passes
from onnxscript.rewriter import MatchResult, RewriteRule, RewriteRuleSet, ort_fusions, rules
from onnxscript.rewriter.rules import common
from onnxscript.rewriter.rules.fusion import _layer_norm

from explorer import ExplorerError, Session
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
    (RewriteRule(lambda op, x: op.Neg(x), lambda op, x: op.Mul(x, op.Constant(value_float=-1.0))), model("y = Neg(x)")),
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
    # They leave an Identity where a value is passed on, and new constants as nodes. We must leave neither.
    passes.IdentityEliminationPass()(theirs)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(theirs)
    assert ops(ours) == ops(ir.to_proto(theirs))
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


def rule(pattern, replacement=lambda op, x, **_: op.Abs(x), check=None, name="mine"):
    return RewriteRule(pattern, replacement, check, name=name)


def test_sites_that_their_check_refuses_are_grouped_by_its_reason():
    def check(context, x):
        reason = "reads the input" if x.name == "x" else f"{x.name} is computed"
        return MatchResult().fail(reason)

    proto = model("n_1 = Neg(x) n_2 = Neg(n_1) y = Neg(n_2)")
    groups = Session(proto, [rule(lambda op, x: op.Neg(x), check=check)]).why_not().groups()
    assert [(group[0].differences[0].summary, len(group)) for group in groups] == [
        ("reads the input", 1),
        ("… is computed", 2),
    ]


def said(misses):
    return [(difference.kind, difference.node, str(difference)) for difference in misses[0].differences]


def accepted(proto, *rules):
    """The model after its only match, which has to agree."""
    session = Session(proto, list(rules))
    (match,) = session.matches()
    assert match.compare().verdict == "agrees"
    assert session.accept_all() == 1
    return session.to_proto()


@pytest.mark.parametrize("at", [None, "m"])
@pytest.mark.parametrize(
    ("pattern", "body", "reads"),
    [
        (
            lambda op, x: op.Relu(op.Mul(op.Sigmoid(x), x)),
            "s = Sigmoid(x) m = Mul(x, s) y = Relu(m)",
            "x and then s",
        ),
        (lambda op, x: op.Mul(x, 2), "m = Mul(two, x) y = Relu(m)", "two and then x"),
    ],
)
def test_the_order_of_operands_is_a_near_miss_with_a_hint(pattern, body, reads, at):
    session = Session(model(body), [rule(pattern)])
    assert session.matches() == session.blocked() == []
    sentence = (
        f"m reads {reads}; the rule needs them the other way round. "
        "RewriteRuleSet([rule], commute=True) tries both orders."
    )
    assert said(session.why_not("mine", at=at)) == [("swapped pair", "m", sentence)]
    assert len(Session(model(body), [RewriteRuleSet([rule(pattern)], commute=True)]).matches()) == 1


@pytest.mark.parametrize(
    ("pattern", "proto", "node", "words"),
    [
        (lambda op, x: op.Neg(op.Clip(x, 0, 6)), model("c = Clip<min = 0.0, max = 6.0>(x) y = Neg(c)", opset=10), "c", "opset 10 keeps the rest as attributes"),
        (lambda op, x: op.Neg(op.Softmax(x, axis=-1)), model("c = Softmax(x) y = Neg(c)"), "c", "c does not state the attribute axis"),
        (lambda op, x: op.Neg(op.Clip(x, 0)), model("c = Clip(x, zero, six) y = Neg(c)"), "c", "c has 3 inputs, and the pattern lists 2"),
        (lambda op, x: op.Neg(x + 1), model("c = Add(x, one) y = Neg(c)", constants="float[1] one = {1}"), "c", "one is f32[1], and a number"),
        (lambda op, x: op.Neg(x + 2), model("k = Identity(two) c = Add(x, k) y = Neg(c)"), "c", "matches only stored constants"),
        (lambda op, x: op.Neg(op.Relu(x)), model("c = Relu(x) n = Neg(c) y = Add(n, c)"), "c", "c is also read by y"),
        (lambda op, x: (r := op.Relu(x, _allow_other_attributes=False)) - r, model("a = Relu(x) b = Relu(x) y = Sub(a, b)"), "b", "one Relu where the model has a and b"),
    ],
)  # fmt: skip
def test_where_their_matcher_is_stricter_we_say_how_and_where(pattern, proto, node, words):
    ((_, blamed, sentence),) = said(Session(proto, [rule(pattern)]).why_not("mine"))
    assert words in sentence
    assert blamed == node


@pytest.mark.parametrize(
    ("replacement", "check", "words"),
    [
        (lambda op, x: None, None, "its replacement function returned nothing"),
        (lambda op, x: (x, x), None, "returns 2 values, and the pattern 1"),
        (lambda op, x: 3, None, "returns 3, which is no value"),
        (lambda op, x: x, lambda context, x: False, "the check refuses it, and gives no reason"),
        (lambda op, x: x.missing, None, "at test_bridge.py:"),
        (
            lambda op, x: x,
            lambda context, x: 1 / 0,
            "ZeroDivisionError: division by zero, at test_bridge.py:",
        ),
    ],
)
def test_a_rule_that_gives_up_or_raises_is_explained(replacement, check, words):
    (match,) = Session(model("y = Relu(x)"), [rule(lambda op, x: op.Relu(x), replacement, check)]).blocked()
    assert words in match.reasons[0]


@pytest.mark.parametrize("commute", [False, True])
@pytest.mark.parametrize("operands", ["x, z", "z, x"])
def test_an_overridable_constant_is_the_one_blamed(operands, commute):
    proto = model(f"b = Max({operands}) y = Neg(b)", "float[2,4] x, float z = {0}")
    session = Session(proto, [RewriteRuleSet([rule(lambda op, x: op.Neg(op.Max(x, 0)))], commute=commute)])
    sentences = [sentence for _, _, sentence in said(session.why_not("mine", at="b"))]
    assert any("is z, an input that a caller can set; the rule needs 0." in each for each in sentences)
    assert len(sentences) == (2 if operands == "z, x" and not commute else 1)


@pytest.mark.parametrize("pattern", [lambda op, x: op.Gelu(x), lambda op, x: op.Neg(op.Gelu(x))])
def test_a_forgotten_domain_is_found_unasked(pattern):
    proto = model("g = com.microsoft.Gelu(x) y = Neg(g)", opset=20)
    proto.opset_import.add(domain="com.microsoft", version=1)
    ((_, node, sentence),) = said(Session(proto, [rule(pattern)]).why_not())
    assert node == "g"
    assert sentence.endswith('Give that operator _domain="com.microsoft" in the pattern.')


def test_only_a_named_rule_replaces_its_namesake():
    relu, neg = rule(lambda op, x: op.Relu(x), name=None), rule(lambda op, x: op.Neg(x), name=None)
    proto = model("r = Relu(x) y = Neg(r)")
    assert [match.rule for match in Session(proto, [relu, neg]).matches()] == ["lambda", "lambda_2"]
    session = Session(proto, [relu])
    for item in (neg, relu, neg, rule(lambda op, x: op.Relu(x)), rule(lambda op, x: op.Neg(x))):
        session.add_rules(item)
    found = {match.rule: match.nodes for match in session.matches()}
    assert found == {"lambda": ("r",), "lambda_2": ("y",), "mine": ("y",)}


def test_a_namesake_of_one_of_our_rules_stands_beside_it():
    session = Session(model("y = Relu(x)"), ["hardswish"])
    session.add_rules(rule(lambda op, x: op.Relu(x), name="hardswish"))
    assert {"hardswish", "hardswish_2"} <= {each.name for each in session.rules}


def test_two_equal_ends_are_two_nodes():
    """onnxscript's own rewriter never ends on this rule."""
    merge = rule(
        lambda op, x, shape: (op.Reshape(x, shape), op.Reshape(x, shape)),
        lambda op, x, shape: (op.Reshape(x, shape),) * 2,
    )
    flat = {"outputs": "float[8] y", "constants": NORM}
    assert Session(model("y = Reshape(x, last)", **flat), [merge]).matches() == []
    two = model("a = Reshape(x, last) b = Reshape(x, last) y = Add(a, b)", **flat)
    assert ops(accepted(two, merge)) == {"Reshape": 1, "Add": 1}
    three = model("a = Reshape(x, last) b = Reshape(x, last) c = Reshape(x, last) y = Sum(a, b, c)", **flat)
    session = Session(three, [merge])
    assert session.accept_all() == 2
    assert_same_outputs(three, session.to_proto(), {"x": noise(2, 4)})


def test_a_second_end_may_lie_further_down():
    both = rule(lambda op, x: (op.Sin(x), op.Neg(op.Cos(x))), lambda op, x: (op.Neg(op.Sin(op.Neg(x))), op.Sub(op.Sub(x, x), op.Cos(x))))  # fmt: skip
    session = Session(proto := model("s = Sin(x) c = Cos(x) n = Neg(c) y = Add(s, n)"), [both])
    (match,) = session.matches()
    assert match.nodes == ("s", "c", "n")
    session.accept(match)
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 4)})


def halves(op, x):
    first, second = op.Split(x, _outputs=2)
    return op.Concat(first, second)


def sum_then_relu(op, x, z):
    total = x + z
    return total, op.Relu(total)


@pytest.mark.parametrize(
    ("pattern", "replacement", "body", "slip", "sentence"),
    [
        (halves, lambda op, x: x, "a, b = Split<axis = 1, num_outputs = 2>(x) c = Concat<axis = 1>(a, b) y = Neg(c)", ("(a, b)", "(a, a)"), "c reads output 1 of a; the rule needs output 2."),
        (sum_then_relu, lambda op, x, z: (t := op.Sum(x, z), op.Relu(t)), "t = Add(x, two) r = Relu(t) y = Mul(t, r)", ("Relu", "Abs"), "r is an Abs; the rule needs a Relu."),
    ],
)  # fmt: skip
def test_several_outputs_and_results_are_translated(pattern, replacement, body, slip, sentence):
    accepted(model(body), rule(pattern, replacement))
    misses = Session(model(body.replace(*slip)), [rule(pattern, replacement)]).why_not("mine", at=sentence[0])
    assert said(misses)[0][2] == sentence


def test_a_pattern_without_an_operator_is_refused():
    with pytest.raises(ExplorerError, match="ends in no operator"):
        Session(model("y = Relu(x)"), [rule(lambda op, x: x)])


def test_a_version_is_waited_for_imported_or_refused():
    def session(replacement, opset=18):
        return Session(model("y = Relu(x)", opset=opset), [rule(lambda op, x: op.Relu(x), replacement)])

    assert session(lambda op, x: op.Softmax(x, _version=13), 11).blocked()[0].needs_opset == 13
    assert session(lambda op, x: op.Softmax(x, _version=17)).matches()[0].state == "ready"
    assert "written for opset 11" in session(lambda op, x: op.Softmax(x, _version=11)).blocked()[0].reasons[0]
    custom = session(lambda op, x: op.Mine(x, _domain="custom", _version=3))
    custom.accept_all()
    assert custom.to_proto().opset_import[1] == onnx.helper.make_opsetid("custom", 3)


def test_an_uncertain_size_is_neither_stored_nor_relied_on():
    def fold(op, x):
        return op.Constant(value_ints=list(x.shape)) if x.shape.is_static() else None

    folding = rule(lambda op, x: op.Shape(x), fold)
    careless = rule(lambda op, x: op.Relu(x), name="careless")
    io = {"inputs": "float[1,1,4] x", "outputs": "int64[3] y"}
    pool = "p = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x) r = Relu(p) y = Shape(r)"
    (match,) = Session(model(pool, **io), [folding]).blocked()
    assert "which may be wrong" in match.reasons[0]
    sized = rule(lambda op, x: op.Relu(x), check=lambda _, x: isinstance(x.shape[2], int))
    assert [match.rule for match in Session(model(pool, **io), [sized, careless]).matches()] == ["careless"]
    assert ops(accepted(model("r = Relu(x) y = Shape(r)", **io), folding)) == {}


def test_metadata_reaches_the_check_and_the_new_node():
    def replacement(op, x):
        new = op.Relu(x)
        new.producer().metadata_props["own"] = "3"
        return new

    proto = model("r = Relu(x) y = Relu(r)")
    proto.graph.node[0].metadata_props.add(key="inner", value="1")
    proto.graph.node[1].metadata_props.add(key="root", value="2")
    twice = rule(
        lambda op, x: op.Relu(op.Relu(x)), replacement, lambda at, x: "root" in at.root.metadata_props
    )
    (node,) = accepted(proto, twice).graph.node
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    assert metadata == {"inner": "1", "root": "2", "own": "3", "onnx_rewrite_explorer.rule": "mine"}


def test_an_operator_that_only_the_runtime_has_is_made_exported_and_matched(tmp_path):
    def pattern(op, x, scale):
        return x / op.Sqrt(op.ReduceMean(x * x, [-1]) + 1e-5) * scale

    rms = rule(pattern, lambda op, x, scale: op.SimplifiedLayerNormalization(x, scale, axis=-1, epsilon=1e-5))
    body = "q = Mul(x, x) m = ReduceMean(q, last) p = Add(m, eps) s = Sqrt(p) n = Div(x, s) y = Mul(n, scale)"
    session = Session(proto := model(body, constants=NORM), [rms])
    assert session.matches()[0].compare().verdict == "agrees"
    session.accept_all()
    assert "ONNX's checker refuses" in str(session.export(out := tmp_path / "out.onnx"))
    assert ops(onnx.load(out)) == {"SimplifiedLayerNormalization": 1}
    assert_same_outputs(proto, onnx.load(out), {"x": noise(2, 4)})
    assert Session(out, [rule(lambda op, x, scale: op.SimplifiedLayerNormalization(x, scale))]).matches()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_large_or_sparse_constant_can_be_read(is_sparse):
    array = np.zeros(2000, np.float32)
    array[7] = 5
    parts = [onnx.numpy_helper.from_array(part) for part in (array[7:8], np.array([7]))]
    attribute = {"value": onnx.numpy_helper.from_array(array)}
    if is_sparse:
        attribute = {"sparse_value": onnx.helper.make_sparse_tensor(*parts, [2000])}
    proto = model("k = Constant<value_float = 0.0>() y = Add(x, k)", "float[2000] x", "float[2000] y")
    proto.graph.node[0].CopyFrom(onnx.helper.make_node("Constant", [], ["k"], **attribute))

    def check(context, x, k):
        return np.array_equal(k.producer().attributes["value"].value.numpy(), array)

    adding = rule(lambda op, x, k: x + k, lambda op, x, k: op.Sum(x, k), check)
    assert [match.state for match in Session(proto, [adding]).matches()] == ["ready"]
