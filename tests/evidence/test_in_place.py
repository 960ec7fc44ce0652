"""A match runs on the values that it gets inside its model."""

import subprocess
import sys

import numpy as np
import pytest

from explorer import Rule, Session, Tensor, op
from explorer.evidence.probes import recorder, recording
from tests import wrong_rules
from tests.helpers import chain, hardswish, model


class Saturates(Rule):
    """Wrong only far beyond any generated input."""

    x = Tensor()
    pattern = op.Softsign(x * x) * x

    def replacement(self):
        return op.Softsign(self.x * self.x) * op.Tanh(self.x / 1e9) * 1e9


SITE = "q = Mul(far, far) s = Softsign(q) {0} = Mul(s, far)"
FAR = "k = Constant<value_float = 1e9>() far = Mul({0}, k) "
PLACES = {
    "main graph": (FAR.format("x") + SITE.format("y"), ""),
    "branch": (
        f"""y = If(yes) <then_branch = t () => (float[2,4] a) {{ {FAR.format("x")} {SITE.format("a")} }},
                         else_branch = e () => (float[2,4] b) {{ b = Neg(x) }}>""",
        "",
    ),
    "loop": (
        f"""y = Loop(trips, yes, x) <body = b (int64 i, bool go, float[2,4] v) => (bool on, float[2,4] w) {{
                on = Identity(go) {FAR.format("x")} {SITE.format("w")} }}>""",
        "",
    ),
    "function": (
        "y = local.F(x)",
        f'<domain: "local", opset_import: ["" : 18]> F (v) => (r) {{ {FAR.format("v")} {SITE.format("r")} }}',
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_fault_that_only_the_models_own_values_show(place):
    body, functions = PLACES[place]
    proto = model(body, constants="bool yes = {1}, int64 trips = {2}", functions=functions)
    (match,) = Session(proto, [Saturates]).matches()
    result = match.compare()
    assert result.reason.endswith("on the values that random inputs give here")
    assert np.abs(result.inputs["far"]).max() > 1e8


def test_a_branch_that_is_never_taken_says_so():
    proto = model(PLACES["branch"][0], constants="bool yes = {0}")
    (match,) = Session(proto, [Saturates]).matches()
    assert "Not run in its place: the model's inputs never reach it." in match.compare().notes


def test_the_users_inputs_reach_the_site():
    (match,) = Session(model("far = Neg(x)" + SITE.format("y")), [Saturates]).matches()
    assert match.compare().verdict == "agrees"
    result = match.compare({"x": np.full((2, 4), -5e8)})
    assert result.reason.endswith("on the values that your inputs give here")
    assert (result.inputs["far"] == 5e8).all()


def test_generated_values_are_tried_beside_the_users():
    proto = model(hardswish(top="top"), constants="float top = {7}")
    (match,) = Session(proto, [wrong_rules.LooseBound]).matches()
    assert match.compare({"x": np.zeros((2, 4))}).verdict == "differs"


def test_shapes_that_only_fit_together_in_the_model():
    class Swapped(Rule):
        a, b = Tensor(), Tensor()
        pattern = op.MatMul(a, b)

        def replacement(self):
            return op.Transpose(op.MatMul(op.Transpose(self.b), op.Transpose(self.a)))

    body = "u = Concat<axis = 0>(x, x) t = Transpose(u) v = Tile(x, twice) y = MatMul(t, v)"
    proto = model(body, "float[N,4] x", "float[?,?] y", "int64[2] twice = {2, 1}")
    (match,) = Session(proto, [Swapped]).matches()
    result = match.compare()
    assert (result.verdict, result.shapes) == (
        "agrees",
        {"t": [(4, 4), (4, 6), (4, 2)], "v": [(4, 4), (6, 4), (2, 4)]},
    )


def test_one_run_serves_many_matches_also_after_decisions(monkeypatch):
    runs = []
    record = recorder.Recorder._record
    monkeypatch.setattr(recorder.Recorder, "_record", lambda *args: runs.append(1) or record(*args))
    session = Session(chain(39))
    session.accept_all()
    results = [decision.match.compare() for decision in session.decisions]
    assert [(result.verdict, result.notes) for result in results] == [("agrees", ())] * 9
    assert len(runs) == 1


def test_a_recording_keeps_what_fits_in_its_limit(tmp_path, monkeypatch):
    from explorer.evidence.probes.taps import Tap
    from explorer.graph.inference.inferred import Place
    from explorer.runtimes.scratch import ModelFile

    proto = model("a = Neg(x) b = Concat<axis = 0>(a, a, a) c = Abs(a) y = Neg(c)")
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    a, b, c = (Tap(Place(), name, 1) for name in "abc")
    monkeypatch.setattr(recording, "MAX_BYTES", 64)
    assert recording.record(ModelFile(path, proto), [], [], [a], [b, c], tmp_path / "r").taps == {a, c}
    with pytest.raises(recording.TooLarge):
        recording.record(ModelFile(path, proto), [], [], [b], [], tmp_path / "r")


def test_a_model_that_does_not_run_still_gives_evidence_on_its_sites():
    (match,) = Session(model(hardswish(y="h") + "y = local.Mystery(h)")).matches()
    result = match.compare()
    assert result.verdict == "agrees" and result.notes[0].startswith("Not run in its place, since no runtime")
    assert match.compare({"x": np.zeros((2, 4))}).verdict == "not run"


def test_the_runtime_is_loaded_only_in_the_sandbox_and_without_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = """import os, sys, functools, explorer.lessons
from explorer import explore
from explorer.runtimes.sandbox import SANDBOX
assert explore().session.matches()[0].compare().verdict == "agrees"
print("onnxruntime" in sys.modules, SANDBOX.run(functools.partial(os.getenv, "ORT_DISABLE_TELEMETRY"), 60))"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False 1\n"


def test_a_site_beside_a_sequence_runs_in_its_place():
    body = "q = SplitToSequence(x) m = ConcatFromSequence<axis = 0>(q) " + hardswish(x="m")
    (match,) = Session(model(body)).matches()
    result = match.compare()
    assert (result.verdict, result.notes) == ("agrees", ())


class MaskAsChoice(Rule):
    """Unlike the sum, this keeps the scores of a row that is masked entirely."""

    x, mask = Tensor(), Tensor()
    pattern = op.Softmax(x + mask)

    def replacement(self):
        return op.Softmax(self.x + (self.mask - op.ReduceMax(self.mask, axes=[-1])))


def test_a_masks_fill_is_not_taken_for_rounding():
    constants = "float[2,4] fill = {0, 0, 0, 0, -1e30, -1e30, -1e30, -1e30}"
    body = "m = Mul(fill, k) s = Add(x, m) y = Softmax(s)"
    (match, *_) = Session(model(body, "float[2,4] x, float k", constants=constants), [MaskAsChoice]).matches()
    result = match.compare({"k": 1.0})
    assert result.reason.endswith("on the values that your inputs give here")


def test_a_difference_on_generated_values_alone_says_so():
    proto = model(hardswish(top="top"), constants="float top = {7}")
    (match,) = Session(proto, [wrong_rules.LooseBound]).matches()
    note = "With the optimiser off, it agrees on the values that it got in the model."
    assert note in match.compare({"x": np.zeros((2, 4))}).notes
    assert note not in match.compare({"x": np.full((2, 4), 9)}).notes


def test_the_borders_of_similar_sites_are_recorded_before_other_values(monkeypatch):
    wishes = []
    record = recorder.Recorder._record

    def spy(self, needed, wished, seconds):
        wishes.extend(tap.name for tap in wished)
        return record(self, needed, wished, seconds)

    monkeypatch.setattr(recorder.Recorder, "_record", spy)
    body = (
        "early = Abs(x) other = Neg(early)" + hardswish(y="a") + hardswish(x="other", y="b") + "y = Sub(a, b)"
    )
    Session(model(body)).matches()[0].compare()
    assert wishes[:2] == ["other", "early"]


def test_a_site_that_gets_only_empty_tensors_is_varied_in_other_sizes():
    found = "sure = Greater(x, huge) found = Compress(x, sure)"
    proto = model(
        found + hardswish("found", top="top"),
        "float[n] x",
        "float[m] y",
        "float huge = {1e9}, float top = {6.12}",
    )
    (match,) = Session(proto, [wrong_rules.LooseBound]).matches()
    assert match.compare().verdict == "differs"
