"""A real runtime as the target."""

from explorer.errors import ExplorerError
from explorer.graph.graph import Graph, Node
from explorer.rulebook.checks import Assessment
from explorer.rulebook.targets import runnability
from explorer.rulebook.targets.target import ONNXRUNTIME, Target, newest_opset, refuse_beyond_the_runtime
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME, broadcasts_in_norms


class InstalledRuntime(Target):
    """The CPU provider of the installed ONNX Runtime."""

    def __str__(self) -> str:
        return ONNXRUNTIME

    @property
    def needs_portable_forms(self) -> bool:
        return not broadcasts_in_norms(newest_opset())

    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        newest = newest_opset()
        if assessment.opset > newest:
            return f"this needs opset {assessment.opset}, and {ONNX_RUNTIME.name} loads none above {newest}"
        return runnability.objection_to_expanding(ONNX_RUNTIME, assessment, nodes)

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        refuse_beyond_the_runtime(graph, opset)
        nodes = (node.proto for node in graph.nodes())
        if loss := runnability.loss_by_upgrading(ONNX_RUNTIME, nodes, graph.opset, opset):
            raise ExplorerError(f"The model cannot go to opset {opset}: {loss}; choose another target.")
