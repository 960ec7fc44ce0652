"""Another process, in which a crash or a hang of the runtime harms nothing."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from loky import ProcessPoolExecutor

from explorer.errors import brief

T = TypeVar("T")
_IDLE_SECONDS = 300
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"}  # It has to be set before ONNX Runtime is imported.

# loky takes a worker that has run a large model for one that leaks, and replaces it. That is no news for a user.
warnings.filterwarnings("ignore", "A worker was restarted", UserWarning, "loky")


class NotRun(Exception):
    """The message says why there is no evidence."""


class Sandbox:
    """One worker process. It is kept between jobs, because starting it takes a second."""

    def __init__(self, subject: str = "the runtime") -> None:
        self._subject = subject
        self._pool: Any = None
        self._parts_of_stopped_pool: dict[str, object] = {}
        self._lock = threading.Lock()

    def run(self, job: Callable[[], T], seconds: float) -> T:
        """The job's result. Raises `NotRun` if it fails, crashes or takes too long."""
        with self._lock:
            try:
                result: T = self._started().submit(job).result(seconds)
            except NotRun:
                raise
            except Exception as error:
                self.stop()
                raise NotRun(self._explain(error, seconds)) from None
            except BaseException:  # The user has interrupted.
                self.stop()
                raise
            return result

    def warm_up(self, job: Callable[[], object]) -> None:
        """Start the worker on a job that nobody waits for."""
        with self._lock:
            self._started().submit(job)

    def _started(self) -> Any:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(max_workers=1, timeout=_IDLE_SECONDS, env=_ENVIRONMENT)
        return self._pool

    def stop(self) -> None:
        if self._pool:
            # Otherwise a daemon thread of loky's frees the pool's semaphores. If the program ends while it does,
            # the user is warned of a leak. Held here, they are freed at the next stop or by the exit handlers.
            self._parts_of_stopped_pool = dict(vars(self._pool))
            self._pool.shutdown(kill_workers=True)
        self._pool = None

    def _explain(self, error: Exception, seconds: float) -> str:
        if isinstance(error, TimeoutError):
            return f"{self._subject} gave no answer within {seconds:g} s and was stopped"
        if isinstance(error, BrokenExecutor):
            return f"{self._subject} crashed"
        return f"{self._subject} failed with {type(error).__name__} ({brief(error, 200)})"


# Three, so that neither a match's evidence nor an export waits for the comparison of a whole model.
SITES, MODELS, LOADS = Sandbox(), Sandbox(), Sandbox()
