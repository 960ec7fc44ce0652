"""What each operator takes: shapes that fit together, and settings that make sense.

An operator that is not listed gets operands that broadcast, and settings that are guessed from their names.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx

from explorer.graph.proto import protos
from explorer.graph.proto.types import onnx_dtype
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.blanks import DTYPES, Blanks
from explorer.rulebook.specimens.specimen import Invalid, attribute_kinds, input_names, position_of

Chooser = Callable[[Blanks], None]
LARGEST = 2**63 - 1
_A = onnx.AttributeProto
_CHOOSERS: dict[str, Chooser] = {}
_WORDS = {
    "auto_pad": ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    "direction": ["LEFT", "RIGHT"],
    "reduction": ["none", "add", "mul", "max", "min"],
    "approximate": ["none", "tanh"],
}


def choose(at: Blanks) -> None:
    """Fill all blanks of a step. Raises `Invalid` if its other arguments leave no way."""
    try:
        _CHOOSERS.get(at.step.op, _broadcasting)(at)
    except (
        IndexError,
        ValueError,
        TypeError,
        ZeroDivisionError,
    ):  # Such as for an axis that is out of range.
        raise Invalid(f"the arguments of {at.step.op} do not fit together") from None
    rank = len(at.known_shape(at.first) or ())
    for key in filter(at.is_blank, at.step.arguments):
        if position_of(at.step.op, at.opset, key) is None or key in ("axes", "axis"):
            at.setting(key, _guess(at, key, rank))
        else:
            at.tensor(key, ())


def _guess(at: Blanks, key: str, rank: int) -> Any:
    random, kind = at.random, attribute_kinds(at.step.op, at.opset).get(key)
    if key in ("axis", "start", "end"):
        return at.axis(rank)
    if key == "axes":
        return at.axes(rank)
    if key in ("to", "dtype"):
        return onnx_dtype(random.choice([at.habits.dtype, DTYPES[0], *DTYPES[:-1]]))
    if key == "epsilon":
        return random.choice([1e-5, 1e-3, 0.25, 1.0])
    if key == "num_outputs":
        return len(at.step.outputs)
    if key == "p":
        return random.choice([1, 2])
    if kind == _A.FLOAT:
        hints = at.habits.hints
        return float(random.choice(hints if hints and random.random() < 0.5 else (*arrays.SPECIAL, 0.25)))
    if kind == _A.STRING:
        return random.choice(_WORDS.get(key) or _quoted_words(at.step.op, at.opset, key))
    if kind == _A.TENSOR:
        return arrays.numbers(random, (1,), random.choice([at.habits.dtype, *DTYPES]))
    if kind in (_A.INTS, _A.FLOATS):
        return [random.randint(1, 2) for _ in range(rank)]
    return random.randrange(2)


@cache
def _quoted_words(op: str, opset: int, key: str) -> list[str]:
    """A schema lists the choices only in its prose."""
    schema = protos.schema(op, opset)
    assert schema
    formal = schema.attributes[key]
    return [formal.default_value.s.decode(), *re.findall(r"""["'`](\w+)["'`]""", formal.description)]


def _for(*ops: str) -> Callable[[Chooser], Chooser]:
    def register(chooser: Chooser) -> Chooser:
        _CHOOSERS.update(dict.fromkeys(ops, chooser))
        return chooser

    return register


def _inputs(at: Blanks) -> list[str]:
    return [key for key in at.step.arguments if position_of(at.step.op, at.opset, key) is not None]


def _broadcasting(at: Blanks) -> None:
    keys = [key for key in _inputs(at) if key not in ("axes", "axis")]
    known = [shape for key in keys if (shape := at.known_shape(key)) is not None]
    shape = max(known, key=len) if known else at.data()
    for key in keys:
        is_scalar = at.random.random() < at.habits.scalars
        at.tensor(key, () if is_scalar else arrays.broadcasting_with(at.random, shape))


@_for("Clip", "CastLike")
def _with_scalars(at: Blanks) -> None:
    at.data()


@_for("Range")
def _range(at: Blanks) -> None:
    if any(at.tensor(key, ()) for key in _inputs(at)):
        raise Invalid("Range takes scalars")


@_for("Dropout")
def _dropout(at: Blanks) -> None:
    at.data()
    at.setting("ratio", at.random.choice([0.0, 0.5]))
    at.setting("training_mode", at.random.random() < 0.3)


@_for("MatMul", "MatMulInteger")
def _matmul(at: Blanks) -> None:
    if (b := at.known_shape("B")) is not None:
        at.tensor("A", (*at.sizes(max(at.habits.rank - 1, 0)), b[-2:][0]))
    a = at.data(1)
    batch = at.random.choice([(), (), a[:-2], arrays.broadcasting_with(at.random, a[:-2]), at.sizes(1)])
    at.tensor("B", (a[-1],) if at.random.random() < 0.15 else (*batch, a[-1], at.size()))


@_for("Gemm")
def _gemm(at: Blanks) -> None:
    rows, inner = at.data(2, 2)[:: -1 if at.setting("transA", at.random.randrange(2), 0) else 1]
    order = -1 if at.setting("transB", at.random.randrange(2), 0) else 1
    columns = at.tensor("B", (inner, at.size())[::order])[::order][1]
    at.tensor("C", at.random.choice([(columns,), (columns,), (rows, columns), (rows, 1), (1, columns), ()]))


def _window(at: Blanks, image: arrays.ArrayShape, kernel: arrays.ArrayShape) -> None:
    random = at.random
    at.setting("kernel_shape", list(kernel))
    at.setting("strides", [random.choice([1, 1, 2]) for _ in image])
    fits = [size > 2 * (width - 1) for size, width in zip(image, kernel, strict=True)]
    at.setting("dilations", [random.choice([1, 2]) if is_roomy else 1 for is_roomy in fits])
    at.setting("pads", [random.randrange(min(width, 2) + (at.step.op == "Conv")) for width in kernel * 2])
    if at.has("pads") and at.setting("auto_pad", "NOTSET", "NOTSET") != "NOTSET":
        raise Invalid("pads and auto_pad exclude each other")


@_for("Conv", "ConvInteger", "QLinearConv", "ConvTranspose")
def _conv(at: Blanks) -> None:
    random = at.random
    _, channels, *image = at.data(3, 5)
    groups = at.setting("group", random.choice([n for n in (1, 2, channels) if channels % n == 0]), 1)
    kernel = tuple(random.randint(1, max(min(size, 3), 1)) for size in image)
    if at.has("kernel_shape") and not at.is_blank("kernel_shape"):
        kernel = tuple(at.setting("kernel_shape", []))
    each = random.choice([at.size(), channels // groups])
    key = "W" if at.has("W") else "w"
    if at.step.op == "ConvTranspose":
        weight = at.tensor(key, (channels, each, *kernel))
        at.setting("output_padding", [random.choice([0, 0, 1]) for _ in image])
        at.setting("output_shape", [size + width - 1 for size, width in zip(image, kernel, strict=True)])
    else:
        weight = at.tensor(key, (each * groups, channels // groups, *kernel))
    at.tensor("B", (weight[1] * groups if at.step.op == "ConvTranspose" else weight[0],))
    for scale in ("x_scale", "w_scale", "y_scale"):
        at.setting(scale, np.float32(random.choice([0.5, 1.0])))
    _window(at, tuple(image), weight[2:])


@_for("MaxPool", "AveragePool", "LpPool")
def _pool(at: Blanks) -> None:
    image = at.data(3, 5)[2:]
    kernel = at.setting("kernel_shape", [at.random.randint(1, max(min(size, 3), 1)) for size in image])
    _window(at, image, tuple(kernel))


@_for("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(at: Blanks) -> None:
    at.data(3)


@_for("DepthToSpace", "SpaceToDepth")
def _blocks(at: Blanks) -> None:
    at.tensor(at.first, (at.size(), 4 * at.random.randint(1, 2), 2 * at.size(), 2))
    at.setting("blocksize", 2)
    at.setting("mode", at.random.choice(["DCR", "CRD"]))


@_for("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def _channel_norm(at: Blanks) -> None:
    channels = at.data(2 if at.step.op == "BatchNormalization" else 3)[1]
    at.setting("num_groups", arrays.factors(at.random, channels, 2)[0])
    at.setting("training_mode", int(len(at.step.outputs) > 1))
    for key in input_names(at.step.op, at.opset)[1:]:
        at.tensor(key, (channels,), is_positive=key == "input_var")


@_for("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_norm(at: Blanks) -> None:
    shape = at.data(1)
    normalised = shape[at.setting("axis", at.axis(len(shape)), -1) :]
    at.setting("stash_type", 1)
    for key in _inputs(at):
        at.tensor(key, at.random.choice([normalised, normalised, arrays.broadcasting_with(at.random, shape)]))


@_for("Transpose")
def _transpose(at: Blanks) -> None:
    if at.has("perm") and not at.is_blank("perm"):
        at.tensor(at.first, at.sizes(len(at.setting("perm", []))))
    rank = len(at.data(1))
    at.setting("perm", at.random.sample(range(rank), rank))


@_for("Reshape")
def _reshape(at: Blanks) -> None:
    random, shape = at.random, at.data()
    cut = random.randint(0, len(shape))
    kept, rest = list(shape[:cut]), math.prod(shape[cut:])
    target = random.choice(
        [
            list(shape),
            [*kept, *arrays.factors(random, rest, random.randint(1, 2))],
            [math.prod(kept), *shape[cut:]],
            [*shape[: max(cut - 1, 0)], math.prod(shape[max(cut - 1, 0) : cut + 1]), *shape[cut + 1 :]],
            arrays.factors(random, math.prod(shape), random.randint(1, 4)),
        ]
    )
    if not at.setting("allowzero", random.randrange(2), 0):
        same = [axis for axis, (old, new) in enumerate(zip(shape, target, strict=False)) if old == new]
        target = [0 if axis in same and random.random() < 0.3 else size for axis, size in enumerate(target)]
    if target and random.random() < 0.4:
        target[random.randrange(len(target))] = -1
    at.setting("shape", target)


@_for("Expand")
def _expand(at: Blanks) -> None:
    shape = at.tensor(at.first, tuple(at.random.choice([1, size]) for size in at.sizes(at.habits.rank)))
    grown = [at.size() if size == 1 else size for size in shape]
    others = list(arrays.broadcasting_with(at.random, shape))
    at.setting(
        "shape", at.random.choice([list(shape), grown, grown, [at.size(), *grown], [1, *shape], others])
    )


@_for("ConstantOfShape")
def _fill(at: Blanks) -> None:
    at.setting(at.first, list(at.sizes(at.habits.rank)))


@_for("Tile")
def _tile(at: Blanks) -> None:
    at.setting("repeats", [at.random.choice([1, 1, 2, 3]) for _ in at.data(1)])


@_for("Squeeze")
def _squeeze(at: Blanks) -> None:
    shape = at.tensor(
        at.first, tuple(at.random.choice([1, size]) for size in at.sizes(max(at.habits.rank, 1)))
    )
    ones = [axis for axis in at.axes(len(shape), len(shape)) if shape[axis] == 1]
    at.setting("axes", ones[: at.random.randint(1, 2)])


@_for("Unsqueeze")
def _unsqueeze(at: Blanks) -> None:
    count = at.random.choice([1, 1, 2])
    at.setting("axes", at.axes(len(at.data()) + count, count))


@_for("Slice")
def _slice(at: Blanks) -> None:
    random, shape = at.random, at.data(1)
    given = [len(at.setting(key, [])) for key in ("starts", "ends") if at.has(key) and not at.is_blank(key)]
    count = given[0] if given else min(random.choice([1, 1, 1, 2]), len(shape))
    axes = at.setting("axes", random.choice([at.axes(len(shape), count), [-1]][: 3 - count]), range(count))
    steps = at.setting("steps", [random.choice([1, 1, 1, 1, 2, -1]) for _ in axes], [1] * len(axes))
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = shape[axis]
        inner = random.randint(-size, size)
        spans = [(0, size), (0, LARGEST), (0, size // 2), (size // 2, size), (size // 2, LARGEST)]
        spans += [(inner, LARGEST), (0, inner), (1, -1), (inner, random.randint(-size, size + 1))]
        start, end = random.choice(spans if step > 0 else [(-1, -LARGEST), (inner, -LARGEST), (size, 0)])
        starts.append(start)
        ends.append(end)
    at.setting("starts", starts)
    at.setting("ends", ends)


@_for("Pad")
def _pad(at: Blanks) -> None:
    random, rank = at.random, len(at.data(1))
    axes = at.setting("axes", at.axes(rank), range(rank))
    spared = random.choice([0, 2]) if rank > 2 else 0  # A batch and channels are seldom padded.
    amounts = random.choice([[0, 1], [0, 1, 2], [0, 1, -1]])
    at.setting("pads", [random.choice(amounts) * (axis % rank >= spared) for axis in [*axes, *axes]])
    at.setting("mode", random.choice(["constant", "constant", "reflect", "edge"]))


@_for("Concat")
def _concat(at: Blanks) -> None:
    known = [shape for key in _inputs(at) if (shape := at.known_shape(key))]
    sizes = list(known[0] if known else at.data(1))
    axis = at.setting("axis", at.axis(len(sizes)))
    for key in _inputs(at):
        sizes[axis] = at.random.choice([sizes[axis], at.size()])
        at.tensor(key, tuple(sizes))


@_for("Split")
def _split(at: Blanks) -> None:
    shape = at.data(1)
    size = shape[at.setting("axis", at.axis(len(shape)), 0)]
    cuts = sorted(at.random.randint(0, size) for _ in at.step.outputs[1:])
    at.setting("split", np.diff([0, *cuts, size]).tolist())


@_for("Gather", "GatherElements", "ScatterElements")
def _gather(at: Blanks) -> None:
    random, shape = at.random, at.data(1)
    size = shape[at.setting("axis", at.axis(len(shape)), 0)]
    form = (
        random.choice([(), (), (1,), (size,), at.sizes(1), at.sizes(2)]) if at.step.op == "Gather" else shape
    )
    drawn = [random.randrange(-size, size) for _ in range(math.prod(form))]
    first = random.randrange(size)
    indices = random.choice([drawn, drawn, [(first + i) % size for i in range(len(drawn))]])
    at.setting("indices", np.array(indices, np.int64).reshape(form))
    at.tensor("updates", shape)


@_for("ScatterND")
def _scatter(at: Blanks) -> None:
    if (indices := at.known_shape("indices")) is not None:
        at.tensor(at.first, (indices[0], *at.sizes(max(at.habits.rank - 1, 0))))
    shape = at.data(1)
    rows = list(range(shape[0]))
    rows = at.random.choice([rows, rows, rows[::-1], rows[:1]])
    at.setting("indices", np.array(rows, np.int64).reshape(-1, 1))
    at.tensor("updates", (len(rows) if indices is None else indices[0], *shape[1:]))


@_for("TopK")
def _top(at: Blanks) -> None:
    shape = at.data(1)
    at.setting("K", [at.random.randint(1, shape[at.setting("axis", at.axis(len(shape)), -1)])])
    at.setting("sorted", 1)  # Otherwise the order is the runtime's choice.


@_for("Trilu")
def _triangle(at: Blanks) -> None:
    at.data(2)
    at.setting("k", at.random.randint(-1, 1))


@_for("QuantizeLinear", "DequantizeLinear")
def _quantise(at: Blanks) -> None:
    shape = at.data(1)
    form = at.random.choice([(), (shape[at.setting("axis", at.axis(len(shape)), min(1, len(shape) - 1))],)])
    for key in ("block_size", "output_dtype", "precision"):
        at.setting(key, 0)
    for key in _inputs(at):
        form = at.tensor(key, form, is_positive=True) if key != at.first else form


@_for("Resize")
def _resize(at: Blanks) -> None:
    shape = at.data(2, 4)
    scales = [1.0] * (len(shape) - 2) + [at.random.choice([1.0, 2.0, 0.5, 1.5]) for _ in range(2)]
    at.setting("scales", np.array(scales, np.float32))
    at.setting("sizes", [max(int(size * scale), 1) for size, scale in zip(shape, scales, strict=True)])
    at.setting("mode", at.random.choice(["nearest", "linear", "cubic"]))


@_for("Attention")
def _attention(at: Blanks) -> None:
    batch, heads, length, width = at.known_shape("K") or at.known_shape("Q") or at.sizes(4)
    at.tensor("Q", (batch, heads, at.size(), width))
    at.tensor("K", (batch, heads, length, width))
    at.tensor("V", (batch, heads, length, width))
    past = at.tensor("past_key", (batch, heads, at.size(), width))[2] * at.has("past_key")
    at.tensor("past_value", (batch, heads, past, width))
    at.setting("nonpad_kv_seqlen", [length] * batch)
    at.setting("q_num_heads", at.data(4, 4)[1])
    at.setting("kv_num_heads", heads)
    at.tensor("attn_mask", (at.data(4, 4)[2], past + length))


@_for("RotaryEmbedding")
def _rotary(at: Blanks) -> None:
    batch, heads, length, width = at.data(4, 4)
    if not width or width % 2:
        raise Invalid("RotaryEmbedding turns pairs")
    at.setting("num_heads", heads)
    turned = at.setting("rotary_embedding_dim", at.random.choice([0, 2]), 0) or width
    at.setting("position_ids", np.tile(np.arange(length), (batch, 1)))
    for key in ("cos_cache", "sin_cache"):
        at.tensor(key, (length, turned // 2) if at.has("position_ids") else (batch, length, turned // 2))


# ONNX Runtime's own operators


@_for("com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _with_a_bias(at: Blanks) -> None:
    at.tensor("1", at.data(1)[-1:])


@_for("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_norm(at: Blanks) -> None:
    shape = at.data(2, 3)
    at.tensor("1", at.random.choice([shape, shape, shape[-2:], (1, *shape[-2:])[-len(shape) :]]))
    for key in _inputs(at):
        at.tensor(key, shape[-1:])


@_for("com.microsoft.GroupNorm")
def _group_norm(at: Blanks) -> None:
    channels = at.data(4, 4)[-1 if at.setting("channels_last", at.random.randrange(2), 1) else 1]
    at.setting("groups", arrays.factors(at.random, channels, 2)[0])
    for key in _inputs(at):
        at.tensor(key, (channels,))


@_for("com.microsoft.FusedConv")
def _fused_conv(at: Blanks) -> None:
    parameters = {"LeakyRelu": 1, "HardSigmoid": 2, "Clip": 2}
    activation = at.setting(
        "activation", at.random.choice([*parameters, "Relu", "Tanh", "Sigmoid", "HardSwish"])
    )
    numbers = at.random.sample([-1.0, 0.0, 0.125, 0.5, 6.0], parameters.get(activation, 1))
    at.setting("activation_params", sorted(numbers))
    _conv(at)
    if at.is_blank("Z"):
        own = {key: name for key, name in at.step.arguments.items() if key != "Z" and "activation" not in key}
        (result,) = at.result_types(replace(at.step, op="Conv", arguments=own)).values()
        at.tensor("Z", tuple(map(int, result.shape or ())))


@_for("com.microsoft.FusedGemm")
def _fused_gemm(at: Blanks) -> None:
    activations = [
        "Relu",
        "Tanh",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Elu",
        "LeakyRelu",
        "HardSigmoid",
        "Selu",
    ]
    at.setting("activation", at.random.choice([*activations, "ThresholdedRelu", "ScaledTanh"]))
    for key in ("alpha", "beta", "activation_alpha", "activation_beta", "activation_gamma"):
        at.setting(key, at.random.choice([1.0, 0.25, -2.0]))
    _gemm(at)


@_for("com.microsoft.FusedMatMul")
def _fused_matmul(at: Blanks) -> None:
    at.setting("alpha", at.random.choice([1.0, 0.25, -2.0]))
    batch, inner = at.sizes(max(at.habits.rank - 2, 0)), at.size()
    for key, sizes in (("A", (at.size(), inner)), ("B", (inner, at.size()))):
        rows, columns = sizes[:: -1 if at.setting(f"trans{key}", at.random.randrange(2), 0) else 1]
        has_rows_first = at.setting(f"transBatch{key}", int(bool(batch) and at.random.random() < 0.3), 0)
        shape = (rows, *batch, columns) if has_rows_first else (*batch, rows, columns)
        at.tensor(key, at.random.choice([shape, shape, shape, shape[-2:], (inner,)]))
