"""Putting every node after the nodes that it reads."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

import onnx

from explorer.errors import ExplorerError
from explorer.graph.proto import protos


def in_running_order(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself if it is in order, or else a sorted copy. Refuses a cycle, and a value that nothing makes."""
    if all(_is_sorted(body, []) for body in _outermost(model)):
        return model
    model = protos.copy(model)
    for body in _outermost(model):
        _sort(body)
    return model


def nothing_produces(output: str) -> ExplorerError:
    return ExplorerError(f"Nothing produces the output {output!r}; export the model again.")


def _outermost(model: onnx.ModelProto) -> list[protos.Body]:
    return [model.graph, *model.functions]


def _is_sorted(body: protos.Body, outer: list[set[str]]) -> bool:
    known = {"", *protos.given_names(body)}

    def are_known(names: Iterable[str]) -> bool:
        return all(name in known or any(name in scope for scope in outer) for name in names)

    for node in body.node:
        if not (known.issuperset(node.input[:]) or are_known(node.input)):
            return False
        if node.attribute and not all(
            _is_sorted(graph, [*outer, known]) for _, graph in protos.subgraphs(node)
        ):
            return False
        known.update(node.output[:])
    return are_known(protos.output_names(body))


def _sort(body: protos.Body, outer: frozenset[str] = frozenset()) -> set[str]:
    """Returns the names read from outer scopes."""
    made = {name: i for i, node in enumerate(body.node) for name in node.output if name}
    local = made.keys() | protos.given_names(body)
    visible = outer | local | {""}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    needed = set(protos.output_names(body))
    if missing := needed - (visible - {""}):
        raise nothing_produces(missing.pop())
    for i, node in enumerate(body.node):
        reads = set(node.input).union(*(_sort(graph, visible) for _, graph in protos.subgraphs(node)))
        if missing := reads - visible:
            raise ExplorerError(
                f"Node {protos.label(node)!r} reads {missing.pop()!r}, which nothing produces; "
                "export the model again."
            )
        sorter.add(i, *sorted(made[name] for name in reads & made.keys()))
        needed |= reads
    try:
        ordered = [protos.copy(body.node[i]) for i in sorter.static_order()]
    except CycleError as error:
        name = protos.label(body.node[error.args[1][0]])
        raise ExplorerError(f"The graph has a cycle through node {name!r}; export the model again.") from None
    del body.node[:]
    body.node.extend(ordered)
    return needed - local
