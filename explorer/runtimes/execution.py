"""What a runtime executes for a node: its kernel, or else the kernels of the function body that ONNX gives it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import onnx
from onnx.defs import OpSchema

from explorer.graph.opsets.converter import changes
from explorer.graph.proto import protos
from explorer.runtimes.kernels import Kernels

# Of a node's inputs: None for one that is left out, and 0 if it is not known.
Dtypes = tuple[int | None, ...]
_INDICES = (None, onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def executed_ops(kernels: Kernels, node: onnx.NodeProto, opset: int, dtypes: Dtypes) -> list[str] | None:
    """None if the runtime cannot run the node."""
    op = protos.op_name(node)
    if _has_kernel(kernels, op, opset, dtypes):
        return [op]
    attributes = tuple([attribute.SerializeToString() for attribute in node.attribute])
    return _expanded(kernels, op, opset, dtypes, attributes, len(node.output))


@lru_cache(maxsize=4096)
def _has_kernel(kernels: Kernels, op: str, opset: int, dtypes: Dtypes) -> bool:
    if protos.schema(op, opset):
        types = {protos.type_variable(op, opset, i): dtype for i, dtype in enumerate(dtypes) if dtype}
        return kernels.has(op, opset, types)
    # One of the runtime's own. By custom its data is of type T, and comes first unless that input holds indices.
    data = next((dtype for dtype in dtypes if dtype not in _INDICES), None)
    return kernels.has(op, opset, {"T": data} if data else {})


@lru_cache(maxsize=1024)
def _expanded(
    kernels: Kernels, op: str, opset: int, dtypes: Dtypes, attributes: tuple[bytes, ...], outputs: int
) -> list[str] | None:
    if op == "Constant":
        return []
    call = onnx.NodeProto(op_type=op, attribute=map(onnx.AttributeProto.FromString, attributes))
    call.input.extend("" if dtype is None else f"input{i}" for i, dtype in enumerate(dtypes))
    call.output.extend(f"output{i}" for i in range(outputs))
    try:
        body = _body(schema, call, opset, dtypes) if (schema := protos.schema(op, opset)) else None
    except ValueError:  # Its body depends on more than element types, so nothing speaks against it.
        return [op]
    if body is None:
        return None
    ops = []
    for node, inner_dtypes in _with_dtypes(body, opset, dtypes):
        if (inner := executed_ops(kernels, node, opset, inner_dtypes)) is None:
            return None
        ops += inner
    return ops


def _body(schema: OpSchema, call: onnx.NodeProto, opset: int, dtypes: Dtypes) -> onnx.FunctionProto | None:
    """A body is written for one opset, and serves a later one only while none of its operators has changed."""
    if version := _newest(schema.context_dependent_function_opset_versions, opset):  # type: ignore[attr-defined]
        # Most bodies need types, and one that is not known is most likely float.
        types = [_tensor_type(dtype or onnx.TensorProto.FLOAT).SerializeToString() for dtype in dtypes]
        data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, call.SerializeToString(), types
        )
        return onnx.FunctionProto.FromString(data) if data else None
    if version := _newest(schema.function_opset_versions, opset):  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        body = onnx.FunctionProto.FromString(data)
        return None if any(changes(node.op_type, version, opset) for node in body.node) else body
    return None


def _newest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=0)


def _with_dtypes(
    body: onnx.FunctionProto, opset: int, dtypes: Dtypes
) -> Iterator[tuple[onnx.NodeProto, Dtypes]]:
    known = {name: _tensor_type(dtype) for name, dtype in zip(body.input, dtypes, strict=False) if dtype}
    for node in body.node:
        yield node, tuple([known[name].tensor_type.elem_type if name in known else 0 for name in node.input])
        if (schema := protos.schema(node.op_type, opset)) and known.keys() >= set(node.input):
            with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                known |= onnx.shape_inference.infer_node_outputs(schema, node, known)


def _tensor_type(dtype: int) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(dtype, None)
