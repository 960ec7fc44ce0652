"""Which sizes an onnxscript rule is told. It takes each for a fact, and may write it into the model."""

from collections.abc import Sequence

from explorer.graph.constants import constant_of
from explorer.graph.graph import Value
from explorer.graph.inference.effort import Effort
from explorer.graph.proto.types import UNNAMED
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing

Told = tuple[int, tuple[int | str | None, ...] | None]  # An element type, and sizes with None for unknown.
# What onnxscript's own users get from onnx's shape inference, but that one name means one size.
EFFORT = Effort.WITH_DECLARED


def every_size(value: Value) -> Told:
    known = constant_of(value)
    dtype, shape = known.type if known else value.type(EFFORT)
    if shape is None:
        return dtype, None
    return dtype, tuple(None if size == UNNAMED else size for size in shape)


def certain_sizes(value: Value) -> Told:
    """Only the numbers that are proved."""
    dtype, shape = every_size(value)
    if shape is None or constant_of(value):
        return dtype, shape
    pairs = zip(shape, _numbers(fact_of(value).shape, len(shape)), strict=True)
    return dtype, tuple(size if isinstance(size, str) or size == proved else None for size, proved in pairs)


def certain_or_declared_sizes(value: Value) -> Told:
    """Also those for which there is only the model's word, as after an operator of another domain."""
    dtype, shape = every_size(value)
    if shape is None or constant_of(value):
        return dtype, shape
    inferred = _numbers(value.type().shape, len(shape))
    derived = _numbers(fact_of(value, Footing.NOT_EMPTY).shape, len(shape))
    triples = zip(shape, inferred, derived, strict=True)
    return dtype, tuple(size if theirs in (None, ours) else None for size, theirs, ours in triples)


def _numbers(shape: Sequence[object] | None, rank: int) -> list[int | None]:
    if shape is None or len(shape) != rank:
        return [None] * rank
    return [size if isinstance(size, int) else None for size in shape]
