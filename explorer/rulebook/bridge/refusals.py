"""Saying plainly where onnxscript's matcher is stricter than the translated pattern."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from explorer.errors import count
from explorer.graph.constants import constant_of, is_stored
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.protos import COMMUTATIVE
from explorer.matching.patterns import literals
from explorer.matching.patterns.pieces import Call, Literal, Piece
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.goals import Fault, FaultKind, Goal
from explorer.matching.sites.bindings import Bindings
from explorer.rulebook.bridge.translation import Translation
from explorer.rulebook.guards import Objection


def swapped_pairs(alignment: Alignment) -> list[Fault]:
    """The commutative nodes that fit only the other way round, which onnxscript does not try by itself."""
    faults = []
    for call, node in alignment.bindings.played:
        operands = [argument.piece for argument in call.arguments if argument.position is not None]
        if node.op == call.op and node.op in COMMUTATIVE and len(operands) == len(node.inputs) == 2:
            as_written = _count_fits(operands, node.inputs, alignment.bindings)
            if _count_fits(operands, node.inputs[::-1], alignment.bindings) > as_written:
                faults.append(Fault(FaultKind.SWAPPED, node, Goal(call, node.outputs[0])))
    return faults


def _count_fits(operands: list[Piece], inputs: tuple[Value | None, ...], bindings: Bindings) -> int:
    def fits(piece: Piece, value: Value | None) -> bool:
        if isinstance(piece, Literal):
            known = constant_of(value)
            return known is not None and literals.holds(piece, known)
        return bindings.has_met(piece, value)

    return len([piece for piece, value in zip(operands, inputs, strict=True) if fits(piece, value)])


def is_other_domain(fault: Fault) -> bool:
    """Whether a node is the operator that the pattern names, but for its domain."""
    call = fault.goal.piece
    if fault.kind is not FaultKind.OPERATOR or not isinstance(call, Call):
        return False
    domain, op_type = protos.split_op(call.op)
    return fault.node.proto.op_type == op_type and fault.node.proto.domain != domain


def hint(fault: Fault) -> str:
    """What an onnxscript user writes to get past this difference, if there is such a thing."""
    if fault.kind is FaultKind.SWAPPED and fault.node.op in COMMUTATIVE:
        return "RewriteRuleSet([rule], commute=True) tries both orders."
    if is_other_domain(fault):
        return f'Give that operator _domain="{fault.node.proto.domain}" in the pattern.'
    return ""


def objections(translation: Translation, bindings: Bindings, *, removes_nodes: bool) -> Iterator[Objection]:
    """What their matcher holds against a site that the translated pattern fits."""
    first_players: dict[Call, Node] = {}
    scope = bindings.played[0][1].scope
    for call, node in bindings.played:
        first = first_players.setdefault(call, node)
        if node.scope is not scope:
            yield Objection(f"{node.label} is outside {scope}, and onnxscript matches within one graph", node)
        if first is not node:
            yield Objection(
                f"the pattern has one {call.op} where the model has {first.label} and {node.label}", node
            )
        yield from _about_attributes(translation.originals[call], node)
        yield from _about_inputs(translation.originals[call], call, node)
    if removes_nodes:
        yield from _about_other_readers(translation, bindings)


def _about_attributes(original: Any, node: Node) -> Iterator[Objection]:
    for name, attribute in original.attributes.items():
        if node.attribute(name) is None and not attribute.can_match_none:
            yield Objection(
                f"{node.label} does not state the attribute {name}, and onnxscript matches only those that are stated",
                node,
                f"Leave {name} out of the pattern, and test it in the rule's check.",
            )
    for attribute in node.proto.attribute:
        if not original.allow_other_attributes and attribute.name not in original.attributes:
            yield Objection(
                f"{node.label} states the attribute {attribute.name}, and the pattern allows no others",
                node,
                "Drop _allow_other_attributes=False.",
            )


def _about_inputs(original: Any, call: Call, node: Node) -> Iterator[Objection]:
    has, needs = count(len(node.inputs), "input"), len(original.inputs)
    if len(node.inputs) > needs and not original.allow_other_inputs:
        remedy = "List the others too, or pass _allow_other_inputs=True."
        yield Objection(f"{node.label} has {has}, and the pattern lists {needs}", node, remedy)
    if any(
        wanted is not None and not wanted.can_match_none for wanted in original.inputs[len(node.inputs) :]
    ):
        yield Objection(
            f"{node.label} has {has}, and the pattern lists {needs}; opset {node.scope.opset} keeps the rest as "
            "attributes",
            node,
            "Upgrade the model, or write them as attributes in the pattern.",
        )
    for argument, value in zip(call.arguments[:needs], node.inputs, strict=False):
        known = constant_of(value)
        if not (value and known and isinstance(argument.piece, Literal)):
            continue
        if value.producer and not is_stored(value):
            yield Objection(
                f"{value.name} comes from a {value.producer.op}, and onnxscript matches only stored constants",
                node,
                "Fold the model's constants first.",
            )
        elif known.shape and not np.ndim(argument.piece.value):
            yield Objection(
                f"{value.name} is {known.type}, and a number in an onnxscript pattern matches only a scalar",
                node,
                "Write a list in the pattern, or a variable that the rule's check tests.",
            )


def _about_other_readers(translation: Translation, bindings: Bindings) -> Iterator[Objection]:
    nodes = bindings.nodes()
    results = {value for piece in translation.results for value in bindings.values(piece)}
    remedy = "With remove_nodes=False, the rule keeps the nodes that others need."
    for node in nodes:
        for value in node.outputs:
            others = [user for user in value.users if user not in nodes]
            if value not in results and value.is_output:
                yield Objection(f"{value.name} is an output of {value.scope}", node, remedy)
            elif value not in results and others:
                reader = min(others, key=lambda user: user.order)
                yield Objection(f"{value.name} is also read by {reader.label}", node, remedy)
