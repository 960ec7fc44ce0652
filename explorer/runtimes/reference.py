"""onnx's reference evaluator, with the operator that it lacks."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from explorer.graph.proto.types import Array


class GroupNorm(OpRun):
    """com.microsoft.GroupNorm, which is made for GPUs: neither runtime can run it on a CPU."""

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


def open_reference(path: Path) -> ReferenceEvaluator:
    return ReferenceEvaluator(onnx.inliner.inline_local_functions(onnx.load(path)), new_ops=[GroupNorm])
