"""What a fused node stands for: its way out, whatever the target, shown on a small model of its own."""

from functools import cache
from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError
from explorer.graph.calls import called_scope
from explorer.graph.graph import Node
from explorer.graph.indexing import build_graph
from explorer.graph.proto import protos
from explorer.graph.storage.source import load
from explorer.review.index.match import Match
from explorer.rulebook.bodies.lookup import has_a_body
from explorer.rulebook.catalog import Catalog, installed
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.runtimes.sandbox import NotRun


class Expanded(NamedTuple):
    """A node and its definition, as a match that belongs to no review. So no decision can outdate it."""

    match: Match

    @property
    def op(self) -> str:
        return protos.op_name(self.match.site.root.proto)

    @property
    def nodes(self) -> list[Node]:
        """Those that the fused one stands for."""
        return [node for node in _new_nodes(self.match) if node.op != "Constant"]

    @property
    def definition(self) -> str:
        """A sentence on where the nodes come from."""
        if self.match.proposer.pattern:
            return self.match.proposer.about.summary
        owner = "The model" if called_scope(self.match.site.root) else "ONNX"
        return f"{owner} defines it by this function body. What does nothing at this site is left out."

    def to_proto(self) -> onnx.ModelProto:
        return _after(self.match)

    def __str__(self) -> str:
        ops = ", ".join(node.op for node in self.nodes) or "nothing"
        return f"{self.op} at {self.match.place} stands for {ops}"


def can_expand(node: Node, rules: Catalog) -> bool:
    return any(match.state is State.READY for match in _definitions(node, rules))


def fused_results(match: Match, rules: Catalog) -> list[str]:
    """The operators of a match's new nodes that ONNX, the model or a rule defines by others."""
    opset = match.assessment.opset

    def is_fused(node: Node) -> bool:
        if schema := protos.schema(node.op, opset):
            return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
        return has_a_body(node) or any(node.op in (way.lookout.root_ops or ()) for way in _ways_out(rules))

    return list(dict.fromkeys(node.op for node in match.assessment.new_nodes if is_fused(node)))


def expand_node(node: Node, rules: Catalog) -> Expanded:
    return _in_a_model_of_its_own(_definition(node, rules).to_proto(), node.first_output_name, rules)


def expand_result(match: Match, rules: Catalog, op: str | None = None) -> Expanded:
    """For the new node of this operator, or else for the last that is fused."""
    fused = [each for each in fused_results(match, rules) if op in (None, each)]
    made = [node for node in _new_nodes(match) if node.op in fused[-1:]]
    if not made:
        raise ExplorerError(f"{match.rule} at {match.place} makes no fused node; expand a node by its name.")
    return _in_a_model_of_its_own(_after(match), made[-1].first_output_name, rules)


def _in_a_model_of_its_own(model: onnx.ModelProto, result: str, rules: Catalog) -> Expanded:
    source = load(model)
    node = build_graph(source.skeleton, source.weights, {}).main.values[result].producer
    assert node
    return Expanded(_definition(node, rules))


def _definition(node: Node, rules: Catalog) -> Match:
    found = _definitions(node, rules)
    for match in found:
        if match.state is State.READY:
            return match
    subject = f"{protos.op_name(node.proto)} at {node.label}"
    if found:
        raise ExplorerError(f"{subject} cannot be expanded. {found[0].reasons[0]}")
    raise ExplorerError(f"{subject} has neither a function body nor a formula; choose a fused node.")


def _definitions(node: Node, rules: Catalog) -> list[Match]:
    """An approximation is none, and nor is another spelling of the same operator."""
    found = []
    for way in _ways_out(rules):
        ops = way.lookout.root_ops
        assessment = way.assess(node) if ops is None or node.op in ops else None
        if not assessment or assessment.is_other_case or way.about.approximates:
            continue
        if all(new.op != node.op for new in assessment.new_nodes):
            found.append(Match(way, assessment))
    return found


def _ways_out(rules: Catalog) -> list[Proposer]:
    """Also those that the review has left out. A formula reads better than a function body, so it comes first."""
    known = _installed_ways_out() | {rule.name: rule for rule in rules if rule.about.way_out}
    return sorted(known.values(), key=lambda way: way.pattern is None)


@cache
def _installed_ways_out() -> dict[str, Proposer]:
    return {rule.name: rule for rule in installed() if rule.about.way_out}


def _new_nodes(match: Match) -> list[Node]:
    edit = match.preview()
    return [node for node in edit.added if not node.is_provisional] if edit else []


def _after(match: Match) -> onnx.ModelProto:
    try:
        return match.site_models().site.after
    except NotRun as reason:
        raise ExplorerError(f"{match.rule} at {match.place} cannot be cut out: {reason}.") from None
