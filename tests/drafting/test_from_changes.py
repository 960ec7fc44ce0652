"""A rule that is drafted from a kind of change does that change, and nothing wrong elsewhere."""

import onnx
import pytest

from explorer import ExplorerError, Rule, Session
from tests.helpers import NORM, assert_same_outputs, layernorm, model, noise, ops

WEIGHTS = "float[4] a = {1, 2, 3, 4}, float[4] b = {5, 6, 7, 8}, float[4] ab = {6, 8, 10, 12}"


def draft(original, proposal):
    session = Session(original, proposal=proposal)
    return session.draft_rule(session.matches()[0], "Draft")


def rules_in(source):
    names = {"__name__": "drafted"}
    exec(source, names)
    return [item for item in names.values() if isinstance(item, type) and Rule in item.__bases__]


def applied(source, original):
    """The operators after the draft's rewrites, which must leave the outputs as they were."""
    session = Session(original, rules_in(source))
    session.accept_all()
    result = session.to_proto()
    shapes = {
        info.name: [dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in original.graph.input
    }
    assert_same_outputs(original, result, {name: noise(*shape) for name, shape in shapes.items()}, 1e-4)
    return ops(result)


def reasons(source, original):
    """Why the draft's matches are blocked. None may be ready."""
    session = Session(original, rules_in(source))
    assert not session.matches()
    return " ".join(session.blocked()[0].reasons)


def with_microsoft(proto):
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return proto


def swish(x, y, factor):
    return f"{y}_s = Mul({x}, {factor}) {y}_g = Sigmoid({y}_s) {y} = Mul({x}, {y}_g) "


def test_a_constant_that_varies_becomes_a_hole_that_the_new_attribute_reads():
    fused = "m = com.microsoft.QuickGelu<alpha = 2.0>(x) y = com.microsoft.QuickGelu<alpha = 3.0>(m)"
    source = draft(model(swish("x", "m", "two") + swish("m", "y", "three")), with_microsoft(model(fused)))
    assert applied(source, model(swish("x", "y", "six"))) == {"com.microsoft.QuickGelu": 1}


def test_a_constant_that_is_the_same_at_every_site_stays():
    original = model("m = Pow(x, two) y = Pow(m, two)")
    source = draft(original, model("m = Mul(x, x) y = Mul(m, m)"))
    assert applied(source, original) == {"Mul": 2}
    assert applied(source, model("y = Pow(x, three)")) == {"Pow": 1}


def test_an_attribute_that_varies_or_is_left_out_becomes_a_hole():
    original = model("s = Softmax<axis = 0>(x) m = Log(s) t = Softmax(m) y = Log(t)")
    source = draft(original, model("m = LogSoftmax<axis = 0>(x) y = LogSoftmax(m)"))
    assert applied(source, original) == {"LogSoftmax": 2}
    assert applied(source, model("s = Softmax<axis = 1>(x) y = Log(s)")) == {"LogSoftmax": 1}


def test_dropped_zeros_are_required_to_be_zeros():
    zeros = "float[4] z = {0, 0, 0, 0}"
    original = model("y = Add(x, z)", constants=zeros)
    source = draft(original, model("y = Identity(x)"))
    assert applied(source, original) == {"Identity": 1}
    assert "weights that are dropped" in reasons(source, model("y = Add(x, a)", constants=WEIGHTS))


def test_casts_of_several_types_are_removed_only_where_they_change_nothing():
    original = model(
        "f = Cast<to = 1>(x) i = Cast<to = 7>(f) j = Cast<to = 7>(i) n = Neg(j) y = Cast<to = 1>(n)"
    )
    source = draft(original, model("i = Cast<to = 7>(x) n = Neg(i) y = Cast<to = 1>(n)"))
    assert "return self.x" in source
    assert applied(source, original) == {"Cast": 2, "Neg": 1}


def test_several_outputs_and_results():
    ends = {"outputs": "float[2,4] y, float[2,4] total", "constants": WEIGHTS}
    ends["inputs"] = "float[2,4] x, float[2,4] skip"
    original = model("total = Add(x, skip) y = LayerNormalization<epsilon = 0.001>(total, a)", **ends)
    fused = 'y, "", "", total = com.microsoft.SkipLayerNormalization<epsilon = 0.001>(x, skip, a)'
    source = draft(original, with_microsoft(model(fused, **ends)))
    assert applied(source, original) == {"com.microsoft.SkipLayerNormalization": 1}


def test_a_folded_weight_blocks_the_draft_until_it_is_filled_in():
    original = model("s = Add(x, a) y = Add(s, b)", constants=WEIGHTS)
    source = draft(original, model("y = Add(x, ab)", constants=WEIGHTS))
    assert "# Fill in input 2 of the new 'Add'" in source
    assert "Fill in new_constant" in reasons(source, original)
    unblocked = source.replace("return False", "return True")
    assert "NotImplemented" in reasons(unblocked, original)
    finished = unblocked.replace("NotImplemented", "self.add_b.array + self.add_b_2.array")
    assert applied(finished, original) == {"Add": 1}


def test_a_number_from_the_only_weight_is_not_taken_for_a_fixed_one():
    ends = {"outputs": "float[2] y", "constants": f"{WEIGHTS}, float twenty = {{20}}"}
    original = model("t = Add(x, two) y = MatMul(t, a)", **ends)
    proposal = model("u = MatMul(x, a) y = Add(u, twenty)", **ends)
    assert "Fill in new_constant" in reasons(draft(original, proposal), original)


def test_equal_weights_must_be_equal_elsewhere_too():
    def weights(second):
        return f"float[9] p = {{{', '.join('1' * 9)}}}, float[9] q = {{{', '.join(second * 9)}}}"

    def sized(body, second="1"):
        return model(body, "float[9] x", "float[9] y", weights(second))

    original = "m = Add(x, p) y = Add(m, q)"
    source = draft(sized(original), sized("y = Sum(x, p, q)"))
    assert applied(source, sized(original)) == {"Sum": 1}
    assert "weights that are dropped" in reasons(source, sized(original, "2"))


def test_a_change_that_rests_on_sizes_keeps_to_those_sizes():
    def scaled(body, size):
        return model(body, f"float[{size}] x", f"float[{size}] y")

    body = "n = Size(x) f = Cast<to = 1>(n) y = Mul(x, f)"
    source = draft(scaled(body, 2), scaled("y = Add(x, x)", 2))
    assert applied(source, scaled(body, 2)) == {"Add": 1}
    assert "types and shapes" in reasons(source, scaled(body, 3))


def test_a_change_that_may_rest_on_what_a_list_of_sizes_holds_is_blocked():
    original = model("s = Shape(x) y = Abs(s)", outputs="int64[2] y")
    proposal = model("s = Shape(x) y = Relu(s)", outputs="int64[2] y")
    assert "may have known its elements" in reasons(draft(original, proposal), original)


def test_an_operator_of_a_later_opset_waits_for_it():
    original = model(layernorm(), constants=NORM)
    original.opset_import[0].version = 16
    for node in original.graph.node:
        if node.op_type == "ReduceMean":
            del node.input[1]
            node.attribute.append(onnx.helper.make_attribute("axes", [-1]))
    source = draft(original, model("y = LayerNormalization(x, scale, bias)", constants=NORM, opset=16))
    assert "opset 17" in reasons(source, original)


def test_a_value_outside_the_pattern_is_left_to_fill_in():
    ends = {"outputs": "float[2,4] y, float[2,4] n"}
    original = model("n = Neg(x) y = Abs(n)", **ends)
    assert "Fill in outside" in reasons(draft(original, model("n = Neg(x) y = Abs(x)", **ends)), original)


def test_sites_that_are_wired_differently_get_a_class_each():
    original = model("n = Neg(x) m = Add(n, x) k = Neg(m) y = Add(x, k)")
    source = draft(original, model("m = Sub(x, x) y = Sub(x, m)"))
    assert len(rules_in(source)) == 2
    assert applied(source, original) == {"Sub": 2}


def test_a_draft_after_its_changes_were_accepted_is_the_same():
    session = Session(model("n = Neg(x) y = Add(x, n)"), proposal=model("y = Sub(x, x)"))
    (change,) = session.matches()
    before = session.draft_rule(change)
    session.accept(change)
    assert session.draft_rule(change) == before


def test_text_from_a_model_stays_text():
    text = "x'\"\nraise SystemExit #"
    proposal = model("y = Neg(x)")
    proposal.graph.node[0].CopyFrom(onnx.helper.make_node(text, ["x"], ["y"], domain=text, **{text: text}))
    proposal.opset_import.append(onnx.helper.make_opsetid(text, 1))
    original = model("y = Relu(x)")
    session = Session(original, rules_in(draft(original, proposal)))
    session.accept_all()
    (node,) = session.to_proto().graph.node
    assert (node.domain, node.op_type, node.attribute[0].name, node.attribute[0].s.decode()) == (text,) * 4


@pytest.mark.parametrize(
    ("original", "proposal", "cause"),
    [
        (
            "p = Relu(x) q = Relu(x) y = Sub(p, q)",
            "p = Relu(x) y = Sub(p, p)",
            "an equal value from elsewhere",
        ),
        ("p = Neg(x) y = Relu(x)", "y = Relu(x)", "nodes that nothing reads"),
        (
            "v0 = Abs(x) " + " ".join(f"v{i + 1} = Abs(v{i})" for i in range(200)) + " y = Relu(v200)",
            "y = Abs(x)",
            "more than 200 operators",
        ),
    ],
    ids=["duplicate", "unused", "huge"],
)
def test_what_no_pattern_can_say_gets_one_sentence(original, proposal, cause):
    with pytest.raises(ExplorerError, match=cause):
        draft(model(original), model(proposal))


def test_a_match_of_a_rule_is_no_change():
    session = Session(model("i = Identity(x) y = Relu(i)"))
    with pytest.raises(ExplorerError, match="no kind of change"):
        session.draft_rule(session.matches("cleanup")[0])
