"""From what a user writes to a target."""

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
    if text == ONNXRUNTIME:
        return InstalledRuntime()
    if (
        isinstance(given, str | int | np.integer)
        and text.isdecimal()
        and 1 <= int(text) <= protos.NEWEST_OPSET
    ):
        return StandardOnnx(int(text))
    hint = suggest(text, [ONNXRUNTIME], f"give an opset from 1 to {protos.NEWEST_OPSET}, or {ONNXRUNTIME!r}.")
    raise ExplorerError(f"{given!r} is no target; {hint}")
