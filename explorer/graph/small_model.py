"""Writing the nodes of a region as a model of their own."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import onnx

from explorer.errors import ExplorerError
from explorer.graph.borrowed import Borrowed
from explorer.graph.graph import Node, Value, domain_versions
from explorer.graph.opsets.converter import CannotUpgrade
from explorer.graph.opsets.node_upgrades import Upgrader
from explorer.graph.proto import protos
from explorer.graph.proto.types import MadeUpSize, TensorType, bit_width
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import stays_inside

_MAX_BYTES = 2**30  # Of one model's weights.


class Declarations:
    """What a small model says of its inputs and results. Models that share this take the same feed."""

    def __init__(
        self,
        inputs: Iterable[Value],
        constants: Iterable[Constant],
        type_of: Callable[[Value], TensorType],
        *,
        types_results: bool = True,
    ) -> None:
        self.types_results = types_results
        self._type_of = type_of
        self._sizes: dict[str, str] = {}
        self._width = max((known.shape[-1] for known in constants if known.size > 1), default=4)
        self.inputs = list(map(self.of, inputs))

    def of(self, value: Value) -> onnx.ValueInfoProto:
        """Where the type or rank is unknown, a typical one stands in."""
        dtype, shape = self._type_of(value)
        if shape is None:
            shape = (2,) if dtype == onnx.TensorProto.INT64 else (2, 3, self._width)
        dims = tuple(
            self._sizes.setdefault(dim, f"size_{len(self._sizes)}") if isinstance(dim, MadeUpSize) else dim
            for dim in shape
        )
        return _declared(value, TensorType(dtype or onnx.TensorProto.FLOAT, dims))


def small_model(
    nodes: Sequence[Node],
    constants: Mapping[Value, Constant],
    results: Sequence[Value],
    declarations: Declarations,
    written_for: Mapping[Node, int],
) -> onnx.ModelProto:
    """The nodes are of their scope's opset unless `written_for` has a newer one. The rest is then upgraded to that."""
    if sum(known.size * bit_width(known.dtype) for known in constants.values()) > 8 * _MAX_BYTES:
        raise ExplorerError(f"its weights take more than {_MAX_BYTES >> 30} GB")
    opset = max([results[0].scope.opset, *written_for.values()])
    imports = [onnx.helper.make_opsetid("", opset)]
    lowest = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model = onnx.ModelProto(ir_version=max(lowest, 4), opset_import=imports)
    graph = model.graph
    graph.name = "site"
    upgraded = _upgraded([node for node in nodes if node not in written_for], opset)
    for node in nodes:
        for proto in upgraded.get(node, [node.proto]):
            graph.node.append(proto)
            node.scope.graph.weights.restore(graph.node[-1])
    _add_functions_and_domains(model, nodes, results[0])
    graph.input.extend(declarations.inputs)
    graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in results)

    large = {value: known for value, known in constants.items() if not stays_inside(known.dtype, known.shape)}
    _store(graph, {value: known for value, known in constants.items() if value not in large})
    if declarations.types_results:
        # Inference copies the model twice, and needs only the type of a large weight.
        graph.input.extend(_declared(value, known.type) for value, known in large.items())
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
        del graph.input[len(declarations.inputs) :]
        for info, found, value in zip(graph.output, inferred, results, strict=True):
            info.CopyFrom(found if found.type.tensor_type.HasField("shape") else declarations.of(value))
    _store(graph, large)
    return model


def _declared(value: Value, declared: TensorType) -> onnx.ValueInfoProto:
    return onnx.helper.make_value_info(value.name, declared.to_proto())


def _store(graph: onnx.GraphProto, constants: Mapping[Value, Constant]) -> None:
    for value, known in constants.items():
        graph.initializer.append(onnx.numpy_helper.from_array(known.array, value.name))


def _upgraded(nodes: list[Node], opset: int) -> dict[Node, list[onnx.NodeProto]]:
    older = [node for node in nodes if node.scope.opset < opset]
    try:
        return Upgrader(older[0].scope.graph, opset).replacements(older) if older else {}
    except CannotUpgrade as cause:
        raise ExplorerError(f"{cause}, so it cannot run at opset {opset}.") from None


def _add_functions_and_domains(model: onnx.ModelProto, nodes: Sequence[Node], result: Value) -> None:
    """Where a proposal has a function of the same name as the original, the changes inside it are reviewed apart."""
    for graph in dict.fromkeys([result.scope.graph, *(node.scope.graph for node in nodes)]):
        for borrowed in filter(None, [Borrowed.of(graph.skeleton), graph.borrowed]):
            borrowed.add_what_is_used(model)
        if model.functions:
            model.ir_version = max(model.ir_version, graph.skeleton.ir_version)
            graph.weights.restore(model)
    versions = domain_versions(nodes)
    for domain in sorted(versions.keys() - protos.opsets(model).keys()):
        model.opset_import.add(domain=domain, version=versions[domain])
