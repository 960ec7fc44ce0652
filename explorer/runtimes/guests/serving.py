"""The guest's side: it calls a runtime as it is told. It needs only Python 3.8, numpy and that runtime."""

from __future__ import annotations

import pickle
import time
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from explorer.runtimes.guests.wire import GREETING, packed
from explorer.runtimes.pipes import send, start_serving
from explorer.runtimes.runtime import Executable, Kernel, Mode, NodeTime, Refused, Runtime


class Untranslated(Exception):
    """A runtime's file has let through an error that it should have translated. The message is the traceback."""


class _Guest:
    """An order names one of these methods. A loaded model goes by the number that the order gave it."""

    def __init__(self) -> None:
        self._loaded: dict[int, Executable] = {}

    def introduce(self, runtime: Runtime) -> tuple[str, str] | None:
        """Its version, and what tells this installation from any other. None if it is not installed."""
        spec = find_spec(runtime.package)
        if spec is None or spec.origin is None:
            return None
        try:
            return runtime.version(), f"{spec.origin} {Path(spec.origin).stat().st_ctime_ns}"
        except Refused:
            raise
        except Exception as error:  # A broken installation may raise anything.
            raise Refused(f"it cannot be imported: {error}") from None

    def kernels(self, runtime: Runtime) -> list[Kernel]:
        return list(runtime.kernels())

    def load(self, number: int, runtime: Runtime, file: str, mode: str, profile: bool) -> None:
        self._loaded[number] = runtime.load(Path(file), Mode(mode), profile=profile)

    def run(self, number: int, outputs: list[str], feed: dict[str, Any]) -> list[Any]:
        return self._loaded[number].run(outputs, feed)

    def time(self, number: int, outputs: list[str], feed: dict[str, Any]) -> float:
        start = time.perf_counter()
        self.run(number, outputs, feed)
        return time.perf_counter() - start

    def node_seconds(self, number: int) -> list[NodeTime]:
        return self._loaded[number].node_seconds()

    def drop(self, number: int) -> None:
        self._loaded.pop(number, None)


def serve() -> None:
    orders, answers = start_serving()
    answers.write(b"\n" + GREETING)
    answers.flush()
    guest = _Guest()
    while True:
        send(answers, _answer(guest, orders.get()))


def _answer(guest: _Guest, order: bytes) -> bytes:
    """The result, or the exception to raise on the other side."""
    try:
        dropped, method, arguments = pickle.loads(order)
        for number in dropped:
            guest.drop(number)
        return packed(getattr(guest, method)(*arguments))
    except Refused as refusal:
        return packed(refusal)
    except MemoryError:
        return packed(MemoryError())
    except Exception:
        return packed(Untranslated(traceback.format_exc()))
