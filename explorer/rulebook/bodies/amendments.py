"""Changes to ONNX's function bodies, after which they give what ONNX Runtime gives for the operator itself."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx.helper import make_node

from explorer.graph.proto.types import TensorType, numpy_dtype
from explorer.rulebook.guards import Objection
from explorer.runtimes.ort_quirks import LAST_ATTENTION_KERNEL

Types = Sequence[TensorType | None]

_T = onnx.TensorProto
_HALVES = (_T.FLOAT16, _T.BFLOAT16)
# A sum inside these bodies may overflow in 16 bits, or lose its digits, although the result fits.
_SUMMING = frozenset(
    {"Attention", "MeanVarianceNormalization", "ReduceL2", "ReduceLogSum"}
    | {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}
)
_MASK = 3  # Among Attention's inputs.


def types_inside(op: str, types: Types) -> Types:
    """Those for which the body is to be written."""
    if op not in _SUMMING:
        return types
    return [TensorType(_T.FLOAT, each.shape) if each and each.dtype in _HALVES else each for each in types]


def amend(function: onnx.FunctionProto, op: str, opset: int, types: Types) -> None:
    """`function` is ONNX's body for the `types_inside`."""
    if op in ("Attention", "RotaryEmbedding"):
        _state_the_widths(function)
    if op == "Attention" and opset <= LAST_ATTENTION_KERNEL:
        _hide_lowest_rows(function, types)
    if list(types_inside(op, types)) != list(types):
        _calculate_in_float(function, op, types)


def _state_the_widths(function: onnx.FunctionProto) -> None:
    """At rank 3, heads are split and merged by Reshapes that end in -1, for which an empty tensor has no answer."""
    makers = {name: node for node in function.node for name in node.output}
    nodes = []
    splits: list[tuple[str, str]] = []  # The heads of each input, and the width of one.
    for node in function.node:
        target = makers.get(node.input[1]) if node.op_type == "Reshape" else None
        if target and target.op_type == "Concat" and _is_minus_one(makers.get(target.input[-1])):
            x, sizes = node.input[0], target.input[:-1]
            whole, width, stated = (f"{node.output[0]} {part}" for part in ("whole", "width", "target"))
            if x in function.input:
                nodes += [
                    make_node("Shape", [x], [whole], start=-1),
                    make_node("Div", [whole, sizes[-1]], [width]),
                ]
                splits.append((sizes[-1], width))
            else:  # The result has the heads of the queries, each as wide as one of the values.
                nodes.append(make_node("Mul", [splits[0][0], splits[-1][1]], [width]))
            nodes.append(make_node("Concat", [*sizes, width], [stated], axis=0))
            node.input[1] = stated
        nodes.append(node)
    _set_nodes(function, nodes)


def _is_minus_one(node: onnx.NodeProto | None) -> bool:
    if node is None or node.op_type != "Constant" or not node.attribute[0].HasField("t"):
        return False
    return bool(onnx.numpy_helper.to_array(node.attribute[0].t).tolist() == [-1])


def _hide_lowest_rows(function: onnx.FunctionProto, types: Types) -> None:
    """ONNX gives zeros for a row of the mask that is all -inf. ONNX Runtime's kernel counts the lowest float too.

    The next float above it hides nothing, on which the rule `attention` relies. There is no kernel for other types.
    """
    q, mask = types[0], types[_MASK] if len(types) > _MASK else None
    if not (q and mask) or q.dtype not in (_T.FLOAT, _T.FLOAT16) or mask.dtype == _T.BOOL:
        return
    maxima = {node.output[0] for node in function.node if node.op_type == "ReduceMax"}
    tests = [node for node in function.node if node.op_type == "Equal" and node.input[0] in maxima]
    if len(tests) != 1:
        raise Objection("ONNX's body does not give zeros for a row that the mask hides, and runtimes do")
    dtype = numpy_dtype(q.dtype)
    least_shown = np.array(np.nextafter(np.finfo(dtype).min, dtype.type(0)), np.float32)
    tests[0].op_type, tests[0].input[1] = "Less", "least shown"
    bound = make_node("Constant", [], ["least shown"], value=onnx.numpy_helper.from_array(least_shown))
    _set_nodes(function, [bound, *function.node])


def _calculate_in_float(function: onnx.FunctionProto, op: str, types: Types) -> None:
    halves = [
        name for name, each in zip(function.input, types, strict=False) if each and each.dtype in _HALVES
    ]
    made = {name for node in function.node for name in node.output}
    results = [name for name in function.output if name in made]
    wide = {name: f"{name} in float" for name in (*halves, *results)}
    for node in function.node:
        if node.op_type != "Shape" or node.input[0] not in halves:
            node.input[:] = [wide.get(name, name) for name in node.input]
        node.output[:] = [wide.get(name, name) for name in node.output]
        if node.op_type == "Cast" and node.attribute[0].i in _HALVES:  # For Attention's softmax_precision.
            node.attribute[0].i = _T.FLOAT
    before = [make_node("Cast", [name], [wide[name]], to=_T.FLOAT) for name in halves]
    # A result has the type of the first input, but Attention's cache of values has that of the values.
    like = {function.output[2]: function.input[2]} if op == "Attention" else {}
    after = [
        make_node("CastLike", [wide[name], like.get(name, function.input[0])], [name]) for name in results
    ]
    _set_nodes(function, [*before, *function.node, *after])


def _set_nodes(function: onnx.FunctionProto, nodes: list[onnx.NodeProto]) -> None:
    del function.node[:]
    function.node.extend(nodes)
