"""What a pattern asks of a model, one place at a time, and the ways in which the model can differ."""

from enum import StrEnum
from typing import NamedTuple

from explorer.graph.constants import from_attribute
from explorer.graph.graph import Node, Value
from explorer.graph.proto.protos import COMMUTATIVE
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns import arguments
from explorer.matching.patterns.arguments import Seating, Slot
from explorer.matching.patterns.found import Found, Reference
from explorer.matching.patterns.pieces import Argument, Call, Literal, Piece


class Goal:
    """The pattern wants `piece` where the model has `found`.

    That place is `slot` of the node `reader`, which plays `call`. All three are None at the pattern's end.
    """

    __slots__ = ("call", "found", "piece", "reader", "slot")

    def __init__(
        self,
        piece: Piece,
        found: Found,
        reader: Node | None = None,
        call: Call | None = None,
        slot: Slot | None = None,
    ) -> None:
        self.piece = piece
        self.found = found
        self.reader = reader
        self.call = call
        self.slot = slot

    def with_pair(self, piece: Piece, found: Found) -> "Goal":
        """Another goal at the same place."""
        return Goal(piece, found, self.reader, self.call, self.slot)

    @property
    def is_attribute(self) -> bool:
        return self.slot is not None and self.slot.position is None


class FaultKind(StrEnum):
    CONSTANT = "wrong constant"
    VALUE = "wrong value"
    OPERATOR = "wrong operator"
    ATTRIBUTE = "wrong attribute"
    OUTPUT = "wrong output"
    SWAPPED = "swapped pair"
    EXTRA = "extra node"
    MISSING = "missing node"


ABOUT_A_CALL = (FaultKind.MISSING, FaultKind.OPERATOR)  # The model lacks the operator that the goal wants.


class Fault(NamedTuple):
    """A goal that the model does not meet, and the node to blame."""

    kind: FaultKind
    node: Node
    goal: Goal


def attributes_of(node: Node) -> dict[str, Found]:
    """The caller must not change them."""
    if node.attributes is None:
        weights = node.scope.graph.weights
        node.attributes = {
            each.name: from_attribute(each, weights) or Reference(each.ref_attr_name)
            for each in node.proto.attribute[:]
        }
    return node.attributes


class Audition:
    """A node beside the call that it is to play: which goals follow, and what the call does not mention."""

    __slots__ = ("call", "layouts", "node")

    def __init__(self, call: Call, node: Node) -> None:
        self.call = call
        self.node = node
        self.layouts = arguments.layouts(call, node.scope.opset, len(node.inputs))

    @property
    def attributes(self) -> dict[str, Found]:
        return attributes_of(self.node)

    def ways(self, *, likely_only: bool = False) -> list[list[Goal]]:
        """The goals for each way to pair the arguments with the inputs that keeps the node's meaning.

        `likely_only` leaves out those in which an input plainly comes from the wrong operator.
        """
        inputs = self.node.inputs
        ways = []
        for layout in self.layouts:
            if not likely_only or layout.may_fit(inputs):
                ways.append(self._goals(layout, inputs))
        is_either_order = self.node.op in COMMUTATIVE and self.can_swap()
        if is_either_order and (not likely_only or self.layouts[0].may_fit(inputs[::-1])):
            ways.append(self.swapped())
        return ways

    def can_swap(self) -> bool:
        inputs = self.node.inputs
        return self.layouts[0].is_binary and len(inputs) == 2 and inputs[0] is not inputs[1]

    def swapped(self) -> list[Goal]:
        return self._goals(self.layouts[0], self.node.inputs[::-1])

    def _goals(self, layout: Seating, inputs: tuple[Value | None, ...]) -> list[Goal]:
        goals = []
        for slot in layout.slots:
            position = slot.position
            found: Found
            if position is None:
                found = self.attributes.get(slot.name, slot.default)
            elif slot.length is not None:
                found = list(inputs[position : position + slot.length])
            else:
                found = inputs[position] if position < len(inputs) else None
            goals.append(Goal(slot.piece, found, self.node, self.call, slot))
        return goals

    def is_far_too_wide(self) -> bool:
        """A quick way to tell that the call leaves inputs unmentioned, without a fault for each of hundreds."""
        return not self.call.is_open and self.layouts[0].leading_inputs < len(self.node.inputs)

    def unmentioned(self) -> list[Fault]:
        """What the call does not mention must be absent or at its default, since it may change the meaning."""
        call, node = self.call, self.node
        faults: list[Fault] = []
        if call.outputs and call.outputs != len(node.outputs):
            faults.append(Fault(FaultKind.OUTPUT, node, Goal(call, node.outputs[0], node, call)))
        if call.is_open or not (self.attributes or len(node.inputs) > self.layouts[0].leading_inputs):
            return faults
        for position, value in further_inputs(call, node):
            slot = arguments.locate(node.op, node.scope.opset, Argument(Literal(None), position))
            faults.append(Fault(FaultKind.VALUE, node, Goal(slot.piece, value, node, call, slot)))
        for name, found in self.attributes.items():
            if name not in self.layouts[0].attributes:
                usual = arguments.default(node.op, node.scope.opset, name)
                if not are_equal_constants(usual, found):
                    slot = Slot(Literal(usual.array if usual else None), name, None)
                    faults.append(Fault(FaultKind.ATTRIBUTE, node, Goal(slot.piece, found, node, call, slot)))
        return faults


def further_inputs(call: Call, node: Node) -> list[tuple[int, Value]]:
    """The node's inputs for which the call has no argument, with their positions."""
    layout = arguments.layouts(call, node.scope.opset, len(node.inputs))[0]
    rest = enumerate(node.inputs[layout.leading_inputs :], layout.leading_inputs)
    return [(i, value) for i, value in rest if value and i not in layout.later_inputs]


def are_equal_constants(a: Found, b: Found) -> bool:
    """Only short constants are compared, since reading a weight is costly."""
    return isinstance(a, Constant) and isinstance(b, Constant) and a.key is not None and a.key == b.key
