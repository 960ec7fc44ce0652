"""Which sizes an onnxscript rule is told. It takes each for a fact, and may write it into the model."""

from explorer.graph.constants import constant_of
from explorer.graph.graph import Value
from explorer.graph.inference.effort import Effort
from explorer.graph.proto.types import UNNAMED

Told = tuple[int, tuple[int | str | None, ...] | None]  # An element type, and sizes with None for unknown.
EFFORT = Effort.WITH_DECLARED  # What onnxscript's own users get from onnx's shape inference.


def every_size(value: Value) -> Told:
    known = constant_of(value)
    dtype, shape = known.type if known else value.type(EFFORT)
    if shape is None:
        return dtype, None
    return dtype, tuple(None if size == UNNAMED else size for size in shape)


def certain_sizes(value: Value) -> Told:
    """Only the numbers that follow from the model's inputs through operators that onnx infers exactly."""
    dtype, shape = every_size(value)
    if shape is None or constant_of(value):
        return dtype, shape
    is_certain = value.scope.graph.uncertain_sizes.has_certain_sizes(value)
    inferred = _inferred_numbers(value, len(shape))
    return dtype, tuple(
        size if isinstance(size, str) or (is_certain and size == number) else None
        for size, number in zip(shape, inferred, strict=True)
    )


def certain_or_declared_sizes(value: Value) -> Told:
    """Also those for which there is only the model's word, as after an operator of another domain."""
    dtype, shape = every_size(value)
    if shape is None or constant_of(value) or value.scope.graph.uncertain_sizes.has_certain_sizes(value):
        return dtype, shape
    inferred = _inferred_numbers(value, len(shape))
    return dtype, tuple(
        size if number is None else None for size, number in zip(shape, inferred, strict=True)
    )


def _inferred_numbers(value: Value, rank: int) -> list[int | None]:
    shape = value.type(Effort.FROM_INPUTS).shape
    if shape is None or len(shape) != rank:
        return [None] * rank
    return [size if isinstance(size, int) else None for size in shape]
