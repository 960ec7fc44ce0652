"""The user's own inputs to run a model on."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from explorer.errors import ExplorerError, brief, no_such_input
from explorer.graph.proto.types import TensorType, is_float, numpy_dtype, read_type
from explorer.paths import user_path

Feed = dict[str, Any]
Inputs = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def required(model: onnx.ModelProto) -> dict[str, TensorType]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    return {info.name: read_type(info.type) for info in model.graph.input if info.name not in defaults}


def overridable(first: onnx.ModelProto, second: onnx.ModelProto) -> list[str]:
    """The first model's inputs that have a default, and that a caller may mean to pass.

    Some exporters list every weight as an input, and before IR version 4 all had to. To stop that is no fault.
    """
    weights = {tensor.name for tensor in first.graph.initializer}
    listed = [info.name for info in first.graph.input if info.name in weights and first.ir_version >= 4]
    if len(listed) == len(weights) > 1:
        return [info.name for info in second.graph.input if info.name in listed]
    return listed


def read(inputs: Inputs, model: onnx.ModelProto) -> list[Feed]:
    """Feeds from a dict, several dicts, a .npz file, or ONNX's test_data_set folders."""
    if isinstance(inputs, str | os.PathLike):
        path = user_path(inputs)
        try:
            feeds = _read_folders(path, list(required(model))) if path.is_dir() else [_read_npz(path)]
        except (OSError, ValueError, EOFError, TypeError, DecodeError, zipfile.BadZipFile) as error:
            reason = getattr(error, "strerror", None) or brief(error, 100)
            raise ExplorerError(
                f"The inputs {os.fspath(inputs)!r} cannot be read ({reason}); save them with numpy.savez."
            ) from None
    else:
        feeds = list(inputs) if isinstance(inputs, list | tuple) else [inputs]  # type: ignore[list-item]
    if not feeds or not all(isinstance(feed, Mapping) for feed in feeds):
        raise ExplorerError(
            "No inputs were found; give a dict of arrays, a .npz file or test_data_set folders."
        )
    types = {info.name: read_type(info.type) for info in model.graph.input}
    return [{name: _conform(name, value, types) for name, value in feed.items()} for feed in feeds]


def _read_npz(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return dict(archive)


def _read_folders(path: Path, names: list[str]) -> list[Mapping[str, Any]]:
    feeds: list[Mapping[str, Any]] = []
    for folder in sorted(path.glob("test_data_set*")) or [path]:
        files = sorted(folder.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))
        tensors = list(map(onnx.load_tensor, files))
        feed = {}
        for position, tensor in enumerate(tensors):
            goes_by_position = tensor.name not in names and position < len(names)
            feed[names[position] if goes_by_position else tensor.name] = onnx.numpy_helper.to_array(tensor)
        if feed:
            feeds.append(feed)
    return feeds


def _conform(name: str, value: Any, types: dict[str, TensorType]) -> Any:
    if name not in types:
        raise no_such_input(name, types)
    wanted = types[name]
    if not wanted.dtype:  # A sequence or an optional.
        return value
    try:
        array = np.asarray(value)
        converted = array.astype(numpy_dtype(wanted.dtype))
        if not is_float(converted.dtype) and not np.array_equal(converted, array):
            raise ValueError(f"its {array.dtype} values would change")
    except (ValueError, TypeError) as error:
        raise ExplorerError(f"The input {name!r} must be {wanted}, but {brief(error)}; convert it.") from None
    if wanted.contradicts(TensorType(0, array.shape)):
        raise ExplorerError(f"The input {name!r} must be {wanted}, not {list(array.shape)}; reshape it.")
    return converted
