"""Reading and writing a model with its weights inside.

Protobuf takes a message only as a whole, which would cost one more copy of all weights to read them and three to write
them. So the raw data of the main graph's large initializers goes past it. The bytes are the same.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import onnx
from google.protobuf.message import Message

from explorer.errors import ExplorerError
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.graph.storage.lazy_tensors import RawTensor
from explorer.graph.storage.weights import Weights, rename

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER


_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_NUMBER, _WITH_LENGTH = 0, 2  # The two wire types that a model, a graph and a tensor have.
_LARGE_FILE, _LARGE_TENSOR = 2**23, 2**14  # Bytes. Below these, copying is quicker.

_Pieces = list[bytes | memoryview]


def read(path: Path) -> tuple[bytes, dict[int, Array]]:
    """A model's bytes without the raw data of its large initializers, and that data by their positions."""
    if path.stat().st_size < _LARGE_FILE:
        return path.read_bytes(), {}
    data, raw_data = np.fromfile(path, np.uint8).data, {}
    try:
        (graph,) = _spans(data, _GRAPH)
        content, pieces, done = data[graph.content], _Pieces(), 0
        for position, span in enumerate(_spans(content, _INITIALIZER)):
            tensor = content[span.content]
            if len(tensor) > _LARGE_TENSOR and len(found := list(_spans(tensor, _RAW_DATA))) == 1:
                raw_data[position] = np.asarray(tensor[found[0].content])
                header = _field(_INITIALIZER, [tensor[: found[0].start], tensor[found[0].end :]])
                pieces += [content[done : span.start], *header]
                done = span.end
    except (IndexError, ValueError):  # It is damaged or unusual, and protobuf can tell which.
        return data.tobytes(), {}
    return b"".join(
        [data[: graph.start], *_field(_GRAPH, [*pieces, content[done:]]), data[graph.end :]]
    ), raw_data


class _Span(NamedTuple):
    """Where a field lies in a message's bytes."""

    start: int
    end: int
    content: slice


def _spans(message: memoryview, number: int) -> Iterator[_Span]:
    """Of each field with this number."""
    end = 0
    while end < len(message):
        start = end
        key, end = _varint_at(message, end)
        length, end = _varint_at(message, end)
        if key & 7 == _WITH_LENGTH and end + length <= len(message):
            end += length
            if key >> 3 == number:
                yield _Span(start, end, slice(end - length, end))
        elif key & 7 != _NUMBER:
            raise ValueError


def write(skeleton: onnx.ModelProto, weights: Weights, path: Path) -> None:
    # A marker shows where the pieces belong among a message's other fields.
    model, marker = protos.copy(skeleton), uuid4().hex
    initializers = _Pieces()
    for tensor in skeleton.graph.initializer:
        initializers += _field(_INITIALIZER, _encoded(tensor, weights, marker.encode()))

    del model.graph.initializer[:]
    weights.restore(model)
    tensor_marker = model.graph.initializer.add(name=marker)
    before, after = _around(model.graph, _INITIALIZER, tensor_marker.SerializeToString())
    graph = _field(_GRAPH, [before, *initializers, after])

    model.graph.CopyFrom(onnx.GraphProto(name=marker))
    before, after = _around(model, _GRAPH, model.graph.SerializeToString())
    pieces = [before, *graph, after]
    if sum(map(len, pieces)) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ExplorerError(
            "The result exceeds the 2 GB that one file can hold; take back the rewrites that add large constants."
        )
    with path.open("wb") as file:
        file.writelines(pieces)


def _encoded(tensor: onnx.TensorProto, weights: Weights, marker: bytes) -> _Pieces:
    lazy = weights.lazy(tensor)
    if not isinstance(lazy, RawTensor):
        return [weights.with_data(tensor).SerializeToString()]
    header = protos.copy(lazy.header)
    header.raw_data = marker
    rename(header, tensor.name)
    before, after = _around(header, _RAW_DATA, marker)
    return [before, *_field(_RAW_DATA, [lazy.raw_data.data]), after]


def _around(message: Message, number: int, marker: bytes) -> list[bytes]:
    """A message's bytes before and after the field that holds `marker`."""
    return message.SerializeToString().split(b"".join(_field(number, [marker])))


def _field(number: int, content: _Pieces) -> _Pieces:
    """A message inside another starts with its field's number and its length."""
    return [_varint(number << 3 | _WITH_LENGTH), _varint(sum(map(len, content))), *content]


def _varint_at(data: memoryview, position: int) -> tuple[int, int]:
    """The number that starts there, and where it ends."""
    number = shift = 0
    while (digit := data[position]) >= 0x80:
        if shift > 63:
            raise ValueError
        number |= (digit & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return number | digit << shift, position + 1


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. The eighth says that more follow."""
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
