"""The engine guards a careless rule."""

import onnx
import pytest

from explorer import Const, Rule, Session, Tensor, op
from tests.helpers import assert_same_outputs, blocked_because, hardswish, model, noise, ops
from tests.small_transformer import small_transformer


def careless(shape, result):
    class Careless(Rule):
        x = Tensor()
        pattern = shape(x)

        def replacement(self):
            return result(self)

    return Careless


def test_the_replacement_must_exist_at_the_opset():
    rule = careless(op.Relu, lambda m: op.Gelu(m.x))
    assert "Needs: opset 20 (the model is at 18). Upgrade the model" in blocked_because(
        model("y = Relu(x)"), rule
    )


def test_the_replacement_must_accept_the_types():
    proto = model("y = Neg(x)", "int32[2] x", "int32[2] y")
    assert "Sqrt refuses i32[2]" in blocked_because(proto, careless(op.Neg, lambda m: op.Sqrt(m.x)))


@pytest.mark.parametrize(
    ("result", "found"),
    [(lambda m: op.Transpose(m.x), "f32[4,2]"), (lambda m: op.Cast(m.x, to=11), "f64[2,4]")],
)
def test_the_result_must_keep_its_type_and_shape(result, found):
    assert f"y is f32[2,4] and would be {found}" in blocked_because(
        model("y = Neg(x)"), careless(op.Neg, result)
    )


def test_a_constant_must_not_widen_a_symbolic_size():
    class DropOnes(Rule):
        x, ones = Tensor(), Const()
        pattern = x * ones

        def replacement(self):
            return self.x

    proto = model("y = Mul(x, c)", "float[N] x", "float[?] y", "float[3] c = {1, 1, 1}")
    assert "Cannot tell whether no constant raises the rank or widens the result" in blocked_because(
        proto, DropOnes
    )


def test_a_constant_must_not_raise_an_unknown_rank():
    proto = model(
        "r = Reshape(x, to) y = Mul(r, c)", "float[8] x, int64[N] to", "float[?] y", "float[1,1] c = {1}"
    )
    assert "the shape of r is not known" in blocked_because(proto, careless(lambda x: x * 1, lambda m: m.x))


def test_the_replacement_must_not_read_its_own_result():
    assert "reads y, which it defines" in blocked_because(
        model("y = Neg(x)"), careless(op.Neg, lambda m: -m.pattern)
    )


def test_an_output_in_use_must_survive():
    proto = model("y, mask = Dropout(x)", outputs="float[2,4] y, bool[2,4] mask")
    assert "also makes mask, which is in use" in blocked_because(proto, careless(op.Dropout, lambda m: m.x))


def test_an_inner_name_must_not_capture_what_the_replacement_reads():
    body = """n = Neg(x)
        y = Loop(trips, "", z) <body = step (int64 i, bool go, float[2,4] x) => (bool again, float[2,4] next) {
            again = Identity(go)  next = Neg(n) }>"""
    proto = model(body, "float[2,4] x, float[2,4] z", constants="int64 trips = {1}")
    assert "an inner value hides x" in blocked_because(
        proto, careless(lambda x: op.Neg(op.Neg(x)), lambda m: m.x)
    )


@pytest.mark.parametrize(
    "proto",
    [
        model("y = LeakyRelu<alpha = 0.5>(x)"),
        model("y = local.F<a = 0.5>(x)", functions='<domain: "local", opset_import: ["" : 18]> F <a> (v) => (r) { r = LeakyRelu<alpha: float = @a>(v) }'),
    ],
)  # fmt: skip
def test_an_attribute_that_the_pattern_does_not_mention_must_be_at_its_default(proto):
    rule = careless(op.LeakyRelu, lambda m: op.LeakyRelu(m.x, alpha=0.01))
    assert Session(proto, [rule]).matches() == []
    assert len(Session(model("y = LeakyRelu<alpha = 0.01>(x)"), [rule]).matches()) == 1


def test_two_random_nodes_are_never_one():
    rule = careless(lambda x: (draw := op.RandomNormalLike(x)) - draw, lambda m: m.x - m.x)
    proto = model("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")
    assert Session(proto, [rule]).matches() == []


def test_a_loop_carried_value_is_no_constant():
    body = f"""y, top = Loop(trips, "", x, six)
        <body = step (int64 i, bool go, float[2,4] v, float t) => (bool again, float[2,4] w, float u) {{
            again = Identity(go)  u = Add(t, two)  {hardswish("v", "w", "t")} }}>"""
    assert Session(model(body, constants="int64 trips = {2}")).matches() == []


@pytest.mark.parametrize(
    "reader",
    [
        "z = Neg(y_gate)",
        "z = If(yes) <then_branch = a () => (float[2,4] p) { p = Neg(y_gate) }, else_branch = b () => (float[2,4] q) { q = Abs(x) }>",
    ],
)  # fmt: skip
def test_what_others_read_stays_and_only_what_is_left_unused_goes(reader):
    body = f"unused = Exp(x) {hardswish()} {reader}"
    proto = model(body, outputs="float[2,4] y, float[2,4] z", constants="bool yes = {1}")
    session = Session(proto)
    session.accept_all()
    result = session.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert (ops(proto) - ops(result), ops(result) - ops(proto)) == ({"Mul": 1, "Div": 1}, {"HardSwish": 1})
    assert_same_outputs(proto, result, {"x": noise(2, 4)})


def test_a_rewrite_that_makes_a_constant_enables_matches_that_need_one():
    class Six(Rule):
        x = Tensor()
        pattern = op.ReduceMax(op.Clip(x, 6, 6), keepdims=0)

        def replacement(self):
            return 6

    body = f"c = Clip(x, six, six) m = ReduceMax<keepdims = 0>(c) top = Identity(m) {hardswish(top='top')}"
    session = Session(model(body), ["hardswish", Six])
    session.accept(*session.matches())
    assert [match.rule for match in session.matches()] == ["hardswish"]
    session.undo()
    assert [match.rule for match in session.matches()] == ["six"]


def test_a_node_cannot_read_an_output_that_it_takes_over():
    proto = model(
        "n, mean = LayerNormalization(x, s) y = Add(n, mean)", constants="float[4] s = {1, 2, 3, 4}"
    )
    assert "reads mean, which it takes over" in blocked_because(proto, "layernorm_bias")


def test_the_body_of_a_sequence_map_is_left_alone():
    body = f"y = SequenceMap(x) <body = each (float[4] v) => (float[4] w) {{ {hardswish('v', 'w')} }}>"
    assert "this is a SequenceMap's" in blocked_because(
        model(body, "seq(float[4]) x", "seq(float[4]) y"), "hardswish"
    )


class Gate(Rule):
    x, gate = Tensor(), Tensor()
    negated = op.Neg(x)
    pattern = negated * gate

    def replacement(self):
        return op.Neg(self.x * self.gate)


FED_BY_ITS_OWN_NODE = "n = Neg(x) g = Sigmoid(n) y = Mul(n, g)"


def test_an_input_may_be_computed_from_a_node_that_stays():
    session = Session(proto := model(FED_BY_ITS_OWN_NODE), rules=[Gate])
    session.accept(*session.matches())
    assert sorted(node.op_type for node in session.to_proto().graph.node) == ["Mul", "Neg", "Neg", "Sigmoid"]
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 4)})


def test_an_input_must_not_be_computed_from_a_further_result():
    class Both(Gate):
        def replacement(self):
            return {self.pattern: op.Neg(self.x * self.gate), self.negated: 0 - self.x}

    assert "g is computed from n" in blocked_because(model(FED_BY_ITS_OWN_NODE), Both)


def test_a_draft_matches_wherever_it_fits_though_layers_share_its_nodes():
    nodes = ["cosines", "cos", "q_cos0", "q_rotated0"]
    names = {}
    exec(Session(small_transformer()).draft_rule(nodes, "Draft"), names)
    session = Session(small_transformer(), rules=[names["Draft"]])
    assert (len(session.matches()), session.blocked()) == (4, [])
