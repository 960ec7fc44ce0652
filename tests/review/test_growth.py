"""The work for a decision does not grow with the size of the model."""

import sys

import pytest

from explorer import Session
from tests.benchmarks.growing import many_functions
from tests.helpers import assert_same_outputs, model, noise, ops

FILL = "f = ConstantOfShape<value = float[1] {2}>(row)"


def in_a_row(step, first="v0 = Relu(x)"):
    def make(number):
        steps = " ".join(step.format(i=i, j=i + 1) for i in range(number))
        return model(
            f"{first} {steps} y = Add(x, v{number})", constants="int64[2] row = {1, 4}, int64[2] all = {2, 4}"
        )

    return make


def side_by_side(step, joiner="Sum"):
    def make(number):
        steps = " ".join(f"u{i + 1} = Sin(u{i}) {step.format(i=i)}" for i in range(number))
        joined = ", ".join(f"v{i}" for i in range(number))
        return model(f"u0 = Relu(x) {steps} y = {joiner}({joined}, u{number})", outputs="float[?,4] y")

    return make


MODELS = {
    "identities in a row": in_a_row("v{j} = Identity(v{i})"),
    "casts in a row": in_a_row("v{j} = Cast<to = 1>(v{i})"),
    "a fill that each layer expands": in_a_row("e{i} = Expand(f, all) v{j} = Max(v{i}, e{i})", f"{FILL} v0 = Relu(x)"),
    "identities before a Concat": side_by_side("v{i} = Identity(u{i})", "Concat<axis = 0>"),
    "duplicates before a Sum": side_by_side("v{i} = Abs(x)"),
    "constants before a Sum": side_by_side("v{i} = Sqrt(two)"),
    "fusions before a Sum": side_by_side("s{i} = Sigmoid(u{i}) v{i} = Mul(s{i}, u{i})"),
}  # fmt: skip


def lines_run_by(work):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_twice_the_model_is_twice_the_work(make):
    session = Session(proto := make(70), target=24)
    assert session.accept_all() >= 69
    assert "Identity" not in ops(result := session.to_proto())
    assert_same_outputs(proto, result, {"x": noise(2, 4)})
    small, large = (lines_run_by(Session(make(number), target=24).accept_all) for number in (70, 140))
    assert large < 2.15 * small


def test_two_wide_nodes_become_twins_once_their_inputs_are_one():
    copies = " ".join(f"a{i} = Identity(x) b{i} = Identity(x)" for i in range(70))
    first, second = (", ".join(f"{name}{i}" for i in range(70)) for name in "ab")
    session = Session(proto := model(f"{copies} p = Sum({first}) q = Sum({second}) y = Mul(p, q)"))
    session.accept_all()
    assert ops(session.to_proto()) == {"Sum": 1, "Mul": 1}
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 4)})
    session.undo()
    assert session.to_proto() == proto


def test_a_wide_node_can_read_a_value_that_becomes_an_output():
    body = f"r = Relu(x) c = Identity(r) y = Identity(r) z = Sum({', '.join(['c'] * 70)})"
    session = Session(proto := model(body, outputs="float[2,4] y, float[2,4] z"))
    session.accept_all()
    assert ops(session.to_proto()) == {"Relu": 1, "Sum": 1}
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 4)})


def test_new_nodes_in_many_functions_with_one_result_name_get_short_names_of_their_own():
    session = Session(many_functions(50))
    assert session.accept_all() == 50
    names = [node.name for function in session.to_proto().functions for node in function.node]
    assert len(set(names)) == 50
    assert max(map(len, names)) < 20
