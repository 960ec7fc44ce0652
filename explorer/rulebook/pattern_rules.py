"""Proposing rewrites by a rule of our own language: match its pattern, ask its conditions, build its replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import onnx

from explorer.graph.graph import Node, Value
from explorer.graph.sizes.footing import Footing
from explorer.graph.sizes.fragile_nodes import Danger, FragileNodes, may_be_a_step
from explorer.matching.authoring import further_results
from explorer.matching.build import Builder, lowest_opset, operators
from explorer.matching.patterns.copies import COPYING_OPS
from explorer.matching.patterns.pieces import Piece
from explorer.matching.search.align import TooHard
from explorer.matching.search.pattern import Pattern
from explorer.matching.search.prefilter import Prefilter
from explorer.matching.search.trails import Fit, Trails
from explorer.matching.sites.site import Site
from explorer.rulebook import guards
from explorer.rulebook.checks import BUILDS, Answer, Assessment, Outcome, State
from explorer.rulebook.conditions import Condition
from explorer.rulebook.lookout import Disturbance, Lookout
from explorer.rulebook.precedents import Precedents, precedents_in
from explorer.rulebook.proposer import About, Proposer

if TYPE_CHECKING:
    from explorer.rulebook.specimens.generator import Generator

_MISLEADS_NONE = "the result does not mislead a runtime's optimiser"
_ALIGNMENTS = 16  # Tried per site, when the operands fit in several ways and a condition fails.


@dataclass
class Definition:
    """What the author of a rule wrote."""

    pattern: Piece
    parts: Sequence[Piece]  # All that have a name in the class.
    conditions: Sequence[Condition]
    opset: int
    instance_at: Callable[[Site], Any]  # The `self` of the conditions and of `replacement`.
    trusts: Footing
    # Whether its answers depend on the site alone. A user's rule may print, count or read a notebook's variable.
    is_pure: bool = False

    @cached_property
    def first_footing(self) -> Footing:
        return min(self.trusts, Footing.NOT_EMPTY)


class PatternProposer(Proposer):
    """A `Rule` class at work."""

    def __init__(self, about: About, definition: Definition) -> None:
        self.about = about
        self.definition = definition
        self.pattern = self._pattern = Pattern(definition.pattern)

    @cached_property
    def _prefilter(self) -> Prefilter:
        return self._pattern.prefilter

    @cached_property
    def lookout(self) -> Lookout:  # type: ignore[override]
        prefilter = self._prefilter
        return Lookout(
            self._roots_near,
            root_ops=prefilter.roots,
            ops=prefilter.ops | COPYING_OPS if prefilter.sees_through else prefilter.ops,
            may_end_in=prefilter.may_end_in if prefilter.height > 1 else None,
            likely_roots=lambda nodes: list(filter(prefilter.has_its_number, nodes)),
        )

    @cached_property
    def _trails(self) -> Trails:
        return Trails(self.definition.pattern)

    def _roots_near(self, disturbance: Disturbance) -> Iterator[Node]:
        return self._prefilter.roots_near(disturbance.changed)

    def generator(self) -> Generator:
        from explorer.rulebook.specimens.generator import Generator  # Slow to import.
        from explorer.rulebook.specimens.hints import numbers_in

        definition = self.definition
        return Generator(
            [definition.pattern], numbers_in([definition.instance_at]), lowest_opset=definition.opset
        )

    def example(self) -> onnx.ModelProto:
        from explorer.rulebook.examples import example, taken_example

        definition = self.definition
        written = partial(
            example, self.name, definition.pattern, definition.parts, definition.opset, self.assess
        )
        return taken_example(written, self.generator(), self.assess) or written()

    def assess(self, root: Node) -> Assessment | None:
        first_blocked = None
        try:
            for fit in islice(self._trails.fits(root), _ALIGNMENTS):
                assessment = self._on_the_firmest_footing(root, fit)
                if assessment.state is not State.BLOCKED:
                    return assessment
                if first_blocked is None or (first_blocked.is_other_case and not assessment.is_other_case):
                    first_blocked = assessment
        except TooHard:
            return first_blocked or _given_up(root)
        return first_blocked

    def _on_the_firmest_footing(self, root: Node, fit: Fit) -> Assessment:
        """Starting from the same one each time keeps one match from depending on another."""
        bindings, nodes = fit.bindings, fit.bindings.nodes()
        like = fit if fit.trail and self.definition.is_pure else None
        best = latest = self._judge(Site(root, nodes, bindings, self.definition.first_footing), like)
        while self._a_looser_footing_may_tell(latest):
            latest = self._judge(Site(root, nodes, bindings, Footing(latest.site.footing + 1)))
            # A looser footing may know less of some size. That must not block a match that was ready.
            if latest.state is State.READY or latest.failed or best.state is not State.READY:
                best = latest
        return best

    def _judge(self, site: Site, fit: Fit | None = None) -> Assessment:
        """With its `fit`, a site may follow a precedent, or set one."""
        assessment = Assessment(site, self.definition.opset)
        all_hold = True
        for piece in self._prefilter.unshared:
            for value in site.bindings.values(piece):
                assessment.watched_values += (value,)
                sentence = f"nothing else reads {piece.name}"
                all_hold &= assessment.run(sentence, guards.is_unshared, site, value)
        for spelling in self._prefilter.checked:
            if site.bindings.has(spelling):
                all_hold &= assessment.run(spelling.sentence, spelling.test, site)
        fit = fit if all_hold else None
        if fit and (followed := self._precedents(site, fit).follow(site, fit)):
            precedent, builder, result = followed
            assessment.results += precedent.answers
            assessment.opset = builder.opset
            self._guard(assessment, builder, {result: self._result_at(site)}, precedent.guards)
        else:
            self._ask_the_rule(assessment, fit, all_hold=all_hold)
        for item in site.sharers:
            if isinstance(item, Value):
                assessment.watched_values += (item,)
            else:
                assessment.watched += (item,)
        return assessment

    def _ask_the_rule(self, assessment: Assessment, fit: Fit | None, *, all_hold: bool) -> None:
        site, start = assessment.site, len(assessment.results)
        instance = self.definition.instance_at(site)
        for condition in self.definition.conditions:
            if condition.when is None or site.bindings.has(condition.when):
                all_hold &= assessment.run(condition, condition.test, instance)
        answers = assessment.results[start:]

        def build() -> bool:
            builder, results = self._built(assessment, instance)
            applicable = guards.for_a_pattern_at(site)
            self._guard(assessment, builder, results, applicable)
            if fit and assessment.all_hold and not assessment.further_results:
                self._precedents(site, fit).add(site, fit, answers, applicable, builder, *results)
            return True

        # A site with an undecided condition is built too, for its preview.
        if all_hold or not (assessment.failed or self._a_looser_footing_may_tell(assessment)):
            is_built = assessment.run(BUILDS, build)
            # Failing to build is a finding only if every condition holds. Otherwise the rule may just have
            # tripped over what the undecided condition would rule out.
            if is_built or not all_hold:
                assessment.results.pop()

    def _precedents(self, site: Site, fit: Fit) -> Precedents:
        return site.root.scope.graph.table(precedents_in)[self, fit.trail]

    def _result_at(self, site: Site) -> Value:
        result = site.bindings.get(self.definition.pattern)
        assert isinstance(result, Value)
        return result

    def _built(self, assessment: Assessment, instance: Any) -> tuple[Builder, dict[Value, Value]]:
        site = assessment.site
        result = self._result_at(site)
        formulas = further_results.formulas(instance.replacement(), result)
        if len(formulas) > 1:
            assessment.further_results = tuple(value for value in formulas if value is not result)
            assessment.watched_values += tuple(further_results.watched_values(site, formulas))
            for value in assessment.further_results:
                if not further_results.is_needed(site, value):
                    del formulas[value]
        assessment.opset = lowest_opset(operators(formulas.values()), assessment.opset)
        builder = Builder(site.root.scope, assessment.opset, site.type_of)
        return builder, builder.results(formulas)

    def _guard(
        self, assessment: Assessment, builder: Builder, results: dict[Value, Value], applicable: guards.Guards
    ) -> None:
        assessment.guard(builder, results, applicable)
        if danger := _danger_in(assessment):
            assessment.results.append(
                Answer(_MISLEADS_NONE, Outcome.FAILED, danger.detail, remedy=danger.remedy)
            )

    def _a_looser_footing_may_tell(self, assessment: Assessment) -> bool:
        site = assessment.site
        if not site.doubted or site.footing >= self.definition.trusts or assessment.failed:
            return False
        # Symbolic inference takes seconds, so it serves only a match that nothing else keeps from being ready.
        return site.footing < Footing.DECLARED or assessment.state is State.BLOCKED


def _danger_in(assessment: Assessment) -> Danger | None:
    """Whether the rewrite would let an optimiser see through the steps before a fragile node."""
    assert assessment.replacement
    site = assessment.site
    for new, old in assessment.replacement.results.items():
        is_removal = new.producer is not None and new.producer.op == "Identity"
        if not is_removal and not may_be_a_step(old, site.footing):
            continue
        fragile = site.root.scope.graph.table(FragileNodes)
        if danger := fragile.by_step.get(old) or (fragile.by_tensor.get(old) if is_removal else None):
            return danger
    return None


def _given_up(root: Node) -> Assessment:
    assessment = Assessment(Site(root, (root,)))
    assessment.results.append(
        Answer("the search ends in time", Outcome.FAILED, "the operands fit in too many orders")
    )
    return assessment
