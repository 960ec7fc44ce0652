"""The operators whose results onnx's inference sizes exactly as a runtime does. Any other is not trusted."""

from __future__ import annotations

from collections.abc import Callable

import onnx

from explorer.graph.constants import constant_of
from explorer.graph.graph import Node, Value


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Inference sizes their results from the shapes of their inputs and from their attributes, or not at all.
SIZED_BY_SHAPES = _names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Bernoulli BitShift
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Concat Constant Conv ConvInteger
    ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Elu Equal Erf
    Exp EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater
    GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization
    IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LpPool
    MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul Neg NonZero Not Or PRelu Pow QLinearConv QLinearMatMul
    QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Reciprocal
    Relu Round ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softmax Softplus Softsign
    SpaceToDepth Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Transpose Trilu Where Xor
""")
_REDUCTIONS = _names("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare
""")
# Inference also reads the numbers in some of their inputs, such as a Reshape's target.
SIZED_BY_NUMBERS = _REDUCTIONS | _names(
    "ConstantOfShape Expand Pad Range Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze Upsample"
)


def needs_a_closer_look(op: str) -> bool:
    """False for most operators: each of their nodes is exact, and has no sizing inputs."""
    return op in _ONLY_IF or op not in SIZED_BY_SHAPES


def is_exact(node: Node) -> bool:
    """Whether the inferred sizes of the results are right, provided that all that inference reads is."""
    if node.op in _ONLY_IF:
        has_references = any(attribute.ref_attr_name for attribute in node.proto.attribute)
        return not has_references and _ONLY_IF[node.op](node)
    return node.op in SIZED_BY_SHAPES or node.op in SIZED_BY_NUMBERS


def sizing_inputs(node: Node) -> tuple[Value | None, ...]:
    """The inputs whose numbers decide the sizes of the results."""
    if node.op in ("ConstantOfShape", "Range"):
        return node.inputs
    return node.inputs[1:] if node.op in SIZED_BY_NUMBERS else ()


def _pool_rounds_down(node: Node) -> bool:
    """Runtimes drop a last window that starts in the padding, and pad a dilated window in their own way."""
    ceil_mode, dilations = node.attribute("ceil_mode"), node.attribute("dilations")
    is_dilated = dilations is not None and set(dilations.ints) != {1}
    return not (ceil_mode and ceil_mode.i) and (_has_explicit_pads(node) or not is_dilated)


def _has_explicit_pads(node: Node) -> bool:
    auto_pad = node.attribute("auto_pad")
    return auto_pad is None or auto_pad.s == b"NOTSET"


def _transposes_plainly(node: Node) -> bool:
    return _has_explicit_pads(node) and not node.attribute("output_shape")


def _scales_by_whole_numbers(node: Node) -> bool:
    """100 × 0.9 is 89 for inference and 90 for ONNX Runtime."""
    policy, mode = (
        node.attribute("keep_aspect_ratio_policy"),
        node.attribute("coordinate_transformation_mode"),
    )
    if (policy and policy.s != b"stretch") or (mode and mode.s == b"tf_crop_and_resize"):
        return False
    if scales := node.attribute("scales"):
        return all(scale.is_integer() for scale in scales.floats)
    constants = filter(None, map(constant_of, node.inputs[1:]))
    return all((known.array % 1 == 0).all() for known in constants)


def _slices_forward(node: Node) -> bool:
    if len(node.inputs) < 5 or node.inputs[4] is None:
        return True
    steps = constant_of(node.inputs[4])
    return steps is not None and steps.array.dtype.kind == "i" and bool((steps.array > 0).all())


def _has_plain_axes(node: Node) -> bool:
    """An empty list of axes means "all" to some and "none" to others."""
    if axes := node.attribute("axes"):
        return len(axes.ints) > 0
    if len(node.inputs) < 2 or node.inputs[1] is None:
        return True
    known = constant_of(node.inputs[1])
    return known is not None and known.size > 0


def _counts_in_integers(node: Node) -> bool:
    """Inference works out the length only if all three inputs are constants, and rounds floats in its own way."""
    integers = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    return any(known is None or known.dtype in integers for known in map(constant_of, node.inputs))


_ONLY_IF: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool_rounds_down),
    **dict.fromkeys(("Resize", "Upsample"), _scales_by_whole_numbers),
    **dict.fromkeys((*_REDUCTIONS, "Squeeze"), _has_plain_axes),
    "ConvTranspose": _transposes_plainly,
    "Range": _counts_in_integers,
    "Slice": _slices_forward,
}
