"""Moving values by about a rounding step, to measure what rounding alone does to a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from explorer.evidence.reading.flow import Flow
from explorer.evidence.tolerance import rounding_step
from explorer.graph.proto.types import Array, TensorType, numpy_dtype

_STEPS = 2  # Units in the last place, at most.
_MASK_FILL = 1e4  # Attention masks add this much or more, with a minus sign.
_LARGEST_COUNT = 2**16
ROUNDING_OPERATORS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Sum", "Mean", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Sin", "Cos"}
    | {"Sigmoid", "Tanh", "Erf", "Softplus", "Softmax", "MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"}
    | {"ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL2", "CumSum", "BatchNormalization"}
    | {"LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"}
    | {"Gelu", "HardSigmoid", "Attention", "RotaryEmbedding", "GlobalAveragePool"}
)


def add_factors(
    model: onnx.ModelProto, flow: Flow, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Array]:
    """Multiply these values of the main graph, where they are floats, by new inputs of these shapes.

    Returns ones for those inputs.
    """
    graph, nodes, factors = model.graph, [], {}
    for node in graph.node:
        nodes.append(node)
        name = node.output[0]
        if name in shapes and (dtype := flow.type_of(name).dtype) and rounding_step(numpy_dtype(dtype)):
            node.output[0], factor = f"{name} (unmoved)", f"{name} (factor)"
            nodes.append(onnx.helper.make_node("Mul", [node.output[0], factor], [name]))
            graph.input.append(
                onnx.helper.make_value_info(factor, TensorType(dtype, shapes[name]).to_proto())
            )
            factors[factor] = np.ones(shapes[name], numpy_dtype(dtype))
    del graph.node[:]
    graph.node.extend(nodes)
    return factors


def nudged(
    feed: Mapping[str, Any],
    factors: Mapping[str, Array],
    draw: int,
    gain: float = 1,
    *,
    spares_counts: bool = True,
) -> dict[str, Any]:
    """The feed with its floats moved, and with the factors. Each odd draw goes the other way from the one before."""
    rng, gain = np.random.default_rng(draw // 2), gain * (-1) ** draw
    moved = dict(feed)
    for name, array in feed.items():
        if isinstance(array, np.ndarray) and rounding_step(array.dtype):
            steps = gain * rng.uniform(-1, 1, array.shape)
            moved[name] = np.where(spares_counts and _stays(array), array, _moved(array, steps))
    for name, ones in factors.items():
        moved[name] = _moved(ones, np.asarray(gain * rng.uniform(0.25, 1)))
    return moved


def _moved(array: Array, steps: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(array * (1 + _STEPS * rounding_step(array.dtype) * steps)).astype(array.dtype)


def _stays(array: Array) -> Any:
    """No rounding made a count or a mask's fill, and one step of a fill outweighs the data beside it."""
    values = array.astype(float)
    is_count = (values == np.rint(values)) & (np.abs(values) < _LARGEST_COUNT)
    return is_count | (values <= -_MASK_FILL)
