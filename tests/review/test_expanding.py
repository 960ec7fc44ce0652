"""Expand shows what a fused node stands for, and changes nothing."""

import onnx
import pytest

from explorer import ExplorerError, Session, explore, rules
from explorer.demo import demo_model
from tests.helpers import assert_same_outputs, noise, ops
from tests.views.widget.user import User

MODEL = """
    <ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1, "local" : 1]>
    g (float[2,4] x) => (float[2,4] y) {
        standard = HardSwish(x)  runtime = com.microsoft.QuickGelu(standard)  call = local.Twice(runtime)
        plain = Erf(call)  y = Add(plain, x)
    }
    <domain: "local", opset_import: ["" : 20]>
    Twice (a) => (b) { once = Cos(a)  b = Cos(once) }
"""


@pytest.mark.parametrize("target", [None, 13])
@pytest.mark.parametrize(
    ("node", "body"),
    [("standard", ("HardSigmoid", "Mul")), ("runtime", ("Mul", "Sigmoid", "Mul")), ("call", ("Cos", "Cos"))],
)
def test_any_fused_node_whatever_the_target_and_the_rules(node, body, target):
    session = Session(MODEL, "hardswish", target=target)
    before = repr(session)
    expansion = session.expand(node)
    assert expansion.ops == body
    assert sum(number for op, number in ops(expansion.to_proto()).items() if op != "Constant") == len(body)
    assert "stands for" in expansion._repr_html_() and body[0] in expansion.to_text()
    assert repr(session) == before and not session.undo()


@pytest.mark.parametrize("node", ["plain", "y"])
def test_a_plain_node_has_no_expansion_not_even_an_approximate_one(node):
    with pytest.raises(ExplorerError, match="has neither a function body nor a formula"):
        Session(MODEL).expand(node)


@pytest.mark.parametrize("rule", [rules.GeluErf, rules.Swish, rules.SkipRmsNorm, rules.LayerNorm])
def test_the_result_of_a_match_stands_for_what_it_replaces(rule):
    session = Session(example := rule.example(), [rule])
    (match,) = session.matches()
    expansion = session.expand(match)
    feed = {
        info.name: noise(*(dim.dim_value for dim in info.type.tensor_type.shape.dim))
        for info in example.graph.input
    }
    assert expansion.op not in expansion.ops
    assert_same_outputs(example, expansion.to_proto(), feed, 1e-4)
    session.accept(match)
    assert session.expand(match).ops == session.expand("y").ops == expansion.ops


def test_a_match_that_waits_for_an_opset():
    session = Session(demo_model())
    assert "Erf" in session.expand(session.blocked("gelu")[0]).ops


def test_a_match_without_a_fused_result():
    session = Session(rules.TransposePair.example(), [rules.TransposePair])
    with pytest.raises(ExplorerError, match="makes no fused node"):
        session.expand(session.matches()[0])


def test_a_node_that_is_clicked_in_the_model_tab():
    user = User(explore(onnx.parser.parse_model(MODEL)))
    assert "Expand" not in user.press("Model")
    user.send("model.click", label="call")
    assert "The model defines it by this function body" in user.press("Expand Twice")
    user.press("Back")
    assert "Expand" not in user.send("model.click", label="y")
    assert user.view.session.decisions == []


def test_the_attention_among_the_nodes_that_a_match_makes():
    session = Session(rules.Attention.example(), [rules.Attention])
    expansion = session.expand(session.matches()[0])
    assert expansion.op == "Attention" and expansion.ops.count("MatMul") == 2 and "Softmax" in expansion.ops
