"""Keeps large tensors out of the model, so that copying, checking and converting it is cheap."""

import math
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from explorer.errors import ExplorerError, brief
from explorer.graph import protos
from explorer.graph.structure import not_text
from explorer.graph.types import DTYPES, Array

SMALL = 1024  # Elements. Shape inference reads shapes, axes and pads, which are all smaller.
_DATA = ("raw_data", "float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")
_ALIGNMENT = 4096  # Runtimes map external data into memory page by page.


class Weights:
    """Takes the large tensors out of `model`, which leaves its *skeleton*.

    Each leaves a stand-in with the location `#<number>`. ONNX's checker takes that to mean "held in memory".
    """

    def __init__(self, model: onnx.ModelProto, folder: Path | None, path: Path | None = None) -> None:
        self.folder = folder
        self._path = path
        self.files: set[Path] = set()
        self._stored: list[onnx.TensorProto] = []
        # The main graph's initializers are nearly all of a model. Taken out of their list, they need no copy.
        initializers = list(model.graph.initializer)
        del model.graph.initializer[:]
        for tensor in protos.tensors(model):
            if math.prod(tensor.dims) > SMALL or _is_external(tensor):
                tensor.CopyFrom(self._keep(protos.copy(tensor)))
        model.graph.initializer.extend(map(self._keep, initializers))

    def _keep(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """What the skeleton holds for a tensor."""
        is_small = math.prod(tensor.dims) <= SMALL
        if _is_external(tensor):
            self._check(tensor)
            if is_small:
                self._inline(tensor)
        if is_small:
            return tensor
        if not isinstance(tensor.name, str):
            raise not_text()
        stand_in = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        _point(stand_in, location=f"#{len(self._stored)}")
        self._stored.append(tensor)
        return stand_in

    @property
    def source_files(self) -> set[Path]:
        """The model's own file and its data files, which nothing may overwrite unasked."""
        return self.files | ({self._path} if self._path else set())

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        sized = (t for t in self._stored if t.data_type in DTYPES - {t.UNDEFINED, t.STRING})
        return sum(math.prod(t.dims) * ir.DataType(t.data_type).bitwidth // 8 for t in sized)

    def read(self, tensor: onnx.TensorProto) -> Array:
        try:
            return self._open(self._original(tensor)).numpy()
        except (AssertionError, TypeError, KeyError) as error:
            raise ValueError(f"the data of {tensor.name!r} does not fit its type") from error

    def restore(self, skeleton: onnx.ModelProto, data: tuple[BinaryIO, str] | None = None) -> None:
        """Put the tensors back, or stream them to `data`: an open file and the location that names it."""
        for tensor in protos.tensors(skeleton):
            if not _is_external(tensor):
                continue
            original = self._original(tensor)
            if _is_external(original):
                self._check(original)  # The file may have gone since the model was opened.
            if data and tensor.data_type != onnx.TensorProto.STRING:
                file, location = data
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offset = file.tell()
                self._open(original).tofile(file)  # type: ignore[attr-defined]
                tensor.CopyFrom(original)
                _point(tensor, location=location, offset=offset, length=file.tell() - offset)
            else:
                tensor.CopyFrom(original)
                if _is_external(tensor):
                    self._inline(tensor)

    def _original(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        return self._stored[int(tensor.external_data[0].value[1:])] if _is_external(tensor) else tensor

    def _open(self, tensor: onnx.TensorProto) -> ir.TensorProtocol:
        return ir.serde.deserialize_tensor(tensor, self.folder or "")

    def _inline(self, tensor: onnx.TensorProto) -> None:
        tensor.raw_data = self._open(tensor).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def _check(self, proto: onnx.TensorProto) -> None:
        about = f"The tensor {proto.name!r} keeps its data in"
        if self.folder is None:
            raise ExplorerError(f"{about} a separate file; open the model by its path.")
        try:
            tensor = self._open(proto)
            assert isinstance(tensor, ir.ExternalTensor)
            about += f" {tensor.location!r}"
            file = Path(tensor.path).resolve()
            if not file.is_relative_to(self.folder.resolve()):
                raise ExplorerError(f"{about}, outside the model's folder; copy that file beside the model.")
            if not file.is_file():
                raise ExplorerError(f"{about}, which is missing; put that file beside the model.")
            if file.stat().st_size < (tensor.offset or 0) + max(tensor.length or 0, tensor.nbytes):
                raise ExplorerError(f"{about}, which is cut short; copy or download that file again.")
            if file not in self.files:
                # onnx-ir has refusals of its own, such as hard links. Meet them now rather than at export.
                ir.ExternalTensor(
                    tensor.location, 0, 0, tensor.dtype, shape=ir.Shape([0]), name="", base_dir=self.folder
                ).tobytes()
        except (ValueError, OSError, ir.serde.SerdeError) as error:
            reason = brief(error.__cause__ or error)
            raise ExplorerError(f"{about} a place that cannot be read ({reason}); copy it afresh.") from None
        self.files.add(file)


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _point(tensor: onnx.TensorProto, **entries: object) -> None:
    for field in (*_DATA, "external_data"):
        tensor.ClearField(field)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
