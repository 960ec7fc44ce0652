import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.rulebook.guards import GUARDS
from tests.helpers import NORM, hardswish, layernorm, model, noise, ops, runner


def norm(*changes, constants=NORM, **options):
    body = layernorm()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        body = body.replace(old, new)
    return Session(model(body, constants=constants, **options))


@pytest.mark.parametrize(
    ("old", "new", "kind", "sentence"),
    [
        ("y_d, two", "y_d, three", "wrong constant", "The exponent of y_square is 3; the rule needs 2."),
        ("Div(y_d,", "Div(x,", "wrong value", "y_norm reads x; the rule needs y_d, which y_square also reads."),
        ("Sqrt", "Exp", "wrong operator", "y_std is an Exp; the rule needs a Sqrt."),
        ("1>(y_square", "0>(y_square", "wrong attribute", "The keepdims of y_var is 0; the rule needs 1."),
        ("Sub(x, y_mean)", "Sub(y_mean, x)", "swapped pair", "y_d reads y_mean and then x; the rule needs them the other way round."),
        ("y_std = Sqrt(y_padded)", "r = Sqrt(y_padded) y_std = Relu(r)", "extra node", "y_std, a Relu, stands between r and y_norm; the rule has no such node."),
        ("Div(y_d, y_std)", "Div(y_d, y_padded)", "missing node", "The rule needs a Sqrt before y_norm, which reads y_padded directly; the model has none."),
        ("y_var, eps", "y_var, x", "wrong value", "The operand of y_padded is x, an input that a caller can set; the rule needs a constant with one element."),
    ],
)  # fmt: skip
def test_each_kind_of_difference_has_its_sentence(old, new, kind, sentence):
    (miss,) = norm(old, new).why_not("layernorm")
    assert [(difference.kind, str(difference)) for difference in miss.differences] == [(kind, sentence)]


def test_near_misses_are_found_beside_matches_and_grouped():
    tops = ["six", "two", "three", "two", "six"]
    body = "".join(hardswish(f"v{i}" if i else "x", f"v{i + 1}", top) for i, top in enumerate(tops))
    found = Session(model(body, outputs="float[2,4] v5")).why_not("hardswish")
    assert [[miss.differences[0].node for miss in group] for group in found.groups()] == [
        ["v2_gate", "v4_gate"],
        ["v3_gate"],
    ]
    assert found.summary == "hardswish: 3 near misses. Matches: 2 ready."
    assert "The same at 1 more site." in str(found)


def test_rms_norm_lacks_the_mean_and_its_subtraction():
    (miss,) = norm("y_d, two", "x, two", "Div(y_d", "Div(x").why_not("layernorm")
    assert [difference.summary for difference in miss.differences] == ["no Sub", "no ReduceMean"]


def test_what_comes_before_an_rms_norm_is_not_blamed():
    body = "t = Transpose(z)" + layernorm("t").replace("y_d, two", "t, two").replace("Div(y_d", "Div(t")
    (miss,) = Session(model(body, "float[4,2] z", constants=NORM)).why_not("layernorm")
    assert [difference.summary for difference in miss.differences] == ["no Sub", "no ReduceMean"]


def test_channels_first_is_blocked_by_its_axes_with_the_whole_checklist():
    (miss,) = norm("last", "first", constants=f"{NORM}, int64[1] first = {{0}}").why_not("rule:layernorm")
    assert [(d.node, str(d)) for d in miss.differences] == [
        ("y_mean", "Needs: the reduced axes are the last ones (axes = [0], which is [-2] from the end).")
    ]
    outcomes = [check.outcome for check in miss.match.checks]
    assert outcomes == [
        "passed",
        "passed",
        "failed",
        "passed",
        "passed",
        "passed",
        *["unknown"] * len(GUARDS),
    ]
    assert miss.match.checks[2].source.startswith("normalization.py:")
    assert "transpose" in miss.match.checks[2].remedy


def test_the_variance_of_keras_is_a_near_miss():
    keras = "v = ReduceMean<keepdims = 1>(y_square, last) m = ReduceMean(y_d, last) mm = Mul(m, m) y_var = Sub(v, mm)"
    (miss,) = norm("y_var = ReduceMean<keepdims = 1>(y_square, last)", keras).why_not("layernorm")
    assert [(d.node, d.summary) for d in miss.differences] == [("y_var", "extra Sub")]


GELU = "a = Div(x, two) b = Erf(a) c = Add(b, three) d = Mul(x, c) y = Mul(d, six)"


def test_a_model_with_nothing_similar_says_so():
    session = Session(model("a = Sin(x) b = Sub(a, x) y = Floor(b)"))
    for rule in session.rules:
        assert (found := session.why_not(rule)) == []
        start = (
            "No node that {} could rewrite is in" if rule.way_out else "Nothing in this model resembles {}."
        )
        assert str(found).startswith(start.format(rule.name))


def test_at_always_answers():
    session = Session(model(GELU))
    for name in "abcdxy":
        for rule in session.rules:
            first = session.why_not(rule, at=name)[0]
            assert first.differences or (rule.way_out and "offered only" in str(first))
    assert "Nothing around b (Erf) resembles this rule" in str(session.why_not("rule:layernorm", at="b"))


@pytest.mark.parametrize("name", ["x", "three", "y_mean", "y_square", "y_std", "y_scaled", "scale"])
def test_at_takes_any_node_or_value_of_the_site(name):
    assert [d.node for d in norm("y_d, two", "y_d, three").why_not("layernorm", at=name)[0].differences] == [
        "y_square"
    ]


def test_at_a_match_says_that_it_matches():
    assert str(norm().why_not("layernorm", at="y_std")[0]) == "layernorm matches at y_scaled."
    assert "gives way to layernorm" in str(norm().why_not("layernorm_unscaled", at="y_std")[0])


def test_at_without_a_rule_ranks_them_all():
    session = Session(model(hardswish(top="two")))
    ranked = session.why_not(at="y_gate")
    assert [miss.rule for miss in ranked[:2]] == ["hardswish", "hardsigmoid"]
    assert len(ranked) == len(session.rules)


def test_at_suggests_names_and_knows_what_was_rewritten():
    session = norm()
    with pytest.raises(ExplorerError, match="did you mean 'y_square'"):
        session.why_not("layernorm", at="y_sqare")
    session.accept_all()
    with pytest.raises(ExplorerError, match="went with an accepted rewrite"):
        session.why_not("layernorm", at="y_square")


@pytest.mark.parametrize("name", ["site.onnx", "site.onnxtxt"])
def test_a_saved_site_runs_and_misses_in_the_same_way(tmp_path, name):
    body = "r = Relu(x)" + hardswish("r", "h", "two") + "y = Neg(h)"
    (miss,) = Session(model(body, "float[N,4] x", "float[N,4] y")).why_not("hardswish")
    miss.save(tmp_path / name)
    session = Session(tmp_path / name)
    onnx.checker.check_model(site := session.to_proto(), full_check=True)
    assert ops(site) == {"Add": 1, "Clip": 1, "Mul": 1, "Div": 1}
    assert runner(site)({"r": noise(3, 4)})[0].shape == (3, 4)
    assert session.why_not("hardswish")[0].differences == miss.differences


FILL = "s = Shape(x) f = ConstantOfShape(s)"


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (f"{FILL} r = Relu(x) y = Add(f, r)", "fill_scale"),
        (f"{FILL} c = Concat<axis = 0>(f, x) y = Reshape(c, last)", "fill_reshape"),
        ("r = Relu(x) w = Neg(x) y = Conv(r, w)", "zero_bias_conv"),
    ],
)
def test_another_computation_is_not_listed_but_explained_at_its_node(body, rule):
    session = Session(model(body, constants=NORM))
    assert session.why_not(rule) == []
    assert [len(miss.differences) for miss in session.why_not(rule, at="y")] == [1]


def test_all_rules_or_a_family_tell_of_each_site_once():
    session = norm("y_d, two", "y_d, three")
    assert session.why_not("layernorm_unscaled")
    assert [miss.rule for miss in session.why_not()] == ["layernorm"]
    assert [miss.rule for miss in session.why_not("layernorm")] == ["layernorm"]


def test_a_pair_of_everyday_nodes_is_a_near_miss_only_if_its_rule_is_named():
    body = "a = Reshape(x, tall) t = Transpose(a) y = Reshape(t, last)"
    session = Session(model(body, outputs="float[8] y", constants=f"{NORM}, int64[2] tall = {{4, 2}}"))
    assert session.why_not() == []
    assert [miss.differences[0].node for miss in session.why_not("reshape_chain")] == ["t"]


def test_an_operator_is_answered_with_its_nodes():
    with pytest.raises(
        ExplorerError, match="'ReduceMean' is the operator of 2 nodes; name one, such as 'y_mean' or 'y_var'"
    ):
        norm().why_not(at="ReduceMean")


def test_at_the_bias_after_a_match_no_difference_is_invented():
    (answer,) = norm().why_not("rule:layernorm", at="y")
    assert str(answer) == "layernorm ends just before y, and matches at y_scaled."


def test_a_node_that_computes_a_constant_is_drafted_itself():
    session = Session(model("r = Reshape(scale, last) y = Add(x, r)", constants=NORM))
    assert "pattern = op.Reshape(" in session.draft_rule(["r"])


def test_a_norm_that_has_its_bias_is_no_near_miss_of_adding_one():
    body = "n = LayerNormalization(x, scale, bias) y = Add(n, x)"
    session = Session(model(body, constants=NORM))
    assert list(session.why_not("layernorm_bias")) == []
    assert "has" in str(session.why_not("layernorm_bias", at="y")[0].differences[0])


def test_the_text_of_an_answer_at_a_node_leaves_out_the_rules_that_are_far_off():
    answers = Session(model(hardswish(top="three"))).why_not(at="y_gate")
    assert "Almost hardswish at y" in str(answers)
    assert "rotary" not in str(answers)
    assert str(next(miss for miss in answers if miss.rule == "rotary")).startswith("Far from rotary")


def test_a_summary_starts_with_the_matches_if_nothing_else_comes_close():
    summary = Session(model(hardswish(), opset=13)).why_not("hardswish").summary
    assert summary == "Matches: 1 waiting for a newer opset. Nothing else in this model resembles hardswish."
