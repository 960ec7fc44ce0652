"""Whether the installed runtime could still run a model after a match or an upgrade."""

from collections.abc import Iterable

import onnx

from explorer.errors import listed
from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import numpy_dtype
from explorer.matching.patterns.copies import COPYING_OPS
from explorer.matching.sites.site import Site
from explorer.rulebook.checks import Assessment
from explorer.runtimes.execution import Dtypes, executed_ops
from explorer.runtimes.kernels import Kernels, kernels_of
from explorer.runtimes.runtime import Runtime


def objection(runtime: Runtime, assessment: Assessment, nodes: list[Node]) -> str:
    """Why it could not run what a match needs; empty if it could, or if it is not meant to.

    It is not meant to where it lacks the opset, a node of the site, or an operator beyond the standard altogether.
    """
    site, opset, kernels = assessment.site, assessment.opset, kernels_of(runtime)
    if opset > kernels.newest_opset:
        return ""
    for node in nodes:
        is_meant = protos.is_standard(node.op) or kernels.has(node.op, opset)
        if is_meant and _executed(kernels, site, node, opset) is None:
            old_nodes = (old for old in site.nodes if old.is_standard)
            if all(_executed(kernels, site, old, old.scope.opset) is not None for old in old_nodes):
                return _without_kernel(runtime, site, node, opset)
    graph = site.root.scope.graph
    if opset <= graph.opset:
        return ""
    losses = graph.table(_losses)
    if (runtime, opset) not in losses:
        one_of_each = (nodes[-1].proto for nodes in graph.first_by_op.values())
        losses[runtime, opset] = loss_by_upgrading(runtime, one_of_each, graph.opset, opset)
    return losses[runtime, opset]


def _losses(graph: Graph) -> dict[tuple[Runtime, int], str]:
    return {}


def loss_by_upgrading(runtime: Runtime, nodes: Iterable[onnx.NodeProto], opset: int, new_opset: int) -> str:
    """Which of these operators it runs now, and would not run then; empty if there is none."""
    kernels = kernels_of(runtime)
    if not opset < new_opset <= kernels.newest_opset:
        return ""

    def runs(node: onnx.NodeProto, at: int) -> bool:
        return (
            executed_ops(kernels, node, at, tuple([0 if name else None for name in node.input])) is not None
        )

    by_op = {protos.op_name(node): node for node in nodes}
    remaining = (op for op in sorted(by_op) if protos.schema(op, new_opset))  # The rest are converted.
    lost = [op for op in remaining if runs(by_op[op], opset) and not runs(by_op[op], new_opset)]
    return (
        f"at opset {new_opset}, {runtime.name} has no CPU kernel for the model's {listed(lost)}"
        if lost
        else ""
    )


def objection_to_expanding(runtime: Runtime, assessment: Assessment, nodes: list[Node]) -> str:
    """An operator without a kernel is expanded again. That is a gain only if fewer nodes run than at the site."""
    site, opset, kernels = assessment.site, assessment.opset, kernels_of(runtime)
    executed = {node: _executed(kernels, site, node, opset) for node in nodes if node.op != "Constant"}
    without_kernel = [node for node, ops in executed.items() if ops != [node.op]]
    if not without_kernel:
        return ""
    old_nodes = [node for node in site.nodes if node.op not in COPYING_OPS]
    if None not in executed.values() and sum(len(ops or ()) for ops in executed.values()) < len(old_nodes):
        inner = [value for node in site.nodes if node is not site.root for value in node.outputs]
        assessment.watched_values += tuple(inner)
        if not any(value.is_output or site.other_readers(value) for value in inner):
            return ""
    return _without_kernel(runtime, site, without_kernel[0], opset)


def _executed(kernels: Kernels, site: Site, node: Node, opset: int) -> list[str] | None:
    return executed_ops(kernels, node.proto, opset, _dtypes(site, node))


def _dtypes(site: Site, node: Node) -> Dtypes:
    return tuple([_dtype(site, value) if value else None for value in node.inputs])


def _dtype(site: Site, value: Value) -> int:
    return known.dtype if (known := constant_of(value)) else dtype_of(value) or site.dtype_of(value)


def _without_kernel(runtime: Runtime, site: Site, node: Node, opset: int) -> str:
    dtype = next(filter(None, _dtypes(site, node)), 0)
    on = f" on {numpy_dtype(dtype)}" if dtype else ""
    return f"{runtime.name} has no CPU kernel for {node.op}{on} at opset {opset}"
