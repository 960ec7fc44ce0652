"""Other processes, in which a crash or a hang of a runtime harms nothing."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import cloudpickle

from explorer.runtimes.pipes import receive, send
from explorer.runtimes.worker import Message, NotRun, give_up_if_killed, prepare

__all__ = ["SANDBOX", "Bug", "Died", "NotRun", "Progress", "Sandbox", "silently"]

T = TypeVar("T")
Progress = Callable[[str], None]
_IDLE_SECONDS = 300
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"}  # It has to be set before ONNX Runtime is imported.


class Bug(Exception):
    """A job has raised what it should not. The message is its traceback."""


class Died(NotRun):
    """A job has crashed its worker."""


def silently(text: str) -> None:
    """The `Progress` of those who do not want any."""


class Sandbox:
    """Runs jobs in worker processes, which are kept between jobs because starting one takes a second.

    A job that finds all of them busy gets a new one, so that a match does not wait for a whole model.
    """

    def __init__(self, subject: str = "the runtime") -> None:
        self._subject = subject
        self._workers: set[_Worker] = set()
        self._idle: dict[_Worker, threading.Timer] = {}
        self._lock = threading.Lock()

    def run(self, job: Callable[[], T], seconds: float, progress: Progress = silently) -> T:
        """The job's result. Raises `NotRun` if the job does, crashes or takes too long, and `Bug` if it fails."""
        worker = self._take()
        try:
            worker.start(job, wants_answer=True)
            kind, content = worker.answer(time.monotonic() + seconds, progress)
        except Empty:
            self._end(worker)
            raise NotRun(f"{self._subject} gave no answer within {seconds:g} s and was stopped") from None
        except BaseException:  # Such as the user's interrupt.
            self._end(worker)
            raise
        if kind is Message.ENDED:
            self._end(worker)
            give_up_if_killed(content, self._subject)
            raise Died(f"{self._subject} crashed")
        self._put_back(worker)
        if kind is not Message.RESULT:
            raise NotRun(content) if kind is Message.NOT_RUN else Bug(content)
        result: T = content
        return result

    def warm_up(self, name: str) -> None:
        """Have a worker import a module, or call a `module:function`, which nobody waits for. We import neither."""
        worker = self._take()
        worker.start(partial(prepare, name), wants_answer=False)
        self._put_back(worker)

    def stop(self) -> None:
        for worker in list(self._workers):
            self._end(worker)

    def _take(self) -> "_Worker":
        with self._lock:
            while self._idle:
                worker, retirement = self._idle.popitem()
                retirement.cancel()
                if worker.is_alive:
                    return worker
            self._workers.add(worker := _Worker())
            return worker

    def _put_back(self, worker: "_Worker") -> None:
        with self._lock:
            retirement = self._idle[worker] = threading.Timer(_IDLE_SECONDS, self._retire, [worker])
            retirement.daemon = True
            retirement.start()

    def _retire(self, worker: "_Worker") -> None:
        with self._lock:
            is_idle = self._idle.pop(worker, None)
        if is_idle:
            self._end(worker)

    def _end(self, worker: "_Worker") -> None:
        worker.kill()
        self._workers.discard(worker)


class _Worker:
    """One process. Its temporary files go to a folder that is deleted once it has ended, however it does."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="rewrite-explorer-")
        paths = {"TMPDIR": self._folder.name, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from explorer.runtimes.worker import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ENVIRONMENT | paths,
            start_new_session=True,  # Ctrl-C is for us to handle.
        )
        self._messages: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def start(self, job: Callable[[], object], *, wants_answer: bool) -> None:
        assert self._process.stdin
        order = pickle.dumps((sys.path, cloudpickle.dumps(job), wants_answer))
        with suppress(BrokenPipeError):  # Its answer will be that it has ended.
            send(self._process.stdin, order)

    def answer(self, deadline: float, progress: Progress) -> tuple[Message, Any]:
        """Raises `Empty` at the deadline."""
        while True:
            left = min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
            message = self._messages.get(timeout=left)
            if not message:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
                return Message.ENDED, self._process.returncode
            kind, content = pickle.loads(message)
            if kind is not Message.PROGRESS:
                return kind, content
            progress(content)

    def kill(self) -> None:
        assert self._process.stdin
        if sys.platform != "win32":
            with suppress(OSError):  # A guest that hangs may not notice that its worker has gone.
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._folder.cleanup()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as answers:
            while message := receive(answers):
                self._messages.put(message)
        self._messages.put(b"")


SANDBOX = Sandbox()
atexit.register(SANDBOX.stop)
