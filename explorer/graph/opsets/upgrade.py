"""Raising a model's opset.

Only the nodes whose operator changes are replaced. `converter` asks onnx's converter what they become, and
`node_upgrades` holds what that converter gets wrong or does not know.
"""

from collections.abc import Mapping

import onnx

from explorer.errors import ExplorerError, brief
from explorer.graph.edit.snapshot import snapshot
from explorer.graph.graph import Graph, Node, Scope
from explorer.graph.indexing import build_graph
from explorer.graph.opsets.converter import CannotUpgrade, changes
from explorer.graph.opsets.node_upgrades import Upgrader
from explorer.graph.proto import protos, validity
from explorer.graph.proto.inlining import inlined


def upgrade(graph: Graph, target: int) -> Graph:
    if not graph.opset <= target <= protos.NEWEST_OPSET:
        raise ExplorerError(
            f"The model is at opset {graph.opset} and cannot go to {target}; "
            f"choose one up to {protos.NEWEST_OPSET}, the newest that onnx knows, and no lower than now. "
            "To lower it, make that opset the target."
        )
    try:
        model = _upgraded(graph, target)
    except CannotUpgrade as cause:
        raise ExplorerError(
            f"{cause}, so the opset cannot be raised; export the model at opset {target} instead."
        ) from None
    return build_graph(model, graph.weights, graph.inferences.input_shapes)


def _upgraded(graph: Graph, target: int) -> onnx.ModelProto:
    before = snapshot(graph)
    if chosen := _functions_that_need_callers(before, target):
        graph = build_graph(inlined(before, chosen), graph.weights, graph.inferences.input_shapes)
    model = snapshot(graph) if chosen else protos.copy(before)
    replacements = Upgrader(graph, target).replacements(graph.nodes())
    functions = protos.functions(model)
    for scope in graph.scopes.values():
        if not scope.owner:
            function = scope.place.function
            _replace_nodes(scope, functions[function] if function else model.graph, replacements)
    _declare_opset(model, target)
    if (fault := validity.new_and_inherited_faults(model, before).new) is not None:
        raise CannotUpgrade(f"The converted model is invalid ({brief(fault)})")
    return model


def _replace_nodes(
    scope: Scope, body: protos.Body, replacements: Mapping[Node, list[onnx.NodeProto]]
) -> None:
    """`body` is the snapshot of `scope`, so both have the same nodes in the same order."""
    nodes = []
    for node, proto in zip(scope.in_order(), body.node, strict=True):
        if node.bodies:
            for inner, (_, subgraph) in zip(node.bodies, protos.subgraphs(proto), strict=True):
                _replace_nodes(inner, subgraph, replacements)
        nodes += replacements.get(node, [proto])
    if replacements:
        del body.node[:]
        body.node.extend(nodes)


def _declare_opset(model: onnx.ModelProto, target: int) -> None:
    default = onnx.helper.make_opsetid("", target)
    if "" not in protos.opsets(model):
        model.opset_import.append(default)
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for entry in imports:
            if entry.domain in ("", "ai.onnx"):
                entry.version = target
    ir_version = max(model.ir_version, onnx.helper.find_min_ir_version_for([default]))
    if model.ir_version < 4 <= ir_version:  # Left as inputs, the weights would stop being constants.
        weights = {tensor.name for tensor in model.graph.initializer}
        protos.remove(model.graph.input, lambda info: info.name in weights)
    model.ir_version = ir_version


def _functions_that_need_callers(model: onnx.ModelProto, target: int) -> set[protos.FunctionKey]:
    """What an attribute reference becomes, such as an input in place of `axes`, depends on each caller."""
    functions, chosen = protos.functions(model), set[protos.FunctionKey]()

    def needs_callers(function: onnx.FunctionProto) -> bool:
        opset = protos.opsets(function).get("", target)
        return any(
            changes(protos.op_name(node), opset, target) or protos.callee(node) in chosen
            for node in protos.nodes(function)
            if any(attribute.ref_attr_name for attribute in node.attribute)
        )

    while more := {key for key, function in functions.items() if needs_callers(function)} - chosen:
        chosen |= more
    return chosen
