"""One node while it is taken down to a lower opset."""

from typing import Any

import onnx

from explorer.graph.constants import constant_of
from explorer.graph.evaluation.facts import Integers
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import Array
from explorer.graph.sizes.derivation import fact_of


class NoOlderSpelling(Exception):
    """The reason, as part of a sentence. It names no node, so that like nodes have one reason."""


class Descent:
    """The inputs and attributes that a node has so far on its way to `opset`. The node itself stays as it is."""

    def __init__(self, node: Node, opset: int, attributes: dict[str, onnx.AttributeProto]) -> None:
        self.node = node
        self.opset = opset
        self.inputs = list(node.inputs)
        self.attributes = attributes
        self.new_constants: dict[int, Array] = {}  # For inputs that the node leaves out, by position.
        self.is_changed = False

    # Reading

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            return default
        value = onnx.helper.get_attribute_value(self.attributes[name])
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def has_input(self, position: int) -> bool:
        return bool(self.input(position)) or position in self.new_constants

    def array(self, position: int) -> Array | None:
        """None unless that input is a constant."""
        known = constant_of(self.input(position))
        return known.array if known else None

    def shape(self, position: int) -> Integers | None:
        """As it is in every run."""
        value = self.input(position)
        if value is None:
            return None
        if known := constant_of(value):
            return known.shape
        return fact_of(value).shape

    def rank(self, position: int) -> int | None:
        shape = self.shape(position)
        return None if shape is None else len(shape)

    # Changing

    def set(self, name: str, value: Any) -> None:
        if self.get(name) != value:
            self.attributes[name] = onnx.helper.make_attribute(name, value)
            self.is_changed = True

    def drop(self, name: str) -> None:
        self.is_changed |= self.attributes.pop(name, None) is not None

    def drop_inputs_from(self, position: int) -> None:
        self.is_changed |= position < len(self.inputs)
        del self.inputs[position:]

    def give(self, position: int, array: Array) -> None:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.new_constants[position] = array
        self.is_changed = True

    def move_to_attribute(self, position: int, name: str) -> None:
        """For the last input, which is a list of integers if it is there."""
        if value := self.input(position):
            array = self.array(position)
            if value.has_default:
                raise self.refusal(
                    f"takes no {name} that a caller may override, so take that initializer off the model's inputs"
                )
            if array is None:
                raise self.refusal(f"takes no {name} that the model computes")
            if array.dtype.kind != "i" or not array.size:
                raise self.refusal(f"has no attribute for this {name}")
            self.set(name, array.ravel().tolist())
        self.drop_inputs_from(position)

    # Refusing

    def refusal(self, predicate: str) -> NoOlderSpelling:
        return NoOlderSpelling(f"at opset {self.opset}, {self.node.op} {predicate}")

    def lacks(self, what: str) -> NoOlderSpelling:
        return self.refusal(f"has no {what}")
