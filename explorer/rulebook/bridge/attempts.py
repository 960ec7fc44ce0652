"""Running an onnxscript rule at one node of a mirror."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxscript
from onnxscript.rewriter import _matcher

from explorer.graph.graph import Node
from explorer.rulebook.bridge.mirror import Mirror
from explorer.rulebook.checks import describe_crash

_PACKAGE = Path(onnxscript.__file__).parent
# How the paths of its machinery start. An error is placed in the rule's own code instead.
MACHINERY = (str(_PACKAGE / "rewriter" / "_"), str(_PACKAGE / "_internal"))
_SAYS_NOTHING = ("", "Condition function check failed")


class Milestone(IntEnum):
    """How far a rule got."""

    PATTERN = 0
    CHECK = 1
    REPLACEMENT = 2
    DONE = 3


@dataclass
class Attempt:
    """What came of trying one rule at one node."""

    mirror: Mirror
    stage: Milestone = Milestone.PATTERN  # The one at which it stopped.
    match: Any = None  # Their MatchResult.
    replacement: Any = None  # Their ReplacementSubgraph, once DONE.
    crash: str = ""  # What the rule's code raised, and where.

    def log(self, rule: object, graph: object, node: object, match: Any, status: Any) -> None:
        """Lets this serve as their tracer, the only way to get at a match that the check has refused."""
        self.match = match
        if status.name == "CONDITION_FAILED":
            self.stage = Milestone.CHECK

    @property
    def nodes(self) -> set[Node]:
        return {self.mirror.nodes[twin] for twin in self.match.nodes} if self.match is not None else set()

    @property
    def reason(self) -> str:
        """The rule's own words for a refusal, if it has any."""
        reason: str = self.match.reason if self.match is not None else ""
        return "" if reason in _SAYS_NOTHING else reason

    @property
    def node_at_fault(self) -> Node | None:
        """The matched node that the refusal names, or that reads a value which it names."""
        nodes = sorted(self.nodes, key=lambda node: node.order)
        for twin in self.match.failure_nodes_and_values if nodes else ():
            for node in nodes:
                if node is self.mirror.nodes.get(twin):
                    return node
                if twin in self.mirror.values and self.mirror.values[twin] in node.inputs:
                    return node
        return None


def attempt(variants: Sequence[Any], mirror: Mirror, root: Node) -> Attempt:
    """That of the first variant that rewrites the site or raises, or else of the one that gets furthest."""
    attempts = []
    for rule in variants:
        current = Attempt(mirror)
        try:
            _run(rule, current, mirror.twins[root])
        except (Exception, SystemExit) as error:
            current.crash = describe_crash(error, MACHINERY)
        if current.stage is Milestone.DONE or current.crash:
            return current
        attempts.append(current)
    return max(attempts, key=lambda each: each.stage)


def _run(rule: Any, current: Attempt, root: ir.Node) -> None:
    """Their `try_rewrite` in its two steps. It would also raise on a `_version=` for which we can wait."""
    model = current.mirror.model
    if rule.graph_pre_visitor:
        rule.graph_pre_visitor()
    try:
        match = rule.match(
            model, model.graph, root, check_nodes_are_removable=rule.remove_nodes, tracer=current
        )
        if match:
            current.stage, current.match = Milestone.REPLACEMENT, match
            current.replacement = rule._replacement_pattern.get_replacement(match)
            if current.replacement is not None:
                current.stage = Milestone.DONE
    finally:
        if rule.graph_post_visitor:
            rule.graph_post_visitor()


class _DistinctEnds(_matcher.SimplePatternMatcher):
    """Theirs lets one node be two ends of a pattern, so a rule that merges equal nodes would match each alone."""

    def _multi_match(self, candidate: Iterable[ir.Node], check_removable: bool) -> Any:
        ends = list(candidate)
        if len(set(ends)) < len(ends):
            return self._match.fail("one node cannot be two ends of the pattern")
        return super()._multi_match(ends, check_removable)


def with_distinct_ends(rule: Any) -> Any:
    """The user's own rule stays as it is."""
    if type(rule._matcher) is not _matcher.SimplePatternMatcher:
        return rule
    mended = copy(rule)
    mended._matcher = _DistinctEnds(rule._target_pattern)
    return mended
