import onnx
import pytest

from explorer import ExplorerError, Rule, Session, Tensor, op, require
from explorer.demo import demo_model
from tests.helpers import cli, hardswish, model, ops
from tests.rules.test_conditions import doubles

BODY = "t = Softplus(x) h = Tanh(t) m = Mul(x, h)" + hardswish("m")


class Mish(Rule):
    x = Tensor()
    pattern = x * op.Tanh(op.Softplus(x))

    def replacement(self):
        return op.Mish(self.x)


class Contrib(Rule):
    x = Tensor()
    pattern = x * op.Sigmoid(x)

    def replacement(self):
        return op["com.microsoft"].QuickGelu(self.x, alpha=1.0)


@pytest.mark.parametrize(("target", "opset", "rewrites"), [(24, 18, 2), ("17", 14, 1), (13, 13, 0)])
def test_accept_all_upgrades_to_the_lowest_opset_that_serves_in_one_step(target, opset, rewrites):
    session = Session(proto := model(BODY, opset=13), ["hardswish", Mish], target=target)
    assert (session.accept_all(), session.opset) == (rewrites, opset)
    assert [decision.opset for decision in session.decisions[:1]] == [opset][:rewrites]
    result = session.to_proto()
    session.undo()
    assert session.to_proto() == proto
    session.redo()
    assert session.to_proto() == result


def test_no_upgrade_is_made_for_a_match_that_then_is_blocked():
    class Undecided(Mish):
        @require("x is wide")
        def is_wide(self):
            return self.x.shape[0] > 9

    session = Session(model(BODY, "float[N] x", "float[N] y", opset=13), ["hardswish", Undecided], target=24)
    assert (session.accept_all(), session.opset) == (1, 14)


@pytest.mark.parametrize(
    ("target", "rule", "reason"),
    [
        (17, "groupnorm", "this needs opset 21, and the target is 17"),
        (24, "groupnorm_ort", "com.microsoft.GroupNorm is not standard ONNX"),
        ("onnxruntime", "groupnorm", "ONNX Runtime has no CPU kernel for GroupNormalization"),
    ],
)
def test_a_match_beyond_the_target_is_blocked_and_says_so(target, rule, reason):
    (match,) = Session(demo_model(), target=target).blocked(f"rule:{rule}")
    assert match.state == "blocked" and reason in match.reasons[0]


@pytest.mark.parametrize(
    ("body", "rule", "is_taken"),
    [
        (hardswish(), "hardswish", True),
        (hardswish(y="h") + "y = Add(h, h_gated)", "hardswish", False),
        ("g = HardSigmoid<alpha = 0.16666667, beta = 0.5>(x) y = Mul(x, g)", "hardswish", False),
        ("g = Sigmoid(x) y = Mul(x, g)", "swish", False),
    ],
)
def test_onnxruntime_takes_an_operator_without_a_kernel_if_it_expands_into_fewer_nodes(body, rule, is_taken):
    session = Session(model(body), [rule], target="onnxruntime")
    assert len(session.blocked()) == (0 if is_taken else 1)
    assert session.accept_all() == (1 if is_taken else 0)


def test_onnxruntime_does_not_count_on_an_expansion_in_double():
    class Careless(Rule):
        x = Tensor()
        pattern = op.Clip(x + 3, 0, 6) * x / 6

        def replacement(self):
            return op.HardSwish(self.x)

    (match,) = Session(doubles(model(hardswish())), [Careless], target="onnxruntime").blocked()
    assert "no CPU kernel for HardSwish" in match.reasons[0]


def test_onnxruntime_takes_its_own_operators_and_no_opset_that_it_cannot_load():
    session = Session(model("s = Sigmoid(x) y = Mul(x, s)"), [Contrib], target="onnxruntime")
    assert session.accept_all() == 1 and ops(session.to_proto()) == {"com.microsoft.QuickGelu": 1}
    with pytest.raises(ExplorerError, match="no CPU kernel for the model's RandomNormalLike"):
        Session(model("y = RandomNormalLike(x)"), target="onnxruntime").upgrade(23)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 10}, "at opset 18, and none is lowered below 11; choose"),
        ({"target": 20, "opset": 21}, "Opset 21 is above the target 20; choose a lower opset"),
        ({"target": "onxruntime"}, "did you mean 'onnxruntime'"),
        ({"target": 99}, "give an opset from 1 to 29,"),
        ({"target": True}, "is no target"),
    ],
)
def test_a_target_that_cannot_be_met_gets_one_sentence(options, message):
    with pytest.raises(ExplorerError, match=message):
        Session(model("m = Mish(x) y = Relu(m)"), **options)


def test_apply_says_what_a_target_would_add(tmp_path):
    onnx.save(model(BODY, opset=13), source := tmp_path / "in.onnx")
    command = ["apply", source, "-o", tmp_path / "out.onnx", "--rules", __file__]
    assert cli(*command).output.splitlines()[-1] == (
        "Left 2 matches waiting for a newer opset: 1 mish, 1 hardswish. If your runtime has opset 18, add --target 18."
    )
    assert "at opset 18, with 2 rewrites" in cli(*command, "--target", "24").output
    assert "at opset 18, with 1 rewrite" in cli(*command, "--rule", "mish", "--opset", "auto").output
