"""One run of onnx's inference, read on demand for any graph, subgraph or local function."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

import onnx

from explorer.graph.inference.effort import Effort
from explorer.graph.proto import protos
from explorer.graph.proto.types import DTYPES, UNNAMED, Dims, MadeUpSize, TensorType, read_type

B = TypeVar("B", bound=protos.Body)
# For each name its serialised type. Unlike messages, bytes give Python's collector nothing to visit.
Table = dict[str, bytes]
OPAQUE = "explorer.opaque"  # A domain for nodes that inference must not look into.
_INSTANCE_LIMIT = 1_000  # Differently typed calls of local functions, beyond one for each.
_NAMED_BY_INFERENCE = re.compile(r"unk__|\b_d\d")


class Place(NamedTuple):
    """Where a graph is: in which function, and then at which node's which subgraph, step by step."""

    function: protos.FunctionKey | None = None
    steps: tuple[tuple[int, int], ...] = ()

    def within(self, root: B) -> B | onnx.GraphProto:
        body: B | onnx.GraphProto = root
        for node, subgraph in self.steps:
            body = protos.subgraphs(body.node[node])[subgraph][1]
        return body


def infer(model: onnx.ModelProto) -> onnx.ModelProto:
    for data_prop in (True, False):  # Data propagation raises where plain inference only leaves a gap.
        with suppress(Exception):
            return onnx.shape_inference.infer_shapes(model, data_prop=data_prop)
    return model


class _Instances(NamedTuple):
    """Bodies as they are called, each known by its bytes. Exporters give each layer a function, and most are alike."""

    inferred: dict[bytes, onnx.GraphProto]
    of_function: Mapping[protos.FunctionKey, Iterable[bytes]]


class Inferred:
    """The result of one inference, read on demand."""

    def __init__(self, model: onnx.ModelProto, effort: Effort) -> None:
        self.model = model
        self._effort = effort
        self._tables: dict[Place, list[Table]] = {}
        self._shared_tables: dict[Hashable, Table] = {}
        self._parsed: dict[bytes, TensorType] = {}
        sizes = (
            dim for info in model.graph.input for dim in self._read(info.type.SerializeToString()).shape or ()
        )
        self._input_sizes = {dim for dim in sizes if isinstance(dim, str)}

    def lookup(self, place: Place, name: str) -> TensorType:
        tables = self._tables.get(place) or self._tables_of(place)
        if len(tables) == 1:
            known = self._read(tables[0].get(name, b""))
        else:
            known = _join([self._read(table.get(name, b"")) for table in tables])
        if known.shape and UNNAMED in known.shape:
            dims = (
                MadeUpSize.of(place, name, i) if dim == UNNAMED else dim for i, dim in enumerate(known.shape)
            )
            return TensorType(known.dtype, tuple(dims))
        return known

    def container(self, place: Place, name: str) -> str:
        """Whether a value is a "sequence" or an "optional". Empty for any other, and if that is not known."""
        types = (onnx.TypeProto.FromString(table.get(name, b"")) for table in self._tables_of(place))
        kinds = {each.WhichOneof("value") for each in types}
        return next((kind for kind in ("sequence", "optional") if f"{kind}_type" in kinds), "")

    def _tables_of(self, place: Place) -> list[Table]:
        if place not in self._tables:
            self._tables[place] = (
                [self._table_in(key, place) for key in self._instances.of_function.get(place.function, ())]
                if place.function
                else [_table(place.within(self.model.graph))]
            )
        return self._tables[place]

    def _table_in(self, instance: bytes, place: Place) -> Table:
        key = instance, place.steps
        if key not in self._shared_tables:
            self._shared_tables[key] = _table(place.within(self._instances.inferred[instance]))
        return self._shared_tables[key]

    def can_learn_from(self, graph: onnx.GraphProto) -> bool:
        """Whether the shapes that a graph declares say more than this inference, and none contradicts it.

        They go stale when someone edits a model's inputs, and one stale shape discredits them all.
        """
        adds_something = False
        for info in (*graph.value_info, *graph.output):
            declared, known = self._read(info.type.SerializeToString()), self.lookup(Place(), info.name)
            sizes = zip(declared.shape or (), known.shape or (), strict=False)
            fixes_a_free_size = any(isinstance(a, int) and b in self._input_sizes for a, b in sizes)
            if declared.contradicts(known) or fixes_a_free_size:
                return False
            if declared != known:
                adds_something = True
        return adds_something

    def _read(self, key: bytes) -> TensorType:
        if key not in self._parsed:
            dtype, dims = read_type(onnx.TypeProto.FromString(key))
            if dims:  # Each inference numbers its unknowns from 0, so keep them apart.
                dims = tuple(
                    MadeUpSize.of(self._effort, d) if _NAMED_BY_INFERENCE.search(str(d)) else d for d in dims
                )
            self._parsed[key] = TensorType(dtype, dims)
        return self._parsed[key]

    @cached_property
    def _instances(self) -> _Instances:
        """Each function's body, inferred once for each way in which it is called."""
        functions = protos.functions(self.model)
        inferred: dict[bytes, onnx.GraphProto] = {}
        of_function: dict[protos.FunctionKey, dict[bytes, None]] = defaultdict(dict)
        stack: list[tuple[onnx.GraphProto, ChainMap[str, bytes]]] = [(self.model.graph, ChainMap())]
        while stack:
            graph, outer = stack.pop()
            types = outer.new_child(_table(graph))
            for node in graph.node:
                stack += [(body, types) for _, body in protos.subgraphs(node)]
                if function := functions.get(protos.callee(node)):
                    instance = _instantiate(function, node, types)
                    if (key := instance.SerializeToString()) not in inferred:
                        if len(inferred) >= len(functions) + _INSTANCE_LIMIT:
                            return _Instances({}, {})
                        called = protos.called_from([function], functions)
                        instance.functions.extend(map(functions.__getitem__, called))
                        # A copy, since a part of a message keeps the whole of it in memory.
                        inferred[key] = protos.copy(infer(instance).graph)
                        stack.append((inferred[key], ChainMap()))
                    of_function[protos.callee(node)][key] = None
        return _Instances(inferred, of_function)


def _table(graph: onnx.GraphProto) -> Table:
    """Where a name has several entries, an input's counts most, then an initializer's, then an output's."""
    table = {info.name: info.type.SerializeToString() for info in reversed(graph.value_info)}
    table.update((info.name, info.type.SerializeToString()) for info in graph.output)
    table.update((tensor.name, _stored_type(tensor.data_type, *tensor.dims)) for tensor in graph.initializer)
    table.update((info.name, info.type.SerializeToString()) for info in graph.input)
    return table


@lru_cache(maxsize=1024)
def _stored_type(dtype: int, *dims: int) -> bytes:
    return onnx.helper.make_tensor_type_proto(dtype, dims).SerializeToString() if dtype in DTYPES else b""


def _instantiate(
    function: onnx.FunctionProto, call: onnx.NodeProto, types: Mapping[str, bytes]
) -> onnx.ModelProto:
    """A function's body as a model, with one caller's input types and attributes."""
    graph = onnx.GraphProto(name="instance", node=function.node)
    arguments = dict(zip(function.input, call.input, strict=False))
    for name in function.input:
        argument = arguments.get(name, "")
        graph.input.add(
            name=name, type=onnx.TypeProto.FromString(types[argument]) if argument in types else None
        )
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in protos.nodes(graph):
        for attribute in node.attribute:
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.domain = OPAQUE
    return onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=function.opset_import, graph=graph)


def _join(types: list[TensorType]) -> TensorType:
    """What holds for every caller of a function.

    A size that differs between callers gets a name made of all its values. So two sizes that are equal in every
    call get the same name.
    """
    dtypes = {each.dtype for each in types}
    dtype = dtypes.pop() if len(dtypes) == 1 else 0
    shapes = [each.shape for each in types if each.shape is not None]
    if len(shapes) < len(types) or len(set(map(len, shapes))) != 1:
        return TensorType(dtype)
    return TensorType(dtype, tuple(map(_join_sizes, zip(*shapes, strict=True))))


def _join_sizes(sizes: Dims) -> int | str:
    if UNNAMED in sizes:
        return UNNAMED
    return sizes[0] if len(set(sizes)) == 1 else MadeUpSize.of(sizes)
