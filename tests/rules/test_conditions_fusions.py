"""Look-alikes for the norms of TensorFlow and Keras, and for the families gelu, swish, rmsnorm and onnxruntime."""

from pathlib import Path

import onnx
import pytest

from explorer import Session
from tests.helpers import NORM, assert_same_outputs, layernorm, model, noise, ops

TESTS = Path(__file__).parents[1]


def case(name, *changes):
    """A conformance case, with pairs of old and new text."""
    text = (TESTS / f"{name}.onnxtxt").read_text("utf-8")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return onnx.parser.parse_model(text)


def keras(*changes):
    return case("cases/layernorm/keras", *changes)


def rms(*changes):
    return case("target-cases/rmsnorm/half_with_float_statistics", *changes)


def skip(
    norm="LayerNormalization(s, scale, bias)",
    shape="float[2,3,4]",
    inputs="",
    total="s = Add(x, r)",
    constants="",
):
    inputs = inputs or f"{shape} x, {shape} r"
    return model(f"{total} y = {norm}", inputs, f"{shape} y", ", ".join(filter(None, [NORM, constants])), 23)


ONE = "float[1] one = {2}"
LOOK_ALIKES = [
    ("layernorm", case("cases/layernorm/tensorflow", "float[2,4] x) => (float[2,4]", "float[1,4] x, float[2,4] z) => (float[2,4]", "Sub(b,", "Sub(z,"), "bias does not enlarge x"),
    ("layernorm", case("cases/layernorm/flax", "{0.25}", "{0.2}"), "divided by the number of its elements"),
    ("layernorm_from_batchnorm", keras("{1, -1, 4, 1}", "{2, -1, 2, 1}"), "each channel holds one run of the last axis"),
    ("layernorm_from_batchnorm", keras("count = {4}", "count = {3}"), "divided by the length of a row"),
    ("layernorm_from_batchnorm", keras("ones = {1, 1}", "ones = {1, 2}"), "own scale is all ones"),
    ("layernorm_from_batchnorm", keras("zeros = {0, 0}", "zeros = {0, 2}"), "its bias all zeros"),
    ("layernorm_from_batchnorm", keras("int64[2] back = {2, 4}", "int64[3] back = {2, 1, 4}", "float[2,4] y", "float[2,1,4] y"), "the last Reshape restores the shape of x"),
    ("layernorm_from_batchnorm", keras("float[4] w = {0.5, 1, 1.5, 2}", "float[1] w = {2}"), "scale is a vector as long as a row"),
    ("gelu_tanh", case("target-cases/gelu/tanh_pow", "float", "double"), "x is not double"),
    ("swish", model("m = Mul(x, a) s = Sigmoid(m) y = Mul(x, s)", "double[4] x", "double[4] y", "double a = {1.702}"), "alpha survives as a float attribute"),
    ("rmsnorm", rms("{-1}", "{1}"), "the reduced axes are the last ones"),
    ("rmsnorm", rms("float16[N,3,4] x", "float16[N,3,1] x"), "scale does not enlarge x"),
    ("rmsnorm", rms("float16[N,3,4] x", "float[N,3,4] x"), "the result is cast back to its type"),
    ("rmsnorm", rms("float16[", "double[", "to = 10", "to = 11"), "x is a float of at most 32 bits"),
    ("skip_layernorm", skip(inputs="float[2,1,4] x, float[1,3,4] r"), "both terms of the sum have one shape"),
    ("skip_layernorm", skip(inputs="float[A,3,4] x, float[B,3,4] r"), "Cannot tell whether both terms of the sum have one shape"),
    ("skip_layernorm", skip(shape="float[2,2,3,4]"), "the sum has rank 2 or 3"),
    ("skip_layernorm", skip("LayerNormalization<axis = 1>(s, scale, bias)"), "only the last axis is normalised"),
    ("skip_layernorm", skip("LayerNormalization(s, one, bias)", constants=ONE), "scale is a vector"),
    ("skip_layernorm", skip("LayerNormalization(s, scale, one)", constants=ONE), "a bias is a vector as long as the last axis"),
    ("skip_rmsnorm", skip("RMSNormalization(s, scale)", inputs="float16[2,3,4] x, float16[2,3,4] r"), "scale is a vector of x's type"),
    ("bias_gelu", model("s = Add(x, one) y = Gelu(s)", constants=ONE, opset=20), "the bias is a vector as long as the last axis"),
    ("bias_gelu", model("s = Add(x, bias) g = Gelu(s) y = Mul(g, s)", constants=NORM, opset=20), "nothing else reads biased"),
]  # fmt: skip


def accepted(proto, target):
    """The model with this target, checked on two inputs of shape [2,3,4]."""
    session = Session(proto, target=target)
    session.accept_all()
    feed = {info.name: noise(2, 3, 4) * (i + 1) for i, info in enumerate(proto.graph.input)}
    assert_same_outputs(proto, result := session.to_proto(), feed)
    return result


@pytest.mark.parametrize("scaled", [True, False])
def test_half_a_layernorm_is_not_offered_as_an_rmsnorm(scaled):
    body = layernorm() if scaled else layernorm().replace("Mul(y_norm, scale)", "Relu(y_norm)")
    proto = model(body, "float[2,3,4] x", "float[2,3,4] y", NORM, 23)
    assert Session(proto).matches("family:rmsnorm") == []
    assert not {"Sub", "RMSNormalization"} & set(ops(accepted(proto, 24)))


def test_the_one_of_a_reciprocal_is_no_scale():
    body = layernorm().replace("y_norm = Div(y_d, y_std)", "i = Div(one, y_std) y_norm = Mul(y_d, i)")
    session = Session(model(body, constants=f"{NORM}, float one = {{1}}"))
    assert [(match.rule, match.nodes[-1]) for match in session.matches()] == [("layernorm", "y_scaled")]


@pytest.mark.parametrize(("name", "inputs"), [("bias", 5), ("one", 4)])
def test_a_spelled_out_norm_takes_its_own_bias_first_and_still_gives_the_sum(name, inputs):
    body = f"a = Add(x, {name}) s = Add(a, r) {layernorm('s')} z = Neg(s)"
    shape = "float[2,3,4]"
    proto = model(body, f"{shape} x, {shape} r", f"{shape} y, {shape} z", f"{NORM}, {ONE}")
    session = Session(proto, target="onnxruntime")
    session.accept_all()
    assert not any(node.domain for node in session.to_proto().graph.node)  # Its CPU kernel is slow.
    assert session.accept_all("skip_layernorm") == 1
    assert session.compare().verdict == "agrees"
    (fused,) = [node for node in session.to_proto().graph.node if node.op_type == "SkipLayerNormalization"]
    assert (len(fused.input), fused.output[0], fused.output[3]) == (inputs, "y", "s")


def test_a_sum_that_is_read_through_a_copy_leaves_no_add():
    proto = skip("RMSNormalization(c, scale) z = Neg(c)", total="s = Add(x, r) c = Cast<to = 1>(s)")
    proto.graph.output.add().CopyFrom(proto.graph.output[0])
    proto.graph.output[1].name = "z"
    session = Session(proto, target="onnxruntime")
    assert session.accept_all("skip_rmsnorm") == 1
    assert "Add" not in ops(session.to_proto())
    assert session.compare().verdict == "agrees"


def test_a_spelling_that_is_still_missed_is_a_near_miss():
    proto = case("cases/layernorm/flax", "Max(zero, raw)", "Abs(raw)")
    assert Session(proto).why_not("layernorm")[0].differences[0].node == "v"
