"""What is known of a value before the model runs, and a node's arguments in those terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx

from explorer.graph.calls import refers_to_attributes
from explorer.graph.evaluation.symbols import Integer, Symbols, Undefined
from explorer.graph.graph import Node
from explorer.graph.proto.types import Array

Integers = tuple[Integer, ...]
PartlyKnown = Sequence[Integer | None]
_REQUIRED: Any = object()


class Fact(NamedTuple):
    """It holds in every run that the model completes, and that its footing allows for."""

    shape: Integers | None = None
    content: Array | None = None  # An array of objects if any element is a `Polynomial`.
    dtype: int = onnx.TensorProto.UNDEFINED  # Of the content.


def is_plain_node(node: Node) -> bool:
    """Whether this is a standard operator whose attributes are all at hand, and hold no subgraph."""
    return node.is_standard and not (node.bodies or refers_to_attributes(node))


class Arguments:
    """A node with the facts about its inputs. Asking for something that is not known raises `Undefined`."""

    def __init__(
        self, node: Node, facts: Sequence[Fact | None], symbols: Symbols, may_overflow: bool = False
    ) -> None:
        self.node = node
        self.facts = facts  # None for an input that is left out.
        self.symbols = symbols
        self.may_overflow = may_overflow  # Whether a float16 result may be rounded to infinity or to 0.

    def shape(self, position: int = 0) -> Integers:
        fact = self.facts[position]
        if fact is None or fact.shape is None:
            raise Undefined("the shape of an input is not known")
        return fact.shape

    def shapes(self) -> list[Integers]:
        return [self.shape(position) for position in range(len(self.facts))]

    def content(self, position: int = 0) -> Array:
        fact = self.facts[position]
        if fact is None or fact.content is None:
            raise Undefined("an input is not known")
        return fact.content

    def contents(self) -> list[Array]:
        return [self.content(position) for position in range(len(self.facts))]

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        if attribute := self.node.attribute(name):
            if attribute.ref_attr_name:
                raise Undefined(f"each caller gives its own {name}")
            return onnx.helper.get_attribute_value(attribute)
        if default is _REQUIRED:
            raise Undefined(f"{name} is missing")
        return default

    def sizes(self, name: str, position: int, default: Any = _REQUIRED) -> list[Integer]:
        """A list that older opsets keep as an attribute and newer ones as an input."""
        if position < len(self.facts) and self.facts[position] is not None:
            return list(self.content(position).ravel().tolist())
        return list(self.attribute(name, default))

    def integers(self, name: str, position: int, default: Any = _REQUIRED) -> list[int]:
        return plain(self.sizes(name, position, default))

    def axis(self, rank: int, default: Any = _REQUIRED) -> int:
        return from_front([self.attribute("axis", default)], rank)[0]


def plain(sizes: Sequence[Integer | None]) -> list[int]:
    integers = [size for size in sizes if isinstance(size, int)]
    if len(integers) < len(sizes):
        raise Undefined("a size is known only at run time")
    return integers


def from_front(axes: Sequence[int], rank: int) -> list[int]:
    counted = [axis + rank if axis < 0 else axis for axis in axes]
    if len(set(counted)) < len(counted) or not all(0 <= axis < rank for axis in counted):
        raise Undefined("an axis is repeated or out of range")
    return counted
