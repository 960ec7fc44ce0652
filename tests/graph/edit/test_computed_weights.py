"""Weights that a rewrite makes are initializers, and are worked out only when they are run or exported."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from explorer import Const, ExplorerError, Rule, Session, Tensor, computed, op
from explorer.api.results import inner_match
from explorer.graph.proto import protos
from explorer.graph.storage.lazy_tensors import point
from explorer.graph.storage.source import load
from explorer.views.diagrams.pictures import of_match
from tests.editing_rules import FoldBatchNorm, FoldMul, NegatedConstant
from tests.helpers import model, noise, ops, runner, with_weights


def assert_runs_like(proto, path, feed):
    onnx.checker.check_model(path, full_check=True)
    for got, want in zip(ort.InferenceSession(path).run(None, feed), runner(proto)(feed), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5 * np.abs(want).max())


def export(proto, rules, folder, opset=None):
    """From a source with external data, so that the export has some too."""
    source = onnx.ModelProto.FromString(proto.SerializeToString())
    onnx.save(
        source, folder / "in.onnx", save_as_external_data=True, location="in.data", convert_attribute=True
    )
    session = Session(folder / "in.onnx", rules)
    assert session.accept_all()
    if opset:
        session.upgrade(opset)
    session.export(folder / "out.onnx")
    return session, onnx.load(folder / "out.onnx", load_external_data=False)


def conv_norm_mul():
    body = "c = Conv(x, w, b) n = BatchNormalization(c, s, t, m, v) y = Mul(n, f)"
    rng = np.random.default_rng(0)
    vectors = {name: rng.uniform(0.5, 2, 16).astype(np.float32) for name in "bstmv"}
    proto = model(body, "float[1,16,3,3] x", "float[1,16,1,1] y")
    return with_weights(proto, w=noise(16, 16, 3, 3), f=noise(16, 1, 1), **vectors)


@pytest.mark.parametrize("opset", [None, 22])
def test_a_computed_weight_is_folded_again_and_goes_to_external_data(tmp_path, opset):
    session, result = export(conv_norm_mul(), [FoldBatchNorm, FoldMul], tmp_path, opset)
    assert ops(result) == {"Conv": 1}
    stored = {tensor.name: tensor for tensor in result.graph.initializer}
    assert [stored[name].data_location for name in result.graph.node[0].input[1:]] == [1, 0]
    assert (tmp_path / "out.onnx.data").stat().st_size == 16 * 16 * 9 * 4
    assert_runs_like(conv_norm_mul(), tmp_path / "out.onnx", {"x": noise(1, 16, 3, 3)})
    assert [d.match.compare().verdict for d in session.decisions if d.match] == ["agrees"] * 2


def subtracting(weight_of):
    class Subtracts(Rule):
        x, c = Tensor(), Const()
        pattern = x - c

        def replacement(self):
            return op.Add(self.x, weight_of(self.c))

    return Subtracts


def subtraction(size=2000):
    return with_weights(model("y = Sub(x, c)", f"float[{size}] x", f"float[{size}] y"), c=noise(size))


def test_listing_drawing_and_deciding_compute_nothing():
    calls = []
    session = Session(subtraction(), [subtracting(lambda c: computed(lambda a: calls.append(1) or -a, c))])
    of_match(inner_match(session.matches()[0]))
    session.accept_all()
    session.upgrade(21)
    session.take_back(session.decisions[-1])
    assert calls == []
    session.to_proto()
    assert calls == [1]


@pytest.mark.parametrize("size", [1, 100, 2000])
@pytest.mark.parametrize(
    "weight_of",
    [
        lambda c: -c.array,
        lambda c: computed(lambda a: -a.astype(np.float64), c),
        lambda c: computed(lambda sign, a: sign * a, -1, c, like=c),
        lambda c: computed(lambda: -noise(c.shape[0]), shape=c.shape.sizes, dtype="float32"),
    ],
)
def test_every_way_to_state_a_weight_gives_an_initializer(tmp_path, size, weight_of):
    _, result = export(subtraction(size), [subtracting(weight_of)], tmp_path)
    assert ops(result) == {"Add": 1}
    assert_runs_like(subtraction(size), tmp_path / "out.onnx", {"x": np.ones(size, np.float32)})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: a[:5], r"has the shape \[5\], not \[2000\]"),
        (lambda a: a.astype(complex), "has the type complex128, not float32"),
        (lambda a: 1 / 0, r"test_computed_weights.py:\d+\) computes raised ZeroDivisionError"),
    ],
)
def test_a_function_that_breaks_its_promise_is_named_and_nothing_is_written(tmp_path, function, message):
    session = Session(subtraction(), [subtracting(lambda c: computed(function, c))])
    assert session.matches()[0].compare().verdict == "not run"
    session.accept_all()
    with pytest.raises(ExplorerError, match=message):
        session.export(tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == []


def negating(place, ir_version, is_result):
    """`Neg(c)` in the main graph, a branch or a function, as its output or before an Add."""
    body = "c = Constant<value = float[1] {0}>() " + (
        "r = Neg(c)" if is_result else "n = Neg(c) r = Add(x, n)"
    )
    vector, opset = "float[2000]", 9 if ir_version < 4 else 18
    functions = f'<domain: "local", opset_import: ["" : 18]> F (x) => (r) {{ {body} }}'
    branches = f"then_branch = p () => ({vector} r) {{ {body} }}, else_branch = q () => ({vector} e) {{ e = Abs(x) }}"
    text = {
        "main": body.replace("r = ", "y = "),
        "branch": f"y = If(yes) <{branches}>",
        "function": "y = local.F(x)",
    }
    proto = model(
        text[place],
        f"{vector} x, bool yes",
        f"{vector} y",
        "",
        opset,
        functions if place == "function" else "",
    )
    proto.ir_version = ir_version
    del proto.graph.initializer[:]
    for node in protos.nodes(proto.graph, *proto.functions):
        if node.op_type == "Constant":
            node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(noise(2000)))
    return proto


@pytest.mark.parametrize("is_result", [False, True])
@pytest.mark.parametrize(
    ("place", "ir_version", "constant_nodes"),
    [("main", 8, 0), ("branch", 8, 0), ("function", 8, 1), ("main", 3, 0), ("branch", 3, 1)],
)
def test_a_constant_node_is_left_only_where_no_initializer_can_be(
    tmp_path, place, ir_version, constant_nodes, is_result
):
    proto = negating(place, ir_version, is_result)
    _, result = export(proto, [NegatedConstant], tmp_path)
    assert (ops(result)["Constant"], ops(result)["Neg"]) == (constant_nodes, 0)
    assert_runs_like(proto, tmp_path / "out.onnx", {"x": np.ones(2000, np.float32), "yes": np.array(True)})


def test_a_weight_stays_a_node_if_an_earlier_branch_has_a_value_of_its_name():
    branch = "() => (float[2,4] n) { n = Abs(x) }"
    body = f"b = If(yes) <then_branch = p {branch}, else_branch = q {branch}> n = Neg(two) y = Add(b, n)"
    session = Session(model(body, constants="bool yes = {1}"), [NegatedConstant])
    assert session.accept_all() == 1
    onnx.checker.check_model(session.to_proto(), full_check=True)


def test_one_model_can_hold_the_weight_of_another(tmp_path):
    onnx.save(subtraction(), tmp_path / "other.onnx", save_as_external_data=True)
    ours, other = load(conv_norm_mul()), load(tmp_path / "other.onnx")
    lazy = other.weights.lazy(other.skeleton.graph.initializer[-1])
    borrower = onnx.ModelProto(graph=onnx.GraphProto(initializer=[ours.weights.hold("borrowed", lazy)]))
    assert borrower.ByteSize() < 100
    ours.weights.restore(borrower)
    assert borrower.graph.initializer[0] == onnx.numpy_helper.from_array(noise(2000), "borrowed")


@pytest.mark.slow
def test_folding_2_gb_of_weights_needs_less_than_500_mb(tmp_path):
    layers, channels = 130, 2048
    layer_bytes = channels * channels * 4
    body = " ".join(
        f"c{i} = Conv(v{i}, w{i}, b) v{i + 1} = BatchNormalization(c{i}, s{i}, b, b, var)"
        for i in range(layers)
    )
    proto = model(body, f"float[1,{channels},1,1] v0", f"float[1,{channels},1,1] v{layers}")
    scales = {f"s{i}": np.full(channels, i + 1, np.float32) for i in range(layers)}
    with_weights(proto, b=np.zeros(channels, np.float32), var=np.full(channels, 4, np.float32), **scales)
    with (tmp_path / "weights").open("wb") as file:  # Sparse: only the last filter of each layer is written.
        for i in range(layers):
            weight = proto.graph.initializer.add(name=f"w{i}", data_type=1, dims=[channels, channels, 1, 1])
            point(weight, location="weights", offset=i * layer_bytes, length=layer_bytes)
            file.seek((i + 1) * layer_bytes - channels * 4)
            file.write(noise(channels).tobytes())
    (tmp_path / "big.onnx").write_bytes(proto.SerializeToString())
    code = """import sys
from explorer import Session
from tests.editing_rules import FoldBatchNorm
session = Session(f"{sys.argv[1]}/big.onnx", [FoldBatchNorm])
session.accept_all()
session.export(f"{sys.argv[1]}/out.onnx")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""
    run = subprocess.run(
        [sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[3], capture_output=True, check=True
    )
    assert int(run.stdout) < 500_000
    result = onnx.load(tmp_path / "out.onnx", load_external_data=False)
    assert ops(result) == {"Conv": layers}
    assert layers * layer_bytes > 2**31
    stored = {tensor.name: tensor for tensor in result.graph.initializer}
    for i, conv in enumerate(result.graph.node):
        end = onnx.external_data_helper.ExternalDataInfo(stored[conv.input[1]]).offset + layer_bytes
        last_filter = np.fromfile(tmp_path / "out.onnx.data", np.float32, channels, offset=end - channels * 4)
        np.testing.assert_allclose(last_filter, noise(channels) * (i + 1) / 2, rtol=1e-5)
    (tmp_path / "out.onnx.data").unlink()
