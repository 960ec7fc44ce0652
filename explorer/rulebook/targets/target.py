"""What the user's runtime can run. A target blocks every match whose result it could not."""

from abc import ABC, abstractmethod

import onnx

from explorer.errors import ExplorerError
from explorer.graph.graph import Graph, Node
from explorer.graph.proto import protos
from explorer.rulebook.checks import Answer, Assessment, Outcome
from explorer.rulebook.targets import empty_axes, portability, runnability
from explorer.runtimes.kernels import kernels_of
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Runtime

ONNXRUNTIME = "onnxruntime"
ALLOWS = "the target can run the result"
_ALLOWED = Answer(ALLOWS, Outcome.PASSED)
_FOR_A_RECENT_RUNTIME = (
    f"If you ship a recent ONNX Runtime, install that and choose the target {ONNXRUNTIME}."
)


class Target(ABC):
    """A kind of runtime. `str()` gives it as the user would name it."""

    remedy = "Choose another target."
    runtime: Runtime = ONNX_RUNTIME  # From which evidence and times come.

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str(other) == str(self)

    def __hash__(self) -> int:
        return hash(str(self))

    def obstacle(self, node: Node) -> str:
        """Why it cannot run this node of the model; empty if it can."""
        return ""

    @abstractmethod
    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        """Why it could not run a match's new nodes; empty if it could."""

    @property
    def needs_portable_forms(self) -> bool:
        return True

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        """Raise an ExplorerError if the model cannot have this opset."""
        made = (node.proto for node in graph.nodes() if _is_made_by_a_rule(node.proto))
        if loss := runnability.loss_by_upgrading(ONNX_RUNTIME, made, graph.opset, opset):
            raise ExplorerError(
                f"The model cannot go to opset {opset}: {loss}; take back the rewrites that made those nodes."
            )

    def judge(self, assessment: Assessment) -> None:
        """Add a check to a match that has a chance."""
        if not assessment.failed:
            assessment.results.append(self.check(assessment))

    def check(self, assessment: Assessment) -> Answer:
        new_nodes = assessment.replacement.nodes if assessment.replacement else []
        nodes = [node for node in new_nodes if not node.is_provisional]
        if objection := self._objection(assessment, nodes):
            return Answer(ALLOWS, Outcome.FAILED, objection, remedy=self.remedy)
        if self.needs_portable_forms and (objection := portability.objection(assessment, nodes)):
            return Answer(ALLOWS, Outcome.FAILED, objection, remedy=_FOR_A_RECENT_RUNTIME)
        # Evidence comes from this runtime, so no target takes what it could not run any more.
        objection = runnability.objection(ONNX_RUNTIME, assessment, nodes)
        if objection := objection or empty_axes.objection(assessment.site, nodes):
            return Answer(ALLOWS, Outcome.FAILED, objection)
        return _ALLOWED


def newest_opset() -> int:
    """That the installed runtime loads. Only a target of a higher number leads beyond it."""
    return kernels_of(ONNX_RUNTIME).newest_opset


def refuse_beyond_the_runtime(graph: Graph, opset: int) -> None:
    if opset > graph.opset and opset > newest_opset():
        raise ExplorerError(
            f"The model cannot go to opset {opset}; choose one up to {newest_opset()}, "
            f"the newest that {ONNX_RUNTIME.name} loads, or make {opset} the target."
        )


def _is_made_by_a_rule(node: onnx.NodeProto) -> bool:
    return any(entry.key == protos.MADE_BY for entry in node.metadata_props)
