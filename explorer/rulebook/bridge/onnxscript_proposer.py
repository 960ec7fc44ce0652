"""An onnxscript rule as a `Proposer`."""

from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from typing import Any

import onnx

from explorer.errors import ExplorerError, Unknown
from explorer.graph.constants import constant_of
from explorer.graph.edit import splice
from explorer.graph.graph import Node
from explorer.graph.proto import protos
from explorer.graph.sizes.footing import Footing
from explorer.matching.search.prefilter import Glimpse, Prefilter
from explorer.matching.search.prospects import below
from explorer.matching.sites.site import Site
from explorer.rulebook.bridge import refusals, replacements, told_types
from explorer.rulebook.bridge.attempts import Attempt, Milestone, attempt, with_distinct_ends
from explorer.rulebook.bridge.fitting import TranslatedPattern
from explorer.rulebook.bridge.mirror import MOST_READERS, Mirror, window
from explorer.rulebook.bridge.replacements import BridgedAssessment
from explorer.rulebook.bridge.shipped import AsShipped
from explorer.rulebook.bridge.translation import Untranslatable, results_of, translate
from explorer.rulebook.checks import BUILDS, Assessment
from explorer.rulebook.examples import taken_example
from explorer.rulebook.guards import Objection
from explorer.rulebook.lookout import Disturbance, Lookout
from explorer.rulebook.proposer import About, Proposer
from explorer.rulebook.specimens.generator import Generator
from explorer.rulebook.specimens.hints import numbers_in

ACCEPTS = "onnxscript's matcher and the rule's check accept the site"
SIZES_ARE_CERTAIN = "the sizes that the rule relies on are certain"
_LEVELS_FOR_CHECKS = 2  # How far above its pattern a rule's check can look.


class OnnxscriptProposer(Proposer):
    """One `RewriteRule`, with the variants that `commute=True` made of it."""

    shipped: AsShipped

    def __init__(self, name: str, summary: str, variants: list[Any]) -> None:
        self.variants = [with_distinct_ends(rule) for rule in variants]
        self.shipped = AsShipped(variants)
        target = variants[0]._target_pattern
        if not target.output_nodes:
            raise ExplorerError(f"The pattern of {name} ends in no operator; return one from it.")
        self._first_op = target.output_nodes[0].op
        self._has_several_ends = not target.has_single_output_node
        self._height: int = target.num_nodes()
        self._translated: TranslatedPattern | None = None
        why_no_pattern, may_end_in = "", self._ends_in_its_first_operator
        try:
            translation = translate(target)
        except Untranslatable as reason:
            why_no_pattern = (
                f"The pattern of {name} {reason}, so it cannot be translated for drawing and near misses."
            )
        else:
            self.pattern = self._translated = TranslatedPattern(translation, commutes=len(variants) > 1)
            self._height = self.pattern.prefilter.height
            may_end_in = Prefilter(translation.start).may_end_in
        self.about = About(
            name, "onnxscript", name, summary, caveat=why_no_pattern, why_no_pattern=why_no_pattern
        )
        self.lookout = Lookout(self._roots_near, may_end_in=may_end_in)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.about.summary, self.shipped.variants)

    # Where to look

    def _ends_in_its_first_operator(self, glimpse: Glimpse, /) -> bool:
        _, op_type = protos.split_op(glimpse[0])
        return bool(self._first_op.matches(op_type))

    def _roots_near(self, disturbance: Disturbance) -> Iterable[Node]:
        """Their matcher and checks also look at who else reads a value."""
        read = [value for node in disturbance.moved for value in node.inputs if value]
        makers = [value.producer for value in read if value.producer and not constant_of(value)]
        starts = [*disturbance.changed, *(node for node in makers if node.live)]
        if self._has_several_ends:  # The root may lie beside or above what has changed.
            for node in list(starts):
                starts += window(node, self._height, 1)
            starts += (user for value in read for user in islice(value.users, MOST_READERS))
        return below(starts, self._height, ())

    # Judging a site

    def assess(self, root: Node) -> Assessment | None:
        levels_down = self._height if self._has_several_ends else 1
        nearby = window(root, self._height + _LEVELS_FOR_CHECKS, levels_down)
        tried = attempt(self.variants, Mirror(nearby, told_types.every_size), root)
        site = self._site(root, tried)
        if site is None or self._is_listed_at_an_earlier_root(root, tried):
            return None
        assessment = BridgedAssessment(site)
        assessment.watched += tuple(nearby)
        assessment.watched_values += tuple(value for node in site.nodes for value in node.outputs)
        if not assessment.run(ACCEPTS, lambda: self._is_accepted(site, tried)):
            return assessment
        # These two are worth a line in the checklist only where they fail.
        if assessment.run(BUILDS, lambda: self._build(assessment, tried)):
            assessment.results.pop()
            if assessment.run(SIZES_ARE_CERTAIN, lambda: self._needs_only_certain_sizes(root, tried)):
                assessment.results.pop()
        return assessment

    def _site(self, root: Node, tried: Attempt) -> Site | None:
        """The nodes that their pattern has matched, or else those that would fit but for its strictness."""
        alignment = self._translated.closest(root) if self._translated else None
        bindings = alignment.bindings if alignment else None
        if tried.stage > Milestone.PATTERN:
            nodes = tuple(sorted(tried.nodes, key=attrgetter("order")))
        elif alignment and not alignment.faults:
            nodes = alignment.bindings.nodes()
        elif tried.crash:
            nodes = (root,)
        else:
            return None
        return Site(root, nodes, bindings, Footing.DECLARED)

    def _is_listed_at_an_earlier_root(self, root: Node, tried: Attempt) -> bool:
        """A pattern with two equal ends fits the same nodes from either."""
        if not self._has_several_ends or tried.stage is not Milestone.DONE:
            return False
        earlier = (node for node in tried.nodes if node.op == root.op and node.order < root.order)
        others = (attempt(self.variants, tried.mirror, node) for node in earlier)
        return any(other.stage is Milestone.DONE and other.nodes == tried.nodes for other in others)

    def _is_accepted(self, site: Site, tried: Attempt) -> bool:
        if tried.stage > Milestone.CHECK:
            return True
        if tried.crash:
            raise Objection(tried.crash)
        if tried.stage is Milestone.CHECK:
            raise Objection(tried.reason or "the check refuses it, and gives no reason", tried.node_at_fault)
        assert self._translated
        known = refusals.objections(
            self._translated.translation, site.bindings, removes_nodes=self.variants[0].remove_nodes
        )
        raise next(known, Objection(f"onnxscript says: {tried.reason}", tried.node_at_fault))

    def _build(self, assessment: BridgedAssessment, tried: Attempt) -> bool:
        if tried.stage is not Milestone.DONE:
            raise Objection(tried.crash or tried.reason or "its replacement function returned nothing")
        if self.variants[0].as_function:
            raise Objection("as_function=True is not supported")
        replacements.build(assessment, tried)
        return True

    def _needs_only_certain_sizes(self, root: Node, tried: Attempt) -> bool:
        """Told by asking the rule again without the other sizes. Raises Unknown if it then does otherwise."""
        integers = replacements.stored_integers(tried)
        trusted = told_types.certain_sizes if integers else told_types.certain_or_declared_sizes
        near = [value for node in tried.nodes for value in (*node.inputs, *node.outputs) if value]
        everything = [*sorted(near, key=attrgetter("name")), *tried.mirror.values.values()]
        uncertain = next(
            (value for value in everything if trusted(value) != told_types.every_size(value)), None
        )
        if uncertain is None:
            return True
        again = attempt(self.variants, Mirror(list(tried.mirror.twins), trusted), root)
        if again.stage is Milestone.DONE and replacements.stored_integers(again) == integers:
            return True
        raise Unknown(
            f"{uncertain.name} is taken to be {uncertain.type(told_types.EFFORT)}, which may be wrong"
        )

    def plan(self, assessment: Assessment) -> splice.Edit | None:
        edit = super().plan(assessment)
        if edit and isinstance(assessment, BridgedAssessment):
            assessment.annotate(edit)
        return edit

    def generator(self) -> Generator | None:
        rule = self.variants[0]
        try:
            results = results_of(rule._target_pattern)
        except Untranslatable:
            return None
        return Generator(results, numbers_in([rule._condition_function]), has_examples=False)

    def example(self) -> onnx.ModelProto:
        generator = self.generator()
        found = generator and taken_example(None, generator, self.assess, self.shipped.progress)
        return found or super().example()
