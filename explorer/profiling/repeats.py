"""Finding the few operators that stand together again and again, for which one could write a rule."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from explorer.graph.constants import constant_of
from explorer.graph.graph import Node, Value
from explorer.profiling.sections import is_idle

SiteNodes = tuple[Node, ...]  # The node that gives its result comes first.
_MOST_NODES = 12
_MOST_INPUTS = 3
_MOST_REPEATS = 12
_MOSTLY = 0.8


class Repeat(NamedTuple):
    """Sites of the same operators that share no node. Nothing outside a site reads its inner values."""

    sites: list[SiteNodes]
    cost: float  # Of all their nodes.

    @property
    def example(self) -> list[Node]:
        """The first site's nodes, in running order."""
        return sorted(self.sites[0], key=attrgetter("order"))

    @property
    def nodes(self) -> set[Node]:
        return {node for site in self.sites for node in site}


class Repeats:
    """Those among some nodes. They are found once, and can be ranked by any cost.

    Sites that compute from a single value, as a layer or an activation does, are looked for first. Otherwise
    each would be listed together with the Add that joins it to the rest.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        free = {node: None for node in nodes if node.is_valid and not node.bodies and not is_idle(node)}
        self._alike = _alike(free, most_inputs=1)
        taken = {node for sites in self._alike for site in sites for node in site}
        self._alike += _alike({node: None for node in free if node not in taken}, _MOST_INPUTS)

    def ranked(self, cost: Callable[[Iterable[Node]], float]) -> list[Repeat]:
        """Costliest first, without those that lie mostly inside an earlier one."""
        found = [Repeat(sites, cost(node for site in sites for node in site)) for sites in self._alike]
        found.sort(key=lambda each: (-each.cost, -len(each.sites) * len(each.sites[0]), -len(each.sites)))
        listed: list[tuple[Repeat, set[Node]]] = []
        for repeat in found:
            nodes = repeat.nodes
            if all(len(nodes & others) < _MOSTLY * len(nodes) for _, others in listed):
                listed.append((repeat, nodes))
            if len(listed) == _MOST_REPEATS:
                break
        return [repeat for repeat, _ in listed]


def _alike(free: Collection[Node], most_inputs: int) -> list[list[SiteNodes]]:
    """Each group of at least two like sites."""
    reads = {node: _computed_inputs(node) for node in free}
    groups: dict[tuple[tuple[str, int], ...], list[SiteNodes]] = defaultdict(list)
    for root in free:
        for site, inputs in _grown_from(root, reads):
            if inputs <= most_inputs:
                groups[tuple((node.op, len(reads[node])) for node in site)].append(site)
    found = []
    for sites in groups.values():
        apart = _without_overlaps(sites)
        # Sites that run into one another are longer than what repeats.
        if len(apart) > 1 and (len(apart) > _MOSTLY * len(sites) or len(sites[0]) == 2):
            found.append(apart)
    return found


def _computed_inputs(node: Node) -> list[Value]:
    """In an order that does not depend on which side of an Add each stands."""
    values = [value for value in dict.fromkeys(node.inputs) if value and not constant_of(value)]
    return sorted(values, key=lambda value: value.producer.op if value.producer else "")


def _grown_from(root: Node, reads: dict[Node, list[Value]]) -> Iterator[tuple[SiteNodes, int]]:
    """Ever larger sites that end in `root`, each with its number of inputs."""
    site, border = [root], list(reads[root])

    def can_join(node: Node | None) -> bool:
        if node is None or node not in reads or node.scope is not root.scope:
            return False
        return not any(value.is_output or any(u not in site for u in value.users) for value in node.outputs)

    while len(site) < _MOST_NODES and (node := next(filter(can_join, (v.producer for v in border)), None)):
        site.append(node)
        border = [value for value in dict.fromkeys(border + reads[node]) if value.producer is not node]
        yield tuple(site), len(border)


def _without_overlaps(sites: list[SiteNodes]) -> list[SiteNodes]:
    apart, taken = [], set[Node]()
    for site in sorted(sites, key=lambda site: site[0].order):
        if taken.isdisjoint(site):
            apart.append(site)
            taken.update(site)
    return apart
