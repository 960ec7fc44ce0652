"""The first difference is the place that was altered, and two spellings of one computation have none."""

import math

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.evidence.probes.sketches import distance, is_rearranged, sketch_of
from tests.helpers import model, noise

WIDTH = 16
ENDS = f"float[N,5,{WIDTH}] x", f"float[N,5,{WIDTH}] y"
X = {"x": noise(2, 5, WIDTH)}


def weights(seed):
    return np.random.default_rng(seed).normal(0, 0.3, (WIDTH, WIDTH)).astype(np.float32)


def built(body, ends=ENDS, **constants):
    proto = model(body, *ends)
    for name, value in constants.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def spelt_out(epsilon=1e-6):
    """Three blocks of a norm, a projection, a SiLU and a residual sum."""
    body = "".join(
        f"""
        mean{i} = ReduceMean({x}, last) centred{i} = Sub({x}, mean{i}) square{i} = Pow(centred{i}, two)
        var{i} = ReduceMean(square{i}, last) padded{i} = Add(var{i}, tiny) std{i} = Sqrt(padded{i})
        norm{i} = Div(centred{i}, std{i}) wide{i} = MatMul(norm{i}, w{i})
        gate{i} = Sigmoid(wide{i}) silu{i} = Mul(wide{i}, gate{i}) {y} = Add({x}, silu{i})
        """
        for i, (x, y) in enumerate([("x", "sum0"), ("sum0", "sum1"), ("sum1", "y")])
    )
    return built(body, last=[-1], tiny=epsilon, **{f"w{i}": weights(i) for i in range(3)})


def fused(epsilon=1e-6, first=0, weight=lambda array: array, gate="Sigmoid"):
    """The same, under other names, with one node for a norm, and with the projections in another layout."""
    body = "".join(
        f"""
        n{i} = LayerNormalization<epsilon = {epsilon if i >= first else 1e-6:e}>({x}, unit)
        t{i} = Transpose<perm = [1, 0, 2]>(n{i}) m{i} = MatMul(t{i}, k{i})
        g{i} = {gate if i == 1 else "Sigmoid"}(m{i}) s{i} = Mul(g{i}, m{i})
        b{i} = Transpose<perm = [1, 0, 2]>(s{i}) {y} = Add(b{i}, {x})
        """
        for i, (x, y) in enumerate([("x", "r0"), ("r0", "r1"), ("r1", "y")])
    )
    return built(body, unit=np.ones(WIDTH, np.float32), k0=weights(0), k1=weight(weights(1)), k2=weights(2))


def traced(original, proposal, inputs=X):
    return Session(original, proposal=proposal).trace(inputs)


def test_two_spellings_agree_and_pair_in_any_layout():
    trace = traced(spelt_out(), fused())
    assert trace.first_difference is None and trace.output_error < 1e-6
    assert str(trace).startswith("No first difference: the models agree but for rounding")
    assert {"norm2", "wide2", "gate2", "silu2", "y"} <= {point.node for point in trace.points}


@pytest.mark.parametrize("epsilon", [1e-3, 10.0])
def test_an_epsilon_in_every_layer_is_named_at_the_first(epsilon):
    found = traced(spelt_out(), fused(epsilon)).first_difference
    assert (found.nodes, found.proposed_nodes) == (("padded0",), ("n0",))
    assert f"The epsilon is {epsilon:g} instead of 1e-06. So it is at 2 later nodes." in found.text
    back = traced(fused(epsilon, first=1), spelt_out()).first_difference
    assert back.nodes == ("n1",) and f"The epsilon is 1e-06 instead of {epsilon:g}." in back.text


def one_element(array):
    array[3, 5] += 0.25
    return array


@pytest.mark.parametrize(
    ("alteration", "node", "text"),
    [
        ({"weight": np.transpose}, "wide1", "The weight w1 is transposed."),
        ({"weight": lambda w: w * np.float32(1.001)}, "wide1", "256 of 256 elements, by a factor of 1.001."),
        ({"weight": lambda w: weights(9)}, "wide1", "The weight w1 differs in 256 of 256 elements"),
        ({"weight": lambda w: w[::-1].copy()}, "wide1", "The weight w1 has its numbers in another order."),
        ({"weight": one_element}, "wide1", "The constant w1[3, 5] is"),
        ({"gate": "HardSigmoid"}, "gate1", "The proposal has HardSigmoid instead of Sigmoid."),
        ({"gate": "Neg"}, "gate1", "The proposal has Neg instead of Sigmoid."),
    ],
)
def test_an_alteration_is_named(alteration, node, text):
    found = traced(spelt_out(), fused(**alteration)).first_difference
    assert node in found.nodes and text in found.text


def test_a_renamed_proposal_is_cut_at_every_layer_behind_a_difference():
    original = spelt_out()
    proposal = spelt_out(0.01)
    for node in proposal.graph.node:
        for names in (node.input, node.output):
            is_inner = [name[-1].isdigit() and name[0:2] not in ("w0", "w1", "w2") for name in names]
            names[:] = [f"_{name}" if inner else name for name, inner in zip(names, is_inner, strict=True)]
    changes = Session(original, proposal=proposal).matches()
    assert [change.nodes for change in changes] == [("padded0",), ("padded1",), ("padded2",)]


SQUARE = "float[4,4] x", "float[4,4] y"


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        ("b = Softmax<axis = 0>(a)", "b = Softmax(a)", "The axis is -1 instead of 0."),
        ("b = Sub(a, x)", "b = Sub(x, a)", "The proposal has its inputs in another order."),
        ("c = Cos(a) b = Mul(c, a)", "c = Cos(a) b = Mul(c, x)", "The proposal reads x instead of a."),
        ("b = Mul(a, two)", "b = Mul(three, a)", "The constant is 3 instead of 2."),
        (
            "c = Transpose(a) b = Sub(c, x)",
            "b = Sub(a, x)",
            "The proposal lacks Transpose.",
        ),
        ("c = Abs(a) b = Sqrt(c)", "b = Sqrt(a)", "The proposal's Sqrt gives NaN"),
    ],
)
def test_what_differs_is_named(before, after, text):
    original, proposal = (model(f"a = Sin(x) {middle} y = Exp(b)", *SQUARE) for middle in (before, after))
    found = traced(original, proposal, None).first_difference
    assert text in found.text and found.nodes in (("b",), ("c",))


@pytest.mark.parametrize("op", ["Transpose", "Exp"])
def test_a_node_behind_the_originals_output_is_named(op):
    original, proposal = (
        model("a = Sin(x) y = Relu(a)", *SQUARE),
        model(f"a = Sin(x) r = Relu(a) y = {op}(r)", *SQUARE),
    )
    assert f"The proposal adds {op}." in traced(original, proposal, None).first_difference.text


def layers(activation="Relu", w=None):
    body = f"a = MatMul(x, u) b = MatMul(a, w) h = {activation}(b) y = MatMul(h, v)"
    return built(body, u=weights(0), w=weights(1) if w is None else w, v=weights(2))


def test_a_weight_whose_columns_are_swapped_is_no_other_layout():
    found = traced(layers(), layers(w=weights(1)[:, [1, 0, *range(2, WIDTH)]])).first_difference
    assert found.nodes == ("b",) and "The weight w has its numbers in another order." in found.text


def test_halves_do_not_hide_a_slightly_other_operator():
    found = traced(layers(), in_halves(layers("LeakyRelu"))).first_difference
    assert found.nodes == ("h",) and "LeakyRelu instead of Relu" in found.text


def test_quantisation_is_named_only_if_nothing_else_differs(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    def against(activation):
        onnx.save(layers(activation), tmp_path / "float.onnx")
        quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx")
        return traced(layers(), tmp_path / "int8.onnx").first_difference

    assert "at a. The proposal is quantised" in against("Relu").text
    assert "at h. The proposal has Sigmoid instead of Relu." in against("Sigmoid").text


def test_a_factor_that_has_moved_is_no_difference_and_hides_none():
    original = built("a = Mul(x, two) b = MatMul(x, w) c = Mul(a, b) y = Sin(c)", w=weights(0))
    body = "a = Mul(x, four) b = MatMul(x, w) c = Mul(a, b) y = Sin(c)"
    assert traced(original, built(body, four=4.0, w=weights(0) / 2)).first_difference is None
    body = "a = Mul(x, four) d = MatMul(x, w) b = Div(d, two) c = Mul(a, b) y = Sin(c)"
    found = traced(original, built(body, four=4.0, w=weights(0) * np.float32(1.001))).first_difference
    assert "by a factor of 1.001" in found.text


def test_amplified_rounding_is_no_difference():
    original = built("a = Div(x, three) b = Mul(a, large) y = Sin(b)", large=1e4)
    for last in ("y = Sin(b)", "c = Neg(b) d = Sin(c) y = Neg(d)"):
        trace = traced(original, built(f"a = Mul(x, third) b = Mul(a, large) {last}", third=1 / 3, large=1e4))
        assert trace.first_difference is None and "rounding grows to" in trace.headline
        assert "Rounding is amplified most at y" in trace.notes[0]


def in_halves(proto):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(proto, keep_io_types=False)


def test_the_first_overflow_is_named_with_the_value_that_does_it():
    session = Session(spelt_out(), proposal=in_halves(spelt_out()))
    assert "agree but for rounding to 16 bits" in session.trace(X).headline
    x = np.zeros((1, 5, WIDTH), np.float32)
    x[0, 0, :2] = 300, -300
    found = session.trace([X, {"x": x + noise(1, 5, WIDTH).round() * (np.arange(5) > 0)[:, None]}])
    assert found.first_difference.nodes == ("square0",) and "on input 2 of your 2" in str(found)
    assert "Pow overflows float16, which ends at 65,504: its input centred0 reaches" in str(found)
    assert "300, and the original's result 90,000." in str(found)


def test_generated_inputs_are_called_noise():
    session = Session(spelt_out(), proposal=fused(0.1))
    assert "The inputs were noise" in str(session.trace())
    assert "noise" not in str(session.trace(X))


def test_it_says_where_pairing_gives_up():
    def steps(op, more):
        body = " ".join(f"{op}{i + 1} = {op}({op}{i}{more})" for i in range(50))
        return model(f"a = Exp(x) {op}0 = Neg(a) {body} y = Identity({op}50)", *SQUARE)

    trace = traced(steps("Sin", ""), steps("Add", ", x"), None)
    assert "so the place is not known more closely" in str(trace)


def test_values_that_are_no_arrays_pass_between_stages():
    def through_a_sequence(op):
        steps = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(40))
        body = f"s = SequenceConstruct(x) v0 = Cos(x) {steps} e = SequenceAt(s, first) y = {op}(e, v40)"
        return model(body, *SQUARE, "int64 first = {0}")

    found = traced(through_a_sequence("Add"), through_a_sequence("Mul"), None).first_difference
    assert found.nodes == ("y",) and "Mul instead of Add" in found.text


def test_a_proposal_that_does_not_run_is_no_agreement():
    original = built("a = Sin(x) y = Reshape(a, shape)", shape=[-1, 5, WIDTH])
    trace = traced(original, built("a = Sin(x) y = Reshape(a, shape)", shape=[1, 5, WIDTH]))
    assert trace.output_error is None and "was not run: the proposal fails on these inputs" in str(trace)


def test_there_has_to_be_a_proposal():
    with pytest.raises(ExplorerError, match="no second model"):
        Session(spelt_out()).trace()


def test_a_sketch_misses_no_element_and_knows_another_layout_from_noise():
    value = noise(300, 500)
    whole, altered = sketch_of(value), value.copy()
    altered[17, 333] += 1
    assert math.isclose(distance(whole, sketch_of(altered)), 1 / np.linalg.norm(value), rel_tol=1e-3)
    assert is_rearranged(whole, sketch_of(value.T))
    for share in (1e-6, 1e-3, 0.3):
        noisy = sketch_of(
            value + np.float32(4 * share) * np.random.default_rng(1).standard_normal((300, 500), np.float32)
        )
        assert math.isclose(distance(whole, noisy), share, rel_tol=0.15) and not is_rearranged(whole, noisy)
