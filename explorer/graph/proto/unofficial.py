"""Operators that models hold in ONNX's own domain, although the standard lacks them there, or had them only later.

This says only that they are no typing errors, and that they mean the same at every opset. Whether one runs is for a
`Runtime` to say.
"""

from explorer.graph.proto import protos

OPERATORS = frozenset({
    "LayerNormalization", "SimplifiedLayerNormalization", "ThresholdedRelu", "MemcpyFromHost", "MemcpyToHost",
    "DisentangledAttention_TRT", "EfficientNMS_TRT", "MultilevelCropAndResize_TRT", "PyramidROIAlign_TRT",
})  # fmt: skip


def is_unofficial(op: str) -> bool:
    """Whether it is one of them that no version of the standard has."""
    return op in OPERATORS and not protos.schemas(op)
