"""Writing files, so that a failure leaves what was there before."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from google.protobuf.message import DecodeError

from explorer.errors import ExplorerError, brief
from explorer.graph import protos
from explorer.graph.source import TEXT_SUFFIXES, Source

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, spare: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a path to write to. If all goes well, that file then takes the place of `path`."""
    target = Path(path).expanduser().resolve()
    try:
        if is_among(target, spare):
            raise ExplorerError(f"{os.fspath(path)!r} is a file of the source model; choose another name.")
        if target.exists() and not target.is_file():
            raise ExplorerError(f"{os.fspath(path)!r} is a folder or a device; give the name of a file.")
        with TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
            yield (draft := Path(folder, target.name))
            with draft.open("rb+") as file:
                os.fsync(file.fileno())  # A full disk may show only now.
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        reason = error.strerror or brief(error)
        raise ExplorerError(
            f"{os.fspath(path)!r} cannot be written ({reason}); choose another place."
        ) from None


def is_among(path: Path, files: Iterable[Path]) -> bool:
    return os.path.exists(path) and any(file.exists() and path.samefile(file) for file in files)  # noqa: PTH110


def write_text(path: PathLike, text: str, source: Source) -> None:
    with replacing(path, source.weights.source_files) as draft:
        draft.write_text(text, encoding="utf-8")


def write(skeleton: onnx.ModelProto, source: Source, path: Path, location: str) -> None:
    """Write a model with its weights. They go to `location`, beside it, if the source had them outside."""
    model = protos.copy(skeleton)
    if source.weights.files or source.weights.size > onnx.checker.MAXIMUM_PROTOBUF * 0.95:
        with (path.parent / location).open("wb") as file:
            source.weights.restore(model, (file, location))
            file.flush()
            os.fsync(file.fileno())
    else:
        source.weights.restore(model)
    path.write_bytes(model.SerializeToString())


def export(skeleton: onnx.ModelProto, source: Source, path: PathLike, overwrite_source: bool) -> list[str]:
    """Returns notes for the user."""
    target = Path(path).expanduser().resolve()
    if target.suffix in TEXT_SUFFIXES:
        raise ExplorerError(
            "ONNX text cannot hold all of a model; give the export a name that ends in .onnx."
        )
    if source.path and is_among(target, [source.path]) and not overwrite_source:
        raise ExplorerError(
            f"{os.fspath(path)!r} is the source model; choose another name, "
            "or ask for that with --overwrite-source (overwrite_source=True)."
        )
    notes = _check(skeleton, source.skeleton)
    stale = _own_data_files(target) - source.weights.files
    # Two files cannot be replaced in one step, so the data takes a name that the old model does not use.
    names = (target.with_name(f"{target.name}{f'.{i}' if i else ''}.data") for i in count())
    data = next(name for name in names if not os.path.lexists(name))
    try:
        with replacing(path, source.weights.files) as draft:
            write(skeleton, source, draft, data.name)
            if draft.with_name(data.name).exists():
                draft.with_name(data.name).replace(data)
                notes.append(f"The weights are in {data.name}; keep it beside the model.")
    except ExplorerError:
        with suppress(OSError):
            data.unlink()
        raise
    for file in stale:
        file.unlink(missing_ok=True)
    return notes


def _check(skeleton: onnx.ModelProto, original: onnx.ModelProto) -> list[str]:
    fault, inherited = protos.new_and_inherited_faults(skeleton, original)
    if fault is not None:
        raise ExplorerError(
            f"Nothing was written, because the result fails ONNX's checker ({brief(fault)}); "
            "take back the rewrite that made that node."
        )
    if inherited is None:
        return []
    return [f"The source already failed ONNX's checker, and so does the export: {brief(inherited)}."]


def _own_data_files(model: Path) -> set[Path]:
    """The data files that an earlier export to this path wrote."""
    if not os.path.isfile(model):  # noqa: PTH113 - Unlike Path.is_file, this never raises.
        return set()
    ours = re.compile(re.escape(model.name) + r"(\.\d+)?\.data")
    names = {file.name for file in model.parent.iterdir() if ours.fullmatch(file.name)}
    try:
        tensors = protos.tensors(onnx.ModelProto.FromString(model.read_bytes())) if names else iter(())
    except (DecodeError, OSError):
        return set()
    used = {entry.value for tensor in tensors for entry in tensor.external_data}
    return {model.with_name(name) for name in names & used}
