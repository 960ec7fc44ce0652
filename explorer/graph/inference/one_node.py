"""onnx's inference of a single node, which need not be in any graph."""

from functools import lru_cache

import onnx

from explorer.errors import brief
from explorer.graph.proto import protos
from explorer.graph.proto.types import UNKNOWN, MadeUpSize, TensorType, read_type

Frozen = tuple[int, tuple[int, ...], bytes]  # A short constant's type, shape and data.


@lru_cache(maxsize=1024)
def unwired_proto(op: str, attributes: tuple[bytes, ...]) -> onnx.NodeProto:
    domain, op_type = protos.split_op(op)
    return onnx.NodeProto(
        op_type=op_type, domain=domain or None, attribute=map(onnx.AttributeProto.FromString, attributes)
    )


@lru_cache(maxsize=4096)
def infer_node(
    op: str,
    opset: int,
    attributes: tuple[bytes, ...],
    types: tuple[TensorType | None, ...],
    small: tuple[Frozen | None, ...],
    outputs: int,
) -> list[TensorType] | str:
    """The output types, or what the operator's schema holds against the node."""
    if (schema := protos.schema(op, opset)) is None:
        return f"opset {opset} has no {op}"
    node = protos.copy(unwired_proto(op, attributes))
    if any(attribute.ref_attr_name for attribute in node.attribute):
        return [UNKNOWN] * outputs
    names = [f"input{i}" if found else "" for i, found in enumerate(types)]
    node.input.extend(names)
    node.output.extend(f"output{i}" for i in range(outputs))
    given = {name: found.to_proto() for name, found in zip(names, types, strict=True) if found}
    data = {
        name: onnx.TensorProto(data_type=known[0], dims=known[1], raw_data=known[2])
        for name, known in zip(names, small, strict=True)
        if known
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, given, data, opset_imports=[onnx.helper.make_opsetid("", opset)]
        )
    except Exception as error:  # The schema's C++ errors arrive as many unrelated types.
        return f"{op} refuses {', '.join(map(str, filter(None, types)))} ({brief(error, 160)})"
    # Made-up sizes come back from onnx as plain names.
    sizes = (size for found in types if found for size in found.shape or ())
    made_up = {size: size for size in sizes if isinstance(size, MadeUpSize)}
    return [
        read_type(inferred[name]).renamed(made_up) if name in inferred else UNKNOWN for name in node.output
    ]
