"""The script that starts a guest. Its arguments are pairs of a package's name and the folder that holds it.

Only those packages are taken from our environment. Its numpy, for one, would not suit another version of Python.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _Lender:
    def __init__(self, arguments: list[str]) -> None:
        self._folders = {arguments[i]: arguments[i + 1] for i in range(0, len(arguments), 2)}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


if __name__ == "__main__":
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).resolve().parent]
    sys.meta_path.insert(0, _Lender(sys.argv[1:]))

    from explorer.runtimes.guests.serving import serve

    serve()
