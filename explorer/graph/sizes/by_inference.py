"""The sizes that `size_rules` leaves open, from onnx's inference of one node whose inputs are known.

Its numbers count only for the operators that it sizes exactly as a runtime does. Of any other, only the rank does.
"""

from explorer.graph.constants import first_constant
from explorer.graph.element_types import dtype_of
from explorer.graph.evaluation.facts import Arguments, PartlyKnown, is_plain_node
from explorer.graph.evaluation.symbols import Integer, least_of
from explorer.graph.graph import Node
from explorer.graph.inference.one_node import Frozen, infer_node
from explorer.graph.proto.types import Array, TensorType, onnx_dtype

_LONGEST = 64  # Of a list that decides sizes.


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Inference sizes their results from the shapes of their inputs and from their attributes, or not at all.
SIZED_BY_SHAPES = _names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Bernoulli BitShift
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Compress Concat Constant Conv
    ConvInteger ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Elu
    Equal Erf Exp EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool
    Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax Identity
    InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax
    LpNormalization LpPool MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul Neg NonZero Not Or PRelu Pow
    QLinearConv QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Reciprocal Relu Round ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size
    Softmax Softplus Softsign SpaceToDepth Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Transpose Trilu Where Xor
""")
_REDUCTIONS = _names("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare
""")
# Inference also reads the numbers in some of their inputs, such as a Reshape's target.
SIZED_BY_NUMBERS = _REDUCTIONS | _names(
    "ConstantOfShape Expand Pad Range Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze Upsample"
)
# Their results are empty only if an input is, or is smaller than what they take off it.
_LEAVE_SOMETHING = (
    (SIZED_BY_SHAPES - {"Compress", "NonZero"})
    | _REDUCTIONS
    | _names("Einsum Pad Reshape Resize STFT Squeeze Unsqueeze Upsample")
)


def inferred_shape(given: Arguments, output: int) -> PartlyKnown | None:
    """None if not even the rank can be told."""
    node = given.node
    if not is_plain_node(node):
        return None
    numbers = _sizing_numbers(given)
    if (node.op in _REDUCTIONS or node.op == "Squeeze") and not _has_plain_axes(node, numbers):
        return None
    names: dict[Integer, str] = {}
    types: list[TensorType | None] = []
    for value, fact in zip(node.inputs, given.facts, strict=True):
        dims = None
        if fact and fact.shape is not None:
            dims = tuple(
                [n if isinstance(n, int) else names.setdefault(n, str(len(names))) for n in fact.shape]
            )
        types.append(TensorType(dtype_of(value), dims) if value else None)
    if not all(found.dtype for found in types if found):
        return None
    attributes = node.attribute_bytes()
    frozen = tuple([None if array is None else _frozen(array) for array in numbers])
    results = infer_node(node.op, node.scope.opset, attributes, tuple(types), frozen, len(node.outputs))
    shape = None if isinstance(results, str) else results[output].shape
    if shape is None:
        return None
    if not _is_exact(node, numbers):
        return [None for _ in shape]
    sizes = {name: size for size, name in names.items()}
    return [size if isinstance(size, int) else sizes.get(size) for size in shape]


def leaves_something(given: Arguments) -> bool:
    """Whether the node's results are not empty."""
    if given.node.op not in _LEAVE_SOMETHING:
        return False
    facts = given.facts[:1] if given.node.op in SIZED_BY_NUMBERS else given.facts
    return all(fact.shape is not None and least_of(*fact.shape) for fact in facts if fact)


def _sizing_numbers(given: Arguments) -> list[Array | None]:
    """For each input whose numbers decide the sizes of the results, those numbers if they are known."""
    node = given.node
    first = 0 if node.op in ("ConstantOfShape", "Range") else 1
    numbers: list[Array | None] = [None for _ in node.inputs]
    for position in range(first, len(numbers)) if node.op in SIZED_BY_NUMBERS else ():
        value, fact = node.inputs[position], given.facts[position]
        if fact and fact.content is not None and fact.content.dtype != object:
            numbers[position] = fact.content
        elif value and (known := first_constant(value)) and known.size <= _LONGEST:
            numbers[position] = known.array
    return numbers


def _frozen(array: Array) -> Frozen:
    return onnx_dtype(array.dtype), array.shape, array.tobytes()


def _is_exact(node: Node, numbers: list[Array | None]) -> bool:
    if node.op in ("AveragePool", "LpPool", "MaxPool"):
        return _pool_rounds_down(node)
    if node.op in ("Resize", "Upsample"):
        return _scales_by_whole_numbers(node, numbers)
    if node.op == "ConvTranspose":
        return _has_explicit_pads(node) and not node.attribute("output_shape")
    # `size_rules` has all that runtimes agree on of a Range and a Slice.
    return node.op not in ("Range", "Slice") and (node.op in SIZED_BY_SHAPES or node.op in SIZED_BY_NUMBERS)


def _pool_rounds_down(node: Node) -> bool:
    """Runtimes drop a last window that starts in the padding, and pad a dilated window in their own way."""
    ceil_mode, dilations = node.attribute("ceil_mode"), node.attribute("dilations")
    is_dilated = dilations is not None and set(dilations.ints) != {1}
    return not (ceil_mode and ceil_mode.i) and (_has_explicit_pads(node) or not is_dilated)


def _has_explicit_pads(node: Node) -> bool:
    auto_pad = node.attribute("auto_pad")
    return auto_pad is None or auto_pad.s == b"NOTSET"


def _scales_by_whole_numbers(node: Node, numbers: list[Array | None]) -> bool:
    """100 × 0.9 is 89 for inference and may be 90 for a runtime."""
    policy, mode = (
        node.attribute("keep_aspect_ratio_policy"),
        node.attribute("coordinate_transformation_mode"),
    )
    if (policy and policy.s != b"stretch") or (mode and mode.s == b"tf_crop_and_resize"):
        return False
    if scales := node.attribute("scales"):
        return all(scale.is_integer() for scale in scales.floats)
    return all((array % 1 == 0).all() for array in numbers if array is not None)


def _has_plain_axes(node: Node, numbers: list[Array | None]) -> bool:
    """An empty list of axes means "all" to some and "none" to others."""
    if axes := node.attribute("axes"):
        return len(axes.ints) > 0
    if len(node.inputs) < 2 or node.inputs[1] is None:
        return True
    return numbers[1] is not None and numbers[1].size > 0
