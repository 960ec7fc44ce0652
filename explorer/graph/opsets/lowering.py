"""Lowering a model's opset and IR version, once each of its nodes can be written for them."""

from collections.abc import Mapping

import onnx

from explorer.errors import ExplorerError, brief
from explorer.graph.constants import CONSTANT_OPS
from explorer.graph.edit.snapshot import snapshot
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.graph.indexing import build_graph
from explorer.graph.opsets.descent import Descent, NoOlderSpelling
from explorer.graph.opsets.older_nodes import older_spelling
from explorer.graph.proto import protos, validity
from explorer.graph.proto.inlining import inlined
from explorer.words import take_name

_LOWEST_IR_VERSION = 4  # Before it, every weight has to be an input too.
# Each IR version that brought element types, by the number of the first of them.
_IR_VERSIONS = {17: 9, 21: 10, 23: 11, 24: 12, 25: 13, 27: 14}


class CannotLower(ExplorerError):
    """Something is still in the way."""


def lower(graph: Graph, opset: int, ir_version: int | None = None) -> Graph:
    """Local functions are inlined. The IR version is the lowest that serves, and at most `ir_version`."""
    before = snapshot(graph)
    if before.functions or graph.borrowed:  # The subgraphs of a node from another model are not yet indexed.
        graph = build_graph(inlined(before), graph.weights, graph.inferences.input_shapes)
        model = snapshot(graph)
    else:
        model = protos.copy(before)
    descents = {node: descent for node in graph.nodes() if (descent := _descent(node, opset))}
    _rewrite(graph.main, model.graph, descents, _no_longer_read(descents), set(graph.names))
    _declare_versions(model, opset, ir_version)
    if (fault := validity.new_and_inherited_faults(model, before).new) is not None:
        raise CannotLower(
            f"At opset {opset} the model fails ONNX's checker ({brief(fault)}); choose a higher target."
        )
    return build_graph(model, graph.weights, graph.inferences.input_shapes)


def _descent(node: Node, opset: int) -> Descent | None:
    if node.scope.opset <= opset or not protos.schemas(node.op):
        return None
    try:
        return older_spelling(node, opset)
    except NoOlderSpelling as reason:
        raise CannotLower(f"Node {node.label!r} is in the way: {reason}; choose a higher target.") from None


def _no_longer_read(descents: Mapping[Node, Descent]) -> set[Value]:
    """The constants that have become attributes, and those from which only they were derived."""
    unread: set[Value] = set()
    left: dict[Value, set[Node]] = {}  # The readers that each still has.
    stack = [
        (node, value)
        for node, descent in descents.items()
        for value in node.inputs
        if value and value not in descent.inputs
    ]
    while stack:
        reader, value = stack.pop()
        if value not in left:
            left[value] = set(value.users)
        left[value].discard(reader)
        if left[value] or value.is_output or value in unread:
            continue
        if value.stored is not None:
            unread.add(value)
        elif (maker := value.producer) and maker.op in CONSTANT_OPS:
            unread.add(value)
            stack += [(maker, source) for source in maker.inputs if source]
    return unread


def _rewrite(
    scope: Scope,
    body: onnx.GraphProto,
    descents: Mapping[Node, Descent],
    unread: set[Value],
    names: set[str],
) -> None:
    """`body` is the snapshot of `scope`, so both have the same nodes in the same order."""
    kept = []
    for node, proto in zip(scope.in_order(), body.node, strict=True):
        if node.bodies:
            for inner, (_, subgraph) in zip(node.bodies, protos.subgraphs(proto), strict=True):
                _rewrite(inner, subgraph, descents, unread, names)
        if descent := descents.get(node):
            proto.input[:] = [value.name if value else "" for value in descent.inputs]
            for position, array in descent.new_constants.items():
                proto.input[position] = name = take_name(names, f"{node.first_output_name}_empty")
                kept.append(
                    onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(array))
                )
            del proto.attribute[:]
            proto.attribute.extend(descent.attributes.values())
        if unread.isdisjoint(node.outputs):
            kept.append(proto)
    del body.node[:]
    body.node.extend(kept)
    if gone := {value.name for value in unread if value.scope is scope}:
        protos.remove(body.initializer, lambda tensor: tensor.name in gone)
        protos.remove(body.value_info, lambda info: info.name in gone)
        protos.remove(body.input, lambda info: info.name in gone)  # Weights are, before IR version 4.


def _declare_versions(model: onnx.ModelProto, opset: int, highest_ir_version: int | None) -> None:
    """A domain that no node uses is no longer imported, since a runtime may refuse one that it does not know."""
    used = {node.domain for node in protos.nodes(model.graph)} | {"", "ai.onnx"}
    protos.remove(model.opset_import, lambda entry: entry.domain not in used)
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = opset
    needed = max(_LOWEST_IR_VERSION, _ir_version_for_types(model))
    if highest_ir_version and highest_ir_version < min(needed, model.ir_version):
        raise CannotLower(f"The model needs IR version {needed}; give the target a higher one.")
    usual = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = min(model.ir_version, max(needed, usual), highest_ir_version or model.ir_version)


def _ir_version_for_types(model: onnx.ModelProto) -> int:
    """An operator of another domain may take a type that no standard one of that opset does."""
    ends = [*model.graph.input, *model.graph.output]
    dtypes = {tensor.data_type for tensor in protos.tensors(model)}
    dtypes |= {info.type.tensor_type.elem_type for info in ends}
    newest = max(dtypes, default=0)
    versions = [version for first, version in _IR_VERSIONS.items() if first <= newest]
    has_optionals = any(info.type.HasField("optional_type") for info in ends)
    return max(versions, default=8 if has_optionals else 0)
