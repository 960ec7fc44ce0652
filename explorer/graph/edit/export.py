"""Writing files, so that a failure, or another process that writes too, leaves a whole model."""

import filecmp
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

import onnx

from explorer.errors import ExplorerError, brief
from explorer.graph.borrowed import is_from_a_proposal
from explorer.graph.inference.inferred import OPAQUE
from explorer.graph.proto import formats, protos, validity
from explorer.graph.proto.unofficial import is_unofficial
from explorer.graph.storage import single_file
from explorer.graph.storage.lazy_tensors import is_external
from explorer.graph.storage.source import Source
from explorer.paths import PathLike, output_path

_LARGEST_SINGLE_FILE = onnx.checker.MAXIMUM_PROTOBUF * 0.95


def is_among(path: Path, files: Iterable[Path]) -> bool:
    return os.path.exists(path) and any(file.exists() and path.samefile(file) for file in files)  # noqa: PTH110


def write_text(path: PathLike, text: str, source: Source) -> None:
    _write_bytes(path, text.encode(), source.weights.source_files | source.weights.borrowed_files)


def write_small_model(path: PathLike, model: onnx.ModelProto, spare: Iterable[Path]) -> None:
    """Write a model that holds all its data, as binary or as text, whichever the name's suffix says."""
    target = output_path(path)
    _refuse_ort_suffix(target)
    serializer = onnx.serialization.registry.get(formats.format_of(target))
    _write_bytes(path, serializer.serialize_proto(model), spare)


def needs_data_file(skeleton: onnx.ModelProto, source: Source) -> bool:
    """Whether there are large weights, and the source had its own outside or one file cannot hold them."""
    size = source.weights.size_of(skeleton)
    return size > 0 and (bool(source.weights.files) or size > _LARGEST_SINGLE_FILE)


class Exported(NamedTuple):
    """What an export wrote."""

    files: list[Path]
    nodes: int
    notes: list[str]  # For the user.


def export(
    skeleton: onnx.ModelProto,
    source: Source,
    path: PathLike,
    overwrite_source: bool,
    last_check: Callable[[], object],
) -> Exported:
    """Check a model and write it with its weights. If `last_check` raises once all is written, nothing stays."""
    given = output_path(path)
    _refuse_ort_suffix(given)
    if formats.format_of(given) != formats.BINARY:
        raise ExplorerError(
            f"A name that ends in {given.suffix} stands for text, which no runtime loads; "
            "give the export a name that ends in .onnx."
        )
    if source.path and is_among(given, [source.path]) and not overwrite_source:
        raise ExplorerError(
            f"{os.fspath(path)!r} is the source model; choose another name, "
            "or ask for that with --overwrite-source (overwrite_source=True)."
        )
    notes, nodes = _check(skeleton, source.skeleton), protos.count_nodes(skeleton)
    in_use = source.weights.files | source.weights.borrowed_files
    with _explaining_failure(path):
        target = _target(path, spare=in_use)
        if not needs_data_file(skeleton, source):
            with _temporary_path(target) as temporary:
                single_file.write(skeleton, source.weights, temporary)
                _flush(temporary)
                last_check()
                _put_in_place(temporary, target)
            return Exported([target], nodes, notes)
        folder = given.parent.resolve()
        if target.parent != folder:
            # Runtimes look for the data beside the name that they are given, and not where a link leads.
            notes.append(
                f"{given.name} was a link to {target}, which is unchanged; "
                "a model with external data does not load through such a link."
            )
            target = folder / given.name
        data = _export_with_data(skeleton, source, target, last_check)
        notes.append(f"The weights are in {data.name}; keep it beside the model.")
        others = [file for file in _data_files_named_after(target) if file != data]
    if unused := [file.name for file in others if not is_among(file, in_use)]:
        notes.append(
            f"This export does not use {', '.join(unused)}; delete what no copy of an earlier export needs."
        )
    return Exported([target, data], nodes, notes)


def _export_with_data(
    skeleton: onnx.ModelProto, source: Source, target: Path, last_check: Callable[[], object]
) -> Path:
    """Returns the data file.

    Two files cannot be replaced in one step. So no data file is ever changed or deleted, and the one step is
    to replace the model, which names its data.
    """
    model = protos.copy(skeleton)
    with _temporary_path(target) as temporary:
        temporary_data = temporary.with_name(f"{temporary.name}.data")
        with temporary_data.open("wb") as file:
            source.weights.restore(model, (file, temporary_data.name))
        _flush(temporary_data)
        last_check()
        with _placing_data(temporary_data, target) as data:
            for tensor in filter(is_external, protos.tensors(model)):
                tensor.external_data[0].value = data.name
            temporary.write_bytes(model.SerializeToString())
            _flush(temporary)
        _put_in_place(temporary, target)
    return data


@contextmanager
def _placing_data(temporary: Path, model: Path) -> Iterator[Path]:
    """Yield the path that the data has after the block: that of an equal file, or else the first free one."""
    for earlier in _data_files_named_after(model):
        is_plain_file = not earlier.is_symlink() and earlier.is_file() and earlier.stat().st_nlink == 1
        if is_plain_file and filecmp.cmp(temporary, earlier, shallow=False):  # onnx.load refuses any link.
            yield earlier
            return
    data = _reserve_data_name(model)
    try:
        yield data
        temporary.replace(data)
    except BaseException:
        data.unlink()
        raise


def _reserve_data_name(model: Path) -> Path:
    """Creating a file succeeds for one process only."""
    numbers = count(1)
    data = model.with_name(f"{model.name}.data")
    while True:
        try:
            data.touch(exist_ok=False)
        except FileExistsError:
            data = model.with_name(f"{model.name}.{next(numbers)}.data")
        else:
            return data


def _data_files_named_after(model: Path) -> list[Path]:
    pattern = re.compile(re.escape(model.name) + r"(\.\d+)?\.data")
    return sorted(file for file in model.parent.iterdir() if pattern.fullmatch(file.name))


def _check(skeleton: onnx.ModelProto, original: onnx.ModelProto) -> list[str]:
    fault, inherited = validity.new_and_inherited_faults(skeleton, original)
    if fault is not None:
        hidden = protos.copy(skeleton)
        nodes = protos.nodes(hidden.graph, *hidden.functions)
        if ops := _hide([node for node in nodes if is_unofficial(protos.op_name(node))], hidden):
            note = (
                f"The export uses {', '.join(ops)}, which the standard lacks, so ONNX's checker refuses it."
            )
            return [note, *_check(hidden, original)]
        if ops := _hide(list(filter(is_from_a_proposal, validity.invalid_nodes(hidden))), hidden):
            note = f"The export has {', '.join(ops)} as the proposal does, in a form that ONNX's checker refuses."
            return [note, *_check(hidden, original)]
        raise ExplorerError(
            f"Nothing was written, because the result fails ONNX's checker ({brief(fault)}); "
            "take back the rewrite that made that node."
        )
    if inherited is None:
        return []
    return [f"The source already failed ONNX's checker, and so does the export: {brief(inherited)}."]


def _hide(nodes: list[onnx.NodeProto], model: onnx.ModelProto) -> list[str]:
    """Moves some of a model's nodes to a domain that the checker does not look into. Returns their operators."""
    for node in nodes:
        node.domain = OPAQUE
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        if nodes and all(entry.domain != OPAQUE for entry in imports):
            imports.add(domain=OPAQUE, version=1)
    return sorted({node.op_type for node in nodes})


def _refuse_ort_suffix(path: Path) -> None:
    if path.suffix.lower() == ".ort":
        raise ExplorerError("The suffix .ort stands for another format; give a name that ends in .onnx.")


def _write_bytes(path: PathLike, data: bytes, spare: Iterable[Path]) -> None:
    with _explaining_failure(path):
        replace_file(_target(path, spare), data)


def replace_file(target: Path, data: bytes) -> None:
    """In one step. The path is not checked, so it must not be a user's."""
    temporary = target.with_name(f".writing-{uuid4().hex}")  # A folder for it would cost as much again.
    try:
        temporary.write_bytes(data)
        _flush(temporary)
        _put_in_place(temporary, target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


@contextmanager
def _explaining_failure(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or brief(error)
        raise ExplorerError(
            f"{os.fspath(path)!r} cannot be written ({reason}); choose another place."
        ) from None


def _target(path: PathLike, spare: Iterable[Path]) -> Path:
    """The file that writing to `path` makes or replaces, with links followed."""
    target = Path(os.path.realpath(output_path(path)))
    if target.is_symlink():
        raise ExplorerError(f"{os.fspath(path)!r} is a link that leads in a circle; choose another name.")
    if is_among(target, spare):
        raise ExplorerError(
            f"{os.fspath(path)!r} is a file of the source model or of its proposal; choose another name."
        )
    if target.exists() and not target.is_file():
        raise ExplorerError(f"{os.fspath(path)!r} is a folder or a device; give the name of a file.")
    return target


@contextmanager
def _temporary_path(target: Path) -> Iterator[Path]:
    """Yield a path in a temporary folder on the target's own disk, from where a file moves in one step."""
    with TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
        yield Path(folder, target.name)


def _flush(temporary: Path) -> None:
    """A full disk may show only now."""
    with temporary.open("rb+") as file:
        os.fsync(file.fileno())


def _put_in_place(temporary: Path, target: Path) -> None:
    if target.exists():
        shutil.copymode(target, temporary)
    temporary.replace(target)
