"""From what a user writes to a target."""

import os

import numpy as np

from explorer.errors import ExplorerError, suggest
from explorer.graph.proto import protos
from explorer.rulebook.targets.opset_targets import StandardOnnx
from explorer.rulebook.targets.runtime_target import InstalledRuntime
from explorer.rulebook.targets.target import ONNXRUNTIME, Target


def target_of(given: object) -> Target | None:
    """For what a user passes as `target=` or `--target`."""
    if given is None:
        return None
    text = str(given).strip().lower()
    if isinstance(given, os.PathLike) or text.endswith(".toml"):
        from explorer.rulebook.targets.list_file import read_list  # Seldom needed.

        return read_list(given if isinstance(given, os.PathLike) else str(given).strip())
    if text == ONNXRUNTIME:
        return InstalledRuntime()
    if (
        isinstance(given, str | int | np.integer)
        and text.isdecimal()
        and 1 <= int(text) <= protos.NEWEST_OPSET
    ):
        return StandardOnnx(int(text))
    choices = (
        f"give an opset from 1 to {protos.NEWEST_OPSET}, {ONNXRUNTIME!r} or an operator list, NAME.toml."
    )
    hint = suggest(text, [ONNXRUNTIME], choices)
    raise ExplorerError(f"{given!r} is no target; {hint}")
