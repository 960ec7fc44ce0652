"""Telling onnx's inference what the contrib operators give. Without it, no type behind the first is known.

They are those of the domain com.microsoft, and two unofficial norms. Whether one runs is for a `Runtime` to say.
"""

from functools import cache

import onnx

from explorer.graph.inference.inferred import OPAQUE
from explorer.graph.proto import protos

DOMAIN = "com.microsoft"
# Their first output has the type and the shape of their first input. So has the fourth, where there is one.
_LIKE_THE_INPUT = frozenset({
    "Gelu", "BiasGelu", "FastGelu", "QuickGelu", "GroupNorm", "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
})  # fmt: skip
# Models hold these in the default domain, where the standard has none or came later. The second takes its scale's type.
_NORMS = {"LayerNormalization": "y = Identity(a)", "SimplifiedLayerNormalization": "y = CastLike(a, b)"}
_FIRST_STANDARD_LAYER_NORM = 17
# How FusedMatMul turns an operand, by whether it is transposed and whether its rows come before the batch.
_TURNS = {(True, False): "...ij->...ji", (False, True): "i...j->...ij", (True, True): "i...j->...ji"}


def keeps_shape(node: onnx.NodeProto, opset: int, output: int) -> bool:
    """Whether this is one of them, and the output has the shape of its first input."""
    if node.domain == DOMAIN:
        return node.op_type in _LIKE_THE_INPUT and output in (0, 3)
    return _is_a_norm(node, opset) and output == 0


def explain_contrib_operators(model: onnx.ModelProto) -> None:
    """For a copy that serves only inference: each such node gets a function that gives the same types, not numbers."""
    known, opset = protos.functions(model), protos.opsets(model).get("", 0)
    told = set[protos.FunctionKey]()
    for node in protos.nodes(model.graph, *model.functions):
        if protos.callee(node) in known or not node.output or any(a.ref_attr_name for a in node.attribute):
            continue
        if node.domain == DOMAIN and node.op_type in ("FusedConv", "FusedGemm"):
            node.domain, node.op_type = "", node.op_type.removeprefix("Fused")
            del node.input[3:]
            protos.remove(node.attribute, lambda attribute: attribute.name.startswith("activation"))
        elif body := _body(node, opset):
            node.overload = body
            if protos.callee(node) not in told:
                told.add(protos.callee(node))
                model.functions.append(_function(*protos.callee(node)))


def _is_a_norm(node: onnx.NodeProto, opset: int) -> bool:
    is_standard = node.op_type == "LayerNormalization" and opset >= _FIRST_STANDARD_LAYER_NORM
    return node.domain in ("", OPAQUE) and node.op_type in _NORMS and not is_standard


def _body(node: onnx.NodeProto, opset: int) -> str:
    if node.domain != DOMAIN:
        return _NORMS[node.op_type] if _is_a_norm(node, opset) else ""
    if node.op_type in _LIKE_THE_INPUT:
        # Inference gives up on the whole model if a function makes an output that its call lacks.
        return "y = Identity(a)" + "  total = Identity(a)" * (len(node.output) > 3)
    if node.op_type != "FusedMatMul":
        return ""
    is_set = {attribute.name for attribute in node.attribute if attribute.i}
    lines = []
    for operand in "AB":
        turn = _TURNS.get((f"trans{operand}" in is_set, f"transBatch{operand}" in is_set))
        step = f'Einsum<equation = "{turn}">' if turn else "Identity"
        lines.append(f"{operand} = {step}({operand.lower()})")
    return "  ".join([*lines, "y = MatMul(A, B)"])


@cache
def _function(domain: str, op_type: str, body: str) -> onnx.FunctionProto:
    function = onnx.parser.parse_function(f"""
        <domain: "{domain}", opset_import: ["" : 18]>
        {op_type} (a, b, c, d, e) => (y, mean, deviation, total) {{ {body} }}
    """)
    function.overload = body
    return function
