"""Where the sizes that onnx infers from a model's inputs may not be the ones at run time.

A condition may lean on any inferred size, but a rewrite that stores one in the model needs it to be certain: it
has to follow from the inputs and constants through operators that are known to be exact.

Inference also follows the *numbers* in short lists, from a Shape through a Gather and a Concat to a Reshape. It
does so loosely: it takes every Cast for a copy, and a matrix for a list. So those numbers need checking too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import onnx

from explorer.graph.constants import constant_of, short_integers
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.graph.proto import protos
from explorer.graph.sizes.exact_operators import is_exact, needs_a_closer_look, sizing_inputs

_FOLLOWED_EXACTLY = frozenset(
    {"Add", "Cast", "Concat", "Gather", "Mul", "Shape", "Size", "Slice", "Squeeze", "Sub", "Unsqueeze"}
)


class UncertainSizes:
    """Describes the graph as inference sees it, which is before any rewrite."""

    def __init__(self, graph: Graph) -> None:
        # Rewrites change which values are constants, so all that depends on that is settled now.
        self._nodes = list(graph.nodes())
        self._scopes = {scope: list(scope.values.values()) for scope in graph.scopes.values()}
        ops = set(filter(needs_a_closer_look, {node.op for node in self._nodes}))
        suspects = [node for node in self._nodes if node.op in ops]
        self._inexact = [node for node in suspects if not is_exact(node)]
        self._slices_at_run_time = {
            node
            for node in suspects
            if node.op == "Slice" and not all(constant_of(bound) for bound in node.inputs[1:] if bound)
        }
        self._computed_numbers = {
            node: computed
            for node in suspects
            if (computed := [value for value in sizing_inputs(node) if value and not short_integers(value)])
        }
        self._functions = protos.functions(graph.skeleton)
        self._skeleton = graph.skeleton

    def has_certain_sizes(self, value: Value) -> bool:
        if value.made_type is None:
            return value not in self._uncertain_sizes
        # A rewrite made this value, and inferred its type from whatever it believed of the inputs.
        node = value.producer
        return bool(node and is_exact(node) and all(self._is_fully_known(v) for v in node.inputs if v))

    def has_certain_rank(self, value: Value) -> bool:
        """An operator that is merely inexact gets a size wrong, not their number."""
        return self.has_certain_sizes(value) if value.made_type else value not in self._uncertain_ranks

    def _is_fully_known(self, value: Value) -> bool:
        if constant_of(value):
            return True
        shape = value.type().shape
        return (
            shape is not None
            and all(isinstance(size, int) for size in shape)
            and self.has_certain_sizes(value)
        )

    @cached_property
    def _uncertain_sizes(self) -> set[Value]:
        inexact = (node for node in self._inexact if node.op != "If" and not self._is_call(node))
        sources = [*self._uncertain_ranks, *(value for node in inexact for value in node.outputs)]
        return _reach(sources, self._derived)

    @cached_property
    def _uncertain_ranks(self) -> set[Value]:
        sources: list[Value] = []
        for node in self._nodes:
            if node.bodies and node.op != "If":
                # What a loop's body declares of its inputs may hold for the first iteration alone.
                sources += node.outputs
                sources += (value for body in node.bodies for value in self._given(body))
            elif any(value in self._misread for value in self._computed_numbers.get(node, ())):
                sources += node.outputs
        return _reach(sources, self._derived)

    @cached_property
    def _misread(self) -> set[Value]:
        """The values whose numbers inference may believe to know, wrongly."""
        sources = list(self._namesakes())
        for scope in self._scopes:
            if scope.place.function and not scope.owner:
                sources += self._given(scope)
        readers: dict[Value | None, list[Value]] = defaultdict(list)
        for node in self._nodes:
            if node.bodies or self._is_call(node):
                sources += node.outputs
            elif (
                schema := protos.schema(node.op, node.scope.opset)
            ) and schema.has_data_propagation_function:
                if not self._is_followed_exactly(node):
                    sources += node.outputs
                elif node.op != "Shape":
                    for value in node.inputs:
                        readers[value] += node.outputs
        return _reach(sources, lambda value: readers.get(value, ()))

    def _is_followed_exactly(self, node: Node) -> bool:
        if node.op not in _FOLLOWED_EXACTLY or node in self._slices_at_run_time:
            return False
        dtype, shape = node.outputs[0].type()
        return node.op == "Shape" or (
            dtype == onnx.TensorProto.INT64 and shape is not None and len(shape) <= 1
        )

    def _namesakes(self) -> Iterator[Value]:
        """Inference keeps numbers by name, so one branch of an If can get those of the other."""
        values = [value for values in self._scopes.values() for value in values]
        uses = Counter((value.scope.place.function, value.name) for value in values)
        return (value for value in values if uses[value.scope.place.function, value.name] > 1)

    def _derived(self, value: Value) -> Iterable[Value]:
        return self._derivations.get(value, ())

    @cached_property
    def _derivations(self) -> dict[Value | None, list[Value]]:
        """For each value, those whose shapes are inferred from it."""
        functions = {scope.place.function: scope for scope in self._scopes if not scope.owner}
        derived: dict[Value | None, list[Value]] = defaultdict(list)
        for node in self._nodes:
            for value in node.inputs:
                derived[value] += node.outputs
            bodies = node.bodies
            if self._is_call(node):
                bodies = (functions[protos.callee(node.proto)],)
                for argument, parameter in zip(node.inputs, self._given(bodies[0]), strict=False):
                    derived[argument].append(parameter)
            for body in bodies:
                for name in protos.output_names(self._proto(body)):
                    derived[body.lookup(name)] += node.outputs
        return derived

    def _is_call(self, node: Node) -> bool:
        return protos.callee(node.proto) in self._functions

    def _given(self, scope: Scope) -> list[Value]:
        """The inputs of a function or a subgraph."""
        return [scope.values[name] for name in protos.input_names(self._proto(scope))]

    def _proto(self, scope: Scope) -> protos.Body:
        function = scope.place.function
        return scope.place.within(self._functions[function] if function else self._skeleton.graph)


def _reach(sources: Iterable[Value], successors: Callable[[Value], Iterable[Value]]) -> set[Value]:
    reached = set(sources)
    stack = list(reached)
    while stack:
        for value in successors(stack.pop()):
            if value not in reached:
                reached.add(value)
                stack.append(value)
    return reached
