"""Cutting a few nodes out of a model, as a small model that runs."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError
from explorer.graph.constants import constant_of
from explorer.graph.graph import Node, Value, domain_versions
from explorer.graph.opsets.converter import CannotUpgrade
from explorer.graph.opsets.node_upgrades import Upgrader
from explorer.graph.proto import protos
from explorer.graph.proto.types import MadeUpSize, TensorType
from explorer.graph.sizes.known_sizes import fact_of
from explorer.graph.sizes.tracing import trace

MAX_ELEMENTS = 2**24
# Random numbers make no valid shape, so a cut takes along the few nodes that compute one.
_MAKE_SHAPES = frozenset({"Shape", "Concat", "Gather", "Slice", "Squeeze", "Unsqueeze"})
_SHAPE_DEPTH = 6


class Sides(NamedTuple):
    """A rewrite that may hold only in its place, as two small models with the same inputs."""

    before: onnx.ModelProto
    after: onnx.ModelProto
    border: list[Value]  # What those inputs stand for.
    nodes: Sequence[Node]  # Of `before`, in the graph whose run gives the border its values.
    holds_for_other_data: bool  # False if it counts on what its values are in this model.
    later_borders: Callable[[], Iterable[Value]]  # What the next sites will need from such a run.


class Cutter:
    """Cuts of one site. They share their inputs, so that one feed serves a before and an after."""

    def __init__(
        self, nodes: Sequence[Node], type_of: Callable[[Value], TensorType], *, reach_original: bool = False
    ) -> None:
        """With `reach_original`, no input is a value that a rewrite made: the nodes behind one are taken along."""
        self._reach_original = reach_original
        self._type_of = type_of
        self._makers = {value: node for node in nodes for value in node.outputs}
        self._inputs: dict[Value, None] = {}
        self._sizes: dict[str, str] = {}
        known = (constant_of(value) for node in nodes for value in node.inputs)
        self._width = max((c.shape[-1] for c in known if c and c.shape and c.size > 1), default=4)
        self._gather(self._makers, self._makers)

    @property
    def inputs(self) -> list[Value]:
        return list(self._inputs)

    def model(self, results: Sequence[Value], opset: int, instead: Sequence[Node] = ()) -> onnx.ModelProto:
        """The nodes that compute `results`, with the nodes in `instead` standing in for others.

        Those are written for `opset`. The model's own nodes are upgraded to it, if it is newer than theirs.
        """
        nodes, constants = self._gather(results, self._makers | {v: n for n in instead for v in n.outputs})
        graph = onnx.GraphProto(name="site", node=_at_opset(nodes, opset, as_they_are=instead))
        for value in constants:
            known = constant_of(value)
            assert known
            if known.size > MAX_ELEMENTS:
                raise ExplorerError(
                    f"{value.name} has more than {MAX_ELEMENTS:,} elements; choose a smaller site."
                )
            graph.initializer.append(onnx.numpy_helper.from_array(known.array, value.name))
        graph.input.extend(map(self._declare, self._inputs))
        graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in results)
        skeleton = results[0].scope.graph.skeleton
        model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
        model.ir_version = max(model.ir_version, 4)
        if domains := {node.domain for node in graph.node} - {"", "ai.onnx"}:
            model.functions.extend(skeleton.functions)
            domains |= {function.domain for function in skeleton.functions}
            versions = domain_versions(nodes) | protos.opsets(skeleton)
            model.opset_import.extend(
                onnx.helper.make_opsetid(d, versions.get(d, 1)) for d in sorted(domains)
            )
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
        for info, inferred_info, value in zip(model.graph.output, inferred, results, strict=True):
            info.CopyFrom(
                inferred_info if inferred_info.type.tensor_type.HasField("shape") else self._declare(value)
            )
        return model

    def _gather(self, results: Iterable[Value], makers: dict[Value, Node]) -> tuple[list[Node], list[Value]]:
        nodes: dict[Node, None] = {}
        constants: dict[Value, None] = {}
        stack = [(value, 0) for value in results]
        while stack:
            value, depth = stack.pop()
            node = makers.get(value)
            if node is None and constant_of(value):
                constants[value] = None
            elif node is None and not self._is_taken_along(value, depth):
                self._inputs[value] = None
            elif (node := node or value.producer) and node not in nodes:
                nodes[node] = None
                stack += [
                    (read, 0 if value in makers else depth + 1) for read in reversed(node.inputs) if read
                ]
        made = {value for node in nodes for value in node.outputs}
        self._inputs = {value: None for value in self._inputs if value not in made}
        return sorted(nodes, key=attrgetter("order")), list(constants)

    def _is_taken_along(self, value: Value, depth: int) -> bool:
        if self._reach_original and value.made_type is not None:
            return True
        return (depth < _SHAPE_DEPTH and self._is_shape(value)) or self._is_computed_from_sizes(value)

    def _is_computed_from_sizes(self, value: Value) -> bool:
        """Such as half the width of a head. A rule may rely on that, so no random number can stand in."""
        if value.producer and fact_of(value).content is not None:
            return True
        shape = self._type_of(value).shape
        if value.producer is None or shape is None or len(shape) > 1:
            return False
        return trace(value).content is not None

    def _is_shape(self, value: Value) -> bool:
        if not (value.producer and value.producer.op in _MAKE_SHAPES):
            return False
        dtype, shape = self._type_of(value)
        is_short = dtype == onnx.TensorProto.INT64 and shape is not None and len(shape) <= 1
        return is_short or value.producer.op == "Shape"

    def _declare(self, value: Value) -> onnx.ValueInfoProto:
        """Where the type or rank is unknown, a typical one stands in."""
        dtype, shape = self._type_of(value)
        if shape is None:
            shape = (2,) if dtype == onnx.TensorProto.INT64 else (2, 3, self._width)
        dims = tuple(
            self._sizes.setdefault(dim, f"size_{len(self._sizes)}") if isinstance(dim, MadeUpSize) else dim
            for dim in shape
        )
        return onnx.helper.make_value_info(
            value.name, TensorType(dtype or onnx.TensorProto.FLOAT, dims).to_proto()
        )


def _at_opset(nodes: list[Node], opset: int, as_they_are: Sequence[Node]) -> list[onnx.NodeProto]:
    older = [node for node in nodes if node.scope.opset < opset and node not in as_they_are]
    try:
        upgraded = Upgrader(older[0].scope.graph, opset).replacements(older) if older else {}
    except CannotUpgrade as cause:
        raise ExplorerError(f"{cause}, so it cannot run at opset {opset}.") from None
    return [proto for node in nodes for proto in upgraded.get(node, [node.proto])]
