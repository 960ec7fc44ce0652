"""Cutting a rewrite's site out of its model, before and after, for the sandbox to run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from explorer.evidence.compare import SitePair
from explorer.evidence.taps import Tap
from explorer.graph.constants import constant_of
from explorer.graph.cut import Cutter
from explorer.graph.graph import Node, Value
from explorer.graph.types import TensorType, numpy_dtype

_READERS = 2  # Of each result, among the neighbours.
_NEIGHBOUR_WEIGHT = 2**22  # Elements. A node with a larger constant is not taken along.


class Rewrite(NamedTuple):
    """One site, and what takes its place."""

    nodes: Sequence[Node]
    results: Sequence[Value]
    new_nodes: Sequence[Node]
    opset: int  # That the new nodes need.
    type_of: Callable[[Value], TensorType]


@dataclass(frozen=True)
class SiteModels:
    site: SitePair
    wider: SitePair | None  # With the nodes just before and after the site.
    first: Node  # Of the site.

    def values_for_other_sites(self) -> Iterator[Tap]:
        """The values beside this site's, those that follow it first, since a review moves that way."""
        nodes = sorted(self.first.scope.nodes, key=lambda node: (node.order < self.first.order, node.order))
        for node in nodes:
            for value in node.outputs:
                dtype = value.type().dtype
                is_plain = dtype and numpy_dtype(dtype).type.__module__ == "numpy"
                if value.name and is_plain and value.made_type is None and not constant_of(value):
                    yield _tap(value, dtype)


def cut_out(rewrite: Rewrite) -> SiteModels:
    above, below = _neighbours(rewrite)
    wider = None
    if above or below:
        read = {value for node in below for value in node.inputs}
        results = [value for value in rewrite.results if value not in read] + [
            node.outputs[0] for node in below
        ]
        wider = _pair(rewrite._replace(nodes=[*above, *rewrite.nodes, *below], results=results))
    return SiteModels(_pair(rewrite), wider, first=rewrite.nodes[0])


def _pair(rewrite: Rewrite) -> SitePair:
    cutter = Cutter(rewrite.nodes, rewrite.type_of, reach_original=True)
    after = cutter.model(rewrite.results, rewrite.opset, rewrite.new_nodes)
    before = cutter.model(rewrite.results, rewrite.results[0].scope.opset)
    return SitePair(before, after, [_tap(value, value.type().dtype) for value in cutter.inputs])


def _tap(value: Value, dtype: int) -> Tap:
    return Tap(value.scope.place, value.name, dtype)


def _neighbours(rewrite: Rewrite) -> tuple[list[Node], list[Node]]:
    inside = set(rewrite.nodes)
    scope = rewrite.results[0].scope

    def is_suitable(node: Node | None) -> bool:
        if (
            node is None
            or node in inside
            or node.scope is not scope
            or node.bodies
            or not node.outputs[0].name
        ):
            return False
        constants = filter(None, map(constant_of, node.inputs))
        return not constant_of(node.outputs[0]) and all(
            known.size <= _NEIGHBOUR_WEIGHT for known in constants
        )

    makers = (value.producer for node in rewrite.nodes for value in node.inputs if value)
    above = [node for node in dict.fromkeys(makers) if node and is_suitable(node)]
    below: dict[Node, None] = {}
    for result in rewrite.results:
        readers = sorted(filter(is_suitable, result.users), key=attrgetter("order"))
        below.update(dict.fromkeys(reader for reader in readers[:_READERS] if reader not in above))
    return above, list(below)
