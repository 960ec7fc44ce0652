"""A model that is written in pieces has the bytes that protobuf gives it."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from explorer import ExplorerError, Session
from explorer.demo import demo_model
from tests.helpers import model

UNKNOWN_FIELD = b"\xfa\x07\x03new"  # Number 127, as a later ONNX might write it.


def exported(proto, folder):
    Session(proto).export(folder / "out.onnx")
    return (folder / "out.onnx").read_bytes()


@pytest.mark.parametrize("boundary", [2**7, 2**14, 2**21])
def test_lengths_at_which_a_prefix_grows(tmp_path, boundary):
    proto = model("y = Relu(x)")
    for size in range(boundary - 20, boundary + 1):
        proto.graph.initializer.append(from_array(np.full(size, size % 251, np.uint8), f"w{size}"))
    assert exported(proto, tmp_path) == proto.SerializeToString()


def test_no_initializers(tmp_path):
    proto = model("y = Relu(x)")
    del proto.graph.initializer[:]
    assert exported(proto, tmp_path) == proto.SerializeToString()


def test_fields_on_both_sides_and_weights_elsewhere(tmp_path):
    proto, large = demo_model(), np.arange(2000, dtype=np.float32)
    proto.doc_string = proto.graph.doc_string = "text"
    proto.metadata_props.add(key="a", value="b")
    proto.graph.initializer.append(onnx.helper.make_tensor("typed", onnx.TensorProto.FLOAT, [2000], large))
    proto.graph.node.append(onnx.helper.make_node("Constant", [], ["inside"], value=from_array(large)))
    for message in (proto, proto.graph, proto.graph.initializer[-1]):
        message.MergeFromString(UNKNOWN_FIELD)
    assert exported(proto, tmp_path) == proto.SerializeToString()


def test_a_result_that_no_file_can_hold_is_refused(tmp_path, monkeypatch):
    proto = model("y = Relu(x)")
    proto.graph.initializer.append(from_array(np.array(["word" * 10] * 2000), "strings"))
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 50_000)
    with pytest.raises(ExplorerError, match="exceeds the 2 GB"):
        exported(proto, tmp_path)
    assert list(tmp_path.iterdir()) == []
