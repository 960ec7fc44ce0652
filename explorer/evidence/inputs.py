"""Inputs to run models on: the user's own, or generated ones."""

import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from explorer.errors import ExplorerError, brief, no_such_input
from explorer.graph import protos
from explorer.graph.inferred import infer
from explorer.graph.types import Array, TensorType, is_float, numpy_dtype, read_type
from explorer.paths import user_path

Feed = dict[str, Any]
Inputs = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
# A wrong bound shows only on wide inputs, and a dropped epsilon only on narrow ones.
SCALES = (1.0, 10.0, 1e-3, 100.0, 0.1)
_KNOB = 4  # In a whole model, an input this small is a setting such as a speed, which is varied little.


class NotRun(Exception):
    """The message says why there is no evidence."""


def required(model: onnx.ModelProto) -> dict[str, TensorType]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    return {info.name: read_type(info.type) for info in model.graph.input if info.name not in defaults}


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
        if tensors:
            named = zip(tensors, names + [""] * len(tensors), strict=False)
            feeds.append(
                {t.name if t.name in names else n or t.name: onnx.numpy_helper.to_array(t) for t, n in named}
            )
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


class Sampler:
    """Seeded inputs for whatever `given` leaves out."""

    def __init__(self, model: onnx.ModelProto, limit: int, is_site: bool) -> None:
        self.model = model
        self.types = required(model)
        self.limit = limit
        self.is_site = is_site
        self.rng = np.random.default_rng(0)
        # Token ids must stay inside their table.
        rows = {tensor.name: tensor.dims[0] for tensor in model.graph.initializer if tensor.dims}
        lookups = (n.input for n in model.graph.node if n.op_type == "Gather" and len(n.input) == 2)
        self.tables = {index: rows[table] for table, index in lookups if table in rows}

    def choices(self, given: Feed) -> Iterator[dict[str, tuple[int, ...]]]:
        """Shapes to try until the model runs. Unequal sizes come first, since they show a wrong axis."""
        missing = {name: found for name, found in self.types.items() if name not in given}
        for name, found in missing.items():
            if not found.dtype or found.shape is None:
                raise NotRun(
                    f"{name} is no tensor of known rank, so it cannot be generated; pass your own inputs"
                )
        fixed = {
            dim: size
            for name, array in given.items()
            if name in self.types
            for dim, size in zip(self.types[name].shape or (), getattr(array, "shape", ()), strict=False)
            if dim != "?"
        }
        tried = []
        for usual in (0, 8, 32, 48, 224):
            sizes, shapes = dict(fixed), {}
            for name, found in missing.items():
                dims = [f"?{name}{i}" if dim == "?" else dim for i, dim in enumerate(found.shape or ())]
                for axis, dim in enumerate(dims):
                    if isinstance(dim, str):
                        is_batch = axis == 0 and (len(dims) > 1 or not self.is_site)
                        sizes.setdefault(
                            dim, (1 if usual else 2) if is_batch else usual or 5 + len(sizes) % 5
                        )
                shapes[name] = tuple(sizes[dim] if isinstance(dim, str) else dim for dim in dims)
            if shapes not in tried:
                tried.append(shapes)
                self.refuse_huge(
                    shapes | {name: getattr(array, "shape", ()) for name, array in given.items()}
                )
                yield shapes

    def refuse_huge(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Infer every tensor's size before anything is allocated."""
        model = protos.copy(self.model)
        for info in model.graph.input:
            if info.name in shapes and info.type.HasField("tensor_type"):
                info.type.CopyFrom(TensorType(info.type.tensor_type.elem_type, shapes[info.name]).to_proto())
        for info in model.graph.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
        del model.graph.value_info[:]
        weights = {tensor.name for tensor in model.graph.initializer}
        for body in protos.bodies(infer(model).graph):
            assert isinstance(body, onnx.GraphProto)
            for info in (*body.input, *body.value_info, *body.output):
                size = math.prod(dim for dim in read_type(info.type).shape or () if isinstance(dim, int))
                if size > self.limit and info.name not in weights:
                    raise NotRun(f"{info.name} would hold {size:,} elements, and the limit is {self.limit:,}")

    def draw(self, shapes: dict[str, tuple[int, ...]], scale: float, *, gently: bool) -> Feed:
        """`gently` keeps integers and settings at 1, which is a valid id, mask, length and size alike."""
        has_data = any(math.prod(shape) > _KNOB for shape in shapes.values())
        feed = {}
        for name, shape in shapes.items():
            dtype = numpy_dtype(self.types[name].dtype)
            array: Any
            if dtype.kind == "O":
                array = self.rng.choice(["a", "b", "c"], shape)
            elif dtype.kind == "b":
                array = self.rng.integers(0, 2, shape)
            elif is_float(dtype) or dtype.kind == "c":
                is_knob = has_data and not self.is_site and math.prod(shape) <= _KNOB
                array = self.rng.standard_normal(shape) * scale
                if is_knob:
                    array = (
                        np.ones(shape)
                        if gently
                        else self.rng.uniform(0.5, 2, shape) * (-1 if scale > 10 else 1)
                    )
            elif name in self.tables:
                array = self.rng.integers(0, max(self.tables[name], 1), shape)
            elif gently:
                array = np.ones(shape)
            elif dtype == np.int64 and len(shape) <= 1:
                array = self.rng.integers(1, 5, shape) * (-1 if scale > 10 else 1)  # Probably sizes.
            else:
                array = self.rng.integers(0 if dtype.kind == "u" else -100, 100, shape)
            feed[name] = np.asarray(array).astype(dtype)
        return feed

    def nudged(self, feed: Feed) -> Feed:
        """The same inputs, each float moved by about one rounding step."""

        def nudge(array: Array) -> Array:
            away = self.rng.choice([-np.inf, np.inf], array.shape).astype(array.dtype)
            return np.asarray(np.where(array == 0, array, np.nextafter(array, away)))

        return {
            name: nudge(v) if getattr(v, "dtype", np.dtype(int)).kind == "f" else v
            for name, v in feed.items()
        }


def with_specials(feed: Feed) -> Feed:
    """One NaN and both infinities in the largest float input."""
    floats = [name for name, array in feed.items() if is_float(array.dtype) and array.size >= 4]
    if not floats:
        return {}
    name = max(floats, key=lambda name: feed[name].size)
    array = feed[name].copy()
    array.flat[[0, 1, -1]] = [np.nan, np.inf, -np.inf]
    return feed | {name: array}
