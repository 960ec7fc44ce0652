"""Under no target does a rule, anyone's, write what the installed runtime could not run in place of what it can."""

import onnx
import pytest

from explorer import ExplorerError, Rule, Session, Tensor, op
from tests.helpers import model
from tests.rules.test_conditions import doubles
from tests.rules.test_conditions_fusions import skip

SILU = "s = Sigmoid(x)  y = Mul(x, s)"
each_target = pytest.mark.parametrize("target", [None, 28, "onnxruntime"])


@each_target
@pytest.mark.parametrize(
    ("rule", "proto", "reason"),
    [
        ("fold_gemm", model("p = MatMul(x, w) y = Add(p, b)", "int64[1,1] x", "int64[1,1] y", "int64[1,1] w = {2}, int64 b = {1}"), "Gemm on int64"),
        ("swish", model(SILU, opset=25), "Swish on float32 at opset 25"),
        ("swish", model(SILU, opset=28), "Swish on float32 at opset 28"),
    ],
    ids=range(3),
)  # fmt: skip
def test_an_operator_with_neither_a_kernel_nor_a_usable_body_is_blocked(rule, proto, reason, target):
    (match,) = Session(proto, [f"rule:{rule}"], target=target).blocked()
    assert f"ONNX Runtime has no CPU kernel for {reason}" in match.reasons[0]


@each_target
def test_a_users_rule_is_judged_by_its_element_types(target):
    class Gate(Rule):
        x = Tensor()
        pattern = op.Clip(x * 0.2 + 0.5, 0, 1)

        def replacement(self):
            return op.HardSigmoid(self.x)

    body = "a = Mul(x, fifth) b = Add(a, half) y = Clip(b, zero, one)"
    proto = model(body, constants="float fifth = {0.2}, float half = {0.5}, float one = {1}", opset=17)
    assert Session(proto, [Gate], target=target).accept_all() == 1
    assert Session(doubles(proto), [Gate], target=target).accept_all() == 0


@pytest.mark.parametrize("target", [None, "onnxruntime"])
@pytest.mark.parametrize(
    ("rule", "proto"),
    [
        ("quick_gelu", model(SILU)),
        ("skip_layernorm", skip()),
        ("skip_rmsnorm", skip("RMSNormalization(s, scale)")),
    ],
    ids=range(3),
)
def test_the_runtimes_own_operators_are_judged_by_their_types_too(rule, proto, target):
    assert Session(proto, [rule], target=target).accept_all() == 1
    (match,) = Session(doubles(proto), [rule], target=target).blocked()
    assert "on float64" in match.reasons[0]


def test_a_site_that_the_runtime_cannot_run_either_is_for_another_runtime():
    text = onnx.printer.to_text(model(SILU, opset=24)).replace("float[", "bfloat16[")
    assert Session(onnx.parser.parse_model(text), "swish").accept_all() == 1


@pytest.mark.parametrize("target", [None, 28])
@pytest.mark.parametrize("opset", range(25, 29))
def test_no_upgrade_leaves_a_new_operator_without_its_body(opset, target):
    session = Session(model(SILU), "swish", opset=24, target=target)
    assert session.accept_all() == 1
    with pytest.raises(ExplorerError, match="no CPU kernel for the model's Swish; take back"):
        session.upgrade(opset)
    assert session.opset == 24


def test_a_target_makes_no_upgrade_that_would_cost_the_model_a_kernel():
    session = Session(
        model("r = RandomNormalLike(z)" + SILU, "float[2,4] x, float[1] z", "float[2,4] y, float[1] r"),
        target=24,
    )
    assert (session.accept_all(), session.opset) == (0, 18)
    assert "no CPU kernel for the model's RandomNormalLike" in session.blocked("swish")[0].reasons[0]


def test_only_a_target_of_that_number_leads_to_an_opset_that_the_runtime_does_not_load():
    for target in (None, "onnxruntime"):
        with pytest.raises(ExplorerError, match="up to 28, the newest that ONNX Runtime loads"):
            Session(model(SILU), opset=29, target=target)
    assert Session(model(SILU), opset=29, target=29).opset == 29
