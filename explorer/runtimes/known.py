"""The runtimes that a user can name: ours, and those of packages with an entry point."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import cast

from explorer.errors import ExplorerError, brief
from explorer.runtimes.runtime import Runtime

ENTRY_POINTS = "onnx_rewrite_explorer.runtimes"
_OURS = {
    "onnxruntime": "explorer.runtimes.onnx_runtime:ONNX_RUNTIME",
    "openvino": "explorer.runtimes.openvino_runtime:OPENVINO",
    "tract": "explorer.runtimes.tract_runtime:TRACT",
}


def runtime_names() -> list[str]:
    return list(dict.fromkeys([*_OURS, *_entry_points()]))


def runtime_called(name: str) -> Runtime | None:
    """This imports none of the runtime's own package."""
    if name in _OURS:
        runtime: Runtime = resolve_name(_OURS[name])
    elif point := _entry_points().get(name):
        try:
            runtime = cast(Runtime, point.load())
        except Exception as error:
            raise ExplorerError(
                f"The runtime of the entry point {point.value!r} failed to load ({brief(error)}); "
                "mend or uninstall that package."
            ) from error
    else:
        return None
    return runtime


@cache
def installed_runtimes() -> dict[str, str]:
    """The title of each that this environment has, by its name. One whose entry point is broken says so when chosen."""
    titles = {}
    for name in runtime_names():
        try:
            runtime = runtime_called(name)
        except ExplorerError:
            titles[name] = name
        else:
            if runtime and find_spec(runtime.package):
                titles[name] = runtime.name
    return titles


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group=ENTRY_POINTS)}
