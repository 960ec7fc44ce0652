"""A runtime in a guest, as a `Runtime` like any other. Its crash is then a refusal of the one model that caused it."""

import inspect
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import onnx

from explorer.errors import ExplorerError, brief
from explorer.graph.proto.types import is_foreign
from explorer.runtimes.guests.process import Crashed, GuestProcess, guest_for
from explorer.runtimes.guests.wire import packed
from explorer.runtimes.kernels import refuse_if_broken
from explorer.runtimes.remembered import stamp
from explorer.runtimes.runtime import (
    Executable,
    Kernel,
    Missing,
    Mode,
    NodeTime,
    Refused,
    Runtime,
    Unsupported,
)
from explorer.runtimes.sandbox import SANDBOX, NotRun

SECONDS_TO_START = 60.0
_NUMBERS = count()


@dataclass
class GuestRuntime:
    """Its name has its version, and `installation` tells it from every other of that name."""

    name: str
    package: str
    modes: tuple[Mode, ...]
    installation: str
    python: str  # Empty for our own interpreter.
    inner: Runtime = field(compare=False)

    @staticmethod
    def of(runtime: Runtime, python: str = "") -> "GuestRuntime":
        """Raises an ExplorerError if it is missing there, or does not start."""
        where = f" in {python}" if python else ""
        try:
            found = SANDBOX.run(partial(_introduce, runtime, python), SECONDS_TO_START)
        except NotRun as reason:
            raise ExplorerError(
                f"{runtime.name} cannot be used{where}: {reason}; mend that, or choose another target."
            ) from None
        if found is None:
            install = getattr(runtime, "installing", f"pip install {runtime.package}")
            raise ExplorerError(
                f"{runtime.name} is not installed{where}; run `{install}`{' there' if python else ''}, "
                "or name an environment that has it with --python or python=."
            )
        # Its author may edit its file, or offer it with other settings, under the same name and version.
        found.installation += f" {_stamp_of(type(runtime))} {crc32(packed(runtime))}"
        return found

    def __hash__(self) -> int:
        return hash(self.name)

    def guest(self) -> GuestProcess:
        return guest_for(self.python, self.inner)

    def version(self) -> str:
        return self.name.removeprefix(self.inner.name).strip()

    def load(self, file: Path, mode: Mode, *, profile: bool = False) -> "GuestExecutable":
        return GuestExecutable(self, file, mode, profile)

    def kernels(self) -> Iterable[Kernel]:
        try:
            kernels: list[Kernel] = self.guest().call("kernels", self.inner)
        except Refused:  # Then it is one of those that do not say.
            return []
        return kernels


def seconds_of_a_run(executable: Executable, outputs: Sequence[str], feed: Mapping[str, Any]) -> float:
    """In any runtime. The way to a guest and back does not count. Raises `Refused`."""
    if isinstance(executable, GuestExecutable):
        return executable.seconds(feed)
    start = time.perf_counter()
    executable.run(outputs, feed)
    return time.perf_counter() - start


@cache
def _stamp_of(kind: type) -> str:
    """Taken once, since a guest that is already running does not see a later edit."""
    return stamp(inspect.getfile(kind))


def _introduce(runtime: Runtime, python: str) -> GuestRuntime | None:
    """It is tried each time, so that what is wrong today is not remembered as the fault of every rewrite."""
    try:
        found: tuple[str, str] | None = guest_for(python, runtime).call("introduce", runtime)
    except Refused as refusal:
        raise NotRun(brief(refusal)) from None
    if found is None:
        return None
    version, installation = found
    guest = GuestRuntime(
        f"{runtime.name} {version}", runtime.package, runtime.modes, installation, python, runtime
    )
    refuse_if_broken(guest)
    return guest


class GuestExecutable:
    """An `Executable`. If another model has crashed the guest, this one is loaded again."""

    def __init__(self, runtime: GuestRuntime, file: Path, mode: Mode, profile: bool) -> None:
        self._runtime = runtime
        self._number = next(_NUMBERS)
        self._loading = runtime.inner, str(file), mode.value, profile
        self._guest: GuestProcess | None = None
        self._crashes: dict[str, str] = {}  # By the inputs' shapes. Each further one would cost a new guest.
        # Some runtimes know an output only by its position, so all are asked for, in their order.
        self._outputs = [info.name for info in onnx.load(file, load_external_data=False).graph.output]
        self._call("")

    def run(self, outputs: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        for value in feed.values():
            if isinstance(value, np.ndarray) and is_foreign(value.dtype):
                raise NotRun(f"numpy cannot pass {value.dtype} to {self._runtime.name}")
        shapes = str([getattr(value, "shape", None) for value in feed.values()])
        if shapes in self._crashes:
            raise Crashed(self._crashes[shapes])
        try:
            results = dict(zip(self._outputs, self._call("run", self._outputs, dict(feed)), strict=True))
        except Crashed as crash:
            self._crashes[shapes] = str(crash)
            raise
        return [results[name] for name in outputs]

    def seconds(self, feed: Mapping[str, Any]) -> float:
        return float(self._call("time", self._outputs, dict(feed)))

    def node_seconds(self) -> list[NodeTime]:
        return list(self._call("node_seconds"))

    def __del__(self) -> None:
        if self._guest:
            self._guest.dropped.append(self._number)

    def _call(self, method: str, *arguments: object) -> Any:
        """With no method it only loads the model."""
        try:
            if (guest := self._runtime.guest()) is not self._guest:
                guest.call("load", self._number, *self._loading)
                self._guest = guest
            return guest.call(method, self._number, *arguments) if method else None
        except Unsupported as limit:  # Otherwise onnx's reference would speak for the target.
            raise (NotRun(f"in {self._runtime.name}, {limit}") if method else Missing(str(limit))) from None
