"""Refusing graphs that have no meaning, and sorting those that have one."""

from graphlib import CycleError, TopologicalSorter

import onnx

from explorer.errors import ExplorerError
from explorer.graph.proto import protos

MAX_NESTING = 24  # Protobuf's parser gives up at about 30.


def too_deep() -> ExplorerError:
    return ExplorerError(
        f"Subgraphs or functions nest more than {MAX_NESTING} deep; flatten the model first."
    )


def not_text() -> ExplorerError:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return ExplorerError("A name in the model is not UTF-8 text; export or download the model again.")


def check_nesting(model: onnx.ModelProto) -> None:
    """Calls count as nesting, so this also refuses a function that calls itself."""
    functions = protos.functions(model)
    level: list[protos.Body] = [model.graph, *model.functions]
    for _ in range(MAX_NESTING + 1):
        called = {protos.callee(node) for body in level for node in body.node} if functions else set()
        level = [
            g for body in level for node in body.node if node.attribute for _, g in protos.subgraphs(node)
        ]
        level += [functions[key] for key in called & functions.keys()]
        if not level:
            return
    raise too_deep()


def sort(body: protos.Body, outer: frozenset[str] = frozenset()) -> set[str]:
    """Put every node after the nodes that it reads. Returns the names read from outer scopes."""
    made = {name: i for i, node in enumerate(body.node) for name in node.output if name}
    local = made.keys() | protos.given_names(body)
    visible = outer | local | {""}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    needed = set(protos.output_names(body))
    if missing := needed - (visible - {""}):
        raise ExplorerError(f"Nothing produces the output {missing.pop()!r}; export the model again.")
    for i, node in enumerate(body.node):
        reads = set(node.input).union(*(sort(graph, visible) for _, graph in protos.subgraphs(node)))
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


def invalid_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Standard operators that break their schema. No rule or inference may assume what they mean."""
    invalid = []
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    roots: list[protos.Body] = [model.graph, *model.functions]
    for root in roots:
        opset = protos.opsets(root if isinstance(root, onnx.FunctionProto) else model).get("", 0)
        context.opset_imports = {"": opset, "ai.onnx": opset}
        for node in protos.nodes(root):
            if node.domain in ("", "ai.onnx") and not protos.subgraphs(node):
                try:
                    onnx.checker.check_node(node, context)
                except Exception:  # As in `protos.complaint`.
                    invalid.append(node)
    return invalid
