"""A real runtime as the target."""

from functools import cached_property
from weakref import WeakKeyDictionary

from explorer.errors import ExplorerError
from explorer.graph.calls import called_scope
from explorer.graph.graph import Graph, Node
from explorer.graph.proto import protos
from explorer.graph.storage.weights import Weights
from explorer.rulebook.checks import Answer, Assessment, Outcome
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets import forms, runnability
from explorer.rulebook.targets.lacking import lack, mishap
from explorer.rulebook.targets.target import ALLOWS, Target, refuse_beyond_the_runtime
from explorer.runtimes.kernels import Kernels, kernels_of
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME, broadcasts_in_norms
from explorer.runtimes.remembered import remembered_of
from explorer.runtimes.runtime import Runtime

_WHEN_RUN = "Leave it as it is, or choose another target."
# What was found to fail in one model only: a proposer's form, or an opset.
Culprit = tuple[Proposer, str] | int


class RuntimeTarget(Target):
    """Its word counts: what was seen to fail or to differ there is blocked. The review has sites run."""

    def __init__(self, name: str, runtime: Runtime, python: str = "") -> None:
        self.name = name  # As `target=` takes it.
        self.runtime = runtime
        self.python = python  # Empty for our own interpreter.
        self._culprits: WeakKeyDictionary[Weights, dict[Culprit, str]] = WeakKeyDictionary()

    def __str__(self) -> str:
        return f"{self.name} in {self.python}" if self.python else self.name

    @property
    def title(self) -> str:
        return self.runtime.name

    @cached_property
    def _kernels(self) -> Kernels:
        return kernels_of(self.runtime)

    @property
    def opset(self) -> int:  # type: ignore[override]
        return self._kernels.newest_opset

    @property
    def ir_version(self) -> int:  # type: ignore[override]
        return self._kernels.newest_ir_version

    @property
    def needs_portable_forms(self) -> bool:
        return self.runtime.package != ONNX_RUNTIME.package or not broadcasts_in_norms(self.opset)

    # The model's own nodes

    def obstacle(self, node: Node) -> str:
        return super().obstacle(node) or lack(self.runtime, node) or mishap(self.runtime, node)

    def tolerates(self, node: Node) -> bool:
        """Its users may register a library of their own operators. And what fails alone may run in its place."""
        if not (super().obstacle(node) or lack(self.runtime, node)):
            return True
        is_known = protos.is_standard(node.op) or node.proto.domain.startswith(("ai.onnx", "com.microsoft"))
        return not (is_known or called_scope(node))

    # Matches and opsets

    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        if assessment.opset > max(self.opset, assessment.site.root.scope.opset):
            return f"this needs opset {assessment.opset}, and {self.title} loads none above {self.opset}"
        if self._kernels.are_listed:
            if objection := runnability.objection_to_expanding(self.runtime, assessment, nodes):
                # What is in the way is better expanded, and what is above the opset is judged once it is lowered.
                is_excused = self.in_the_way(assessment.site.root) or assessment.opset > self.opset
                return "" if is_excused else objection
            return ""
        old = {node.op for node in assessment.site.nodes}
        others = (
            node.op
            for node in nodes
            if node.op not in old and not (protos.schemas(node.op) or called_scope(node))
        )
        return next((f"{op} is not standard ONNX, and the target is {self.name}" for op in others), "")

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        refuse_beyond_the_runtime(self.runtime, graph, opset)
        nodes = (node.proto for node in graph.nodes())
        if loss := runnability.loss_by_upgrading(self.runtime, nodes, graph.opset, opset):
            raise ExplorerError(f"The model cannot go to opset {opset}: {loss}; choose another target.")

    # What running has shown

    def judge(self, proposer: Proposer, assessment: Assessment) -> None:
        super().judge(proposer, assessment)
        if not assessment.failed and (complaint := self.complaint(proposer, assessment)):
            makers, results = forms.surroundings(assessment)
            assessment.watched += tuple(makers)
            assessment.watched_values += tuple(results)
            assessment.results[-1] = Answer(ALLOWS, Outcome.FAILED, complaint, remedy=_WHEN_RUN)

    def complaint(self, proposer: Proposer, assessment: Assessment) -> str:
        """What went wrong when a site like this one was run; empty if nothing did, or none was."""
        scope, remembered = assessment.site.root.scope, remembered_of(self.runtime)
        for culprit, complaint in self._culprits.get(scope.graph.weights, {}).items():
            if isinstance(culprit, int):
                if scope.opset < culprit <= assessment.opset:
                    return complaint
            elif culprit[0] is proposer and culprit[1] == forms.form_of(assessment):
                return complaint
        if proposer.name not in remembered.topics_with_complaints:
            return ""
        return remembered.complaint(proposer.name, forms.form_in_place(assessment)) or ""

    def blame(self, graph: Graph, culprit: Culprit, complaint: str) -> bool:
        """Block it in this model, as long as this is the target. Returns whether that is news."""
        culprits = self._culprits.setdefault(graph.weights, {})
        is_news = culprit not in culprits
        culprits[culprit] = complaint
        return is_news


def complaint_in(assessment: Assessment) -> str:
    """Empty unless the match is blocked by what a run has shown."""
    return next((result.detail for result in assessment.results if result.remedy == _WHEN_RUN), "")
