"""Nodes that only hand a value on: an Identity, and a Cast to the type that the value already has."""

from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.matching.patterns.found import Found

COPYING_OPS = frozenset({"Identity", "Cast", "CastLike"})  # Those that may be such a node.
# In a row. Without a limit, each edit in a long chain of copies would be followed to the chain's end.
MOST_COPIES = 8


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
    dtype = to.i if to else dtype_of(like)
    return node if dtype and dtype == dtype_of(source) else None


def original(found: Found) -> tuple[Found, list[Node]]:
    """What `found` is a copy of, and the nodes in between. It is its own original if there are none, or too many."""
    source = found
    nodes: list[Node] = []
    while node := copier(source):
        if len(nodes) == MOST_COPIES:
            return found, []
        nodes.append(node)
        source = node.inputs[0]
    return source, nodes
