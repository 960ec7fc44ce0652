"""Leading values from anywhere in a model out as outputs, also from subgraphs and functions."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx

from explorer.graph.inference.inferred import Place
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType, numpy_dtype
from explorer.runtimes.sandbox import NotRun

# What comes out for a value that was never computed, as in a branch that was not taken.
UNREACHED_SHAPE = (0,) * 7
_PREFIX = "explorer tap"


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
        return self._model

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


def _node(op: str, source: str, result: str) -> onnx.NodeProto:
    return onnx.helper.make_node(op, [source], [result])


def _declared(name: str, dtype: int) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, dtype, None)


def _unreached_name(dtype: int) -> str:
    return f"{_PREFIX} unreached {dtype}"
