"""Finding the function that a node stands for."""

from functools import cache, lru_cache

import onnx

from explorer.errors import brief
from explorer.graph.calls import called_scope
from explorer.graph.graph import Node, Scope, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType, numpy_dtype
from explorer.rulebook.guards import Objection

# ONNX's bodies of these lose every digit, or overflow, on inputs that runtimes get right. Each has the last such opset.
_UNSTABLE_UNTIL = {
    "Elu": protos.NEWEST_OPSET,
    "GroupNormalization": protos.NEWEST_OPSET,
    "LayerNormalization": protos.NEWEST_OPSET,
    "MeanVarianceNormalization": 28,
    "ReduceLogSumExp": protos.NEWEST_OPSET,
    "Selu": protos.NEWEST_OPSET,
    "Softplus": protos.NEWEST_OPSET,
}


def has_a_body(node: Node) -> bool:
    return bool(_body_versions(node.op, node.scope.opset)) or called_scope(node) is not None


def flaw_of_the_body(node: Node) -> str:
    """Why ONNX's body may not give what a runtime gives for this node; empty if nothing is known against it."""
    if node.scope.opset <= _UNSTABLE_UNTIL.get(node.op, 0):
        return f"ONNX's body of {node.op} is not numerically stable"
    if node.op == "Celu" and (alpha := node.attribute("alpha")) and alpha.f <= 0:
        return "ONNX's body holds only for a positive alpha"
    if node.op == "Clip" and len(list(filter(None, node.inputs))) < 3 and not _is_integer(node.outputs[0]):
        return "where a bound is left out, ONNX's body lets an infinity pass, and runtimes do not"
    if node.op in ("ReduceL1", "ReduceL2", "ReduceSumSquare") and _is_integer(node.outputs[0]):
        return "ONNX's body overflows on integers that runtimes get right"
    if node.op == "Attention":
        if (scale := node.attribute("scale")) and scale.f <= 0:
            return "ONNX's body takes the root of the scale, which is not positive"
        if (softcap := node.attribute("softcap")) and softcap.f < 0:
            return "ONNX's body applies a negative softcap, and runtimes do not"
    return ""


def _is_integer(value: Value) -> bool:
    dtype = value.type().dtype
    return bool(dtype) and numpy_dtype(dtype).kind in "iu"


def local_function(scope: Scope) -> onnx.FunctionProto:
    """With the rewrites that have been accepted inside it."""
    assert scope.place.function
    function = protos.copy(protos.functions(scope.graph.skeleton)[scope.place.function])
    del function.node[:]
    function.node.extend(node.proto for node in scope.in_order())
    return function


def standard_function(node: Node, types: list[TensorType | None]) -> onnx.FunctionProto:
    """ONNX's definition, which may depend on the node's attributes and types. It is shared, so do not change it."""
    call = onnx.NodeProto(op_type=node.op, attribute=node.proto.attribute)
    call.input.extend(f"input{i}" if value else "" for i, value in enumerate(node.inputs))
    call.output.extend(f"output{i}" if value.name else "" for i, value in enumerate(node.outputs))
    return _standard_function(node.op, node.scope.opset, call.SerializeToString(), tuple(types))


@lru_cache(maxsize=256)
def _standard_function(
    op: str, opset: int, call: bytes, types: tuple[TensorType | None, ...]
) -> onnx.FunctionProto:
    """Where there is none for so old an opset, the first one serves. Its nodes are checked as they are built."""
    schema, versions = protos.schema(op, opset), _body_versions(op, opset)
    assert schema
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        given = [(each.to_proto() if each else onnx.TypeProto()).SerializeToString() for each in types]
        try:
            data = schema.get_context_dependent_function_with_opset_version(version, call, given)  # type: ignore[attr-defined]
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise Objection(f"ONNX has no body for this {op} ({brief(error)})") from None
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise Objection(f"ONNX has no body for this {op}")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function


@cache
def _body_versions(op: str, opset: int) -> list[int]:
    schema = protos.schema(op, opset)
    if schema is None:
        return []
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
