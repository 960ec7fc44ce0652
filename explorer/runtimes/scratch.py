"""Putting models where the sandbox can read them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

import onnx

from explorer.errors import brief
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array
from explorer.graph.storage.lazy_tensors import LazyTensor, is_external, point
from explorer.graph.storage.weights import Weights
from explorer.runtimes.sandbox import NotRun

_WEIGHTS = "weights"
_ALIGNMENT = 4096  # Runtimes map external data into memory page by page.


class ModelFile(NamedTuple):
    """A model on disk, and what its file holds. Its large weights are in another file, beside that."""

    path: Path
    skeleton: onnx.ModelProto

    @classmethod
    def write(cls, model: onnx.ModelProto, folder: Path) -> ModelFile:
        path = folder / f"{uuid4().hex}.onnx"
        with _explaining_failure():
            path.write_bytes(model.SerializeToString())
        return cls(path, model)

    def variant(self, skeleton: onnx.ModelProto) -> ModelFile:
        """A changed copy of the skeleton, which shares the weights."""
        return self.write(skeleton, self.path.parent)

    def read(self, tensor: onnx.TensorProto) -> Array | None:
        """One of the skeleton's tensors. None if its data does not fit its type."""
        try:
            return onnx.numpy_helper.to_array(
                protos.copy(tensor) if is_external(tensor) else tensor, str(self.path.parent)
            )
        except (ValueError, TypeError, KeyError):
            return None


class Scratch:
    """A temporary folder of models. It goes at the end of a `with` block, or else with this object."""

    def __init__(self) -> None:
        with _explaining_failure():
            self._directory = TemporaryDirectory(prefix="rewrite-explorer-")
        self.folder = Path(self._directory.name)
        self._spans: dict[LazyTensor, tuple[int, int]] = {}

    def __enter__(self) -> Scratch:
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def write(self, skeleton: onnx.ModelProto, weights: Weights) -> ModelFile:
        """A weight that several models share is written once."""
        model = protos.copy(skeleton)
        with _explaining_failure(), (self.folder / _WEIGHTS).open("r+b" if self._spans else "wb") as file:
            file.seek(0, os.SEEK_END)
            for tensor in filter(is_external, protos.tensors(model)):
                lazy = weights.lazy(tensor)
                if lazy.dtype == onnx.TensorProto.STRING:
                    tensor.CopyFrom(weights.with_data(tensor))
                    continue
                if lazy not in self._spans:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    offset = file.tell()
                    lazy.stream(file)
                    self._spans[lazy] = offset, file.tell() - offset
                offset, length = self._spans[lazy]
                point(tensor, location=_WEIGHTS, offset=offset, length=length)
        return ModelFile.write(model, self.folder)


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NotRun(f"the model cannot be written to a temporary folder ({brief(error)})") from None
