"""Running a model: in ONNX Runtime, or in onnx's reference where that cannot."""

from pathlib import Path
from typing import Any

import numpy as np

from explorer.evidence.inputs.given import Feed
from explorer.graph.proto.types import numpy_dtype, read_type
from explorer.runtimes.onnx_runtime import in_brief, open_session
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import ModelFile


class Runner:
    """One model in one kind of session. Calling it gives the outputs, in the order of `outputs`."""

    def __init__(
        self, model: ModelFile, outputs: list[str], *, optimise: bool = False, count_nodes: bool = False
    ) -> None:
        self.model = model
        self.refusal = ""  # Why ONNX Runtime does not load it, if it does not.
        self.executed_nodes = 0  # In the first run, with `count_nodes`.
        self._outputs = outputs
        self._inputs = {info.name for info in model.skeleton.graph.input}
        self._engine: Any = None
        self._is_profiling = count_nodes
        self.has_run = False
        self.is_reference = False
        profile = model.path.with_suffix("") if count_nodes else None
        try:
            self._engine = open_session(model.path, optimise=optimise, profile=profile)
        except Exception as error:  # The runtime's errors share no narrower base class.
            self.refusal = in_brief(error)

    def fall_back(self, side: str) -> None:
        """Take onnx's reference if ONNX Runtime has refused, or cannot pass the model's types to numpy."""
        graph = self.model.skeleton.graph
        dtypes = {read_type(info.type).dtype for info in (*graph.input, *graph.output)}
        if not self.refusal and all(is_native(dtype) for dtype in dtypes if dtype):
            return
        from explorer.runtimes.reference import open_reference  # Slow to import, and seldom needed.

        self._is_profiling = False
        try:
            self._engine = open_reference(self.model.path)
            self.is_reference = True
        except Exception as error:
            raise NotRun(f"no runtime here can load the {side} ({self.refusal or in_brief(error)})") from None

    def __call__(self, feed: Feed) -> list[Any]:
        accepted = {name: value for name, value in feed.items() if name in self._inputs}
        with np.errstate(all="ignore"):
            outputs = list(self._engine.run(self._outputs, accepted))
        self.has_run = True
        if self._is_profiling:
            self._is_profiling = False
            self.executed_nodes = _count_kernels(Path(self._engine.end_profiling()))
        return outputs


def is_native(dtype: int) -> bool:
    """Whether numpy itself has this element type. ONNX Runtime cannot hand over any other, such as bfloat16."""
    return numpy_dtype(dtype).type.__module__ == "numpy"


def _count_kernels(profile: Path) -> int:
    """A node in a loop counts once. The text is searched, since the runtime does not escape names in its JSON."""
    lines = profile.read_bytes().splitlines()
    profile.unlink()
    return len(
        {
            line.partition(b'"name" :')[2].partition(b"_kernel_time")[0]
            for line in lines
            if b"_kernel_time" in line
        }
    )
