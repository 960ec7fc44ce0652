"""What a rule can learn of a value by tracing its sizes from the model's inputs."""

from typing import Any

import numpy as np

from explorer.errors import Unknown
from explorer.graph.graph import Value
from explorer.graph.proto.types import show_dims
from explorer.graph.sizes.facts import Sizes
from explorer.graph.sizes.tracing import TracedSizes, trace
from explorer.matching.patterns.pieces import Argument, Call, Given, Literal, Piece
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.shape import Shape, Size


def shape(matched: MatchedValue) -> Shape:
    dims = _table(matched).dims_of(_sizes(matched))

    def doubt() -> Unknown:
        return Unknown(f"the shape of {matched.name} is only known as {show_dims(dims)}")

    return Shape([dim if isinstance(dim, int) else Size(dim, doubt) for dim in dims])


def values(matched: MatchedValue) -> tuple[Any, ...]:
    if isinstance(matched.found, Value) and not matched.is_constant():
        content = trace(matched.found).content
    else:
        content = matched.array()
    if content is None or content.dtype == object:
        raise Unknown(f"the numbers in {matched.name} are known only at run time")
    return tuple(content.ravel().tolist())


def measure(matched: MatchedValue, axis: int) -> Piece:
    """Layers that read a size from one input make equal nodes, which can then be merged."""
    sizes = _sizes(matched)
    size, source, axis = sizes[axis], matched.found, axis % len(sizes)
    if isinstance(size, int):
        return Literal(np.array([size], np.int64))
    origins = _table(matched).origins
    if size in origins and matched.site.root.scope.is_main:
        source, axis = origins[size]
    bounds = [Argument(Literal(axis), None, "start"), Argument(Literal(axis + 1), None, "end")]
    return Call("Shape", [Argument(Given(source), 0), *bounds])


def _table(matched: MatchedValue) -> TracedSizes:
    return matched.site.root.scope.graph.table(TracedSizes)


def _sizes(matched: MatchedValue) -> Sizes:
    sizes = trace(matched.found).shape if isinstance(matched.found, Value) else matched.found.shape
    if sizes is None:
        raise Unknown(f"the shape of {matched.name} is not known")
    return sizes
