"""Where a change must not be cut: at sequences, optionals and maps, which a run cannot record."""

from collections.abc import Sequence

from onnx.defs import OpSchema

from explorer.graph.graph import Value
from explorer.graph.proto import protos


def is_container(value: Value) -> bool:
    """As far as the operators that make and read it tell."""
    if value.type().shape is not None:
        return False
    maker = value.producer
    schema = protos.schema(maker.op, maker.scope.opset) if maker else None
    if maker and schema and _takes_no_tensor(schema.outputs, maker.outputs.index(value)):
        return True
    for reader in value.users:
        schema = protos.schema(reader.op, reader.scope.opset)
        if schema and value in reader.inputs and _takes_no_tensor(schema.inputs, reader.inputs.index(value)):
            return True
    return False


def _takes_no_tensor(formals: Sequence[OpSchema.FormalParameter], index: int) -> bool:
    return index < len(formals) and not any(name.startswith("tensor") for name in formals[index].types)
