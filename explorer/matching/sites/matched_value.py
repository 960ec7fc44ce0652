"""What a rule can learn of one value at a site."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from explorer.errors import ExplorerError, Unknown
from explorer.graph.constants import origin
from explorer.graph.evaluation.facts import Fact, Integers
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import Array, TensorType, numpy_dtype
from explorer.graph.sizes.derivation import derivation_of, fact_of
from explorer.graph.sizes.foldable import folded, is_on_constants
from explorer.graph.sizes.footing import Footing
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.found import constant
from explorer.matching.patterns.pieces import Given, Literal, Piece
from explorer.matching.sites.doubts import ListDoubts, ShapeDoubts
from explorer.matching.sites.measuring import measured
from explorer.matching.sites.shape import ClaimedShape, Shape, Size
from explorer.matching.sites.site import Site

_SHAPE = attrgetter("shape")


class MatchedValue(Given):
    """A value or attribute that a pattern found; the inside of an `Operand`. What is not known raises Unknown."""

    def __init__(self, site: Site, found: Value | Constant) -> None:
        self.site = site
        self.found = found
        self._known = constant(found)
        self._shape: Shape | None = None

    @property
    def type(self) -> TensorType:
        return self.site.type_of(self.found) if isinstance(self.found, Value) else self.found.type

    @property
    def name(self) -> str:
        return self.found.name if isinstance(self.found, Value) else "an attribute"

    def dtype(self) -> np.dtype[Any]:
        found = self._known or self.found
        dtype = self.site.dtype_of(found) if isinstance(found, Value) else found.dtype
        if not dtype:
            raise self.site.doubt(f"the type of {self.name} is not known")
        return numpy_dtype(dtype)

    def rank(self) -> int:
        return len(self._sizes())

    def shape(self) -> Shape:
        if self._known:
            return Shape(self._known.shape)
        if self._shape is None:
            assert isinstance(self.found, Value)
            self._shape = self._as_seen(self._sizes(), _SHAPE, ShapeDoubts(self.site, self.found))
        return self._shape

    def _sizes(self) -> Integers:
        if self._known:
            return self._known.shape
        assert isinstance(self.found, Value)
        self.site.sized += (self.found,)
        sizes = fact_of(self.found, self.site.footing).shape
        if sizes is None:
            raise ShapeDoubts(self.site, self.found).no_rank()
        return sizes

    def _as_seen(
        self, sizes: Integers, read: Callable[[Fact], Integers | None], doubts: ShapeDoubts
    ) -> Shape:
        """`read` gets these sizes from the value's fact."""
        seen = [size if isinstance(size, int) else Size(size, doubts) for size in sizes]
        if self.site.footing <= Footing.NOT_EMPTY:
            return Shape(seen)
        assert isinstance(self.found, Value)
        proved = dict(enumerate(read(fact_of(self.found, Footing.NOT_EMPTY)) or ()))
        return ClaimedShape(
            seen, tuple([None if proved.get(i) == size else doubts for i, size in enumerate(sizes)])
        )

    def measure(self, axis: int) -> Piece:
        sizes, scope = self._sizes(), self.site.root.scope
        if not isinstance(self.found, Value):
            return Literal(np.array([sizes[axis]], np.int64))
        inputs = derivation_of(scope.graph, self.site.footing).inputs.axes if scope.is_main else {}
        is_claimed = self.site.footing > Footing.NOT_EMPTY and not self.is_constant()
        return measured(None if is_claimed else sizes[axis], (self.found, axis % len(sizes)), inputs)

    def is_constant(self) -> bool:
        return self._known is not None

    def array(self) -> Array:
        return self.as_constant().array

    def as_constant(self) -> Constant:
        """The data, not yet read."""
        if self._known is None:
            raise ExplorerError(f"{self.name} is no constant; declare its hole as Const().")
        self.site.examined += (self.found,)
        return self._known

    def stored(self) -> MatchedValue:
        if isinstance(self.found, Value) and self.is_constant():
            return MatchedValue(self.site, origin(self.found))
        return self

    def as_shape(self) -> Shape:
        if not isinstance(self.found, Value) or self.is_constant():
            return Shape(self.array().ravel().tolist())
        derivation = derivation_of(self.site.root.scope.graph, self.site.footing)
        sizes = _numbers(derivation.fact(self.found))
        if sizes is None:
            sizes = derivation.unknown_numbers(self.found, int(self.shape()[0]))
        return self._as_seen(sizes, _numbers, ListDoubts(self.site, self.found))

    def evaluated(self, instead: dict[Value | Constant, Constant]) -> MatchedValue:
        """The result of a part whose inputs are constants, a constant, or a short list that known sizes decide."""
        site = self.site
        makers = [node for node in site.nodes if self.found in node.outputs]
        if instead or (makers and is_on_constants(makers[0])):
            node = self.node()
            inputs = [(instead.get(value) or constant(value)) if value else None for value in node.inputs]
            return MatchedValue(site, folded(node, inputs))
        if not isinstance(self.found, Value) or (self.is_constant() and not makers):
            return self
        content = fact_of(self.found, min(site.footing, Footing.NOT_EMPTY)).content
        if content is None or content.dtype == object:
            raise Unknown(f"the numbers in {self.name} are known only at run time")
        return MatchedValue(site, Constant.of(content))

    def twins(self) -> list[tuple[MatchedValue, MatchedValue]]:
        site = self.site
        if len(site.nodes) != 2 or site.bindings.calls:
            raise ExplorerError(f"{self.name} has no twins; make the pattern AnyNode.repeated().")
        pairs = zip(site.root.outputs, site.nodes[0].outputs, strict=True)
        return [
            (MatchedValue(site, later), MatchedValue(site, first)) for later, first in pairs if later.name
        ]

    def own_bytes(self) -> int:
        if not isinstance(self.found, Value):
            return 0
        value, stored, readers = self.found, origin(self.found), self.site.nodes
        while True:
            # One other reader is enough to watch, where a weight may have thousands.
            other = next((user for user in value.users if user not in readers), None)
            self.site.sharers += (other or value,)
            if other or value.is_output:
                return 0
            if value is stored:
                break
            maker = value.producer
            assert maker and maker.inputs[0]
            value, readers = maker.inputs[0], (maker,)
        known = constant(stored)
        if known is None or (stored.producer and stored.producer.op != "Constant"):
            return 0
        return known.size * numpy_dtype(known.dtype).itemsize

    def shape_node(self) -> Node | None:
        """The Shape operator that makes this value, if one does."""
        node = self.found.producer if isinstance(self.found, Value) else None
        return node if node and node.op == "Shape" else None

    def same_as(self, other: MatchedValue) -> bool:
        a, b = self.shape_node(), other.shape_node()
        if a and b:
            return a.inputs == b.inputs and list(a.proto.attribute) == list(b.proto.attribute)
        return self.found is other.found

    def node(self) -> Node:
        """The node of the site that makes this value."""
        for node in self.site.nodes:
            if self.found in node.outputs:
                return node
        raise ExplorerError(f"{self.name} is not made by an operator of the pattern.")

    def inputs(self) -> list[MatchedValue | None]:
        node = self.node()
        self.site.examined += (node,)
        return [MatchedValue(self.site, value) if value else None for value in node.inputs]


def _numbers(fact: Fact) -> Integers | None:
    return None if fact.content is None else tuple(fact.content.ravel().tolist())
