import json
from functools import partial

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Rule, Scalar, Session, Tensor
from explorer.evidence.tolerance import Tolerance
from explorer.review import evidence
from tests import wrong_rules
from tests.helpers import NORM, cli, hardswish, layernorm, model, noise, runner, saved

WRONG = [
    (wrong_rules.LooseBound, model(hardswish(top="top"), constants="float top = {6.12}")),
    (wrong_rules.DropsEpsilon, model(layernorm(), constants=NORM)),
    (wrong_rules.WrongAxis, model(layernorm(), "float[N,4] x", "float[N,4] y", NORM)),
    (wrong_rules.SwapsOperands, model("n = Neg(z) y = Add(x, n)", "float[2,4] x, float[2,4] z")),
]


def accepted(proto, rules=None):
    session = Session(proto, rules)
    assert session.accept_all()
    return session


@pytest.mark.parametrize(("rule", "proto"), WRONG, ids=[rule.name for rule, _ in WRONG])
def test_a_wrong_rule_is_caught_at_its_match_in_the_whole_model_and_by_bisect(rule, proto):
    session = accepted(proto, [rule])
    match = session.decisions[0].match
    result = match.compare()
    assert result.verdict == session.compare().verdict == "differs"
    assert session.bisect() == match
    worst = result.elements[0]
    assert abs(result.after.flat[worst] - result.before.flat[worst]) == pytest.approx(
        result.largest_error, rel=1e-3
    )
    assert "x" in result.inputs and "data:image/png" in result._repr_html_()


def test_bisect_finds_one_wrong_rewrite_among_200_right_ones():
    names = ["x", *(f"v{i}" for i in range(200)), "y"]
    blocks = (
        hardswish(names[i], f"h{i}", "top" if i == 137 else "six")
        + f"k{i} = Mul(h{i}, small) {names[i + 1]} = Add({names[i]}, k{i})"
        for i in range(201)
    )
    proto = model("".join(blocks), constants="float top = {6.12}, float small = {0.02}")
    session = Session(proto, [wrong_rules.LooseBound])
    assert session.accept_all() == 201
    assert session.bisect().nodes[-1] == "h137"
    session.take_back(session.bisect())
    assert session.bisect() is None


def test_a_right_rule_agrees_with_its_error_and_times():
    result = Session(model(hardswish())).matches()[0].compare()
    assert result.verdict == "agrees" and result.trials > 10
    assert result.largest_error < 1e-4 and result.seconds_before > 0 and result.seconds_after > 0
    assert str(result).startswith(f"Agrees on {result.trials} inputs, largest difference")


def test_nan_and_infinity_are_compared():
    assert (
        Session(model("y = Sub(x, x)"), [wrong_rules.IgnoresNan]).matches()[0].compare().verdict == "differs"
    )
    odd = np.array([np.nan, np.inf, -np.inf, 1], np.float32)
    assert Tolerance().measure(odd, odd).largest_error == 0
    assert list(Tolerance(rtol=9, atol=9).measure(odd, np.roll(odd, 1)).mismatch.elements) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("dtype", "differs"), [(np.float16, False), (np.float32, True), (np.float64, True), (np.int64, True)]
)
def test_the_tolerance_suits_the_type(dtype, differs):
    assert bool(Tolerance().measure(np.array([1000], dtype), np.array([1001], dtype)).mismatch) == differs


@pytest.mark.parametrize(
    ("before", "after", "dtype", "atol", "differs"),
    [
        (7, 8, np.uint8, 1, False),
        (9, 7, np.uint8, 1, True),
        (2**60, 2**60 + 50, np.int64, 0.5, True),
        (-(2**63), 2**63 - 1, np.int64, 1e18, True),
        (2**64 - 1, 2**64 - 3, np.uint64, 2, False),
        (False, True, bool, None, True),
    ],
)
def test_integers_may_be_as_far_apart_as_atol(before, after, dtype, atol, differs):
    distance = Tolerance(atol=atol).measure(np.array([before], dtype), np.array([after], dtype))
    assert (bool(distance.mismatch), distance.largest_error) == (differs, float(abs(after - before)))


class AddsFactors(Rule):
    """Right for 2 and 2 alone."""

    x, first, second = Tensor(), Scalar(), Scalar()
    pattern = x * first * second

    def replacement(self):
        return self.x * (self.first + self.second)


def test_a_verdict_does_not_outlive_a_rewrite_inside_its_site():
    session = Session(model("a = Mul(x, two) b = Mul(a, two) y = Mul(b, two)"), [AddsFactors])
    last = session.matches()[-1]
    assert session.accept_agreeing() == 1
    assert session.matches() == [last] and session.compare().verdict == "agrees"


def test_accepting_what_agrees_reads_the_inputs_once(monkeypatch):
    readings, read = [], evidence.read
    monkeypatch.setattr(evidence, "read", lambda *given: readings.append(given) or read(*given))
    session = Session(model(layernorm(), constants=NORM))
    assert session.accept_agreeing(inputs={"x": noise(2, 4)}) == 2
    assert len(readings) == 1


def test_the_tolerance_can_be_set():
    assert accepted(WRONG[0][1], [WRONG[0][0]]).compare(rtol=0.05).verdict == "agrees"


def test_the_users_inputs_in_every_form(tmp_path):
    session = accepted(WRONG[0][1], [WRONG[0][0]])
    for data, verdict in ((np.zeros((2, 4)) + np.arange(4) / 2, "agrees"), (np.full((2, 4), 9.0), "differs")):
        np.savez(tmp_path / "inputs.npz", x=data)
        (folder := tmp_path / "test_data_set_0").mkdir(exist_ok=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(data.astype(np.float32)), folder / "input_0.pb")
        for inputs in ({"x": data}, [{"x": data.tolist()}], tmp_path / "inputs.npz", folder, str(tmp_path)):
            result = session.compare(inputs)
            assert (result.verdict, result.trials) == (verdict, 1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"xx": 0}, "did you mean 'x'"), ({"x": noise(4)}, r"must be f32\[2,4\]"), ({"x": "text"}, "convert it"), ("none.npz", "cannot be read"), (__file__, "cannot be read"), (3, "No inputs")],
    ids=range(6),
)  # fmt: skip
def test_bad_inputs_get_one_sentence(inputs, message):
    with pytest.raises(ExplorerError, match=message):
        accepted(model(hardswish())).compare(inputs)


@pytest.mark.parametrize("timeout", [-1, 0, float("nan"), "60"])
def test_a_time_limit_has_to_be_above_zero(timeout):
    session = Session(model("y = Relu(x)"), proposal=model("y = Max(x, zero)"))
    (match,) = session.matches()
    budget = partial(session.accept_within, 40)
    for run in (session.compare, session.bisect, session.trace, budget, match.compare, match.output_snr):
        with pytest.raises(ExplorerError, match=f"{timeout!r} is no time limit"):
            run(timeout=timeout)


def test_outputs_that_never_vary_show_nothing():
    body = hardswish(y="h") + "y = Mul(h, zero)"
    assert accepted(model(body)).compare().reason.startswith("y was the same on every input")
    result = accepted(model(body + " z = Neg(h)", outputs="float[2,4] y, float[2,4] z")).compare()
    assert result.verdict == "agrees" and "y is constant" in result.notes[0]


def test_what_no_runtime_can_run_is_not_run():
    session = accepted(model(hardswish(y="h") + "y = local.Mystery(h)"))
    assert session.compare().verdict == "not run"
    with pytest.raises(ExplorerError, match="nothing to bisect by: no runtime here can load the original"):
        session.bisect()


def test_a_hang_in_the_runtime_is_stopped_and_the_decisions_stay():
    body = """y = Loop(forever, "", h) <body = step (int64 i, bool go, float[2,4] v) => (bool again, float[2,4] w) {
        again = Identity(go)  w = Neg(v) }>"""
    session = accepted(model(hardswish(y="h") + body, constants="int64 forever = {9223372036854775807}"))
    assert "no answer within 3 s" in session.compare(timeout=3).reason
    assert len(session.decisions) == 1
    assert accepted(model(hardswish())).compare().verdict == "agrees"


def test_the_command_exits_with_1_when_outputs_differ(tmp_path):
    a, b, c = saved(
        tmp_path, WRONG[0][1], model(hardswish()), model("y = Transpose(x)", outputs="float[4,2] y")
    )
    for other, status, verdict in ((a, 0, "agrees"), (b, 1, "differs"), (c, 1, "differs")):
        result = cli("compare", a, other, "--json")
        assert (result.exit_code, json.loads(result.output, parse_constant=pytest.fail)["verdict"]) == (
            status,
            verdict,
        )


@pytest.mark.parametrize(
    ("before", "after", "inputs", "outputs"),
    [
        ("c = Clip(x, zero, six) y = Concat<axis = 0>(c, mask)", "c = Relu(x) y = Concat<axis = 0>(c, mask)", "float[8] x", "float[?] y"),
        ("y = Abs(x)", "y = Identity(x)", "int32[2,4] x", "int32[2,4] y"),
        ("y = Abs(x)", "y = Identity(x)", "int64[4] x", "int64[4] y"),
        ("a = Abs(k) y = Mul(x, a)", "y = Mul(x, k)", "float[8] x, float k", "float[8] y"),
    ],
    ids=["beside a mask", "integers", "sizes", "a setting"],
)  # fmt: skip
def test_generated_inputs_reach_the_difference(tmp_path, before, after, inputs, outputs):
    models = (model(body, inputs, outputs, "float[2] mask = {-1e9, -1e9}") for body in (before, after))
    assert cli("compare", *saved(tmp_path, *models)).exit_code == 1


@pytest.mark.parametrize(
    ("neighbour", "result"),
    [("Unsqueeze<axes = [0]>", "float[1,2,3,4] y"), ("Softmax<axis = 1>", "float[2,3,4] y")],
)
def test_a_waiting_match_runs_beside_nodes_that_the_new_opset_spells_otherwise(neighbour, result):
    session = Session(model(hardswish(y="h") + f"y = {neighbour}(h)", "float[2,3,4] x", result, opset=11))
    (match,) = session.blocked()
    wider = match._finding.site_models().wider
    feed = {"x": noise(2, 3, 4)}
    np.testing.assert_allclose(runner(wider.after)(feed), runner(wider.before)(feed), atol=1e-6)
    assert (match.needs_opset, match.compare().verdict) == (14, "agrees")
