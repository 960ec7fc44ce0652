"""Where ONNX's function body is amended. ONNX Runtime's own kernel says what the operator gives."""

import numpy as np
import onnx
import pytest

from explorer import Session
from explorer.rulebook.bodies import amendments, lookup
from tests.helpers import assert_same_outputs, model, noise, runner


def lowered(proto):
    session = Session(proto, target=13)
    session.accept_all()
    onnx.checker.check_model(result := session.to_proto(), full_check=True)
    return result


def masked(dtype="float", opset=23, causal=0):
    inputs = f"{dtype}[1,1,6,8] q, {dtype}[1,1,3,8] k, {dtype}[6,3] mask"
    return model(
        f"y = Attention<is_causal = {causal}>(q, k, k, mask)", inputs, f"{dtype}[1,1,6,8] y", opset=opset
    )


@pytest.mark.parametrize("settings", ["", "<softmax_precision = 10>"])
def test_the_scores_of_float16_do_not_overflow(settings):
    proto = model(f"y = Attention{settings}(x, x, x)", "float16[1,2,4,64] x", "float16[1,2,4,64] y", opset=23)
    x = noise(1, 2, 4, 64, dtype=np.float16) * 30
    np.testing.assert_array_equal(runner(lowered(proto))({"x": x})[0], x, strict=True)


def test_the_squares_in_a_length_of_float16_do_not_overflow(tmp_path):
    (path := tmp_path / "npu.toml").write_text('opset = 18\nwithout = ["ReduceL2"]')
    session = Session(model("y = ReduceL2(x)", "float16[2] x", "float16[1] y"), target=path)
    session.accept_all()
    assert runner(session.to_proto())({"x": np.float16([300, 400])})[0].tolist() == [500]


@pytest.mark.parametrize(
    ("name", "dtype", "opset", "causal"),
    [("float", "f4", 23, 0), ("float", "f4", 24, 1), ("float", "f4", 25, 0), ("float16", "f2", 24, 1), ("double", "f8", 23, 0)],
)  # fmt: skip
def test_a_row_that_is_all_the_lowest_float_gives_what_the_kernel_gives(name, dtype, opset, causal):
    low = np.finfo(dtype).min
    above = np.nextafter(low, np.zeros((), dtype))
    rows = [[low, 0, 0], [0, low, 0], [low] * 3, [low, -np.inf, low], [-np.inf] * 3, [low, above, low]]
    feed = {"q": noise(1, 1, 6, 8, dtype=dtype) / 8, "k": noise(1, 1, 3, 8, dtype=dtype) / 8}
    proto = masked(name, opset, causal)
    assert_same_outputs(proto, lowered(proto), feed | {"mask": np.array(rows, dtype)}, tolerance=5e-3)


def test_the_evidence_tries_such_a_row(monkeypatch):
    def verdict():
        (match,) = Session(masked(), ["lowering"], target=13).matches()
        return match.compare().verdict

    assert verdict() == "agrees"
    monkeypatch.setattr(lookup, "_standard_function", lookup._standard_function.__wrapped__)
    monkeypatch.setattr(amendments, "_hide_lowest_rows", lambda *_: None)
    assert verdict() == "differs"


@pytest.mark.parametrize("batch", [0, 2])
def test_heads_are_split_in_a_tensor_that_the_model_may_leave_empty(batch):
    body = "e = Compress<axis = 0>(x, keep) c = Compress<axis = 0>(w, keep) y = RotaryEmbedding<num_heads = 2>(e, c, c)"
    proto = model(body, "float[2,3,8] x, float[2,3,2] w, bool[2] keep", "float[N,3,8] y", opset=23)
    feed = {"x": noise(2, 3, 8), "w": noise(2, 3, 2), "keep": np.arange(2) < batch}
    assert_same_outputs(proto, lowered(proto), feed)


def test_the_heads_of_an_attention_are_split_and_merged_in_an_empty_batch():
    inputs = "float[N,3,8] q, float[N,5,4] k, float[N,5,W] v"
    proto = model(
        "y = Attention<q_num_heads = 4, kv_num_heads = 2>(q, k, v)", inputs, "float[N,3,M] y", opset=23
    )
    feed = {"q": noise(2, 3, 8), "k": noise(2, 5, 4), "v": noise(2, 5, 6)}
    assert_same_outputs(proto, result := lowered(proto), feed)
    assert runner(result)({name: array[:0] for name, array in feed.items()})[0].shape == (0, 3, 12)
