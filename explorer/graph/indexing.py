"""Building the `Graph` of a skeleton."""

import sys
from collections.abc import Iterator
from functools import lru_cache

import onnx

from explorer.errors import ExplorerError
from explorer.graph.constants import SEEN_THROUGH, short_integers
from explorer.graph.graph import NO_ATTRIBUTES, Graph, Node, Scope, Value, order_within
from explorer.graph.inference.inferences import Hint, Inferences
from explorer.graph.inference.inferred import Place
from explorer.graph.inference.input_shapes import InputShapes
from explorer.graph.proto import protos, sorting, validity
from explorer.graph.proto.unofficial import is_unofficial
from explorer.graph.storage.weights import Weights


def build_graph(skeleton: onnx.ModelProto, weights: Weights, input_shapes: InputShapes) -> Graph:
    """The skeleton is left as it is. If its nodes are out of order, the graph has a sorted copy."""
    is_valid = validity.complaint(skeleton, full=False) is None
    invalid = set() if is_valid else {node.SerializeToString() for node in validity.invalid_nodes(skeleton)}
    if not is_valid:  # The checker also demands that the nodes are in order.
        skeleton = sorting.in_running_order(skeleton)
    graph = _Indexer(Graph(skeleton, weights), invalid).run()
    graph.inferences = Inferences(skeleton, input_shapes, is_valid, [])
    # Reading a CastLike asks for a type, and so may infer once without the hints.
    if hints := list(_hints(graph)):
        graph.inferences = Inferences(skeleton, input_shapes, is_valid, hints)
        for scope in graph.scopes.values():
            for value in scope.values.values():
                value.forget_type()
    graph.first_nodes = list(graph.nodes())
    return graph


class _Indexer:
    """Fills an empty graph with scopes, nodes and values. `invalid` are the bytes of nodes that break their schema."""

    def __init__(self, graph: Graph, invalid: set[bytes]) -> None:
        self._graph = graph
        self._invalid = invalid

    def run(self) -> Graph:
        graph, skeleton = self._graph, self._graph.skeleton
        self._fill(Scope(graph, "", Place(), graph.opset), skeleton.graph, b"")
        for i, (key, function) in enumerate(protos.functions(skeleton).items()):
            path = ".".join(str(part) for part in key if part)
            scope = Scope(graph, path, Place(key), protos.opsets(function).get("", 0))
            self._fill(scope, function, order_within(b"", len(skeleton.graph.node) + i))
        if bytes in map(type, graph.names):
            raise validity.not_text()
        return graph

    def _fill(self, scope: Scope, body: protos.Body, order: bytes) -> None:
        values, names = scope.values, self._graph.names
        values.update((name, Value(name, scope)) for name in protos.given_names(body))
        if isinstance(body, onnx.GraphProto):
            self._store_initializers(scope, body)
        scope.protos = body.node
        for i, proto in enumerate(body.node):
            read = [(values.get(name) or _visible(scope, name)) if name else None for name in proto.input[:]]
            op = _op_name(proto.domain, proto.op_type)
            node = Node(None, op, tuple(read), scope, order_within(order, i), i)
            if self._invalid and proto.SerializeToString() in self._invalid:
                node.is_valid = False
                if not is_unofficial(node.op):
                    # So that no pattern or table takes it for the real operator.
                    node.op = f"{node.op}{protos.INVALID}"
            node.outputs = tuple([Value(name, scope, node) for name in proto.output[:]])
            if not proto.attribute:
                node.attributes, node.serialised_attributes = NO_ATTRIBUTES, ()
            elif subgraphs := protos.subgraphs(proto):
                self._fill_bodies(node, subgraphs)
            for value in node.outputs:
                if value.name and values.setdefault(value.name, value) is not value:
                    raise _defined_twice(value.name)
            names.add(proto.name)
            node.link()
        for name in protos.output_names(body):
            _visible(scope, name).is_output = True
        names.update(values)

    def _store_initializers(self, scope: Scope, body: onnx.GraphProto) -> None:
        overridable = overridable_names(scope, body)
        for tensor in body.initializer:
            if scope.values[tensor.name].stored is not None:
                raise _defined_twice(tensor.name)
            if tensor.name in overridable:
                scope.values[tensor.name].has_default = True
            else:
                scope.values[tensor.name].stored = tensor

    def _fill_bodies(self, node: Node, subgraphs: list[tuple[str, onnx.GraphProto]]) -> None:
        outer, position = node.scope, node.position
        for k, (name, subgraph) in enumerate(subgraphs):
            owner = next((value.name for value in node.outputs if value.name), position)
            path = f"{outer.path}/{owner}/{name}".removeprefix("/")
            place = Place(outer.place.function, (*outer.place.steps, (position, k)))
            node.bodies += (Scope(self._graph, path, place, outer.opset, node),)
            self._fill(node.bodies[-1], subgraph, order_within(node.order, k))


@lru_cache(maxsize=1024)
def _op_name(domain: str, op_type: str) -> str:
    """One string for all the nodes of an operator, which is the quickest to compare and to look up."""
    if not isinstance(op_type, str):
        raise validity.not_text()
    return sys.intern(protos.join_op(domain, op_type))


def overridable_names(scope: Scope, body: onnx.GraphProto) -> set[str]:
    """An initializer with one of these names is only an input's default, and no constant."""
    # Before IR version 4 every initializer had to be listed as an input, yet none could be overridden.
    if scope.graph.skeleton.ir_version < 4 and not scope.owner:
        return set()
    return {info.name for info in body.input}


def _visible(scope: Scope, name: str) -> Value:
    if (value := scope.lookup(name)) is None:
        raise sorting.nothing_produces(name)
    return value


def _defined_twice(name: str) -> ExplorerError:
    return ExplorerError(f"The value {name!r} is defined twice; export the model again with unique names.")


def _hints(graph: Graph) -> Iterator[Hint]:
    """Short lists of integers that we know and onnx's inference would not: derived, or of an outer scope."""
    for node in graph.nodes():
        if node.op in SEEN_THROUGH and (known := short_integers(node.outputs[0])):
            yield Hint(node.scope.place, node.position, None, known.array)
        elif node.scope.owner:
            for i, value in enumerate(node.inputs):
                if value and value.scope is not node.scope and (known := short_integers(value)):
                    yield Hint(node.scope.place, node.position, i, known.array)
