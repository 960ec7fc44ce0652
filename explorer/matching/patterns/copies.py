"""Nodes that only hand a value on: an Identity, and a Cast to the type that the value already has."""

from explorer.graph.graph import Node, Value
from explorer.matching.patterns.found import Found

COPYING_OPS = frozenset({"Identity", "Cast", "CastLike"})  # Those that may be such a node.


def copier(found: Found) -> Node | None:
    """The node that makes `found`, if that is only a copy of the node's first input."""
    node = found.producer if isinstance(found, Value) else None
    if node is None or node.op not in COPYING_OPS:
        return None
    if node.op == "Identity":
        return node
    source, like = node.inputs[0], node.inputs[-1]
    assert source and like
    to = node.attribute("to")  # It reads as 0, which is no type, if a function's caller supplies it.
    dtype = to.i if to else like.type().dtype
    return node if dtype and dtype == source.type().dtype else None


def original(found: Found) -> tuple[Found, list[Node]]:
    """What `found` is a copy of, and the nodes in between. Anything that is no copy is its own original."""
    nodes = []
    while node := copier(found):
        nodes.append(node)
        found = node.inputs[0]
    return found, nodes


def readers_beyond_copies(value: Value) -> list[Node]:
    """The nodes that read a value, or something that may be a copy of it."""
    readers = list(value.users)
    for node in readers:  # The list grows as the walk goes on.
        if node.op in COPYING_OPS:
            readers += node.outputs[0].users
    return readers
