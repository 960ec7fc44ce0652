"""What counts as a change, and what each is called."""

import pytest

from explorer import ExplorerError, Session
from explorer.api.session import review_of
from tests.helpers import NORM, chain, hardswish, layernorm, model, ops, renamed

WEIGHT = "float[4,4] w = {1,2,3,4, 5,6,7,8, 9,1,2,3, 4,5,6,7}"


def changes(before, after, **options):
    session = Session(model(before, **options), proposal=model(after, **options))
    return [(match.rule, *match.nodes) for match in session.matches()]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            "a = Relu(x)" + hardswish("a", "b") + "y = Neg(b)",
            "a = Relu(x) b = HardSwish(a) y = Neg(b)",
            [("Add, Clip, Mul, Div → HardSwish", "b_shifted", "b_gate", "b_gated", "b")],
        ),
        ("a = Identity(x) y = Relu(a)", "y = Relu(x)", [("Identity → nothing", "a")]),
        ("a = Relu(x) y = Identity(a)", "y = Relu(x)", [("Identity → nothing", "y")]),
        ("a = Sub(x, zero) y = Relu(a)", "y = Relu(x)", [("Sub → nothing", "a")]),
        ("a = Add(x, eps) y = Relu(a)", "y = Relu(x)", [("Add → nothing", "a")]),
        ("a = Relu(x) b = Relu(x) y = Add(a, b)", "a = Relu(x) y = Add(a, a)", [("Relu → nothing (a duplicate)", "b")]),
        (
            "a = Relu(x) b = Neg(a) c = Relu(x) d = Neg(c) y = Add(b, d)",
            "a = Relu(x) b = Neg(a) y = Add(b, b)",
            [("Relu, Neg → nothing (a duplicate)", "c", "d")],
        ),
        ("a = Neg(x) y = Relu(x)", "y = Relu(x)", [("Neg → nothing (unused)", "a")]),
        ("a = Mul(two, three) y = Add(x, a)", "a = Constant<value = float {6}>() y = Add(x, a)", [("Mul → a constant", "a")]),
        ("y = Mul(x, two)", "y = Mul(x, three)", [("Mul → Mul with other constants", "y")]),
        ("y = Elu(x)", "y = Elu<alpha = 2.0>(x)", [("Elu → Elu with other attributes", "y")]),
        ("a = Relu(x) y = Sub(a, x)", "a = Relu(x) y = Sub(x, a)", [("Sub → Sub with other inputs", "y")]),
    ],
    ids=range(12),
)  # fmt: skip
def test_a_change_is_named_for_what_it_does(before, after, expected):
    assert changes(before, after) == expected


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = Mul(x, two)", "c = Constant<value = float {2}>() y = Mul(x, c)"),
        ("y = Elu(x)", "y = Elu<alpha = 1.0>(x)"),
        ("[first] y = Elu(x)", "[second] y = Elu(x)"),
        ("a = Relu(x) b = Neg(x) y = Sub(a, b)", "q = Neg(x) p = Relu(x) y = Sub(p, q)"),
    ],
    ids=["constant node", "default spelled out", "node name", "order and value names"],
)
def test_another_spelling_is_no_change(before, after):
    assert changes(before, after) == []


def test_a_shape_that_is_spelled_otherwise_changes_with_its_reshape():
    before = model("s = Shape(x) a = Relu(x) y = Reshape(a, s)", "float[N,4] x", "float[N,4] y")
    after = model("a = Relu(x) y = Reshape(a, s)", "float[N,4] x", "float[N,4] y", "int64[2] s = {0, -1}")
    (change,) = Session(before, proposal=after).matches()
    assert (change.rule, change.compare().verdict) == ("Shape, Reshape → Reshape", "agrees")


def test_the_outputs_of_one_new_node_are_one_change():
    constants = "int64[1] at0 = {0}, int64[1] at2 = {2}, int64[1] at4 = {4}, int64[1] axis = {1}"
    before = "a = Slice(x, at0, at2, axis) b = Slice(x, at2, at4, axis) y = Concat<axis = 1>(b, a)"
    after = "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 1>(b, a)"
    assert changes(before, after, constants=constants) == [("Slice ×2 → Split", "a", "b")]


def test_a_name_that_means_something_else_joins_two_changes():
    before = "a = Mul(x, two) y = MatMul(a, w)"
    after = "a = MatMul(x, w) y = Mul(a, two)"
    assert changes(before, after, constants=WEIGHT) == [("Mul, MatMul → MatMul, Mul", "a", "y")]


def test_where_names_are_gone_numbers_pair_the_values():
    session = Session(original := chain(39), ["hardswish", "layernorm"])
    session.accept_all()
    fused = session.to_proto()
    inner = [name for node in fused.graph.node for name in node.output if name != "y"]
    session = Session(original, proposal=renamed(fused, {name: f"t{i}" for i, name in enumerate(inner)}))
    assert [len(match.nodes) for match in session.matches()] == [9, 4] * 3


def test_with_a_proposal_only_its_changes_are_offered_unless_rules_are_named():
    before = model(layernorm("x", "a") + hardswish("a"), constants=NORM)
    after = model(layernorm("x", "a") + "y = HardSwish(a)", constants=NORM)
    kind = "Add, Clip, Mul, Div → HardSwish"
    assert [match.rule for match in Session(before, proposal=after).matches()] == [kind]
    session = Session(before, "layernorm", proposal=after)
    assert [match.rule for match in session.matches()] == ["layernorm", kind]
    session.accept_all()
    assert ops(session.to_proto()) == {"LayerNormalization": 1, "HardSwish": 1}


def test_what_differs_outside_the_nodes_is_told():
    before = model("y = Relu(x) z = Neg(x)", "float[2,4] x, int64 unused", "float[2,4] y, float[2,4] z")
    after = model("y = Relu(data)", "float[2,4] data, int64 unused")
    after.metadata_props.add(key="author", value="optimiser")
    session = Session(before, proposal=after)
    assert review_of(session).proposal.notes == [
        "The proposal renames the input x to data.",
        "The proposal drops the output z.",
        "The proposal has other metadata: author.",
    ]
    session.accept_all()
    assert session.to_proto() == before


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        (model("y = Relu(image)", "float[1,3,8,8] image", "float[1,3,8,8] y"), "not a version of this model"),
        (model("a = Sin(x) y = Cos(a)", "float[N,4] x", "float[N,4] y"), "no inner value in common"),
        (chain(65).SerializeToString()[:-40], "The model"),
    ],
    ids=["other inputs", "other nodes", "cut short"],
)
def test_a_second_model_that_cannot_be_cut_gets_one_sentence(proposal, message):
    with pytest.raises(ExplorerError, match=message):
        Session(chain(65), proposal=proposal)
