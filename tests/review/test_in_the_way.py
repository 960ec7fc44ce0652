"""What is in a target's way, in the API, in a scan, in the report and on the Overview."""

import json
from pathlib import Path

import onnx
import pytest

from explorer import Session, explore, rules
from tests.helpers import cli, ops
from tests.views.widget.user import User

MODEL = """
    <ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
    g (float[2,4] x) => (float[2,4] y) <float two = {2}> {
        a = Pow(x, two)  b = Pow(a, two)  c = com.microsoft.Gelu(b)  y = Cos(c)
    }
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    Path("npu.toml").write_text('opset = 13\nwithout = ["Pow", "Cos"]')


def test_each_node_has_its_reason_and_its_way_out():
    session = Session("m.onnx", target="npu.toml")
    assert [
        (it.node, it.reason, it.way_out and it.way_out.rule, it.why_stuck) for it in session.in_the_way()
    ] == [
        ("a", "the list has no Pow", "lower_pow", ""),
        ("b", "the list has no Pow", "lower_pow", ""),
        ("c", "the list has no com.microsoft.Gelu", "lower_bias_gelu", ""),
        ("y", "the list has no Cos", None, "no way out is known"),
    ]
    session.accept(session.in_the_way()[0].way_out)
    assert [it.node for it in session.in_the_way()] == ["b", "c", "y"]
    assert Session("m.onnx").in_the_way() == []


def test_a_scan_lists_like_nodes_together_and_its_json_each():
    assert cli("scan", "m.onnx", "--target", "npu.toml").output.splitlines()[1:5] == [
        "4 nodes are in the way of npu.toml.",
        "  1 Cos, first at y: the list has no Cos. Stuck: no way out is known.",
        "  2 Pow, first at a: the list has no Pow. Way out: lower_pow.",
        "  1 com.microsoft.Gelu, first at c: the list has no com.microsoft.Gelu. Way out: lower_bias_gelu.",
    ]
    scan = json.loads(cli("scan", "m.onnx", "--target", "npu.toml", "--json").output)
    assert [it["op"] for it in scan["in_the_way"]] == ["Pow", "Pow", "com.microsoft.Gelu", "Cos"]
    assert scan["in_the_way"][0]["way_out"] in [match["id"] for match in scan["matches"]]


def test_the_report_names_what_is_left():
    assert cli("report", "m.onnx", "-o", "r.html", "--target", "npu.toml").exit_code == 0
    page = Path("r.html").read_text("utf-8")
    assert "1 node is in the way" in page and "Stuck: no way out is known." in page
    assert "data-act" not in page


def test_a_click_on_the_overview_leads_to_the_way_out_or_to_the_node():
    user = User(explore("m.onnx", target="npu.toml"))
    assert "4 nodes are in the way of npu.toml" in user.press("Overview")
    assert "Spell out Pow match 1 of 2" in user.press("Spell out Pow ›")
    user.press("Overview")
    assert "1 node is still in the way" in user.press("Accept everything")
    assert "nodes are still in the target's way" in user.text("foot")
    assert "The current model at y" in user.press("Show Cos in the model")


def test_the_export_dialog_says_what_is_left_to_do():
    user = User(explore("m.onnx", target="npu.toml"))
    assert "cannot be saved yet: 4 nodes are in the way of npu.toml" in user.press("Export…")
    assert "1 is stuck" in user.press("See which") and not user.text("dialog")
    user.press("screen.use_target", target="13")
    user.view.session.accept(user.view.session.in_the_way()[0].way_out)
    assert "has yet to go down to opset 13" in user.press("Export…")
    user.press("Lower to opset 13")
    assert user.view.session.opset == 13


def test_a_shape_goes_once_the_sizes_are_given():
    model = """
        <ir_version: 7, opset_import: ["" : 13]>
        g (float[n,4] x, float[4] z) => (float[n,4] y) { sizes = Shape(x)  y = Expand(z, sizes) }
    """
    Path("npu.toml").write_text('opset = 13\nwithout = ["Shape"]')
    assert "give the input shapes" in Session(model, target="npu.toml").in_the_way()[0].why_stuck
    session = Session(model, target="npu.toml", input_shapes={"x": [2, 4]})
    assert session.in_the_way()[0].way_out.rule == "known_sizes"


def test_a_fusion_that_removes_the_node_is_its_way_out():
    Path("npu.toml").write_text('opset = 21\nwithout = ["Erf"]')
    session = Session(rules.GeluErf.example(), target="npu.toml")
    (obstacle,) = session.in_the_way()
    assert (obstacle.way_out.rule, obstacle.why_stuck) == ("gelu_erf", "")
    session.accept_all()
    assert ops(session.to_proto()) == {"Gelu": 1}


def test_a_formula_on_the_same_type_is_no_way_out_for_a_type():
    Path("npu.toml").write_text('opset = 21\ntypes = ["float16"]')
    session = Session(rules.LowerSoftmax.example(), target="npu.toml")
    assert session.accept_all() == 0
    assert "the list has no float32" in session.in_the_way()[0].reason


def test_the_command_takes_an_approximation_only_by_name():
    Path("npu.toml").write_text('opset = 13\nwithout = ["Erf"]\nir_version = 6')
    words = ("apply", "m.onnx", "-o", "out.onnx", "--target", "npu.toml")
    refusal = cli(*words)
    assert refusal.exit_code == 2 and "approximate_erf" in refusal.output
    assert "may be off by 0.0004" in cli(*words, "--rule", "all", "--rule", "approximate_erf").output
    result = onnx.load("out.onnx")
    assert "Tanh" in ops(result) and (result.opset_import[0].version, result.ir_version) == (13, 6)
