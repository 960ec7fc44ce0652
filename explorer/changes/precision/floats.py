"""The floats of a graph: how wide each is, and which are weights."""

import onnx

from explorer.changes.sameness import Stored
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import HALVES
from explorer.graph.storage.constant_data import Constant

FLOAT = onnx.TensorProto.FLOAT


class Floats:
    """A graph's element types and weights."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.stored = Stored(graph)
        self._guessed: dict[Value, int] = {}
        # For each value that is computed from constants alone, the first of them.
        self._sources: dict[Value, Constant] = {}
        for node in sorted(graph.nodes(), key=lambda node: node.order):
            reads = [value for value in node.inputs if value]
            weights = [self.weight(value) for value in reads]
            for value in node.outputs if reads else ():
                if weights[0] and all(weights) and not node.bodies:
                    self._sources[value] = weights[0]
            if node.outputs and not node.is_standard and not dtype_of(node.outputs[0]):
                # Inference stops at another domain's operator. By custom it gives the floats that it gets.
                floats = (dtype for dtype in map(self.dtype, reads) if dtype == FLOAT or dtype in HALVES)
                self._guessed[node.outputs[0]] = next(floats, 0)
            elif node.is_standard:
                self._guess_by_schema(node)

    def dtype(self, value: Value) -> int:
        return dtype_of(value) or self._guessed.get(value, 0)

    def weight(self, value: Value) -> Constant | None:
        """The stored constant that a value is, or that it is derived from without any input."""
        return self.stored.constant(value) or self._sources.get(value)

    def is_matrix(self, value: Value | None) -> bool:
        """Whether it is a layer's weight, as against a bias, a norm's scale or a number."""
        known = self.weight(value) if value else None
        return known is not None and sum(size > 1 for size in known.shape) > 1

    def cast_from(self, value: Value) -> Value | None:
        """The float that a Cast makes this float of, in the same width or in another."""
        maker = value.producer
        source = maker.inputs[0] if maker and maker.op == "Cast" else None
        return source if source and {self.dtype(source), self.dtype(value)} <= {FLOAT, *HALVES} else None

    def _guess_by_schema(self, node: Node) -> None:
        for index, value in enumerate(node.outputs):
            if value.name and not dtype_of(value):
                variable = output_variable(node, index)
                alike = (
                    self.dtype(read)
                    for i, read in enumerate(node.inputs)
                    if read and protos.type_variable(node.op, node.scope.opset, i) == variable
                )
                to = node.attribute("to") if node.op == "Cast" else None
                self._guessed[value] = to.i if to else next(filter(None, alike), 0)


def output_variable(node: Node, index: int) -> str:
    schema = protos.schema(node.op, node.scope.opset)
    return schema.outputs[min(index, len(schema.outputs) - 1)].type_str if schema else ""


def cast(source: str, result: str, to: int) -> onnx.NodeProto:
    return onnx.helper.make_node("Cast", [source], [result], to=to)
