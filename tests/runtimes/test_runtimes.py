"""What a runtime says of itself, and a third one in a comparison."""

import os
import subprocess
import sys

import cloudpickle
import numpy as np
import onnx
import pytest
from onnx import TensorProto

from explorer.evidence.compare import WholeModel, compare_models
from explorer.evidence.tolerance import Tolerance
from explorer.graph.storage.source import load
from explorer.runtimes.execution import executed_ops
from explorer.runtimes.kernels import Kernels, kernels_of, packed
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.reference import REFERENCE
from explorer.runtimes.runtime import Mode, Refused, least_times
from explorer.runtimes.sandbox import SANDBOX
from tests.helpers import model, saved

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # The sandbox cannot import a test.

QUESTIONS = [
    (("Gelu", 20), True),
    (("HardSwish", 14), False),
    (("GroupNormalization", 21), False),
    (("com.microsoft.FusedConv", 18), True),
    (("com.microsoft.GroupNorm", 18), False),
    (("HardSigmoid", 18, {"T": TensorProto.FLOAT16}), True),
    (("HardSigmoid", 18, {"T": TensorProto.DOUBLE}), False),
    (("LayerNormalization", 17, {"T": TensorProto.DOUBLE}), True),
    (("RandomNormalLike", 21), True),
    (("RandomNormalLike", 22), False),
]


def test_onnx_runtime_tells_its_kernels_and_its_newest_opset():
    kernels = kernels_of(ONNX_RUNTIME)
    assert [(question, kernels.has(*question)) for question, _ in QUESTIONS] == QUESTIONS
    assert 21 <= kernels.newest_opset <= kernels_of(REFERENCE).newest_opset
    assert kernels_of(REFERENCE).has("HardSwish", 14, {"T": TensorProto.DOUBLE})


def test_a_kernel_that_gives_no_tensor_still_takes_floats():
    node = onnx.helper.make_node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[1])
    kernels = Kernels(18, packed(ONNX_RUNTIME.kernels()))
    assert executed_ops(kernels, node, 18, (TensorProto.FLOAT,)) == ["ai.onnx.ml.ZipMap"]


@pytest.mark.slow
def test_a_build_for_gpus_gives_the_same_answers_without_being_asked_for_its_list():
    def as_for_gpus():
        from unittest.mock import patch

        with (
            patch("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]),
            patch("explorer.runtimes.ort_kernels.get_all_opkernel_def", os.abort),
        ):  # fmt: skip
            return list(ONNX_RUNTIME.kernels())

    kernels = Kernels(0, packed(SANDBOX.run(as_for_gpus, 300)))
    assert [(question, kernels.has(*question)) for question, _ in QUESTIONS] == QUESTIONS


@pytest.mark.slow
def test_the_kernels_are_asked_for_once_and_never_in_our_process(tmp_path):
    code = """import sys, psutil
from explorer.runtimes.kernels import kernels_of
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
print(kernels_of(ONNX_RUNTIME).has("Gelu", 20), "onnxruntime" in sys.modules, len(psutil.Process().children()))"""

    def ask():
        home = {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | home, text=True)

    assert [ask(), ask()] == ["True False 1\n", "True False 0\n"]
    (file,) = tmp_path.rglob("kernels-*.json")
    file.write_text(file.read_text()[:99])
    assert ask() == "True False 1\n"


def test_onnx_runtime_tells_the_time_of_each_node(tmp_path):
    proto = model("a = MatMul(x, x) y = Neg(a)", "float[300,300] x", "float[300,300] y")
    proto.graph.node[0].name, proto.graph.node[1].name = 'an "odd"\\ name\n', "neg"
    onnx.save(proto, tmp_path / "model.onnx")
    loaded = ONNX_RUNTIME.load(tmp_path / "model.onnx", Mode.OPTIMISER_OFF, profile=True)
    for _ in range(3):
        loaded.run(["y"], {"x": np.ones((300, 300), np.float32)})
    product, negation = loaded.node_seconds()
    assert (product[:2], negation[:2]) == ((proto.graph.node[0].name, "MatMul"), ("neg", "Neg"))
    assert product.seconds > 0
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


def test_a_bug_of_ours_is_no_refusal_of_the_reference(tmp_path, monkeypatch):
    monkeypatch.setattr("explorer.runtimes.reference.inlined", lambda proto: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        REFERENCE.load(*saved(tmp_path, model("y = Neg(x)")), Mode.OPTIMISER_OFF)


def test_a_nodes_time_is_its_shortest():
    a, b = ("a", "Neg"), ("b", "Abs")
    assert least_times([{a: 9}]) == [(*a, 9)]
    assert least_times([{a: 9}, {a: 1, b: 4}, {a: 3}]) == [(*a, 1), (*b, 4)]
    assert least_times([{a: 9}, {a: 1}, {a: 50}, {a: 2}]) == [(*a, 1)]


class Careless:
    """A third runtime, which takes every Relu for an Abs and knows no Max."""

    name = "Careless"
    package = "onnx"
    modes = (Mode.DEFAULT_SESSION,)

    def load(self, file, mode, *, profile=False):
        proto = onnx.load(file)
        for node in proto.graph.node:
            if node.op_type == "Max":
                raise Refused("no Max")
            node.op_type = node.op_type.replace("Relu", "Abs")
        onnx.save(proto, changed := file.with_suffix(".careless"))
        return REFERENCE.load(changed, mode)

    def kernels(self):
        return []


@pytest.mark.parametrize(
    ("runtime", "body", "verdict", "reason"),
    [
        (ONNX_RUNTIME, "y = Relu(x)", "agrees", ""),
        (REFERENCE, "y = Relu(x)", "agrees", ""),
        (Careless(), "y = Clip(x, zero)", "agrees", ""),
        (Careless(), "y = Relu(x)", "differs", "y is"),
        (Careless(), "y = Max(x, zero)", "differs", "Careless loads the original but not the rewritten"),
    ],
)
def test_any_runtime_serves_a_comparison(runtime, body, verdict, reason):
    sources = [load(model(each)) for each in ("y = Clip(x, zero)", body)]
    tolerance = Tolerance(atol=1e-3)
    result = compare_models(*(WholeModel(s.skeleton, s) for s in sources), [], tolerance, 60, runtime=runtime)
    assert (result.verdict, result.runtime, result.tolerance) == (verdict, runtime.name, tolerance)
    assert result.reason.startswith(reason)
