"""Random nodes before and after a site, of the kinds that ONNX Runtime's optimiser merges with their neighbours.

Each takes the site, a value and that value's shape, and returns a new value. One that does not suit the shape
returns the value as it is.
"""

import numpy as np
from onnx import helper

from explorer.graph.proto.types import read_type
from tests.rules import sites


def residual(s, value, shape):
    return s("Add", value, s.input(shape))


def bias(s, value, shape):
    return s("Add", value, s.weight(shape[-1:] if isinstance(shape[-1], int) else []))


def bias_then_residual(s, value, shape):
    return residual(s, bias(s, value, shape), shape)


def summed(s, value, shape):
    return s("Sum", value, s.input(shape))


def scaled(s, value, shape):
    return s(s.pick("Mul", "Div"), value, s.constant(1.5))


def activation(s, value, shape):
    op = s.pick("Relu", "LeakyRelu", "Softsign")
    # ONNX Runtime runs the other two on doubles only up to opset 18, so not after an upgrade.
    return s("Relu" if s.dtype == np.float64 else op, value)


def cast_and_back(s, value, shape):
    wider = s("Cast", value, to=11 if s.dtype == np.float64 else s.pick(1, 11))
    return s("Cast", wider, to=helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype)))


def transposed_and_back(s, value, shape):
    order = s.random.sample(range(len(shape)), len(shape))
    return s("Transpose", s("Neg", s("Transpose", value, perm=order)), perm=np.argsort(order).tolist())


def matmul(s, value, shape):
    if not isinstance(size := shape[-1], int):
        return value
    op = s.pick("MatMul", "Gemm") if len(shape) == 2 and s.opset >= 11 else "MatMul"
    return s(op, value, s.constant(s.rng.uniform(-1, 1, (size, size))))


def convolution(s, value, shape):
    if len(shape) < 3 or not isinstance(channels := shape[1], int):
        return value
    return s("Conv", value, s.constant(s.rng.uniform(-1, 1, (channels, channels, *[1] * (len(shape) - 2)))))


def batch_normalization(s, value, shape):
    if len(shape) < 2 or not isinstance(channels := shape[1], int):
        return value
    return s("BatchNormalization", value, *(s.constant(s.rng.uniform(0.5, 2, channels)) for _ in range(4)))


def several_readers(s, value, shape):
    return s("Add", s("Add", matmul(s, value, shape), matmul(s, value, shape)), value)


KINDS = [
    residual,
    bias,
    summed,
    scaled,
    activation,
    cast_and_back,
    transposed_and_back,
    matmul,
    convolution,
    batch_normalization,
    several_readers,
]


def surround(s):
    """Puts neighbours on the site's first input and on its result, where these are floats."""
    result = read_type(sites.to_model(s, plain=True).graph.output[0].type)
    if np.dtype(s.dtype).kind != "f":
        return
    if "x0" in s.inputs and s.inputs["x0"][1] == s.dtype and s.takes_neighbours_before:
        _put_before(s)
    if result.shape and result.dtype == helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype)):
        shape = [size if isinstance(size, int) or size in tuple("ABCDEW") else 1 for size in result.shape]
        for _ in range(s.pick(1, 1, 2)):
            s.pick(*KINDS)(s, s.steps[-1].output, shape)


def _put_before(s):
    own_steps, shape = list(s.steps), s.inputs["x0"][0]
    value = s.pick(*KINDS)(s, "x0", shape)
    if s.pick(True, True, False):
        value = s.pick(residual, bias_then_residual)(s, value, shape)
    for step in own_steps:
        step.inputs = [value if name == "x0" else name for name in step.inputs]
    s.steps = s.steps[len(own_steps) :] + own_steps
