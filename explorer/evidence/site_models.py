"""Cutting a rewrite's site out of its model, before and after, for the sandbox to run."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import onnx

from explorer.evidence.inputs.schedule import Reach
from explorer.evidence.probes.taps import Tap
from explorer.evidence.reading.aims import TINY
from explorer.evidence.surroundings import downstream, is_free, is_plain, later_needs, upstream
from explorer.evidence.verdict.site_job import SitePair
from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.graph.inference.inferred import Place
from explorer.graph.region import Region, Sides, side_by_side

_BEHIND = 4  # A review moves forwards, so a node behind a site counts as this many times as far away.
_GUARDING = frozenset({"Add", "Sub", "Max", "Clip"})
_READERS = 2  # Of each result, among the neighbours.
_NEIGHBOUR_WEIGHT = 2**22  # Elements. A node with a larger constant is not taken along.
# They would put a sequence or an optional on the border, where only tensors can be recorded.
_CONTAINER_OPERATORS = frozenset(
    {"ConcatFromSequence", "SplitToSequence", "SequenceAt", "SequenceConstruct", "SequenceInsert"}
    | {"SequenceLength", "Optional", "OptionalGetElement", "OptionalHasElement"}
)


@dataclass(frozen=True)
class SiteModels:
    """A rewrite's before and after as small models that run."""

    site: SitePair
    wider: SitePair | None  # With the nodes just before and after the site.
    nodes: Sequence[Node]  # Of the site.
    # The values that the next sites will need, if those are known.
    later_borders: Callable[[], Iterable[Value]] | None = None
    # A change with the nodes that follow it, which may make it good or amplify it.
    with_readers: Callable[[], SitePair | None] = lambda: None
    alters_an_epsilon: bool = False

    @property
    def first(self) -> Node:
        return self.nodes[0]

    @property
    def is_a_change(self) -> bool:
        """Whether it has to hold only on what can arrive, as another optimiser's change does."""
        return self.site.reach is not Reach.ANY

    def values_for_other_sites(self) -> Iterator[Tap]:
        """The values of this site's graph, starting with those that the next sites are likely to need."""
        if self.later_borders:  # Only a site that has to be recorded pays for going through these.
            yield from map(_tap, filter(is_plain, self.later_borders()))
        else:
            yield from self._values_nearby()

    def _values_nearby(self) -> Iterator[Tap]:
        nodes = sorted(self.first.scope.nodes, key=attrgetter("order"))
        here = bisect_left(nodes, self.first.order, key=attrgetter("order"))
        distances = {node: i - here if i >= here else _BEHIND * (here - i) for i, node in enumerate(nodes)}
        nearest_first = sorted(nodes, key=distances.__getitem__)
        values = [value for node in nearest_first for value in node.outputs]
        alike = dict.fromkeys(self._borders_of_similar_sites(values))
        # Where this site's types are unknown, those of similar sites will be too.
        takes_untyped = any(not tap.dtype and tap.place == Place() for tap in self.site.border)
        for value in alike | dict.fromkeys(values):
            dtype = dtype_of(value)
            can_be_kept = is_plain(value) or (not dtype and takes_untyped and value in alike)
            if can_be_kept and value.name and value.made_type is None and not constant_of(value):
                yield _tap(value)

    def _borders_of_similar_sites(self, values: list[Value]) -> Iterator[Value]:
        """Values that are read by the same operators as this site's first input, and what they are made from."""
        entry = next((value for value in self.first.inputs if value and not constant_of(value)), None)
        operators = {node.op for node in self.nodes if entry in node.inputs}
        for value in values:
            maker = value.producer
            is_read_alike = operators <= {reader.op for reader in value.users}
            if is_read_alike and maker and not maker.bodies and maker.op not in _CONTAINER_OPERATORS:
                yield value
                yield from filter(None, maker.inputs)


def of_a_change(sides: Sides) -> SiteModels:
    """For another optimiser's change, which has to hold only on what can arrive where it is."""

    def with_readers() -> SitePair | None:
        behind = downstream(sides)
        return behind and _with_producers(behind)

    alters_an_epsilon = _epsilons(sides.before) != _epsilons(sides.after)
    return SiteModels(
        _with_producers(sides),
        None,
        sides.nodes,
        partial(later_needs, sides),
        with_readers,
        alters_an_epsilon,
    )


def _epsilons(side: Region) -> set[float]:
    """Those that are added to a value, or that bound it."""
    read = (
        side.constants.get(value)
        for node in side.nodes
        if node.op in _GUARDING
        for value in node.inputs
        if value
    )
    numbers = (
        known.array.item() for known in read if known and known.size == 1 and known.array.dtype.kind == "f"
    )
    return {number for number in numbers if 0 < abs(number) <= TINY}


def _with_producers(sides: Sides) -> SitePair:
    """Values are generated some nodes upstream, so that the real producers shape them."""
    producers, reach = upstream(sides)
    # The two sides may disagree on a result's type, which is for the run to show.
    before, after, border = side_by_side(
        sides.before.fed_by(producers), sides.after.fed_by(producers), types_results=False
    )
    defaults = {
        t.name: t for model in (before, after) for t in model.graph.initializer if t.name in sides.defaults
    }
    for model in (before, after) if defaults else ():
        stored = {tensor.name for tensor in model.graph.initializer}
        for name, tensor in defaults.items():
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
            if name not in stored:
                model.graph.initializer.append(tensor)
    held = (value.name for value in border if reach is Reach.INNER and not is_free(value, sides))
    return SitePair(before, after, list(map(_tap, border)), reach, frozenset(held))


def cut_out(site: Region, new_nodes: Sequence[Node], opset: int) -> SiteModels:
    """For a rule's match, which has to hold on any input. The new nodes are written for `opset`."""
    above, below = _neighbours(site)
    wider = None
    if above or below:
        read = {value for node in below for value in node.inputs}
        results = [value for value in site.results if value not in read]
        results += [node.outputs[0] for node in below]
        wider = _pair(Region([*above, *site.nodes, *below], results, type_of=site.type_of), new_nodes, opset)
    return SiteModels(_pair(site, new_nodes, opset), wider, site.nodes)


def _pair(site: Region, new_nodes: Sequence[Node], opset: int) -> SitePair:
    def is_taken(value: Value) -> bool:
        """A run of the original cannot record a value that a rewrite made."""
        return value.made_type is not None or site.holds_sizes(value)

    before, after, border = side_by_side(
        site.widened(is_taken), site.replaced(new_nodes, opset).widened(is_taken)
    )
    return SitePair(before, after, list(map(_tap, border)))


def _tap(value: Value) -> Tap:
    return Tap(value.scope.place, value.name, dtype_of(value))


def _neighbours(site: Region) -> tuple[list[Node], list[Node]]:
    inside = set(site.nodes)
    scope = site.results[0].scope

    def is_suitable(node: Node | None) -> bool:
        if (
            node is None
            or node in inside
            or node.scope is not scope
            or node.bodies
            or node.op in _CONTAINER_OPERATORS
            or not node.outputs[0].name
        ):
            return False
        constants = filter(None, map(constant_of, node.inputs))
        return not constant_of(node.outputs[0]) and all(
            known.size <= _NEIGHBOUR_WEIGHT for known in constants
        )

    makers = (value.producer for node in site.nodes for value in node.inputs if value)
    above = [node for node in dict.fromkeys(makers) if node and is_suitable(node)]
    below: dict[Node, None] = {}
    for result in site.results:
        readers = sorted(filter(is_suitable, result.users), key=attrgetter("order"))
        below.update(dict.fromkeys(reader for reader in readers[:_READERS] if reader not in above))
    return above, list(below)
