"""Running a model: in ONNX Runtime, or in onnx's reference where a kernel is missing."""

import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from explorer.errors import brief
from explorer.evidence.inputs import Feed, NotRun
from explorer.graph.types import Array, numpy_dtype, read_type


class Runner:
    def __init__(self, path: Path, skeleton: onnx.ModelProto, side: str) -> None:
        self.names = [info.name for info in skeleton.graph.output]
        self.accepts = {info.name for info in skeleton.graph.input}
        options = ort.SessionOptions()
        # With its optimiser on, the runtime would fuse both sides alike and hide what we look for.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        # Threads that spin while idle would slow the other side.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        dtypes = {read_type(info.type).dtype for info in (*skeleton.graph.input, *skeleton.graph.output)}
        self.engine: Any
        self.invalid: str | None = None  # Why ONNX Runtime calls the graph invalid, if it does.
        try:
            if any(numpy_dtype(dtype).type.__module__ != "numpy" for dtype in dtypes if dtype):
                raise TypeError("ONNX Runtime's Python interface cannot pass this type")
            self.engine = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as refusal:
            self.invalid = brief(refusal, 200) if type(refusal).__name__ == "InvalidGraph" else None
            try:
                model = onnx.inliner.inline_local_functions(onnx.load(path))
                self.engine = ReferenceEvaluator(model, new_ops=[GroupNorm])
            except Exception:
                raise NotRun(f"no runtime here can load the {side} ({brief(refusal, 200)})") from None

    @property
    def is_reference(self) -> bool:
        return isinstance(self.engine, ReferenceEvaluator)

    def __call__(self, feed: Feed) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(self.engine.run(None, {name: v for name, v in feed.items() if name in self.accepts}))

    def race(self, other: "Runner", feed: Feed) -> list[float]:
        """Median seconds of both, which take turns for about 50 ms."""
        seconds: dict[Runner, list[float]] = {self: [], other: []}
        end = time.perf_counter() + 0.05
        while not seconds[self] or (time.perf_counter() < end and len(seconds[self]) < 200):
            for runner, times in seconds.items():
                start = time.perf_counter()
                runner(feed)
                times.append(time.perf_counter() - start)
        return list(map(median, seconds.values()))


class GroupNorm(OpRun):
    """com.microsoft.GroupNorm, which neither runtime can run on a CPU."""

    op_domain = "com.microsoft"

    def _run(
        self, x: Array, gamma: Array, beta: Array, *, groups: int, activation: int, **others: Any
    ) -> tuple[Array]:
        channels_last = others.get("channels_last", 1)
        data = (np.moveaxis(x, -1, 1) if channels_last else x).astype(np.float64)
        grouped = data.reshape(len(data), groups, -1)
        spread = np.sqrt(grouped.var(-1, keepdims=True) + others.get("epsilon", 1e-5))
        y = ((grouped - grouped.mean(-1, keepdims=True)) / spread).reshape(data.shape)
        y = y * gamma[:, None, None] + beta[:, None, None]
        if activation:
            y = y / (1 + np.exp(-y))
        return ((np.moveaxis(y, 1, -1) if channels_last else y).astype(x.dtype),)
