"""What a rule can learn of one value at a site."""

from __future__ import annotations

from typing import Any

import numpy as np

from explorer.errors import ExplorerError, Unknown
from explorer.graph.constants import origin
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import Array, MadeUpSize, numpy_dtype
from explorer.graph.sizes.facts import Fact
from explorer.graph.sizes.folding import folded
from explorer.graph.sizes.known_sizes import fact_of
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.found import constant
from explorer.matching.patterns.pieces import Given
from explorer.matching.sites.shape import Shape, Size
from explorer.matching.sites.site import Site


class MatchedValue(Given):
    """A value or attribute that a pattern found; the inside of an `Operand`. What is not known raises Unknown."""

    def __init__(self, site: Site, found: Value | Constant) -> None:
        self.site = site
        self.found = found
        self.type = site.type_of(found) if isinstance(found, Value) else found.type

    @property
    def name(self) -> str:
        return self.found.name if isinstance(self.found, Value) else "an attribute"

    def dtype(self) -> np.dtype[Any]:
        if not self.type.dtype:
            raise self.site.doubt(f"the type of {self.name} is not known")
        return numpy_dtype(self.type.dtype)

    def rank(self) -> int:
        if self.type.shape is None:
            raise self._unknown_shape()
        return len(self.type.shape)

    def shape(self) -> Shape:
        if self.type.shape is None:
            raise self._unknown_shape()
        sizes = [Size(dim, self._unknown_shape) if isinstance(dim, str) else dim for dim in self.type.shape]
        return Shape(sizes, self._confirm_shape)

    def has_certain_shape(self) -> bool:
        """Declared shapes and symbolic inference are sometimes wrong, and so is onnx after some operators."""
        value = self.found
        if not isinstance(value, Value) or self.is_constant():
            return True
        return value.type() == self.type and value.scope.graph.uncertain_sizes.has_certain_sizes(value)

    def _unknown_shape(self) -> Unknown:
        known = "is not known" if self.type.shape is None else f"is only known as {self.type}"
        return self.site.doubt(f"the shape of {self.name} {known}")

    def _confirm_shape(self) -> None:
        if not self.has_certain_shape():
            raise Unknown(f"{self.name} is inferred as {self.type}, which is not certain enough to be stored")

    def is_constant(self) -> bool:
        return constant(self.found) is not None

    def array(self) -> Array:
        return self.as_constant().array

    def as_constant(self) -> Constant:
        """The data, not yet read."""
        known = constant(self.found)
        if known is None:
            raise ExplorerError(f"{self.name} is no constant; declare its hole as Const().")
        self.site.examined += (self.found,)
        return known

    def stored(self) -> MatchedValue:
        if isinstance(self.found, Value) and self.is_constant():
            return MatchedValue(self.site, origin(self.found))
        return self

    def as_shape(self) -> Shape:
        if self.is_constant():
            return Shape(self.array().tolist())
        node = self.shape_node()
        if node and not node.proto.attribute and node.inputs[0]:
            measured = MatchedValue(self.site, node.inputs[0])
            if measured.has_certain_shape():
                return measured.shape()
        names = [MadeUpSize.of(self.name, i) for i in range(self.shape()[0])]
        return Shape([Size(name, self._unknown_sizes) for name in names])

    def _unknown_sizes(self) -> Unknown:
        return self.site.doubt(f"the sizes in {self.name} are known only at run time")

    def fact(self) -> Fact:
        if isinstance(self.found, Value):
            return fact_of(self.found)
        return Fact(self.found.shape, self.found.array if self.found.key else None)

    def evaluated(self) -> MatchedValue:
        return MatchedValue(self.site, folded(self.node()))

    def twins(self) -> list[tuple[MatchedValue, MatchedValue]]:
        site = self.site
        if len(site.nodes) != 2 or site.bindings.played:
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
