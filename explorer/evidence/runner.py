"""Running one model: in a given runtime, or in onnx's reference where that cannot."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from explorer.runtimes.guests.guest_runtime import seconds_of_a_run
from explorer.runtimes.runtime import Executable, Mode, Refused, Runtime, Unsupported
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile


class Runner:
    """One model in one mode. Calling it gives the `outputs`, by default all of its own, or raises `Refused`."""

    def __init__(
        self,
        runtime: Runtime,
        model: ModelFile,
        outputs: Sequence[str] | None = None,
        mode: Mode | None = None,
        *,
        count_nodes: bool = False,
    ) -> None:
        self.runtime, self.model = runtime, model
        self.outputs = [info.name for info in model.skeleton.graph.output] if outputs is None else outputs
        self.refusal: Refused | None = None  # Why the runtime does not load it, if it does not.
        self.has_run = False
        self.is_reference = False
        self.executed_ops: list[str] = []  # In its first run, with `count_nodes`.
        self._counts_nodes = count_nodes
        self._inputs = {info.name for info in model.skeleton.graph.input}
        self._executable: Executable | None = None
        try:
            self._executable = runtime.load(model.path, mode or runtime.modes[0], profile=count_nodes)
        except Refused as refusal:
            self.refusal = type(refusal)(*refusal.args)  # Without the traceback, which would keep us alive.

    def or_reference(self, side: str) -> "Runner":
        """Take onnx's reference if the runtime has refused. `side` names the model."""
        if self.refusal:
            self._take_reference(side, self.refusal)
        return self

    def __call__(self, feed: Mapping[str, Any]) -> list[Any]:
        if self._executable is None:
            raise Refused(str(self.refusal))
        accepted = self._accepted(feed)
        try:
            outputs = self._executable.run(self.outputs, accepted)
        except Unsupported as limit:
            self._take_reference("model", limit)
            outputs = self._executable.run(self.outputs, accepted)
        if self._counts_nodes and not self.has_run:  # Which ends the profiling, and so its cost.
            self.executed_ops = [node.op for node in self._executable.node_seconds()]
        self.has_run = True
        return outputs

    def seconds(self, feed: Mapping[str, Any]) -> float:
        """Of one more run."""
        if self._executable is None:
            raise Refused(str(self.refusal))
        return seconds_of_a_run(self._executable, self.outputs, self._accepted(feed))

    def reads(self, name: str) -> bool:
        return name in self._inputs

    def close(self) -> None:
        """Free its memory and its files now, whoever still holds this."""
        self._executable = None

    def _accepted(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in feed.items() if name in self._inputs}

    def _take_reference(self, side: str, refusal: Refused) -> None:
        from explorer.runtimes.reference import REFERENCE

        try:
            self._executable = REFERENCE.load(self.model.path, REFERENCE.modes[0])
        except Refused:
            raise NotRun(f"no runtime here can load the {side} ({refusal})") from None
        self.is_reference = True


@contextmanager
def using_up(runtime: Runtime, model: ModelFile, outputs: Sequence[str] | None = None) -> Iterator[Runner]:
    """A runner for a file that was written only for it, and is deleted afterwards."""
    try:
        with closing(Runner(runtime, model, outputs)) as runner:
            yield runner
    finally:
        model.path.unlink()


@contextmanager
def not_run_if_refused(reason: str) -> Iterator[None]:
    """Turns a runtime's refusal into `NotRun`, with the runtime's own words after the `reason`."""
    try:
        yield
    except Refused as refusal:
        raise NotRun(f"{reason} ({refusal})") from None
