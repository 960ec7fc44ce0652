"""Some nodes and their border: a match's site, a side of a change, a rule's example, or a user's pick."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import onnx

from explorer.graph.constants import constant_of
from explorer.graph.graph import ORDER, Node, Value, makers_first
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing
from explorer.graph.small_model import Declarations, small_model
from explorer.graph.storage.constant_data import Constant
from explorer.graph.unedited import Unedited

T = TypeVar("T")
_MAKE_SHAPES = frozenset({"Shape", "Concat", "Gather", "Slice", "Squeeze", "Unsqueeze"})


class Region:
    """It speaks of the graph as it was when it was made, whatever is rewritten afterwards."""

    written_for: Mapping[Node, int] = {}  # The opset of each node that a rewrite brings.

    def __init__(
        self,
        nodes: Iterable[Node],
        results: Iterable[Value] | None = None,
        *,
        along: Callable[[Value], Node | None] = lambda value: None,
        constant_of: Callable[[Value], Constant | None] = constant_of,
        type_of: Callable[[Value], TensorType] = Value.type,
    ) -> None:
        """For a value from outside, `along` may name a node that makes it. That node then joins the region.

        The results are by default what the rest of the graph uses. The last node has at least one.
        """
        self.type_of = type_of
        self.constants: dict[Value, Constant] = {}  # Those that it reads and does not make.
        stack = list(nodes)
        inside = dict.fromkeys(stack)
        self._makers = {value: node for node in inside for value in node.outputs}
        reads: dict[Node, list[Value]] = {}
        while stack:
            node = stack.pop()
            reads[node] = node.reads()
            for value in reads[node]:
                if value not in self._makers and (maker := along(value)) and maker not in inside:
                    inside[maker] = None
                    self._makers.update({made: maker for made in maker.outputs if made not in self._makers})
                    stack.append(maker)
        self.nodes = makers_first(sorted(inside, key=ORDER), lambda node: map(self.maker, reads[node]))
        self.inputs: list[Value] = []  # What it reads from outside, other than constants.
        for value in dict.fromkeys(value for node in self.nodes for value in reads[node]):
            if value in self._makers:
                continue
            if known := constant_of(value):
                self.constants[value] = known
            else:
                self.inputs.append(value)
        if results is None:
            made = (value for node in self.nodes for value in node.outputs)
            readers = {inner for node in inside for inner in node.with_nested()}
            results = [value for value in made if value.is_output or not readers.issuperset(value.users)]
            if inside and self.nodes[-1] not in map(self.maker, results):
                results += self.nodes[-1].outputs[:1]
        self.results = list(results)

    def maker(self, value: Value | None) -> Node | None:
        """Its node that makes a value. The value's own `producer` changes when a rewrite is accepted."""
        return self._makers.get(value) if value else None

    # Other regions

    def widened(self, is_taken: Callable[[Value], bool]) -> Region:
        """With the nodes that make those of its inputs, and of theirs in turn, that are taken."""
        return self._with(self.nodes, lambda v: v.producer if not constant_of(v) and is_taken(v) else None)

    def fed_by(self, other: Region) -> Region:
        """With those nodes of `other` that compute its inputs."""
        return self._with(self.nodes, lambda v: None if v in self.constants else other.maker(v), other)

    def replaced(self, new_nodes: Sequence[Node], opset: int) -> Region:
        """What computes the same results once these nodes, which are written for `opset`, stand in for others."""
        makers = self._makers | {value: node for node in new_nodes for value in node.outputs}
        after = self._with([makers[value] for value in self.results], makers.get)
        after.written_for = dict.fromkeys(new_nodes, opset)
        return after

    def holds_sizes(self, value: Value) -> bool:
        """Such as a shape, or half the width of a head. Random numbers cannot stand in for those."""
        if value.producer is None:
            return False
        if value.producer.op == "Shape" or fact_of(value).content is not None:
            return True
        dtype, shape = self.type_of(value)
        if shape is None or len(shape) > 1:
            return False
        is_shape = dtype == onnx.TensorProto.INT64 and value.producer.op in _MAKE_SHAPES
        return is_shape or fact_of(value, Footing.NOT_EMPTY).content is not None

    def _with(
        self, nodes: Iterable[Node], along: Callable[[Value], Node | None], other: Region | None = None
    ) -> Region:
        known = (other.constants if other else {}) | self.constants
        free = {*self.inputs, *(other.inputs if other else ())}
        region = Region(
            nodes,
            self.results,
            along=along,
            constant_of=lambda value: None if value in free else known.get(value) or constant_of(value),
            type_of=self.type_of,
        )
        region.written_for = self.written_for
        return region

    # Like sites

    @cached_property
    def wiring(self) -> dict[Node, list[Value | None]]:
        """Each node with its inputs, both in an order that depends only on the operators and their wires."""
        wires = {node: without_trailing_gaps(node.inputs) for node in self.nodes}
        for node, inputs in wires.items():
            if node.op in protos.COMMUTATIVE and len(inputs) == 2:
                inputs.sort(key=self._turn)
        feeders = {self.maker(value) for inputs in wires.values() for value in inputs}
        ends = sorted(self.nodes, key=lambda node: (node in feeders, node.op))
        return {node: wires[node] for node in makers_first(ends, lambda node: map(self.maker, wires[node]))}

    @cached_property
    def positions(self) -> dict[Value, int]:
        """A number for each value that is no constant, which is the same in all regions of one key."""
        values = (value for node, inputs in self.wiring.items() for value in (*inputs, *outputs_of(node)))
        kept = dict.fromkeys(value for value in values if value and value not in self.constants)
        return {value: position for position, value in enumerate(kept)}

    @cached_property
    def key(self) -> Hashable:
        """Equal where the same operators are wired alike, whatever their names, sizes, attributes and constants."""

        def numbers(values: Iterable[Value | None]) -> tuple[int | str, ...]:
            return tuple(self.positions.get(value, "constant") if value else "absent" for value in values)

        nodes = [
            (node.op, numbers(inputs), numbers(outputs_of(node))) for node, inputs in self.wiring.items()
        ]
        return tuple(nodes), frozenset(numbers(self.results))

    def _turn(self, value: Value | None) -> tuple[bool, str]:
        """Values from outside come first, then those that the region computes, then constants."""
        maker = self.maker(value)
        return value in self.constants, maker.op if maker else ""

    # As a model

    def to_model(self, declarations: Declarations | None = None) -> onnx.ModelProto:
        """A small model that runs, with all its weights inside."""
        declarations = declarations or Declarations(self.inputs, self.constants.values(), self.type_of)
        return small_model(self.nodes, self.constants, self.results, declarations, self.written_for)


class Sides(NamedTuple):
    """A rewrite that may hold only in its place. Both regions read the original's values, and define its results."""

    before: Region
    after: Region
    nodes: Sequence[Node]  # That it replaces, in the graph whose run gives the border its values.
    original: Unedited  # That graph.
    holds_only_in_place: bool  # Then no other values are a fair test, even from the model's inputs.
    holds_for_other_data: bool  # False if it counts on two of the model's values being equal.
    defaults: Collection[str]  # The stored constants for which a caller may pass other values.
    later_borders: Callable[[], Iterable[Value]]  # What the next sites will need from such a run.


def side_by_side(
    before: Region, after: Region, *, types_results: bool = True
) -> tuple[onnx.ModelProto, onnx.ModelProto, list[Value]]:
    """Two models with the same inputs, so that one feed serves both, and the values that those inputs stand for."""
    before = before.fed_by(after)
    after = after.fed_by(before)
    border = list(dict.fromkeys([*before.inputs, *after.inputs]))
    declarations = Declarations(
        border, before.constants.values(), before.type_of, types_results=types_results
    )
    return before.to_model(declarations), after.to_model(declarations), border


def outputs_of(node: Node) -> Sequence[Value]:
    """Without the unnamed ones at the end."""
    named = [index for index, value in enumerate(node.outputs) if value.name]
    return node.outputs[: max(named, default=-1) + 1]


def without_trailing_gaps(inputs: Iterable[T]) -> list[T]:
    """Optional inputs at the end may be left out, or be there without a name."""
    given = list(inputs)
    while given and not given[-1]:
        given.pop()
    return given
