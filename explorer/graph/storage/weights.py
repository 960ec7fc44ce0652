"""Keeps large tensors out of the model, so that copying, checking and converting it is cheap."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

import onnx

from explorer.errors import ExplorerError, brief
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.graph.proto.validity import not_text
from explorer.graph.storage.data_files import DataFiles
from explorer.graph.storage.lazy_tensors import (
    FileTensor,
    HeldTensor,
    LazyTensor,
    RawTensor,
    is_external,
    point,
)

SMALL = 1024  # Elements.
_LONGEST_LIST = 2**16  # Of integers.
_ALIGNMENT = 4096  # Runtimes map external data into memory page by page.


def stays_inside(dtype: int, shape: Sequence[int]) -> bool:
    """Whether a tensor's data belongs in the skeleton, and in an export's main file.

    Shape inference, ours and a runtime's, reads lists of integers such as a Split's sizes, but no external data.
    """
    is_list = len(shape) == 1 and dtype in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
    return math.prod(shape) <= (_LONGEST_LIST if is_list else SMALL)


@dataclass(eq=False)
class PlannedWeight:
    """A tensor of an edit that may never be applied. Its stand-in can be read for as long as this lives."""

    number: int
    lazy: LazyTensor

    @property
    def stand_in(self) -> onnx.TensorProto:
        return _stand_in(self.number, self.lazy)


class Weights:
    """The large tensors of a model. Taking them out of `model` leaves its *skeleton*.

    Each leaves a *stand-in*: a tensor with the same name and type, whose external location is `#<number>`.
    ONNX's checker takes that to mean "held in memory". Tensors from elsewhere join through `hold`,
    and those of an edit through `plan`.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path | None,
        path: Path | None = None,
        raw_data: Mapping[int, Array] | None = None,
    ) -> None:
        """`raw_data` is that of the main graph's initializers which lack theirs, by position."""
        self.borrowed_files: set[Path] = set()  # A proposal's, which nothing may overwrite.
        self._path = path
        self._data_files = DataFiles(folder, path)
        self._tensors: dict[int, LazyTensor] = {}
        self._planned: WeakValueDictionary[int, PlannedWeight] = WeakValueDictionary()
        self._numbers = count()
        # The main graph's initializers are nearly all of a model. Taken out of their list, they need no copy.
        initializers = list(model.graph.initializer)
        del model.graph.initializer[:]
        for tensor in protos.all_tensors(model):
            if isinstance(tensor, onnx.SparseTensorProto):  # ONNX's checker refuses external indices.
                for part in filter(is_external, (tensor.values, tensor.indices)):
                    part.CopyFrom(self._in_file(part).to_proto())
            elif is_external(tensor) or not stays_inside(tensor.data_type, tensor.dims[:]):
                tensor.CopyFrom(self._take(protos.copy(tensor)))
        raw = map((raw_data or {}).get, count())
        model.graph.initializer.extend(map(self._take, initializers, raw))

    @property
    def files(self) -> set[Path]:
        """The source's data files."""
        return {file.path for file in self._data_files}

    @property
    def source_files(self) -> set[Path]:
        """The model's own file and its data files, which nothing may overwrite unasked."""
        return self.files | ({self._path} if self._path else set())

    def size_of(self, skeleton: onnx.ModelProto) -> int:
        """The bytes that a skeleton's stand-ins stand for."""
        return sum(self.lazy(tensor).nbytes for tensor in protos.tensors(skeleton) if is_external(tensor))

    def digest_of(self, skeleton: onnx.ModelProto) -> str:
        """Of a model with all its data."""
        digest, model = sha256(), protos.copy(skeleton)
        for tensor in filter(is_external, protos.tensors(model)):
            digest.update(self.lazy(tensor).to_proto().SerializeToString())
            del tensor.external_data[:]  # A stand-in's number means nothing.
        digest.update(model.SerializeToString())
        return digest.hexdigest()[:16]

    def hold(self, name: str, lazy: LazyTensor) -> onnx.TensorProto:
        """What a skeleton holds for a tensor: all of a small one, and a stand-in for a large one."""
        if not isinstance(name, str):
            raise not_text()
        if stays_inside(lazy.dtype, lazy.shape):
            tensor = protos.copy(lazy.to_proto())
        else:
            number = next(self._numbers)
            self._tensors[number] = lazy
            tensor = _stand_in(number, lazy)
        rename(tensor, name)
        return tensor

    def plan(self, lazy: LazyTensor) -> PlannedWeight:
        """It leaves no trace here unless it is kept."""
        planned = PlannedWeight(next(self._numbers), lazy)
        self._planned[planned.number] = planned
        return planned

    def keep(self, planned: Iterable[PlannedWeight]) -> None:
        for weight in planned:
            self._tensors[weight.number] = weight.lazy

    def lazy(self, tensor: onnx.TensorProto) -> LazyTensor:
        """The data of one of the skeleton's tensors. Another model's `Weights` can `hold` it too."""
        if is_external(tensor):
            number = int(tensor.external_data[0].value.removeprefix("#"))
            return self._tensors.get(number) or self._planned[number].lazy
        return HeldTensor(tensor)

    def read(self, tensor: onnx.TensorProto) -> Array:
        try:
            return self.lazy(tensor).read()
        except (AssertionError, TypeError, KeyError) as error:
            raise ValueError(f"the data of {tensor.name!r} does not fit its type") from error

    def with_data(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """One of the skeleton's tensors with its data inside. The caller must not change it."""
        whole = self.lazy(tensor).to_proto()
        if whole.name != tensor.name:
            whole = protos.copy(whole)
            whole.name = tensor.name
        return whole

    def restore(
        self, skeleton: onnx.ModelProto | onnx.NodeProto, data: tuple[BinaryIO, str] | None = None
    ) -> None:
        """Put the tensors back, or stream them to `data`: an open file and the location that names it."""
        for tensor in filter(is_external, protos.tensors(skeleton)):
            name, lazy = tensor.name, self.lazy(tensor)
            if data and lazy.dtype != onnx.TensorProto.STRING:
                file, location = data
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offset = file.tell()
                tensor.CopyFrom(lazy.stream(file))
                tensor.data_type = lazy.dtype
                tensor.dims[:] = lazy.shape
                point(tensor, location=location, offset=offset, length=file.tell() - offset)
            else:
                tensor.CopyFrom(lazy.to_proto())
            rename(tensor, name)

    def _take(self, tensor: onnx.TensorProto, raw_data: Array | None = None) -> onnx.TensorProto:
        if is_external(tensor):
            return self.hold(tensor.name, self._in_file(tensor))
        if raw_data is not None:
            return self.hold(tensor.name, RawTensor(tensor, raw_data))
        if stays_inside(tensor.data_type, tensor.dims[:]):
            return tensor
        return self.hold(tensor.name, HeldTensor(tensor))

    def _in_file(self, proto: onnx.TensorProto) -> FileTensor:
        import onnx_ir as ir

        about = f"The tensor {proto.name!r} keeps its data in"
        try:
            external = ir.serde.deserialize_tensor(proto)
            assert isinstance(external, ir.ExternalTensor)
            file = self._data_files.open(str(external.location), proto.name)
            offset = external.offset or 0
            end = offset + max(external.length or 0, external.nbytes)
        except (ValueError, TypeError, OSError, ir.serde.SerdeError) as error:
            reason = brief(error.__cause__ or error)
            raise ExplorerError(f"{about} a place that cannot be read ({reason}); copy it afresh.") from None
        if file.size < end:
            raise ExplorerError(
                f"{about} {file.location!r}, which is cut short; copy or download that file again."
            )
        return FileTensor(proto, file, offset, external.length)


def _stand_in(number: int, lazy: LazyTensor) -> onnx.TensorProto:
    tensor = onnx.TensorProto(data_type=lazy.dtype, dims=lazy.shape)
    point(tensor, location=f"#{number}")
    return tensor


def rename(tensor: onnx.TensorProto, name: str) -> None:
    if tensor.name != name:  # Setting an absent name to "" would change the tensor's bytes.
        tensor.name = name
