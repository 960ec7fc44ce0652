"""Targets that stand for any runtime of standard ONNX."""

from functools import cache

from explorer.errors import ExplorerError, listed
from explorer.graph.graph import Graph, Node
from explorer.graph.proto import protos
from explorer.rulebook.checks import Assessment
from explorer.rulebook.targets.target import ONNXRUNTIME, Target, refuse_beyond_the_runtime


class StandardOnnx(Target):
    """Any runtime for standard ONNX up to one opset."""

    def __init__(self, opset: int) -> None:
        self.opset = opset

    def __str__(self) -> str:
        return str(self.opset)

    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        opset = assessment.opset
        if opset > self.opset:
            return f"this needs opset {opset}, and the target is {self.opset}"
        if op := _beyond_the_standard(assessment, nodes):
            return f"{op} is not standard ONNX, and the target is {self.opset}"
        return ""

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        if graph.opset > self.opset:
            raise ExplorerError(
                f"The model is at opset {graph.opset}, above the target {self.opset}{self._in_the_way(graph)}; "
                f"choose a target of {graph.opset} or more, or export the model at opset {self.opset}."
            )
        if opset > self.opset:
            raise ExplorerError(
                f"Opset {opset} is above the target {self.opset}; choose a lower opset or a higher target."
            )
        super().refuse_opset(graph, opset)

    def _in_the_way(self, graph: Graph) -> str:
        missing, changed = [], []
        for op in sorted({node.op for node in graph.nodes()}):
            now, then = protos.schema(op, graph.opset), protos.schema(op, self.opset)
            if now and not then:
                missing.append(op)
            elif now and then and now.since_version != then.since_version:
                changed.append(op)
        parts = [
            f"{verb} {listed(ops)}" for verb, ops in (("lacks", missing), ("has an older", changed)) if ops
        ]
        return f", which {' and '.join(parts)}" if parts else ", and an opset is never lowered"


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
        refuse_beyond_the_runtime(graph, opset)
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
