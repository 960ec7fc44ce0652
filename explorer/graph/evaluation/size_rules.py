"""The shapes of each operator's results, exactly as at run time. A size that a rule cannot tell is None."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest

from explorer.graph.evaluation.facts import Arguments, Integers, PartlyKnown, from_front
from explorer.graph.evaluation.symbols import (
    TO_THE_END,
    Integer,
    Symbols,
    Undefined,
    is_at_least,
    least_of,
    lower_bound,
    quotient,
)


def result_shapes(given: Arguments) -> Sequence[PartlyKnown]:
    """For the node's first outputs."""
    op = given.node.op
    if op == "Split":
        return _split(given)
    return [_RULES[op](given)] if op in _RULES else []


def product(sizes: Sequence[Integer]) -> Integer:
    total: Integer = 1
    for size in sizes:
        total *= size
    return total


def _broadcast(symbols: Symbols, *shapes: Sequence[Integer]) -> Integers:
    if len(distinct := set(map(tuple, shapes)) - {()}) == 1:  # As at most nodes.
        return distinct.pop()
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple([reduce(symbols.broadcast, column) for column in columns])[::-1]


def _elementwise(given: Arguments) -> Integers:
    if given.node.scope.opset < 7:
        raise Undefined("broadcasting had other rules before opset 7")
    return _broadcast(given.symbols, *given.shapes())


def _matmul(given: Arguments) -> Integers:
    a, b = given.shapes()
    columns = b[-1:] if len(b) > 1 else ()
    return (*_broadcast(given.symbols, a[:-2], b[:-2]), *a[-2:-1], *columns)


def _gemm(given: Arguments) -> Integers:
    rows, _ = given.shape(0)[:: -1 if given.attribute("transA", 0) else 1]
    _, columns = given.shape(1)[:: -1 if given.attribute("transB", 0) else 1]
    return rows, columns


def _conv(given: Arguments) -> PartlyKnown:
    x, weight = given.shape(0), given.shape(1)
    return [x[0], weight[0], *[_convolved(given, axis) for axis in range(len(x) - 2)]]


def _convolved(given: Arguments, axis: int) -> Integer | None:
    """A size that varies and is not 0 stays, or else has only a lower bound. Inference has the numbers."""
    x, window = given.shape(0), given.shape(1)[2 + axis]
    size, rank = x[2 + axis], len(x) - 2
    if isinstance(size, int) or not isinstance(window, int) or not is_at_least(size, 1):
        return None
    pads = given.attribute("pads", [0] * 2 * rank)
    reach = given.attribute("dilations", [1] * rank)[axis] * (window - 1) + 1
    padding, stride = pads[axis] + pads[rank + axis], given.attribute("strides", [1] * rank)[axis]
    if stride == 1 and padding == reach - 1 and given.attribute("auto_pad", b"NOTSET") == b"NOTSET":
        return size
    least = max((lower_bound(size) or 0) + padding - reach, 0) // max(stride, 1) + 1
    return given.symbols.named("convolved", given.node, axis, least=least)


def _conv_transpose(given: Arguments) -> PartlyKnown:
    x, weight = given.shape(0), given.shape(1)
    return [x[0], weight[1] * given.attribute("group", 1), *[None for _ in x[2:]]]


def _pad(given: Arguments) -> PartlyKnown:
    """Only the axes that are known to get no padding keep their size."""
    shape = given.shape()
    try:
        pads = given.sizes("pads", 1)
        axes = from_front(given.integers("axes", 3, range(len(shape))), len(shape))
    except Undefined:
        return [None for _ in shape]
    ends = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    sizes: list[Integer | None] = list(shape)
    for axis, before, after in ends:
        if (before, after) != (0, 0):
            sizes[axis] = _padded(given, axis, before + after)
    return sizes


def _padded(given: Arguments, axis: int, added: Integer) -> Integer | None:
    """Of a size that varies, only whether something is left. Inference has the numbers."""
    size = given.shape()[axis]
    if isinstance(size, int) or not isinstance(added, int):
        return None
    return given.symbols.named("padded", given.node, axis, least=least_of(size, size + added))


def _resize(given: Arguments) -> PartlyKnown:
    """To a list of sizes. Scales are left to onnx's inference."""
    if given.attribute("axes", None) or given.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        raise Undefined("the sizes are not those of the result")
    sizes = given.sizes("sizes", 3)
    if len(sizes) != len(given.shape()):
        raise Undefined("there is no size for each axis")
    return sizes


def _pool(given: Arguments) -> PartlyKnown:
    x = given.shape()
    return [*x[:2], *[None for _ in x[2:]]]


def _attention(given: Arguments) -> PartlyKnown:
    query, values = given.shape(0), given.shape(2)
    return [*query[:-1], values[-1] if len(values) == 4 else None]


def permutation(given: Arguments) -> list[int]:
    rank = len(given.shape())
    order = list(given.attribute("perm", reversed(range(rank))))
    if sorted(order) != list(range(rank)):
        raise Undefined("perm does not list each axis once")
    return order


def _reshape(given: Arguments) -> PartlyKnown:
    source = given.facts[0].shape if given.facts[0] else None
    target = given.sizes("shape", 1)
    sizes: list[Integer | None] = []
    for axis, size in enumerate(target):
        if not is_at_least(size, 0):
            sizes.append(None)
        elif is_at_least(size, 1) or given.attribute("allowzero", 0):
            sizes.append(size)
        elif source is None:
            sizes.append(None)
        else:
            sizes.append(given.symbols.unless_zero(size, source[axis]) if axis < len(source) else size)
    if source is not None and -1 in target and sizes.count(None) == 1:
        others = product([size for size in sizes if size is not None])
        sizes[target.index(-1)] = given.symbols.rest(product(source), others)
    return sizes


def _flatten(given: Arguments) -> Integers:
    shape, axis = given.shape(), given.attribute("axis", 1)
    return product(shape[:axis]), product(shape[axis:])


def _unsqueeze(given: Arguments) -> PartlyKnown:
    shape, axes = list(given.shape()), given.integers("axes", 1)
    for axis in sorted(from_front(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return shape


def _squeeze(given: Arguments) -> PartlyKnown:
    shape = given.shape()
    if len(given.facts) == 1 and not given.node.proto.attribute:
        if not all(isinstance(size, int) for size in shape):
            raise Undefined("any size may turn out to be 1")
        return [size for size in shape if size != 1]
    axes = _listed_axes(given)
    return [size for axis, size in enumerate(shape) if axis not in axes]


def _listed_axes(given: Arguments) -> list[int]:
    axes = from_front(given.integers("axes", 1), len(given.shape()))
    if not axes:
        raise Undefined("runtimes disagree on an empty list of axes")
    return axes


def _reduction(given: Arguments) -> PartlyKnown:
    shape, axes = given.shape(), _listed_axes(given)
    if given.attribute("keepdims", 1):
        return [1 if axis in axes else size for axis, size in enumerate(shape)]
    return [size for axis, size in enumerate(shape) if axis not in axes]


def _concat(given: Arguments) -> PartlyKnown:
    shapes = given.shapes()
    axis = given.axis(len(shapes[0]))
    sizes: list[Integer | None] = []
    for place, column in enumerate(zip(*shapes, strict=True)):
        if place == axis:
            sizes.append(sum(column))
        elif len(set(column)) == 1:
            sizes.append(column[0])
        else:
            # A runtime may let an empty input differ on the other axes too, so only a full one tells the size.
            full = [shape[place] for shape in shapes if least_of(*shape)]
            sizes.append(full[-1] if full else given.symbols.named("joined", column))
    return sizes


def _split(given: Arguments) -> list[PartlyKnown]:
    shape, parts = given.shape(), len(given.node.outputs)
    axis = given.axis(len(shape), 0)
    lengths: PartlyKnown = given.sizes("split", 1, ()) or [quotient(shape[axis], parts)] * parts
    return [[*shape[:axis], length, *shape[axis + 1 :]] for length in lengths]


def cuts(given: Arguments) -> dict[int, tuple[Integer, Integer, int]]:
    """For each axis that a Slice cuts: the start, the end and the step."""
    starts, ends = given.sizes("starts", 1), given.sizes("ends", 2)
    axes = from_front(given.integers("axes", 3, range(len(starts))), len(given.shape()))
    steps = given.integers("steps", 4, [1 for _ in starts])
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def _slice(given: Arguments) -> PartlyKnown:
    shape = given.shape()
    sizes: list[Integer | None] = list(shape)
    for axis, (start, end, step) in cuts(given).items():
        sizes[axis] = _slice_length(given.symbols, shape[axis], start, end, step)
    return sizes


def _slice_length(symbols: Symbols, size: Integer, start: Integer, end: Integer, step: int) -> Integer | None:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        runtimes_disagree = step < 0 and (start < -size or end >= TO_THE_END)
        return None if runtimes_disagree else len(range(size)[start:end:step])
    if start == 0 and step == 1 and (end == size or is_at_least(end, TO_THE_END)):
        return size
    if start == -1 and step == 1 and is_at_least(end, TO_THE_END) and is_at_least(size, 1):
        return 1
    return symbols.sliced(size, start, end, step)


def _tile(given: Arguments) -> Integers:
    pairs = zip(given.shape(), given.sizes("repeats", 1), strict=True)
    return tuple([size * times for size, times in pairs])


def _gather(given: Arguments) -> Integers:
    data, indices = given.shapes()
    axis = given.axis(len(data), 0)
    return (*data[:axis], *indices, *data[axis + 1 :])


def _gather_nd(given: Arguments) -> Integers:
    data, indices = given.shapes()
    if given.attribute("batch_dims", 0) or not isinstance(indices[-1], int):
        raise Undefined("the rank is not known")
    return (*indices[:-1], *data[indices[-1] :])


def _range(given: Arguments) -> PartlyKnown:
    start, limit, step = (content.item() for content in given.contents())
    if any(isinstance(number, float) for number in (start, limit, step)):
        raise Undefined("runtimes round the length of a Range of floats in their own ways")
    if all(isinstance(number, int) for number in (start, limit, step)):
        return [len(range(start, limit, step))]
    return [limit - start if step == 1 and is_at_least(limit - start, 0) else None]


def measured(given: Arguments) -> Integers:
    """What a Shape returns."""
    return given.shape()[given.attribute("start", 0) : given.attribute("end", None)]


WITH_SYMBOLS_OF_THEIR_OWN = frozenset({"Conv", "Pad"})  # Two such nodes on equal inputs do not share them.
_LIKE_FIRST_INPUT = """
    Abs Atan BatchNormalization Cast CastLike Ceil Clip Cos CumSum Dropout Elu Erf Exp Floor Gelu GroupNormalization
    HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Log LogSoftmax Neg
    Not RMSNormalization Reciprocal Relu RotaryEmbedding Round ScatterElements ScatterND Sigmoid Sign Sin Softmax
    Softplus Sqrt Swish Tanh Trilu
"""
_ELEMENTWISE = (
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Pow Sub Sum Where Xor"
)
_RULES: dict[str, Callable[[Arguments], PartlyKnown]] = {
    **dict.fromkeys(_LIKE_FIRST_INPUT.split(), Arguments.shape),
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(["AveragePool", "GlobalAveragePool", "MaxPool"], _pool),
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceSum"], _reduction),
    "Attention": _attention,
    "Concat": _concat,
    "ConstantOfShape": lambda given: given.sizes("input", 0),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Expand": lambda given: _broadcast(given.symbols, given.shape(), given.sizes("shape", 1)),
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": lambda given: given.shape(1),
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "STFT": lambda given: [given.shape()[0], None, None, 2],
    "Shape": lambda given: [len(measured(given))],
    "Size": lambda given: [],
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda given: [given.shape()[axis] for axis in permutation(given)],
    "Unsqueeze": _unsqueeze,
}
