"""Differences that only well-chosen inputs show, and right rewrites that careless ones would blame."""

import json

import numpy as np
import pytest

from explorer import Rule, Session, Tensor, op
from explorer.evidence import timing
from tests.helpers import NORM, cli, hardswish, layernorm, model, renamed, saved


@pytest.fixture
def compare(tmp_path):
    def run(before, after, *options):
        done = cli("compare", *saved(tmp_path, before, after), "--json", *options)
        return json.loads(done.output, parse_constant=pytest.fail) | {"status": done.exit_code}

    return run


NUMBERS = "float half = {0.5}, float odd = {0.37}, uint8 top = {127}, int64 i0 = {0}, int64 i1 = {1}, int64 i6 = {6}, int32 big = {70000}"
ALMOST_THE_SAME = {
    "> for >=": ("y = GreaterOrEqual(x, z)", "y = Greater(x, z)", "float[8] x, float[8] z", "bool[8] y"),
    "> for >= a constant": ("c = GreaterOrEqual(x, odd) y = Where(c, x, six)", "c = Greater(x, odd) y = Where(c, x, six)", "float[3] x", "float[3] y"),
    "> for >= a scalar": ("y = GreaterOrEqual(x, odd)", "y = Greater(x, odd)", "float x", "bool y"),
    "last index": ("y = ArgMax<axis = 1, select_last_index = 1>(x)", "y = ArgMax<axis = 1>(x)", "float[2,4] x", "int64[2,1] y"),
    "round": ("y = Round(x)", "h = Add(x, half) y = Floor(h)", "float[4] x", "float[4] y"),
    "min": ("y = Min(x, top)", "y = Identity(x)", "uint8[4] x", "uint8[4] y"),
    "far min": ("y = Min(x, big)", "y = Identity(x)", "int32[1] x", "int32[1] y"),
    "cast": ("n = Cast<to = 3>(x) y = Cast<to = 6>(n)", "y = Identity(x)", "int32[4] x", "int32[4] y"),
    "clip": ("y = Clip(x, i0, i6)", "y = Max(x, i0)", "int64[4] x", "int64[4] y"),
    "relu": ("y = Clip(x, i0, i6)", "y = Relu(x)", "int64[4] x", "int64[4] y"),
    "mod": ("y = Mod<fmod = 1>(x, z)", "y = Mod(x, z)", "int32[500] x, int32[500] z", "int32[500] y"),
    "a size baked in": ("y = ReduceMean<keepdims = 0>(x)", "s = ReduceSum<keepdims = 0>(x) n = Constant<value_float = 5.0>() y = Div(s, n)", "float[N] x", "float y"),
    "a far bound": ("k = Constant<value_float = 5000.0>() y = Min(x, k)", "y = Identity(x)", "float[4] x", "float[4] y"),
    "odd sizes": ("y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)", "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", "float[1,3,H,W] x", "float[?,?,?,?] y"),
    "even sizes": ("y = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(x)", "y = MaxPool<kernel_shape = [3], strides = [2]>(x)", "float[1,2,T] x", "float[?,?,?] y"),
    "a batch of 1": ("y = Identity(x)", "y = Squeeze(x)", "float[N,4] x", "float[?,?] y"),
    "a window": ("a = Constant<value_ints = [0, 0]>() b = Constant<value_ints = [9, 64]>() y = Slice(x, a, b)", "y = Identity(x)", "float[N,T] x", "float[?,?] y"),
    "a count of 0": ("m = Max(n, i1) y = Range(i0, m, i1)", "y = Range(i0, n, i1)", "int64 n", "int64[?] y"),
    "data named masked": ("y = Relu(masked_fill)", "y = Identity(masked_fill)", "int32[2,4] masked_fill", "int32[2,4] y"),
    "capitals": ('y = RegexFullMatch<pattern = "[a-z]*">(x)', 'y = RegexFullMatch<pattern = ".*">(x)', "string[8] x", "bool[8] y"),
}  # fmt: skip


@pytest.mark.parametrize("case", ALMOST_THE_SAME)
def test_what_is_almost_the_same_differs(compare, case):
    *bodies, inputs, outputs = ALMOST_THE_SAME[case]
    before, after = (model(body, inputs, outputs, NUMBERS, opset=20) for body in bodies)
    assert compare(before, before)["verdict"] == "agrees"
    assert compare(before, after)["verdict"] == "differs"


def pooling(mask):
    """A mean over the tokens that the mask keeps."""
    body = f"""e = Gather(table, ids) {mask} m = Cast<to = 1>(keep) k = Mul(e, m)
               total = ReduceSum(k, last) n = ReduceSum(m, last) y = Div(total, n)"""
    constants = f"{NORM}, float[5] table = {{1, 2, 3, 4, 5}}, int64 axis = {{1}}, int64 one = {{1}}"
    return model(body, "int64[B,T] ids, int64[B,T] attention_mask", "float[B,1] y", constants)


@pytest.mark.parametrize(
    ("careless", "side"),
    [
        ("keep = Max(attention_mask, one)", "right"),
        ("c = CumSum<reverse = 1>(attention_mask, axis) keep = Min(c, one)", "left"),
    ],
)
def test_a_model_that_ignores_padding_differs(compare, careless, side):
    result = compare(pooling("keep = Identity(attention_mask)"), pooling(careless))
    assert result["reason"].endswith(f"on inputs padded on the {side}")


def test_a_batch_above_1_is_tried_also_where_the_first_sizes_do_not_run(compare):
    grid = "int64[3] grid = {0, 4, -1}, int64[1] first = {0}"
    same, mixed = (
        model(f"g = Reshape(x, grid) {step}", "float[N,W] x", "float[?,?,?] y", grid)
        for step in ("y = Identity(g)", "m = ReduceMean(g, first) s = Shape(g) y = Expand(m, s)")
    )
    assert compare(same, mixed)["verdict"] == "differs"
    result = compare(same, same)
    assert result["shapes"]["x"][:3] == [[2, 8], [3, 12], [1, 8]]
    assert result["dropped"] == 2 and result["notes"][0].startswith(
        "Dropped 2 trials where the original fails"
    )


def test_a_dimension_that_takes_one_size_only_is_told(compare):
    proto = model("y = Reshape(x, to)", "float[N,W] x", "float[?,8] y", "int64[2] to = {0, 8}")
    result = compare(proto, proto)
    assert {width for _, width in result["shapes"]["x"]} == {8}
    assert "The original ran in one size only of W = 8." in result["notes"]


def test_a_length_that_is_named_as_a_sum_is_that_sum(compare):
    proto = model(
        "c = Concat<axis = 0>(a, b) y = Add(c, m)", 'float[P] a, float[T] b, float["P + T"] m', "float[?] y"
    )
    result = compare(proto, proto)
    assert (result["verdict"], result["dropped"]) == ("agrees", 0)


@pytest.mark.parametrize("total", ["total_length", '"past_length + 1"'])
def test_a_decoders_mask_covers_its_cache_and_the_new_tokens(compare, total):
    inputs = f"float[B,T] x, int64[B,{total}] attention_mask, float[B,past_length] past_key"
    body = "k = Concat<axis = 1>(past_key, x) m = Cast<to = 1>(attention_mask) y = Mul(k, {})"
    masked, careless = (model(body.format(factor), inputs, "float[?,?] y") for factor in "mk")
    result = compare(masked, masked)
    assert (result["verdict"], result["dropped"]) == ("agrees", 0)
    assert compare(masked, careless)["verdict"] == "differs"


def test_a_float_mask_gets_padding_and_no_other_numbers(compare):
    added, squared, chosen, ignored = (
        model(f"{body} y = Softmax(s)", "float[B,T] x, float[B,T] mask", "float[B,T] y", constants)
        for constants in ["float one = {1}, float fill = {-10000}"]
        for body in (
            "k = Sub(one, mask) m = Mul(k, fill) s = Add(x, m)",
            "q = Mul(mask, mask) k = Sub(one, q) m = Mul(k, fill) s = Add(x, m)",
            "c = Cast<to = 9>(mask) s = Where(c, x, fill)",
            "s = Identity(x)",
        )
    )
    assert compare(added, ignored)["reason"].endswith("padded on the right")
    assert compare(added, squared)["verdict"] == "agrees"
    assert compare(added, chosen)["verdict"] == "differs"  # On a row that is masked whole.


def test_outputs_that_are_only_nan_show_nothing(compare):
    proto = model("a = Abs(x) b = Add(a, six) n = Neg(b) y = Sqrt(n)")
    assert compare(proto, proto)["reason"].startswith("the original gives only NaN")


def test_an_input_with_a_default_takes_other_values(compare):
    proto = model("y = Mul(x, w)", "float[2,4] x, float[1] w = {1}")
    assert compare(proto, proto)["verdict"] == "agrees"
    assert compare(proto, model("y = Identity(x)"))["reason"].endswith("on inputs with w = [1.5]")


def test_large_integers_are_not_excused_as_rounding(compare):
    types = "int64[4] x", "int64[4] y"
    result = compare(
        model("y = Identity(x)", *types), model("f = Cast<to = 11>(x) y = Cast<to = 7>(f)", *types)
    )
    assert (result["verdict"], result["dropped"]) == ("differs", 0)


MAPS = "seq(map(int64, float)) y"
NO_ROUNDING = {
    "a wider float": (("y = Neg(x)", "float[2,4] y"), ("n = Neg(x) y = Cast<to = 11>(n)", "double[2,4] y"), "y is f64[2,4] instead of f32[2,4]"),
    "a narrower index": (("y = ArgMax(x)", "int64[1,4] y"), ("n = ArgMax(x) y = Cast<to = 6>(n)", "int32[1,4] y"), "y is i32[1,4] instead of i64[1,4]"),
    "a stacked sequence": (("y = SplitToSequence<keepdims = 0>(x)", "seq(float[4]) y"), ("y = Identity(x)", "float[2,4] y"), "y is a tensor instead of a sequence"),
    "another label": (*((f"y = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2, 3, {last}]>(x)", MAPS) for last in (4, 5)), "y lacks the key 4"),
    "tiny doubles": (*((f"d = Cast<to = 11>(x) k = Constant<value = double {{{k}}}>() y = Mul(d, k)", "double[2,4] y") for k in (1e-200, 3e-200)), "8 of 8 elements differ"),
}  # fmt: skip


@pytest.mark.parametrize("case", NO_ROUNDING)
def test_what_no_rounding_gives_is_not_excused_as_rounding(compare, case):
    *sides, reason = NO_ROUNDING[case]
    before, after = (model(body, outputs=outputs) for body, outputs in sides)
    for proto in (before, after):
        proto.opset_import.add(domain="ai.onnx.ml", version=1)
    result = compare(before, after)
    assert result["verdict"] == "differs" and reason in result["reason"]


def test_sizes_come_from_both_models_and_from_the_user(compare):
    free, fixed = (model("y = Relu(x)", f"float[{dims}] x", "float[?,?] y") for dims in ("N,C", "N,4"))
    result = compare(free, fixed)
    assert (result["verdict"], {width for _, width in result["shapes"]["x"]}) == ("agrees", {4})
    assert "The second model takes x only as f32[N,4], and the first as f32[N,C]." in result["notes"]
    assert compare(free, free, "--input-shape", "x=7,9")["shapes"] == {"x": [[7, 9]]}


def test_a_result_that_the_runtime_does_not_load_differs(compare):
    types = {"inputs": "double[4] x", "outputs": "double[4] y"}
    for body in ("y = Asinh(x)", "y = local.Mystery(x)"):  # onnx's reference runs the first.
        result = compare(model("y = Relu(x)", **types), model(body, **types))
        assert result["status"] == 1
        assert result["reason"].startswith("ONNX Runtime loads the original but not the rewritten model")


class CarelessNorm(Rule):
    """Right by ONNX. After an Add, ONNX Runtime's optimiser forgets the axis."""

    x = Tensor()
    d = x - op.ReduceMean(x, axes=[1, 2])
    pattern = d / op.Sqrt(op.ReduceMean(d**2, axes=[1, 2]) + 1e-5)

    def replacement(self):
        return op.LayerNormalization(self.x, np.ones(self.width, np.float32), axis=1)

    width = 4


class UnloadableNorm(CarelessNorm):
    width = 1


@pytest.mark.parametrize("rule", [CarelessNorm, UnloadableNorm])
def test_what_only_a_default_session_gets_wrong_differs_and_says_so(rule):
    body = (
        "s = Add(x, z)"
        + layernorm("s", "n").replace("last", "axes").partition("n_scaled")[0]
        + "y = Relu(n_norm)"
    )
    proto = model(body, "float[2,3,4] x, float[2,3,4] z", "float[2,3,4] y", "int64[2] axes = {1, 2}")
    session = Session(proto, [rule], target="onnxruntime")  # Any other blocks this form.
    (match,) = session.matches()
    session.accept(match)
    for result in (match.compare(), session.compare()):
        assert result.verdict == "differs" and "default session" in result.reason


class Softmax(Rule):
    x, axes = Tensor(), Tensor()
    exp = op.Exp(x)
    pattern = exp / op.ReduceSum(exp, axes)

    def replacement(self):
        return op.Softmax(self.x, axis=int(self.axes.array[0]))


class Tanh(Rule):
    x = Tensor()
    pattern = 2 * op.Sigmoid(2 * x) - 1

    def replacement(self):
        return op.Tanh(self.x)


@pytest.mark.parametrize("shape", ["2,4", "N,64", "50,2"])
@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (Softmax, "e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)"),
        (Softmax, "e = Exp(x) s = ReduceSum(e, first) y = Div(e, s)"),
        (Tanh, "d = Mul(two, x) s = Sigmoid(d) m = Mul(two, s) y = Sub(m, one)"),
    ],
    ids=["softmax", "softmax down", "tanh"],
)
def test_a_right_rule_is_not_blamed_for_the_originals_overflow_or_cancellation(rule, body, shape):
    constants = f"{NORM}, float one = {{1}}, int64[1] first = {{0}}"
    session = Session(model(body, f"float[{shape}] x", f"float[{shape}] y", constants), [rule])
    (match,) = session.matches()
    session.accept(match)
    assert (match.compare().verdict, session.compare().verdict) == ("agrees", "agrees")


def test_a_nan_on_ordinary_inputs_has_to_stay(compare):
    assert compare(model("l = Log(x) y = Exp(l)"), model("y = Identity(x)"))["verdict"] == "differs"


def test_cosine_and_signal_to_noise_tell_rounding_from_a_bug(compare):
    exact = model("y = Identity(x)", "float[N,64] x", "float[N,64] y")
    rounded, wrong = (
        model(body, "float[N,64] x", "float[N,64] y", "float16[1] h = {0}")
        for body in ("r = Cast<to = 10>(x) y = Cast<to = 1>(r)", "y = Abs(x)")
    )
    close, far = compare(exact, rounded), compare(exact, wrong)
    assert close["verdict"] == far["verdict"] == "differs"
    assert close["cosine"] > 0.999999 and 65 < close["snr_db"] < 80 and "16-bit floats" in close["notes"][0]
    assert far["cosine"] < 0.3 and far["snr_db"] < 0 and far["notes"] == []


def test_both_sessions_are_timed_and_their_nodes_counted():
    session = Session(model(layernorm(), "float[2,3,4] x", "float[2,3,4] y", NORM))
    session.accept_all()
    off, default = session.compare().timings
    assert (off.session, off.nodes_before, off.nodes_after) == ("optimiser off", 9, 1)
    assert (default.session, default.nodes_after) == ("default session", 1) and default.nodes_before < 9


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        ([1.8, 1.81, 1.82] * 3, [0.9, 0.91, 0.9] * 3, "1.81 ±0.01 s → 900 ±5 ms, 2.0× faster"),
        ([1e-4] * 9, [3e-4] * 9, "100 ±0 µs → 300 ±0 µs, 3.0× slower"),
        ([0.016, 0.01, 0.03] * 3, [0.01, 0.009, 0.02] * 3, "16.0 ±10.0 ms → 10.0 ±5.5 ms, within noise"),
        ([8.0], [5.0], "8.00 ±0.00 s → 5.00 ±0.00 s, within noise"),
    ],
)
def test_faster_is_said_only_beyond_the_noise(before, after, text):
    assert (
        str(timing.summarize("optimiser off", before, after, (2, 1)))
        == f"Optimiser off: {text}; 2 → 1 nodes executed."
    )


def test_strict_fails_unless_it_agrees(compare):
    unknown, known = model("y = local.Mystery(x)"), model(hardswish())
    assert [compare(unknown, unknown, *flag)["status"] for flag in ([], ["--strict"])] == [0, 1]
    assert compare(known, known, "--strict")["status"] == 0


def test_a_model_that_amplifies_rounding_is_judged_part_by_part(compare):
    numbers = "float big = {3e7}, float small = {3.3333333e-8}, float high = {5}, float low = {-5}"
    original, rounded, clipped = (
        model(f"{phase} c = Sin(p) {term} y = Add(c, t)", "float[64] x", "float[64] y", numbers)
        for phase, term in [
            ("p = Mul(x, big)", "t = Identity(x)"),
            ("p = Div(x, small)", "t = Identity(x)"),
            ("p = Div(x, small)", "t = Clip(x, low, high)"),
        ]
    )
    result = compare(original, rounded)
    assert result["verdict"] == "agrees" and result["largest_error"] > 1
    assert "That is rounding" in result["notes"][-1]
    result = compare(original, renamed(rounded, {"p": "p2", "c": "c2"}))
    assert result["verdict"] == "not run" and result["reason"].startswith("inconclusive")
    result = compare(original, clipped)
    assert result["verdict"] == "differs" and "The first inner value that differs is t." in result["notes"]
