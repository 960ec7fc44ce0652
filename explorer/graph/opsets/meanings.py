"""The versions of operators that changed more than their schemas show.

Each step makes a node of that version mean the same in the one before, or raises `NoOlderSpelling`. A version without a
step only added types, inputs, or attributes whose defaults keep the old behaviour.
"""

from collections.abc import Callable

import numpy as np
import onnx

from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.opsets.descent import Descent
from explorer.graph.proto.types import is_float, numpy_dtype

StepDown = Callable[[Descent], None]

READ_UP_TO = 29  # The opset up to which each version's definition was compared with the one before.
_T = onnx.TensorProto


def step_for(op: str, version: int) -> StepDown | None:
    return _unknown if version > READ_UP_TO else _STEPS.get((op, version))


def _unknown(node: Descent) -> None:
    raise node.refusal("is defined otherwise")


def _without(name: str, *new_values: str) -> StepDown:
    def step(node: Descent) -> None:
        if (value := node.get(name)) in new_values:
            raise node.lacks(f"{name} {value}")

    return step


# Shapes and axes


def _reshape(node: Descent) -> None:
    target = node.array(1)
    if target is not None and target.all():
        node.drop("allowzero")


def _reduction(node: Descent) -> None:
    axes = node.array(1)
    if node.has_input(1) and (axes is None or axes.size):
        node.drop("noop_with_empty_axes")
    else:
        node.drop_inputs_from(1)


def _softmax(node: Descent) -> None:
    """Before opset 13 it spans all axes from `axis` on, and that defaults to 1."""
    axis = node.get("axis", -1)
    if axis != -1 and node.rank(0) != axis + 1:
        raise node.refusal("spans all axes from its axis on")
    node.set("axis", axis)


def _gemm(node: Descent) -> None:
    if node.rank(0) != 2:
        raise node.refusal("takes only matrices")


# Images


def _pool_without_dilations(node: Descent) -> None:
    if set(node.get("dilations", ())) <= {1}:
        node.drop("dilations")


def _average_pool(node: Descent) -> None:
    """Runtimes divide a window that reaches past the padding by other counts before and since opset 19."""
    _pool_without_dilations(node)
    if node.get("ceil_mode") and node.get("count_include_pad"):
        raise node.refusal("may count the padding of ceil_mode otherwise")


def _pool_with_ceil_mode(node: Descent) -> None:
    """Since opset 22, a window that would start in the padding at the end is left out."""
    if not node.get("ceil_mode") or node.get("auto_pad", "NOTSET").startswith("SAME"):
        return
    kernel = node.get("kernel_shape")
    rank = len(kernel)
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    pads, shape = node.get("pads", [0] * 2 * rank), node.shape(0)
    for axis, stride in enumerate(strides):
        window, before, after = (kernel[axis] - 1) * dilations[axis] + 1, pads[axis], pads[rank + axis]
        if after + stride <= window:
            continue
        size = shape[2 + axis] if shape and len(shape) == 2 + rank else None
        if (
            not isinstance(size, int)
            or -((window - size - before - after) // stride) * stride >= size + before
        ):
            raise node.refusal("keeps a last window that starts in the padding")


def _resize(node: Descent) -> None:
    """Before opset 13, an empty tensor stands for a roi or scales that are not given."""
    for position in (1, 2):
        if not node.has_input(position):
            node.give(position, np.zeros(0, np.float32))


def _resize_of_some_axes(node: Descent) -> None:
    """`axes` alone has a way out, so whatever else is in the way is named first."""
    if node.get("antialias"):
        raise node.lacks("antialias")
    _without("keep_aspect_ratio_policy", "not_larger", "not_smaller")(node)
    if "axes" in node.attributes and node.has_input(1):
        raise node.lacks("roi for only some axes")


def _roi_align(node: Descent) -> None:
    """The default of this attribute is not the old behaviour."""
    if node.get("coordinate_transformation_mode") != "output_half_pixel":
        raise node.lacks("coordinate_transformation_mode half_pixel")
    node.drop("coordinate_transformation_mode")


def _grid_sample(node: Descent) -> None:
    if 4 not in (node.rank(0), node.rank(1)):
        raise node.refusal("takes only images of two dimensions")
    if (mode := node.get("mode")) in ("linear", "cubic"):
        node.set("mode", f"bi{mode}")


# Types


def _constant(node: Descent) -> None:
    if node.attributes.keys() & {"value", "sparse_value"}:
        return
    known = constant_of(node.node.outputs[0])
    if known is None:
        raise node.refusal("holds only a tensor")
    for name in list(node.attributes):
        node.drop(name)
    array = known.array
    node.set(
        "value", onnx.numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array)
    )


def _no_saturate(node: Descent) -> None:
    """It bears only on 8-bit floats, which the older version does not take."""
    node.drop("saturate")


def _cast_of_infinity(node: Descent) -> None:
    node.drop("round_mode")  # It bears only on a type that the older version does not take.
    dtype = dtype_of(node.node.outputs[0])
    if node.get("saturate", 1) and dtype in (_T.UNDEFINED, _T.FLOAT8E4M3FNUZ, _T.FLOAT8E5M2FNUZ):
        raise node.refusal("may turn an infinity into NaN")


def _per_tensor(node: Descent) -> None:
    if node.shape(1) not in ((), (1,)):
        raise node.refusal("takes only one scale for the whole tensor")
    node.drop("axis")


def _quantize_to(node: Descent) -> None:
    if node.has_input(2) or node.get("output_dtype") == _T.UINT8:
        node.drop("output_dtype")


def _mod(node: Descent) -> None:
    dtype = dtype_of(node.node.outputs[0])
    if not node.get("fmod") and (not dtype or is_float(numpy_dtype(dtype))):
        raise node.refusal("takes only integers unless fmod is 1")


def _bit_shift(node: Descent) -> None:
    amounts = node.array(1)
    if amounts is None or (amounts >= 8 * amounts.itemsize).any():
        raise node.refusal("does not define a shift by the whole width or more")


# Training


def _dropout(node: Descent) -> None:
    training = node.array(2)
    if node.has_input(2) and (training is None or training.any()):
        raise node.lacks("training_mode")
    if any(value.name or value.made_type for value in node.node.outputs[1:]):
        raise node.refusal("gives another mask")
    node.drop_inputs_from(1)
    node.drop("seed")


def _batch_normalization(node: Descent) -> None:
    """Before opset 14, further outputs make it train."""
    if len(node.node.outputs) > 1:
        raise node.refusal("has other outputs")


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_STEPS: dict[tuple[str, int], StepDown] = {
    ("Attention", 24): _unknown,
    ("Attention", 25): _unknown,
    ("AveragePool", 19): _average_pool,
    ("AveragePool", 22): _pool_with_ceil_mode,
    ("BatchNormalization", 14): _batch_normalization,
    ("BitShift", 28): _bit_shift,
    ("Cast", 19): _no_saturate,
    ("Cast", 24): _cast_of_infinity,
    ("CastLike", 19): _no_saturate,
    ("CastLike", 24): _cast_of_infinity,
    ("CausalConvWithState", 29): _unknown,
    ("Constant", 12): _constant,
    ("DFT", 20): _unknown,
    ("DequantizeLinear", 13): _per_tensor,
    ("Dropout", 12): _dropout,
    ("Gemm", 29): _gemm,
    ("GridSample", 20): _grid_sample,
    ("HammingWindow", 29): _unknown,
    ("Hardmax", 13): _softmax,
    ("LinearAttention", 29): _unknown,
    ("LogSoftmax", 13): _softmax,
    ("LpPool", 18): _pool_without_dilations,
    ("MaxPool", 22): _pool_with_ceil_mode,
    ("MeanVarianceNormalization", 29): _unknown,
    ("Mod", 28): _mod,
    ("Pad", 19): _without("mode", "wrap"),
    ("QuantizeLinear", 13): _per_tensor,
    ("QuantizeLinear", 19): _no_saturate,
    ("QuantizeLinear", 21): _quantize_to,
    **{(f"Reduce{name}", 18): _reduction for name in _REDUCTIONS},
    ("ReduceSum", 13): _reduction,
    ("Reshape", 14): _reshape,
    ("Resize", 13): _resize,
    ("Resize", 18): _resize_of_some_axes,
    ("Resize", 19): _without("coordinate_transformation_mode", "half_pixel_symmetric"),
    ("RoiAlign", 16): _roi_align,
    ("ScatterElements", 18): _without("reduction", "max", "min"),
    ("ScatterElements", 29): _without("reduction", "mean"),
    ("ScatterND", 18): _without("reduction", "max", "min"),
    ("ScatterND", 29): _without("reduction", "mean"),
    ("Softmax", 13): _softmax,
}
