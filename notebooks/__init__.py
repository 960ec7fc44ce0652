"""What the lessons share. Learners keep their copies of the notebooks, so these four names must keep working.

They load on first use, so that `rewrite-explorer lessons` does not wait for onnx.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["check", "plot", "race", "run"]

if TYPE_CHECKING:
    from ._check import check
    from ._measure import plot, race, run
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("._check" if name == "check" else "._measure", __name__), name)
