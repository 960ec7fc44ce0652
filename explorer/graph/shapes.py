"""Types and shapes, from three sources of rising cost. They are working knowledge and never exported.

Effort 0 is onnx's inference from the inputs alone, 1 adds the shapes that the model declares, and 2 adds
onnx-shape-inference. Each match asks with the least effort that decides it, so what one match gets does not
depend on which others were looked at before.
"""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import NamedTuple, TypeVar

import onnx
import onnx_ir as ir

from explorer.errors import ExplorerError, suggest
from explorer.graph import protos, structure
from explorer.graph.types import DTYPES, UNKNOWN, Array, TensorType, read_type, show_dims

InputShapes = Mapping[str, Sequence[int | str]]
B = TypeVar("B", bound=protos.Body)
EFFORTS = (0, 1, 2)
SYMBOLIC_LIMIT = 20_000  # Nodes. onnx-shape-inference takes about a second per 2,500.
_INSTANCE_LIMIT = 1_000  # Differently typed calls of local functions.
_OPAQUE = "explorer.opaque"
_MADE_UP = re.compile(r"unk__|\b_d\d")


class Place(NamedTuple):
    """Where a graph is: in which function, and then at which node's which subgraph, step by step."""

    function: protos.FunctionKey | None = None
    steps: tuple[tuple[int, int], ...] = ()

    def within(self, root: B) -> B | onnx.GraphProto:
        body: B | onnx.GraphProto = root
        for node, subgraph in self.steps:
            body = protos.subgraphs(body.node[node])[subgraph][1]
        return body


class Hint(NamedTuple):
    """The constant that a node reads at one input, or with no input given, produces."""

    place: Place
    node: int
    input: int | None
    array: Array

    def write(self, model: onnx.ModelProto) -> None:
        function = self.place.function
        body = self.place.within(protos.functions(model)[function] if function else model.graph)
        node, tensor = body.node[self.node], onnx.numpy_helper.from_array(self.array)
        if self.input is None:
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=tensor))
        elif isinstance(body, onnx.GraphProto):
            node.input[self.input] = tensor.name = f"{_OPAQUE} {self.place.steps} {self.node} {self.input}"
            body.initializer.append(tensor)


def pin_inputs(model: onnx.ModelProto, input_shapes: InputShapes) -> None:
    inputs = {info.name: info for info in model.graph.input}
    for name, dims in input_shapes.items():
        if name not in inputs:
            hint = suggest(name, inputs, f"its inputs are {', '.join(map(repr, inputs)) or 'none'}.")
            raise ExplorerError(f"The model has no input {name!r}; {hint}")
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


class Shapes:
    def __init__(
        self, skeleton: onnx.ModelProto, input_shapes: InputShapes, is_valid: bool, hints: list[Hint]
    ) -> None:
        self.input_shapes = input_shapes
        self._skeleton = skeleton
        self._is_valid = is_valid
        self._hints = hints
        self._inferred: dict[int, _Inferred] = {}
        pin_inputs(onnx.ModelProto(graph=onnx.GraphProto(input=skeleton.graph.input)), input_shapes)

    def lookup(self, place: Place, name: str, effort: int) -> TensorType:
        return (self._inferred.get(effort) or self.at(effort)).lookup(place, name)

    def at(self, effort: int) -> "_Inferred":
        if effort not in self._inferred:
            with protos.bulk():
                self._inferred[effort] = self._infer(effort)
        return self._inferred[effort]

    def _infer(self, effort: int) -> "_Inferred":
        if effort == 0:
            return _Inferred(infer(self._prepared(declared=False)), effort)
        before = self.at(effort - 1)
        if effort == 1:
            if any(tensor.data_type == tensor.INT64 for tensor in self._defaults()):
                return before  # Whoever declared the shapes will have taken such defaults for granted.
            model = self._prepared(declared=True)
            return _Inferred(infer(model), effort) if before.can_learn_from(model.graph) else before
        refined = _infer_symbolically(before.model)
        return _Inferred(refined, effort) if refined else before

    def _defaults(self) -> list[onnx.TensorProto]:
        """Initializers that say nothing of the value that a caller will pass."""
        graph = self._skeleton.graph
        inputs = {info.name for info in graph.input} if self._skeleton.ir_version >= 4 else set()
        return [tensor for tensor in graph.initializer if tensor.name in inputs]

    def _prepared(self, *, declared: bool) -> onnx.ModelProto:
        model = protos.copy(self._skeleton)
        pin_inputs(model, self.input_shapes)
        for owner in (model, *model.functions):
            owner.opset_import.add(domain=_OPAQUE, version=1)  # type: ignore[attr-defined]
        for node in [] if self._is_valid else structure.invalid_nodes(model):
            node.domain = _OPAQUE
        for hint in self._hints:
            hint.write(model)
        if defaults := {tensor.name for tensor in self._defaults()}:
            protos.remove(model.graph.initializer, lambda tensor: tensor.name in defaults)
        numbers = count()
        for body in protos.bodies(model.graph, *model.functions):
            if not declared or isinstance(body, onnx.FunctionProto):
                del body.value_info[:]
            if isinstance(body, onnx.FunctionProto):
                continue
            for info in (*body.input, *body.output, *body.value_info):
                tensor = info.type.tensor_type
                for dim, size in zip(tensor.shape.dim, read_type(info.type).shape or (), strict=True):
                    if size == "?":  # Two unknown sizes are not equal.
                        dim.dim_param = f"unk__given{next(numbers)}"
            given = set(protos.given_names(body))
            for info in () if declared else body.output:
                if info.type.HasField("tensor_type") and info.name not in given:
                    info.type.tensor_type.ClearField("shape")
        return model


def infer(model: onnx.ModelProto) -> onnx.ModelProto:
    for data_prop in (True, False):  # Data propagation raises where plain inference only leaves a gap.
        with suppress(Exception):
            return onnx.shape_inference.infer_shapes(model, data_prop=data_prop)
    return model


def _infer_symbolically(model: onnx.ModelProto) -> onnx.ModelProto | None:
    if len(model.graph.node) > SYMBOLIC_LIMIT:
        return None
    from onnx_shape_inference import infer_symbolic_shapes

    model = protos.copy(model)
    for node in protos.nodes(model.graph):
        if node.op_type in ("Loop", "Scan"):  # It takes the first iteration's sizes for those of all.
            node.domain = _OPAQUE
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            refined: onnx.ModelProto = ir.to_proto(
                infer_symbolic_shapes(ir.from_proto(model), warn_on_missing=False)
            )
    except Exception:  # The package is young. Its failure leaves the shapes unknown.
        return None
    finally:
        logging.disable(level)
    del refined.functions[:]
    refined.functions.extend(model.functions)
    return refined


class _Inferred:
    """The result of one inference, read on demand."""

    def __init__(self, model: onnx.ModelProto, effort: int) -> None:
        self.model = model
        self._effort = effort
        self._tables: dict[Place, list[dict[str, onnx.TypeProto]]] = {}
        self._known: dict[tuple[Place, str], TensorType] = {}
        self._parsed: dict[bytes, TensorType] = {}
        sizes = (dim for info in model.graph.input for dim in read_type(info.type).shape or ())
        self._input_sizes = {dim for dim in sizes if isinstance(dim, str)}

    def lookup(self, place: Place, name: str) -> TensorType:
        known = self._known.get((place, name))
        if known is None:
            if place not in self._tables:
                graphs = self._instances.get(place.function, []) if place.function else [self.model.graph]
                self._tables[place] = [_table(place.within(graph)) for graph in graphs]
            types = [self._read(table[name]) if name in table else UNKNOWN for table in self._tables[place]]
            known = types[0] if len(types) == 1 else _join(types)
            if known.shape and "?" in known.shape:
                dims = (f"?{place}{name}/{i}" if dim == "?" else dim for i, dim in enumerate(known.shape))
                known = TensorType(known.dtype, tuple(dims))
            self._known[place, name] = known
        return known

    def can_learn_from(self, graph: onnx.GraphProto) -> bool:
        """Declared shapes go stale when someone edits a model's inputs. One stale shape discredits them all."""
        news = False
        for info in (*graph.value_info, *graph.output):
            declared, known = self._read(info.type), self.lookup(Place(), info.name)
            sizes = zip(declared.shape or (), known.shape or (), strict=False)
            if declared.contradicts(known) or any(isinstance(a, int) and self._is_free(b) for a, b in sizes):
                return False
            news |= declared != known
        return news

    def _is_free(self, dim: int | str) -> bool:
        return str(dim).removeprefix(f"?{self._effort}") in self._input_sizes

    def _read(self, proto: onnx.TypeProto) -> TensorType:
        key = proto.SerializeToString()
        if key not in self._parsed:
            dtype, dims = read_type(proto)
            if dims:  # Each inference numbers its unknowns from 0, so keep them apart.
                dims = tuple(f"?{self._effort}{d}" if _MADE_UP.search(str(d)) else d for d in dims)
            self._parsed[key] = TensorType(dtype, dims)
        return self._parsed[key]

    @cached_property
    def _instances(self) -> dict[protos.FunctionKey, list[onnx.GraphProto]]:
        """Each function's body, inferred once for each way in which it is called."""
        functions = protos.functions(self.model)
        found: dict[protos.FunctionKey, dict[bytes, onnx.GraphProto]] = defaultdict(dict)
        stack: list[tuple[onnx.GraphProto, dict[str, onnx.TypeProto]]] = [(self.model.graph, {})]
        while stack:
            graph, outer = stack.pop()
            types = outer | _table(graph)
            for node in graph.node:
                stack += [(body, types) for _, body in protos.subgraphs(node)]
                if function := functions.get(protos.callee(node)):
                    instance = _instantiate(function, node, types)
                    known = found[protos.callee(node)]
                    if (key := instance.SerializeToString()) not in known:
                        if sum(map(len, found.values())) >= _INSTANCE_LIMIT:
                            return {}
                        instance.functions.extend(self.model.functions)
                        known[key] = infer(instance).graph
                        stack.append((known[key], {}))
        return {key: list(graphs.values()) for key, graphs in found.items()}


def _table(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    stored = (tensor for tensor in graph.initializer if tensor.data_type in DTYPES)
    table = {t.name: onnx.helper.make_tensor_type_proto(t.data_type, t.dims) for t in stored}
    for infos in (graph.output, graph.value_info):
        table.update((info.name, info.type) for info in infos if info.name not in table)
    table.update((info.name, info.type) for info in graph.input)
    return table


def _instantiate(
    function: onnx.FunctionProto, call: onnx.NodeProto, types: dict[str, onnx.TypeProto]
) -> onnx.ModelProto:
    """A function's body as a model, with one caller's input types and attributes."""
    graph = onnx.GraphProto(name="instance", node=function.node)
    arguments = dict(zip(function.input, call.input, strict=False))
    for name in function.input:
        graph.input.add(name=name, type=types.get(arguments.get(name, "")))
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in protos.nodes(graph):
        for attribute in node.attribute:
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.domain = _OPAQUE
    return onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=function.opset_import, graph=graph)


def _join(types: list[TensorType]) -> TensorType:
    """What holds for every caller. A size that differs is named after all its values, so equal stays equal."""
    dtypes = {found.dtype for found in types}
    dtype = dtypes.pop() if len(dtypes) == 1 else 0
    shapes = [found.shape for found in types if found.shape is not None]
    if len(shapes) < len(types) or len(set(map(len, shapes))) != 1:
        return TensorType(dtype)
    sizes = zip(*shapes, strict=True)
    return TensorType(dtype, tuple("?" if "?" in s else s[0] if len(set(s)) == 1 else f"?{s}" for s in sizes))
