"""Raising a model's opset.

onnx's converter decides which nodes change. It also deletes functions, drops attribute references and adds
inferred shapes, so it only ever sees one body at a time, and only its changed nodes are taken.
"""

import onnx
import onnx.inliner

from explorer.errors import ExplorerError, brief
from explorer.graph import protos
from explorer.graph.constants import constant_of
from explorer.graph.index import Graph
from explorer.graph.shapes import EFFORTS
from explorer.graph.snapshot import snapshot

_FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")


def upgrade(graph: Graph, target: int) -> Graph:
    if not graph.opset <= target <= protos.NEWEST_OPSET:
        raise ExplorerError(
            f"The model is at opset {graph.opset} and cannot go to {target}; "
            f"choose one up to {protos.NEWEST_OPSET}, the newest that ONNX Runtime loads, and no lower than now."
        )
    _refuse_known_traps(graph, target)
    before = snapshot(graph)
    model = protos.copy(before)
    _name_last_axes(graph, model, target)
    model = _inlined(model, target)
    model.ir_version = max(model.ir_version, onnx.helper.find_min_ir_version_for([_opset(target)]))
    if before.ir_version < 4 <= model.ir_version:  # Left as inputs, the weights would stop being constants.
        weights = {tensor.name for tensor in model.graph.initializer}
        protos.remove(model.graph.input, lambda info: info.name in weights)
    _convert(model.graph, model, model, target)
    for function in model.functions:
        _convert(function, function, model, target)
    if (fault := protos.new_and_inherited_faults(model, before)[0]) is not None:
        raise _refusal(f"The converted model is invalid ({brief(fault)})", target)
    return Graph(model, graph.weights, graph.shapes.input_shapes)


def _opset(version: int) -> onnx.OperatorSetIdProto:
    return onnx.helper.make_opsetid("", version)


def _refusal(cause: str, target: int) -> ExplorerError:
    return ExplorerError(
        f"{cause}, so the opset cannot be raised; export the model at opset {target} instead."
    )


def _refuse_known_traps(graph: Graph, target: int) -> None:
    for node in graph.nodes():
        if node.op.startswith("invalid."):
            raise _refusal(f"Node {node.label!r} is no valid {node.proto.op_type} at this opset", target)
        if node.op == "Resize" and node.scope.opset == 10 < target:
            # At opset 10 ONNX Runtime rounds up on axes that shrink. The converter always writes "floor".
            mode, scales = node.attribute("mode"), constant_of(node.inputs[1])
            if (not mode or mode.s == b"nearest") and not (scales and (scales.array >= 1).all()):
                raise _refusal(
                    f"Node {node.label!r} (Resize) may shrink, which rounds otherwise later", target
                )


def _name_last_axes(graph: Graph, model: onnx.ModelProto, target: int) -> None:
    """The converter wraps an old Softmax in Flatten and Reshape unless it sees that the axis is the last.

    It rarely sees that, and the wrapping keeps runtimes from fusing attention. We know more shapes.
    """
    is_last: dict[bytes, bool] = {}
    for node in graph.nodes():
        if node.op in _FLATTENING and node.scope.opset < 13 <= target and (x := node.inputs[0]):
            axis = given.i if (given := node.attribute("axis")) else 1
            if axis >= 0 and not _has_references(node.proto):
                shape = next(filter(None, (x.type(effort).shape for effort in EFFORTS)), ())
                key = node.proto.SerializeToString()  # Sibling branches may hold the very same node.
                is_last[key] = is_last.get(key, True) and axis == len(shape) - 1
    for proto in protos.nodes(model.graph, *model.functions) if is_last else ():
        if proto.op_type in _FLATTENING and is_last.get(proto.SerializeToString()):
            del proto.attribute[:]
            proto.attribute.append(onnx.helper.make_attribute("axis", -1))


def _changes(node: onnx.NodeProto, opset: int, target: int) -> bool:
    old, new = (protos.schema(protos.op_name(node), version) for version in (opset, target))
    return old is not None and (new is None or new.since_version != old.since_version)


def _has_references(node: onnx.NodeProto) -> bool:
    return any(attribute.ref_attr_name for attribute in node.attribute)


def _inlined(model: onnx.ModelProto, target: int) -> onnx.ModelProto:
    """What an attribute reference becomes, such as an input in place of `axes`, depends on each caller."""
    functions, chosen = protos.functions(model), set[protos.FunctionKey]()

    def needs_callers(function: onnx.FunctionProto) -> bool:
        opset = protos.opsets(function).get("", target)
        references = filter(_has_references, protos.nodes(function))
        return any(_changes(node, opset, target) or protos.callee(node) in chosen for node in references)

    while more := {key for key, function in functions.items() if needs_callers(function)} - chosen:
        chosen |= more
    if not chosen:
        return model
    for call in protos.nodes(model.graph, *model.functions):  # onnx's inliner forgets defaults.
        given = {attribute.name: attribute for attribute in call.attribute}
        for default in (
            functions[protos.callee(call)].attribute_proto if protos.callee(call) in chosen else ()
        ):
            if default.name not in given:
                call.attribute.append(default)
            elif given[default.name].ref_attr_name:
                raise _refusal(
                    f"Node {protos.label(call)!r} forwards an attribute that has a default", target
                )
    try:
        return onnx.inliner.inline_selected_functions(model, [key[:2] for key in sorted(chosen)])
    except Exception as error:
        raise _refusal(
            f"onnx cannot inline the function {min(chosen)[1]!r} ({brief(error)})", target
        ) from None


def _convert(
    body: protos.Body, owner: onnx.ModelProto | onnx.FunctionProto, model: onnx.ModelProto, target: int
) -> None:
    opset = protos.opsets(owner).get("", target)
    alone = onnx.ModelProto(ir_version=model.ir_version, opset_import=owner.opset_import)
    if isinstance(body, onnx.GraphProto):
        alone.graph.CopyFrom(body)
    else:
        alone.graph.node.extend(body.node)
        alone.graph.input.extend(onnx.ValueInfoProto(name=name) for name in body.input)
        alone.graph.output.extend(onnx.ValueInfoProto(name=name) for name in body.output)
    if opset < target:
        try:
            converted = onnx.version_converter.convert_version(alone, target)
        except Exception as error:  # The converter's C++ errors arrive as many unrelated types.
            culprit = _culprit(alone, target)
            who = f"node {protos.label(culprit)!r} ({culprit.op_type})" if culprit else "the graph"
            raise _refusal(
                f"onnx cannot convert {who}: {brief(str(error).split('failed: ')[-1])}", target
            ) from None
        _adopt(body, converted.graph, opset, target)
    for entry in owner.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = target
    if owner is model and "" not in protos.opsets(model):
        model.opset_import.append(_opset(target))


def _adopt(body: protos.Body, converted: onnx.GraphProto, opset: int, target: int) -> None:
    originals = {next(filter(None, node.output), ""): node for node in body.node}
    known = set(protos.given_names(body))
    nodes = [
        onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        for tensor in converted.initializer
        if tensor.name not in known
    ]
    for node in converted.node:
        original = originals.get(next(filter(None, node.output), ""))
        if original and original.op_type == node.op_type:
            inner = dict(protos.subgraphs(node))
            for name, graph in protos.subgraphs(original):
                _adopt(graph, inner[name], opset, target)
                inner[name].CopyFrom(graph)
            if not _changes(original, opset, target):
                node = original
        nodes.append(protos.copy(node))
    del body.node[:]
    body.node.extend(nodes)


def _culprit(model: onnx.ModelProto, target: int) -> onnx.NodeProto | None:
    """The first node with which the conversion fails, found by halving."""
    low, high = 0, len(model.graph.node)
    while low < high:
        middle = (low + high) // 2
        start = protos.copy(model)
        del start.graph.node[middle + 1 :], start.graph.output[:]
        try:
            onnx.version_converter.convert_version(start, target)
            low = middle + 1
        except Exception:
            high = middle
    return model.graph.node[low] if low < len(model.graph.node) else None
