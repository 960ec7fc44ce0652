"""Lowering as a review: its matches, its decision, its recipes and what it refuses."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session, explore
from explorer.graph.proto import protos
from explorer.review.obstacles import obstacles_of
from tests.helpers import assert_same_outputs, cli, hardswish, model, noise, ops
from tests.small_transformer import small_transformer
from tests.views.widget.user import User

NEWER = "h = HardSwish(x) g = Gelu(h) m = ReduceMean(g, last) y = Sub(g, m)"
FEED = {"x": noise(2, 4)}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def newer(body=NEWER, **options):
    proto = model(body, constants="int64[1] last = {-1}", **{"opset": 20} | options)
    proto.ir_version = 9
    return proto


def assert_lowered(proto, target, feed=FEED, rules=None):
    session = Session(proto, rules, target=target)
    session.accept_all()
    result = session.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert (protos.opsets(result), len(result.functions)) == ({"": target}, 0)
    assert_same_outputs(proto, result, feed)
    return session


def test_each_way_out_is_a_match_and_then_the_opset_goes_down():
    session = Session(proto := newer(), target=13)
    assert [(match.rule, match.compare().verdict) for match in session.matches()] == [
        ("function_body", "agrees")
    ] * 2
    with pytest.raises(ExplorerError, match="Node 'h' is still in the way: opset 13 has no HardSwish"):
        session.lower()
    with pytest.raises(
        ExplorerError, match=r"2 nodes are in the way of the target 13\. h: .*; accept function_body"
    ):
        session.export("out.onnx")
    session.accept(*session.matches())
    with pytest.raises(ExplorerError, match=r"not yet lowered; call lower\(\)"):
        session.to_proto()
    assert session.lower() and not session.lower()
    assert (session.opset, session.to_proto().ir_version, str(session.decisions[-1])) == (
        13,
        7,
        "lower to opset 13",
    )
    assert_same_outputs(proto, session.to_proto(), FEED)
    assert session.undo() and session.opset == 20 and session.redo() and session.opset == 13
    assert not Path("out.onnx").exists()


def test_accepting_all_is_one_step_and_a_recipe_repeats_it():
    session = assert_lowered(newer(), 11)
    session.save_recipe("r.json")
    assert json.loads(Path("r.json").read_text())["decisions"][-1] == {
        "action": "lower",
        "opset": 11,
        "step": 1,
    }
    (again := Session(newer())).replay("r.json")
    assert again.to_proto() == session.to_proto()
    assert session.bisect() is None
    assert session.undo() and (session.opset, session.decisions) == (20, [])


def test_taking_back_a_way_out_takes_back_the_lowering():
    session = assert_lowered(newer(), 13)
    assert [str(each) for each in session.take_back(session.decisions[0])] == ["lower to opset 13"]
    assert session.opset == 20


def test_a_rejected_way_out_keeps_the_model_up():
    session = Session(newer(), target=13)
    session.reject(session.matches()[0])
    assert session.accept_all() == 1 and session.opset == 20
    with pytest.raises(ExplorerError, match="h: opset 13 has no HardSwish; its way out was rejected"):
        session.to_proto()


@pytest.mark.parametrize(
    ("target", "offered"),
    [(None, ["hardswish"]), (24, ["hardswish"]), (14, ["hardswish"]), (13, ["hardsigmoid", "function_body"])],
)
def test_a_fusion_and_its_reverse_are_never_both_offered(target, offered):
    session = Session(
        newer(hardswish("x", "a") + "y = HardSwish(a)"), ["hardswish", "lowering"], target=target
    )
    rules = {match.rule for match in session.matches()}
    assert rules & {"hardswish", "function_body"} == set(offered) - {"hardsigmoid"}
    session.accept_all()
    assert ops(session.to_proto())["HardSwish"] == (0 if target == 13 else 2)


def test_a_model_with_nothing_in_the_way_is_lowered_without_any_rule():
    assert [str(each) for each in assert_lowered(newer("y = Relu(x)"), 11, rules=[]).decisions] == [
        "lower to opset 11"
    ]


def test_one_rule_does_not_lower_but_the_family_does():
    session = Session(newer(), target=13)
    assert session.accept_all("function_body") == 2 and session.opset == 20
    assert session.accept_all("lowering") == 0 and session.opset == 13


def test_a_review_without_ways_out_says_so():
    session = Session(newer(), ["cleanup"], target=13)
    session.accept_all()
    with pytest.raises(ExplorerError, match="lacks the rules of the family lowering"):
        session.to_proto()


def test_why_not_says_that_a_way_out_needs_a_node_in_the_way():
    assert "is in the target's way" in Session(newer()).why_not("function_body").summary


@pytest.mark.parametrize("target", [13, 11])
def test_a_fused_transformer_is_lowered_and_its_recipe_gives_the_same(target):
    fused = Session(small_transformer(), target="onnxruntime")
    fused.accept_all()
    assert {"Attention", "RotaryEmbedding"} <= set(ops(proto := fused.to_proto()))
    feed = {"x0": noise(2, 3, 8), "angle": noise(2, 3, 2), "keep": noise(2, 1, 3, 3) > -2}
    session = assert_lowered(proto, target, feed)
    session.save_recipe("r.json")
    (again := Session(proto)).replay("r.json")
    assert again.to_proto() == session.to_proto()


def test_subgraphs_are_lowered():
    body = """
        y = If(c) <then_branch = a () => (float[2,4] t) { g = Gelu(x) m = ReduceMax(g, last) t = Add(g, m) },
                   else_branch = b () => (float[2,4] e) { e = Softmax<axis = 0>(x) }>
    """
    for condition in (True, False):
        assert_lowered(newer(body, inputs="float[2,4] x, bool c"), 11, FEED | {"c": np.array(condition)})


FUNCTIONS = """
    <domain: "local", opset_import: ["" : 20]>
    Norm <axis: int = -1> (v, b) => (w, unused) { w0 = Softmax<axis: int = @axis>(v) w = Gelu(w0) unused = Neg(v) }
    <domain: "local", opset_import: ["" : 20, "local" : 1]>
    Block <along> (v) => (w, same) { n, u = local.Norm<axis: int = @along>(v) w = Add(n, v) same = Identity(v) }
    <domain: "local", opset_import: ["" : 20, "local" : 1]>
    Choose <along> (v, c) => (w) {
        n, u = local.Norm<axis: int = @along>(v)
        w = If(c) <then_branch = a () => (t) { t = HardSwish(n) }, else_branch = b () => (e) { e = Neg(n) }>
    }
    <domain: "local", opset_import: ["" : 20]>
    Uncalled (v) => (w) { w = BitwiseNot(v) }
"""


def test_calls_of_local_functions_become_their_bodies():
    body = "a, b = local.Block<along = 0>(x) c, d = local.Norm(a) y = Mul(c, b)"
    proto = newer(body, functions=FUNCTIONS)
    session = Session(proto, target=11)
    assert [each.node.op for each in obstacles_of(session._review)] == ["local.Block", "local.Norm"]
    assert [match.compare().verdict for match in session.matches("lowering")] == ["agrees"] * 2
    assert "Neg" not in ops(assert_lowered(proto, 11).to_proto())


def test_a_function_with_a_subgraph_is_rewritten_inside_and_inlined_with_the_lowering():
    proto = newer("y = local.Choose<along = 0>(x, c)", inputs="float[2,4] x, bool c", functions=FUNCTIONS)
    assert_lowered(proto, 13, FEED | {"c": np.array(True)})
    session = Session(proto, target=11)
    session.accept_all()
    (obstacle,) = session.in_the_way()
    assert obstacle.reason == "at opset 11, Softmax spans all axes from its axis on" and obstacle.why_stuck


def test_a_node_that_takes_an_attribute_from_its_callers_is_judged_for_each():
    outer = """<domain: "local", opset_import: ["" : 20, "local" : 1]>
        Outer (v, c) => (w) { w = local.Choose<along = 0>(v, c) }"""
    ends = {"inputs": "float[2,4] x, bool c", "functions": FUNCTIONS + outer}
    assert_lowered(newer("y = local.Choose<along = -1>(x, c)", **ends), 11, FEED | {"c": np.array(True)})
    session = Session(newer("a = local.Outer(x, c) y = local.Choose<along = -1>(a, c)", **ends), target=11)
    assert "Softmax" in [each.op for each in session.in_the_way()]
    session = Session(newer("y = local.Outer(x, c)", **ends), target=11)
    assert "Softmax" in [each.op for each in session.in_the_way()]


@pytest.mark.parametrize("opset", [20, 21])
def test_a_list_inlines_a_function_with_a_subgraph_at_the_model_s_own_opset(opset):
    Path("npu.toml").write_text(f'opset = {opset}\nwithout = ["Neg"]')
    proto = newer("y = local.Choose<along = 0>(x, c)", inputs="float[2,4] x, bool c", functions=FUNCTIONS)
    session = Session(proto, ["lowering"], target="npu.toml")
    session.accept_all()
    result = session.to_proto()
    assert (session.opset, len(result.functions)) == (20, 0)
    assert "Neg" not in {node.op_type for node in protos.nodes(result.graph)}
    assert_same_outputs(proto, result, FEED | {"c": np.array(False)})
    session.save_recipe("r.json")
    (again := Session(proto)).replay("r.json")
    assert again.to_proto() == result


def test_a_way_out_that_needs_a_type_which_the_list_lacks_is_stuck():
    Path("npu.toml").write_text('opset = 13\ntypes = ["float16"]')
    proto = newer(
        "y = LayerNormalization(x, w)", inputs="float16[2,4] x, float16[4] w", outputs="float16[2,4] y"
    )
    (obstacle,) = Session(proto, target="npu.toml").in_the_way()
    assert obstacle.why_stuck == "what lower_layernorm writes is stuck in turn, since the list has no float32"


def test_names_that_share_their_quotes_are_told_apart():
    Path("npu.toml").write_text('opset = 13\nwithout = ["Erf, Pow"]')
    with pytest.raises(ExplorerError, match="several names in 'Erf, Pow'; give each its own quotes"):
        Session(newer(), target="npu.toml")


def test_a_call_brings_the_rewrites_that_were_accepted_in_its_function():
    functions = (
        '<domain: "local", opset_import: ["" : 20]> F (v) => (w) { n = Neg(v) m = Neg(v) w = Add(n, m) }'
    )
    session = Session(newer("y = local.F(x)", functions=functions), target=13)
    assert session.matches("lowering") and session.accept_all("duplicate") == 1
    session.accept_all("lowering")
    assert ops(session.to_proto()) == {"Neg": 1, "Add": 1}


def test_an_operator_of_another_domain_stays_and_is_named():
    proto = newer(
        "h = HardSwish(x) y = com.microsoft.Inverse(h)", inputs="float[4,4] x", outputs="float[4,4] y"
    )
    proto.opset_import.add(domain="com.microsoft", version=1)
    proto.opset_import.add(domain="unused", version=1)
    onnx.save(proto, "in.onnx")
    output = cli("apply", "in.onnx", "-o", "out.onnx", "--target", 13, "--verify").output
    assert "at opset 13" in output and "not standard ONNX at opset 13: 1 com.microsoft.Inverse." in output
    assert protos.opsets(onnx.load("out.onnx")) == {"": 13, "com.microsoft": 1}


def test_apply_writes_nothing_while_a_node_is_stuck():
    onnx.save(newer("y = BitwiseNot(x)", inputs="int32[2] x", outputs="int32[2] y"), "in.onnx")
    result = cli("apply", "in.onnx", "-o", "out.onnx", "--target", 13)
    assert result.exit_code and "y: opset 13 has no BitwiseNot; no way out is known." in result.output
    assert not Path("out.onnx").exists()


def test_the_way_out_of_the_docs_serves():
    page = (Path(__file__).parents[2] / "docs/lowering.md").read_text("utf-8")
    source = page.split("```python")[-1].removesuffix("```\n")
    Path("mine.py").write_text(source)
    proto = newer("y = BitwiseNot(x)", inputs="int32[2,4] x", outputs="int32[2,4] y")
    assert Session(proto, ["mine.py"]).matches() == []
    assert_lowered(proto, 13, {"x": noise(2, 4, dtype=np.int32)}, ["all", "mine.py"])


def test_a_list_lowers_the_ir_version_alone():
    Path("old.toml").write_text("opset = 20\nwithout = []\nir_version = 7")
    session = Session(newer(), target="old.toml")
    session.accept_all()
    assert (session.opset, session.to_proto().ir_version, ops(session.to_proto())["Gelu"]) == (20, 7, 1)


def test_the_changes_of_a_proposal_are_not_taken_into_a_lowered_model():
    session = Session(
        newer("a = Neg(x) y = Neg(a)"), target=11, proposal=newer("m = Softmax<axis = 0>(x) y = Neg(m)")
    )
    assert session.lower() and session.matches() == []


def test_a_subgraph_that_a_proposal_brought_is_lowered_too():
    branch = "g () => (float[2,2,2] t) { t = Softmax(x) }"
    ends = {"inputs": "float[2,2,2] x, bool c", "outputs": "float[2,2,2] y"}
    proposal = newer(f"y = If(c) <then_branch = {branch}, else_branch = {branch}>", **ends)
    session = Session(proto := newer("y = Softmax<axis = 2>(x)", **ends), target=11, proposal=proposal)
    session.accept(*session.matches())
    assert session.lower() and ops(session.to_proto())["If"] == 1
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 2, 2), "c": np.array(True)})


def test_the_widget_lowers_and_follows_the_target():
    user = User(explore(newer(), target=13))
    assert "Lowered the model to opset 13 and IR version 7. Accepted 2 matches." in user.press(
        "Accept everything"
    )
    assert "lower to opset 13" in user.press("History")
    user.press("screen.use_target", target="11")
    user.send("review.lower")
    assert_same_outputs(newer(), user.view.session.to_proto(), FEED)
    assert "that node is not in the target's way" in user.press("screen.use_target", target="20")
    assert user.view.session.to_proto() == newer()
