"""Writing the model, a recipe, a report or one site: to a file, or to the browser's downloads."""

import math
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from explorer.errors import ExplorerError
from explorer.graph.edit import export
from explorer.paths import output_path
from explorer.review.checking import Request, compare_match, compare_whole
from explorer.review.index.match import Finding
from explorer.review.keeping.exporting import export_model
from explorer.review.keeping.writing import recipe_text, save_recipe
from explorer.views.options import parse_path
from explorer.views.report import report
from explorer.views.widget.action import Controller, action
from explorer.views.widget.desk import Desk, Dialog

Saveable = Literal["model", "recipe", "report", "site"]

MAX_DOWNLOAD = 500 * 2**20
MAX_SITE_TEXT = 2**16  # Bytes of weights in a site that is shown as text.
EXPORT_PATIENCE = 3  # Seconds that opening Export spends on rewrites that have no evidence yet.


class Overwrite(NamedTuple):
    """A file that is in the way, and the dialog to go back to."""

    kind: Saveable
    target: Path
    is_source: bool
    previous: Dialog | None


class Saving(Controller):
    """The dialogs that write a file."""

    name = "saving"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        source = self.review.source
        base = source.path or Path(Path(source.name).name or "model").absolute()
        if base.is_relative_to(Path.cwd()):
            base = base.relative_to(Path.cwd())
        # What the fields hold: a suggestion at first, and then what the user last typed.
        self.paths: dict[Saveable, str] = {
            "model": str(base.with_name(f"{base.stem}.rewritten.onnx")),
            "recipe": str(base.with_name(f"{base.stem}.recipe.json")),
            "report": str(base.with_name(f"{base.stem}.report.html")),
            "site": "site.onnx",
        }
        self.site: Finding | None = None

    @property
    def site_text(self) -> str:
        if self.site is None:
            return ""
        weights = sum(tensor.ByteSize() for tensor in self.site.to_proto().graph.initializer)
        return self.site.to_text() if weights < MAX_SITE_TEXT else ""

    @action
    def ask_for_export(self) -> None:
        self._run_unchecked(EXPORT_PATIENCE)
        self.desk.dialog = Dialog("saving.html", "export", self)

    @action
    def ask_for_site(self) -> None:
        self.site = self.desk.finding
        if self.site:
            self.desk.dialog = Dialog("saving.html", "site", self)

    @action
    def run_missing(self) -> None:
        def work() -> None:
            self._run_unchecked(math.inf)
            if not self.desk.standing.whole:
                compare_whole(
                    self.review, Request(self.review.basis.inputs, progress=self.desk.host.progress)
                )

        self.desk.host.in_background(work)

    def _run_unchecked(self, seconds: float) -> None:
        end, unchecked = time.monotonic() + seconds, self.desk.standing.unchecked
        for number, match in enumerate(unchecked, 1):
            if time.monotonic() < end and not self.desk.result(match):
                self.desk.host.progress(f"Running rewrite {number} of {len(unchecked)}")
                compare_match(self.review, match)

    @action
    def save(self, kind: Saveable, path: str, download: bool = False) -> None:
        if self.desk.dialog is None or self.desk.dialog.about is not self:
            return  # The first of two clicks has saved already.
        self.paths[kind] = path
        target = output_path(parse_path(path))
        is_source = export.is_among(target, self.review.source.weights.source_files)
        if download:
            self._download(kind, target.name)
        elif is_source and kind != "model":
            raise ExplorerError(
                f"{target} belongs to the model that you opened; give the {kind} another name."
            )
        elif target.is_file():
            question = Overwrite(kind, target, is_source, self.desk.dialog)
            self.desk.dialog = Dialog("saving.html", "overwrite", question)
        else:
            self._save(kind, target)

    @action
    def answer_overwrite(self, agreed: bool) -> None:
        question = self.desk.dialog and self.desk.dialog.about
        if isinstance(question, Overwrite):
            self.desk.dialog = question.previous
            if agreed:
                self._save(question.kind, question.target, overwrite_source=question.is_source)

    def _save(self, kind: Saveable, target: Path, overwrite_source: bool = False) -> None:
        notes = self._write(kind, target, overwrite_source)
        self.desk.notice = " ".join([f"Wrote {target.absolute()}.", *notes])
        self.desk.dialog = None

    def _download(self, kind: Saveable, name: str) -> None:
        source = self.review.source
        if kind == "model" and source.weights.files:
            raise ExplorerError("A model with external data is more than one file; save it instead.")
        if kind == "model" and source.weights.size_of(source.skeleton) > MAX_DOWNLOAD:
            raise ExplorerError(f"Downloads are limited to {MAX_DOWNLOAD >> 20} MB; save the model instead.")
        notes = []
        if kind == "recipe":  # Nobody knows where it will lie, so its paths start from the model.
            data = recipe_text(
                self.review, (source.path.parent if source.path else Path()).resolve()
            ).encode()
        else:
            with TemporaryDirectory() as folder:
                notes = self._write(kind, file := Path(folder, name))
                data = file.read_bytes()
        self.desk.host.transmit({"kind": "download", "name": name}, data)
        self.desk.notice = " ".join([f"Sent {name} to the browser.", *notes])
        self.desk.dialog = None

    def _write(self, kind: Saveable, path: Path, overwrite_source: bool = False) -> list[str]:
        """Returns notes for the user."""
        if kind == "model":
            return export_model(self.review, path, overwrite_source=overwrite_source).notes
        if kind == "recipe":
            save_recipe(self.review, path)
        elif kind == "report":
            export.write_text(path, report(self.review, progress=self.desk.host.progress), self.review.source)
        elif self.site:
            self.site.save(path)
        return []
