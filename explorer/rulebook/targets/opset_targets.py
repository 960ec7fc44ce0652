"""Targets that stand for any runtime of standard ONNX."""

from functools import cache

from explorer.errors import ExplorerError
from explorer.graph.calls import called_scope
from explorer.graph.graph import Graph, Node
from explorer.graph.proto import protos, unofficial
from explorer.rulebook.checks import Assessment
from explorer.rulebook.targets.target import ONNXRUNTIME, Target, refuse_beyond_the_runtime


class StandardOnnx(Target):
    """Any runtime for standard ONNX up to one opset."""

    def __init__(self, opset: int) -> None:
        self.opset = opset

    def __str__(self) -> str:
        return str(self.opset)

    def obstacle(self, node: Node) -> str:
        if protos.schemas(node.op) or called_scope(node):
            return super().obstacle(node)
        return f"{node.op} is not standard ONNX"

    def finds_obstacles_in(self, graph: Graph) -> bool:
        may_have_any = self.needs_lowering(graph) or bool(graph.table(_operators_beyond_the_standard))
        return may_have_any and super().finds_obstacles_in(graph)

    def tolerates(self, node: Node) -> bool:
        """What the source has beside the standard stays, unless a lower opset could give it another meaning."""
        graph = node.scope.graph
        if node.op not in graph.table(_operators_beyond_the_standard) or called_scope(node):
            return False
        op = protos.op_name(node.proto)
        return not protos.is_standard(op) or op in unofficial.OPERATORS or graph.opset <= self.opset

    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        if assessment.opset > max(self.opset, assessment.site.root.scope.opset):
            return f"this needs opset {assessment.opset}, and the target is {self}"
        return ""

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        if opset > max(self.opset, graph.opset):
            raise ExplorerError(
                f"Opset {opset} is above the target {self}; choose a lower opset or a higher target."
            )
        super().refuse_opset(graph, opset)


def _operators_beyond_the_standard(graph: Graph) -> set[str]:
    return {op for op in graph.first_by_op if not protos.schemas(op)}


class OwnOpset(Target):
    """What holds where the user names no target. A match that needs a newer opset waits for an upgrade."""

    remedy = f"Choose the target {ONNXRUNTIME}, or ask for this rule with --rule or rules=."

    def __init__(self, allows_other_domains: bool) -> None:
        self._allows_other_domains = allows_other_domains

    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        if not self._allows_other_domains and (op := _beyond_the_standard(assessment, nodes)):
            return f"{op} is not standard ONNX, and the target is the model's own opset"
        return ""

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        refuse_beyond_the_runtime(self.runtime, graph, opset)
        super().refuse_opset(graph, opset)


own_opset = cache(OwnOpset)


def _beyond_the_standard(assessment: Assessment, nodes: list[Node]) -> str:
    """An operator of another domain that a match would bring. One that its site has already is no news."""
    for node in nodes:
        if not protos.schema(node.op, assessment.opset) and all(
            old.op != node.op for old in assessment.site.nodes
        ):
            return node.op
    return ""
