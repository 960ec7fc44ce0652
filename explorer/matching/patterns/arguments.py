"""Where an opset keeps each argument of a pattern's operator: as which input, or as an attribute."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import count, product
from typing import NamedTuple

from explorer.graph.constants import CONSTANT_OPS, from_attribute
from explorer.graph.graph import Value
from explorer.graph.proto import protos
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.copies import COPYING_OPS
from explorer.matching.patterns.pieces import Argument, Call, Hole, Literal, Piece

BROADCASTING = protos.COMMUTATIVE | {
    "Sub", "Div", "Pow", "Mod", "Where", "PRelu", "BitShift", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"
}  # fmt: skip
# The attribute that only repeats how many outputs a node has. A formula that says `.outputs(n)` need not.
OUTPUT_COUNTS = {"Split": "num_outputs"}


class Slot(NamedTuple):
    """The place of one argument on a node."""

    piece: Piece
    name: str
    position: int | None  # None for an attribute.
    default: Constant | None = None  # The schema's, for an attribute.
    length: int | None = None  # For a variadic hole: how many inputs it takes, from `position` on.

    @property
    def positions(self) -> range:
        """The inputs that it covers."""
        if self.position is None:
            return range(0)
        return range(self.position, self.position + (1 if self.length is None else self.length))


class Seating(NamedTuple):
    """The places of all the arguments of a call."""

    slots: tuple[Slot, ...]  # In the order in which to match them.
    leading_inputs: int  # How many inputs the slots cover from the first on, without a gap.
    later_inputs: frozenset[int]  # The positions that they cover after a gap.
    attributes: frozenset[str]
    is_binary: bool  # Whether it has two single inputs, which could be the other way round.
    feeders: tuple[tuple[int, frozenset[str]], ...]  # Each computed input, and what may make it.
    constants: tuple[int, ...]  # The inputs that must be constant.

    def may_fit(self, inputs: tuple[Value | None, ...]) -> bool:
        """A glance at the operators that make the inputs."""
        for position, heads in self.feeders:
            value = inputs[position] if position < len(inputs) else None
            if value is None or value.producer is None or value.producer.op not in heads:
                return False
        for position in self.constants:
            value = inputs[position] if position < len(inputs) else None
            if value and value.producer and value.producer.op not in CONSTANT_OPS:
                return False
        return True


@lru_cache(maxsize=4096)
def layouts(call: Call, opset: int, inputs: int) -> tuple[Seating, ...]:
    """The layout for a node with so many inputs. With two variadic holes there is one per way to share them."""
    variadic = len([child for child in call.children if child.is_variadic])
    if not variadic:
        return (_layout(call, opset, []),)
    single = sum(argument.position is not None for argument in call.arguments) - variadic
    spare = max(inputs - single, 0)
    shares = product(range(spare + 1), repeat=variadic - 1)  # The last hole takes what the others leave.
    return tuple(_layout(call, opset, [*share, spare - sum(share)]) for share in shares)


def _layout(call: Call, opset: int, lengths: list[int]) -> Seating:
    """`lengths` says how many inputs each variadic hole takes."""
    slots = sorted(_slots(call, opset, lengths), key=_turn)
    covered = {position for slot in slots for position in slot.positions}
    first_gap = next(position for position in count() if position not in covered)
    attributes = {slot.name for slot in slots if slot.position is None}
    if call.outputs and call.op in OUTPUT_COUNTS:
        attributes.add(OUTPUT_COUNTS[call.op])
    inputs = [(slot.position, slot.piece) for slot in slots if slot.position is not None]
    return Seating(
        slots=tuple(slots),
        leading_inputs=first_gap,
        later_inputs=frozenset(position for position in covered if position > first_gap),
        attributes=frozenset(attributes),
        is_binary=covered == {0, 1} and not lengths,
        feeders=tuple((i, piece.heads | COPYING_OPS) for i, piece in inputs if piece.heads),
        constants=tuple(i for i, piece in inputs if isinstance(piece, Hole | Literal) and not piece.is_data),
    )


def _slots(call: Call, opset: int, lengths: list[int]) -> Iterator[Slot]:
    position, remaining = 0, iter(lengths)
    for argument in call.arguments:
        if argument.position is None:
            yield locate(call.op, opset, argument)
        elif argument.piece.is_variadic:
            length = next(remaining)
            yield Slot(argument.piece, "inputs", position, length=length)
            position += length
        else:
            yield locate(call.op, opset, Argument(argument.piece, position))
            position += 1


def _turn(slot: Slot) -> int:
    """Constants go first, since they fail fastest; then operators; then the holes that take any value."""
    if isinstance(slot.piece, Hole) and slot.piece.is_data:
        return 2
    return 1 if slot.piece.heads else 0


def locate(op: str, opset: int, argument: Argument) -> Slot:
    return Slot(argument.piece, *place_of(op, opset, argument.position, argument.keyword))


@lru_cache(maxsize=4096)
def place_of(
    op: str, opset: int, position: int | None, keyword: str
) -> tuple[str, int | None, Constant | None]:
    """An argument's name, its input if it is one, and its default.

    A position means what it does in the newest opset: `Clip(x, 0, 6)` also finds opset 6's attributes.
    """
    schema = protos.schema(op, opset)
    if schema is None:
        return keyword or f"input {(position or 0) + 1}", position, None
    name = keyword or protos.input_name(op, protos.schemas(op)[-1].since_version, position or 0)
    inputs = [formal.name for formal in schema.inputs]
    if name in inputs:
        return name, inputs.index(name), default(op, opset, name)
    return name, None if name in schema.attributes else position, default(op, opset, name)


@lru_cache(maxsize=4096)
def default(op: str, opset: int, name: str) -> Constant | None:
    """An attribute's default. One that a later opset adds defaults there to how the operator behaved before."""
    current = protos.schema(op, opset)
    if current is None:
        return None
    for schema in protos.schemas(op):
        if schema.since_version >= current.since_version and name in schema.attributes:
            return from_attribute(schema.attributes[name].default_value)
    return None
