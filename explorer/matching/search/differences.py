"""Putting each difference between a pattern and a model into a sentence."""

from dataclasses import dataclass, field
from typing import NamedTuple

from explorer.errors import count
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import show_type_code
from explorer.matching.patterns.found import Reference, constant, is_weight, producer
from explorer.matching.patterns.literals import show_literal
from explorer.matching.patterns.pieces import Call, Hole, Literal, Output, Piece
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.goals import Fault, FaultKind, Goal
from explorer.matching.sites.bindings import Bindings

_PLAIN_OPERANDS = ("A", "B", "X", "input", "data")  # Names in schemas that would tell a reader nothing.
_ROLES = {("Pow", "Y"): "exponent", ("Div", "B"): "divisor", ("Conv", "B"): "bias", ("Gemm", "C"): "bias"}
_ROLES |= dict.fromkeys([(op, "B") for op in ("ConvTranspose", "QLinearConv", "LayerNormalization")], "bias")


@dataclass(frozen=True, slots=True)
class Difference:
    """One thing that keeps a rule from matching a site. `str()` gives the whole sentence."""

    kind: str
    node: str  # The name of the model's node at fault.
    summary: str  # A few words that are the same at every site with this difference.
    _sentence: str = field(repr=False)
    _node: Node = field(repr=False, compare=False)
    _place: Piece | None = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self._sentence


def marked_by(difference: Difference) -> tuple[Node, Piece | None]:
    """The node of the model and the operator of the pattern at which a drawing marks a difference."""
    return difference._node, difference._place


class _Words(NamedTuple):
    summary: str
    sentence: str


def differences(alignment: Alignment) -> tuple[Difference, ...]:
    faults = sorted(alignment.faults, key=lambda fault: fault.node.order)
    return tuple(_difference(fault, alignment.bindings) for fault in faults)


def _difference(fault: Fault, bindings: Bindings) -> Difference:
    kind, node, goal = fault
    piece = goal.piece
    place: Piece | None = goal.call
    if kind is FaultKind.OPERATOR and isinstance(piece, Call):
        place, words = piece, _wrong_operator(node, piece)
    elif kind is FaultKind.MISSING and isinstance(piece, Call):
        place, words = piece, _missing(node, goal, piece)
    elif kind is FaultKind.SWAPPED:
        place, words = piece, _swapped(node)
    elif kind is FaultKind.EXTRA:
        words = _extra(node, goal)
    elif kind is FaultKind.OUTPUT and isinstance(piece, Call):
        words = _wrong_output_count(node, piece)
    elif kind is FaultKind.OUTPUT and isinstance(piece, Output):
        words = _wrong_output(node, goal, piece)
    elif isinstance(goal.found, list):
        words = _wrong_inputs(node, goal, goal.found, bindings)
    else:
        words = _wrong_argument(node, goal, bindings)
    return Difference(kind.value, node.label, words.summary, words.sentence, node, place)


def _wrong_operator(node: Node, call: Call) -> _Words:
    return _Words(f"{node.op} for {call.op}", f"{node.label} is {_a(node.op)}; the rule needs {_a(call.op)}.")


def _missing(node: Node, goal: Goal, call: Call) -> _Words:
    read = goal.found.name if isinstance(goal.found, Value) else "its input"
    where = f"before {node.label}, which reads {read} directly" if goal.reader else f"after {node.label}"
    return _Words(f"no {call.op}", f"The rule needs {_a(call.op)} {where}; the model has none.")


def _swapped(node: Node) -> _Words:
    first, second = (value.name if value else "nothing" for value in node.inputs)
    sentence = f"{node.label} reads {first} and then {second}; the rule needs them the other way round."
    return _Words(f"{node.op} swapped", sentence)


def _extra(node: Node, goal: Goal) -> _Words:
    source = next((value for value in node.inputs if value and not is_weight(value)), None)
    before = source.name if source else "the start"
    if maker := producer(source):
        before = maker.label
    after = goal.reader.label if goal.reader else "the end"
    sentence = f"{node.label}, {_a(node.op)}, stands between {before} and {after}; the rule has no such node."
    return _Words(f"extra {node.op}", sentence)


def _wrong_output_count(node: Node, call: Call) -> _Words:
    outputs = count(len(node.outputs), "output")
    return _Words(f"{node.op} has {outputs}", f"{node.label} has {outputs}; the rule needs {call.outputs}.")


def _wrong_output(node: Node, goal: Goal, output: Output) -> _Words:
    value, wanted = goal.found, f"output {output.index + 1}"
    if isinstance(value, Value) and value.producer and value.producer.op == output.call.op:
        read = f"output {value.producer.outputs.index(value) + 1} of {value.producer.label}"
        return _Words(
            f"{node.op} reads another output", f"{node.label} reads {read}; the rule needs {wanted}."
        )
    read = value.name if isinstance(value, Value) else "nothing there"
    sentence = f"{node.label} reads {read}; the rule needs {wanted} of {_a(output.call.op)}."
    return _Words(f"{node.op} reads no {output.call.op}", sentence)


def _wrong_inputs(node: Node, goal: Goal, found: list[Value | None], bindings: Bindings) -> _Words:
    def listed(values: list[Value | None]) -> str:
        return f"({', '.join(value.name if value else 'nothing' for value in values)})"

    elsewhere = bindings.get(goal.piece)
    if isinstance(elsewhere, list):
        wanted = f"the same {goal.piece.label or 'inputs'} as elsewhere, {listed(elsewhere)}"
    else:
        wanted = _wanted(node, goal.piece, bindings)
    return _Words(
        f"{node.op} reads other values", f"{node.label} reads {listed(found)}; the rule needs {wanted}."
    )


def _wrong_argument(node: Node, goal: Goal, bindings: Bindings) -> _Words:
    found, name = goal.found, node.label
    slot = goal.slot.name if goal.slot else "input"
    role = _ROLES.get((node.op, slot), "operand" if slot in _PLAIN_OPERANDS else slot)
    wanted = _wanted(node, goal.piece, bindings)
    if found is None:
        return _Words(f"{node.op} has no {role}", f"{name} has no {role}; the rule needs {wanted}.")
    if isinstance(found, Reference):
        origin = f"comes from the function's attribute {found.name}" if found.name else "is no plain constant"
        return _Words(f"{role} is not constant", f"The {role} of {name} {origin}; the rule needs {wanted}.")
    if isinstance(found, Value) and _computed_elsewhere(goal.piece, bindings):
        return _Words(
            f"{node.op} reads another value", f"{name} reads {found.name}; the rule needs {wanted}."
        )
    if isinstance(found, Value) and isinstance(goal.piece, Literal) and goal.piece.value is None:
        return _Words(
            f"{node.op} has {_a(role)}", f"{name} has {_a(role)}, {found.name}; the rule needs none."
        )
    if known := constant(found):
        has, wanted = show_type_code(slot, known) or known, show_type_code(slot, wanted) or wanted
        summary = f"{node.op} by {has}" if role == "operand" else f"{role} {has}"
        return _Words(summary, f"The {role} of {name} is {has}; the rule needs {wanted}.")
    assert isinstance(found, Value)
    origin = "computed at run time" if found.producer else "an input that a caller can set"
    sentence = f"The {role} of {name} is {found.name}, {origin}; the rule needs {wanted}."
    return _Words(f"{node.op}'s {role} is not constant", sentence)


def _wanted(node: Node, piece: Piece, bindings: Bindings) -> str:
    """Ends the sentence "the rule needs …"."""
    if isinstance(piece, Literal):
        return show_literal(piece)
    if value := _computed_elsewhere(piece, bindings):
        readers = [other for _, other in bindings.played if other is not node and value in other.inputs]
        return f"{value.name}, which {readers[0].label} also reads" if readers else value.name
    if known := constant(bindings.get(piece)):
        return f"the same {piece.label or 'constant'} as elsewhere, {known}"
    return piece.wanted if isinstance(piece, Hole) else "another value"


def _computed_elsewhere(piece: Piece, bindings: Bindings) -> Value | None:
    """The value that the piece has found in another place, unless that is a constant."""
    found = bindings.get(piece)
    return found if isinstance(found, Value) and not constant(found) else None


def _a(noun: str) -> str:
    return f"{'an' if noun[:1] in 'AEIOUaeiou' else 'a'} {noun}"
