"""The operators that need treatment of their own when two models are compared."""

import re

import onnx

# ONNX Runtime's refusal names the operator with or without its domain.
_GPU_ONLY = re.compile(r"com\.microsoft\.GroupNorm\b|implementation for GroupNorm\(")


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
