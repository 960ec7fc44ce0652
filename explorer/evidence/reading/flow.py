"""Where the values of a model go."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import onnx

from explorer.errors import ExplorerError
from explorer.graph.constants import from_attribute
from explorer.graph.inference.inferred import infer
from explorer.graph.proto import protos
from explorer.graph.proto.inlining import inlined
from explorer.graph.proto.types import UNKNOWN, Array, TensorType, read_type
from explorer.graph.storage.lazy_tensors import is_external
from explorer.runtimes.scratch import ModelFile

_SMALL_NODES, _SMALL_WEIGHTS = 128, 2**18
_FEW_NUMBERS = 16
_KEEP_NUMBERS = frozenset({"Identity", "Cast", "CastLike", "Unsqueeze", "Squeeze", "Reshape", "Expand"})


class Flow:
    """One model, with its functions inlined. Subgraphs are read along with the graph around them."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.model = file.skeleton
        if self.model.functions:
            with suppress(ExplorerError):  # A model that cannot be inlined may still run.
                self.model = inlined(self.model)
        self.nodes: list[onnx.NodeProto] = []  # Without the Constant nodes.
        self.makers: dict[str, onnx.NodeProto] = {}
        self.readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self.tensors: dict[str, onnx.TensorProto] = {}  # The initializers, and what Constant nodes hold.
        self._arrays: dict[object, Array | None] = {}  # A model repeats a few constants hundreds of times.
        for graph in protos.bodies(self.model.graph):
            assert isinstance(graph, onnx.GraphProto)
            self.tensors.update((tensor.name, tensor) for tensor in graph.initializer)
            for node in graph.node:
                self._add(node)
        self.operators = {node.op_type for node in self.nodes}
        self.weight_count = sum(math.prod(tensor.dims) for tensor in self.tensors.values())

    @property
    def has_few_nodes(self) -> bool:
        return len(self.nodes) <= _SMALL_NODES

    @property
    def is_small(self) -> bool:
        """Whether a run costs next to nothing."""
        return self.has_few_nodes and self.weight_count <= _SMALL_WEIGHTS

    @cached_property
    def steps(self) -> list[onnx.NodeProto]:
        """The nodes of the main graph, other than its Constants."""
        return [node for node in self.model.graph.node if node.op_type != "Constant"]

    def readers_beyond(
        self, starts: Iterable[str], passes_on: Callable[[str, int], bool]
    ) -> Iterator[tuple[onnx.NodeProto, int]]:
        """Those of these values, and in turn those of a reader's results if its operator passes that input on."""
        seen = set(names := list(starts))
        for name in names:  # The list grows.
            for node, position in self.readers.get(name, ()):
                yield node, position
                if passes_on(node.op_type, position):
                    names += [result for result in node.output if result not in seen]
                    seen.update(node.output)

    def numbers(self, name: str) -> Array | None:
        """What a value holds, if that is a few stored numbers."""
        if name in self.tensors:
            tensor = self.tensors[name]
            if is_external(tensor) or math.prod(tensor.dims) > _FEW_NUMBERS:
                return None
            if (key := (tensor.data_type, tensor.raw_data or name)) not in self._arrays:
                self._arrays[key] = self.file.read(tensor)
            array = self._arrays[key]
            return array.ravel() if array is not None and array.dtype.kind in "iuf" else None
        maker = self.makers.get(name)
        if maker is None or maker.op_type not in {*_KEEP_NUMBERS, "Neg"} or not maker.input:
            return None
        found = self.numbers(maker.input[0])
        return -found if found is not None and maker.op_type == "Neg" else found

    def type_of(self, name: str) -> TensorType:
        if name in self.tensors:
            return TensorType(self.tensors[name].data_type, tuple(self.tensors[name].dims))
        return self._types.get(name, UNKNOWN)

    @cached_property
    def _types(self) -> dict[str, TensorType]:
        types = {}
        for graph in protos.bodies(infer(self.model).graph):
            assert isinstance(graph, onnx.GraphProto)
            for info in (*graph.output, *graph.input, *graph.value_info):
                if (found := read_type(info.type)).dtype:
                    types[info.name] = found
        return types

    def _add(self, node: onnx.NodeProto) -> None:
        if node.op_type == "Constant" and node.attribute and node.output:
            attribute = node.attribute[0]
            if attribute.type == attribute.TENSOR:
                self.tensors[node.output[0]] = attribute.t
                return
            if known := from_attribute(attribute):
                self.tensors[node.output[0]] = onnx.numpy_helper.from_array(known.array)
                return
        self.nodes.append(node)
        for name in node.output:
            self.makers[name] = node
        for position, name in enumerate(node.input):
            if name:
                self.readers[name].append((node, position))


def int_attribute(node: onnx.NodeProto, name: str) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)


def names_read_by(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and all that its subgraphs read."""
    names = list(node.input)
    for body in protos.bodies(*(graph for _, graph in protos.subgraphs(node))):
        names += [*protos.output_names(body), *(name for inner in body.node for name in inner.input)]
    return names


def data_read_by(node: onnx.NodeProto) -> list[str]:
    """The values on whose numbers its results depend."""
    return [] if node.op_type in protos.MEASURING else list(filter(None, names_read_by(node)))


def computed_from(names: Iterable[str], nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """These values, and all that depend on their numbers."""
    found = set(names)
    for node in nodes:
        if not found.isdisjoint(data_read_by(node)):
            found.update(filter(None, node.output))
    return found
