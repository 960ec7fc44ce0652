"""Each row of CHANGELOG.md: the new result, and that the row's one step gives the old one."""

import json

import onnx
import pytest

from explorer import ExplorerError, Rule, Session, Tensor, op, rules
from explorer.demo import demo_model
from tests.helpers import NORM, assert_same_outputs, cli, hardswish, layernorm, model, noise, ops
from tests.promises.script import FIRST_FAMILIES, ONLY_FIRST_FAMILIES
from tests.rules.test_conditions import in_halves

UNTIDY = model("a = Identity(x)" + hardswish("a"))
SILU = "gate = Sigmoid(x) y = Mul(x, gate)"
# Its parts need opsets 14, 20 and 24.
THREE_AGES = model(
    hardswish(y="h")
    + "a = Div(h, root) b = Erf(a) c = Add(b, one) d = Mul(h, c) g = Mul(d, half)"
    + " gate = Sigmoid(g) y = Mul(g, gate)",
    constants="float root = {1.4142135}, float one = {1}, float half = {0.5}",
    opset=13,
)


def rules_of(matches):
    return [match.rule for match in matches]


def after_accepting_all(session):
    session.accept_all()
    return set(ops(session.to_proto()))


def applied(proto, folder, *options):
    onnx.save(proto, source := folder / "in.onnx")
    assert cli("apply", source, "-o", folder / "out.onnx", *options).exit_code == 0
    return onnx.load(folder / "out.onnx")


def test_every_rule_is_listed_and_taken(tmp_path):
    session = Session(UNTIDY)
    assert rules_of(session.matches()) == ["no_op_identity", "hardswish"]
    assert "2 ready, 0 waiting, 0 blocked" in repr(session)
    assert after_accepting_all(session) == set(ops(applied(UNTIDY, tmp_path))) == {"HardSwish"}
    scanned = json.loads(cli("scan", tmp_path / "in.onnx", "--json").output)
    assert [match["rule"] for match in scanned["matches"]] == ["no_op_identity", "hardswish"]


def test_a_drafts_holes_are_named_as_the_schema_names_the_inputs():
    source = Session(model("y = LayerNormalization(x, scale, bias)", constants=NORM)).draft_rule(["y"])
    assert "pattern = op.LayerNormalization(x, scale, layernormalization_b)" in source


def test_naming_the_first_families_takes_only_those(tmp_path):
    session = Session(UNTIDY, FIRST_FAMILIES)
    assert rules_of(session.matches()) == ["hardswish"]
    assert after_accepting_all(session) == {"Identity", "HardSwish"}
    assert set(ops(applied(UNTIDY, tmp_path, *ONLY_FIRST_FAMILIES))) == {"Identity", "HardSwish"}


@pytest.mark.parametrize("rule", [rules.GeluErf, rules.GeluTanh, rules.Swish, rules.Attention])
def test_a_rules_own_example_is_listed_as_ready(rule):
    assert rule.name in rules_of(Session(rule.example()).matches())


def test_without_a_target_the_opset_stays_and_newer_operators_wait():
    session = Session(THREE_AGES, opset=14)
    assert (session.accept_all(), session.opset) == (1, 14)
    waiting = {match.rule: match.needs_opset for match in session.blocked() if match.state == "waiting"}
    assert waiting == {"gelu_erf": 20, "swish": 24}


def test_only_with_target_has_no_effect_and_opt_in_holds_a_rule_back(tmp_path):
    text = """if True:
        from explorer import Rule, Tensor, op

        class Twice(Rule):
            {flag} = True
            x = Tensor()
            pattern = op.Relu(op.Relu(x))

            def replacement(self):
                return op.Relu(self.x)
    """
    proto, file = model("a = Relu(x) y = Relu(a)"), tmp_path / "twice.py"
    file.write_text(text.format(flag="only_with_target"))
    assert Session(proto, [file]).accept_all() == 1
    file.write_text(text.format(flag="opt_in"))
    session = Session(proto, [file])
    assert (session.accept_all(), session.accept_all("twice")) == (0, 1)


def test_a_standard_model_stays_standard_whichever_listed_matches_are_accepted():
    session = Session(demo_model())
    (blocked,) = session.blocked("groupnorm_ort")
    assert (
        "com.microsoft.GroupNorm is not standard ONNX, and the target is the model's own opset"
        in blocked.reasons[0]
    )
    while matches := session.matches():
        session.accept(matches[-1])
    assert [entry.domain for entry in session.to_proto().opset_import] == [""]


@pytest.mark.parametrize(
    "options",
    [{"rules": ["all", "quick_gelu"]}, {"rules": ["all", "onnxruntime"]}, {"target": "onnxruntime"}],
)
def test_the_runtimes_own_operator_is_taken_once_it_is_asked_for(options, tmp_path):
    assert Session(model(SILU)).matches() == []
    session = Session(model(SILU), **options)
    assert after_accepting_all(session) == {"com.microsoft.QuickGelu"}
    session.save_recipe(recipe := tmp_path / "recipe.json")
    again = Session(model(SILU))
    again.replay(recipe)
    assert again.to_proto() == session.to_proto()


def test_a_rule_of_ones_own_may_write_any_operator():
    class Quick(Rule):
        x = Tensor()
        pattern = x * op.Sigmoid(x)

        def replacement(self):
            return op["com.microsoft"].QuickGelu(self.x, alpha=1.0)

    assert after_accepting_all(Session(model(SILU), ["all", Quick])) == {"com.microsoft.QuickGelu"}


@pytest.mark.parametrize(
    ("options", "opset", "fused"),
    [
        (["--opset", "auto"], 20, {"HardSwish", "Gelu"}),
        (["--opset", "auto", "--target", "24"], 24, {"HardSwish", "Gelu", "Swish"}),
        (["--opset", "auto", "--target", "19"], 14, {"HardSwish"}),
        (["--opset", "auto", "--rule", "swish"], 24, {"Swish"}),
        (["--opset", "14"], 14, {"HardSwish"}),
    ],
)
def test_auto_stops_at_opset_21_unless_a_target_or_the_rule_is_named(options, opset, fused, tmp_path):
    result = applied(THREE_AGES, tmp_path, *options)
    assert (result.opset_import[0].version, set(ops(result) - ops(THREE_AGES))) == (opset, fused)
    assert_same_outputs(THREE_AGES, result, {"x": noise(2, 4)})


def test_auto_goes_as_far_as_opset_21_and_leaves_a_later_model_alone():
    assert Session(demo_model(), opset="auto").opset == 21
    assert Session(model(SILU, opset=23), opset="auto").opset == 23


def test_a_shared_name_means_the_family_and_the_prefix_means_the_rule():
    proto = model(layernorm(), constants=NORM)
    assert Session(proto).accept_all("layernorm") == Session(proto, ["layernorm"]).accept_all() == 2
    assert Session(proto).accept_agreeing("layernorm") == 2
    assert Session(proto).accept_all("rule:layernorm") == Session(proto).accept_all(rules.LayerNorm) == 1
    fused = Session(model("n = LayerNormalization(x, scale) y = Add(n, bias)", constants=NORM))
    assert (rules_of(fused.matches("layernorm")), fused.matches("rule:layernorm")) == (["layernorm_bias"], [])


def test_a_family_tells_of_a_near_miss_once_and_each_rule_still_tells_of_it():
    session = Session(model(layernorm().replace("y_d, two", "y_d, three"), constants=NORM))
    assert rules_of(session.why_not("layernorm")) == ["layernorm"]
    assert rules_of(session.why_not("layernorm_unscaled")) == ["layernorm_unscaled"]


# The Transpose hides the norm until it goes, and the norm's Add of zero is a match of `no_op_arithmetic`.
HIDDEN_NORM = in_halves(
    model(
        layernorm(eps="zero").replace(
            "y_d = Sub(x, y_mean)", "copy = Transpose<perm = [0, 1]>(y_mean) y_d = Sub(x, copy)"
        ),
        constants=NORM,
    )
)


def test_no_cleanup_spoils_a_fusion_that_an_edit_has_uncovered():
    session = Session(HIDDEN_NORM)
    assert rules_of(session.matches()) == ["no_op_transpose", "no_op_arithmetic"]
    assert after_accepting_all(session) == {"LayerNormalization"}


def test_a_recipe_keeps_another_order(tmp_path):
    session = Session(HIDDEN_NORM)
    session.accept(*session.matches())
    session.save_recipe(recipe := tmp_path / "recipe.json")
    again = Session(HIDDEN_NORM)
    again.replay(recipe)
    assert again.to_proto() == session.to_proto()
    assert "LayerNormalization" not in ops(again.to_proto())


def test_a_rule_of_ones_own_takes_a_group_norm_back_to_float_statistics():
    class InFloat(Rule):
        x = Tensor()
        pattern = op.GroupNormalization(x, ..., stash_type=11)

        def replacement(self):
            return self.pattern.replace(stash_type=None)

    def attributes(rules):
        session = Session(demo_model(), rules, target=21)
        session.accept_all()
        (node,) = [node for node in session.to_proto().graph.node if node.op_type == "GroupNormalization"]
        return {attribute.name for attribute in node.attribute}

    assert attributes(["groupnorm"]) - attributes(["groupnorm", InFloat]) == {"stash_type"}


def test_an_earlier_recipe_replays_what_the_runtime_cannot_run(tmp_path):
    session = Session(model(SILU, opset=24), "swish")
    assert session.accept_all() == 1
    session.save_recipe(recipe := tmp_path / "recipe.json")
    later = Session(model(SILU, opset=25))
    assert later.matches() == []
    with pytest.raises(ExplorerError, match="no CPU kernel for Swish"):
        later.replay(recipe)
    recipe.write_text(recipe.read_text().replace('"version": 3', '"version": 1'))
    with pytest.warns(UserWarning, match="Not every runtime can take 1 accepted rewrite"):
        later.replay(recipe)
    assert ops(later.to_proto()) == {"Swish": 1}


def test_a_target_lowers_what_it_cannot_run():
    assert after_accepting_all(session := Session(model("y = HardSwish(x)"), target=13)) == {
        "HardSigmoid",
        "Mul",
    }
    assert session.opset == 13
    fused = model("y = com.microsoft.QuickGelu(x)")
    fused.opset_import.add(domain="com.microsoft", version=1)
    assert after_accepting_all(Session(fused, target=18)) == {"Mul", "Sigmoid"}
    assert after_accepting_all(Session(fused, ["cleanup"], target=18)) == {"com.microsoft.QuickGelu"}
