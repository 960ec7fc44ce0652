"""The families fold and cleanup: a look-alike for each condition, and what must never happen."""

import numpy as np
import onnx
import pytest

from explorer import Session
from explorer.api.session import review_of
from explorer.graph.storage.weights import Weights
from explorer.rulebook.pattern_rules import PatternProposer
from tests.helpers import assert_same_outputs, hardswish, model, noise, ops, with_weights

W = "float[2,2,1,1] w = {1, 2, 3, 4}"
HALF = "float16[2,2,1,1] w = {%s, 15360, 15360, 15360}, float16[1] k = {%s}"  # As bits: 15360 is 1.
ANY = "float[?,?,?,?] y"


def image(body, constants, dtype="float"):
    return model(body, f"{dtype}[1,2,2,2] x", f"{dtype}[?,?,?,?] y", constants)


def large(body):
    return with_weights(image(body, ""), w=noise(600, 2, 1, 1))


def padded(pads="0,0,1,1,0,0,1,1", filler="zero", options=""):
    return image(f"p = Pad(x, pads, {filler})  y = Conv{options}(p, w)", f"{W}, int64[8] pads = {{{pads}}}")


def linear(x="float[2,2]", bias="[2] b = {1, 2}"):
    dtype = x.partition("[")[0]
    constants = f"{dtype}[2,2] w = {{1, 2, 3, 4}}, {dtype}{bias}"
    return model("p = MatMul(x, w)  y = Add(p, b)", f"{x} x", f"{x} y", constants)


def scaled_linear(row, bias="[2] b = {1, 2}", dtype="float", result="[2,2]", weight="1, 2, 3, 4"):
    constants = f"{dtype}[2,2] w = {{{weight}}}, {dtype}{bias}, {dtype}{row}"
    return model(
        "p = MatMul(x, w)  q = Add(p, b)  y = Mul(q, k)", f"{dtype}[2,2] x", f"{dtype}{result} y", constants
    )


def on_constants(step, constants, dtype="float"):
    return model(f"c = {step}  y = Add(x, c)", f"{dtype}[1] x", f"{dtype}[?] y", constants)


SWAPPED = "s = Shape(x)  t = Gather(s, order)"
LOOK_ALIKES = [
    ("fold_conv_add", image("c = Conv(x, w)  y = Add(c, k)", f"{W}, float[2] k = {{1, 2}}"), "one number for each channel"),
    ("fold_batch_norm", image("c = Conv(x, w)  y = BatchNormalization<epsilon = 0.0>(c, k, k, k, k)", f"{W}, float[2] k = {{1, 0}}"), "are finite"),
    ("fold_conv_mul", image("c = Conv(x, w)  y = Mul(c, k)", HALF % (25552, 25552), "float16"), "are finite"),  # 1000 * 1000
    ("fold_conv_mul", image("c = Conv(x, w)  y = Mul(c, k)", "float16[1,2,1,1] w = {5145, 5145}, float16[1] k = {5145}", "float16"), "fade away"),  # 0.001 * 0.001
    ("fold_conv_mul", large("c = Conv(x, w)  d = Mul(c, two)  e = Conv(x, w)  y = Sub(d, e)"), "makes the model no larger"),
    ("fold_conv_mul", with_weights(image("w = Cast<to = 1>(q)  c = Conv(x, w)  y = Mul(c, two)", ""), q=np.ones((600, 2, 1, 1), np.int8)), "makes the model no larger"),
    ("fold_conv_add", image("c = Conv(x, w)  d = Add(c, two)  y = Sub(d, c)", W), "nothing else reads conv"),
    ("fold_pad", padded(filler="two"), "the padding is zeros"),
    ("fold_pad", padded("1,0,0,0,0,0,0,0"), "not to the batch or the channels"),
    ("fold_pad", padded("0,0,-1,0,0,0,0,0"), "the Pad only adds"),
    ("fold_pad", padded(options='<auto_pad = "SAME_UPPER">'), "does not choose its own padding"),
    ("fold_pad", with_weights(image("p = Pad(x, pads)  y = Conv(p, w)", "int64[8] pads = {0,0,1,1,0,0,1,1}"), w=np.full((2, 2, 1, 1), np.inf, np.float32)), "is constant and finite"),
    ("fold_linear_mul", scaled_linear("[2,1] k = {1, 2}"), "one number for each of its columns"),
    ("fold_linear_mul", scaled_linear("[1,1,2] k = {1, 2}", result="[1,2,2]"), "adds no axis"),
    ("fold_linear_mul", scaled_linear("[2] k = {1, 2}", "[2,1] b = {1, 2}"), "one row or one number"),
    ("fold_linear_mul", scaled_linear("[2] k = {1e30, 2}", weight="1e30, 2, 3, 4"), "are finite"),
    ("fold_linear_mul", with_weights(model("p = MatMul(x, w)  q = Mul(p, k)  r = MatMul(x, w)  y = Sub(q, r)", "float[1,40] x", "float[1,40] y"), w=noise(40, 40), k=noise(40)), "makes the model no larger"),
    ("fold_gemm", linear("float[3,2,2]"), "certain to be matrices"),
    ("fold_gemm", linear("int32[2,2]"), "no CPU kernel for Gemm on int32"),
    ("fold_gemm", linear("float[N,2]", "[2,2] b = {1, 2, 3, 4}"), "one row or one number"),
    ("no_op_dropout", model("y = Dropout(x, eps, yes)", constants="bool yes = {1}"), "it is not training"),
    ("no_op_dropout", model("d, m = Dropout(x)  y = Where(m, d, x)"), "also makes m"),
    ("no_op_cast", model("y = Cast<to = 1>(x)", "double[2,4] x"), "have that type already"),
    ("no_op_arithmetic", model("y = Mul(x, k)", constants="float k = {1.0000002}"), "exactly 1 or 0"),
    ("no_op_arithmetic", model("y = Mul(x, k)", "float[] x", ANY, "float[1,1,1] k = {1}"), "raises the rank"),
    ("no_op_transpose", model("y = Transpose<perm = [1, 0]>(x)", "float[2,2] x", "float[2,2] y"), "stays in its place"),
    ("constant_result", on_constants("Div(a, b)", "int64 a = {1}, int64 b = {0}", "int64"), "divides by zero"),
    ("constant_result", on_constants("Mul(a, a)", "float16 a = {25552}", "float16"), "overflow or underflow"),
    ("constant_result", on_constants("Cast<to = 10>(a)", "float a = {1e-9}", "float16"), "overflow or underflow"),
    ("constant_result", on_constants("Cast<to = 2>(a)", "float a = {-3}", "uint8"), "does not fit the integer type"),
    ("constant_result", on_constants("Expand(two, n)", "int64[1] n = {1025}"), "makes the model no larger"),
    ("constant_result", large("t = Neg(w)  c = Conv(x, t)  e = Conv(x, w)  y = Sub(c, e)"), "makes the model no larger"),
    ("no_op_reshape", model(f"{SWAPPED}  y = Reshape(x, t)", "float[N,S] x", "float[?,?] y", "int64[2] order = {1, 0}"), "certain to have the shape of x"),
    ("no_op_reshape", model("s = Shape(z)  y = Expand(x, s)", "float[N] x, float[M] z", "float[?] y"), "certain to have the shape of x"),
    ("reshape_chain", model("r = Reshape(x, a)  y = Reshape(r, b)", "float[N,S,4] x, int64[2] a", "float[?,?] y", "int64[2] b = {0, -1}"), "can say the final shape"),
    ("unsqueeze_chain", model("r = Reshape(x, s)  u = Unsqueeze(r, a)  y = Unsqueeze(u, a)", "float[4] x, int64[N] s", ANY, "int64[1] a = {-1}"), "the rank of x is certain"),
    ("reshape_target", model(f"{SWAPPED}  y = Reshape(x, t)", "float[N,S] x", "float[?,?] y", "int64[2] order = {1, 0}"), "can say it in every run"),
    # [0, -1] would fail for an empty batch, where the model as it is runs.
    ("reshape_target", model("n = Shape<end = 1>(x)  s = Shape<start = 1, end = 2>(x)  w = Mul(s, four)  t = Concat<axis = 0>(n, w)  y = Reshape(x, t)", "float[N,S,4] x", "float[?,?] y", "int64 four = {4}"), "can say it in every run"),
]  # fmt: skip


def cleaned(proto):
    session = Session(proto, target=24)
    session.accept_all()
    onnx.checker.check_model(result := session.to_proto(), full_check=True)
    return result


@pytest.mark.parametrize(
    "step",
    [
        "RandomNormalLike(x)",
        "RandomUniform<shape = [4], seed = 1.0>()",
        "Bernoulli(x)",
        "Dropout(x, eps, yes)",
    ],
)
def test_random_operators_are_neither_merged_nor_worked_out(step):
    proto = model(f"a = {step}  b = {step}  c = Sub(a, b)  y = Add(x, c)", constants="bool yes = {1}")
    assert ops(cleaned(proto)) == ops(proto)


def test_quantised_weights_stay_quantised():
    body = "a = DequantizeLinear(q, two)  b = DequantizeLinear(q, two)  c = Mul(x, a)  y = Add(c, b)"
    proto = model(body, constants="int8[4] q = {1, 2, 3, 4}")
    assert ops(cleaned(proto)) == ops(proto)


@pytest.mark.parametrize(
    ("rule", "body", "needs"),
    [
        ("duplicate", "a = Softmax<axis = 0>(x)  b = Softmax<axis = 1>(x)", "attributes and inputs of an earlier"),
        ("duplicate", "a = Mul(x, two)  b = Mul(x, three)", "attributes and inputs of an earlier"),
        ("duplicate", "a = Sub(x, two)  b = Sub(two, x)", "attributes and inputs of an earlier"),
        ("constant_result", "a = Neg(x)  b = Mul(two, x)", "inputs are all constants"),
        ("known_sizes", "a = Neg(x)  s = Size(x)  b = Cast<to = 1>(s)", "the same in every run"),
        ("duplicate_sizes", "s = Shape(x)  t = Size(x)  a = Cast<to = 1>(s)  b = Cast<to = 1>(t)", "equal an earlier"),
    ],
)  # fmt: skip
def test_a_rule_for_any_operator_says_what_it_needs(rule, body, needs):
    session = Session(model(f"{body}  y = Add(a, b)", "float[N,2] x", "float[?,?] y"))
    assert session.matches(rule) == []
    assert needs in str(session.why_not(rule, at="b"))


def test_each_output_of_a_duplicate_is_passed_on():
    split = "Split<axis = 1, num_outputs = 2>(x)"
    proto = model(f"a, b = {split}  c, d = {split}  y = Concat<axis = 1>(b, c, d, a)", outputs="float[2,8] y")
    assert ops(result := cleaned(proto)) == {"Split": 1, "Concat": 1}
    assert_same_outputs(proto, result, {"x": noise(2, 4)})


def test_a_large_weight_is_rearranged_without_being_read_until_export(monkeypatch):
    body = (
        "t = Transpose<perm = [1, 0, 2, 3]>(w)  h = Mul(t, two)  c = ConvTranspose(x, h)  y = Mul(c, three)"
    )
    proto, sizes, read = large(body), [], Weights.read
    with monkeypatch.context() as patch:
        patch.setattr(Weights, "read", lambda self, t: sizes.append(np.prod(t.dims)) or read(self, t))
        session = Session(proto, target=24)
        assert session.accept_all() == 3
    assert max(sizes) == 1
    assert ops(result := session.to_proto()) == {"ConvTranspose": 1}
    assert_same_outputs(proto, result, {"x": noise(1, 2, 2, 2)})


def test_a_fusion_that_a_no_op_hides_is_taken_before_cleanup_spoils_it():
    """Once the Mul has gone, the Add and its twin could be merged or the HardSwish fused."""
    body = hardswish("c").replace("y_gate = Clip(y_shifted", "same = Mul(y_shifted, one)  y_gate = Clip(same")
    proto = image(f"c = Conv(x, w)  {body}", f"{W}, float one = {{1}}")
    assert ops(cleaned(proto)) == {"Conv": 1, "HardSwish": 1}


def test_no_symbolic_inference_runs_for_these_rules(monkeypatch):
    ran = []
    monkeypatch.setattr("onnx_shape_inference.infer_symbolic_shapes", lambda *_, **__: ran.append(True))
    body = """r = Reshape(x, s)  i = Identity(r)  m = Mul(i, one)  c = Conv(m, w)  a = Add(c, k)  t = Shape(a)
              e = Expand(a, t)  y = Cast<to = 1>(e)"""
    constants = f"{W}, float[1] one = {{1}}, float[2,1,1] k = {{1, 2}}"
    assert Session(model(body, "float[N] x, int64[M] s", ANY, constants)).matches("cleanup")
    assert not ran


@pytest.mark.parametrize("reader", ["Relu(i)", "Mul(i, c{n})", "Reshape(i, s{n})"])
def test_the_work_is_linear_in_the_readers_of_one_value(reader, monkeypatch):
    def work(readers):
        steps = [
            f"k{n} = Constant<value_float = {n}.5>()  c{n} = Neg(k{n})  s{n} = Shape(i)"
            for n in range(readers)
        ]
        steps += [f"r{n} = {reader.format(n=n)}" for n in range(readers)]
        total = ", ".join(f"r{n}" for n in range(readers))
        body = f"h = Identity(x)  i = Identity(h)  {' '.join(steps)}  y = Sum({total})"
        session = Session(model(body, "float[N,4] x", "float[N,4] y"), target=24)
        judged.clear()
        session.accept_all()
        assert not review_of(session).in_state(None, "ready")
        return len(judged)

    judged, judge = [], PatternProposer._judge
    monkeypatch.setattr(PatternProposer, "_judge", lambda *site: judged.append(1) or judge(*site))
    assert work(60) <= 2.2 * work(30)


def test_two_unsqueezes_of_no_axes_are_merged():
    proto = model(
        "a = Unsqueeze(x, none)  y = Unsqueeze(a, none)", "float[2] x", "float[2] y", "int64[0] none = {}"
    )
    session = Session(proto, ["unsqueeze_chain"])
    assert session.accept_all() == 1
    assert_same_outputs(proto, session.to_proto(), {"x": noise(2)})
