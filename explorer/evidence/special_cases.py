"""The operators that need treatment of their own when two models are compared."""

import re
from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from explorer.graph.types import Array

# ONNX Runtime's refusal names the operator with or without its domain.
_GPU_ONLY = re.compile(r"com\.microsoft\.GroupNorm\b|implementation for GroupNorm\(")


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


REFERENCE_OPERATORS: list[type[OpRun]] = [GroupNorm]  # Added to those of onnx's reference.


def is_about_a_gpu_operator(refusal: str) -> bool:
    """Such a refusal by ONNX Runtime is no fault of the rewrite, and onnx's reference runs the model instead."""
    return _GPU_ONLY.search(refusal) is not None


def note_on_skipping_nan(before: onnx.ModelProto, after: onnx.ModelProto) -> str:
    """Why NaN and infinity are no fair inputs for this rewrite. Empty if they are.

    Exporters guard a softmax against rows that are masked whole. That also hides a NaN, which is not its aim.
    """
    old, new = ({node.op_type for node in model.graph.node} for model in (before, after))
    if {"Softmax", "IsNaN"} <= old and "Attention" in new:
        return "No NaN or infinity was tried: the original's guard hides a NaN, and Attention passes it on."
    return ""
