"""Any choice of changes, in any order, gives a model that runs."""

from itertools import permutations

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from tests.helpers import assert_same_outputs, chain, hardswish, model, noise, ops, with_weights

X = {"x": noise(2, 4)}


def branch(body, name):
    return f"{name} = {name} () => (float[2,4] {name}_out) {{ {body.replace('OUT', f'{name}_out')} }}"


def choice(result, then, otherwise):
    return f"{result} = If<{branch(then, 'then_branch')}, {branch(otherwise, 'else_branch')}>(flag)"


def loop(body):
    step = f"step (int64 i, bool go, float[2,4] s) => (bool on, float[2,4] t) {{ on = Identity(go) {body} }}"
    return f"y = Loop<body = {step}>(times, flag, x)"


OPTIONS = {"inputs": "float[2,4] x, bool flag", "constants": "int64 times = {2}"}
PAIRS = {
    "a node that two changes lose": (
        "n = Neg(x) a = Sub(x, n) b = Mul(n, n) y = Add(a, b)",
        "a = Add(x, x) b = Mul(x, x) y = Add(a, b)",
    ),
    "a node that two changes bring": (
        "a = Sub(two, x) b = Sub(three, x) y = Mul(a, b)",
        "n = Neg(x) a = Add(two, n) b = Add(three, n) y = Mul(a, b)",
    ),
    "a value that one change drops and another needs": (
        "n = Neg(x) a = Neg(n) b = Sub(two, x) y = Mul(a, b)",
        "n = Neg(x) a = Max(x, x) b = Add(two, n) y = Mul(a, b)",
    ),
    "a value that the original makes later": (
        "a = Sub(two, x) c = Relu(a) n = Neg(x) y = Mul(c, n)",
        "n = Neg(x) a = Add(two, n) c = Relu(a) y = Mul(c, n)",
    ),
    "a new name that the original has given away": (
        "a = Shape(x) b = Sub(two, x) c = Reshape(b, a) y = Relu(c)",
        "a = Neg(x) c = Add(two, a) y = Relu(c)",
    ),
    "inside an If": (
        "a = Identity(x)" + choice("y", hardswish("a", "OUT"), "OUT = Sub(zero, a)"),
        choice("y", "OUT = HardSwish(x)", "OUT = Neg(x)"),
    ),
    "inside a Loop": (loop(hardswish("s", "t")), loop("t = HardSwish(s)")),
    "a new If that reads a removed value's source": (
        "a = Identity(x) n = Neg(a) r = Relu(a) w = Where(flag, r, n) y = Add(w, a)",
        choice("w", "OUT = Relu(x)", "OUT = Neg(x)") + "y = Add(w, x)",
    ),
    "an If that goes": (
        choice("w", "OUT = Relu(x)", "OUT = Neg(x)") + "y = Abs(w)",
        "r = Relu(x) n = Neg(x) w = Where(flag, r, n) y = Abs(w)",
    ),
}


@pytest.mark.parametrize("case", PAIRS)
def test_every_order_stays_right_and_ends_in_the_proposal(case):
    before, after = (model(body, **OPTIONS) for body in PAIRS[case])
    session = Session(before, proposal=after)
    ids = [match.id for match in session.matches()]
    assert ids and not session.blocked()
    for order in permutations(ids):
        for match in order:
            session.accept(match)
            onnx.checker.check_model(result := session.to_proto(), full_check=True)
            for flag in (True, False):
                assert_same_outputs(before, result, X | {"flag": np.array(flag)})
        assert ops(session.to_proto()) == ops(after)
        while session.undo():
            pass
        assert session.to_proto() == before


@pytest.mark.parametrize("case", PAIRS)
def test_a_right_change_agrees(case):
    before, after = (model(body, **OPTIONS) for body in PAIRS[case])
    assert {match.compare().verdict for match in Session(before, proposal=after).matches()} == {"agrees"}


def test_a_change_that_alone_would_make_a_cycle_says_which_it_needs():
    before = model("a = Mul(x, two) b = Mul(a, three) y = Add(a, b)")
    after = model("b = Mul(x, six) a = Div(b, three) y = Add(a, b)")
    session = Session(before, proposal=after)
    (blocked,) = session.blocked()
    assert "Accept the change at b first." in blocked.reasons[0]
    assert session.accept_all() == 2
    assert_same_outputs(before, session.to_proto(), X)


def test_a_new_function_and_domain_come_with_their_change():
    function = '<domain: "local", opset_import: ["" : 18]> Twice (p) => (q) { q = Add(p, p) }'
    before = model("a = Mul(x, two) y = Sub(zero, a)")
    session = Session(before, proposal=model("a = local.Twice(x) y = Neg(a)", functions=function))
    call, negation = session.matches()
    session.accept(negation)
    assert not session.to_proto().functions and len(session.to_proto().opset_import) == 1
    assert call.compare().verdict == "agrees"
    session.accept(call)
    assert_same_outputs(before, session.to_proto(), X)


@pytest.mark.parametrize(("ours", "theirs"), [(13, 18), (18, 14)])
def test_a_proposal_at_another_opset(ours, theirs):
    before = model(hardswish("x", "a") + "y = Softmax(a)", opset=ours)
    session = Session(before, proposal=model("a = HardSwish(x) y = Softmax(a)", opset=theirs))
    assert [decision.action for decision in session.decisions] == ["upgrade"] * (theirs > ours)
    (change,) = session.matches()
    assert change.compare().verdict == "agrees"
    session.accept(change)
    assert session.opset == 18
    assert_same_outputs(before, session.to_proto(), X)


def test_a_node_that_only_onnx_runtime_knows_is_exported_with_a_note(tmp_path):
    before = model("y = Relu(x)", opset=11)
    after = model("y = LayerNormalization(x, scale)", constants="float[4] scale = {1, 1, 1, 1}", opset=11)
    session = Session(before, proposal=after)
    session.accept_all()
    on_the_standard, note = session.export(tmp_path / "out.onnx")
    assert "not standard ONNX at opset 11: 1 LayerNormalization" in on_the_standard
    assert "LayerNormalization as the proposal does" in note


def weighted(body, **weights):
    return with_weights(model(body, "float[2,64] x", "float[2,64] y"), **weights)


def test_external_data_on_both_sides(tmp_path):
    w = noise(64, 64)
    before = weighted("a = MatMul(x, w) b = Mul(a, two) y = MatMul(b, v)", w=w, v=w.T)
    after = weighted("b = MatMul(x, w) y = MatMul(b, v)", w=2 * w, v=w.T)
    feed = {"x": noise(2, 64)}
    expected = before.SerializeToString()
    for name, proto in (("a", before), ("b", after)):
        (tmp_path / name).mkdir()
        onnx.save(proto, tmp_path / name / "model.onnx", save_as_external_data=True, location="weights")
    session = Session(tmp_path / "a/model.onnx", proposal=tmp_path / "b/model.onnx")
    (change,) = session.matches()
    assert (change.rule, change.compare().verdict) == ("MatMul, Mul → MatMul", "agrees")
    session.accept(change)
    with pytest.raises(ExplorerError, match="file of the"):
        session.export(tmp_path / "b/weights")
    session.export(out := tmp_path / "out.onnx")
    assert_same_outputs(expected, out, feed)


def test_a_recipe_brings_its_proposal_along(tmp_path):
    fusing = Session(original := chain(26))
    fusing.accept_all()
    fusing.export(tmp_path / "fused.onnx")
    session = Session(original, proposal=tmp_path / "fused.onnx")
    first, second, *_ = session.matches()
    session.accept(second)
    session.reject(first)
    assert session.accept_all() == 2
    session.save_recipe(recipe := tmp_path / "review.json")
    (again := Session(original)).replay(recipe)
    assert again.to_proto() == session.to_proto()
    (tmp_path / "fused.onnx").rename(tmp_path / "renamed.onnx")
    (again := Session(original)).replay(recipe)
    assert again.to_proto() == session.to_proto()
    (tmp_path / "elsewhere").mkdir()
    moved = (tmp_path / "renamed.onnx").rename(tmp_path / "elsewhere" / "moved.onnx")
    with pytest.raises(ExplorerError, match=r"is not at 'fused\.onnx'; give it with --proposal"):
        Session(original).replay(recipe)
    (again := Session(original, proposal=moved)).replay(recipe)
    assert again.take_back(again.decisions[0]) == []
    assert [match.id for match in again.matches()] == [second.id]
