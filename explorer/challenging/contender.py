"""The rule under challenge, applied to a whole small model as its users would apply it."""

from dataclasses import replace
from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError, brief
from explorer.graph.edit.snapshot import finished
from explorer.graph.graph import Graph, Node
from explorer.graph.indexing import build_graph
from explorer.graph.opsets.upgrade import upgrade
from explorer.graph.sizes.footing import Footing
from explorer.graph.storage.source import load
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import CRASH, Assessment, Outcome, State, describe_crash
from explorer.rulebook.conditions import Condition
from explorer.rulebook.node_rules import proposer_for
from explorer.rulebook.pattern_rules import PatternProposer
from explorer.rulebook.proposer import Proposer

SEVERAL = "several checks"
_MOST_REWRITES = 40  # For each node of the model.


class Attempted(NamedTuple):
    """What a rule made of a model. At most one of `result` and `trouble` is set."""

    result: onnx.ModelProto | None = None
    trouble: str = ""  # A sentence on how the rule raised, or never finished.
    fits: bool = True  # Whether its pattern is there.
    objection: str = ""  # The sentence of the one check that blocks a match, or SEVERAL.


def conditions_of(rule: Proposer) -> list[Condition]:
    return list(rule.definition.conditions) if isinstance(rule, PatternProposer) else []


def trusts_inputs_not_to_be_empty(rule: Proposer) -> bool:
    return isinstance(rule, PatternProposer) and rule.definition.trusts >= Footing.NOT_EMPTY


def without(rule: Proposer, index: int) -> Proposer:
    """The rule with one of its conditions left out."""
    assert isinstance(rule, PatternProposer)
    kept = [condition for i, condition in enumerate(conditions_of(rule)) if i != index]
    about = replace(rule.about, requirements=tuple(condition.sentence for condition in kept))
    return proposer_for(about, replace(rule.definition, conditions=kept))


def apply(rule: Proposer, model: onnx.ModelProto) -> Attempted:
    """Ours with the guards and any upgrade that it waits for. One of onnxscript's as onnxscript does."""
    try:
        if rule.shipped:
            result = rule.shipped.rewritten(model)
            return Attempted(result, fits=result is not None)
        return _apply_ours(rule, model)
    except ExplorerError as error:
        return Attempted(trouble=brief(error))
    except (Exception, SystemExit) as error:
        return Attempted(trouble=describe_crash(error))


class Hearing(NamedTuple):
    """What one condition says of a model that holds the pattern."""

    objects: bool
    reads: frozenset[str]  # The names of the parts that it looks at.


def hear(rule: Proposer, index: int, model: onnx.ModelProto) -> list[Hearing]:
    """One for each site at which the condition is asked."""
    source, condition = load(model), conditions_of(rule)[index]
    found = assessments(rule, build_graph(source.skeleton, source.weights, {}))
    return [
        Hearing(result.outcome is not Outcome.PASSED, frozenset(piece.label for piece in result.reads))
        for assessment in found
        for result in assessment.results
        if result.about == condition
    ]


def assessments(rule: Proposer, graph: Graph) -> list[Assessment]:
    catalog = Catalog.showing(rule)
    found = (catalog.assess(rule, root) for root in _roots(rule, graph))
    return [assessment for assessment in found if assessment]


def _roots(rule: Proposer, graph: Graph) -> list[Node]:
    ops = rule.lookout.root_ops
    nodes = (node for scope in graph.scopes.values() for node in scope.in_order() if not node.is_provisional)
    return [node for node in nodes if ops is None or node.op in ops]


def _apply_ours(rule: Proposer, model: onnx.ModelProto) -> Attempted:
    try:
        source = load(model)
        graph = build_graph(source.skeleton, source.weights, {})
    except ExplorerError:
        return Attempted(fits=False)
    found = assessments(rule, graph)
    if waiting := [assessment.opset for assessment in found if assessment.state is State.WAITING]:
        try:
            graph = upgrade(graph, max(waiting))
        except ExplorerError:
            return Attempted()
        found = assessments(rule, graph)
    objection = _objection(found)
    for done in range(_MOST_REWRITES * len(graph)):
        ready = [assessment for assessment in found if assessment.state is State.READY]
        if not ready and not done:
            return Attempted(None, next(filter(None, map(_crash, found)), ""), bool(found), objection)
        if not ready:
            result = finished(graph)
            source.weights.restore(result)
            return Attempted(result, objection=objection)
        edit = rule.plan(ready[-1])
        assert edit
        edit.apply()
        found = assessments(rule, graph)
    return Attempted(trouble="it matches its own result again and again, and never finishes")


def _objection(found: list[Assessment]) -> str:
    against = {it.sentence for each in found for it in each.results if it.outcome is not Outcome.PASSED}
    return against.pop() if len(against) == 1 else SEVERAL if against else ""


def _crash(assessment: Assessment) -> str:
    """A condition may trip over what another one rules out. That is no fault."""
    against = [result for result in assessment.results if result.outcome is not Outcome.PASSED]
    return against[0].detail if against and all(result.detail.startswith(CRASH) for result in against) else ""
