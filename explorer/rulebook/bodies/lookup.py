"""Finding the function that a node stands for."""

from functools import cache, lru_cache

import onnx

from explorer.errors import brief
from explorer.graph.calls import called_scope
from explorer.graph.graph import Node, Scope
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType
from explorer.rulebook.bodies import amendments
from explorer.rulebook.guards import Objection

# These got their bodies with a version that only added types, so the bodies serve before it too.
_FIRST_WITH_A_BODY = {"LeakyRelu": 16, "PRelu": 16, "Relu": 14}
_FIRST_WITH_WHERE = 9


def has_a_body(node: Node) -> bool:
    return bool(_body_versions(node.op, node.scope.opset)) or called_scope(node) is not None


def local_function(scope: Scope) -> onnx.FunctionProto:
    """With the rewrites that have been accepted inside it."""
    assert scope.place.function
    function = protos.copy(protos.functions(scope.graph.skeleton)[scope.place.function])
    del function.node[:]
    function.node.extend(node.proto for node in scope.in_order())
    return function


def standard_function(node: Node, types: list[TensorType | None]) -> onnx.FunctionProto:
    """ONNX's definition, amended. It may depend on attributes and types. It is shared, so do not change it."""
    call = onnx.NodeProto(op_type=node.op, attribute=node.proto.attribute)
    call.input.extend(f"input{i}" if value else "" for i, value in enumerate(node.inputs))
    call.output.extend(f"output{i}" if value.name else "" for i, value in enumerate(node.outputs))
    return _standard_function(node.op, node.scope.opset, call.SerializeToString(), tuple(types))


@lru_cache(maxsize=256)
def _standard_function(
    op: str, opset: int, call: bytes, types: tuple[TensorType | None, ...]
) -> onnx.FunctionProto:
    """Where there is none for so old an opset, the first one serves. Its nodes are checked as they are built."""
    schema, versions = _defining_schema(op, opset), _body_versions(op, opset)
    assert schema
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        inside = amendments.types_inside(op, types)
        given = [(each.to_proto() if each else onnx.TypeProto()).SerializeToString() for each in inside]
        try:
            data = schema.get_context_dependent_function_with_opset_version(version, call, given)  # type: ignore[attr-defined]
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise Objection(f"ONNX has no body for this {op} ({brief(error)})") from None
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise Objection(f"ONNX has no body for this {op}")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    amendments.amend(function, op, opset, types)
    return function


def _defining_schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    return protos.schema(
        op, max(opset, _FIRST_WITH_A_BODY.get(op, 0)) if opset >= _FIRST_WITH_WHERE else opset
    )


@cache
def _body_versions(op: str, opset: int) -> list[int]:
    schema = _defining_schema(op, opset)
    if schema is None:
        return []
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
