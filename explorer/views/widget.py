"""The explorer widget: it carries the screen to the browser, and the user's actions back."""

import json
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal
from uuid import uuid4

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display, update_display

from explorer.api.session import Session, review_of
from explorer.changes.optimizers import Optimizer
from explorer.demo import demo_model
from explorer.errors import ExplorerError, brief
from explorer.graph.shapes import InputShapes
from explorer.graph.source import ModelLike
from explorer.review.checking import compare_match
from explorer.views.diagram import data_url
from explorer.views.html import STATIC
from explorer.views.screen import REGIONS, Screen

_PAUSE = 0.15  # Seconds without a step before the evidence runs, so that skimming starts nothing.
_REST = 1.0  # And before the still picture is renewed, which keeps JupyterLab busy for a moment.


def explore(
    model: ModelLike | Session | None = None,
    rules: object = None,
    opset: int | Literal["auto"] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    target: int | str | None = None,
    proposal: ModelLike | None = None,
    optimizer: Optimizer | None = None,
) -> "Explorer":
    """Review a model's rewrites in a notebook. Without a model, a demo. The arguments are those of `Session`."""
    if not isinstance(model, Session):
        model = demo_model() if model is None else model
        return Explorer(
            Session(model, rules, opset, input_shapes, target=target, proposal=proposal, optimizer=optimizer)
        )
    if any(given is not None for given in (rules, opset, input_shapes, target, proposal, optimizer)):
        raise ExplorerError(
            "A Session has its own rules, opset, shapes, target and proposal; pass them to Session() instead."
        )
    return Explorer(model)


def _read(*names: str) -> str:
    return "\n".join((STATIC / name).read_text("utf-8") for name in names)


def _script() -> str:
    """The one module that anywidget takes: `loader.js`, called with the text of all the modules."""
    sources = json.dumps({path.name: _read(path.name) for path in sorted(STATIC.glob("*.js"))})
    return f'{_read("loader.js")}\nexport default (await importFromText("widget.js", {sources})).default;'


def _weakly(method: Callable[[], None]) -> Callable[..., None]:
    """A callback that does not keep the method's owner alive."""
    reference = weakref.WeakMethod(method)
    return lambda *_: alive() if (alive := reference()) else None


class Explorer(anywidget.AnyWidget):
    """`session` is the review on screen. What is decided through it shows at once."""

    _esm = _script()
    _css = _read("cards.css", "widget.css", "panes.css")
    _regions = traitlets.Dict().tag(sync=True)
    _busy = traitlets.Unicode().tag(sync=True)
    _fills_window = traitlets.Bool().tag(sync=True)
    _id = traitlets.Unicode().tag(sync=True)  # anywidget does not tell a script which widget it serves.

    def __init__(self, session: Session) -> None:
        model_id = uuid4().hex
        super().__init__(model_id=model_id, _id=model_id)
        self._driver = _Driver(self, session)
        self.on_msg(lambda _, message, __: self._driver.handle(message))

    @property
    def session(self) -> Session:
        return self._driver.session

    def _open_as_launched(self) -> None:
        """On the overview, and in the whole window. The launcher has the kernel call this."""
        self.set_trait("_fills_window", True)
        self._driver.handle({"act": "screen.open_tab", "with": {"tab": "overview"}})

    def __repr__(self) -> str:
        return f"<Explorer of {self._driver.screen.review.source.name}>"

    def _ipython_display_(self) -> None:
        # Without a kernel JupyterLab shows no other form of a widget's output, so the still is an output of its
        # own. The style sheet hides it while the widget lives.
        data, metadata = self._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
        self._driver.show_still(display)


class _Driver:
    def __init__(self, widget: Explorer, session: Session) -> None:
        self.widget = widget
        self.is_acting = False
        self.serial = 0
        self.last_progress = 0.0
        self.still_id, self.still = uuid4().hex, ""
        self.threads: list[threading.Thread] = []
        self.evidence = ThreadPoolExecutor(1)
        self.show(session)
        if shell := get_ipython():
            shell.events.register("post_run_cell", _weakly(self.after_cell))

    def after_cell(self) -> None:
        self.screen.review.take_up_redefinitions()

    def show(self, session: Session) -> None:
        self.session, review = session, review_of(session)
        self.screen = Screen(review, self)
        review.history.listeners.append(_weakly(self.on_change))
        review.progress = lambda done: self.progress(f"Accepted {done:,}") if self.is_acting else None
        self.refresh()

    def on_change(self) -> None:
        if not self.is_acting:
            self.refresh()

    def handle(self, message: dict[str, Any]) -> None:
        name, screen = str(message.get("act")), self.screen
        with screen.review.history.lock:
            self.is_acting = True
            if name != "model.send":
                screen.desk.error = screen.desk.notice = ""
            try:
                with self.showing_errors():
                    screen.perform(name, message.get("with", {}))
            finally:
                self.is_acting = False
                self.progress("")
                self.refresh(answered=str(message.get("id", "")))

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """An exception in a widget's callback would go to a log that nobody sees."""
        try:
            yield
        except ExplorerError as error:
            self.screen.desk.error = str(error)
        except Exception as error:
            self.screen.desk.error = (
                f"Something unexpected happened ({type(error).__name__}: {brief(error)})."
            )

    def refresh(self, answered: str = "") -> None:
        screen = self.screen
        with screen.review.history.lock:
            regions = dict.fromkeys((*REGIONS, "ahead"), "") | ({"answered": answered} if answered else {})
            with self.showing_errors():
                screen.settle()
            for region in REGIONS:  # One that fails stays empty, and the banner, which comes last, says why.
                with self.showing_errors():
                    regions[region] = screen.html(region)
            self.publish(regions)
            self.serial += 1
            self.evidence.submit(self.afterwards, screen, self.serial)
            try:
                screen.resuming.autosave.save()
            except (ExplorerError, OSError) as error:
                screen.desk.error = (
                    f"Your decisions cannot be kept for a restart ({brief(error)}); save a recipe."
                )
                self.redraw("banner")

    def redraw(self, *regions: str) -> None:
        self.publish({region: self.screen.html(region) for region in regions})

    def publish(self, regions: dict[str, str]) -> None:
        self.widget.set_trait("_regions", {**self.widget.get_state("_regions")["_regions"], **regions})

    def afterwards(self, screen: Screen, serial: int) -> None:
        """In a pause: draw the next match ahead, and gather the evidence for this one."""
        lock = screen.review.history.lock
        if serial != self.serial:
            return
        time.sleep(_PAUSE)
        with self.showing_errors():
            with lock:
                if serial != self.serial:
                    return
                match = screen.desk.cursor.match
                self.publish({"ahead": screen.tab.stage_ahead()})
            if match and match.state != "blocked" and not screen.desk.result(match):
                compare_match(screen.review, match)
        with lock:
            self.redraw("banner", "evidence", "side", "foot")
        if self.still:
            threading.Timer(_REST, self.renew_still, [serial]).start()

    def renew_still(self, serial: int) -> None:
        with self.screen.review.history.lock:
            if serial == self.serial:
                self.show_still(update_display)

    def show_still(self, show: Callable[..., object]) -> None:
        svg = self.screen.still()
        if svg != self.still or show is display:
            self.still = svg
            image = f'<img class="rx-still" alt="The explorer\'s diagrams" src="{data_url(svg)}">'
            show({"text/html": image, "image/svg+xml": svg}, raw=True, display_id=self.still_id)

    def transmit(self, message: dict[str, str], data: bytes) -> None:
        self.widget.send(message, [data])

    def progress(self, text: str) -> None:
        if not text or not text[-1].isdigit() or time.monotonic() > self.last_progress + 0.1:
            self.widget.set_trait("_busy", text)
            self.last_progress = time.monotonic()

    def in_background(self, work: Callable[[], None]) -> None:
        def run() -> None:
            with self.screen.review.history.lock:
                pass  # Let the action that started this finish first.
            with self.showing_errors():
                work()
            self.progress("")
            self.refresh()

        thread = threading.Thread(target=run, daemon=True)
        self.threads = [*filter(threading.Thread.is_alive, self.threads), thread]
        thread.start()

    def wait(self) -> None:
        """Until the work in the background is done."""
        for thread in self.threads:
            thread.join()
        self.evidence.submit(lambda: None).result()
