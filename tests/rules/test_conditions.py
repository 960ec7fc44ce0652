"""Look-alikes for the families hardswish, layernorm, groupnorm, zero_bias and fill, and how their rules combine."""

import onnx
import pytest

from explorer import Session
from tests.helpers import NORM, assert_same_outputs, hardswish, layernorm, model, noise, ops

IMAGE = "float[2,4,2,2]"


def norm(old="", new="", constants="", **options):
    return model(
        layernorm().replace(old, new), constants=", ".join(filter(None, [NORM, constants])), **options
    )


def flax(*changes):
    """As tf2onnx writes it, with any pairs of old and new text exchanged."""
    body = """t = ReduceSum<keepdims = 0, noop_with_empty_axes = 1>(x, last)  m = Mul(t, share)  xx = Mul(x, x)
              tt = ReduceSum<keepdims = 0, noop_with_empty_axes = 1>(xx, last)  ms = Mul(tt, share)  mm = Mul(m, m)
              e = Sub(ms, mm)  v = Max(zero, e)  mr = Reshape(m, kept)  me = Expand(mr, same)  vr = Reshape(v, kept)
              d = Sub(x, me)  p = Add(vr, eps)  r = Sqrt(p)  i = Reciprocal(r)  g = Mul(i, scale)  y = Mul(d, g)"""
    constants = """int64[1] last = {1}, float share = {0.25},
                   int64[2] kept = {4, 1}, int64[2] same = {1, 1}, float[1,4] scale = {1, 2, 3, 4}"""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        body, constants = body.replace(old, new), constants.replace(old, new)
    return model(body, "float[4,4] x", "float[?,?] y", constants)


def group(x=IMAGE, y=None, **changes):
    constants = {
        "grouping": "int64[3] {} = {{0, 2, -1}}",
        "ones": "float[2] {} = {{1, 1}}",
        "zeros": "float[2] {} = {{0, 0}}",
        "size": "int64[4] {} = {{2, 4, 2, 2}}",
        "weight": "float[4,1,1] {} = {{1, 2, 3, 4}}",
        "shift": "float[4,1,1] {} = {{4, 3, 2, 1}}",
    }
    body = """g = Reshape(x, grouping)  n = InstanceNormalization(g, ones, zeros)  r = Reshape(n, size)
              s = Mul(r, weight)  y = Add(s, shift)"""
    text = ", ".join(changes.get(name, usual.format(name)) for name, usual in constants.items())
    return model(body, f"{x} x", f"{y or x} y", text, opset=21)


def fill(step, value="float[1] {5}", constants="", result="float", opset=21):
    body = f"f = ConstantOfShape<value = {value}>(size)  y = {step}"
    stored = ", ".join(filter(None, ["int64[1] size = {6}", constants]))
    return model(body, "", f"{result}[?] y", stored, opset)


def doubles(proto):
    return onnx.parser.parse_model(onnx.printer.to_text(proto).replace("float", "double"))


def in_halves(proto):
    """The text format writes a float16 by its bits, so each tensor is converted."""
    for info in (*proto.graph.input, *proto.graph.output):
        info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in proto.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = onnx.numpy_helper.to_array(tensor).astype("float16")
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return proto


def backward(start, end):
    numbers = f"int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] c = {{0}}, int64[1] d = {{-1}}"
    return fill("Slice(f, a, b, c, d)", constants=numbers)


EIGHT_GROUPS = {
    "grouping": "int64[3] grouping = {0, 8, -1}",
    "ones": "float[8] ones = {1, 1, 1, 1, 1, 1, 1, 1}",
    "zeros": "float[8] zeros = {0, 0, 0, 0, 0, 0, 0, 0}",
}
GEMM = "float[4,4] w = {1,2,3,4,1,2,3,4,1,2,3,4,1,2,3,4}, float[4] b = {0, 0, 0, %s}"
WITH_AXES = ("keepdims = 0, noop_with_empty_axes = 1", "keepdims = 1", "mr = Reshape(m, kept)  me = Expand(mr, same)  vr = Reshape(v, kept)", "", "(x, me)", "(x, m)", "(vr,", "(v,")  # fmt: skip
LOOK_ALIKES = [
    ("hardswish", doubles(model(hardswish())), "x is not double, since ONNX keeps the slope of 1/6 as a float (x is f64[2,4])"),
    ("layernorm", norm("y_square, last", "y_square, first", "int64[1] first = {0}"), "the mean and the variance reduce the same axes (axes = [-1], variance_axes = [0], which is [-2] from the end)"),
    ("layernorm", norm("last", "first", "int64[1] first = {0}"), "the reduced axes are the last ones (axes = [0], which is [-2] from the end)"),
    ("layernorm", doubles(norm("eps", "tiny", "double tiny = {1e-60}")), "epsilon survives as a float attribute (epsilon = 1e-60)"),
    ("layernorm", norm(inputs="float[2,1] x"), "scale does not enlarge x (scale = [0.5, 1, 1.5, 2], x is f32[2,1])"),
    ("layernorm_bias", model("n = LayerNormalization(x, scale) y = Add(n, z)", "float[1,4] x, float[2,4] z", constants=NORM), "bias does not enlarge x (bias is f32[2,4], x is f32[1,4])"),
    ("layernorm", norm("eps", "zero"), "epsilon is positive"),
    ("layernorm", flax(*WITH_AXES, "(v, eps)", "(v, zero)"), "epsilon is positive"),
    ("layernorm", in_halves(flax(*WITH_AXES)), "Flax's variance loses its digits in 16 bits"),
    ("layernorm_jax", in_halves(flax()), "x is float or double"),
    ("layernorm_jax", flax("(vr, eps)", "(vr, zero)"), "epsilon is positive"),
    ("layernorm_jax", flax("{0.25}", "{0.2}"), "each sum is multiplied by one over the number of its elements"),
    ("layernorm_jax", flax("Mul(tt,", "Div(tt,"), "each sum is divided by the number of its elements"),
    ("layernorm_jax", flax("{4, 1}", "{1, 4}"), "the mean and the variance get their axes back where those were"),
    ("layernorm_jax", flax("[2] same = {", "[3] same = {2, "), "no Expand enlarges x"),
    ("layernorm_jax", flax("[1,4] scale", "[1,1,4] scale"), "scale does not enlarge x"),
    ("layernorm_jax", flax("last = {1}", "last = {0}", "{4, 1}", "{1, 4}"), "the reduced axes are the last ones"),
    ("groupnorm", group(ones="float[2] ones = {1, 2}"), "the inner scale is all ones and the inner bias all zeros (ones = [1, 2])"),
    ("groupnorm", group(grouping="int64[3] grouping = {1, 2, -1}"), "no group spans two samples of the batch"),
    ("groupnorm", group(**EIGHT_GROUPS), "each group holds whole channels"),
    ("groupnorm", group(y="float[2,4,4,1]", size="int64[4] size = {2, 4, 4, 1}"), "the second Reshape restores the shape of x"),
    ("groupnorm", group(weight="float[2] weight = {1, 2}"), "there is one weight per channel"),
    ("groupnorm", group(shift="float[2,1] shift = {1, 2}"), "there is one bias per channel"),
    ("groupnorm_ort", doubles(group()), "x is a float or float16 image of rank 4"),
    ("zero_bias_gemm", model("y = Gemm(x, w, b)", constants=GEMM % "1e-30"), "the bias is all zeros (bias = [0, 0, 0, 1e-30])"),
    ("zero_bias_gemm", model("y = Gemm<beta = inf>(x, w, b)", constants=GEMM % 0), "beta is finite, since infinity times zero is NaN (beta = inf)"),
    ("fill_reshape", fill("Reshape(f, to)", constants="int64[2] to = {-1, -1}"), "the new sizes can be worked out"),
    ("fill_scale", fill("Div(f, n)", "int64[1] {5}", "int64 n = {0}", "int64"), "an integer division divides by zero or overflows"),
    ("fill_scale", fill("Div(f, n)", "int32[1] {-2147483648}", "int32 n = {-1}", "int32"), "an integer division divides by zero or overflows"),
    ("fill_scale", fill("Mul(f, n)", "float16[1] {23552}", "float16 n = {23552}", "float16"), "a float16 result would overflow or underflow"),
    ("fill_cast", fill("Cast<to = 17>(f)", result="float8e4m3fn"), "types of less than 16 bits have rules of their own"),
    ("fill_cast", fill("Cast<to = 2>(f)", "float[1] {-3}", result="uint8"), "a float does not fit the integer type"),
    ("fill_expand", model("f = ConstantOfShape(size) y = Expand(f, to)", "int64[2] to", "float[?,?] y", "int64[2] size = {6, 1}"), "the result's shape is known, or is known to be the fill's or the target"),
    ("fill_slice", backward(-100, -100), "no backward slice starts before the front or ends at the largest integer"),
    ("fill_slice", backward(3, 2**63 - 1), "no backward slice starts before the front or ends at the largest integer"),
]  # fmt: skip


def test_unscaled_is_offered_only_where_layernorm_is_neither_ready_nor_waiting():
    assert Session(norm()).matches("layernorm_unscaled") == []
    assert len(Session(norm(inputs="float[2,1] x"), target="onnxruntime").matches("layernorm_unscaled")) == 1
    old = onnx.parser.parse_model(
        onnx.printer.to_text(norm()).replace(", last)", ")").replace("keepdims: int = 1", "axes = [-1]")
    )
    old.opset_import[0].version = 11
    assert [(m.rule, m.needs_opset) for m in Session(old).blocked()] == [("layernorm", 17)]


@pytest.mark.parametrize(
    ("proto", "fused"),
    [
        (flax(), "LayerNormalization"),
        (flax(*WITH_AXES), "LayerNormalization"),
        (norm("y_norm = Div(y_d, y_std)", "n = Div(y_d, y_std) y_norm = Cast<to = 1>(n)"), "LayerNormalization"),
        (group(weight="float weight = {2}", shift="float[1,1,1] shift = {3}"), "GroupNormalization"),
    ],
    ids=["flax", "flax with its axes kept", "a Cast before the scale", "one weight for all channels"],
)  # fmt: skip
def test_a_norm_becomes_one_node(proto, fused):
    session = Session(proto)
    session.accept_all()
    assert ops(session.to_proto()) == {fused: 1}
    shape = [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim]
    assert_same_outputs(proto, session.to_proto(), {"x": noise(*shape)})


def test_a_deviation_that_is_computed_twice_still_matches():
    proto = norm("y_norm = Div(y_d,", "again = Sub(x, y_mean) y_norm = Div(again,")
    session = Session(proto)
    session.accept_all()
    assert ops(session.to_proto()) == {"LayerNormalization": 1}
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2, 4)})


@pytest.mark.parametrize("bias_first", [True, False])
def test_a_bias_keeps_the_nodes_name_attributes_and_other_outputs(bias_first):
    steps = ["b = Neg(bias)", "[ln] n, mean, inv = LayerNormalization<epsilon = 0.5>(x, scale) z = Abs(mean)"]
    body = " ".join(steps if bias_first else steps[::-1]) + " y = Add(n, b)"
    proto = model(body, outputs="float[2,4] y, float[2,1] z, float[2,1] inv", constants=NORM)
    session = Session(proto)
    assert session.accept_all("layernorm_bias") == 1
    onnx.checker.check_model(result := session.to_proto(), full_check=True)
    assert_same_outputs(proto, result, {"x": noise(2, 4)})
    fused = [(n.name, list(n.output)) for n in result.graph.node if len(n.input) == 3]
    # Where the mean is read before the bias exists, no one node can serve both, and the old one stays.
    assert fused == [("ln", ["y", "mean", "inv"]) if bias_first else ("y_LayerNormalization", ["y"])]


def test_the_runtimes_groupnorm_is_an_alternative_that_must_be_named():
    session = Session(group(), ["groupnorm"])
    standard, contrib = session.matches()
    assert (standard.rule, contrib.rule) == ("groupnorm", "groupnorm_ort")
    assert session.effects(standard).retires == [contrib]
    assert contrib.compare().verdict == "agrees"
    session.accept_all("family:groupnorm")
    assert "GroupNormalization" in ops(session.to_proto())
    session.undo()
    session.accept_all("groupnorm_ort")
    assert [(entry.domain, entry.version) for entry in session.to_proto().opset_import][1] == (
        "com.microsoft",
        1,
    )


@pytest.mark.parametrize("first", ["groupnorm", "groupnorm_ort"])
def test_silu_joins_a_node_that_is_already_fused(first):
    proto = group()
    proto.graph.node.extend(map(onnx.parser.parse_node, ["gate = Sigmoid(y)", "z = Mul(gate, y)"]))
    proto.graph.output[0].name = "z"
    session = Session(proto, ["groupnorm"])
    session.accept_all(first)
    assert session.accept_all("groupnorm_silu") == 1
    assert not {"Sigmoid", "Mul", "GroupNormalization"} & set(ops(session.to_proto()))
    assert session.compare().verdict == "agrees"
