"""Keeping a recipe of the work in progress, to resume after a restart."""

import os
import time
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b
from itertools import count
from pathlib import Path
from typing import NamedTuple

from jupyter_core.paths import jupyter_data_dir

from explorer.errors import ExplorerError
from explorer.graph.edit.export import replace_file
from explorer.review.decisions.working_model import Decision
from explorer.review.keeping import recipe
from explorer.review.keeping.writing import recipe_text
from explorer.review.review import Review

KEPT = 20  # Explorers per model, each with all its files.


class Saved(NamedTuple):
    """An earlier review."""

    path: Path
    time: datetime
    recipe: recipe.Recipe


class Autosave:
    """A file grows with its review, and shrinks only as the last decision is undone.

    Whatever else would take decisions out of it, such as resuming another review, starts a new file.
    """

    def __init__(self, review: Review) -> None:
        self._review = review
        self._revision = None if self.has_work else review.history.revision  # The one that needs no saving.
        self._in_file: list[Decision] = []
        self._basis, self._model = review.basis, review.model
        key = blake2b(review.source.skeleton.SerializeToString(), digest_size=8).hexdigest()
        folder, start = Path(jupyter_data_dir(), "rewrite-explorer", key), time.time_ns()
        self._paths = (folder / f"{start}-{number:06}.json" for number in count(1))
        self.path = next(self._paths)
        self._real_folder = Path(os.path.realpath(folder))
        self._has_room = False

    def earlier(self) -> list[Saved]:
        """What else was saved for this model, latest first. Resuming makes a copy, which counts once."""
        by_text: dict[str, Saved] = {}
        for path in reversed(self._recipes()):
            with suppress(ExplorerError, OSError):  # A damaged file must not hide the others.
                saved = Saved(path, datetime.fromtimestamp(path.stat().st_mtime), recipe.load(path))
                if path != self.path:
                    by_text.setdefault(saved.recipe.text(), saved)
        return list(by_text.values())

    @property
    def has_work(self) -> bool:
        """An upgrade alone is none: `opset=` makes it again at every start."""
        return any(decision.match for decision in self._review.model.decisions)

    def _recipes(self) -> list[Path]:
        return sorted(self.path.parent.glob("*.json"), key=lambda path: (path.stat().st_mtime_ns, path))

    def save(self) -> None:
        if self._revision == (revision := self._review.history.revision):
            return
        self._revision, decisions = revision, list(self._review.model.decisions)
        basis, model = self._review.basis, self._review.model
        has_grown = decisions[: len(self._in_file)] == self._in_file
        is_last_undone = model is self._model and decisions == self._in_file[:-1]
        if basis != self._basis or not (has_grown or is_last_undone):
            self.path = next(self._paths)
        self._in_file, self._basis, self._model = decisions, basis, model
        if not self.has_work:
            self.path.unlink(missing_ok=True)
            return
        if not self._real_folder.exists():
            self._real_folder.mkdir(parents=True, exist_ok=True)
        replace_file(self.path, recipe_text(self._review, self._real_folder).encode())
        if not self._has_room:
            self._has_room = True
            self._make_room()

    def _make_room(self) -> None:
        latest_first = self._recipes()[::-1]
        kept = list(dict.fromkeys(map(_explorer_of, latest_first)))[:KEPT]
        for path in latest_first:
            if _explorer_of(path) not in kept:
                path.unlink(missing_ok=True)


def _explorer_of(path: Path) -> str:
    return path.stem.partition("-")[0]
