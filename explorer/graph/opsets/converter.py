"""Asking onnx's version converter what single nodes become.

Given a whole model, it deletes functions, believes stale shapes, stops at whatever it does not know, and makes up
the same name in a graph and its subgraph. So it only ever sees loose nodes, each with inputs of its own.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import onnx

from explorer.errors import brief
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType


class CannotUpgrade(Exception):
    """The cause, as the start of a sentence."""


class Convertible(NamedTuple):
    """A node to convert, and the types of its inputs."""

    node: onnx.NodeProto
    types: tuple[TensorType, ...]


@cache
def changes(op: str, opset: int, target: int) -> bool:
    """Whether a standard operator has another definition at `target` than at `opset`."""
    if not onnx.defs.has(op, opset):
        return False
    return onnx.defs.get_schema(op, opset).since_version != onnx.defs.get_schema(op, target).since_version


def convert(
    requests: Sequence[Convertible], opset: int, target: int, fresh_name: Callable[[str], str]
) -> list[list[onnx.NodeProto]]:
    """For each request, the nodes that stand for it at `target`. The last of them is the node itself."""
    keys = [_without_names(request) for request in requests]
    distinct = dict(zip(keys, requests, strict=True))
    try:
        conversions = dict(zip(distinct, _run_converter(list(distinct.values()), opset, target), strict=True))
    except Exception:  # The converter's C++ errors arrive as many unrelated types, and name no node.
        conversions = {}
        for key, request in zip(keys, requests, strict=True):
            if key not in conversions:
                conversions[key] = _convert_alone(request, opset, target)
    return [
        conversions[key].applied_to(request.node, fresh_name)
        for key, request in zip(keys, requests, strict=True)
    ]


class _Conversion(NamedTuple):
    """What a node became, under the names that the converter saw."""

    given: onnx.NodeProto
    nodes: list[onnx.NodeProto]

    def applied_to(self, original: onnx.NodeProto, fresh_name: Callable[[str], str]) -> list[onnx.NodeProto]:
        if len(self.nodes) == 1 and self.nodes[0] == self.given:
            return [original]
        names = {"": ""} | dict(zip(self.given.input, original.input, strict=True))
        stem = next(filter(None, original.output), original.op_type)
        *helpers, last = map(protos.copy, self.nodes)
        for helper in helpers:
            helper.input[:] = [names[name] for name in helper.input]
            names[helper.output[0]] = fresh_name(f"{stem}_{helper.op_type}")
            helper.output[0] = names[helper.output[0]]
        node = protos.copy(original)
        node.op_type = last.op_type
        node.input[:] = [names[name] for name in last.input]
        del node.attribute[:]
        node.attribute.extend(last.attribute)
        return [*helpers, node]


def _without_names(request: Convertible) -> object:
    """Equal for requests that convert alike."""
    node = request.node
    attributes = tuple([attribute.SerializeToString() for attribute in node.attribute])
    return (
        node.op_type,
        attributes,
        tuple(map(bool, node.input)),
        tuple(map(bool, node.output)),
        request.types,
    )


def _convert_alone(request: Convertible, opset: int, target: int) -> _Conversion:
    try:
        return _run_converter([request], opset, target)[0]
    except Exception as error:  # As above.
        node, reason = request.node, brief(str(error).split("failed: ")[-1])
        raise CannotUpgrade(
            f"onnx cannot convert node {protos.label(node)!r} ({node.op_type}): {reason}"
        ) from None


def _run_converter(requests: list[Convertible], opset: int, target: int) -> list[_Conversion]:
    graph = onnx.GraphProto(name="nodes")
    for number, (node, types) in enumerate(requests):
        inputs = [f"input {number} {i}" if name else "" for i, name in enumerate(node.input)]
        outputs = [f"output {number} {i}" if name else "" for i, name in enumerate(node.output)]
        graph.node.add(op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute)
        for name, input_type in zip(inputs, types, strict=True):
            if name:
                graph.input.add(name=name, type=input_type.to_proto() if input_type.dtype else None)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)
    imports = [onnx.helper.make_opsetid("", opset)]
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=imports, graph=graph)
    converted = onnx.version_converter.convert_version(model, target).graph

    constants = [onnx.helper.make_node("Constant", [], [t.name], value=t) for t in converted.initializer]
    makers = {name: node for node in (*constants, *converted.node) for name in node.output if name}
    results = iter(converted.output)  # By position, since the converter renames some.
    conversions = []
    for given in graph.node:
        names = [next(results).name for name in given.output if name]
        conversions.append(_Conversion(given, list(_with_sources(names[0], makers).values())))
    return conversions


def _with_sources(name: str, makers: dict[str, onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    """The node that makes a value, after all the nodes that it needs."""
    nodes: dict[str, onnx.NodeProto] = {}
    for source in makers[name].input:
        if source in makers:
            nodes |= _with_sources(source, makers)
    return nodes | {name: makers[name]}
