"""The shape of a node's result in terms of its inputs, for the operators at which onnx's inference loses track.

Each function may take for granted that the model runs. None stands for a size or a shape that it cannot tell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from explorer.graph import size_terms
from explorer.graph.size_terms import Clamped, Symbol, Term, broadcast_shapes, is_size
from explorer.graph.traced_elements import LONGEST, Step, are_integers

Sizes = Sequence[Term | None] | None
_FAR_END = 2**31 - 1  # Exporters write this or more for "to the end".


def _listed(step: Step, index: int) -> list[Any] | None:
    """The elements of a list of sizes. Where only its length is known, each is None."""
    elements, shape = step.elements(index), step.shape(index)
    if elements is not None:
        return list(elements)
    if shape and isinstance(shape[0], int) and shape[0] <= LONGEST:
        return [None] * shape[0]
    return None


def _all_shapes(step: Step) -> list[size_terms.Terms] | None:
    shapes = [step.shape(index) for index in range(len(step.inputs))]
    known = [shape for shape in shapes if shape is not None]
    return known if len(known) == len(shapes) else None


def _unchanged(step: Step) -> Sizes:
    return step.shape(0)


def _elementwise(step: Step) -> Sizes:
    shapes = _all_shapes(step)
    return broadcast_shapes(shapes) if shapes and step.node.scope.opset >= 7 else None


def _matmul(step: Step) -> Sizes:
    a, b = step.shape(0), step.shape(1)
    if not a or not b:
        return None
    rows = a[-2:-1]
    columns = b[-1:] if len(b) > 1 else ()
    return broadcast_shapes([a[:-2], b[:-2]]) + rows + columns


def _reshape(step: Step) -> Sizes:
    source, target = step.shape(0), _listed(step, 1)
    if target is None:
        return None
    for axis, size in enumerate(target):
        # Like onnx's inference, this takes a size that is known only by name not to be such a 0.
        if size == 0 and not step.setting("allowzero"):
            target[axis] = source[axis] if source else None
    if -1 in target:
        others = [size for size in target if size != -1]
        rest = None
        if source is not None and all(map(is_size, others)):
            rest = size_terms.quotient(size_terms.product(source), size_terms.product(others))
        target[target.index(-1)] = rest
    return target


def _flatten(step: Step) -> Sizes:
    source, axis = step.shape(0), step.setting("axis", 1)
    if source is None:
        return [None, None]
    return [size_terms.product(source[:axis]), size_terms.product(source[axis:])]


def _expand(step: Step) -> Sizes:
    source, target = step.shape(0), _listed(step, 1)
    if source is None or target is None:
        return None
    rank = max(len(source), len(target))
    pairs = zip([1] * (rank - len(source)) + list(source), [1] * (rank - len(target)) + target, strict=True)
    return [size_terms.broadcast([size, wanted]) if is_size(wanted) else None for size, wanted in pairs]


def _tile(step: Step) -> Sizes:
    source, repeats = step.shape(0), _listed(step, 1)
    if source is None or repeats is None:
        return None
    pairs = zip(source, repeats, strict=True)
    return [size_terms.product([size, times]) if is_size(times) else None for size, times in pairs]


def _concat(step: Step) -> Sizes:
    shapes = _all_shapes(step)
    if not shapes:
        return None
    columns = list(zip(*shapes, strict=True))
    # Off the axis all inputs have one size, so a number for it serves better than a name.
    sizes = [next((size for size in column if isinstance(size, int)), column[-1]) for column in columns]
    axis = step.setting("axis", 1)
    sizes[axis] = size_terms.total(columns[axis])
    return sizes


def _slice(step: Step) -> Sizes:
    source, bounds = step.shape(0), step.slice_bounds()
    if source is None:
        return None
    if bounds is None:
        return [None] * len(source)
    sizes: list[Term | None] = list(source)
    for axis, start, end, stride in bounds:
        sizes[axis] = _sliced(source[axis], start, end, stride)
    return sizes


def _sliced(size: Term, start: Any, end: Any, stride: Any) -> Term | None:
    if isinstance(size, int) and are_integers([start, end, stride]):
        return len(range(size)[start:end:stride]) if stride > 0 else None
    if start != 0 or stride != 1:
        return None
    if end == size or (type(end) is int and end >= _FAR_END):
        return size
    return Clamped(end, size) if isinstance(size, int) and isinstance(end, Symbol) else None


def _range(step: Step) -> Sizes:
    start, limit, delta = ((step.elements(index) or (None,))[0] for index in range(3))
    if is_size(start) and is_size(limit) and delta == 1:
        return [size_terms.difference(limit, start)]
    return [None]


def _shape(step: Step) -> Sizes:
    source = step.shape(0)
    return [None if source is None else len(source[step.setting("start") : step.setting("end")])]


def _attention(step: Step) -> Sizes:
    q, v = step.shape(0), step.shape(2)
    if not q or not v:
        return None
    if len(q) == 4:
        return [*q[:-1], v[-1]]
    width = size_terms.product([v[-1], step.setting("q_num_heads", 0)])
    return [*q[:-1], size_terms.quotient(width, step.setting("kv_num_heads", 0))]


_UNCHANGED = """
    Cast CastLike Cos Dropout Erf Gelu Identity IsNaN LayerNormalization Neg Not RMSNormalization Reciprocal Relu
    RotaryEmbedding Sigmoid Sin Softmax Sqrt Swish Tanh
"""
_ELEMENTWISE = (
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Pow Sub Sum Where Xor"
)
# Each gives the shape of the operator's first output.
SHAPE_OF: dict[str, Callable[[Step], Sizes]] = {
    **dict.fromkeys(_UNCHANGED.split(), _unchanged),
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    "Attention": _attention,
    "Concat": _concat,
    "ConstantOfShape": lambda step: _listed(step, 0),
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Tile": _tile,
}
