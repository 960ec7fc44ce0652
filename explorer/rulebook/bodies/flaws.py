"""Where ONNX's function body of an operator does not give what runtimes give for the operator itself."""

from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node
from explorer.graph.proto import protos
from explorer.graph.proto.types import numpy_dtype

# These bodies lose digits, overflow or give NaN on inputs that runtimes get right. Each has the last such opset.
_UNSTABLE_UNTIL = {
    **dict.fromkeys(["Elu", "LogSoftmax", "ReduceLogSumExp", "Selu", "Softplus"], protos.NEWEST_OPSET),
    **dict.fromkeys(["GroupNormalization", "LayerNormalization"], protos.NEWEST_OPSET),
    "MeanVarianceNormalization": 28,
}


def flaw_of_the_body(node: Node) -> str:
    """Empty if none is known for this node."""
    if node.scope.opset <= _UNSTABLE_UNTIL.get(node.op, 0):
        return f"ONNX's body of {node.op} is not numerically stable"
    if not node.is_standard:
        return ""
    for attribute in node.proto.attribute:
        name = attribute.name
        if (node.op, name) in (("Attention", "scale"), ("Celu", "alpha")) and attribute.f <= 0:
            return f"ONNX's body holds only for a positive {name}"
        if name == "softcap" and attribute.f < 0:
            return "ONNX's body applies a negative softcap, and runtimes do not"
        if name in ("interleaved", "is_causal") and attribute.i not in (0, 1):
            return f"runtimes differ on {name} = {attribute.i}"
    if node.op == "RotaryEmbedding" and _rotated_width(node) % 2:
        return "ONNX's body holds only for an even number of rotated elements"
    if node.op == "Clip" and len(list(filter(None, node.inputs))) < 3 and not _gives_integers(node):
        return "where a bound is left out, ONNX's body lets an infinity pass, and runtimes do not"
    if node.op in ("ReduceL1", "ReduceL2", "ReduceSumSquare") and _gives_integers(node):
        return "ONNX's body overflows on integers that runtimes get right"
    return ""


def _rotated_width(node: Node) -> int:
    """0 if it is not known."""
    if (given := node.attribute("rotary_embedding_dim")) and given.i:
        return given.i
    shape = (node.inputs[0].type().shape if node.inputs[0] else None) or ("unknown",)
    heads = node.attribute("num_heads") if len(shape) == 3 else None
    return shape[-1] // (heads.i or 1 if heads else 1) if isinstance(shape[-1], int) else 0


def _gives_integers(node: Node) -> bool:
    dtype = dtype_of(node.outputs[0])
    return bool(dtype) and numpy_dtype(dtype).kind in "iu"
