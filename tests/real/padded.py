"""Comparing a rewritten model with its source as users run it: in a default session, on padded batches."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort

from explorer import Session
from explorer.graph.proto import protos
from explorer.graph.proto.types import numpy_dtype, read_type

TOLERANCE = {"float32": 1e-4, "float16": 1e-2}  # Of the largest output.
# The batch, the length of the new text, and that of the cache.
SIZES = [(2, 7, 0), (3, 12, 5), (1, 1, 4)]


def operators(model):
    return Counter(node.op_type for node in model.graph.node if node.op_type != "Constant")


def default_session(model):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def feed_for(model, batch, length, past, side):
    """Every text but the first is shorter than the one before, and is padded on that side."""
    types = {info.name: read_type(info.type) for info in model.graph.input}
    total = length + past if "position_ids" in types else length
    mask = np.array([np.arange(total) < total - 3 * row for row in range(batch)], np.int64)
    if side == "left":
        mask = mask[:, ::-1]
    rng = np.random.default_rng(0)
    feed = {
        "input_ids": rng.integers(1, 99, (batch, length)),
        "attention_mask": np.ascontiguousarray(mask),
        "token_type_ids": np.zeros((batch, length), np.int64),
        "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, -length:],
    }
    for name, (dtype, shape) in types.items():
        if name not in feed:
            sizes = [batch, *(size if isinstance(size, int) else past for size in shape[1:])]
            feed[name] = rng.normal(size=sizes).astype(numpy_dtype(dtype))
    return {name: feed[name] for name in types}


def assert_agrees(before, after):
    """The padded places are compared too."""
    onnx.checker.check_model(after, full_check=True)
    old, new = default_session(before), default_session(after)
    for sizes in SIZES:
        for side in ("left", "right"):
            feed = feed_for(before, *sizes, side)
            for want, got in zip(old.run(None, feed), new.run(None, feed), strict=True):
                assert np.isfinite(want).all() and want.std() > 0
                slack = TOLERANCE[want.dtype.name] * float(np.abs(want).max())
                np.testing.assert_allclose(got, want, 0, slack, err_msg=f"{sizes} {side}", strict=True)


def assert_lowered_from_each_form(source, folder, target):
    """As it was exported, as we write it for ONNX Runtime, and as that runtime's extended level does."""
    fused = Session(source, target="onnxruntime")
    fused.accept_all()
    fused.export(ours := folder / "ours.onnx")
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(extended := folder / "extended.onnx")
    ort.InferenceSession(source, options, ["CPUExecutionProvider"])
    for form in (source, ours, extended):
        session = Session(form, target=target)
        session.accept_all()
        result = session.to_proto()
        assert protos.opsets(result)[""] <= target, form
        assert all(protos.schema(protos.op_name(node), target) for node in protos.nodes(result.graph)), form
        assert_agrees(onnx.load(source), result)
