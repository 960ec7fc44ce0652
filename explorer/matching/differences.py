"""Putting each difference between a pattern and a model into a sentence."""

from dataclasses import dataclass, field

import numpy as np

from explorer.graph.index import Node, Value
from explorer.graph.types import show_array
from explorer.matching.align import Alignment, Fault, Goal, Kind, Reference, constant, is_weight, producer
from explorer.matching.language import Call, Expr, Hole, Literal

_ROLES = {("Pow", "Y"): "exponent", ("Div", "B"): "divisor", ("Conv", "B"): "bias", ("Gemm", "C"): "bias"}
_ROLES |= dict.fromkeys([(op, "B") for op in ("ConvTranspose", "QLinearConv", "LayerNormalization")], "bias")


@dataclass(frozen=True, slots=True)
class Difference:
    kind: str
    node: str  # The name of the model's node at fault.
    summary: str  # A few words that are the same at every site with this difference.
    _sentence: str = field(repr=False)
    _node: Node = field(repr=False, compare=False)
    _place: Expr | None = field(repr=False, compare=False)  # The operator of the pattern to mark.

    def __str__(self) -> str:
        return self._sentence


def differences(alignment: Alignment) -> tuple[Difference, ...]:
    faults = sorted(alignment.faults, key=lambda fault: fault.node.order)
    return tuple(_difference(fault, alignment) for fault in faults)


def show_literal(literal: Literal) -> str:
    value = np.asarray(literal.value)
    return show_array(value.astype(np.float32) if value.dtype == float else value)


def _difference(fault: Fault, alignment: Alignment) -> Difference:
    kind, node, goal = fault
    expr, name = goal.expr, node.label
    place: Expr | None = goal.call
    if kind is Kind.OPERATOR and isinstance(expr, Call):
        place, summary = expr, f"{node.op} for {expr.op}"
        sentence = f"{name} is {_a(node.op)}; the rule needs {_a(expr.op)}."
    elif kind is Kind.SWAPPED:
        first, second = (value.name if value else "nothing" for value in node.inputs)
        place, summary = expr, f"{node.op} swapped"
        sentence = f"{name} reads {first} and then {second}; the rule needs them the other way round."
    elif kind is Kind.EXTRA:
        source = next((v for v in node.inputs if v and not is_weight(v)), None)
        before = maker.label if (maker := producer(source)) else source.name if source else "the start"
        after = goal.reader.label if goal.reader else "the end"
        summary = f"extra {node.op}"
        sentence = f"{name}, {_a(node.op)}, stands between {before} and {after}; the rule has no such node."
    elif kind is Kind.MISSING and isinstance(expr, Call):
        place, summary = expr, f"no {expr.op}"
        read = goal.found.name if isinstance(goal.found, Value) else "its input"
        where = f"before {name}, which reads {read} directly" if goal.reader else f"after {name}"
        sentence = f"The rule needs {_a(expr.op)} {where}; the model has none."
    else:
        summary, sentence = _argument(node, goal, alignment)
    return Difference(kind.value, name, summary, sentence, node, place)


def _argument(node: Node, goal: Goal, alignment: Alignment) -> tuple[str, str]:
    expr, found, name = goal.expr, goal.found, node.label
    slot = goal.slot.name if goal.slot else "input"
    role = _ROLES.get((node.op, slot), "operand" if slot in ("A", "B", "X", "input", "data") else slot)
    other = alignment.bound.get(expr)
    if isinstance(expr, Literal):
        wanted = "none" if expr.value is None else show_literal(expr)
    elif isinstance(other, Value) and not constant(other):
        readers = (n.label for _, n in alignment.pairs if n is not node and other in n.inputs)
        wanted = other.name + next((f", which {reader} also reads" for reader in readers), "")
        if isinstance(found, Value):
            return f"{node.op} reads another value", f"{name} reads {found.name}; the rule needs {wanted}."
    elif known := constant(other):
        wanted = f"the same {expr._label or 'constant'} as elsewhere, {known}"
    else:
        wanted = expr._wanted if isinstance(expr, Hole) else "another value"
    if found is None:
        return f"{node.op} has no {role}", f"{name} has no {role}; the rule needs {wanted}."
    if isinstance(found, Reference):
        origin = f"comes from the function's attribute {found.name}" if found.name else "is no plain constant"
        return f"{role} is not constant", f"The {role} of {name} {origin}; the rule needs {wanted}."
    if wanted == "none" and isinstance(found, Value):
        return f"{node.op} has {_a(role)}", f"{name} has {_a(role)}, {found.name}; the rule needs none."
    if known := constant(found):
        summary = f"{node.op} by {known}" if role == "operand" else f"{role} {known}"
        return summary, f"The {role} of {name} is {known}; the rule needs {wanted}."
    assert isinstance(found, Value)
    origin = "computed at run time" if found.producer else "an input that a caller can set"
    return (
        f"{node.op}'s {role} is not constant",
        f"The {role} of {name} is {found.name}, {origin}; the rule needs {wanted}.",
    )


def _a(noun: str) -> str:
    return f"{'an' if noun[:1] in 'AEIOUaeiou' else 'a'} {noun}"
