"""Who made and who read each value of a graph, before any rewrite was accepted."""

from collections.abc import Callable

from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Value
from explorer.graph.storage.constant_data import Constant


class Unedited:
    """A value's own `producer` and `users` follow the edits. These do not."""

    def __init__(self, graph: Graph, stored: Callable[[Value], Constant | None]) -> None:
        """`stored` gives the constants that no node computes."""
        self.makers = {value: node for node in graph.nodes() for value in node.outputs}
        self.readers = {value: list(value.users) for value in self.makers}
        self.outputs = {value for value in self.makers if value.is_output}
        self.captured = {node: node.reads() for node in graph.nodes() if node.bodies}
        self._stored = stored

    def constant(self, value: Value) -> Constant | None:
        """None for what a rewrite has made, since that may be wrong."""
        if value.producer is not self.makers.get(value):
            return None
        return self._stored(value) or constant_of(value)
