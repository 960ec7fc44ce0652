"""What the user's runtime can run. A target blocks every match whose result it could not."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np
import onnx

from explorer.errors import ExplorerError, listed, suggest
from explorer.graph.graph import Graph, Node
from explorer.graph.proto import protos
from explorer.rulebook import empty_axes, portability, runnability
from explorer.rulebook.checks import Answer, Assessment, Outcome
from explorer.runtimes.kernels import kernels_of
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME, broadcasts_in_norms

ONNXRUNTIME = "onnxruntime"
ALLOWS = "the target can run the result"
_ALLOWED = Answer(ALLOWS, Outcome.PASSED)
_FOR_A_RECENT_RUNTIME = (
    f"If you ship a recent ONNX Runtime, install that and choose the target {ONNXRUNTIME}."
)


class Target(ABC):
    """A kind of runtime. `str()` gives it as the user would name it."""

    remedy = "Choose another target."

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
        _refuse_beyond_the_runtime(graph, opset)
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
        _refuse_beyond_the_runtime(graph, opset)
        nodes = (node.proto for node in graph.nodes())
        if loss := runnability.loss_by_upgrading(ONNX_RUNTIME, nodes, graph.opset, opset):
            raise ExplorerError(f"The model cannot go to opset {opset}: {loss}; choose another target.")


def newest_opset() -> int:
    """That the installed runtime loads. Only a target of a higher number leads beyond it."""
    return kernels_of(ONNX_RUNTIME).newest_opset


def _refuse_beyond_the_runtime(graph: Graph, opset: int) -> None:
    if opset > graph.opset and opset > newest_opset():
        raise ExplorerError(
            f"The model cannot go to opset {opset}; choose one up to {newest_opset()}, "
            f"the newest that {ONNX_RUNTIME.name} loads, or make {opset} the target."
        )


def _is_made_by_a_rule(node: onnx.NodeProto) -> bool:
    return any(entry.key == protos.MADE_BY for entry in node.metadata_props)


def target_of(given: object) -> Target | None:
    """For what a user passes as `target=` or `--target`."""
    if given is None:
        return None
    text = str(given).strip().lower()
    if text == ONNXRUNTIME:
        return InstalledRuntime()
    if (
        isinstance(given, str | int | np.integer)
        and text.isdecimal()
        and 1 <= int(text) <= protos.NEWEST_OPSET
    ):
        return StandardOnnx(int(text))
    hint = suggest(text, [ONNXRUNTIME], f"give an opset from 1 to {protos.NEWEST_OPSET}, or {ONNXRUNTIME!r}.")
    raise ExplorerError(f"{given!r} is no target; {hint}")
