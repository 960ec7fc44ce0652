"""Giving a proposal in 16-bit floats values in common with the original, so that it can be cut like any other.

Where a change should end, the half is cast to the original's float and back. That alters no number. An export
leaves such a pair out wherever both its changes were accepted (`graph/edit/provisional.py`).
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import onnx

from explorer.changes.containers import is_container
from explorer.changes.pairing import Hints
from explorer.changes.precision.floats import FLOAT, Floats, cast
from explorer.changes.precision.standing_in import StandingIn
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.graph.indexing import build_graph
from explorer.graph.proto import protos
from explorer.graph.proto.types import HALVES, read_type
from explorer.words import take_name

_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"})


class Bordered(NamedTuple):
    graph: Graph
    casts: Mapping[str, str]  # For the result of each Cast at a border, the name of the 16-bit type.


def with_borders(original: Graph, proposed: Graph, ends: Hints) -> Bordered | None:
    """None if the proposal computes nothing in halves that the original computes in float."""
    if not _mentions_halves(proposed.skeleton):
        return None
    borders = _Borders(Floats(original), Floats(proposed), ends)
    if not borders.float_names:
        return None
    return Bordered(build_graph(borders.model(), proposed.weights, {}), borders.casts)


def _mentions_halves(model: onnx.ModelProto) -> bool:
    """Told without inference."""
    nodes = (node for node in protos.nodes(model.graph) if node.op_type == "Cast")
    casts = (attribute.i for node in nodes for attribute in node.attribute if attribute.name == "to")
    stored = (tensor.data_type for tensor in protos.tensors(model))
    given = (read_type(info.type).dtype for info in model.graph.input)
    return any(dtype in HALVES for dtype in (*stored, *given, *casts))


class _Borders:
    """A *border* is a half that also gets a float copy. Its readers read that float, cast back."""

    def __init__(self, ours: Floats, theirs: Floats, ends: Hints) -> None:
        self._ours, self._theirs = ours, theirs
        self._fresh = partial(take_name, {*ours.graph.names, *theirs.graph.names})
        standing_in = StandingIn(ours, theirs, ends.inputs)
        self._original_of, self._scopes = dict(standing_in.original_of), standing_in.scopes
        self.casts: dict[str, str] = {}
        self.float_names: dict[Value, str] = {}  # Of the borders.
        self._names: dict[Value, str] = {}  # Under which each value is made.
        self._given: set[Value] = set()  # The borders that arrive as floats.
        self._cast_back: dict[Value, str] = {}
        self._bypassed: dict[Value, Value] = {}  # The proposal's own Casts of a border to float.
        self._widened_outputs: set[Value] = set()
        self._ends = self._halves_at_the_ends(ends)
        for scope in self._scopes:
            for value in scope.values.values():
                self._name(value)
        self._clear_the_way()

    # Choosing the borders

    def _halves_at_the_ends(self, ends: Hints) -> set[Value]:
        """Those that enter or leave a graph where the original has floats. They have to be borders."""
        ours, theirs = self._ours.graph.main, self._theirs.graph.main
        pairs = [(ours.values[own], theirs.values[other]) for own, other in ends.outputs.items()]
        self._pair_outputs(pairs)
        self._given.update(
            filter(self._stands_for_a_float, (theirs.values[name] for name in ends.inputs.values()))
        )
        for scope, own_scope in self._scopes.items():
            if (owner := scope.owner) and (own_owner := own_scope.owner):
                (_, own_outputs), (inputs, outputs) = _ends_of(own_scope), _ends_of(scope)
                self._given.update(filter(self._stands_for_a_float, [*inputs, *owner.outputs]))
                given_back = list(zip(own_outputs, outputs, strict=True))
                self._pair_outputs(
                    [(a, b) for a, b in given_back if a.scope is own_scope and b.scope is scope]
                )
                pairs += given_back
                pairs += [(a, b) for a, b in zip(own_owner.inputs, owner.inputs, strict=False) if a and b]
        return {other for own, other in pairs if self._is_narrower(own, other)} | self._given

    def _pair_outputs(self, pairs: list[tuple[Value, Value]]) -> None:
        """An output that is a Cast of a half is that half's float copy."""
        outputs = {}
        for own, other in pairs:
            source = self._theirs.cast_from(other)
            is_widened = source and self._theirs.dtype(other) == FLOAT and self._is_narrower(own, source)
            if source and is_widened and source.producer and source not in outputs:
                self._widened_outputs.add(other)
                outputs[source] = own
            else:
                outputs[other] = own
        taken = set(outputs.values())
        self._original_of = {other: own for other, own in self._original_of.items() if own not in taken}
        self._original_of |= {other: own for other, own in outputs.items() if own.producer and other.producer}

    def _is_narrower(self, own: Value, other: Value) -> bool:
        return self._ours.dtype(own) == FLOAT and self._theirs.dtype(other) in HALVES

    def _stands_for_a_float(self, value: Value) -> bool:
        return value in self._original_of and self._is_narrower(self._original_of[value], value)

    def _ends_a_change(self, value: Value) -> bool:
        """Changes are layers as people think of them: a product with its bias, a norm, an activation, a sum."""
        theirs, maker = self._theirs, value.producer
        assert maker
        readers = self._readers(value)
        if not readers or len(maker.outputs) > 1 or any(map(self._starts_a_change, readers)):
            return True
        if len([reader for reader in readers if reader.op != "CastLike"]) > 1:
            return maker.op != "Sub"  # A norm reads its centred values twice.
        if self._is_a_layer(maker):
            return not _adds_a_bias(readers[0], theirs)
        if maker.op == "Add":
            sources = [read.producer for read in maker.inputs if read and not theirs.weight(read)]
            return len(sources) > 1 or any(source and self._is_a_layer(source) for source in sources)
        return False

    def _readers(self, value: Value) -> list[Node]:
        """Beyond the Casts that change nothing."""
        readers = []
        for reader in value.users:
            result = reader.outputs[0]
            is_idle = reader.op == "Cast" and self._theirs.dtype(result) == self._theirs.dtype(value)
            readers += self._readers(result) if is_idle and not result.is_output else [reader]
        return readers

    def _starts_a_change(self, node: Node) -> bool:
        """Or is no part of one."""
        is_widening = self._theirs.cast_from(node.outputs[0]) is not None
        return is_widening or node.op in protos.MEASURING or bool(node.bodies) or self._is_a_layer(node)

    def _is_a_layer(self, node: Node) -> bool:
        return node.op in _PRODUCTS or any(map(self._theirs.is_matrix, node.inputs))

    # Naming the values

    def _name(self, value: Value) -> None:
        own, dtype = self._original_of.get(value), self._theirs.dtype(value)
        if value in self._ends or (self._stands_for_a_float(value) and self._ends_a_change(value)):
            name = own.name if own else self._fresh(f"{value.name}_float")
            self.float_names[value] = name
            self._names[value] = name if value in self._given else self._half_name(value, name)
        elif own and self._stands_for_a_float(value):
            self._names[value] = self._half_name(value, own.name)
        elif own and (is_container(value) or (not dtype and self._comes_from_halves(value))):
            # It may hold halves, and cannot be cast.
            self._names[value] = self._fresh(f"{own.name}_proposed")
        elif own:
            self._names[value] = own.name

    def _half_name(self, value: Value, stem: str) -> str:
        name = f"{stem}_{HALVES[self._theirs.dtype(value)]}"
        return name if name == value.name and name not in self._ours.graph.names else self._fresh(name)

    def _comes_from_halves(self, value: Value) -> bool:
        reads = value.producer.reads() if value.producer else []
        return any(self._theirs.dtype(read) in HALVES for read in reads)

    def _clear_the_way(self) -> None:
        """Other values give up the names that are now taken, and those that mean a float in the original."""
        taken = {*self._names.values(), *self.float_names.values()}
        for scope, ours in self._scopes.items():
            for value in scope.values.values():
                namesake = ours.values.get(value.name)
                if value in self._names:
                    continue
                source = self._widened_border(value)
                if source and (value in self._widened_outputs or not value.is_output):
                    self._bypassed[value] = source
                elif namesake and self._is_narrower(namesake, value):
                    self._names[value] = self._half_name(value, value.name)
                elif value.name in taken:
                    self._names[value] = self._fresh(f"{value.name}_proposed")

    def _widened_border(self, value: Value) -> Value | None:
        source = self._theirs.cast_from(value)
        while source and source not in self.float_names and (earlier := self._theirs.cast_from(source)):
            source = earlier if self._theirs.dtype(earlier) == self._theirs.dtype(source) else None
        return source if source in self.float_names and self._theirs.dtype(value) == FLOAT else None

    def _as_float(self, value: Value) -> str:
        """Or as it is, if it is no border."""
        return self.float_names.get(self._bypassed.get(value, value)) or self._names.get(value, value.name)

    def _as_read(self, value: Value) -> str:
        if value not in self.float_names:
            return self._as_float(value)
        if value not in self._cast_back:
            half = HALVES[self._theirs.dtype(value)]
            self._cast_back[value] = self._fresh(f"{self.float_names[value]}_to_{half}")
        return self._cast_back[value]

    # Writing the model

    def model(self) -> onnx.ModelProto:
        model = protos.copy(self._theirs.graph.skeleton)
        self._write(self._theirs.graph.main, model.graph)
        return model

    def _write(self, scope: Scope, body: onnx.GraphProto) -> None:
        given = [scope.values[name] for name in dict.fromkeys(protos.given_names(body))]
        nodes = list(zip(scope.in_order(), body.node, strict=True))
        for node, proto in nodes:
            self._rewire(node, proto)
        self._rename_declarations(scope, body)
        written = [new for value in given for new in self._casts_of(value, body)]
        for node, proto in nodes:
            if node.outputs[0] not in self._bypassed:
                written += [proto, *(new for value in node.outputs for new in self._casts_of(value, body))]
        del body.node[:]
        body.node.extend(written)

    def _rewire(self, node: Node, proto: onnx.NodeProto) -> None:
        is_opened = bool(node.bodies) and node.bodies[0] in self._scopes
        for position, value in enumerate(node.inputs):
            if value:
                takes_float = node.op in protos.MEASURING or (is_opened and value in self._ends)
                proto.input[position] = self._as_float(value) if takes_float else self._as_read(value)
        proto.output[:] = [self._names.get(value, value.name) for value in node.outputs]
        for inner, (_, subgraph) in zip(node.bodies, protos.subgraphs(proto), strict=True):
            self._write(inner, subgraph)
        if self._theirs.cast_from(result := node.outputs[0]) and node.inputs[0]:
            dtype = self._theirs.dtype(result)
            if dtype in HALVES and self._theirs.dtype(node.inputs[0]) == FLOAT:
                self.casts[proto.output[0]] = HALVES[dtype]

    def _rename_declarations(self, scope: Scope, body: onnx.GraphProto) -> None:
        for info in (*body.input, *body.output):
            value = scope.lookup(info.name)
            assert value
            is_float = value in self._ends and scope in self._scopes
            if is_float and info.type.HasField("tensor_type"):
                info.type.tensor_type.elem_type = FLOAT
            is_own = value.scope is scope and value.producer is None
            info.name = self._as_float(value) if is_float or is_own else self._as_read(value)
        for tensor in body.initializer:
            tensor.name = self._names.get(scope.values[tensor.name], tensor.name)
        made = {name: value for name, value in scope.values.items() if value.producer}
        kept = {
            name for name, value in made.items() if value not in self._bypassed and value not in self._given
        }
        protos.remove(body.value_info, lambda info: info.name not in kept)
        for info in body.value_info:
            info.name = self._names.get(made[info.name], info.name)

    def _casts_of(self, value: Value, body: onnx.GraphProto) -> list[onnx.NodeProto]:
        if value not in self.float_names:
            return []
        name, dtype = self.float_names[value], self._theirs.dtype(value)
        casts = [] if value in self._given else [cast(self._names[value], name, FLOAT)]
        if casts and not dtype_of(value):  # An export has to know it, to tell that two Casts cancel.
            body.value_info.append(onnx.helper.make_tensor_value_info(self._names[value], dtype, None))
        if value in self._cast_back:
            casts.append(cast(name, self._cast_back[value], dtype))
        self.casts |= {new.output[0]: HALVES[dtype] for new in casts}
        return casts


def _ends_of(scope: Scope) -> tuple[list[Value], list[Value]]:
    """A subgraph's inputs and outputs."""
    assert scope.owner
    _, body = protos.subgraphs(scope.owner.proto)[scope.owner.bodies.index(scope)]
    inputs, outputs = ([scope.lookup(info.name) for info in infos] for infos in (body.input, body.output))
    return list(filter(None, inputs)), list(filter(None, outputs))


def _adds_a_bias(node: Node, floats: Floats) -> bool:
    return node.op == "Add" and any(value and floats.weight(value) for value in node.inputs)
