"""Leading values from anywhere in a model out as outputs, also from subgraphs and functions."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx

from explorer.evidence.reading.flow import names_read_by
from explorer.graph.inference.inferred import Place
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, TensorType, numpy_dtype
from explorer.runtimes.sandbox import NotRun

# What comes out for a value that was never computed, as in a branch that was not taken.
UNREACHED_SHAPE = (0,) * 7
_PREFIX = "explorer tap"
_LONGEST_SAMPLE = 2048  # Elements.


class Tap(NamedTuple):
    """A value of a model."""

    place: Place
    name: str
    dtype: int  # Needed outside the main graph only.


class TappedModel:
    """A copy of a model that also returns some inner values.

    A value inside a loop is that of the last turn, and one inside a function that of the first call.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = protos.copy(model)
        self._functions = protos.functions(self._model)
        self._numbers = count()
        self._unreached: dict[protos.FunctionKey | None, set[int]] = {}
        self._calls: dict[protos.FunctionKey, tuple[Place, onnx.NodeProto]] = {}
        self._sampling: dict[str, list[onnx.NodeProto]] = {}  # For each value, the nodes that sample it.

    def add(self, tap: Tap, *, shape_only: bool) -> str:
        """Returns the name of the new output."""
        name = self._fresh()
        self._body(tap.place).node.append(_node("Shape" if shape_only else "Identity", tap.name, name))
        place, dtype = tap.place, onnx.TensorProto.INT64 if shape_only else tap.dtype
        while place != Place():
            if not dtype:
                raise NotRun(f"the type of {tap.name} is not known")
            place, name = (
                self._out_of_subgraph(place, name, dtype)
                if place.steps
                else self._out_of_function(place, name)
            )
        self._model.graph.output.add(name=name)
        return name

    def add_sample(self, name: str) -> list[str]:
        """For a tensor of the main graph. Returns the names of two new outputs: its shape, and `sample_of` it.

        Before opset 10 a Slice has no steps, so the second is then the whole value.
        """
        shape = self._fresh()
        nodes = self._sampling[name] = [_node("Shape", name, shape)]

        def op(op_type: str, *inputs: str | int) -> str:
            names = [f"{_PREFIX} number {each}" if isinstance(each, int) else each for each in inputs]
            nodes.append(onnx.helper.make_node(op_type, names, [self._fresh()]))
            return nodes[-1].output[0]

        if protos.opsets(self._model).get("", 0) < 10:
            sample = op("Identity", name)
        else:
            flat = op("Reshape", name, -1)
            size = op("Shape", flat)
            step = op("Add", op("Mul", op("Div", size, _LONGEST_SAMPLE), 2), 1)
            sample = op("Slice", flat, 0, size, 0, step)
        self._model.graph.output.extend(onnx.ValueInfoProto(name=each) for each in (shape, sample))
        return [shape, sample]

    def force(self, types: Mapping[str, TensorType]) -> dict[str, str]:
        """Make values of the main graph inputs, so that their readers get what is fed.

        Returns the names under which they are still computed.
        """
        graph, computed = self._model.graph, {name: self._fresh() for name in types}
        for node in graph.node if computed else ():
            node.output[:] = [computed.get(name, name) for name in node.output]
        graph.input.extend(onnx.helper.make_value_info(name, like.to_proto()) for name, like in types.items())
        protos.remove(graph.value_info, lambda info: info.name in types)
        return computed

    def finished(self) -> onnx.ModelProto:
        """The constants come last, since putting them in front moves the nodes that places count."""
        for function, dtypes in self._unreached.items():
            for dtype in sorted(dtypes):
                empty = onnx.numpy_helper.from_array(np.empty(UNREACHED_SHAPE, numpy_dtype(dtype)))
                constant = onnx.helper.make_node("Constant", [], [_unreached_name(dtype)], value=empty)
                self._body(Place(function)).node.insert(0, constant)
        if self._sampling:
            self._put_in_sampling()
        return self._model

    def _put_in_sampling(self) -> None:
        """A value is sampled as soon as it is made, so that the runtime can free it."""
        graph = self._model.graph
        nodes = [
            onnx.helper.make_node(
                "Constant",
                [],
                [f"{_PREFIX} number {n}"],
                value=onnx.numpy_helper.from_array(np.array([n], np.int64)),
            )
            for n in (-1, 0, 1, 2, _LONGEST_SAMPLE)
        ]
        for node in graph.node:
            nodes.append(node)
            for name in node.output:
                nodes += self._sampling.pop(name, [])
        for of_an_input in self._sampling.values():
            nodes += of_an_input
        graph.ClearField("node")
        graph.node.extend(nodes)

    def _out_of_subgraph(self, place: Place, name: str, dtype: int) -> tuple[Place, str]:
        outer, (position, index) = Place(place.function, place.steps[:-1]), place.steps[-1]
        owner, result = self._body(outer).node[position], self._fresh()
        bodies = [body for _, body in protos.subgraphs(owner)]
        self._unreached.setdefault(place.function, set()).add(dtype)
        if owner.op_type == "If":
            other, filler = bodies[1 - index], self._fresh()
            other.node.append(_node("Identity", _unreached_name(dtype), filler))
            other.output.append(_declared(filler, dtype))
            bodies[index].output.append(_declared(name, dtype))
            owner.output.append(result)
        elif owner.op_type == "Loop":  # As one more value that is carried from turn to turn.
            carried = len(bodies[0].input) - 2
            owner.input.extend([""] * (2 - len(owner.input)) + [_unreached_name(dtype)])
            bodies[0].input.append(_declared(self._fresh(), dtype))
            bodies[0].output.insert(1 + carried, _declared(name, dtype))
            owner.output.insert(carried, result)
        else:
            raise NotRun(f"values inside a {owner.op_type} cannot be recorded")
        return outer, result

    def _out_of_function(self, place: Place, name: str) -> tuple[Place, str]:
        assert place.function
        if not self._calls:
            for caller, node in self._nodes():
                self._calls.setdefault(protos.callee(node), (caller, node))
        if place.function not in self._calls:
            raise NotRun("nothing calls this function")
        function, (caller, call) = self._functions[place.function], self._calls[place.function]
        call.output.extend([self._fresh() for _ in range(len(function.output) + 1 - len(call.output))])
        function.output.append(name)
        return caller, call.output[-1]

    def _nodes(self) -> Iterator[tuple[Place, onnx.NodeProto]]:
        places = [Place(), *map(Place, self._functions)]
        for place in places:  # The list grows.
            for position, node in enumerate(self._body(place).node):
                yield place, node
                steps = ((position, index) for index in range(len(protos.subgraphs(node))))
                places += [Place(place.function, (*place.steps, step)) for step in steps]

    def _body(self, place: Place) -> protos.Body:
        return place.within(self._functions[place.function] if place.function else self._model.graph)

    def _fresh(self) -> str:
        return f"{_PREFIX} {next(self._numbers)}"


def keep_only(graph: onnx.GraphProto, outputs: Collection[str]) -> None:
    """Drop whatever these outputs do not need. The runtime would compute it all the same."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(filter(None, node.output)):
            nodes.append(node)
            needed.update(names_read_by(node))
    del graph.node[:]
    graph.node.extend(reversed(nodes))
    protos.remove(graph.output, lambda info: info.name not in outputs)
    protos.remove(graph.input, lambda info: info.name not in needed)
    protos.remove(graph.initializer, lambda tensor: tensor.name not in needed)


def sample_of(value: Array) -> Array:
    """Elements from all over a value. The step is odd, so that it does not stay in a few columns."""
    return value.ravel()[:: value.size // _LONGEST_SAMPLE * 2 + 1].copy()


def _node(op: str, source: str, result: str) -> onnx.NodeProto:
    return onnx.helper.make_node(op, [source], [result])


def _declared(name: str, dtype: int) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, dtype, None)


def _unreached_name(dtype: int) -> str:
    return f"{_PREFIX} unreached {dtype}"
