"""Keeping a recipe of the work in progress, to resume after a restart."""

import time
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from jupyter_core.paths import jupyter_data_dir

from explorer.errors import ExplorerError
from explorer.review import keeping
from explorer.review.decisions import recipe
from explorer.review.review import Review

KEPT = 20  # Per model.


class Saved(NamedTuple):
    """An earlier review."""

    path: Path
    time: datetime
    recipe: recipe.Recipe


class Autosave:
    """Each explorer writes a file of its own, so that starting afresh never overwrites earlier work."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._saved = None if self.has_work else review.history.revision  # The revision that needs no saving.
        self._has_made_room = False
        key = blake2b(review.source.skeleton.SerializeToString(), digest_size=8).hexdigest()
        self.path = Path(jupyter_data_dir(), "rewrite-explorer", key, f"{time.time_ns()}.json")

    def earlier(self) -> list[Saved]:
        """What other explorers saved for this model, latest first. Resuming makes a copy, which counts once."""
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
        if self._saved == (revision := self._review.history.revision):
            return
        self._saved = revision
        if not self.has_work:
            self.path.unlink(missing_ok=True)
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        keeping.save_recipe(self._review, self.path)
        if not self._has_made_room:
            for old in self._recipes()[:-KEPT]:
                old.unlink(missing_ok=True)
            self._has_made_room = True
