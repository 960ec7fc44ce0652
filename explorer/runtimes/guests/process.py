"""Starting a guest and giving it orders. Only the sandbox does, which bounds their time."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from explorer.errors import brief
from explorer.runtimes.guests.wire import GREETING, packed
from explorer.runtimes.pipes import receive, send
from explorer.runtimes.runtime import Refused, Runtime
from explorer.runtimes.worker import NotRun, give_up_if_killed

_SCRIPT = Path(__file__).with_name("start.py")
_ENVIRONMENT = {"RUST_BACKTRACE": "0"}  # Otherwise each of tract's errors takes long, and is pages long.
_MOST_LINES = 1000  # Before the greeting.


class Crashed(Refused):
    """The guest has ended in the middle of an order, and all that it had loaded is gone."""


class GuestProcess:
    """One guest. `python` is empty for our own interpreter."""

    def __init__(self, python: str, runtime: Runtime) -> None:
        self.dropped: list[int] = []  # The models to let go of with the next order.
        # PYTHONPATH leads to our packages, and we leave no bytecode in another environment.
        interpreter = [python, "-E", "-B"] if python else [sys.executable]
        lent = [*_home(__name__), *_home(type(runtime).__module__)]
        with TemporaryFile() as errors:
            try:
                self._process = subprocess.Popen(
                    [*interpreter, _SCRIPT, *lent],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env=os.environ | _ENVIRONMENT,
                )
            except OSError as error:
                raise NotRun(f"that program does not start ({error.strerror})") from None
            if not self._greets():
                self._end()
                errors.seek(0)
                last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                detail = f" ({brief(last_words, 160)})" if last_words else ""
                raise NotRun(f"that program is not Python 3.8 or later with numpy{detail}")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: object) -> Any:
        """Raises `Refused`."""
        assert self._process.stdin and self._process.stdout
        dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
        with suppress(BrokenPipeError):  # Its answer will be that it has ended.
            send(self._process.stdin, packed((dropped, method, arguments)))
        if not (message := receive(self._process.stdout)):
            give_up_if_killed(status := self._end(), "the runtime")
            raise Crashed(f"it crashed: {signal.strsignal(-status)}" if status < 0 else "it crashed")
        if isinstance(answer := pickle.loads(message), Exception):
            raise answer
        return answer

    def _greets(self) -> bool:
        assert self._process.stdout
        return GREETING in (self._process.stdout.readline(1000) for _ in range(_MOST_LINES))

    def _end(self) -> int:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()
        return self._process.wait()


def _home(module: str) -> tuple[str, str]:
    """The top-level package of a module, and the folder in which that lies."""
    name = module.partition(".")[0]
    top = sys.modules[name]
    return name, str(Path(next(iter(getattr(top, "__path__", [top.__file__ or ""])))).parent)


_GUESTS: dict[tuple[str, str], GuestProcess] = {}


def guest_for(python: str, runtime: Runtime) -> GuestProcess:
    """It is kept between jobs, and started anew after a crash."""
    guest = _GUESTS.get((python, runtime.name))
    if guest is None or not guest.is_alive:
        guest = _GUESTS[python, runtime.name] = GuestProcess(python, runtime)
    return guest
