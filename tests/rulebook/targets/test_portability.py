"""Unless the target is a runtime that takes more, a norm has the one form that ONNX's own definition computes."""

import numpy as np
import onnx
import pytest

from explorer import Rule, Session, Tensor, op
from explorer.graph.proto import protos
from tests.helpers import NORM, assert_same_outputs, layernorm, model, noise, ops

RMS_NORM = """q = Mul(x, x)  m = ReduceMean(q, last)  p = Add(m, eps)  r = Sqrt(p)  n = Div(x, r)
              s = Mul(n, scale)  y = Add(s, bias)"""


def norm(kind, scale, bias, axes=1, x="2,4,4", are_inputs=False):
    """The model, and inputs for it."""
    weights = {"scale": np.asarray(noise(*scale)), "bias": np.asarray(noise(*bias) + 1)}
    declared = [f"float{list(w.shape) or ''} {name}" for name, w in weights.items() if are_inputs]
    last = f"int64[{axes}] last = {{{', '.join(map(str, range(-axes, 0)))}}}"
    body = layernorm() if kind == "LayerNormalization" else RMS_NORM
    proto = model(body, ", ".join([f"float[{x}] x", *declared]), f"float[{x}] y", last, 23)
    if not are_inputs:
        proto.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    return proto, {"x": noise(2, 4, 4)} | (weights if are_inputs else {})


def rewritten(proto, **options):
    session = Session(proto, **options)
    session.accept_all()
    return session.to_proto()


def shapes_of_weights(proto, kind, feed):
    """As they are in a run."""
    (node,) = [node for node in proto.graph.node if node.op_type == kind]
    values = onnx.reference.ReferenceEvaluator(proto).run(node.input[1:], feed)
    return {value.shape for value in values}


@pytest.mark.parametrize("kind", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("are_inputs", [False, True])
@pytest.mark.parametrize(
    ("scale", "bias", "axes", "x"),
    [
        ((), (), 1, "2,4,4"),
        ((1,), (4,), 1, "2,4,4"),
        ((1, 1, 4), (1, 4), 1, "2,4,4"),
        ((4,), (4, 1), 2, "2,4,4"),
        ((1, 4, 1), (), 2, "2,4,4"),
        ((1,), (1, 1, 1), 1, "A,B,C"),
        ((4,), (4,), 2, "A,B,4"),
        ((1, 4, 1), (1, 4, 1), 1, "2,4,4"),
        ((1, 4, 1), (1, 4, 1), 1, "A,4,C"),
        ((2, 1, 4), (4,), 1, "2,4,4"),
        ((4,), (1, 4, 4), 1, "2,4,4"),
    ],
    ids=str,
)
def test_every_site_is_fused_with_weights_of_the_normalised_shape(kind, scale, bias, axes, x, are_inputs):
    proto, feed = norm(kind, scale, bias, axes, x, are_inputs)
    result = rewritten(proto)
    assert "Sqrt" not in ops(result)
    assert shapes_of_weights(result, kind, feed) == {(4,) * axes}
    assert_same_outputs(proto, result, feed)


def test_only_onnx_runtime_is_given_a_scale_for_each_row():
    proto, feed = norm("LayerNormalization", (1, 4, 1), (1, 4, 1))
    (match,) = Session(proto, target=24).blocked("rule:layernorm")
    assert "a scale of shape [1,4,1] where the normalised shape is [4]" in match.reasons[0]
    assert ops(result := rewritten(proto, target="onnxruntime")) == {"LayerNormalization": 1}
    assert_same_outputs(proto, result, feed)


def test_several_axes_are_not_normalised_right_after_an_add():
    proto, _ = norm("LayerNormalization", (4, 4), (4, 4), axes=2)
    proto.graph.input[0].name = "a"
    proto.graph.node.insert(0, onnx.parser.parse_node("x = Add(a, a)"))
    assert "LayerNormalization" not in ops(rewritten(proto))
    assert "LayerNormalization" in ops(rewritten(proto, target="onnxruntime"))


def test_a_layer_norm_of_doubles_has_no_stash_type():
    text = onnx.printer.to_text(norm("LayerNormalization", (4,), (4,), are_inputs=True)[0])
    (node,) = protos.nodes(rewritten(onnx.parser.parse_model(text.replace("float", "double"))).graph)
    assert [attribute.name for attribute in node.attribute] == ["axis", "epsilon"]


def test_a_users_rule_is_held_to_the_same_form():
    class InDouble(Rule):
        x, scale = Tensor(), Tensor()
        pattern = op.LayerNormalization(x, scale, ...)

        def replacement(self):
            return self.pattern.replace(stash_type=11)

    proto = model("y = LayerNormalization(x, s)", "float[2,4] x, float[4] s")
    (match,) = Session(proto, [InDouble]).blocked()
    assert "does not define LayerNormalization for stash_type=11" in match.reasons[0]


def test_a_form_that_the_model_has_already_is_no_objection():
    body = "n = LayerNormalization(x, s)  y = Add(n, s)"
    assert ops(rewritten(model(body, "float[2,4] x, float[2,1] s"))) == {"LayerNormalization": 1}


def test_a_single_number_is_not_normalised():
    proto, _ = norm("LayerNormalization", (1,), (1,), x="2,4,1")
    assert "LayerNormalization" not in ops(rewritten(proto))
    assert "LayerNormalization" in ops(rewritten(proto, target="onnxruntime"))


@pytest.mark.parametrize(("start", "is_fused"), [(0, True), (1, False)])
def test_a_norm_stays_unfused_where_a_slice_may_leave_nothing(start, is_fused):
    body = "e = Slice(x, start, end, last) " + layernorm("e").replace("scale)", "two)").replace(
        "bias)", "three)"
    )
    stored = f"{NORM}, int64[1] start = {{{start}}}, int64[1] end = {{9}}"
    session = Session(proto := model(body, "float[2,n] x", "float[2,?] y", stored), "layernorm")
    assert bool(session.accept_all()) == is_fused
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 1)})
