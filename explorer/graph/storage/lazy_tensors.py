"""Tensors whose type is known now, and whose bytes are fetched or worked out on demand.

onnx-ir is imported only for external data, since it brings sympy, which takes longer than most commands.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, BinaryIO

import onnx

from explorer.errors import ExplorerError
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, bit_width, numpy_dtype
from explorer.graph.storage.data_files import DataFile

if TYPE_CHECKING:
    import onnx_ir as ir

_DATA_FIELDS = (
    "raw_data",
    "float_data",
    "int32_data",
    "string_data",
    "int64_data",
    "double_data",
    "uint64_data",
    "external_data",
    "data_location",
)


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def point(tensor: onnx.TensorProto, **entries: object) -> None:
    """Drop a tensor's data, and say where it is instead."""
    _clear_data(tensor)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def _clear_data(tensor: onnx.TensorProto) -> None:
    for field in _DATA_FIELDS:
        tensor.ClearField(field)


class LazyTensor(ABC):
    """An element type and a shape, with three ways to get at the data. None of them keeps it."""

    def __init__(self, dtype: int, shape: Sequence[int]) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)

    @property
    def nbytes(self) -> int:
        """0 for strings and unknown types."""
        return math.ceil(math.prod(self.shape) * bit_width(self.dtype) / 8)

    @abstractmethod
    def read(self) -> Array: ...

    @abstractmethod
    def to_proto(self) -> onnx.TensorProto:
        """The tensor with its data inside. The caller must not change it."""

    @abstractmethod
    def stream(self, file: BinaryIO) -> onnx.TensorProto:
        """Write the bytes to a file. Returns a proto with the rest, such as a doc string, not to be changed."""


class HeldTensor(LazyTensor):
    """A tensor that came inside its model, and is held in memory."""

    def __init__(self, proto: onnx.TensorProto) -> None:
        super().__init__(proto.data_type, proto.dims[:])
        self._proto = proto

    def read(self) -> Array:
        return onnx.numpy_helper.to_array(self._proto)

    def to_proto(self) -> onnx.TensorProto:
        return self._proto

    def stream(self, file: BinaryIO) -> onnx.TensorProto:
        try:
            data = self._proto.raw_data or onnx.numpy_helper.from_array(self.read()).raw_data
        except ValueError:
            raise ExplorerError(
                f"The data of the tensor {self._proto.name!r} does not fit its shape; export the model afresh."
            ) from None
        file.write(data)
        return _remarks(self._proto)


class RawTensor(LazyTensor):
    """A tensor that came inside its model's file. Its data is still a stretch of that file's bytes in memory."""

    def __init__(self, header: onnx.TensorProto, raw_data: Array) -> None:
        super().__init__(header.data_type, header.dims[:])
        self.header = header  # All but the data.
        self.raw_data = raw_data

    def read(self) -> Array:
        dtype = numpy_dtype(self.dtype)
        if dtype.kind in "fiu":  # Any other type may be packed.
            return self.raw_data.view(dtype.newbyteorder("<")).astype(dtype).reshape(self.shape)
        return onnx.numpy_helper.to_array(self.to_proto())

    def to_proto(self) -> onnx.TensorProto:
        proto = protos.copy(self.header)
        proto.raw_data = self.raw_data.tobytes()
        return proto

    def stream(self, file: BinaryIO) -> onnx.TensorProto:
        file.write(self.raw_data.data)
        return _remarks(self.header)


def _remarks(tensor: onnx.TensorProto) -> onnx.TensorProto:
    """A copy of the whole proto would stay in the model's memory even after its data was cleared."""
    return onnx.TensorProto(doc_string=tensor.doc_string or None, metadata_props=tensor.metadata_props)


class FileTensor(LazyTensor):
    """A tensor in an external data file."""

    def __init__(self, proto: onnx.TensorProto, file: DataFile, offset: int, length: int | None) -> None:
        super().__init__(proto.data_type, proto.dims)
        self._header = protos.copy(proto)
        _clear_data(self._header)
        self._file = file
        self._offset = offset
        self._length = length

    def read(self) -> Array:
        with self._file.unchanged():
            return self._open().numpy()

    def to_proto(self) -> onnx.TensorProto:
        proto = protos.copy(self._header)
        with self._file.unchanged():
            proto.raw_data = self._open().tobytes()
        return proto

    def stream(self, file: BinaryIO) -> onnx.TensorProto:
        with self._file.unchanged():
            self._open().tofile(file)
        return self._header

    def _open(self) -> "ir.ExternalTensor":
        import onnx_ir as ir

        # Given no base folder, onnx-ir leaves it to `DataFiles` to say which files may be read.
        dtype, shape = ir.DataType(self.dtype), ir.Shape(self.shape)
        return ir.ExternalTensor(self._file.path, self._offset, self._length, dtype, shape=shape, name="")


class ComputedTensor(LazyTensor):
    """A tensor that a function works out each time that it is needed."""

    def __init__(self, dtype: int, shape: Sequence[int], compute: Callable[[], Array]) -> None:
        super().__init__(dtype, shape)
        self._compute = compute

    def read(self) -> Array:
        return self._compute()

    def to_proto(self) -> onnx.TensorProto:
        return onnx.numpy_helper.from_array(self.read())

    def stream(self, file: BinaryIO) -> onnx.TensorProto:
        file.write(self.to_proto().raw_data)
        return onnx.TensorProto()
