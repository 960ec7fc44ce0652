"""The errors that users see."""

from __future__ import annotations

from collections.abc import Collection, Iterable


class ExplorerError(Exception):
    """Something the user can mend. The message names the cause and the next step."""

    def _render_traceback_(self) -> list[str]:
        """Make a notebook show the sentence alone."""
        return [f"{type(self).__name__}: {self}"]


class Unknown(Exception):
    """A condition needs a shape or type that is not known. Unknown is not false."""

    remedy = ""  # What would help, if not the sizes of the inputs.


def brief(error: object, limit: int = 300) -> str:
    """Another library's message, as part of one sentence."""
    if isinstance(error, Exception) and error.args and isinstance(error.args[0], bytes):
        error = error.args[0].decode(errors="replace")  # onnx's text parser raises bytes.
    text = " ".join(str(error).split()).rstrip(".")
    return text if len(text) <= limit else text[: limit - 1] + "…"


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """The end of a sentence about a misspelt name."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), n=3)
    return f"did you mean {' or '.join(map(repr, close))}?" if close else otherwise


def no_such_input(name: str, inputs: Collection[str]) -> ExplorerError:
    hint = suggest(str(name), inputs, f"its inputs are {', '.join(map(repr, inputs)) or 'none'}.")
    return ExplorerError(f"The model has no input {name!r}; {hint}")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def show_bytes(size: int) -> str:
    """With three digits, as in "40.6 MB"."""
    rounded = float(f"{size:.3g}")
    units = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    return next(
        (f"{rounded / unit:g} {name}" for unit, name in units if rounded >= unit), count(size, "byte")
    )


def listed(names: list[str], most: int = 6) -> str:
    """The first few names, and how many more there are."""
    rest = [f"{len(names) - most:,} more"] if len(names) > most else []
    return ", ".join([*names[:most], *rest])
