"""Small models to convert to float16, and ways to look at the result."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16

from explorer.graph.proto import protos
from explorer.graph.proto.sorting import in_running_order
from tests.helpers import model

WIDTH = 40
FEED = {"x": np.random.default_rng(1).normal(0, 1, (3, WIDTH)).astype(np.float32)}
ENDS = f"float[N,{WIDTH}] x", f"float[N,{WIDTH}] y"
BRANCHES = """
    h = MatMul(x, w0)
    total = ReduceSum<keepdims = 0>(h)
    is_high = Greater(total, zero)
    chosen = If(is_high) <
        then_branch = then () => (float[N,40] a) { p = MatMul(h, w1) a = Relu(p) },
        else_branch = otherwise () => (float[N,40] b) { q = MatMul(h, w1) r = Tanh(q) b = MatMul(r, w0) }
    >
    y = Add(chosen, h)
"""
LOOP = """
    h = MatMul(x, w0)
    last = Loop(turns, yes, h) <body = turn (int64 i, bool go, float[N,40] state) => (bool on, float[N,40] next) {
        on = Identity(go)
        p = MatMul(state, w1)
        t = Tanh(p)
        next = Add(t, h)
    }>
    y = Neg(last)
"""
SEQUENCE = """
    h = MatMul(x, w0)
    parts = SequenceConstruct(h, x)
    first = SequenceAt(parts, index)
    y = MatMul(first, w1)
"""
SHARED = """
    turned = Transpose(w0)
    h = MatMul(x, w0)
    same = Cast<to = 1>(h)
    left, right = Split<axis = 1, num_outputs = 2>(same)
    swapped = Concat<axis = 1>(right, left)
    most = Max(swapped, h)
    back = MatMul(most, turned)
    other = MatMul(most, w1)
    sum = Add(back, other)
    y = Cast<to = 1>(sum)
"""


def around(body):
    """One of the four above."""
    return with_weights(
        model(body, *ENDS, "int64 turns = {3}, bool yes = {1}, int64 index = {0}"), w0=1, w1=1
    )


def with_weights(proto, **scales):
    rng = np.random.default_rng(0)
    for name, scale in scales.items():
        weight = rng.normal(0, scale / WIDTH**0.5, (WIDTH, WIDTH)).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return proto


def blocks(*gains):
    """Each multiplies by a weight of its gain, and normalises. From a gain of 200 the squares overflow float16."""
    names = ["x", *(f"v{i}" for i in range(1, len(gains))), "y"]
    body = "".join(
        f"""
        product{i} = MatMul({names[i]}, w{i})
        biased{i} = Add(product{i}, three)
        square{i} = Pow(biased{i}, two)
        mean{i} = ReduceMean(square{i}, last)
        padded{i} = Add(mean{i}, eps)
        root{i} = Sqrt(padded{i})
        normed{i} = Div(biased{i}, root{i})
        sizes{i} = Shape(normed{i})
        gate{i} = Sigmoid(normed{i})
        gated{i} = Mul(normed{i}, gate{i})
        {names[i + 1]} = Reshape(gated{i}, sizes{i})
        """
        for i in range(len(gains))
    )
    proto = model(body, *ENDS, "int64[1] last = {-1}")
    for node in proto.graph.node:
        node.name = f"{node.output[0]}_node"
    return with_weights(proto, **{f"w{i}": gain for i, gain in enumerate(gains)})


def by_onnxruntime(proto, **options):
    return in_running_order(
        convert_float_to_float16(protos.copy(proto), **{"keep_io_types": True, **options})
    )


def in_reference(proto, feed=FEED):
    """onnx's reference computes float16 as float16."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, feed)[0]


def snr(before, after, feed=FEED):
    want, got = (in_reference(proto, feed).astype(float) for proto in (before, after))
    with np.errstate(all="ignore"):
        return 20 * np.log10(np.linalg.norm(want) / np.linalg.norm(want - got))


def casts(proto):
    """Of each Cast, what it reads and the type that it makes."""
    nodes = [node for node in protos.nodes(proto.graph) if node.op_type == "Cast"]
    return [(node.input[0], onnx.helper.tensor_dtype_to_np_dtype(node.attribute[0].i).name) for node in nodes]
