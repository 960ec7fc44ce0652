"""Forms of standard operators that ONNX's checker passes, but that many runtimes refuse or compute wrongly."""

from functools import lru_cache

import onnx

from explorer.graph.calls import refers_to_attributes
from explorer.graph.graph import Node
from explorer.graph.proto.types import show_dims
from explorer.matching.patterns.copies import COPYING_OPS
from explorer.rulebook.checks import Assessment

NORMS = ("LayerNormalization", "RMSNormalization")
_STASH_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16)  # Those that LayerNormalization allows.
# An Add, or what an optimiser removes from behind one where it changes nothing.
_MAY_GIVE_A_SUM = {"Add", "Sub", "Mul", "Div", "Dropout", "Expand", "Reshape", "Transpose", *COPYING_OPS}


@lru_cache(maxsize=256)
def axis_and_stash_type(attributes: tuple[bytes, ...]) -> tuple[int, int]:
    """Of a norm with these `attribute_bytes`."""
    numbers = {each.name: each.i for each in map(onnx.AttributeProto.FromString, attributes)}
    return numbers.get("axis", -1), numbers.get("stash_type", onnx.TensorProto.FLOAT)


def objection(assessment: Assessment, nodes: list[Node]) -> str:
    """Why a match's new nodes are not portable; empty if they are, or if the nodes that they replace are not."""
    for node in nodes:
        if fault := _fault(node, assessment):
            return "" if any(_fault(old, assessment) for old in assessment.site.nodes) else fault
    return ""


def _fault(node: Node, assessment: Assessment) -> str:
    if node.op == "GroupNormalization" and node.inputs[0]:
        is_empty = 0 in (assessment.site.type_of(node.inputs[0]).shape or ())
        return f"not every runtime takes {node.op} of an empty tensor" if is_empty else ""
    if node.op not in NORMS or refers_to_attributes(node):
        return ""
    axis, stash_type = axis_and_stash_type(node.attribute_bytes())
    is_layer_norm = node.op == "LayerNormalization"
    if is_layer_norm and stash_type not in _STASH_TYPES:
        return f"ONNX does not define LayerNormalization for stash_type={stash_type}"
    x, *weights = filter(None, node.inputs)
    shape = assessment.site.type_of(x).shape
    if shape is None:
        return ""
    normalised = shape[axis:]
    if 0 in normalised:
        return f"not every runtime takes {node.op} over an empty axis"
    if set(normalised) == {1}:
        return f"not every runtime takes {node.op} over a single number"
    # LayerNormalization's function body flattens the scale and the bias, so it cannot broadcast them.
    for name, weight in zip(("scale", "bias"), weights, strict=False):
        sizes = assessment.site.type_of(weight).shape
        if (
            sizes is not None
            and sizes != normalised
            and (
                len(sizes) != len(normalised)
                or any(a == 1 != b for a, b in zip(sizes, normalised, strict=True))
            )
        ):
            return (
                f"not every runtime takes {node.op} with a {name} of shape {show_dims(sizes)} "
                f"where the normalised shape is {show_dims(normalised)}"
            )
    if is_layer_norm and len(shape) == 3 and len(normalised) > 1 and x.producer:
        assessment.watched += (x.producer,)
        if x.producer.op in _MAY_GIVE_A_SUM:
            return "some runtimes merge a LayerNormalization with an Add before it, and then fail on several axes"
    return ""
