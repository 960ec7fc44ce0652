"""An example model for any rule, made from its pattern."""

from typing import Any

import numpy as np
import onnx

from explorer.errors import ExplorerError
from explorer.graph import protos
from explorer.graph.index import Graph, Value
from explorer.graph.types import TensorType, onnx_dtype
from explorer.graph.weights import Weights
from explorer.matching.build import Builder, lowest_opset
from explorer.matching.language import Const, Expr, Hole, Ints, Scalar, Tensor
from explorer.rulebook.rule import Rule

_USUAL: dict[type, Any] = {Tensor: (2, 3, 4), Const: (4,), Scalar: 0.5, Ints: [-1]}


class _ExampleBuilder(Builder):
    """Fills each hole from its `example`: a shape or an array for a tensor, a number or a list otherwise."""

    def value(self, expr: Expr, dtype: int = 0) -> Value | None:
        if isinstance(expr, Hole) and expr not in self.made:
            data = self.data(expr)
            if isinstance(expr, Tensor) and not isinstance(expr._example, np.ndarray):
                self.made[expr] = Value("", self.scope)
                self.made[expr].made_type = TensorType(onnx_dtype(data.dtype), data.shape)
            else:
                self.made[expr] = self.constant(data)
        return super().value(expr, dtype)

    def data(self, expr: Expr) -> Any:
        if not isinstance(expr, Hole):
            return super().data(expr)
        given = _USUAL[type(expr)] if expr._example is None else expr._example
        if isinstance(given, np.ndarray | np.generic):
            return np.asarray(given)
        if isinstance(expr, Tensor | Const):
            return (
                np.random.default_rng(list(expr._label.encode())).uniform(0.5, 1.5, given).astype(np.float32)
            )
        return np.asarray(given, np.float32 if isinstance(given, float) else None)


def example(rule: type[Rule]) -> onnx.ModelProto:
    opset = lowest_opset(rule._outline.ops, max(rule.opset, 21))
    domains = {op.rpartition(".")[0] for op in rule._outline.ops}
    imports = [onnx.helper.make_opsetid(domain, 1 if domain else opset) for domain in sorted(domains | {""})]
    model = onnx.helper.make_model_gen_version(onnx.GraphProto(name=rule.name), opset_imports=imports[:1])
    scope = Graph(model, Weights(model, None), {}).scopes[""]
    builder = _ExampleBuilder(scope, opset, Value.type)
    result = builder.result(rule.pattern, 0)
    if builder.objection:
        raise ExplorerError(
            f"{rule.name} has no example model, as {builder.objection}; give its holes example=."
        )
    graph = model.graph
    labels = {value: expr._label for expr, value in builder.made.items() if expr._label != "pattern"}
    inputs = [value for value in builder.made.values() if not value.producer]
    taken = set[str]()
    for i, value in enumerate([result, *inputs, *(node.outputs[0] for node in builder.nodes)]):
        if not value.name:
            name = (
                "y"
                if value is result
                else labels.get(value) or (value.producer.op.lower() if value.producer else "x")
            )
            value.name = f"{name}_{i}" if name in taken else name
            taken.add(value.name)
    for node in builder.nodes:
        graph.node.append(protos.copy(node.proto))
        graph.node[-1].input.extend(value.name if value else "" for value in node.inputs)
        graph.node[-1].output.append(node.outputs[0].name)
    used = {node.domain for node in graph.node}
    model.opset_import.extend(entry for entry in imports[1:] if entry.domain in used)
    graph.input.extend(onnx.helper.make_value_info(value.name, value.type().to_proto()) for value in inputs)
    graph.output.add(name=result.name)
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output[0].type
    like = inputs[0].type().to_proto() if inputs else inferred  # For operators that onnx cannot infer.
    graph.output[0].type.CopyFrom(inferred if inferred.tensor_type.HasField("shape") else like)
    return model
