"""What one of two models has and the other lacks: nodes, and the numbers in weights."""

import math
from collections.abc import Hashable, Iterator
from functools import cache, cached_property, partial
from itertools import islice
from typing import NamedTuple
from zlib import crc32

import numpy as np
import onnx

from explorer.errors import count
from explorer.evidence.reading.flow import Flow
from explorer.graph.proto.types import Array, is_float
from explorer.graph.storage.lazy_tensors import is_external

_MOST_WEIGHTS = 8  # More altered ones than this are a conversion of the whole model, and no slip.
_NAMED_ROWS = 4
_SAME_NUMBER = 1e-3  # A relative distance that rounding explains, also in float16.


class AlteredWeight(NamedTuple):
    """A constant that both models read alike, with other numbers in it."""

    name: str  # In the original.
    before: Array
    after: Array
    is_altered: Array

    def indices(self, axis: int) -> Array:
        """Those along one axis at which it is altered."""
        others = tuple(i for i in range(self.before.ndim) if i != axis % self.before.ndim)
        return np.flatnonzero(self.is_altered.any(others))

    def __str__(self) -> str:
        before, after = (array[self.is_altered].astype(float) for array in (self.before, self.after))
        if before.size == 1:
            index = [int(i) for i in np.argwhere(self.is_altered)[0]] if self.before.size > 1 else ""
            old, new = self.before[self.is_altered][0], self.after[self.is_altered][0]
            return f"The constant {self.name}{index} is {new!s} instead of {old!s}."
        with np.errstate(all="ignore"):
            factors, largest = after / before, np.abs(after - before).max()
        is_scaled = np.isfinite(factors).all() and np.allclose(factors, factors[0], rtol=1e-3, atol=0)
        how = f"by a factor of {factors[0]:.4g}" if is_scaled else f"by up to {largest:.2g}"
        where = f"{before.size:,} of {count(self.before.size, 'element')}"
        for axis, size in enumerate(self.before.shape):
            if len(indices := self.indices(axis)) <= min(_NAMED_ROWS, size // 2):
                where += f", all at {', '.join(map(str, indices))} of axis {axis}"
                break
        return f"The weight {self.name} differs in {where}, {how}."


class Contrast:
    """A node is unchanged if the other model has one with its operator, attributes, inputs and outputs."""

    def __init__(self, before: Flow, after: Flow) -> None:
        self.flows = before, after
        # Weights that lie in one place of the scratch folder's file are equal, and need not be read.
        shared = set.intersection(*({_place(t) for t in flow.tensors.values()} for flow in self.flows))
        self._digests = [cache(partial(_digest, flow, shared)) for flow in self.flows]
        old, new = ({self._key(side, node): node for node in self.flows[side].nodes} for side in (0, 1))
        self.removed = [node for key, node in old.items() if key not in new]
        self.added = [node for key, node in new.items() if key not in old]

    @property
    def is_small(self) -> bool:
        return all(flow.is_small for flow in self.flows)

    def changed(self) -> Iterator[tuple[Flow, onnx.NodeProto]]:
        for flow, nodes in zip(self.flows, (self.removed, self.added), strict=True):
            yield from ((flow, node) for node in nodes)

    @cached_property
    def altered_weights(self) -> list[AlteredWeight]:
        weights = islice(filter(None, (self._altered(*pair) for pair in self._pairs())), _MOST_WEIGHTS + 1)
        found = list(weights)
        return found if len(found) <= _MOST_WEIGHTS else []

    @property
    def has_the_same_nodes(self) -> bool:
        """By their operators and results."""
        old, new = ([(n.op_type, *n.output) for n in nodes] for nodes in (self.removed, self.added))
        return old == new

    @cached_property
    def is_only_in_weights(self) -> bool:
        """Whether the nodes are the same, and a weight holds other numbers rather than roundings of its own."""
        return self.has_the_same_nodes and any(
            weight.before.size > 1 and not np.allclose(weight.after, weight.before, rtol=_SAME_NUMBER, atol=0)
            for weight in self.altered_weights
            if weight.before.dtype.kind == "f"
        )

    def _pairs(self) -> Iterator[tuple[str, str]]:
        """One-sided constants of one type that one kind of node reads at one input: namesakes, and then in order."""
        old, new = self._constants(0, self.removed), self._constants(1, self.added)
        old_digests, new_digests = set(map(self._digests[0], old)), set(map(self._digests[1], new))
        free = {name: use for name, use in new.items() if self._digests[1](name) not in old_digests}
        for name, use in old.items():
            if self._digests[0](name) not in new_digests:
                alike = (other for other in (name, *free) if free.get(other) == use)
                if other := next(alike, None):
                    del free[other]
                    yield name, other

    def _constants(self, side: int, nodes: list[onnx.NodeProto]) -> dict[str, Hashable]:
        tensors = self.flows[side].tensors
        return {
            name: (node.op_type, position, tensors[name].data_type, tuple(tensors[name].dims))
            for node in nodes
            for position, name in enumerate(node.input)
            if name in tensors
        }

    def _altered(self, name: str, other: str) -> AlteredWeight | None:
        first, second = self.flows
        before, after = first.file.read(first.tensors[name]), second.file.read(second.tensors[other])
        if before is None or after is None or not (before.dtype.kind in "iub" or is_float(before.dtype)):
            return None
        is_altered = np.asarray((before != after) & ((before == before) | (after == after)))
        return AlteredWeight(name, before, after, is_altered) if is_altered.any() else None

    def _key(self, side: int, node: onnx.NodeProto) -> Hashable:
        tensors, digest = self.flows[side].tensors, self._digests[side]
        inputs = tuple([digest(name) if name in tensors else name for name in node.input])
        attributes = frozenset([attribute.SerializeToString() for attribute in node.attribute])
        return node.domain, node.op_type, attributes, inputs, tuple(node.output)


def _place(tensor: onnx.TensorProto) -> Hashable:
    return tuple(entry.value for entry in tensor.external_data)


def _digest(flow: Flow, shared: set[Hashable], name: str) -> Hashable:
    tensor = flow.tensors[name]
    content: Hashable
    if is_external(tensor) and _place(tensor) in shared:
        content = _place(tensor)
    elif tensor.string_data or not math.prod(tensor.dims):
        content = tuple(tensor.string_data)
    elif data := tensor.raw_data:
        content = crc32(data)
    else:
        array = flow.file.read(tensor)
        content = name if array is None else crc32(array.tobytes())
    return tensor.data_type, tuple(tensor.dims), content
