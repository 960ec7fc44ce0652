"""Turning the index back into a skeleton."""

from operator import attrgetter

import onnx

from explorer.graph import protos
from explorer.graph.index import Graph, Scope


def snapshot(graph: Graph) -> onnx.ModelProto:
    model = protos.copy(graph.skeleton)
    functions = protos.functions(model)
    for scope in graph.scopes.values():
        if not scope.owner:
            function = functions[scope.place.function] if scope.place.function else None
            domains = _rebuild(scope, function or model.graph)
            for owner in (model, function or model):
                for domain in sorted(domains - protos.opsets(owner).keys()):
                    owner.opset_import.add(domain=domain, version=1)
    return model


def _rebuild(scope: Scope, body: protos.Body) -> set[str]:
    """Returns the domains that new nodes use."""
    nodes = sorted(scope.nodes, key=attrgetter("order"))
    domains = {node.proto.domain for node in nodes if node.generation} - {"", "ai.onnx"}
    del body.node[:]
    body.node.extend(node.proto for node in nodes)
    for i, node in enumerate(nodes):
        if node.bodies:
            for inner, (_, proto) in zip(node.bodies, protos.subgraphs(body.node[i]), strict=True):
                domains |= _rebuild(inner, proto)
    if domains and isinstance(body, onnx.GraphProto) and scope.owner:
        _declare_outputs(scope, body)
    if scope.gone:
        protos.remove(body.value_info, lambda info: info.name in scope.gone)
        if isinstance(body, onnx.GraphProto):
            protos.remove(body.initializer, lambda tensor: tensor.name in scope.gone)
            protos.remove(
                body.input, lambda info: info.name in scope.gone
            )  # Only weights before IR version 4.
            protos.remove(body.quantization_annotation, lambda note: note.tensor_name in scope.gone)
    return domains


def _declare_outputs(scope: Scope, body: onnx.GraphProto) -> None:
    """onnx cannot infer past an operator of another domain, and a subgraph's owner needs the types."""
    for info in body.output:
        value = scope.lookup(info.name)
        if value and value.type().dtype and not info.type.WhichOneof("value"):
            info.type.tensor_type.elem_type = value.type().dtype
