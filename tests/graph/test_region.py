"""Some nodes and their border."""

import numpy as np
import onnx
import pytest

from explorer import Session
from explorer.api.session import review_of
from explorer.graph.region import Region, side_by_side
from tests.helpers import assert_same_outputs, hardswish, model, noise


def region(session, names):
    values = review_of(session).graph.main.values
    return Region(values[name].producer for name in names.split())


def names(values):
    return [value.name for value in values]


def test_its_border_is_what_it_reads_and_what_others_use():
    found = region(
        Session(model("r = Relu(x) a = Mul(r, two) b = Add(a, x) c = Neg(b) y = Sub(c, a)")), "c a b"
    )
    assert [node.op for node in found.nodes] == ["Mul", "Add", "Neg"]
    assert (names(found.inputs), names(found.constants), names(found.results)) == (
        ["r", "x"],
        ["two"],
        ["a", "c"],
    )


@pytest.mark.parametrize(
    ("other", "is_alike"),
    [
        ("p = Mul(x, three) q = Exp(p) y = Add(q, x)", True),
        ("p = Mul(two, x) q = Exp(p) y = Add(x, q)", True),
        ("r = Relu(x) p = Mul(r, two) q = Exp(p) y = Add(q, r)", True),
        ("r = Relu(x) p = Mul(x, two) q = Exp(p) y = Add(q, r)", False),
        ("p = Mul(x, x) q = Exp(p) y = Add(q, x)", False),
        ("p = Mul(x, two) q = Log(p) y = Add(q, x)", False),
        ("p = Mul(x, two) q = Exp(p) y = Add(q, p)", False),
        ("p = Mul(x, two) q = Exp(p) y = Add(q, x) z = Neg(p)", False),
    ],
)
def test_like_sites_have_one_key(other, is_alike):
    first = region(Session(model("a = Mul(x, two) b = Exp(a) y = Add(b, x)")), "a b y")
    assert (first.key == region(Session(model(other)), "p q y").key) == is_alike


def test_the_key_does_not_depend_on_the_order_of_the_nodes():
    first = region(Session(model("a = Exp(x) b = Neg(x) y = Sub(a, b)")), "a b y")
    assert first.key == region(Session(model("b = Neg(x) a = Exp(x) y = Sub(a, b)")), "a b y").key
    assert first.key != region(Session(model("a = Exp(x) b = Neg(x) y = Sub(b, a)")), "a b y").key


def test_its_model_has_the_weights_the_functions_and_what_subgraphs_read():
    proto = model(
        "a = Add(x, big) f = local.Twice(x) s = ReduceSum<keepdims = 0>(a) c = Greater(s, zero) y = If(c) <"
        "then_branch = t () => (float[2000] o) { o = Mul(f, two) }, else_branch = e () => (float[2000] o) { o = Neg(x) }>",
        "float[2000] x",
        "float[2000] y",
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2000, np.float32), "big"))
    proto.opset_import.add(domain="local", version=1)
    function = '<domain: "local", opset_import: ["" : %d]> Twice (v) => (w) { w = Add(v, v) }'
    proto.functions.append(onnx.parser.parse_function(function % proto.opset_import[0].version))
    small = region(Session(proto), "a f s c y").to_model()
    onnx.checker.check_model(small, full_check=True)
    assert_same_outputs(proto, small, {"x": noise(2000)})


def test_it_stays_as_it_was_when_its_nodes_are_rewritten():
    session = Session(model(hardswish()))
    site = Region(review_of(session).graph.main.nodes)
    before = site.to_model()
    assert session.accept_all("hardswish") == 1
    assert site.to_model() == before
    assert site.widened(lambda value: True).to_model() == before


def test_two_sides_share_their_inputs_unless_one_of_them_computes_it():
    session = Session(model("r = Relu(x) e = Exp(x) a = Neg(r) y = Add(a, e)"))
    first, second, border = side_by_side(region(session, "r a"), region(session, "a y"))
    assert names(border) == ["x", "e"]
    assert first.graph.input == second.graph.input
    assert [node.op_type for node in second.graph.node] == ["Relu", "Neg", "Add"]
