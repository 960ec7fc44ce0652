"""What the user's runtime can run. A target blocks every match whose result it could not."""

from abc import ABC, abstractmethod

import onnx

from explorer.errors import ExplorerError
from explorer.graph.calls import (
    called_scope,
    calls_in,
    functions_with_subgraphs,
    reached_by,
    refers_to_attributes,
)
from explorer.graph.graph import Graph, Node
from explorer.graph.opsets import older_nodes
from explorer.graph.proto import protos
from explorer.rulebook.checks import Answer, Assessment, Outcome
from explorer.rulebook.proposer import Proposer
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
    opset: int = protos.NEWEST_OPSET  # The newest that it loads.
    ir_version: int | None = None  # Likewise, if it says.

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str(other) == str(self)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def title(self) -> str:
        """As in a sentence."""
        return f"opset {self}" if str(self).isdecimal() else str(self)

    # The model's own nodes

    def obstacle(self, node: Node) -> str:
        """Why it cannot run this node, of the model or of a match, even once the opset is lowered; empty if it can."""
        if node.is_provisional or not self.needs_lowering(node.scope.graph):
            return ""
        if called := called_scope(node):
            # A match cannot bring a subgraph, or pass on an attribute that another caller gives.
            # Such a function is rewritten inside, and inlined with the lowering.
            is_plain = not (refers_to_attributes(node) or any(inner.bodies for inner in called.nodes))
            return "a lowered model has no local functions" if is_plain else ""
        is_above = node.scope.opset > self.opset and protos.schemas(node.op)
        return older_nodes.obstacle(node, self.opset) if is_above else ""

    def dead_end(self, node: Node) -> str:
        """An obstacle at this node for which there is never a way out; empty if none is known."""
        return ""

    def tolerates(self, node: Node) -> bool:
        """Whether a node that is in the way may be exported all the same."""
        return False

    def needs_lowering(self, graph: Graph) -> bool:
        if self.ir_version and graph.skeleton.ir_version > self.ir_version:
            return True
        return graph.opset > self.opset

    def in_the_way(self, node: Node) -> str:
        """The obstacle at a node of the model. None counts inside a function whose calls have to go anyway."""
        function = node.scope.place.function
        counts = function is None or function in node.scope.graph.table(self._functions_kept_in)
        return self.obstacle(node) if counts else ""

    def finds_obstacles_in(self, graph: Graph) -> bool:
        """As it was before any edit. No match brings an obstacle where there was none."""
        return graph.table(self._has_obstacles)

    def _has_obstacles(self, graph: Graph) -> bool:
        return any(map(self.in_the_way, graph.first_nodes))

    def first_obstacle_in(self, graph: Graph) -> Node | None:
        """A node that is in the way now, and is not tolerated."""
        nodes = graph.nodes() if self.finds_obstacles_in(graph) else ()
        return next((node for node in nodes if self.in_the_way(node) and not self.tolerates(node)), None)

    def _functions_kept_in(self, graph: Graph) -> set[protos.FunctionKey]:
        """Those that are reached by calls which are not in the way, now or once the calls around them have gone."""
        calls = [node for node in graph.table(calls_in) if not self.obstacle(node)]
        inlined_last = graph.table(functions_with_subgraphs) if self.needs_lowering(graph) else ()
        return reached_by(calls, *inlined_last)

    # Matches and opsets

    @abstractmethod
    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        """Why it could not run a match's new nodes; empty if it could."""

    @property
    def needs_portable_forms(self) -> bool:
        return True

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        """Raise an ExplorerError if the model cannot have this opset."""
        if graph.opset > self.opset and self.opset < older_nodes.LOWEST_OPSET:
            raise ExplorerError(
                f"The model is at opset {graph.opset}, and none is lowered below {older_nodes.LOWEST_OPSET}; "
                f"choose a higher target, or export the model at opset {self.opset}."
            )
        made = (node.proto for node in graph.nodes() if _is_made_by_a_rule(node.proto))
        if loss := runnability.loss_by_upgrading(ONNX_RUNTIME, made, graph.opset, opset):
            raise ExplorerError(
                f"The model cannot go to opset {opset}: {loss}; take back the rewrites that made those nodes."
            )

    def judge(self, proposer: Proposer, assessment: Assessment) -> None:
        """Add a check to a match that has a chance."""
        if not assessment.failed:
            assessment.results.append(self.check(assessment, is_way_out=proposer.about.way_out))

    def check(self, assessment: Assessment, *, is_way_out: bool = False) -> Answer:
        nodes = [node for node in assessment.new_nodes if not node.is_provisional]
        objection = self._objection(assessment, nodes)
        if objection := objection or self._new_obstacle(assessment, nodes, is_way_out):
            return Answer(ALLOWS, Outcome.FAILED, objection, remedy=self.remedy)
        if self.needs_portable_forms and (objection := portability.objection(assessment, nodes)):
            return Answer(ALLOWS, Outcome.FAILED, objection, remedy=_FOR_A_RECENT_RUNTIME)
        # Evidence comes from this runtime, so no target takes what it could not run any more.
        objection = runnability.objection(ONNX_RUNTIME, assessment, nodes)
        if objection := objection or empty_axes.objection(assessment.site, nodes):
            return Answer(ALLOWS, Outcome.FAILED, objection)
        return _ALLOWED

    def _new_obstacle(self, assessment: Assessment, nodes: list[Node], is_way_out: bool) -> str:
        """A way out may bring nodes that need one in turn, as long as it gets somewhere."""
        site = assessment.site
        for node in nodes:
            if not (obstacle := self.obstacle(node)):
                continue
            if is_way_out:
                is_allowed = node.op != site.root.op or obstacle != self.obstacle(site.root)
            else:
                is_allowed = self.tolerates(node) and any(old.op == node.op for old in site.nodes)
            if not is_allowed:
                return f"{obstacle}, and the target is {self}"
        return ""


def newest_opset(runtime: Runtime = ONNX_RUNTIME) -> int:
    """That it loads. Only a target of a higher number leads beyond it."""
    return kernels_of(runtime).newest_opset


def refuse_beyond_the_runtime(runtime: Runtime, graph: Graph, opset: int) -> None:
    if opset > graph.opset and opset > newest_opset(runtime):
        raise ExplorerError(
            f"The model cannot go to opset {opset}; choose one up to {newest_opset(runtime)}, "
            f"the newest that {runtime.name} loads, or make {opset} the target."
        )


def _is_made_by_a_rule(node: onnx.NodeProto) -> bool:
    return any(entry.key == protos.MADE_BY for entry in node.metadata_props)
