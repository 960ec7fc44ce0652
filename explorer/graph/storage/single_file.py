"""Writing a model with its weights inside.

Protobuf encodes a message only as a whole, which would take three more copies of all weights. So it encodes each
of the main graph's initializers by itself, and the pieces are put together here. The bytes are the same.
"""

from pathlib import Path
from uuid import uuid4

import onnx
from google.protobuf.message import Message

from explorer.errors import ExplorerError
from explorer.graph.proto import protos
from explorer.graph.storage.weights import Weights

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER


def write(skeleton: onnx.ModelProto, weights: Weights, path: Path) -> None:
    initializers = []
    for tensor in skeleton.graph.initializer:
        initializers += _field(_INITIALIZER, [weights.with_data(tensor).SerializeToString()])

    # A marker shows where the pieces belong among a message's other fields.
    model, marker = protos.copy(skeleton), uuid4().hex
    del model.graph.initializer[:]
    weights.restore(model)
    tensor_marker = model.graph.initializer.add(name=marker)
    before, after = _around(model.graph, _INITIALIZER, tensor_marker)
    graph = _field(_GRAPH, [before, *initializers, after])

    model.graph.CopyFrom(onnx.GraphProto(name=marker))
    before, after = _around(model, _GRAPH, model.graph)
    pieces = [before, *graph, after]
    if sum(map(len, pieces)) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ExplorerError(
            "The result exceeds the 2 GB that one file can hold; take back the rewrites that add large constants."
        )
    with path.open("wb") as file:
        file.writelines(pieces)


def _around(message: Message, number: int, marker: Message) -> list[bytes]:
    """A message's bytes before and after the field that holds `marker`."""
    return message.SerializeToString().split(b"".join(_field(number, [marker.SerializeToString()])))


def _field(number: int, content: list[bytes]) -> list[bytes]:
    """A message inside another starts with its field's number and its length."""
    has_length = 2  # The wire type.
    return [_varint(number << 3 | has_length), _varint(sum(map(len, content))), *content]


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. The eighth says that more follow."""
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
