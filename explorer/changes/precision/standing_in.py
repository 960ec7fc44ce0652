"""Telling which value of the original a proposal's value stands in for, whatever the width of their floats.

Nodes correspond if they have one operator and read corresponding values, seen through Casts. Names settle the rest.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from explorer.changes.precision.floats import FLOAT, Floats
from explorer.changes.sameness import bodies_of, outline, signature
from explorer.graph.graph import Node, Scope, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import HALVES, TensorType
from explorer.graph.region import without_trailing_gaps
from explorer.graph.storage.constant_data import Constant

_SAMPLE = 256  # Elements of a weight that tell it from the others.
_ROUNDING = 2**-7  # Of bfloat16, the coarser of the two.
_LARGEST = 1e4  # Some converters cut every weight off here.


class StandingIn:
    """`inputs` gives the proposal's name for each input of the original."""

    def __init__(self, ours: Floats, theirs: Floats, inputs: Mapping[str, str]) -> None:
        self.original_of: dict[Value, Value] = {}  # For a value of the proposal. No two have the same.
        self.scopes: dict[Scope, Scope] = {}  # Likewise.
        self._ours, self._theirs = ours, theirs
        self._claimed: set[Value] = set()
        own, other = ours.graph.main, theirs.graph.main
        for name, other_name in inputs.items():
            self._pair(own.values[name], other.values[other_name])
        self._pair_scopes(own, other)

    def _pair_scopes(self, ours: Scope, theirs: Scope) -> None:
        self.scopes[theirs] = ours
        candidates: dict[Hashable, list[Node]] = defaultdict(list)
        for each in _computing(ours, self._ours):
            readings = [_reading(value, self._ours, {}) for value in each.inputs]
            candidates[each.op, *without_trailing_gaps(readings)].append(each)
        for other in _computing(theirs, self._theirs):
            readings = [_reading(value, self._theirs, self.original_of) for value in other.inputs]
            alike = candidates.get((other.op, *without_trailing_gaps(readings)), [])
            node = self._likeliest(other, [each for each in alike if self._claimed.isdisjoint(each.outputs)])
            for index, value in enumerate(other.outputs):
                own = node.outputs[index] if node else self._namesake(value, ours)
                if own and own.name and value.name:
                    self._pair(own, value)
            if node and node.bodies:
                self._pair_bodies(node, other)

    def _pair_bodies(self, node: Node, other: Node) -> None:
        for (ours, body), (theirs, other_body) in zip(bodies_of(node), bodies_of(other), strict=True):
            for name, other_name in zip(*map(protos.input_names, (body, other_body)), strict=True):
                self._pair(ours.values[name], theirs.values[other_name])
            self._pair_scopes(ours, theirs)

    def _pair(self, own: Value, other: Value) -> None:
        self.original_of[other] = own
        self._claimed.add(own)

    def _likeliest(self, other: Node, alike: list[Node]) -> Node | None:
        alike = [node for node in alike if _form(node) == _form(other)]
        names = {name for value in other.outputs for name in self._names(value)}
        for node in alike:
            if node.first_output_name in names:
                return node
        alike.sort(key=lambda node: signature(node) != signature(other))
        return next((node for node in alike if self._have_like_weights(node, other)), None)

    def _have_like_weights(self, node: Node, other: Node) -> bool:
        weights = (
            (self._ours.weight(own), self._theirs.weight(value))
            for own, value in zip(node.inputs, other.inputs, strict=False)
            if own and value
        )
        return all(_are_alike(first, second) for first, second in weights if first and second)

    def _namesake(self, value: Value, ours: Scope) -> Value | None:
        for own in filter(None, map(ours.values.get, self._names(value))):
            is_free = own.producer and own not in self._claimed and not self._ours.weight(own)
            dtypes = self._ours.dtype(own), self._theirs.dtype(value)
            is_typed_alike = dtypes[0] == dtypes[1] or (dtypes[0] == FLOAT and dtypes[1] in HALVES)
            if is_free and is_typed_alike and not own.type().contradicts(TensorType(0, value.type().shape)):
                return own
        return None

    def _names(self, value: Value) -> Iterator[str]:
        """A converter gives a value's name either to what the node makes, or to the Cast of that."""
        yield value.name
        for reader in value.users:
            if self._theirs.cast_from(reader.outputs[0]):
                yield reader.outputs[0].name


def _computing(scope: Scope, floats: Floats) -> Iterator[Node]:
    for node in scope.in_order():
        if node.outputs and not (floats.weight(node.outputs[0]) or floats.cast_from(node.outputs[0])):
            yield node


def _reading(value: Value | None, floats: Floats, original_of: Mapping[Value, Value]) -> Hashable:
    if value is None:
        return None
    if weight := floats.weight(value):
        return "floats" if weight.dtype == FLOAT or weight.dtype in HALVES else outline(weight)
    while source := floats.cast_from(value):
        value = source
    return original_of.get(value, value)


def _form(node: Node) -> Hashable:
    bodies = {(name, len(body.input), len(body.output)) for name, body in protos.subgraphs(node.proto)}
    return len(node.outputs), frozenset(bodies)


def _are_alike(first: Constant, second: Constant) -> bool:
    """But for rounding."""
    if first.shape != second.shape:
        return False
    if first.dtype != FLOAT:
        return True
    own, other = (
        np.clip(known.array.ravel()[:: first.size // _SAMPLE + 1].astype(float), -_LARGEST, _LARGEST)
        for known in (first, second)
    )
    return np.allclose(own, other, rtol=_ROUNDING, atol=1e-6, equal_nan=True)
