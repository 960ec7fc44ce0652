"""What a rule has made of one site, for the sites of which it could tell no difference.

Sites on one trail have the same operators, attributes, wiring and short constants. If a rule has read nothing more
than the types and sizes of some values, and those are alike too, it would say and build the same again. Of a size that
is known only at run time, it can tell only which others equal it, and how low it can be. The target, and the guards
that look at a site's surroundings, are still asked at every site.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.evaluation.facts import Integers
from explorer.graph.evaluation.symbols import Polynomial
from explorer.graph.graph import Graph, Value
from explorer.graph.proto.types import TensorType
from explorer.graph.sizes.derivation import derivation_of
from explorer.matching.build import Builder
from explorer.matching.patterns.found import constant
from explorer.matching.patterns.pieces import Holding, Hole, Piece
from explorer.matching.search.trails import Fit
from explorer.matching.sites.site import Site
from explorer.rulebook.checks import Answer
from explorer.rulebook.guards import Guards, at_like_sites

_Seen = tuple[tuple[Integers | None, TensorType], ...]  # For some values, their sizes and how they are shown.


class _Likeness(NamedTuple):
    """What a rule can tell of some values."""

    key: Hashable  # With a number in place of each size that is known only at run time, and of each name for one.
    names: tuple[str, ...]  # In the order of their numbers.


class Precedent(NamedTuple):
    """The conditions that held at a site, and what was built there."""

    values: tuple[Value | None, ...]  # Of that site, as its trail numbers them.
    names: tuple[str, ...]  # Of its sizes.
    answers: list[Answer]
    guards: Guards
    builder: Builder
    result: Value
    doubted: bool
    readings: dict[Piece, Any]

    def followed_at(self, site: Site, fit: Fit, names: tuple[str, ...]) -> tuple[Builder, Value]:
        """New nodes for a like site, and their result."""
        site.doubted |= self.doubted
        site.readings = self.readings
        builder = Builder(site.root.scope, self.builder.opset, site.type_of)
        counterparts: dict[Any, Any] = dict(zip(self.values, fit.values, strict=True))
        renamed = dict(zip(self.names, names, strict=True)) if names != self.names else {}
        builder.copy_from(self.builder, counterparts, renamed)
        return builder, counterparts[self.result]


class Precedents:
    """Those of one rule on one trail, by the types and sizes that it asked for."""

    def __init__(self) -> None:
        self._asked: list[int] = []  # The numbers of those values.
        self._long: list[int] = []  # Those of the long constants, whose types a trail may leave open.
        self._known: dict[Hashable, Precedent] = {}
        self._likenesses: dict[_Seen, _Likeness] = {}

    def follow(self, site: Site, fit: Fit) -> tuple[Precedent, Builder, Value] | None:
        """The precedent of a site that has one, with the new nodes and their result."""
        if not self._known:
            return None
        key, names = self._likeness(site, fit)
        precedent = self._known.get(key)
        return precedent and (precedent, *precedent.followed_at(site, fit, names))

    def add(
        self, site: Site, fit: Fit, answers: list[Answer], guards: Guards, builder: Builder, result: Value
    ) -> None:
        """Unless the rule has seen something that a like site need not share."""
        if not _rests_only_on_what_is_alike(site, fit, builder):
            return
        asked = sorted({*self._asked, *map(fit.values.index, site.sized)})
        if asked != self._asked:
            self._asked, self._known = asked, {}
        constants = map(constant_of, fit.values)
        self._long = [number for number, known in enumerate(constants) if known and not known.key]
        key, names = self._likeness(site, fit)
        made = Precedent(
            tuple(fit.values),
            names,
            answers,
            at_like_sites(guards),
            builder,
            result,
            site.doubted,
            site.lasting_readings(),
        )
        copy, result = made.followed_at(site, fit, names)  # The match may yet change its own nodes.
        self._known[key] = made._replace(builder=copy, result=result)

    def _likeness(self, site: Site, fit: Fit) -> _Likeness:
        derivation = derivation_of(site.root.scope.graph, site.footing)
        values = map(fit.values.__getitem__, self._asked)
        seen = tuple([(derivation.fact(value).shape, derivation.shown_type(value)) for value in values])
        if self._long:
            seen += tuple([(None, site.type_of(fit.values[number])) for number in self._long])
        return self._likenesses.get(seen) or self._likenesses.setdefault(seen, _likeness_of(seen))


def _likeness_of(seen: _Seen) -> _Likeness:
    sizes: dict[Polynomial, int] = {}
    names: dict[str, int] = {}
    key: list[Hashable] = []
    for derived, (dtype, shown) in seen:
        key += dtype, derived and len(derived), shown and len(shown)
        for size in (*(derived or ()), *(shown or ())):
            if isinstance(size, Polynomial):
                key.append((sizes.setdefault(size, len(sizes)), size.lowest))
            else:
                key.append((names.setdefault(size, len(names)),) if isinstance(size, str) else size)
    return _Likeness(tuple(key), tuple(names))


def precedents_in(graph: Graph) -> dict[Hashable, Precedents]:
    """For `Graph.table`, by a rule and a trail."""
    return defaultdict(Precedents)


def _rests_only_on_what_is_alike(site: Site, fit: Fit, builder: Builder) -> bool:
    if site.is_particular or site.examined or builder.has_taken_data or builder.objection or builder.doubt:
        return False
    settings = (
        constant(found)
        for piece, found in site.bindings.found.items()
        if isinstance(piece, Hole) and piece.role is Holding.SETTING
    )
    return (
        all(known.key for known in settings if known)
        and set(fit.values).issuperset(site.sized)
        and all(dtype_of(value) for value in site.sized)  # Or it was told from the neighbours.
        and not any(node.is_wide for node in site.nodes)
        and all(
            value in fit.values for node in builder.nodes for value in node.inputs if value and value.name
        )
    )
