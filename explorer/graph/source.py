"""Opening a model, from whatever the user holds."""

import os
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from explorer.errors import ExplorerError, brief
from explorer.graph import protos, structure
from explorer.graph.weights import Weights

ModelLike = str | os.PathLike[str] | bytes | onnx.ModelProto | ir.Model
TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")


@dataclass(frozen=True)
class Source:
    """The original model. Nothing changes it."""

    name: str
    path: Path | None
    skeleton: onnx.ModelProto
    weights: Weights


def load(model: ModelLike) -> Source:
    path = folder = None
    if isinstance(model, onnx.ModelProto):
        proto = protos.copy(model)
    elif isinstance(model, ir.Model):
        proto = ir.to_proto(model)
        stored = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
        folder = next((Path(t.base_dir).absolute() for t in stored if isinstance(t, ir.ExternalTensor)), None)
    elif isinstance(model, bytes):
        proto = _parse_binary(model, "The model")
    elif isinstance(model, str) and "=>" in model:
        proto = _parse_text(model, "The text")
    elif isinstance(model, str | os.PathLike):
        path = Path(model).expanduser().absolute()
        proto, folder = _read(path, repr(os.fspath(model))), path.parent
    else:
        raise ExplorerError(
            f"A {type(model).__name__} is no model; pass a path, bytes, a ModelProto, an ir.Model or ONNX text."
        )
    name = path.name if path else str(proto.graph.name) or "model"
    if not (
        proto.HasField("graph") and proto.ir_version > 0 and (proto.opset_import or proto.ir_version < 3)
    ):
        raise ExplorerError(f"{name!r} lacks the graph or the versions of an ONNX model; export it again.")
    if (opset := protos.opsets(proto).get("", 0)) not in range(onnx.defs.onnx_opset_version() + 1):
        raise ExplorerError(f"{name!r} uses opset {opset}, which this onnx package lacks; upgrade onnx.")
    structure.check_nesting(proto)
    weights = Weights(proto, folder, path)
    return Source(name, path, proto, weights)


def _read(path: Path, name: str) -> onnx.ModelProto:
    try:
        if path.suffix in TEXT_SUFFIXES:
            return _parse_text(path.read_text(encoding="utf-8-sig"), name)
        return _parse_binary(path.read_bytes(), name)
    except FileNotFoundError:
        raise ExplorerError(f"There is no file {name}; check the path.") from None
    except UnicodeDecodeError:
        raise ExplorerError(f"{name} is not UTF-8 text; save it again as UTF-8.") from None
    except OSError as error:
        raise ExplorerError(
            f"{name} cannot be read ({error.strerror}); name a readable .onnx file."
        ) from None


def _parse_binary(data: bytes, name: str) -> onnx.ModelProto:
    if not data:
        raise ExplorerError(f"{name} is empty; export or download the model again.")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise structure.too_deep() from None
        if data.startswith(b"\x08"):  # Every exporter writes the IR version first.
            raise ExplorerError(f"{name} is truncated or damaged; export or download it again.") from None
        if data.startswith(b"version https://git-lfs"):
            raise ExplorerError(f"{name} is only a Git LFS pointer; run `git lfs pull`.") from None
        raise ExplorerError(f"{name} is not an ONNX model; name a .onnx file, or text as .onnxtxt.") from None


def _parse_text(text: str, name: str) -> onnx.ModelProto:
    if not text.strip():
        raise ExplorerError(f"{name} is empty; write a model in ONNX's text syntax.")
    try:
        return onnx.parser.parse_model(text)
    except DecodeError:
        raise structure.too_deep() from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        raise ExplorerError(f"{name} is not valid ONNX text ({brief(error)}); mend it there.") from None
