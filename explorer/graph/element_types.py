"""Each value's element type. Most follow from a node's schema, which spares inferring the whole model."""

from functools import cache

from explorer.graph.constants import first_constant
from explorer.graph.graph import Value
from explorer.graph.proto import protos


def dtype_of(value: Value) -> int:
    """0 if it is not known."""
    if value.dtype is not None:
        return value.dtype
    path = [value]
    while value.dtype is None and (source := _typed_like(value)):
        value = source
        path.append(value)
    constant = first_constant(value) if value.dtype is None else None
    dtype = constant.dtype if constant else value.dtype or 0
    for each in reversed(path):
        dtype = dtype or each.type().dtype
        each.dtype = dtype
    return dtype


def _typed_like(value: Value) -> Value | None:
    """An input of its node that has to have the same type."""
    node = value.first_producer
    if node is None or node.bodies or not node.is_valid or value.made_type or value is not node.outputs[0]:
        return None
    position = _input_typed_like_the_result(node.op, node.scope.opset)
    return node.inputs[position] if position is not None and position < len(node.inputs) else None


@cache
def _input_typed_like_the_result(op: str, opset: int) -> int | None:
    schema = protos.schema(op, opset)
    variables = [variable for _, variable in protos.formal_inputs(op, opset)]
    result = schema.outputs[0].type_str if schema else ""
    return variables.index(result) if result in variables else None
