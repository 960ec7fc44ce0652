"""What each button and key does. The browser names a method and sends its arguments as text."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from explorer.api.session import Session
from explorer.errors import ExplorerError, count
from explorer.graph import export
from explorer.graph.graph import Value
from explorer.graph.snapshot import finished
from explorer.graph.splice import Edit
from explorer.paths import output_path
from explorer.review import keeping
from explorer.review.checking import Request, bisect, compare_match, compare_whole
from explorer.review.match import Match
from explorer.review.working_model import Address, Decision
from explorer.rulebook.checks import State
from explorer.views import netron
from explorer.views.listing import FILTERS
from explorer.views.options import parse_shapes_field
from explorer.views.report import report
from explorer.views.screen import TABS, Dialog, Screen

MAX_DOWNLOAD = 500 * 2**20
_EXPORT_PATIENCE = 3  # Seconds that opening Export spends on rewrites that have no evidence yet.
SUFFIXES = {"model": ".rewritten.onnx", "recipe": ".recipe.json", "report": ".report.html"}


class Host(Protocol):
    def transmit(self, message: dict[str, str], data: bytes) -> None: ...
    def progress(self, text: str) -> None: ...
    def in_background(self, work: Callable[[], None]) -> None: ...
    def show(self, session: Session) -> None: ...


class Actions:
    def __init__(self, screen: Screen, host: Host) -> None:
        self._screen = screen
        self._review = screen.review
        self._host = host
        self._inputs = ""

    # Moving about

    def tab(self, value: str) -> None:
        screen = self._screen
        if value == "model" and screen.tab != "model":
            screen.focus = self._node_to_show()
        if value == "why" and screen.tab != "why" and screen.rule and not screen.why_at:
            screen.why_rule = screen.rule.name
        screen.tab = value if value in TABS else "review"

    def _node_to_show(self) -> str:
        if not (found := self._screen.finding):
            return ""
        root = found.site.root
        model, name = self._review.model, root.outputs[0].name
        for decision in model.decisions:  # A later rewrite may have swallowed this one.
            if decision.edit and any(value.name == name for value in decision.edit.dropped):
                name = _successor(decision.edit).name
        now = model.node_at(Address(root.scope.path, name)) or root
        while now.scope.owner:
            now = now.scope.owner
        return (now if self._screen.which == "current" or root.scope.owner else root).label

    def next(self) -> None:
        self._step(1)

    def previous(self) -> None:
        self._step(-1)

    def _step(self, step: int) -> None:
        screen = self._screen
        if screen.tab == "why":
            screen.why_index = (screen.why_index + step) % max(len(screen.answers), 1)
        elif screen.tab != "history":
            screen.go(*screen.neighbour(step))
            screen.focus = self._node_to_show()

    def go(self, value: str) -> None:
        """To `INDEX:RULE`."""
        index, _, name = value.partition(":")
        self._screen.go(self._review.catalog.by_name[name], int(index))

    def blocked(self, value: str) -> None:
        self._screen.show = State.BLOCKED
        self.go(f"0:{value}")

    def rule(self, value: str) -> None:
        rule = self._review.catalog.by_name[value]
        if not self._screen.listing.has_rows(rule):
            self.unfilter()
        self.go(f"0:{value}")

    def filter(self, text: str, show: str, grouped: str = "") -> None:
        self._screen.text, self._screen.is_grouped = text.strip(), bool(grouped)
        self._screen.show = show if show in FILTERS else "matches"

    def unfilter(self) -> None:
        self._screen.text, self._screen.show = "", "matches"

    def why(self, value: str = "", at: str = "") -> None:
        screen = self._screen
        screen.tab, screen.why_rule, screen.why_at = "why", value, at.strip()

    def miss(self, value: str) -> None:
        self._screen.why_index = min(int(value), len(self._screen.answers) - 1)

    def page(self, value: str) -> None:
        self._screen.page = max(0, int(value))

    def which(self, value: str) -> None:
        self._screen.which = value
        self._screen.focus = self._node_to_show()

    # Deciding

    def accept(self) -> None:
        if self._screen.tab == "review" and (row := self._screen.row):
            if row.status == State.WAITING:
                raise ExplorerError(
                    f"This match needs opset {row.match.needs_opset}; press the Upgrade button first."
                )
            if row.status == State.BLOCKED:
                raise ExplorerError(f"This match is not ready. {row.match.reasons[0]}")
            if row.status == State.READY:
                overlaps_rejected = self._review.model.overlaps_rejected
                self._review.accept(m for m in row.group if len(row.group) == 1 or not overlaps_rejected(m))
                self._screen.seek_undecided()

    def reject(self) -> None:
        if (
            self._screen.tab == "review"
            and (row := self._screen.row)
            and row.status in (State.READY, State.WAITING)
        ):
            self._review.reject(row.group)
            self._screen.seek_undecided()

    def accept_all(self, value: str = "") -> None:
        accepted = self._review.accept_all(f"rule:{value}" if value else None)
        self._screen.notice = (
            f"Accepted {count(accepted, 'match', 'matches')}."
            if accepted
            else ("Nothing was accepted: the rest overlap a rejected match, or are taken only rule by rule.")
        )
        self._screen.notice = " ".join([self._screen.notice, *self._screen.warnings()])
        self._screen.seek_undecided()

    def upgrade(self, value: str) -> None:
        size = self._screen.size
        self._review.upgrade(int(value))
        notes = keeping.notes_on_loading(self._review, self._review.skeleton())
        added = f" The conversion added {count(self._screen.size - size, 'node')}, mostly Constants."
        self._screen.notice = f"Raised the opset to {value}." + added * (self._screen.size > size)
        self._screen.error = " ".join(notes)

    def undo(self) -> None:
        history = self._review.history
        if history.undo():
            self._show(history.undone[-1].made)

    def redo(self) -> None:
        history = self._review.history
        if history.redo():
            self._show(history.done[-1].made)

    def _show(self, decisions: list[Decision]) -> None:
        if decisions and (match := decisions[0].match):
            self._screen.rule, self._screen.match = match.proposer, match

    def take_back(self, value: str = "", confirmed: str = "") -> None:
        """`value` is a decision's number; without one, the decisions on the row in view."""
        row = self._screen.row
        unwanted: Sequence[Decision | Match] = (
            [self._review.model.decisions[int(value)]] if value or not row else row.group
        )
        if not confirmed and (lost := self._review.dependents(unwanted)):
            self._screen.dialog = Dialog("take_back", (value, len(unwanted), lost))
        else:
            self._review.take_back(unwanted)
            self.close()

    def resume(self) -> None:
        if offer := self._screen.autosave.offer:
            keeping.replay_recipe(self._review, offer[0])
            self.start_afresh()
            self._screen.seek_undecided()

    def start_afresh(self) -> None:
        self._screen.autosave.offer = None

    # Evidence on the whole model

    def compare(self, inputs: str = "") -> None:
        def work() -> None:
            self._host.progress("Running both models")
            compare_whole(self._review, Request(_path(inputs) if inputs.strip() else None))

        self._inputs = inputs
        self._host.in_background(work)

    def check(self) -> None:
        def work() -> None:
            self._run_unchecked(math.inf)
            if not self._screen.standing.whole:
                self._host.progress("Running both models")
                compare_whole(self._review)

        self._host.in_background(work)

    def _run_unchecked(self, seconds: float) -> None:
        end, unchecked = time.monotonic() + seconds, self._screen.standing.unchecked
        for i, match in enumerate(unchecked, 1):
            if time.monotonic() < end and not self._screen.result(match):
                self._host.progress(f"Running rewrite {i} of {len(unchecked)}")
                compare_match(self._review, match)

    def bisect(self) -> None:
        def work() -> None:
            self._host.progress("Looking for the first rewrite that changes the outputs")
            if match := bisect(self._review, Request(_path(self._inputs) if self._inputs.strip() else None)):
                self.unfilter()
                self._screen.tab, self._screen.rule, self._screen.match = "review", match.proposer, match
            self._screen.notice = (
                "The outputs first differ after this rewrite." if match else "The outputs agree."
            )

        self._host.in_background(work)

    # Dialogs and files

    def dialog(self, value: str) -> None:
        source, found = self._review.source, self._screen.finding
        about: object = None
        if value == "export":
            self._run_unchecked(_EXPORT_PATIENCE)
            base = source.path or Path(Path(source.name).name or "model").absolute()
            about = {kind: _near(base.with_name(base.stem + suffix)) for kind, suffix in SUFFIXES.items()}
        elif value == "site" and found:
            about = (
                found.to_text()
                if sum(t.ByteSize() for t in found.to_proto().graph.initializer) < 2**16
                else ""
            )
        elif value == "draft" and found:
            about = self._review.draft_rule(found.node_names)
        self._screen.dialog = Dialog(value, about)

    def draft(self, nodes: str) -> None:
        names = [name.strip() for name in nodes.splitlines() if name.strip()]
        self._screen.dialog = Dialog("draft", self._review.draft_rule(names))

    def close(self) -> None:
        self._screen.dialog = None

    def open(self, path: str, shapes: str = "") -> None:
        self._host.show(
            Session(Path(_path(path)), self._review.catalog, input_shapes=parse_shapes_field(shapes))
        )

    def save(self, kind: str, path: str, how: str = "file", confirmed: str = "") -> None:
        target = output_path(_path(path))
        if how == "download":
            with TemporaryDirectory() as folder:
                if kind == "model" and self._review.source.weights.files:
                    raise ExplorerError("A model with external data is more than one file; save it instead.")
                source = self._review.source
                if kind == "model" and source.weights.size_of(source.skeleton) > MAX_DOWNLOAD:
                    raise ExplorerError(
                        f"Downloads are limited to {MAX_DOWNLOAD >> 20} MB; save the model instead."
                    )
                notes = self._write(kind, file := Path(folder, target.name))
                self._host.transmit({"kind": "download", "name": target.name}, file.read_bytes())
            self._screen.notice = " ".join([f"Sent {target.name} to the browser.", *notes])
        elif target.is_file() and not confirmed:
            is_source = export.is_among(target, self._review.source.weights.source_files)
            self._screen.dialog = Dialog("overwrite", (kind, path, is_source))
            return
        else:
            notes = self._write(kind, target, overwrite_source=confirmed == "source")
            self._screen.notice = " ".join([f"Wrote {target.absolute()}.", *notes])
        self.close()

    def _write(self, kind: str, path: Path, overwrite_source: bool = False) -> list[str]:
        if kind == "model":
            return keeping.export_model(self._review, path, overwrite_source=overwrite_source).notes
        if kind == "recipe":
            keeping.save_recipe(self._review, path)
        elif kind == "report":
            export.write_text(path, report(self._review, progress=self._host.progress), self._review.source)
        elif found := self._screen.finding:
            found.save(path)
        return []

    def replay(self, path: str) -> None:
        keeping.replay_recipe(self._review, _path(path))
        self._screen.notice = f"Replayed {count(len(self._review.model.decisions), 'decision')}."
        self.close()

    def netron(self, value: str, needs_program: str = "") -> None:
        if needs_program:
            self._host.transmit({"kind": "program"}, netron.program())
        skeleton = (
            self._review.source.skeleton if self._screen.which == "original" else finished(self._review.graph)
        )
        self._host.transmit({"kind": "model", "key": value}, netron.outline(skeleton))


def _successor(edit: Edit) -> Value:
    """The value that stands for a site after its rewrite."""
    result = edit.definitions[-1].outputs[0]
    return edit.passed_on.get(result, result)


def _path(text: str) -> str:
    """As people paste it: Windows' "Copy as path" adds quotes."""
    if not (name := text.strip().strip('"')):
        raise ExplorerError("The path is empty; type the name of a file.")
    return name


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
