"""A place where a pattern fits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx

from explorer.errors import ExplorerError, Unknown
from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.graph.inference.effort import Effort
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType
from explorer.graph.sizes.derivation import shown_type
from explorer.graph.sizes.footing import EFFORTS, Footing
from explorer.matching.patterns.found import Found, constant
from explorer.matching.patterns.pieces import Hole, Piece
from explorer.matching.sites.bindings import Bindings

_NO_PATTERN = Bindings()


class Site:
    """The nodes that a pattern covers in a model, what each piece found there, and what a rule has read of it."""

    __slots__ = (
        "bindings",
        "doubted",
        "examined",
        "footing",
        "is_computed_as_is",
        "is_particular",
        "nodes",
        "readings",
        "reads",
        "root",
        "sharers",
        "sized",
    )

    def __init__(
        self,
        root: Node,
        nodes: tuple[Node, ...],
        bindings: Bindings | None = None,
        footing: Footing = Footing.PROVED,
    ) -> None:
        self.root = root  # The node in which the pattern ends.
        self.nodes = nodes  # In graph order.
        self.bindings = bindings or _NO_PATTERN
        self.footing = footing  # What its sizes may rest on.
        self.doubted = False  # Whether a looser footing could change what a rule made of this site.
        self.reads: tuple[Piece, ...] = ()
        # The nodes whose inputs the rule has asked for, and the constants whose data it has.
        self.examined: tuple[Node | Found, ...] = ()
        # The values that the rule took to have no other reader, and for one that has, such a reader.
        self.sharers: tuple[Value | Node, ...] = ()
        # Whether the result is the root's own, worked out or taken from a twin, with all its broadcasting.
        self.is_computed_as_is = False
        self.sized: tuple[Value, ...] = ()  # The values whose type or sizes it has asked for.
        self.is_particular = False  # Whether it has asked for more, such as a name or what lies upstream.
        self.readings: dict[Piece, Any] = {}

    def read(self, piece: Piece, convert: Callable[[Site, Found], Any]) -> Any:
        """What a rule gets for `self.piece`."""
        self.reads += (piece,)
        if piece not in self.readings:
            found = self.bindings.get(piece)
            if found is None and not self.bindings.has(piece):
                raise ExplorerError(
                    f"{piece.label} is not in the spelling that matched; ask self.spelled() first."
                )
            self.readings[piece] = convert(self, found)
        return self.readings[piece]

    def lasting_readings(self) -> dict[Piece, Any]:
        """The tuples, since `describe` shows axes as they were read."""
        return {piece: read for piece, read in self.readings.items() if isinstance(read, tuple)}

    def forget_readings(self) -> None:
        """Once the rule and the target have spoken."""
        if len(lasting := self.lasting_readings()) < len(self.readings):
            self.readings = lasting
        self.reads = self.examined = self.sharers = self.sized = ()

    def describe(self, piece: Piece) -> str:
        """What a condition read, for its line in the checklist."""
        found = self.bindings.get(piece)
        label = "the result" if piece.label == "pattern" else piece.label
        if isinstance(found, list):
            types = ", ".join(str(self.type_of(value)) for value in found if value)
            return f"{label} is ({types})"
        if isinstance(reading := self.readings.get(piece), tuple):  # Axes do not read as they are stored.
            stored = constant(found)
            if stored and stored.array.ravel().tolist() != list(reading):
                return f"{label} = {stored}, which is {list(reading)} from the end"
        if (known := constant(found)) and isinstance(piece, Hole):
            return f"{label} = {known}"
        return f"{label} is {self.type_of(found)}" if isinstance(found, Value) else f"{label} is left out"

    def other_readers(self, value: Value) -> list[Node]:
        """The nodes outside the site that read a value."""
        return [node for node in value.users if node not in self.nodes]

    def type_of(self, value: Value) -> TensorType:
        """For showing and building. Sizes that have one name here need not be equal."""
        if known := value.constant or constant_of(value):
            return known.type
        if value.name:
            self.sized += (value,)
        found = shown_type(value, self.footing) if value.name else value.type()
        return found if found.dtype else TensorType(self.dtype_of(value), found.shape)

    def dtype_of(self, value: Value) -> int:
        """0 if it is not known. A runtime checks a type that the model declares, so any footing can take that."""
        if value.name:
            self.sized += (value,)
        if dtype := dtype_of(value) or self._implied_dtype(value):
            return dtype
        return value.type(max(EFFORTS[self.footing], Effort.WITH_DECLARED)).dtype

    def _implied_dtype(self, value: Value) -> int:
        """What is added to a float is a float, even where inference lost track after a custom operator."""
        alike, stack = {value}, [value]
        while stack:
            current = stack.pop()
            known = constant_of(current)
            if dtype := known.dtype if known else dtype_of(current):
                return dtype
            for node in self.nodes:
                if current not in node.inputs and current not in node.outputs:
                    continue
                ends = _type_variables(node)
                variables = {variable for end, variable in ends if end is current}
                if "tensor(int64)" in variables or (node.op == "ConstantOfShape" and "T1" in variables):
                    return onnx.TensorProto.INT64
                fresh = [end for end, variable in ends if variable in variables and end not in alike]
                alike.update(fresh)
                stack += fresh
        return 0

    def doubt(self, message: str) -> Unknown:
        self.doubted = True
        return Unknown(message)


def _type_variables(node: Node) -> list[tuple[Value, str]]:
    """A node's inputs and first output, each with the name that the schema gives its type."""
    opset = node.scope.opset
    schema = protos.schema(node.op, opset)
    if schema is None:
        return []
    inputs = [
        (value, protos.type_variable(node.op, opset, i)) for i, value in enumerate(node.inputs) if value
    ]
    return [*inputs, (node.outputs[0], schema.outputs[0].type_str)]
