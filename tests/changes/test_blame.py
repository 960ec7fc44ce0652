"""The change at fault differs, and no other."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from explorer import Session
from explorer.evidence.probes.recorder import Recorder
from tests.helpers import chain, cli, model, noise, ops, renamed, saved

ORIGINAL = chain(39)
CASES = Path(__file__).parents[1] / "cases"


def spoilt(how):
    """All of the model fused, with a fault in the second LayerNormalization."""
    session = Session(ORIGINAL)
    session.accept_all()
    proto = session.to_proto()
    node = next(node for node in proto.graph.node if node.output == ["n1"])
    if how == "weight":
        proto.graph.initializer.append(onnx.helper.make_tensor("other", 1, [4], [0.5, 1, 1.5, 2.1]))
        node.input[1] = "other"
    elif how == "attribute":
        next(attribute for attribute in node.attribute if attribute.name == "epsilon").f = 0.1
    else:
        node.input[0] = "n0"
    return proto


@pytest.mark.parametrize("how", ["weight", "attribute", "wire"])
@pytest.mark.parametrize("keeps_names", [True, False])
def test_exactly_the_spoilt_change_differs(how, keeps_names):
    proposal = spoilt(how)
    if not keeps_names:
        inner = [name for node in proposal.graph.node for name in node.output if name != "y"]
        proposal = renamed(proposal, {name: f"t{i}" for i, name in enumerate(inner)})
    session = Session(ORIGINAL, proposal=proposal)
    verdicts = {match.nodes[-1]: match.compare().verdict for match in session.matches()}
    assert verdicts == dict.fromkeys(["n0", "v1", "v2", "n2", "y"], "agrees") | {"n1": "differs"}
    session.accept_all()
    assert session.bisect().nodes[-1] == "n1"


def test_a_size_that_is_baked_in_differs():
    ends = "float[N,4] x", "float[N,4] y"
    before = model("s = Shape(x) a = Relu(x) y = Reshape(a, s)", *ends)
    for size in (1, 2, 3):
        after = model("a = Relu(x) y = Reshape(a, s)", *ends, f"int64[2] s = {{{size}, 4}}")
        assert [match.compare().verdict for match in Session(before, proposal=after).matches()] == ["differs"]


def test_a_dropped_epsilon_differs_although_the_usual_inputs_hide_it():
    before = model("a = Abs(x) b = Add(a, tiny) y = Sqrt(b)", constants="float tiny = {1e-6}")
    (change,) = Session(before, proposal=model("a = Abs(x) y = Sqrt(a)")).matches()
    assert (change.rule, change.compare().verdict) == ("Add → nothing", "differs")


def test_only_what_agrees_is_accepted_as_one_step():
    session = Session(ORIGINAL, proposal=spoilt("weight"))
    assert session.accept_agreeing() == 5
    assert [match.nodes[-1] for match in session.matches()] == ["n1"]
    assert session.undo() and session.decisions == []
    assert session.accept_agreeing(atol=100) == 6


@pytest.fixture
def files(tmp_path):
    return saved(tmp_path, ORIGINAL, spoilt("weight"))


def test_diff_names_the_change_and_fails(files):
    result = cli("diff", *files)
    assert result.exit_code == 1
    assert "a.onnx → b.onnx: 39 → 6 nodes, 6 changes of 2 kinds." in result.output
    assert "      3           24  1 differs, 2 agree  ReduceMean ×2," in result.output
    assert "→ LayerNormalization at n1" in result.output
    found = json.loads(cli("diff", *files, "--json").output)
    assert list(found) == ["changes", "notes", "first_difference", "trace"]
    assert found["first_difference"]["nodes"] == ["n1_scaled"]
    assert list(found["changes"][0]) == [
        "id",
        "rule",
        "where",
        "nodes",
        "verdict",
        "largest_error",
        "snr_db",
        "harm",
        "reason",
        "counterexample",
        "notes",
    ]
    assert [change["nodes"][-1] for change in found["changes"] if change["verdict"] != "agrees"] == ["n1"]
    assert cli("diff", *files, "--atol", 100).exit_code == cli("diff", files[0], files[0]).exit_code == 0


def test_apply_takes_what_agrees_and_tells_what_it_left(files, tmp_path):
    result = cli(
        "apply",
        files[0],
        "--proposal",
        files[1],
        "--agreeing",
        "--verify",
        "-o",
        out := tmp_path / "out.onnx",
    )
    assert result.exit_code == 0 and "Left 1 ready match: 1 differs." in result.output
    assert ops(onnx.load(out))["LayerNormalization"] == 2


def test_scan_and_report_take_a_proposal(files, tmp_path):
    assert len(json.loads(cli("scan", files[0], "--proposal", files[1], "--json").output)["matches"]) == 6
    assert (
        cli("report", files[0], "--proposal", files[1], "-o", page := tmp_path / "page.html").exit_code == 0
    )
    assert "changes of b.onnx." in page.read_text("utf-8")


@pytest.mark.parametrize("case", ["keepdims_0", "epsilon_raises_rank"])
def test_onnx_runtimes_own_faults_show(case):
    result = cli("diff", CASES / f"layernorm/{case}.onnxtxt", "--optimizer", "onnxruntime", "--json")
    (differing,) = (
        change for change in json.loads(result.output)["changes"] if change["verdict"] == "differs"
    )
    assert result.exit_code == 1 and differing["rule"].endswith("LayerNormalization")


def test_a_change_that_is_right_only_in_the_last_turn_of_a_loop_differs():
    def counting(step):
        body = f"step (int64 i, bool go, int64 s) => (bool on, int64 t) {{ on = Identity(go) {step} t = Add(s, n) }}"
        constants = "int64 turns = {3}, int64 least = {2}, bool yes = {1}"
        return model(f"y = Loop<body = {body}>(turns, yes, x)", "int64 x", "int64 y", constants)

    (change,) = Session(counting("n = Abs(i)"), proposal=counting("n = Max(i, least)")).matches()
    assert change.compare().verdict == "differs"


def test_a_statically_quantised_model_is_cut_at_each_layer(tmp_path):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Samples(CalibrationDataReader):
        feeds = iter([{"x": noise(2, 4)}])

        def get_next(self):
            return next(self.feeds, None)

    original = model("a = MatMul(x, w) b = Sigmoid(a) c = MatMul(b, w) d = Sigmoid(c) y = MatMul(d, w)")
    original.graph.initializer.append(onnx.numpy_helper.from_array(noise(4, 4) / 8, "w"))
    onnx.save(original, tmp_path / "float.onnx")
    quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", Samples())
    session = Session(original, proposal=tmp_path / "int8.onnx")
    assert [match.nodes for match in session.matches()] == [("a",), ("b",), ("c",), ("d",), ("y",)]


def test_a_tolerance_above_the_error_that_was_shown_lets_the_change_agree():
    session = Session(
        model("y = Mul(x, two)"), proposal=model("y = Mul(x, near)", constants="float near = {2.01}")
    )
    (change,) = session.matches()
    shown = change.compare().largest_error
    assert change.compare(atol=1.001 * shown, rtol=0).verdict == "agrees"


def test_a_later_input_on_which_the_original_is_random_does_not_excuse_a_difference():
    before, after = (
        model(body, "float[2,4] x, bool training", constants="float half = {0.5}")
        for body in ("d = Dropout(x, half, training) y = Mul(d, two)", "y = Mul(x, three)")
    )
    (change,) = Session(before, proposal=after).matches()
    inputs = [{"x": noise(2, 4), "training": np.array(is_on)} for is_on in (False, True)]
    assert change.compare(inputs).verdict == "differs"


def test_a_change_shows_its_largest_error_whichever_input_differs_first():
    session = Session(
        model("y = Mul(x, two)"), proposal=model("y = Mul(x, near)", constants="float near = {2.5}")
    )
    (change,) = session.matches()
    inputs = [{"x": np.full((2, 4), size, np.float32)} for size in (2, 8, 4)]
    assert [change.compare(inputs, atol=atol).largest_error for atol in (None, 3, 5)] == [4, 4, 4]


def test_one_run_of_the_model_serves_changes_that_are_fed_from_upstream(monkeypatch):
    def layers(step):
        body = (
            f"m{i} = MatMul(v{i}, w) s{i} = Sigmoid(m{i}) t{i} = Tanh(s{i}) u{i} = Sin(t{i}) v{i + 1} = {step.format(i)}"
            for i in range(20)
        )
        proto = model(f"v0 = Neg(x) {' '.join(body)} y = Neg(v20)")
        proto.graph.initializer.append(onnx.numpy_helper.from_array(noise(4, 4) / 8, "w"))
        return proto

    runs, record = [], Recorder._record
    monkeypatch.setattr(Recorder, "_record", lambda *given: runs.append(1) or record(*given))
    changes = Session(layers("Abs(u{})"), proposal=layers("Relu(u{})")).matches()
    assert [change.compare().verdict for change in changes[-3:]] == ["agrees"] * 3 and len(runs) == 1
