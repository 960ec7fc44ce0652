"""The search aims at what changed, feeds only what could arrive, and shows what it finds small."""

import json

import numpy as np
import onnx
import pytest

from explorer import Session
from explorer.evidence.compare import compare_files
from explorer.evidence.tolerance import Tolerance
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from tests.helpers import cli, model, noise, saved, with_weights


@pytest.fixture
def compare(tmp_path):
    def run(before, after, shapes=None, tolerance=None, seconds=60, **more):
        files = saved(tmp_path, before, after)
        return compare_files(
            *files, None, shapes or {}, tolerance or Tolerance(), seconds, runtime=ONNX_RUNTIME, **more
        )

    return run


def changes(before, after):
    return [match.compare() for match in Session(before, proposal=after).matches()]


def deep(rest, inputs="float[2,4] x", outputs="float[2,4] y", constants=""):
    """`rest` reads h, which is too far from the inputs to take them along."""
    layers = " ".join(f"m{i} = MatMul(v{i}, w) v{i + 1} = Tanh(m{i})" for i in range(35))
    proto = model(f"v0 = Neg(x) {layers} h = MatMul(v35, w) {rest}", inputs, outputs, constants)
    return with_weights(proto, w=np.eye(4, dtype=np.float32) * 1.5)


# Sizes


def test_sizes_that_only_share_a_name_are_unequal_unless_the_user_says_so(compare):
    ends = "int64[B,T] ids, int64[B,T] mask", "int64[1] y"
    before, after = (model(f"y = Shape<start = 1>({name})", *ends) for name in ("mask", "ids"))
    assert compare(before, after).reason.endswith("in which the sizes called T are unequal")
    assert [result.verdict for result in changes(before, after)] == ["differs"]
    assert compare(before, after, {"ids": ["B", "T"], "mask": ["B", "T"]}).verdict == "agrees"


def test_sizes_that_the_rest_of_the_model_forces_to_be_equal_stay_so():
    ends = "float[N] x, float[N] z", "float[N] y"
    before, after = (
        model(f"n = Size({name}) f = Cast<to = 1>(n) s = Add(x, z) y = Mul(s, f)", *ends) for name in "xz"
    )
    assert [result.verdict for result in changes(before, after)] == ["agrees"]


def test_a_cache_is_also_empty(compare):
    ends = "float[B,P,2] past, float[B,T,2] x", "float[?,?,?] y", "int64[1] one = {1}"
    joined = "c = Concat<axis = 1>(past, x) n = Shape<start = 1, end = 2>(past)"
    before, after = (
        model(f"{joined} {start} f = Cast<to = 1>(m) y = Add(c, f)", *ends)
        for start in ("m = Identity(n)", "m = Max(n, one)")
    )
    assert compare(before, after).reason.endswith("on inputs with an empty cache")


def test_inputs_grow_until_the_original_runs(compare):
    proto = model("y = MaxPool<kernel_shape = [1]>(c)", "float[N,1,T] x", "float[?,?,?] y")
    proto.graph.node.insert(0, onnx.helper.make_node("Conv", ["x", "w"], ["c"]))
    proto = with_weights(proto, w=noise(1, 1, 400))
    assert compare(proto, proto).verdict == "agrees"


def test_a_window_deep_in_a_model_gets_an_input_that_is_long_enough():
    ends = "float[1,T,4] x", "float[1,?,4] y", "int64[1] a = {0}, int64[1] b = {300}, int64[1] c = {1}"
    (result,) = changes(deep("s = Slice(h, a, b, c) y = Neg(s)", *ends), deep("y = Neg(h)", *ends))
    assert result.verdict == "differs" and result.inputs["h"].shape == (1, 301, 4)


def test_a_shape_that_reaches_its_reshape_through_an_identity_may_store_minus_one():
    ends = "float[N,4] x", "float[?,2,2] y"
    before, after = (
        model(f"{body} i = Identity(s) y = Reshape(x, i)", *ends, "int64[2] rest = {2, 2}, int64[3] all = {-1, 2, 2}")
        for body in ("n = Shape<end = 1>(x) s = Concat<axis = 0>(n, rest)", "s = Identity(all)")
    )  # fmt: skip
    assert {result.verdict for result in changes(before, after)} == {"agrees"}


# Values


def test_one_row_of_a_large_table_is_reached_and_named(compare):
    table = noise(30_000, 16)
    altered = table.copy()
    altered[2023] *= -1
    before, after = (
        with_weights(model("e = Gather(t, ids) y = Tanh(e)", "int64[B,T] ids", "float[B,T,16] y"), t=t)
        for t in (table, altered)
    )
    for result in (compare(before, after), *changes(before, after)):
        assert result.plainest_inputs["ids"].tolist() == [[2023]]
        where = "The weight t differs in 16 of 480,000 elements, all at 2023 of axis 0, by a factor of -1."
        assert where in result.notes


def test_deep_in_a_model_the_real_producers_shape_what_arrives():
    constants = "float one = {1}"
    (right,) = changes(*(deep(f"s = Sigmoid(h) {rest}", constants=constants) for rest in ("r = Relu(s) y = Neg(r)", "y = Neg(s)")))  # fmt: skip
    assert right.verdict == "agrees" and right.trials > 10
    (wrong,) = changes(
        *(deep(f"s = Relu(h) {rest}") for rest in ("r = Min(s, six) y = Neg(r)", "y = Neg(s)"))
    )
    assert wrong.verdict == "differs" and wrong.notes[0].startswith("These values could arrive, but were not")
    assert np.count_nonzero(wrong.plainest_inputs["h"]) == 1


def test_an_epsilon_that_is_dropped_deep_in_a_model_says_on_which_values_it_shows():
    before, after = (
        deep(f"n = ReduceL2(h, last) {rest}", constants="float tiny = {1e-9}, int64[1] last = {-1}")
        for rest in ("d = Add(n, tiny) y = Div(h, d)", "y = Div(h, n)")
    )
    (result,) = changes(before, after)
    assert result.counterexample == "Where h [2,4] is all 0, y is nan instead of 0.0 at [0, 0]."


def test_a_text_classifier_gets_its_own_words(compare):
    def classifier(*labels):
        nodes = [
            onnx.helper.make_node("LabelEncoder", ["x"], ["k"], domain="ai.onnx.ml", keys_strings=["good", "bad"], values_int64s=labels),
        ]  # fmt: skip
        proto = model("y = Identity(k)", "string[N] x", "int64[N] y")
        proto.graph.node.insert(0, *nodes)
        proto.opset_import.add(domain="ai.onnx.ml", version=2)
        return proto

    assert compare(classifier(0, 1), classifier(0, 1)).verdict == "agrees"
    assert compare(classifier(0, 1), classifier(1, 0)).plainest_inputs["x"].tolist() in (["good"], ["bad"])


def test_weights_that_an_exporter_lists_as_inputs_may_be_folded():
    inputs = "float[2,4] x, float[1] a = {2}, float[1] b = {3}"
    before = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 18]> g ({inputs}) => (float[2,4] y) {{ m = Mul(x, a) y = Mul(m, b) }}'
    )
    assert [result.verdict for result in changes(before, model("y = Mul(x, six)"))] == ["agrees"]


def test_floats_that_numpy_lacks_are_drawn_too(compare):
    proto = model("y = Cast<to = 1>(x)", "float8e5m2[2,4] x", opset=21)
    assert compare(proto, proto).verdict == "agrees"


def test_the_inputs_that_the_user_gave_are_not_made_plainer():
    ends = "float[N] x, float[N] z", "float[N] y"
    session = Session(model("m = Min(x, six) y = Add(m, z)", *ends), proposal=model("y = Add(x, z)", *ends))
    session.accept_all()
    plainest = session.compare({"z": [1, 2, 3]}).plainest_inputs
    assert plainest["z"].tolist() == [1, 2, 3] and np.count_nonzero(plainest["x"]) == 1


# Rounding


def test_float16_is_rounded_after_each_node(compare):
    before = model("a = Abs(x) y = Mul(a, gain)", constants="float gain = {900}")
    after = model(
        "m = Mul(x, gain) h = Cast<to = 10>(m) p = Mul(h, h) r = Sqrt(p) y = Cast<to = 1>(r)",
        constants="float gain = {900}",
    )
    assert "y is inf instead of" in compare(before, after, tolerance=Tolerance(rtol=0.01)).reason


def test_a_fused_norm_is_not_blamed_for_the_overflow_of_its_float16_pattern(compare):
    ends = (
        "float16[2,8] x",
        "float16[2,8] y",
        "int64[1] last = {-1}, float16 tiny = {168}, float16[1] one = {15360}",
    )
    before = model("s = Mul(x, x) m = ReduceMean(s, last) v = Add(m, tiny) r = Sqrt(v) y = Div(x, r)", *ends, opset=23)  # fmt: skip
    after = model("y = RMSNormalization<epsilon = 1e-5>(x, one)", *ends, opset=23)
    result = compare(before, after)
    assert result.verdict == "agrees", result


def test_a_headline_gives_amplified_rounding_in_proportion(compare):
    numbers = "float big = {3e7}, float small = {3.3333333e-8}, float huge = {1e16}"
    original, rounded = (
        model(f"{phase} c = Sin(p) y = Mul(c, huge)", "float[64] x", "float[64] y", numbers)
        for phase in ("p = Mul(x, big)", "p = Div(x, small)")
    )
    result = compare(original, rounded)
    headline = str(result).splitlines()[0]
    assert result.amplifies_rounding and result.largest_error > 1e15 and "e+" not in headline
    assert headline.startswith("Agrees part by part on") and headline.endswith("% of an output.")


def test_amplified_rounding_is_measured_where_the_inputs_are_integers(compare):
    def classifier(scaling):
        body = f"e = Gather(t, ids) {scaling} d = Sub(s, e) y = Mul(d, big)"
        numbers = (
            "float k = {1.001}, float inverse = {0.999000999}, float near = {1.00105}, float big = {1000}"
        )
        return with_weights(model(body, "int64[N] ids", "float[N,8] y", numbers), t=noise(50, 8))

    original = classifier("s = Mul(e, k)")
    result = compare(original, classifier("s = Div(e, inverse)"))
    assert result.verdict == "agrees" and "That is rounding" in result.notes[-1]
    assert compare(original, classifier("s = Mul(e, near)")).verdict == "differs"


def test_where_only_weights_have_changed_there_is_no_allowance_beyond_rounding(compare):
    def network(first, second):
        proto = model("a = MatMul(x, v) r = Relu(a) b = MatMul(r, w) t = Tanh(b) f = Mul(t, faint) y = Add(f, six)", constants="float faint = {1e-2}")  # fmt: skip
        return with_weights(proto, v=noise(4, 4) * np.float32(first), w=noise(4, 4) * np.float32(second))

    result = compare(network(0.1, 0.1), network(0.1, 0.105))
    assert result.verdict == "differs" and result.largest_error < 1e-4 * 6
    assert compare(network(0.1, 0.1), network(0.3, 0.1 / 3)).verdict == "agrees"


def test_a_quantised_change_that_is_seldom_off_by_a_step_is_told_to_be_rounding(compare):
    ends = (
        "float[300,1000] x",
        "uint8[300,1000] y",
        "float k = {3}, float third = {0.3333335}, float s = {0.0037}",
    )
    before, after = (model(f"{body} y = QuantizeLinear({name}, s)", *ends) for body, name in (("a = Div(x, k)", "a"), ("b = Mul(x, third)", "b")))  # fmt: skip
    result = compare(before, after, tolerance=Tolerance(rtol=1e-4))
    assert result.verdict == "differs" and any("rounding may have put them" in note for note in result.notes)
    assert "rounding" in compare(before, after).notes[-1]


def test_draws_are_the_same_on_both_sides_and_still_count(compare):
    original, scaled, wrong = (
        model(f"{body} y = Add(x, n)")
        for body in (
            "r = RandomNormalLike(x) n = Mul(r, two)",
            "n = RandomNormalLike<scale = 2.0>(x)",
            "n = RandomNormalLike<scale = 2.1>(x)",
        )
    )
    assert [compare(original, other).verdict for other in (scaled, wrong)] == ["agrees", "differs"]


# What the user sees


def test_a_counterexample_is_shown_small_everywhere(tmp_path):
    before, after = (
        model(body, "float[N,T] x", "float[N,T] y") for body in ("y = Min(x, six)", "y = Identity(x)")
    )
    a, b = saved(tmp_path, before, after)
    shown = json.loads(cli("compare", a, b, "--json").output)["counterexample"]
    assert shown.startswith("Where x [1,1] is [") and shown.endswith("instead of 6.0 at [0, 0].")
    assert shown in cli("compare", a, b).output
    (result,) = changes(before, after)
    assert result.counterexample in cli("diff", a, b).output and result.counterexample in result._repr_html_()


def test_a_whole_model_tells_its_progress(compare):
    told = []
    compare(model("y = Relu(x)"), model("y = Max(x, zero)"), progress=told.append)
    assert told[:3] == ["Writing both models", "Loading both models", "Comparing on input 1"]
    assert told[-1] == "Timing both models"


def test_diff_fails_on_a_proposal_that_needs_another_input(tmp_path):
    models = (
        model("y = Mul(x, w)", "float[2,4] x, float[1] w = {2}" + more) for more in ("", ", float[3] more")
    )
    result = cli("diff", *saved(tmp_path, *models))
    assert result.exit_code == 1 and "The proposal adds the input more." in result.output


def test_diff_says_which_file_has_a_dangling_value(tmp_path):
    onnx.save(model("y = Neg(x)"), good := tmp_path / "good.onnx")
    onnx.save(model("y = Neg(lost)"), bad := tmp_path / "bad.onnx")
    result = cli("diff", good, bad)
    assert result.exit_code == 2 and result.stderr.startswith(
        "In the proposal bad.onnx: Node 'y' reads 'lost'"
    )


def test_an_altered_row_that_no_input_reaches_is_no_agreement(tmp_path):
    body = "d = Sin(x) e = Equal(d, three) i = Cast<to = 7>(e) y = Gather(t, i)"
    models = [model(body, constants=f"float[2] t = {{1, {last}}}") for last in (2, 5)]
    (change,) = Session(models[0], proposal=models[1]).matches()
    assert "t[1] is 5.0 instead of 2.0, and no input that was tried shows that" in change.compare().reason
    assert cli("compare", *saved(tmp_path, *models), "--strict").exit_code == 1


@pytest.mark.parametrize(("op", "status"), [("i = Identity(h) y = Relu(i)", 0), ("y = Abs(h)", 1)])
def test_a_change_behind_a_bfloat16_input_gets_its_verdict(tmp_path, op, status):
    models = [model(f"h = Cast<to = 1>(x) {last}", "bfloat16[2,4] x") for last in ("y = Relu(h)", op)]
    result = cli("diff", *saved(tmp_path, *models))
    assert result.exit_code == status and ("1 agrees", "1 differs")[status] in result.output


def test_diff_says_where_a_weight_differs(tmp_path):
    models = [model("y = Mul(x, w)", constants=f"float[4] w = {{1, 2, {third}, 4}}") for third in (3, 7)]
    assert "w[2] is 7.0 instead of 3.0" in cli("diff", *saved(tmp_path, *models)).output


def test_a_counterexample_in_a_branch_leads_into_that_branch():
    body = """m = ReduceMax<keepdims = 0>(x) c = Greater(m, far)
        y = If(c) <then_branch = t () => (float[2,4] p) {{ p = {}(x, m) }},
                   else_branch = e () => (float[2,4] q) {{ q = Identity(x) }}>"""
    before, after = (model(body.format(op), constants="float far = {5000}") for op in ("Div", "Mul"))
    (change,) = Session(before, proposal=after).matches()
    assert change.compare().plainest_inputs["x"].max() > 5000
