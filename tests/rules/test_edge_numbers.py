"""Weights and settings at the end of their range."""

import numpy as np
import onnx
import pytest

from explorer import ExplorerError, Session
from tests.helpers import NORM, assert_same_outputs, layernorm, model, noise, ops, runner
from tests.rules.look_alikes import assert_blocked_for_one_reason
from tests.rules.test_conditions import group, in_halves
from tests.rules.test_conditions_fusions import keras, rms, skip


def scaled_conv(weight, factor, dtype=np.float32, op="Conv"):
    """With one input channel, and an output channel for each number of `weight`."""
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    proto = model(f"c = {op}(x, w)  y = Mul(c, k)", f"{kind}[1,1,1,1] x", f"{kind}[1,?,1,1] y", opset=22)
    arrays = {
        "w": np.reshape(weight, (-1, 1, 1, 1) if op == "Conv" else (1, -1, 1, 1)),
        "k": np.reshape(factor, (-1, 1, 1)),
    }
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(a.astype(dtype), n) for n, a in arrays.items()
    )
    return proto


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("weight", "factor", "dtype"),
    [
        (1e20, 1e20, np.float32),
        (-3e38, 2, np.float32),
        (1e-30, 1e-30, np.float32),
        (1e-22, 1e-22, np.float32),  # Not 0, but with three bits left.
        ([1, 1], [1, 1e-44], np.float32),
        ([1e20] * 2000, 1e20, np.float32),
        ([1e-30] * 2000, 1e-12, np.float32),
        (1e200, 1e200, np.float64),
        (1e-200, 1e-200, np.float64),
        (1e20, 1e20, "bfloat16"),
        (1e-30, 1e-30, "bfloat16"),
        ([1, 1e-3], 1e-3, np.float16),
        ([300] * 2000, 300, np.float16),
    ],
    ids=range(13),
)
def test_a_fold_that_leaves_the_range_is_blocked(weight, factor, dtype, op):
    assert_blocked_for_one_reason(scaled_conv(weight, factor, dtype, op), "fold_conv_mul", "fade away")


@pytest.mark.parametrize(
    ("weight", "factor"), [(1e20, 1e-20), ([1, 1e-42], 0.3), ([1, 2], [0, 3]), (0, 1e-30)]
)
def test_a_fold_that_stays_in_range_or_meets_a_dead_channel_is_taken(weight, factor):
    session = Session(proto := scaled_conv(weight, factor), "fold")
    assert session.accept_all() == 1
    assert_same_outputs(proto, session.to_proto(), {"x": noise(1, 1, 1, 1)})


def test_a_large_weight_that_overflows_on_a_mild_factor_is_not_exported(tmp_path):
    session = Session(scaled_conv([3e38] * 2000, 2), "fold")
    assert session.accept_all() == 1
    with pytest.raises(ExplorerError, match="beyond the range of float32"):
        session.export(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def with_epsilon(proto, epsilon):
    for node in proto.graph.node:
        if node.op_type.endswith("Normalization"):
            kept = [attribute for attribute in node.attribute if attribute.name != "epsilon"]
            del node.attribute[:]
            node.attribute.extend([*kept, onnx.helper.make_attribute("epsilon", epsilon)])
    for tensor in proto.graph.initializer:
        if tensor.name == "eps":
            tensor.float_data[0] = epsilon
    return proto


@pytest.mark.parametrize(
    ("rule", "proto"),
    [
        ("layernorm", model(layernorm(), constants=NORM)),
        ("layernorm_from_batchnorm", keras()),
        ("rmsnorm", rms()),
        ("groupnorm", group()),
        ("skip_layernorm", skip()),
        ("skip_rmsnorm", skip("RMSNormalization(s, scale)")),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
@pytest.mark.parametrize("epsilon", [-1e-6, 0.0])
def test_a_kernel_gets_no_epsilon_with_which_it_alone_could_give_nan(rule, proto, epsilon):
    session = Session(with_epsilon(proto, epsilon), [f"rule:{rule}"], opset="auto")
    if "rms" in rule and epsilon == 0:  # Nothing is subtracted there.
        assert session.accept_all(f"rule:{rule}") == 1
    else:
        (match,) = session.blocked()
        sentence = "epsilon is not negative" if "rms" in rule else "epsilon is positive"
        assert [sentence in reason for reason in match.reasons] == [True]


def test_a_layer_norm_of_halves_is_fused_although_its_epsilon_has_faded_to_0():
    proto = in_halves(with_epsilon(model(layernorm(), constants=NORM), 1e-12))
    session = Session(proto, ["rule:layernorm"], opset="auto")
    assert session.accept_all() == 1
    feed = {"x": np.float16([[0.3, 0.3, 0.3, 0.3003], [0.3] * 4])}
    np.testing.assert_allclose(runner(session.to_proto())(feed), runner(proto)(feed), atol=1e-2)


@pytest.mark.parametrize("mean", [100, 1000])
def test_a_group_norm_stays_precise_far_from_zero(mean):
    session = Session(proto := group(), "groupnorm")
    session.accept_all()
    assert "GroupNormalization" in ops(result := session.to_proto())
    assert_same_outputs(proto, result, {"x": noise(2, 4, 2, 2) / 4 + mean}, tolerance=mean * 2e-7)


def test_a_row_that_the_shapes_alone_mask_wholly_stays_nan():
    proto = model(
        """t = Transpose<perm = [0,1,3,2]>(x) s = MatMul(x, t) size = Shape<start = 2>(s)
        hidden = ConstantOfShape<value = float[1] {-inf}>(size) mask = Trilu(hidden)
        m = Add(s, mask) w = Softmax(m) y = MatMul(w, x)""",
        "float[1,1,N,2] x",
        "float[1,1,N,2] y",
    )
    session = Session(proto, "attention", target=23)
    assert session.accept_all() == 1
    (result,) = runner(session.to_proto())({"x": noise(1, 1, 3, 2)})
    assert np.isnan(result[0, 0, 0]).all() and np.isfinite(result[0, 0, 1:]).all()
