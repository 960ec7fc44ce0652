"""Opening a model, from whatever the user holds."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Union

import onnx

from explorer.errors import ExplorerError
from explorer.graph.proto import formats, protos, validity
from explorer.graph.proto.types import Array
from explorer.graph.storage import single_file
from explorer.graph.storage.weights import Weights
from explorer.paths import PathLike, user_path

if TYPE_CHECKING:
    import onnx_ir as ir

ModelLike = Union[PathLike, bytes, onnx.ModelProto, "ir.Model"]


@dataclass(frozen=True)
class Source:
    """The original model, as a skeleton and the weights that were taken out of it. Nothing changes it."""

    name: str
    path: Path | None
    skeleton: onnx.ModelProto
    weights: Weights

    @cached_property
    def digest(self) -> str:
        return self.weights.digest_of(self.skeleton)


def load(model: ModelLike) -> Source:
    path = folder = raw_data = None
    if isinstance(model, onnx.ModelProto):
        proto = protos.copy(model)
    elif isinstance(model, bytes):
        proto = formats.parse(model, formats.BINARY, "The model")
    elif isinstance(model, str) and "=>" in model:
        proto = formats.parse_text(model, formats.ONNX_TEXT, "The text")
    elif isinstance(model, str | os.PathLike):
        path = user_path(model).absolute()
        proto, raw_data = _read(path, repr(os.fspath(model)))
        folder = path.parent
    else:
        proto, folder = _from_ir(model)
    name = path.name if path else str(proto.graph.name) or "model"
    validity.check(proto, name)
    weights = Weights(proto, folder, path, raw_data)
    # With the weights out, this is quicker than asking each node.
    if b"ai.onnx" in proto.SerializeToString():
        _respell_default_domain(proto)
    return Source(name, path, proto, weights)


def _from_ir(model: object) -> tuple[onnx.ModelProto, Path | None]:
    """With the folder of its external data."""
    import onnx_ir as ir

    if not isinstance(model, ir.Model):
        raise ExplorerError(
            f"A {type(model).__name__} is no model; pass a path, bytes, a ModelProto, an ir.Model or ONNX text."
        )
    stored = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
    folder = next((Path(t.base_dir).absolute() for t in stored if isinstance(t, ir.ExternalTensor)), None)
    return ir.to_proto(model), folder


def _read(path: Path, name: str) -> tuple[onnx.ModelProto, dict[int, Array]]:
    file_format = formats.format_of(path)
    try:
        data, raw_data = single_file.read(path) if file_format == formats.BINARY else (path.read_bytes(), {})
    except FileNotFoundError:
        raise ExplorerError(f"There is no file {name}; check the path.") from None
    except OSError as error:
        raise ExplorerError(
            f"{name} cannot be read ({error.strerror}); name a readable .onnx file."
        ) from None
    return formats.parse(data, file_format, name), raw_data


def _respell_default_domain(model: onnx.ModelProto) -> None:
    """Runtimes take a node of domain "ai.onnx" for one of domain "". onnx's checker and inference do not."""
    functions = protos.functions(model)
    respelled = [
        node
        for node in protos.nodes(model.graph, *model.functions)
        if node.domain == "ai.onnx" and protos.callee(node) not in functions
    ]
    if not respelled:
        return
    for node in respelled:
        node.ClearField("domain")
    owners: list[onnx.ModelProto | onnx.FunctionProto] = [model, *model.functions]
    for owner in owners:
        versions = protos.opsets(owner)
        del owner.opset_import[:]
        owner.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in versions.items())
