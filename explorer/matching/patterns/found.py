"""What a piece of a pattern can meet in a model."""

from typing import NamedTuple

from explorer.graph.constants import constant_of, origin
from explorer.graph.graph import Node, Value
from explorer.graph.storage.constant_data import Constant


class Reference(NamedTuple):
    """An attribute that is no constant, such as one that a function's caller supplies."""

    name: str


# An input, a run of inputs, an attribute, or None for an input or attribute that is left out.
Found = Value | list[Value | None] | Constant | Reference | None


def producer(found: Found) -> Node | None:
    """The node that has `found` as its first output. Patterns never describe nodes that hold subgraphs."""
    node = found.producer if isinstance(found, Value) else None
    return node if node and node.outputs[0] is found and not node.bodies else None


def constant(found: Found) -> Constant | None:
    if isinstance(found, Value):
        return found.constant or constant_of(found)
    return found if isinstance(found, Constant) else None


def is_weight(value: Value) -> bool:
    """Whether this is a stored constant. A small ConstantOfShape is constant too, but counts as structure."""
    maker = origin(value).producer
    return constant(value) is not None and not (maker and maker.op == "ConstantOfShape")
