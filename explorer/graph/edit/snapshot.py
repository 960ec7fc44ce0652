"""Turning the index back into a skeleton."""

from collections.abc import Iterator

import onnx

from explorer.graph.borrowed import drop_functions_no_longer_called
from explorer.graph.edit import provisional
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Graph, Node, Scope, domain_versions
from explorer.graph.proto import protos


def snapshot(graph: Graph) -> onnx.ModelProto:
    """The index node for node, with every value under the name that it has there."""
    model = protos.copy(graph.skeleton)
    rebuilt = [(body, domain_versions(_rebuild(scope, body))) for scope, body in _outermost(graph, model)]
    if graph.borrowed:
        graph.borrowed.add_what_is_used(model)
    for body, versions in rebuilt:
        _import_missing(model, versions)
        if isinstance(body, onnx.FunctionProto):
            _import_missing(body, versions)
    return model


def _import_missing(owner: onnx.ModelProto | onnx.FunctionProto, versions: dict[str, int]) -> None:
    for domain in sorted(versions.keys() - protos.opsets(owner).keys()):
        owner.opset_import.add(domain=domain, version=versions[domain])


def finished(graph: Graph) -> onnx.ModelProto:
    """The model as it is exported: a snapshot without the provisional nodes."""
    model = snapshot(graph)
    if graph.provisional:
        dropped = provisional.left_out(graph)
        for scope, body in _outermost(graph, model):
            provisional.settle(scope, body, dropped)
    if model.functions:
        drop_functions_no_longer_called(model, graph.skeleton)
    return model


def _outermost(graph: Graph, model: onnx.ModelProto) -> Iterator[tuple[Scope, protos.Body]]:
    """The main graph and each function, with its proto in `model`."""
    functions = protos.functions(model)
    for scope in graph.scopes.values():
        if not scope.owner:
            yield scope, functions[scope.place.function] if scope.place.function else model.graph


def _rebuild(scope: Scope, body: protos.Body) -> list[Node]:
    """Returns the new nodes of other domains."""
    nodes = scope.in_order()
    foreign = [node for node in nodes if node.generation and not protos.is_standard(node.op)]
    del body.node[:]
    body.node.extend(node.proto for node in nodes)
    for i, node in enumerate(nodes):
        if node.bodies:
            for inner, (_, proto) in zip(node.bodies, protos.subgraphs(body.node[i]), strict=True):
                foreign += _rebuild(inner, proto)
    if foreign and isinstance(body, onnx.GraphProto) and scope.owner:
        _declare_outputs(scope, body)
    if scope.gone:
        protos.remove(body.value_info, lambda info: info.name in scope.gone)
        if isinstance(body, onnx.GraphProto):
            protos.remove(body.initializer, lambda tensor: tensor.name in scope.gone)
            # Before IR version 4, weights are listed as inputs too.
            protos.remove(body.input, lambda info: info.name in scope.gone)
            protos.remove(body.quantization_annotation, lambda note: note.tensor_name in scope.gone)
    return foreign


def _declare_outputs(scope: Scope, body: onnx.GraphProto) -> None:
    """onnx cannot infer past an operator of another domain, and a subgraph's owner needs the types."""
    for info in body.output:
        value = scope.lookup(info.name)
        if value and dtype_of(value) and not info.type.WhichOneof("value"):
            info.type.tensor_type.elem_type = dtype_of(value)
