"""The ways out that are formulas. ONNX Runtime's own kernel says what each fused node gives."""

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session, challenge, rules
from tests.helpers import assert_same_outputs, noise, ops, runner

ROW = "float[4] w = {0.5, 1, 1.5, 2}, float[4] b = {-1, 0, 1, 2}"
KERNELS = "float[4,3,1] k = {1, -2, 3, 0.5, 0, 1, -1, 1, 2, 0.25, 3, -3}"


def one_node(node, outputs="y", opset=18, shape="2,3,4", constants="", dtype="float"):
    row = ROW.replace("float", "double") if dtype == "double" else ROW
    stored = ", ".join(filter(None, [row, constants]))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>
        g ({dtype}[{shape}] x) => ({outputs}) <{stored}> {{ {node} }}
    """)
    run = runner(model)
    for info, array in zip(model.graph.output, run({"x": x_of(model)}), strict=True):
        info.CopyFrom(
            onnx.helper.make_tensor_value_info(
                info.name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
        )
    return model


def x_of(model):
    tensor = model.graph.input[0].type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return noise(*(dim.dim_value for dim in tensor.shape.dim), dtype=dtype)


@pytest.fixture
def without(tmp_path):
    def session(model, *operators, opset=None, **options):
        path = tmp_path / "npu.toml"
        path.write_text(f"opset = {opset or model.opset_import[0].version}\nwithout = {list(operators)}")
        return Session(model, options.pop("rules", "lowering"), target=path, **options)

    return session


def matmul(**attributes):
    settings = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    return {"node": f"y = com.microsoft.FusedMatMul<{settings}>(x, x)", "shape": "3,3,3,3"}


def conv(settings, inputs="x, k, b"):
    return {"node": f"y = com.microsoft.FusedConv<{settings}>({inputs})", "constants": KERNELS}


SITES = [
    {"node": "y = com.microsoft.Gelu(x)"},
    {"node": "y = com.microsoft.BiasGelu(x, b)"},
    {"node": "y = com.microsoft.FastGelu(x)"},
    {"node": "y = com.microsoft.FastGelu(x, b)"},
    {"node": "y = com.microsoft.QuickGelu(x)"},
    {"node": "y = com.microsoft.QuickGelu<alpha = 1.0>(x)"},
    conv('activation = "Relu", pads = [1, 1], strides = [2]'),
    conv('activation = "Tanh"', "x, k"),
    conv('activation = "LeakyRelu", activation_params = [0.1]'),
    conv('activation = "HardSigmoid", activation_params = [0.16, 0.4]'),
    conv('activation = "Clip", activation_params = [0.0, 6.0]'),
    {"node": 'z = com.microsoft.FusedConv<activation = "Relu">(x, k)  t = com.microsoft.QuickGelu(z)  y = com.microsoft.FusedMatMul<transA = 1>(t, t)', "constants": KERNELS},
    {"node": 'z = Conv(x, k)  y = com.microsoft.FusedConv<activation = "Relu">(x, k, b, z)', "constants": KERNELS},
    {"node": 'y = com.microsoft.FusedGemm<activation = "Relu", transB = 1, alpha = 0.5, beta = 2.0>(x, x, b)', "shape": "4,4"},
    {"node": 'y = com.microsoft.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3>(x, x)', "shape": "4,4"},
    matmul(alpha=0.25),
    matmul(transA=1),
    matmul(transB=1, transBatchA=1),
    matmul(transB=1, transBatchB=1, alpha=2.0),
    {"node": "s = Tanh(x)  y = com.microsoft.SkipLayerNormalization(x, s, w)"},
    {"node": 's = Tanh(x)  y, "", "", z = com.microsoft.SkipLayerNormalization<epsilon = 0.5>(x, s, w, b, w)', "outputs": "y, z"},
    {"node": 's = Tanh(x)  y, "", "", z = com.microsoft.SkipSimplifiedLayerNormalization(x, s, w, b)', "outputs": "y, z"},
    {"node": "y = SimplifiedLayerNormalization<epsilon = 0.5>(x, w)", "opset": 17},
    {"node": "y = LayerNormalization<axis = 2, epsilon = 0.5>(x, w, b)", "opset": 11},
    {"node": "y = LayerNormalization(x, w)"},
    {"node": "y, m, d = LayerNormalization<axis = 1>(x, x, x)", "outputs": "y, m, d", "shape": "1,3,4"},
    {"node": 'y, "", d = LayerNormalization(x, w, b)', "outputs": "y, d"},
    {"node": "y = RMSNormalization(x, w)", "opset": 23},
    {"node": "y = GroupNormalization<num_groups = 2>(x, w, b)", "opset": 21, "shape": "2,4,3,3"},
]  # fmt: skip


@pytest.mark.parametrize("site", SITES, ids=lambda site: site["node"])
def test_a_fused_node_goes_to_opset_11(site):
    model = one_node(**site)
    session = Session(model, target=11)
    session.accept_all()
    result = session.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert session.opset == 11 and not any("." in op for op in ops(result))
    assert_same_outputs(model, result, {"x": x_of(model)})


@pytest.mark.parametrize(
    ("op", "site"),
    [
        ("Softmax", {"node": "y = Softmax<axis = 1>(x)"}),
        ("Softmax", {"node": "y = Softmax<axis = 1>(x)", "opset": 12}),
        ("LogSoftmax", {"node": "y = LogSoftmax(x)", "opset": 11}),
        ("ReduceLogSumExp", {"node": "y = ReduceLogSumExp<axes = [0, 2], keepdims = 0>(x)", "opset": 13}),
        ("ReduceLogSumExp", {"node": "y = ReduceLogSumExp(x)"}),
        ("Softplus", {"node": "y = Softplus(x)"}),
        ("Relu", {"node": "y = Relu(x)", "opset": 13}),
        ("LeakyRelu", {"node": "y = LeakyRelu(x)", "opset": 11}),
        ("PRelu", {"node": "y = PRelu(x, b)", "opset": 13}),
        ("Sigmoid", {"node": "y = Sigmoid(x)"}),
        ("Pow", {"node": "y = Pow(x, n)", "constants": "int64 n = {5}"}),
        ("Pow", {"node": "y = Pow(x, n)", "constants": "float n = {-2}"}),
        ("Pow", {"node": "a = Abs(x)  y = Pow(a, n)", "constants": "float n = {-0.5}"}),
        ("Reciprocal", {"node": "y = Reciprocal(x)"}),
        ("Neg", {"node": "y = Neg(x)"}),
        ("IsNaN", {"node": "r = Sqrt(x)  n = IsNaN(r)  y = Where(n, x, w)"}),
        ("InstanceNormalization", {"node": "y = InstanceNormalization(x, w, b)", "shape": "2,4,3,3"}),
    ],
)
@pytest.mark.parametrize("size", [1, 100])
def test_an_operator_that_a_list_leaves_out_is_spelled_out_in_a_stable_form(op, site, size, without):
    model = one_node(**site)
    assert Session(model, "lowering").matches() == []
    session = without(model, op)
    assert session.accept_all() == 1
    assert op not in ops(result := session.to_proto())
    assert_same_outputs(model, result, {"x": x_of(model) * size})


def test_a_norm_keeps_its_digits_where_the_mean_is_far_larger_than_the_spread():
    session = Session(one_node("y = LayerNormalization(x, w)", shape="1,4"), target=13)
    session.accept_all()
    (y,) = runner(session.to_proto())({"x": np.float32([[10_001, 9_999, 10_001, 9_999]])})
    np.testing.assert_allclose(y, [[0.5, -1, 1.5, -2]], rtol=1e-4)


def test_the_squares_of_float16_do_not_overflow():
    model = one_node("y = RMSNormalization(x, x)", opset=23, shape="2", dtype="float16")
    session = Session(model, target=13)
    session.accept_all()
    assert runner(session.to_proto())({"x": np.float16([300, -300])})[0].tolist() == [300, 300]


def test_the_sum_of_all_hidden_elements_is_minus_infinity(without):
    session = without(one_node("y = ReduceLogSumExp(x)", shape="2"), "ReduceLogSumExp")
    session.accept_all()
    assert runner(session.to_proto())({"x": np.float32([-np.inf, -np.inf])})[0].tolist() == [-np.inf]


def test_ort_s_group_norm_comes_back_as_standard_operators():
    original = rules.GroupNormSilu.example()
    fusing = Session(original, [rules.GroupNormSilu])
    fusing.accept_all()
    session = Session(fusing.to_proto(), target=13)
    session.accept_all()
    assert_same_outputs(original, session.to_proto(), {"x": noise(2, 4, 3, 3)})


@pytest.mark.parametrize(
    ("op", "site", "condition"),
    [
        ("Pow", {"node": "y = Pow(x, n)", "constants": "float n = {2.5}"}, "the exponent is"),
        ("Pow", {"node": "y = Pow(x, n)", "constants": "int32 n = {3}", "dtype": "int32"}, "x is a float"),
        ("Add", {"node": "y = com.microsoft.FastGelu(x)", "dtype": "double"}, "x is not double"),
        ("Add", {"node": "y = com.microsoft.QuickGelu<alpha = 1e9>(x)", "dtype": "float16"}, "can hold it"),
        ("Add", {"node": 'y = com.microsoft.FusedGemm<activation = "ScaledTanh", activation_alpha = 1.0, activation_beta = 1.0>(x, x)', "shape": "4,4"}, "is a standard operator"),
        ("GroupNormalization", {"node": "y = GroupNormalization<num_groups = 2>(x, w, b)", "opset": 21, "shape": "2,4,3", "dtype": "double"}, "x is not double"),
    ],
)  # fmt: skip
def test_what_a_formula_cannot_take_is_named(op, site, condition, without):
    (obstacle,) = without(one_node(**site), op).in_the_way()
    assert condition in obstacle.why_stuck


def test_an_approximation_shows_its_error_and_is_taken_only_by_name(without):
    session = without(one_node("y = Gelu(x)", opset=20), "Erf", opset=13)
    session.accept_all()
    session.accept_all("lowering")
    session.accept_agreeing(atol=1)
    (obstacle,) = session.in_the_way()
    assert (obstacle.op, obstacle.way_out.rule) == ("Erf", "approximate_erf")
    with pytest.raises(ExplorerError, match="approximate_erf"):
        session.to_proto()
    result = obstacle.way_out.compare(atol=0, rtol=0)
    assert result.verdict == "differs" and 3e-4 < result.largest_error < rules.ApproximateErf.approximates
    assert "may be off by 0.0004" in rules.ApproximateErf._repr_html_()

    session.accept_all("approximate_erf")
    session.lower()
    tanh_form = one_node('y = Gelu<approximate = "tanh">(x)', opset=20)
    assert_same_outputs(tanh_form, session.to_proto(), {"x": x_of(tanh_form)})


def test_a_challenge_holds_an_approximation_to_the_error_that_it_states():
    class Boastful(rules.ApproximateErf):
        approximates = 1e-4

    assert [each.verdict for each in challenge([rules.ApproximateErf, Boastful], seconds=0.2)] == [
        "holds",
        "fails",
    ]
