"""A model that is read or written in pieces has the bytes that protobuf gives it."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from explorer import ExplorerError, Session
from explorer.demo import demo_model
from explorer.graph.storage import single_file
from explorer.graph.storage.source import load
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


@pytest.fixture
def in_pieces(tmp_path, monkeypatch):
    """Saves bytes as a file that counts as large."""
    monkeypatch.setattr(single_file, "_LARGE_FILE", 0)

    def save(data):
        (path := tmp_path / "in.onnx").write_bytes(data)
        return path

    return save


def with_raw_weights():
    proto, numbers = demo_model(), np.arange(40_000).reshape(2, -1) % 7
    for dtype in (np.float32, np.float16, np.int64, bool, ml_dtypes.bfloat16, ml_dtypes.int4):
        proto.graph.initializer.append(from_array(numbers.astype(dtype), np.dtype(dtype).name))
        proto.graph.initializer[-1].doc_string = "after the data"
    proto.graph.initializer.append(from_array(np.arange(5000), "a list, which stays inside"))
    for message in (proto, proto.graph, proto.graph.initializer[-2]):
        message.MergeFromString(UNKNOWN_FIELD)
    return proto


def test_weights_that_go_past_protobuf_keep_their_numbers_and_bytes(tmp_path, in_pieces):
    proto = with_raw_weights()
    path = in_pieces(proto.SerializeToString())
    assert len(single_file.read(path)[1]) >= 7
    source, whole = load(path), load(proto)
    assert (source.skeleton, source.digest) == (whole.skeleton, whole.digest)
    for stand_in, tensor in zip(source.skeleton.graph.initializer, proto.graph.initializer, strict=True):
        np.testing.assert_array_equal(
            source.weights.read(stand_in), onnx.numpy_helper.to_array(tensor), strict=True
        )
    assert exported(path, tmp_path) == proto.SerializeToString()


@pytest.mark.parametrize(
    "more", [b"\xfd\x07abcd", b"\x3a\x03\x12\x01g"], ids=["fixed width", "graph in two parts"]
)
def test_an_unusual_encoding_is_left_to_protobuf(tmp_path, in_pieces, more):
    data = with_raw_weights().SerializeToString() + more
    assert exported(in_pieces(data), tmp_path) == onnx.ModelProto.FromString(data).SerializeToString()


@pytest.mark.parametrize("end", [b"", b"\xff" * 50])
def test_a_large_file_that_is_cut_short_is_refused(in_pieces, end):
    with pytest.raises(ExplorerError, match="truncated or damaged"):
        load(in_pieces(with_raw_weights().SerializeToString()[:100_000] + end))
