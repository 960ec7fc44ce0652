"""From what a user writes to a target."""

import os
import shutil

import numpy as np

from explorer.errors import ExplorerError, suggest
from explorer.graph.proto import protos
from explorer.paths import PathLike, user_path
from explorer.rulebook.targets.opset_targets import StandardOnnx
from explorer.rulebook.targets.runtime_target import RuntimeTarget
from explorer.rulebook.targets.target import ONNXRUNTIME, Target
from explorer.runtimes.known import runtime_called, runtime_names
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME, OnnxRuntime


def target_of(given: object, python: PathLike | None = None) -> Target | None:
    """For what a user passes as `target=` or `--target`, and as `python=` or `--python`."""
    target = None if given is None else _described(given) or _runtime_target(str(given).strip(), python)
    if python is not None and not isinstance(target, RuntimeTarget):
        raise ExplorerError(
            "--python and python= say where the target's runtime is; "
            f"also name that runtime as the target, such as {ONNXRUNTIME}."
        )
    return target


def _described(given: object) -> Target | None:
    """An opset or an operator list."""
    text = str(given).strip().lower()
    if isinstance(given, os.PathLike) or text.endswith(".toml"):
        from explorer.rulebook.targets.list_file import read_list  # Seldom needed.

        return read_list(given if isinstance(given, os.PathLike) else str(given).strip())
    is_a_number = isinstance(given, str | int | np.integer) and text.isdecimal()
    if is_a_number and 1 <= int(text) <= protos.NEWEST_OPSET:
        return StandardOnnx(int(text))
    if is_a_number or not isinstance(given, str):
        raise _no_target(given)
    return None


def _runtime_target(text: str, python: PathLike | None) -> RuntimeTarget:
    name, has_provider, provider = (part.strip() for part in text.partition(":"))
    runtime = runtime_called(name := name.lower())
    if runtime is None:
        raise _no_target(text)
    if has_provider and not (name == ONNXRUNTIME and provider):
        raise ExplorerError(
            f"{text!r} is no target; a provider is named as in {ONNXRUNTIME}:CUDAExecutionProvider, "
            "and no other runtime has any."
        )
    if provider and (on_provider := OnnxRuntime(provider)) != runtime:
        name, runtime = f"{name}:{provider}", on_provider
    if runtime is ONNX_RUNTIME and python is None:
        return RuntimeTarget(name, runtime)
    from explorer.runtimes.guests.guest_runtime import GuestRuntime  # Seldom needed.

    interpreter = "" if python is None else _interpreter(python)
    return RuntimeTarget(name, GuestRuntime.of(runtime, interpreter), interpreter)


def _interpreter(python: PathLike) -> str:
    """A link is not followed, since it is what makes an interpreter that of an environment."""
    path = user_path(python)
    is_a_bare_name = path.name == os.fspath(python)  # Such as python3.12, which a shell would look for.
    if found := shutil.which(path if is_a_bare_name else path.absolute()):
        return os.path.abspath(found)  # noqa: PTH100
    example = path / "bin/python" if os.path.isdir(path) else ".venv/bin/python"  # noqa: PTH112
    raise ExplorerError(f"{os.fspath(python)!r} is no program; name an interpreter, such as {example}.")


def _no_target(given: object) -> ExplorerError:
    names = runtime_names()
    runtimes = f"a runtime ({', '.join(names)})"
    choices = f"give an opset from 1 to {protos.NEWEST_OPSET}, {runtimes} or an operator list, NAME.toml."
    return ExplorerError(f"{given!r} is no target; {suggest(str(given).strip().lower(), names, choices)}")
