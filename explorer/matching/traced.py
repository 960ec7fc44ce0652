"""What a rule can learn of a value by tracing its sizes from the model's inputs."""

from typing import Any

import numpy as np

from explorer.errors import Unknown
from explorer.graph import size_terms
from explorer.graph.graph import Value
from explorer.graph.size_terms import Named, Symbol, Terms
from explorer.graph.tracing import trace
from explorer.graph.types import show_dims
from explorer.matching.matched_value import MatchedValue
from explorer.matching.pieces import Argument, Call, Given, Literal, Piece
from explorer.matching.shape import Shape, Size


def shape(matched: MatchedValue) -> Shape:
    dims = tuple(term if isinstance(term, int) else size_terms.name_of(term) for term in _terms(matched))

    def doubt() -> Unknown:
        return Unknown(f"the shape of {matched.name} is only known as {show_dims(dims)}")

    return Shape([dim if isinstance(dim, int) else Size(dim, doubt) for dim in dims])


def values(matched: MatchedValue) -> tuple[Any, ...]:
    if matched.is_constant():
        array = matched.array().ravel()
        return tuple(array.tolist() if array.dtype.kind in "biu" else array)
    assert isinstance(matched.found, Value)
    elements = trace(matched.found).elements
    if elements is None or any(element is None or isinstance(element, Symbol) for element in elements):
        raise Unknown(f"the numbers in {matched.name} are known only at run time")
    return elements


def measure(matched: MatchedValue, axis: int) -> Piece:
    """Layers that read a size from one input make equal nodes, which can then be merged."""
    terms = _terms(matched)
    size, source, axis = terms[axis], matched.found, axis % len(terms)
    if isinstance(size, int):
        return Literal(np.array([size], np.int64))
    assert isinstance(source, Value)
    if isinstance(size, Named) and size.origin and matched.site.root.scope.is_main:
        name, axis = size.origin
        source = matched.site.root.scope.values[name]
    bounds = [Argument(Literal(axis), None, "start"), Argument(Literal(axis + 1), None, "end")]
    return Call("Shape", [Argument(Given(source), 0), *bounds])


def _terms(matched: MatchedValue) -> Terms:
    if not isinstance(matched.found, Value):
        return matched.found.shape
    terms = trace(matched.found).shape
    if terms is None:
        raise Unknown(f"the shape of {matched.name} is not known")
    return terms
