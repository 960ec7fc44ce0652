"""Carries the screen to the browser and the user's actions back, and works in the pauses between them."""

import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from traceback import format_exception
from typing import Any
from uuid import uuid4

from anywidget import AnyWidget
from IPython.core.getipython import get_ipython
from IPython.display import display, update_display

from explorer.api.session import Session, review_of
from explorer.errors import ExplorerError, brief
from explorer.evidence.comparison import Verdict
from explorer.review.checking import compare_match
from explorer.review.index.match import Match, Subject
from explorer.review.redeciding import take_up_redefinitions
from explorer.rulebook.checks import State
from explorer.views.html import render
from explorer.views.widget.desk import Desk
from explorer.views.widget.screen import AREAS, Screen

_PAUSE = 0.15  # Seconds without a step before the evidence runs, so that skimming starts nothing.
_REST = 1.0  # And before the still picture is renewed, which keeps JupyterLab busy for a moment.
_SURVEY_REDRAW = 1.0  # Seconds between two screens while many matches run.
_MANY_NODES = 500  # In a smaller model, all rules together take no time that one would notice.


def _weakly(method: Callable[[], None]) -> Callable[..., None]:
    """A callback that does not keep the method's owner alive."""
    reference = weakref.WeakMethod(method)
    return lambda *_: alive() if (alive := reference()) else None


def _submit(worker: ThreadPoolExecutor, work: Callable[[], None]) -> Future[None]:
    """A job may end while the interpreter exits. Then no work is taken, and nobody is there to miss it."""
    try:
        return worker.submit(work)
    except RuntimeError:
        dropped = Future[None]()
        dropped.set_result(None)
        return dropped


class Driver:
    """Runs a widget's `Screen`: it performs each message, sends the new HTML, and owns the threads."""

    def __init__(self, widget: AnyWidget, session: Session) -> None:
        self.widget = widget
        self.is_acting = False
        self.serial = 0  # Counts the screens. Work for an earlier one is dropped.
        self.last_progress = 0.0
        self.last_drawn = 0.0
        self.still_id, self.still = uuid4().hex, ""
        self.jobs: list[threading.Thread] = []  # That the user has started, and that are still running.
        self.idle_worker = ThreadPoolExecutor(1)
        self.idle_work: Future[None]
        # A thread of its own, since the idle worker may wait seconds for an earlier match's evidence.
        self.drawer = ThreadPoolExecutor(1)
        self.drawing_ahead: Future[None]
        # One job at a time, so that no two timings disturb each other.
        self.aside_worker = ThreadPoolExecutor(1)
        self.work_aside: Future[None] | None = None
        self.timed: set[Subject] = set()  # Those that were run for their times.
        self.left: list[tuple[Session, Screen]] = []  # Reviews that wait while a counterexample is visited.
        self.show(session)
        if shell := get_ipython():
            shell.events.register("post_run_cell", _weakly(self.after_cell))

    def after_cell(self) -> None:
        review = self.screen.review
        if review.redefinitions.waiting and str(news := take_up_redefinitions(review)):
            warnings.warn(str(news), stacklevel=1)  # The explorer may be out of view.
            self.screen.desk.tell(news)
            self.refresh()

    def show(self, session: Session, notice: str = "") -> None:
        self.session, review = session, review_of(session)
        self.screen = Screen(review, self)
        self.screen.desk.notice = notice
        review.history.listeners.append(_weakly(self.on_change))
        review.progress = lambda done: self.progress(f"Accepted {done:,}") if self.is_acting else None
        if len(review.graph) > _MANY_NODES and self.screen.desk.cursor.match and not self.is_acting:
            self.show_diagrams_first()
        else:
            self.refresh()

    def visit(self, session: Session) -> None:
        """Show another review, from which the user can come back to this one as they left it."""
        name = self.screen.review.source.name
        self.left.append((self.session, self.screen))
        self.show(session)
        self.screen.desk.came_from = name

    def come_back(self) -> None:
        if self.left:
            self.session, self.screen = self.left.pop()

    def show_diagrams_first(self) -> None:
        """The list beside them has to wait for every rule."""
        areas = dict.fromkeys((*AREAS, "ahead"), "")
        with self.screen.review.lock:
            with self.showing_errors():
                areas |= {"stage": self.screen.html("stage"), "intro": self.screen.html("searching")}
            self.publish(areas)
            self.when_idle(self.show_the_rest)

    def show_the_rest(self, serial: int) -> None:
        with self.screen.review.lock:
            if serial == self.serial:
                self.refresh()

    def on_change(self) -> None:
        if not self.is_acting:
            self.refresh()

    # Answering the browser

    def handle(self, message: dict[str, Any]) -> None:
        name, screen = str(message.get("act")), self.screen
        with screen.review.lock:
            self.is_acting = True
            if name != "model.send":  # The browser sends that one by itself.
                screen.desk.error = screen.desk.notice = screen.desk.traceback = ""
            try:
                with self.showing_errors():
                    screen.perform(name, message.get("with", {}))
            finally:
                self.is_acting = False
                if not self.jobs:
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
            desk = self.screen.desk
            desk.error = f"Something unexpected happened ({type(error).__name__}: {brief(error)})."
            desk.traceback = "".join(format_exception(error))

    def refresh(self, answered: str = "") -> None:
        screen = self.screen
        with screen.review.lock:
            self.publish(self.drawn() | ({"answered": answered} if answered else {}))
            self.serial += 1
            self.drawing_ahead = _submit(self.drawer, partial(self.draw_ahead, self.serial))
            self.when_idle(self.after_step)
            try:
                screen.resuming.autosave.save()
            except (ExplorerError, OSError) as error:
                screen.desk.error = (
                    f"Your decisions cannot be kept for a restart ({brief(error)}); save a recipe."
                )
                self.publish({"banner": screen.html("banner")})

    def drawn(self) -> dict[str, str]:
        areas = dict.fromkeys((*AREAS, "ahead"), "")
        with self.showing_errors():
            self.screen.settle()
        for area in AREAS:  # One that fails stays empty, and the banner, which comes last, says why.
            with self.showing_errors():
                areas[area] = self.screen.html(area)
        self.last_drawn = time.monotonic()
        return areas

    def publish(self, areas: dict[str, str]) -> None:
        self.widget.set_trait("_areas", {**self.widget.get_state("_areas")["_areas"], **areas})

    # Working in the pauses

    def when_idle(self, work: Callable[[int], None]) -> None:
        self.idle_work = _submit(self.idle_worker, partial(work, self.serial))

    def draw_ahead(self, serial: int) -> None:
        """After a pause, send the next match's diagrams."""
        if serial != self.serial:
            return
        time.sleep(_PAUSE)
        with self.showing_errors(), self.screen.review.lock:
            if serial == self.serial:
                self.publish({"ahead": self.screen.tab.stage_ahead()})

    def after_step(self, serial: int) -> None:
        """Gather the evidence for the match in view, once the next is drawn."""
        if serial != self.serial:
            return
        self.drawing_ahead.result()
        screen = self.screen
        with self.showing_errors():
            with screen.review.lock:
                if serial != self.serial:
                    return
                match = screen.desk.cursor.match
            if match and self.needs_running(match):
                self.timed.add(match.subject)
                compare_match(screen.review, match)
            if match and screen.desk.survey.needs_harm(match):
                self.aside(lambda: self.measure_harm(screen.desk, match))
        self.show_evidence()
        if self.still:
            threading.Timer(_REST, self.renew_still, [serial]).start()
        self.survey(serial)

    def measure_harm(self, desk: Desk, match: Match) -> None:
        """Unless the user has gone on meanwhile."""
        with desk.review.lock:
            is_wanted = desk.cursor.match == match and desk.survey.needs_harm(match)
        if is_wanted:
            desk.survey.measure_harm(match)

    def needs_running(self, match: Match) -> bool:
        """The survey leaves out the times, so a match that it has run is run again when it is viewed."""
        if match.state is State.BLOCKED:
            return False
        result = self.screen.desk.result(match)
        if result is None:
            return True
        return result.verdict is Verdict.AGREES and not result.timings and match.subject not in self.timed

    def survey(self, serial: int) -> None:
        screen, has_run = self.screen, False
        if serial != self.serial:
            return
        with self.showing_errors():
            has_run = screen.desk.survey.run_some()
        with screen.review.lock:
            has_more = has_run and bool(screen.desk.survey.pending())
            if has_more and serial == self.serial:
                self.when_idle(self.survey)
            is_last = has_run and not has_more
            if (
                is_last
                or screen.desk.error
                or (has_more and time.monotonic() > self.last_drawn + _SURVEY_REDRAW)
            ):
                self.show_evidence()

    def show_evidence(self) -> None:
        with self.screen.review.lock:
            self.screen.desk.cursor.take_up_evidence()
            areas = self.drawn()
            with self.showing_errors():
                areas["ahead"] = self.screen.tab.stage_ahead()
            self.publish(areas)

    def renew_still(self, serial: int) -> None:
        with self.screen.review.lock:
            if serial == self.serial:
                self.show_still(update_display)

    def show_still(self, show: Callable[..., object]) -> None:
        with self.screen.review.lock:
            svg = self.screen.still()
        if svg != self.still or show is display:
            self.still = svg
            image = render("cards.html", "still", svg)
            show({"text/html": image, "image/svg+xml": svg}, raw=True, display_id=self.still_id)

    # What the controllers ask for

    def transmit(self, message: dict[str, str], data: bytes) -> None:
        self.widget.send(message, [data])

    def progress(self, text: str) -> None:
        """A running count is passed on only now and then."""
        if not text or not text[-1].isdigit() or time.monotonic() > self.last_progress + 0.1:
            self.widget.set_trait("_busy", text)
            self.last_progress = time.monotonic()

    def in_background(self, work: Callable[[], None]) -> None:
        lock = self.screen.review.lock

        def run() -> None:
            with lock:
                pass  # Let the action that started this finish first.
            with self.showing_errors():
                work()
            with lock:
                self.refresh()
                self.jobs.remove(job)
                if not self.jobs:
                    self.progress("")

        job = threading.Thread(target=run, daemon=True)
        self.jobs.append(job)
        self.progress("Working")
        job.start()

    def aside(self, work: Callable[[], None]) -> None:
        """For what the screen fills in by and by, with no sign of being busy."""

        def run() -> None:
            with self.showing_errors():
                work()
            self.show_evidence()

        self.work_aside = _submit(self.aside_worker, run)

    def wait(self) -> None:
        """Until the work in the background is done."""
        for job in list(self.jobs):
            job.join()
        while True:
            works = self.idle_work, self.work_aside
            for work in filter(None, works):
                work.result()
            if works == (self.idle_work, self.work_aside):
                return
