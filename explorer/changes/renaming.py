"""The proposal's nodes and weights, as they are called and held inside the original."""

from collections.abc import Iterator, Mapping

import onnx

from explorer.changes.cutting import Change
from explorer.changes.pairing import Pairing
from explorer.changes.sameness import are_equal
from explorer.evidence.inputs.given import overridable
from explorer.graph.borrowed import Borrowed
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.graph.proto import protos
from explorer.graph.storage.lazy_tensors import is_external
from explorer.graph.unedited import Unedited


class Renaming:
    """Names are settled once, so that a node that several changes need is the same whichever brings it."""

    def __init__(
        self,
        original: Graph,
        proposed: Graph,
        pairing: Pairing,
        changes: list[Change],
        border_casts: Mapping[str, str],
    ) -> None:
        self.pairing = pairing
        self.border_casts = border_casts  # See precision/borders.py.
        self.original = Unedited(original, pairing.ours.constant)
        self.defaults = frozenset(overridable(original.skeleton, proposed.skeleton))
        self._ours, self._theirs = original.weights, proposed.weights
        self._ours.borrowed_files |= self._theirs.source_files - self._ours.source_files
        self.borrowed = self._borrow(proposed.skeleton)
        self._taken = frozenset(original.names)
        self._their_names = proposed.names
        self._equal_constants: dict[Value, Value] = {}
        for change in changes:
            self._equal_constants.update(self._constants_that_stay(change))

    def stands_for(self, value: Value) -> Value | None:
        """The original's value that serves for one of the proposal's, if there is one."""
        return self.pairing.representative.get(value) or self._equal_constants.get(value)

    def half_of(self, change: Change) -> str:
        """The name of the 16-bit type that a change casts to or from. Empty for other changes."""
        halves = (self.border_casts.get(node.first_output_name) for node in change.after.nodes)
        return next(filter(None, halves), "")

    def new_name(self, name: str) -> str:
        """For a value or a node of the proposal: its own name, unless the original has given that away."""
        new = name
        while new and (new in self._taken or (new != name and new in self._their_names)):
            new += "_proposed"
        return new

    def node(self, other: Node, values: Mapping[Value, Value], scope: Scope, order: bytes) -> Node:
        """A copy that reads and makes the given `values` in place of the proposal's."""
        reads = other.reads()
        names = {value.name: values[value].name for value in (*reads, *other.outputs)}
        proto = protos.copy(other.proto)
        bodies = [body for _, body in protos.subgraphs(proto)]

        def renamed(name: str) -> str:
            return names.get(name) or self.new_name(name)

        for each in (proto, *protos.nodes(*bodies)):
            each.input[:] = list(map(renamed, each.input))
            each.output[:] = list(map(renamed, each.output))
        for body in protos.bodies(*bodies):
            assert isinstance(body, onnx.GraphProto)
            for info in (*body.input, *body.output, *body.value_info):
                info.name = renamed(info.name)
            for tensor in body.initializer:
                tensor.name = renamed(tensor.name)
        # The insides of its subgraphs are not indexed, so what they read from outside counts as further inputs.
        inputs = [*other.inputs, *(value for value in reads if value not in other.inputs)]
        node = Node(
            proto, other.op, tuple(values[value] if value else None for value in inputs), scope, order
        )
        node.outputs = tuple(values[value] for value in other.outputs)
        node.is_valid = other.is_valid
        return node

    def plan_weights(self, node: Node) -> None:
        """Make the stand-ins in a copy of the proposal's node stand-ins of the original's."""
        for tensor in filter(is_external, protos.tensors(node.proto)):
            planned = self._ours.plan(self._theirs.lazy(tensor))
            node.planned_weights += (planned,)
            tensor.external_data[0].CopyFrom(planned.stand_in.external_data[0])

    def _borrow(self, skeleton: onnx.ModelProto) -> Borrowed:
        library = onnx.ModelProto(functions=skeleton.functions, opset_import=skeleton.opset_import)
        for tensor in filter(is_external, protos.tensors(library)):
            tensor.CopyFrom(self._ours.hold(tensor.name, self._theirs.lazy(tensor)))
        return Borrowed.of(library)

    def _constants_that_stay(self, change: Change) -> Iterator[tuple[Value, Value]]:
        for other, constant in change.after.constants.items():
            if other not in self._equal_constants:
                # One in a subgraph is not seen from everywhere that the proposal may read its own.
                home = self.pairing.scopes.get(other.scope)
                namesake = home.values.get(other.name) if home else None
                # A caller may give another value for an input with a default, so it serves only for itself.
                candidates = [own for own in change.before.constants if not own.has_default]
                if namesake and (namesake.has_default or namesake in candidates):
                    candidates.insert(0, namesake)
                for own in candidates:
                    known = self.pairing.ours.constant(own)
                    if own.scope is home and known and are_equal(known, constant):
                        yield other, own
                        break
