"""Single nodes whose operators changed between opsets. Each keeps its meaning, or is refused with its reason."""

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from explorer.graph.opsets import meanings
from explorer.graph.proto import protos
from explorer.graph.proto.types import numpy_dtype, read_type
from tests.helpers import assert_same_outputs, model, noise, ops

IMAGE, CUBE = "float[1,2,5,6] x", "float[2,3,4] x"
LISTS = "int64[1] one = {1}, int64[2] ends = {0, -1}, int64[0] none = {}, float[4] twice = {1, 1, 2, 2}"


def one_node(body, inputs, opset, constants=""):
    proto = model(body, inputs, "y", ", ".join(filter(None, [LISTS, constants])), opset)
    proto.ir_version = 10
    proto = onnx.shape_inference.infer_shapes(proto)
    if not (result := proto.graph.output[0].type.tensor_type).HasField(
        "shape"
    ):  # The checker demands a rank.
        result.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in range(3))
    return proto


def feed_for(proto, **given):
    def array(info):
        dtype, shape = read_type(info.type)
        return noise(*[size if isinstance(size, int) else 5 for size in shape], dtype=numpy_dtype(dtype))

    return {info.name: given[info.name] if info.name in given else array(info) for info in proto.graph.input}


def lowered(proto, target):
    session = Session(proto, ["lowering"], target=target)
    session.accept_all()
    result = session.to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert protos.opsets(result)[""] == target
    return result, [decision.match.rule for decision in session.decisions if decision.match]


@pytest.mark.parametrize(
    ("body", "inputs", "opset", "constants", "rules"),
    [
        ("y = Softmax(x)", CUBE, 13, "", []),
        ("y = LogSoftmax<axis = 2>(x)", CUBE, 13, "", []),
        ("y = Softmax<axis = 1>(x)", CUBE, 13, "", ["softmax_axis"]),
        ("y = Hardmax<axis = -3>(x)", CUBE, 13, "", ["softmax_axis"]),
        ("y = ReduceMax<keepdims = 0>(x, ends)", CUBE, 20, "", []),
        ("y = ReduceMean<noop_with_empty_axes = 1>(x, one)", CUBE, 18, "", []),
        ("y = ReduceSum(x, none)", CUBE, 18, "", []),
        ("y = ReduceSum<noop_with_empty_axes = 1>(x, none)", CUBE, 18, "", ["reduce_nothing"]),
        ("y = ReduceL1<noop_with_empty_axes = 1>(x)", CUBE, 18, "", ["function_body", "reduce_nothing"]),
        ("s = Shape(x) a = Slice(s, start, one) y = ReduceMin(x, a)", CUBE, 18, "int64[1] start = {0}", ["known_axes"]),
        ("a = Identity(one) u = Unsqueeze(x, a) y = Squeeze(u, a)", CUBE, 21, "", []),
        ("a, y = Split<axis = 2>(x, sizes)", CUBE, 18, "int64[2] sizes = {1, 3}", []),
        ("a, y = Split<axis = 1, num_outputs = 2>(x)", CUBE, 18, "", ["split_sizes"]),
        ("y = Shape<start = 0>(x)", CUBE, 15, "", []),
        ("y = Shape<start = -2>(x)", "float[N,3,M] x", 15, "", ["shape_slice"]),
        ("y = Reshape<allowzero = 1>(x, flat)", CUBE, 14, "int64[2] flat = {-1, 4}", []),
        ("y = Reshape<allowzero = 1>(x, empty)", "float[0,3] x", 14, "int64[2] empty = {3, 0}", ["reshape_without_allowzero"]),
        ('y = Resize<mode = "linear", antialias = 0>(x, , twice)', IMAGE, 19, "", []),
        ("y = Resize(x, , , sizes)", IMAGE, 18, "int64[4] sizes = {1, 2, 3, 9}", []),
        ("y = Resize<axes = [3, 2]>(x, , , sizes)", IMAGE, 18, "int64[2] sizes = {3, 9}", ["resize_all_axes"]),
        ("y = Pad(x, pads, , ends)", CUBE, 18, "int64[4] pads = {1, 2, 0, 3}", ["pad_all_axes"]),
        ("y = AveragePool<kernel_shape = [2, 2], dilations = [1, 1]>(x)", IMAGE, 19, "", []),
        ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)", "float[1,2,H,W] x", 22, "", []),
        ("y = MaxPool<kernel_shape = [1, 1], strides = [2, 5], ceil_mode = 1>(x)", IMAGE, 22, "", []),
        ("y = Cast<to = 10, saturate = 1>(x)", CUBE, 19, "", []),
        ("c = Constant<value_ints = [4, 6]>() y = Reshape(x, c)", CUBE, 13, "", []),
        ("y = Dropout(x, zero)", CUBE, 13, "", []),
        ("q = QuantizeLinear<axis = 0>(x, two) y = DequantizeLinear(q, two)", CUBE, 21, "", []),
        ("y = Pow(x, cube)", CUBE, 15, "int64 cube = {3}", ["exponent_type"]),
        ("y = Min(x, one, ends)", "int64[3,2] x", 13, "", ["integer_extreme"]),
        ("y = Mul(x, x)", "int8[9] x", 14, "", ["narrow_integers"]),
        ("y = Trilu<upper = 0>(x, k)", "float[2,N,4] x", 14, "int64 k = {-1}", ["trilu_mask"]),
        ("y = Clip(x, low)", "int64[9] x", 13, "int64 low = {1}", ["function_body"]),
    ],
)  # fmt: skip
def test_a_node_keeps_its_meaning_at_opset_11(body, inputs, opset, constants, rules):
    proto = one_node(body, inputs, opset, constants)
    result, used = lowered(proto, 11)
    assert used == rules
    assert_same_outputs(proto, result, feed_for(proto))


@pytest.mark.parametrize(
    ("body", "inputs", "opset", "target", "reason"),
    [
        ("y = ReduceMax(x, a)", f"{CUBE}, int64[1] a", 18, 13, "ReduceMax takes no axes that the model computes"),
        ("y = Squeeze(x, none)", "float[1,3] x", 13, 11, "Squeeze has no attribute for this axes"),
        ("y = Resize<antialias = 1>(x, , twice)", IMAGE, 18, 13, "Resize has no antialias"),
        ('y = Resize<coordinate_transformation_mode = "half_pixel_symmetric">(x, , twice)', IMAGE, 19, 18, "has no coordinate_transformation_mode half_pixel_symmetric"),
        ("y = Resize<axes = [2, 3]>(x, twice, , s)", f"{IMAGE}, int64[2] s", 18, 13, "Resize has no roi for only some axes"),
        ('y = Resize<axes = [2, 3], keep_aspect_ratio_policy = "not_larger">(x, , , s)', f"{IMAGE}, int64[2] s", 18, 13, "Resize has no keep_aspect_ratio_policy not_larger"),
        ("y = ReduceMax(x, one)", f"{CUBE}, int64[1] one", 18, 13, "no axes that a caller may override, so take that initializer off"),
        ('y = Pad<mode = "wrap">(x, p)', f"{CUBE}, int64[6] p", 19, 18, "Pad has no mode wrap"),
        ("y = AveragePool<kernel_shape = [2, 2], dilations = [2, 1]>(x)", IMAGE, 19, 13, "AveragePool has no dilations"),
        ("y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(x)", IMAGE, 19, 13, "may count the padding"),
        ("y = MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x)", IMAGE, 22, 21, "starts in the padding"),
        ("y = RoiAlign(x, r, b)", f"{IMAGE}, float[1,4] r, int64[1] b", 16, 13, "has no coordinate_transformation_mode half_pixel"),
        ("y = GridSample(x, g)", "float[1,1,2,2,2] x, float[1,2,2,2,3] g", 20, 16, "only images of two dimensions"),
        ('y = ScatterND<reduction = "max">(x, i, u)', "float[4] x, int64[1,1] i, float[1] u", 18, 16, "has no reduction max"),
        ('y = ScatterND<reduction = "add">(x, i, u)', "float[4] x, int64[1,1] i, float[1] u", 16, 13, "has no reduction"),
        ("y = ArgMax<select_last_index = 1>(x)", CUBE, 13, 11, "has no select_last_index"),
        ("y = QuantizeLinear<axis = 2>(x, twice)", CUBE, 13, 11, "only one scale"),
        ("y = Cast<to = 17>(x)", CUBE, 19, 18, "Cast has no float8e4m3fn"),
        ("y = Cast<to = 18>(x)", CUBE, 24, 21, "may turn an infinity into NaN"),
        ("y = Abs(x)", "bfloat16[2] x", 13, 11, "Abs has no bfloat16"),
        ("y = Pow(x, n)", f"{CUBE}, double n", 15, 11, "cannot mix float and double"),
        ("y = Mod(x, x)", CUBE, 28, 13, "only integers unless fmod is 1"),
        ("y = Dropout(x, zero, t)", f"{CUBE}, bool t", 13, 11, "has no training_mode"),
        ("y = BitwiseAnd(x, x)", "int32[2] x", 18, 13, "opset 13 has no BitwiseAnd; no way out is known"),
        ("s = SplitToSequence(x) t = Identity(s) y = ConcatFromSequence<axis = 0>(t)", CUBE, 14, 13, "t: at opset 13, Identity has no sequence in that place"),
        ("s = If(c) <then_branch = a () => (p) { p = SequenceConstruct(x) }, else_branch = b () => (q) { q = SequenceConstruct(x, x) }> y = ConcatFromSequence<axis = 0>(s)", f"{CUBE}, bool c", 18, 11, "s: at opset 11, If has no sequence in that place"),
    ],
)  # fmt: skip
def test_a_node_that_would_change_its_meaning_is_refused(body, inputs, opset, target, reason):
    with pytest.raises(ExplorerError, match=reason):
        lowered(one_node(body, inputs, opset), target)


@pytest.mark.parametrize(
    ("shape", "target"),
    [((2, 6), [3, -1]), ((0, 6), [3, 0, 2]), ((4, 0), [0, 0]), ((4, 0), [5, 0]), ((1, 1), [1])],
)
def test_a_reshape_to_sizes_that_only_a_run_knows_keeps_its_zeros(shape, target):
    proto = one_node("y = Reshape<allowzero = 1>(x, t)", f"float[A,B] x, int64[{len(target)}] t", 18)
    assert_same_outputs(proto, lowered(proto, 11)[0], {"x": noise(*shape), "t": np.array(target)})


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 0), (3, 0, 0)])
def test_a_reshape_to_its_inputs_own_sizes_keeps_its_zeros(shape):
    """A copied size would make the second an error, and the third [3,0,3] instead of [0,0,3]."""
    body = "s = Shape(x) t = Gather(s, order) y = Reshape<allowzero = 1>(x, t)"
    proto = one_node(body, "float[A,B,C] x", 18, "int64[3] order = {2, 1, 0}")
    assert_same_outputs(proto, lowered(proto, 13)[0], {"x": noise(*shape)})


@pytest.mark.parametrize("length", [5, 6, 8])
def test_a_split_of_a_free_axis_computes_its_sizes(length):
    proto = one_node("a, b, y = Split<num_outputs = 3>(x)", "float[N] x", 18)
    assert_same_outputs(proto, lowered(proto, 13)[0], {"x": noise(length)})


def test_constants_that_became_attributes_go_unless_they_are_still_read():
    proto = one_node("c = Constant<value_ints = [0]>() u = Unsqueeze(x, c) m = ReduceMax(u, one) y = Gather(m, one)", "float[3,4] x", 18)  # fmt: skip
    result, _ = lowered(proto, 11)
    assert "Constant" not in ops(result) and "one" in [tensor.name for tensor in result.graph.initializer]


def test_a_version_that_nobody_has_read_is_not_crossed(monkeypatch):
    monkeypatch.setattr(meanings, "READ_UP_TO", 21)
    with pytest.raises(ExplorerError, match="at opset 17, Acosh is defined otherwise"):
        lowered(one_node("y = Acosh(x)", CUBE, 26), 17)
