"""Paths as users give them. Every path from a user passes through here."""

import os
from pathlib import Path

from explorer.errors import ExplorerError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """`~` is the home folder. As in a shell, `~name` stays as it is where there is no such user."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or "\0" in text:
        raise ExplorerError(f"{text!r} is no path; give the name of a file.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises for an unknown user.


def output_path(path: PathLike) -> Path:
    """The path of a file to write. `Path` alone would turn the folder `new/` into the file `new`."""
    target = user_path(path)
    if os.path.basename(path) in ("", ".", ".."):  # noqa: PTH119
        raise ExplorerError(f"{os.fspath(path)!r} is a folder; add the name of a file.")
    return target
