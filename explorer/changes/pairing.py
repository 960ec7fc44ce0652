"""Telling which value of the proposal stands for which value of the original.

Inputs and outputs pair by name. So do the outputs of *twins*: nodes with the same operator and attributes on paired
inputs. Where a node has no twin, a *hint* may still pair its result: its name, or else numbers from a run.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from explorer.changes.no_ops import passed_on_by
from explorer.changes.sameness import Stored, are_equal, bodies_of, outline, signature
from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Node, Scope, Value, by_op
from explorer.graph.proto import protos
from explorer.graph.region import without_trailing_gaps
from explorer.graph.storage.constant_data import Constant


class Hints(NamedTuple):
    """By the names of the original's values in the main graph."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    equal: Mapping[str, str] | None = None  # If given, these stand in for names, which are then not trusted.
    reused: frozenset[str] = frozenset()  # Names that mean something else in the proposal.


_Reading = Value | Constant | None  # An input of a node of the proposal. None is one that is left out.


class Pairing:
    """The pairs of two graphs. Several of the original's values may pair with one of the proposal's."""

    def __init__(self, original: Graph, proposed: Graph, hints: Hints) -> None:
        self.counterpart: dict[Value, Value] = {}  # For a value of the original, the proposal's.
        self.representative: dict[Value, Value] = {}  # The way back: of several, the one that stays.
        self.twins: dict[Node, Node] = {}  # The original's nodes that stay as they are.
        self.scopes: dict[Scope, Scope] = {}  # For each of the proposal's, the original's.
        self.ours, self.theirs = Stored(original), Stored(proposed)
        self._hints = hints
        self._forced: dict[Value, Value] = {}  # Outputs, which pair whatever their nodes are.
        self._alike: dict[tuple[Scope, str], dict[Hashable, list[Node]]] = {}
        self._their_nodes = {scope: by_op(scope.in_order()) for scope in proposed.scopes.values()}
        ours, theirs = original.main, proposed.main
        self._pair_scopes(
            ours,
            theirs,
            [(ours.values[a], theirs.values[b]) for a, b in hints.inputs.items()],
            [(ours.values[a], theirs.values[b]) for a, b in hints.outputs.items()],
        )
        their_functions = protos.functions(proposed.skeleton)
        for key, function in protos.functions(original.skeleton).items():
            other = their_functions.get(key)
            if other and (len(other.input), len(other.output)) == (len(function.input), len(function.output)):
                ours, theirs = (_function_scope(graph, key) for graph in (original, proposed))
                self._pair_scopes(ours, theirs, *_ends(ours, function, theirs, other))
        for value in list(filter(self._goes_with_its_readers, self.counterpart)):
            del self.counterpart[value]
        self._alike.clear()

    def _goes_with_its_readers(self, value: Value) -> bool:
        """A duplicate or a folded value that only replaced nodes read is no change of its own, but part of theirs."""
        if not self.is_changed(value) or self.representative.get(self.counterpart[value]) is value:
            return False
        return not (value.is_output or any(reader in self.twins for reader in value.users))

    def is_changed(self, value: Value) -> bool:
        """Whether a value of the original is paired, and the proposal gets it in another way."""
        return value in self.counterpart and value.producer is not None and value.producer not in self.twins

    def _pair_scopes(
        self,
        ours: Scope,
        theirs: Scope,
        inputs: Iterable[tuple[Value, Value]],
        outputs: Iterable[tuple[Value, Value]],
    ) -> None:
        self.scopes[theirs] = ours
        for own, other in inputs:
            self._pair(own, other)
        self._forced.update(outputs)
        for node in ours.in_order():
            if not (node.outputs and self.ours.constant(node.outputs[0])):
                self._pair_node(node, theirs)
            elif (given := self._forced.get(node.outputs[0])) and not self._holds(given, node.outputs[0]):
                self._pair(node.outputs[0], given)

    def _pair_node(self, node: Node, theirs: Scope) -> None:
        hinted = {value: hint for value in node.outputs if (hint := self._hint(value, theirs))}
        twin = self._twin(node, hinted, theirs)
        if twin is None:
            for value, hint in hinted.items():
                if value in self._forced or self._may_be_the_same(value, hint):
                    self._pair(value, hint)
            return
        for own, other in zip(node.inputs, twin.inputs, strict=False):
            if own and other and own not in self.counterpart and not self.ours.constant(own):
                self._pair(own, other)  # It was passed on by no-ops, or is folded into a constant.
        if not self._is_claimed(twin):  # Otherwise this node is a duplicate that the proposal does without.
            self.twins[node] = twin
        for own, other in zip(node.outputs, twin.outputs, strict=False):
            if own.name and other.name:
                self._pair(own, other)
        if node.bodies and node in self.twins:
            for (inner, body), (other_inner, other_body) in zip(
                bodies_of(node), bodies_of(twin), strict=True
            ):
                self._pair_scopes(inner, other_inner, *_ends(inner, body, other_inner, other_body))

    def _may_be_the_same(self, own: Value, other: Value) -> bool:
        """A Reshape reads 0 and -1 as other sizes, so a shape that may hold them changes together with its reader."""
        if own.type().contradicts(other.type()):
            return False
        if not any(reader.op == "Reshape" and own in reader.inputs[1:] for reader in own.users):
            return True
        constant = self.theirs.constant(other)
        return constant is not None and bool((constant.array > 0).all())

    def _pair(self, own: Value, other: Value) -> None:
        self.counterpart[own] = other
        if not self.theirs.constant(other):
            self.representative.setdefault(other, own)

    def _hint(self, value: Value, theirs: Scope) -> Value | None:
        if value in self._forced:
            return self._forced[value]
        if self._hints.equal is not None:
            return theirs.values.get(self._hints.equal.get(value.name, "")) if theirs.is_main else None
        if not value.name or (theirs.is_main and value.name in self._hints.reused):
            return None
        namesake = theirs.values.get(value.name)
        is_quantised = "QuantizeLinear" in self._their_nodes[theirs]
        if namesake and is_quantised and not any(reader.op == "QuantizeLinear" for reader in value.users):
            return _after_rounding(namesake)
        return namesake

    def _twin(self, node: Node, hinted: dict[Value, Value], theirs: Scope) -> Node | None:
        """The proposal's node that does the same on paired inputs, if there is one."""
        readings = list(map(self._reading, node.inputs))
        key = _key(node, readings)
        # A name or an output has to be followed. Equal numbers only say where to look first.
        is_bound = self._hints.equal is None or any(value in self._forced for value in hinted)
        candidates = [
            other
            for hint in hinted.values()
            if (other := hint.producer) and other.scope is theirs and self._their_key(other) == key
        ]
        if not (hinted and is_bound):
            alike = self._nodes_like(node, theirs).get(key, [])
            unclaimed = [other for other in alike if not self._is_claimed(other)]
            candidates += sorted(unclaimed, key=lambda other: _reader_ops(other) != _reader_ops(node))
            if node.op not in protos.RANDOM_OPERATORS:
                candidates += alike
        for other in candidates:
            if self._is_twin(node, readings, other, hinted if is_bound else {}):
                return other
        return None

    def _nodes_like(self, node: Node, theirs: Scope) -> dict[Hashable, list[Node]]:
        """Those of its operator, by their keys. Names pair most nodes, so this is seldom needed."""
        if (theirs, node.op) not in self._alike:
            alike = self._alike[theirs, node.op] = defaultdict(list)
            for other in self._their_nodes[theirs].get(node.op, ()):
                alike[self._their_key(other)].append(other)
        return self._alike[theirs, node.op]

    def _their_key(self, other: Node) -> Hashable:
        if other.op == "Constant":
            return None
        return _key(other, [value and (self.theirs.constant(value) or value) for value in other.inputs])

    def _is_twin(self, node: Node, readings: list[_Reading], other: Node, hinted: dict[Value, Value]) -> bool:
        """What the key leaves open: large constants, the order of outputs, and what subgraphs give back."""
        for own, theirs in zip(node.outputs, other.outputs, strict=False):
            if hinted.get(own, theirs) is not theirs:
                return False
        for reading, value in zip(readings, other.inputs, strict=False):
            if isinstance(reading, Constant) and value:
                constant = self.theirs.constant(value)
                if not (constant and are_equal(reading, constant)):
                    return False
        return not node.bodies or all(
            self._give_back_alike(*ours, *theirs)
            for ours, theirs in zip(bodies_of(node), bodies_of(other), strict=True)
        )

    def _give_back_alike(
        self, ours: Scope, body: protos.Body, theirs: Scope, other_body: protos.Body
    ) -> bool:
        """An output that no node of a subgraph makes cannot be changed inside it."""
        inputs, outputs = _ends(ours, body, theirs, other_body)
        given = dict(inputs)
        return all(
            (own.producer and own.scope is ours)
            or (given.get(own) or self.counterpart.get(own)) is other
            or self._holds(other, own)
            for own, other in outputs
        )

    def _holds(self, other: Value, own: Value) -> bool:
        """Whether both are stored constants with the same content."""
        first, second = self.ours.constant(own), self.theirs.constant(other)
        return first is not None and second is not None and are_equal(first, second)

    def _reading(self, start: Value | None) -> _Reading:
        """What an input of the original's node would be in its twin. It stays itself if it can be nothing there."""
        value = start
        while value:
            if constant := self.ours.constant(value):
                return constant
            if other := self.counterpart.get(value):
                return self.theirs.constant(other) or other
            maker = value.producer
            value = passed_on_by(maker) if maker and maker.outputs[0] is value else None
        return constant_of(start) or start

    def _is_claimed(self, other: Node) -> bool:
        return not self.representative.keys().isdisjoint(other.outputs)


def _key(node: Node, readings: list[_Reading]) -> Hashable:
    inputs = [outline(reading) if isinstance(reading, Constant) else reading for reading in readings]
    return signature(node), *without_trailing_gaps(inputs)


def _after_rounding(value: Value) -> Value:
    """What comes out, if a value is only quantised and dequantised. That pair may also do the work of a Relu."""
    result = value
    for op in ("QuantizeLinear", "DequantizeLinear"):
        readers = list(result.users)
        if result.is_output or [reader.op for reader in readers] != [op]:
            return value
        if readers[0].scope is not value.scope or readers[0].inputs[0] is not result:
            return value
        result = readers[0].outputs[0]
    return value if result.is_output else result


def _reader_ops(node: Node) -> list[str]:
    return sorted(reader.op for value in node.outputs for reader in value.users)


def _ends(
    ours: Scope, body: protos.Body, theirs: Scope, other_body: protos.Body
) -> tuple[list[tuple[Value, Value]], list[tuple[Value, Value]]]:
    """The inputs and the outputs of a subgraph or a function pair by their position."""

    def paired(names: Iterable[str], other_names: Iterable[str]) -> list[tuple[Value, Value]]:
        values = zip(map(ours.lookup, names), map(theirs.lookup, other_names), strict=True)
        return [(own, other) for own, other in values if own and other]

    return (
        paired(protos.input_names(body), protos.input_names(other_body)),
        paired(protos.output_names(body), protos.output_names(other_body)),
    )


def _function_scope(graph: Graph, key: protos.FunctionKey) -> Scope:
    return next(scope for scope in graph.scopes.values() if scope.place.function == key and not scope.owner)
