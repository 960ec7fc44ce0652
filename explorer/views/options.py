"""Reading options as people type them. Imports nothing heavy."""

import re
from collections.abc import Iterable

from explorer.errors import ExplorerError


def parse_shapes(specs: Iterable[str]) -> dict[str, list[int | str]]:
    """`NAME=1,3,224,224`, where a size may also be a name, as in `x=batch,3`."""
    shapes: dict[str, list[int | str]] = {}
    for spec in specs:
        name, _, text = spec.rpartition("=")
        sizes = [size.strip() for size in text.strip("[]() ").split(",") if size.strip()]
        if not name or not all(re.fullmatch(r"[0-9]+|[^\W\d]\w*", size) for size in sizes):
            raise ExplorerError(f"{spec!r} is no input shape; write it as NAME=1,3,224,224 or NAME=batch,3.")
        shapes[name.strip()] = [int(size) if size.isdigit() else size for size in sizes]
    return shapes
