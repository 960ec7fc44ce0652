"""Turning the index back into a skeleton."""

from collections.abc import Callable, MutableSequence
from operator import attrgetter
from typing import TypeVar

import onnx

from explorer.graph import protos
from explorer.graph.index import Graph, Scope

T = TypeVar("T")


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
    if scope.gone:
        _remove(body.value_info, lambda info: info.name in scope.gone)
        if isinstance(body, onnx.GraphProto):
            _remove(body.initializer, lambda tensor: tensor.name in scope.gone)
            _remove(body.input, lambda info: info.name in scope.gone)  # Only weights before IR version 4.
            _remove(body.quantization_annotation, lambda note: note.tensor_name in scope.gone)
    return domains


def _remove(items: MutableSequence[T], is_gone: Callable[[T], bool]) -> None:
    kept = [item for item in items if not is_gone(item)]
    del items[:]
    items.extend(kept)
