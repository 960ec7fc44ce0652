"""Reading options as people type them. Imports nothing heavy."""

import re
from collections.abc import Iterable

from explorer.errors import ExplorerError

GivenDims = list[int | str]

_SIZE = r"(?:[0-9]+|[^\W\d]\w*)"
_SIZES = rf"{_SIZE}(?:\s*,\s*{_SIZE})*"
# One input's shape, up to the end of the text or to the separator before the next input's name.
_INPUT_SHAPE = re.compile(
    rf"""
    (?P<name>[^=]+) = \s*
    (?P<sizes> \[ [^\[\]=]* \] | \( [^()=]* \) | {_SIZES} | )
    (?: [\s,;]* $ | [\s,;]+ (?= [^\s,;=]+ \s* = ) )
    """,
    re.VERBOSE,
)


def parse_shapes(specs: Iterable[str]) -> dict[str, GivenDims]:
    """Each of `specs` is one input's `NAME=1,3,224,224`. A size may be a name, as in `x=batch,3`."""
    shapes: dict[str, GivenDims] = {}
    for spec in specs:
        name, _, text = spec.rpartition("=")
        name = name.strip()
        sizes = [size.strip() for size in text.strip().strip("[]()").split(",") if size.strip()]
        if not name or not all(re.fullmatch(_SIZE, size) for size in sizes):
            raise _no_shape(spec)
        shapes[name] = [int(size) if size.isdigit() else size for size in sizes]
    return shapes


def parse_shapes_field(text: str) -> dict[str, GivenDims]:
    """Any number of shapes in one line, such as `ids=[1, 8], mask=[1, 8]` or `ids=1,8 mask=1,8`."""
    specs = []
    rest = text.strip()
    while found := _INPUT_SHAPE.match(rest):
        specs.append(f"{found['name']}={found['sizes']}")
        rest = rest[found.end() :]
    if rest:
        raise _no_shape(rest)
    return parse_shapes(specs)


def _no_shape(text: str) -> ExplorerError:
    return ExplorerError(f"{text!r} is no input shape; write it as NAME=1,3,224,224 or NAME=batch,3.")


def parse_path(text: str) -> str:
    """As people paste it: Windows' "Copy as path" adds quotes."""
    if not (name := text.strip().strip('"')):
        raise ExplorerError("The path is empty; type the name of a file.")
    return name


def parse_number(text: str) -> float | None:
    """None for an empty field."""
    try:
        return float(text) if text.strip() else None
    except ValueError:
        raise ExplorerError(f"{text!r} is no number; write it as 0.05 or 1e-4.") from None
