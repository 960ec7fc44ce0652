"""Who made and who read each value of a graph, before any rewrite was accepted."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.storage.constant_data import Constant


class Unedited:
    """A value's own `producer` and `users` follow the edits. These do not."""

    def __init__(self, graph: Graph, stored: Callable[[Value], Constant | None]) -> None:
        """`stored` gives the constants that no node computes."""
        self._nodes = graph.first_nodes
        self.captured = {node: node.reads() for node in graph.nodes() if node.bodies}
        self._stored = stored

    @cached_property
    def makers(self) -> dict[Value, Node]:
        return {value: node for node in self._nodes for value in node.outputs}

    @cached_property
    def readers(self) -> dict[Value, list[Node]]:
        readers = defaultdict(list)
        for node in self._nodes:
            for value in self.makers.keys() & node.inputs:
                readers[value].append(node)
        return dict(readers)

    def constant(self, value: Value) -> Constant | None:
        """None for what a rewrite has made, since that may be wrong."""
        if value.producer is not self.makers.get(value):
            return None
        return self._stored(value) or constant_of(value)
