"""The shapes of a graph's values, and the numbers in its short lists of integers, as far as they are certain.

onnx's inference loses track at a Reshape's -1 and at any arithmetic on a named size, and takes no size to be 0. This
follows both, so that a rewrite can store what it finds.

A rewrite does not change what a value holds. So each fact is worked out once, from the node that first made the
value, and stays true whatever is accepted or undone.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx

from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.proto.types import numpy_dtype
from explorer.graph.sizes import evaluation, size_rules
from explorer.graph.sizes.facts import Arguments, Fact, Sizes, plain
from explorer.graph.sizes.size_rules import PartlyKnown
from explorer.graph.sizes.symbols import Symbols
from explorer.graph.storage.constant_data import Constant

_LONGEST = 32  # The numbers in a longer list are not followed.
_INTEGERS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32)


def fact_of(value: Value) -> Fact:
    return value.scope.graph.table(KnownSizes).fact(value)


def is_plain_node(node: Node) -> bool:
    """Whether this is a standard operator whose attributes are all at hand, and hold no subgraph."""
    if not node.is_standard or node.bodies:
        return False
    is_in_function = node.scope.place.function is not None
    return not (is_in_function and any(attribute.ref_attr_name for attribute in node.proto.attribute))


class KnownSizes:
    """The facts of one graph, each worked out when it is first needed."""

    followed: tuple[int, ...] = (
        *_INTEGERS,
        onnx.TensorProto.BOOL,
    )  # The types of the lists that are followed.

    def __init__(self, graph: Graph, symbols: Symbols | None = None) -> None:
        self._graph = graph
        self._symbols = symbols or Symbols()
        self._facts: dict[Value, Fact] = {}

    def fact(self, value: Value) -> Fact:
        facts, stack = self._facts, [value]
        while stack:
            current = stack[-1]
            node = current.first_producer
            if current in facts:
                stack.pop()
            elif node is None or node.op == "Constant":
                facts[current] = self._of_source(current)
            elif missing := [read for read in node.inputs if read and read not in facts]:
                stack += missing
            else:
                facts[current] = self._of_result(node, current)
        return facts[value]

    def _of_source(self, value: Value) -> Fact:
        known: Constant | None = None
        with suppress(*evaluation.FAILURES):
            node = value.first_producer
            known = (
                from_attribute(node.proto.attribute[0], self._graph.weights) if node else constant_of(value)
            )
            if known and known.dtype in self.followed and known.size <= _LONGEST:
                return Fact(known.shape, known.array, known.dtype)
        if known:
            return Fact(known.shape)
        is_input = value.first_producer is None and value.made_type is None
        if is_input and value.scope.is_main and (declared := value.type().shape):
            # Sizes of inputs that have the same name are declared to be equal.
            named = self._symbols.named
            return Fact(tuple([size if isinstance(size, int) else named(size) for size in declared]))
        return Fact(self._completed(value, None))

    def _of_result(self, node: Node, value: Value) -> Fact:
        if not is_plain_node(node):
            return Fact(self._completed(value, None))
        given = Arguments(node, [self._facts[read] if read else None for read in node.inputs], self._symbols)
        try:
            partly_known = size_rules.result_shapes(given)[node.outputs.index(value)]
        except evaluation.FAILURES:
            partly_known = None
        shape = self._completed(value, partly_known)
        if partly_known is not None and len(partly_known) <= 1 and node.op in evaluation.OPERATORS:
            with suppress(*evaluation.FAILURES):
                return self._with_content(given, tuple(plain(partly_known)))
        return Fact(shape)

    def _with_content(self, given: Arguments, shape: tuple[int, ...]) -> Fact:
        if math.prod(shape) > _LONGEST:
            return Fact(shape)
        if given.node.op == "Concat":
            given.facts = self._with_placeholders(given.node, given.facts)
        dtype = evaluation.result_dtype(given)
        if dtype not in self.followed:
            return Fact(shape)
        content = evaluation.evaluate(given, shape)
        if all(isinstance(item, int) for item in content.ravel().tolist()):
            content = content.astype(numpy_dtype(dtype))
        return Fact(shape, content, dtype)

    def _with_placeholders(self, node: Node, facts: Sequence[Fact | None]) -> Sequence[Fact | None]:
        """One unknown number in a Reshape's target should not hide the others."""
        dtype = next((fact.dtype for fact in facts if fact and fact.dtype in _INTEGERS), None)
        filled = []
        for value, fact in zip(node.inputs, facts, strict=True):
            if dtype and fact and fact.shape and fact.content is None:
                (length,) = plain(fact.shape)
                items = [self._symbols.named("item", value, i, least=None) for i in range(length)]
                fact = Fact(fact.shape, np.array(items, object), dtype)
            filled.append(fact)
        return filled

    def _completed(self, value: Value, sizes: PartlyKnown | None) -> Sizes | None:
        """Each gap gets onnx's number if that is certain, and otherwise a symbol of its own."""
        inferred: PartlyKnown | None = None
        if sizes is None or None in sizes:
            inferred = self._inferred(value)
        if sizes is None:
            sizes = inferred
        elif inferred and len(inferred) == len(sizes):
            sizes = [theirs if ours is None else ours for ours, theirs in zip(sizes, inferred, strict=True)]
        if sizes is None:
            return None
        named = self._symbols.named
        return tuple(
            [named("size", value, axis) if size is None else size for axis, size in enumerate(sizes)]
        )

    def _inferred(self, value: Value) -> PartlyKnown | None:
        """What a rewrite believed of its own values depends on the order of decisions, so that is not used."""
        certainty = self._graph.uncertain_sizes
        shape = None if value.made_type else value.type().shape
        if shape is None or not certainty.has_certain_rank(value):
            return None
        is_certain = any(isinstance(size, int) for size in shape) and certainty.has_certain_sizes(value)
        return [size if is_certain and isinstance(size, int) else None for size in shape]
