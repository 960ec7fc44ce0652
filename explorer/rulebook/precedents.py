"""What a rule has made of one site, for the sites of which it could tell no difference.

Sites on one trail have the same operators, attributes, wiring and short constants. If a rule has read nothing more
than the types and sizes of some values, and those are equal too, it would say and build the same again. The guards and
the target are still asked at every site, since they look at its surroundings.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from explorer.graph.graph import Graph, Value
from explorer.graph.sizes.derivation import fact_of
from explorer.matching.build import Builder
from explorer.matching.patterns.found import constant
from explorer.matching.patterns.pieces import Holding, Hole, Piece
from explorer.matching.search.trails import Fit
from explorer.matching.sites.site import Site
from explorer.rulebook.checks import Answer


class Precedent(NamedTuple):
    """The conditions that held at a site, and what was built there."""

    values: tuple[Value | None, ...]  # Of that site, as its trail numbers them.
    answers: list[Answer]
    builder: Builder
    result: Value
    doubted: bool
    readings: dict[Piece, Any]

    def followed_at(self, site: Site, fit: Fit) -> tuple[Builder, Value]:
        """New nodes for a like site, and their result."""
        site.doubted |= self.doubted
        site.readings = self.readings
        builder = Builder(site.root.scope, self.builder.opset, site.type_of)
        counterparts: dict[Any, Any] = dict(zip(self.values, fit.values, strict=True))
        builder.copy_from(self.builder, counterparts)
        return builder, counterparts[self.result]


class Precedents:
    """Those of one rule on one trail, by the types and sizes that it asked for."""

    def __init__(self) -> None:
        self._asked: list[int] = []  # The numbers of those values.
        self._known: dict[Hashable, Precedent | None] = {}

    def find(self, site: Site, fit: Fit) -> Precedent | None:
        return self._known.get(self._key(site, fit)) if self._known else None

    def add(self, site: Site, fit: Fit, answers: list[Answer], builder: Builder, result: Value) -> None:
        """Unless the rule has seen something that a like site need not share.

        In a convolutional model most layers have sizes of their own, so it waits until some come a second time.
        """
        if site.is_particular or site.examined or not set(fit.values).issuperset(site.sized):
            return
        asked = sorted({*self._asked, *map(fit.values.index, site.sized)})
        if asked != self._asked:
            self._asked, self._known = asked, {}
        key = self._key(site, fit)
        if key in self._known and _rests_only_on_what_is_alike(site, fit, builder):
            made = Precedent(
                tuple(fit.values), answers, builder, result, site.doubted, site.lasting_readings()
            )
            copy, result = made.followed_at(site, fit)  # The match may yet change its own nodes.
            self._known[key] = made._replace(builder=copy, result=result)
        else:
            self._known[key] = None

    def _key(self, site: Site, fit: Fit) -> Hashable:
        """Equal facts are one object."""
        values = map(fit.values.__getitem__, self._asked)
        return tuple([(id(fact_of(value, site.footing)), value.type()) for value in values])


def precedents_in(graph: Graph) -> dict[Hashable, Precedents]:
    """For `Graph.table`, by a rule and a trail."""
    return defaultdict(Precedents)


def _rests_only_on_what_is_alike(site: Site, fit: Fit, builder: Builder) -> bool:
    if builder.has_taken_data or builder.objection or builder.doubt:
        return False
    settings = (
        constant(found)
        for piece, found in site.bindings.found.items()
        if isinstance(piece, Hole) and piece.role is Holding.SETTING
    )
    return (
        all(known.key for known in settings if known)
        and all(value.type().dtype for value in site.sized)  # Or it was told from the neighbours.
        and not any(node.is_wide for node in site.nodes)
        and all(
            value in fit.values for node in builder.nodes for value in node.inputs if value and value.name
        )
    )
