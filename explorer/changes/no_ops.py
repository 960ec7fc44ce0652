"""Nodes that only pass a value on. Their removal should read as that, and not as a change of the next node."""

from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value

_ALWAYS = frozenset({"Identity", "Dropout"})
_IF_ALONE = frozenset({"Concat", "Sum", "Max", "Min", "Mean"})
_IF_SAME_SHAPE = frozenset({"Reshape", "Expand", "Flatten", "Tile", "Slice", "Pad", "Transpose"})
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
_NEAR = 1e-4  # Some optimisers take a small epsilon for zero.


def passed_on_by(node: Node) -> Value | None:
    """The input that this node may simply pass on. If it does not, the evidence on its removal will tell."""
    source, result = node.inputs[0] if node.inputs else None, node.outputs[0]
    if source is None:
        return None
    if node.op in _ALWAYS or (node.op in _IF_ALONE and len(node.inputs) == 1):
        return source
    if node.op in ("Cast", "CastLike"):
        return source if dtype_of(source) == dtype_of(result) != 0 else None
    if node.op in _IF_SAME_SHAPE:
        return source if source.type().shape is not None and source.type() == result.type() else None
    if node.op in _NEUTRAL and len(node.inputs) == 2:
        if _is_only(node.inputs[1], _NEUTRAL[node.op]):
            return source
        if node.op in ("Add", "Mul") and _is_only(source, _NEUTRAL[node.op]):
            return node.inputs[1]
    return None


def _is_only(value: Value | None, number: int) -> bool:
    known = constant_of(value)
    return known is not None and known.size == 1 and abs(float(known.array.item()) - number) < _NEAR
