"""Differences that lie in functions, sequences, left-out outputs and a model's ends."""

import json

import numpy as np
import pytest

from explorer import ExplorerError, Session
from explorer.api.session import review_of
from tests.helpers import assert_same_outputs, cli, model, noise, ops, runner, saved

X = {"x": noise(2, 4)}


def calling(call, function):
    return model(call, functions=f'<domain: "local", opset_import: ["" : 18]> F {function}')


def verdicts(before, after):
    return [match.compare().verdict for match in Session(before, proposal=after).matches()]


FUNCTIONS = {
    "another default": (
        ("y = local.F(x)", "<a: float = 1.0> (p) => (q) { q = Elu<alpha: float = @a>(p) }"),
        ("y = local.F(x)", "<a: float = 2.0> (p) => (q) { q = Elu<alpha: float = @a>(p) }"),
        "differs",
    ),
    "another attribute read": (
        ("y = local.F<a = 2.0, b = 3.0>(x)", "<a, b> (p) => (q) { c = Constant<value_float: float = @a>() q = Mul(p, c) }"),
        ("y = local.F<a = 2.0, b = 3.0>(x)", "<a, b> (p) => (q) { c = Constant<value_float: float = @b>() q = Mul(p, c) }"),
        "differs",
    ),
    "fewer inputs": (
        ("y = local.F(x, two)", "(p, r) => (q) { q = Mul(p, r) }"),
        ("y = local.F(x)", "(p) => (q) { q = Add(p, p) }"),
        "agrees",
    ),
    "inputs in another order": (
        ("y = local.F(x, two)", "(p, r) => (q) { q = Sub(p, r) }"),
        ("y = local.F(two, x)", "(r, p) => (q) { q = Sub(p, r) }"),
        "agrees",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", FUNCTIONS)
def test_another_function_of_the_same_name_comes_with_its_call(case):
    ours, theirs, verdict = FUNCTIONS[case]
    session = Session(calling(*ours), proposal=(after := calling(*theirs)))
    (change,) = session.matches()
    assert (change.rule, change.compare().verdict) == ("F → F_proposed", verdict)
    session.accept(change)
    assert_same_outputs(after, session.to_proto(), X)


def test_an_inlined_function_goes_with_its_last_call():
    before = calling("a = local.F(x) y = local.F(a)", "(p) => (q) { q = Neg(p) }")
    session = Session(before, proposal=model("a = Neg(x) y = Neg(a)"))
    session.accept(session.matches()[0])
    assert_same_outputs(before, session.to_proto(), X)
    session.accept_all()
    assert ops(session.to_proto()) == {"Neg": 2}


def test_a_node_without_its_first_output_can_be_changed(tmp_path):
    before, after = (
        model(
            '"", y = RNN<hidden_size = 1>(x, w, r)',
            "float[2,1,1] x",
            "float[1,1,1] y",
            f"float[1,1,1] w = {{{weight}}}, float[1,1,1] r = {{1}}",
        )
        for weight in (0.1, 0.2)
    )
    assert verdicts(before, after) == ["differs"]
    session = Session(before, proposal=after)
    session.accept_all()
    session.save_recipe(recipe := tmp_path / "review.json")
    (again := Session(before, proposal=after)).replay(recipe)
    assert_same_outputs(after, again.to_proto(), {"x": noise(2, 1, 1)})


@pytest.mark.parametrize(("index", "verdict"), [(1, "agrees"), (2, "differs")])
def test_a_change_that_reads_a_sequence_gets_the_real_one(index, verdict):
    body = "n = Neg(x) s = SequenceConstruct(x, x, n) y = SequenceAt(s, i)"
    before, after = (model(body, constants=f"int64 i = {{{i}}}") for i in (0, index))
    assert verdicts(before, after) == [verdict]


def test_merging_two_random_draws_does_not_agree():
    before = model("a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)")
    assert verdicts(before, model("a = RandomUniformLike(x) y = Sub(a, a)")) == ["differs"]


def test_a_change_of_an_outputs_element_type_is_blocked():
    after = model("a = Relu(x) y = Cast<to = 11>(a)", outputs="double[2,4] y")
    (blocked,) = Session(model("y = Relu(x)"), proposal=after).blocked()
    assert "f64[2,4] instead of f32[2,4]" in blocked.reasons[0]


def test_an_input_with_a_default_does_not_serve_for_another():
    ends = {"inputs": "float[2,4] x, float a, float b", "constants": "float a = {1}, float b = {1}"}
    before = model("n = Neg(a) s = Add(x, n) y = Mul(s, b)", **ends)
    session = Session(before, proposal=model("s = Sub(x, a) y = Mul(b, s)", **ends))
    other = Session(
        model("s = Sub(x, a) y = Mul(s, b)", **ends),
        proposal=model("t = Neg(a) u = Add(t, x) y = Mul(b, u)", **ends),
    )
    feed = X | {"a": np.array(3, "f"), "b": np.array(5, "f")}
    for review in (session, other):
        assert review.accept_all()
        np.testing.assert_allclose(runner(review.to_proto())(feed), runner(before)(feed), rtol=1e-6)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        [
            model("y = Relu(x)", outputs="float[2,4] y, float w", constants=f"float w = {{{w}}}")
            for w in (1, 2)
        ],
        [
            model("y = Neg(x)", outputs="float[2,4] y, float[2,4] x"),
            model("y = Neg(x) z = Relu(x)", outputs="float[2,4] y, float[2,4] z"),
        ],
    ],
    ids=["a constant", "an input"],
)
def test_diff_fails_on_an_output_that_no_node_makes(before, after, tmp_path):
    a, b = saved(tmp_path, before, after)
    result = cli("diff", a, b)
    assert result.exit_code == 1 and "and the proposal gives" in result.output
    assert cli("diff", a, a).exit_code == 0


def test_a_recipe_with_an_impossible_path_gets_one_sentence(tmp_path):
    session = Session(before := model("y = Relu(x)"), proposal=model("y = Abs(x)"))
    session.accept_all()
    session.save_recipe(recipe := tmp_path / "review.json")
    content = json.loads(recipe.read_text("utf-8")) | {"proposal": {"name": "b", "model": "b" * 5000}}
    recipe.write_text(json.dumps(content), "utf-8")
    with pytest.raises(ExplorerError, match="give it with --proposal"):
        Session(before).replay(recipe)


def test_a_relu_that_a_quantiser_leaves_to_its_range_goes_with_that_rounding():
    before = model("a = Sin(x) b = Relu(a) c = Neg(b) y = Cos(c)")
    rounding = "q = QuantizeLinear(b, step, start) d = DequantizeLinear(q, step, start)"
    constants = "float step = {0.004}, uint8 start = {0}"
    after = model(f"b = Sin(x) {rounding} c = Neg(d) y = Cos(c)", constants=constants)
    session = Session(before, proposal=after)
    assert [match.nodes[-1] for match in session.matches()] == ["b"]
    assert session.matches()[0].compare(atol=0.01).verdict == "agrees"
    session.accept_all()
    assert_same_outputs(before, session.to_proto(), X, tolerance=0.01)


def test_dropping_an_input_that_only_the_first_caller_can_do_without_differs():
    call = "a = local.F(x, zero) y = local.F(a, two)"
    before = calling(call, "(p, r) => (q) { n = Neg(p) q = Sum(n, r) }")
    assert verdicts(before, calling(call, "(p, r) => (q) { n = Neg(p) q = Sum(n) }")) == ["differs"]


def test_a_duplicate_in_a_function_agrees_and_says_that_one_call_was_run():
    call = "a = local.F(x) y = local.F(a)"
    before = calling(call, "(p) => (q) { m = Neg(p) n = Neg(p) q = Mul(m, n) }")
    (change,) = Session(before, proposal=calling(call, "(p) => (q) { m = Neg(p) q = Mul(m, m) }")).matches()
    result = change.compare()
    assert result.verdict == "agrees" and "one turn or call only" in result.notes[-1]


BRANCHES = "<then_branch = t () => (float[2,4] a) { a = Relu(x) }, else_branch = e () => (float[2,4] b) { b = Neg(x) }>"


@pytest.mark.parametrize("kept", ["Relu", "Neg"])
@pytest.mark.parametrize(
    ("switch", "test"),
    [
        ("bool on", "c = Not(on)"),
        ("int64 on", "c = Cast<to = 9>(on)"),
        ("int64[1] on", "c = Equal(on, first)"),
    ],
)
def test_dropping_a_branch_that_an_input_chooses_differs(switch, test, kept):
    before, after = (
        model(body, inputs=f"float[2,4] x, {switch}", constants="int64 first = {1}")
        for body in (f"{test} y = If(c) {BRANCHES}", f"y = {kept}(x)")
    )
    assert verdicts(before, after) == ["differs"]


@pytest.mark.parametrize("limit", ["Min(a, far)", "Clip(a, , far)"])
def test_dropping_a_far_bound_differs(limit):
    before, after = (
        model(f"a = Neg(x) y = {result}", constants="float far = {500}") for result in (limit, "Identity(a)")
    )
    assert verdicts(before, after) == ["differs"]


def after_a_detector(rest, test="Less(x, huge)"):
    """No ordinary input is found."""
    found = f"sure = {test} found = Compress(x, sure)"
    return model(f"{found} {rest}", "float[n] x", "float[m] y", "float huge = {-1e9}")


def test_a_change_behind_a_detector_gets_inputs_that_are_found():
    before = after_a_detector("a = Neg(found) y = Neg(a)")
    assert verdicts(before, after_a_detector("y = Abs(found)")) == ["differs"]
    assert verdicts(before, after_a_detector("y = Sub(found, zero)")) == ["agrees"]


def test_neither_a_change_nor_a_whole_model_is_judged_on_empty_tensors():
    before, after = (after_a_detector(f"y = {op}(found)", "Less(x, x)") for op in ("Neg", "Abs"))
    assert verdicts(before, after) == ["not run"]
    session = Session(before, proposal=after)
    session.accept_all()
    assert session.compare().reason.startswith("y was empty on every input")


def test_the_nodes_that_a_kind_saves_include_the_constants_that_go():
    constants = "k = Constant<value_float = 1.0>() m = Constant<value_float = 5.0>()"
    before = model(f"{constants} a = Mul(x, k) b = Neg(a) y = Sub(m, b)")
    session = Session(before, proposal=model("m = Constant<value_float = 5.0>() y = Add(m, x)"))
    (kind,) = review_of(session).proposal.kinds
    saved = kind.nodes_saved
    session.accept_all()
    assert saved == len(before.graph.node) - len(session.to_proto().graph.node) == 3
