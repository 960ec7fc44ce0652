"""One fault in a model whose layers share values is named alone, by the rule that loses its match."""

import onnx
import pytest

from explorer import Rule, Scalar, Session, Tensor, op
from tests.planting import KINDS, Planting, assert_all_named, trials
from tests.small_transformer import small_transformer


def planted(kind, name, place=0, layers=2):
    planting = Planting(small_transformer(layers), [name])
    getattr(planting, kind)(planting.nodes[name], place)
    return planting.model


def told(misses):
    return [[(each.kind, each.node) for each in miss.differences] for miss in misses]


def test_each_kind_of_fault_at_each_node_of_a_match(tmp_path):
    found = list(trials(small_transformer(), tmp_path))
    assert_all_named(found, {"attention", "rotary", "rmsnorm"})
    assert {trial.kind for trial in found if trial.outcome == "named"} == set(KINDS)
    assert not [trial for trial in found if trial.outcome == "named otherwise"]


def test_a_fault_in_the_shared_cosines_is_listed_at_every_site_that_it_costs():
    misses = Session(planted("extra_node", "cosines", layers=3)).why_not("rule:rotary")
    assert told(misses) == [[("extra node", "extra")]] * 6


@pytest.mark.parametrize("name", ["q_negated1", "keys1", "scores1"])
def test_the_list_for_all_rules_has_the_fault_too(name):
    assert [("extra node", "extra")] in told(Session(planted("extra_node", name)).why_not())


def test_a_mask_that_a_hole_takes_is_not_blamed_beside_the_fault():
    model = planted("extra_node", "scores1")
    (mask,) = [node for node in model.graph.node if node.name == "mask"]
    mask.input[1] = "bias"
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [2, 2, 3, 3]))
    for at in (None, "extra"):
        assert told(Session(model).why_not("rule:attention", at))[0] == [("extra node", "extra")]


def test_two_dense_layers_are_not_attention_without_its_softmax():
    model = """
        <ir_version: 10, opset_import: ["" : 23]>
        g (float[3, 2] x) => (float[3, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}>
        { t = Transpose<perm = [1, 0]>(w)  p = MatMul(x, t)  s = Add(p, b)  r = Relu(s)  y = MatMul(r, w) }
    """
    assert not Session(model).why_not("rule:attention")


def test_what_computes_a_shape_is_not_taken_for_the_way_of_the_keys():
    """The keys' Transpose is missing. The Reshape in the Expand's target must not pass for the keys' own."""
    model = """
        <ir_version: 10, opset_import: ["" : 23]>
        g (float[1,2,4,4] q, float[1,1,1,4,4] k, float[1,2,4,4] v, int64[1,5] sizes) => (float[1,2,4,4] y)
        <int64[1] flat = {-1}, int64[4] heads = {1,2,4,4}, float half = {0.5}>
        { list = Reshape(sizes, flat)  target = Abs(list)  copies = Expand(k, target)  keys = Reshape(copies, heads)
          a = Mul(q, half)  b = Mul(keys, half)  s = MatMul(a, b)  p = Softmax(s)  y = MatMul(p, v) }
    """
    (first, *_) = Session(model).why_not("rule:attention")
    assert [each.summary for each in first.differences] == ["no Transpose"]


def test_an_input_in_place_of_a_repeated_number_is_a_wrong_value():
    class Twice(Rule):
        x, factor = Tensor(), Scalar()
        pattern = op.Cos(x) * factor + op.Sin(x) * factor

        def replacement(self):
            return (op.Cos(self.x) + op.Sin(self.x)) * self.factor

    for factors in (("two", "given"), ("given", "two")):
        model = """<ir_version: 10, opset_import: ["" : 23]> g (float[2] x, float given) => (float[2] y)
            <float two = {2}> { c = Cos(x)  s = Sin(x)  a = Mul(c, %s)  b = Mul(s, %s)  y = Add(a, b) }"""
        (miss,) = Session(model % factors, [Twice]).why_not()
        assert [each.kind for each in miss.differences] == ["wrong value"]


def test_casts_that_change_nothing_do_not_outweigh_a_second_fault():
    """The square is missing. The residual Add before it must not pass for one."""
    model = """
        <ir_version: 10, opset_import: ["" : 23]>
        g (float[2,4] h, float[2,4] more, float[4] scale) => (float[2,4] y)
        <float one = {1}, float eps = {1e-6}, int64[1] last = {-1}>
        { r = Cast<to = 1>(h)  sum = Add(r, more)  x = Cast<to = 1>(sum)  m = ReduceMean(x, last)  e = Add(m, eps)
          root = Sqrt(e)  i = Div(one, root)  n = Mul(x, i)  back = Cast<to = 1>(n)  y = Mul(scale, back) }
    """
    assert told(Session(model).why_not("rule:rmsnorm"))[0] == [("missing node", "m")]
