"""Proposing rewrites by a rule whose pattern is an `AnyNode`."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from explorer.graph.graph import Node
from explorer.graph.sizes import foldable
from explorer.graph.twins import SameOperation, SameSizes, Twins
from explorer.matching.authoring.any_node import NodeWith, Quality
from explorer.matching.sites.bindings import Bindings
from explorer.matching.sites.site import Site
from explorer.rulebook.bodies.body_proposer import BodyProposer, WithABody
from explorer.rulebook.checks import Assessment
from explorer.rulebook.lookout import Disturbance, Lookout
from explorer.rulebook.pattern_rules import Definition, PatternProposer
from explorer.rulebook.proposer import About

_NEEDS = {
    Quality.ON_CONSTANTS: "arithmetic, a Cast or a rearrangement whose inputs are all constants",
    Quality.KNOWN_SIZES: "a step in a computation on shapes whose result is certain to be the same in every run",
    Quality.REPEATED: "a standard operator, neither random nor for quantising, with the attributes and inputs "
    "of an earlier one in the same graph",
    Quality.REPEATED_SIZES: "a step in a computation on shapes whose result is certain to equal an earlier one's",
}


def proposer_for(about: About, definition: Definition) -> PatternProposer:
    pattern = definition.pattern
    if isinstance(pattern, WithABody):
        return BodyProposer(about, definition)
    if not isinstance(pattern, NodeWith):
        return PatternProposer(about, definition)
    is_twin = pattern.quality in (Quality.REPEATED, Quality.REPEATED_SIZES)
    return (_TwinProposer if is_twin else _FoldProposer)(about, definition, pattern.quality)


class _NodeProposer(PatternProposer):
    """It finds its sites without a search, and judges them as any rule does."""

    _can_wait = False

    def __init__(self, about: About, definition: Definition, quality: Quality) -> None:
        super().__init__(replace(about, needs=f"The rule needs {_NEEDS[quality]}."), definition)
        self.quality = quality
        self.pattern = None
        ops = None if quality is Quality.REPEATED else foldable.OPERATORS
        self.lookout = Lookout(
            self._roots_near, ops, ops, likely_roots=self._likely_roots, can_wait=self._can_wait
        )

    @abstractmethod
    def _likely_roots(self, nodes: list[Node]) -> list[Node]: ...

    def _judge_nodes(self, *nodes: Node) -> Assessment:
        """The pattern ends in the last of them."""
        bindings = Bindings()
        bindings.bind(self.definition.pattern, nodes[-1].outputs[0])
        site = Site(nodes[-1], nodes, bindings, self.definition.first_footing)
        site.is_computed_as_is = True
        return self._judge(site)


class _FoldProposer(_NodeProposer):
    def _roots_near(self, disturbance: Disturbance) -> Iterator[Node]:
        return iter(disturbance.changed)

    def _likely_roots(self, nodes: list[Node]) -> list[Node]:
        has_quality = (
            foldable.is_on_constants if self.quality is Quality.ON_CONSTANTS else foldable.has_known_sizes
        )
        return list(filter(has_quality, nodes))

    def assess(self, root: Node) -> Assessment | None:
        return self._judge_nodes(root) if self._likely_roots([root]) else None


class _TwinProposer(_NodeProposer):
    """A site is the first node of a group of twins and one of the others."""

    # All sites of a group go stale with its first node, and other rules may take one after another.
    _can_wait = True

    def _twins(self, node: Node) -> Twins:
        graph = node.scope.graph
        return graph.table(SameOperation) if self.quality is Quality.REPEATED else graph.table(SameSizes)

    def _roots_near(self, disturbance: Disturbance) -> Iterator[Node]:
        for node in disturbance.changed:
            group = self._twins(node).group(node)
            yield from group if group and group[0] is node else [node]

    def _likely_roots(self, nodes: list[Node]) -> list[Node]:
        return self._twins(nodes[0]).among(nodes) if nodes else []

    def assess(self, root: Node) -> Assessment | None:
        group = self._twins(root).group(root)
        if not group or group[0] is root:
            return None
        first = group[0]
        assessment = self._judge_nodes(first, root)
        if self.quality is Quality.REPEATED:  # The first leaves the group if one of these is undone.
            makers = (value.producer for value in first.inputs if value)
            assessment.watched += tuple(maker for maker in makers if maker and maker.op == "Constant")
        return assessment
