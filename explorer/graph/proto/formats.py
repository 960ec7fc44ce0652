"""The formats that a model's file can have: binary, or one of ONNX's three kinds of text."""

from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from explorer.errors import ExplorerError, brief
from explorer.graph.proto import validity

BINARY, ONNX_TEXT = "protobuf", "onnxtxt"  # As `onnx.serialization` calls them.
_TEXT_ERRORS = (
    onnx.parser.ParseError,
    text_format.ParseError,
    json_format.ParseError,
    ValueError,
    IndexError,
    RuntimeError,
)


def format_of(path: Path) -> str:
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or BINARY


def parse(data: bytes, file_format: str, name: str) -> onnx.ModelProto:
    """A binary model opens whatever its file is called."""
    if file_format == BINARY or _looks_binary(data):
        return _parse_binary(data, name)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ExplorerError(f"{name} is not UTF-8 text; save it again as UTF-8.") from None
    return parse_text(text.replace("\r\n", "\n"), file_format, name)


def parse_text(text: str, file_format: str, name: str) -> onnx.ModelProto:
    if not text.strip():
        raise ExplorerError(f"{name} is empty; write a model in ONNX's text syntax.")
    try:
        if file_format == ONNX_TEXT:  # onnx's serializer for it warns on every use.
            return onnx.parser.parse_model(text)
        return onnx.serialization.registry.get(file_format).deserialize_proto(
            text.encode(), onnx.ModelProto()
        )
    except DecodeError:
        raise validity.too_deep() from None
    except _TEXT_ERRORS as error:
        kind = "text" if file_format == ONNX_TEXT else file_format
        raise ExplorerError(f"{name} is not valid ONNX {kind} ({brief(error)}); mend it there.") from None


def _looks_binary(data: bytes) -> bool:
    return data.startswith(b"\x08")  # Every exporter writes the IR version first.


def _parse_binary(data: bytes, name: str) -> onnx.ModelProto:
    if not data:
        raise ExplorerError(f"{name} is empty; export or download the model again.")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise validity.too_deep() from None
        if _looks_binary(data):
            raise ExplorerError(f"{name} is truncated or damaged; export or download it again.") from None
        if data.startswith(b"version https://git-lfs"):
            raise ExplorerError(f"{name} is only a Git LFS pointer; run `git lfs pull`.") from None
        raise ExplorerError(f"{name} is not an ONNX model; name a .onnx file, or text as .onnxtxt.") from None
