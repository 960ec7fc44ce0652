"""The shapes that a user gives for a model's inputs."""

from collections.abc import Mapping, Sequence

import onnx

from explorer.errors import ExplorerError, no_such_input
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType, read_type, show_dims

InputShapes = Mapping[str, Sequence[int | str]]


def pin_inputs(model: onnx.ModelProto, input_shapes: InputShapes) -> None:
    inputs = {info.name: info for info in model.graph.input}
    for name, dims in input_shapes.items():
        if name not in inputs:
            raise no_such_input(name, inputs)
        if not isinstance(dims, list | tuple) or not all(
            isinstance(dim, str) or (isinstance(dim, int) and 0 <= dim < 2**63) for dim in dims
        ):
            raise ExplorerError(f"The shape of {name!r} is {dims!r}; give sizes or names, as in [1, 3, 'H'].")
        declared = read_type(inputs[name].type)
        if declared.contradicts(TensorType(0, tuple(dims))) or not declared.dtype:
            raise ExplorerError(
                f"The input {name!r} is {declared}, so it cannot be {show_dims(tuple(dims))}; mend the shape."
            )
        merged = [a if isinstance(a, int) else b for a, b in zip(declared.shape or dims, dims, strict=True)]
        inputs[name].type.CopyFrom(TensorType(declared.dtype, tuple(merged)).to_proto())
    for info in (*model.graph.output, *model.graph.value_info) if input_shapes else ():
        for dim in info.type.tensor_type.shape.dim:
            if (
                dim.dim_value < 0
            ):  # Some exporters' "unknown", which onnx takes to contradict the size that follows.
                dim.ClearField("dim_value")


def with_input_shapes(skeleton: onnx.ModelProto, input_shapes: InputShapes) -> onnx.ModelProto:
    model = protos.copy(skeleton)
    pin_inputs(model, input_shapes)
    return model
