"""What the user's runtime can run. A target blocks every match whose result it could not."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import onnx

from explorer.errors import ExplorerError, suggest
from explorer.graph.graph import Graph, Node
from explorer.graph.proto import protos
from explorer.matching.patterns.copies import COPYING_OPS
from explorer.rulebook import portability
from explorer.rulebook.checks import Assessment, Outcome, Result

ONNXRUNTIME = "onnxruntime"
ALLOWS = "the target can run the result"
_ALLOWED = Result(ALLOWS, Outcome.PASSED)
_NAMED_OPERATORS = 6
_TYPES_OF_EVERY_KERNEL = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)  # It casts float16 to float.


class Target(ABC):
    """A kind of runtime. `str()` gives it as the user would name it."""

    remedy = "Choose another target."

    @abstractmethod
    def objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        """Why it could not run a match's new nodes; empty if it could."""

    @abstractmethod
    def refuse_opset(self, graph: Graph, opset: int) -> None:
        """Raise an ExplorerError if the model cannot have this opset."""

    def judge(self, assessment: Assessment) -> None:
        """Add a check to a match that has a chance."""
        if assessment.failed:
            return
        nodes = assessment.replacement.nodes if assessment.replacement else []
        real_nodes = [node for node in nodes if not node.is_provisional]
        objection = self.objection(assessment, real_nodes)
        refusal = objection and Result(ALLOWS, Outcome.FAILED, objection, remedy=self.remedy)
        assessment.results.append(refusal or _ALLOWED)


class StandardOnnx(Target):
    """Any runtime for standard ONNX up to one opset."""

    def __init__(self, opset: int) -> None:
        self.opset = opset

    def __str__(self) -> str:
        return str(self.opset)

    def objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        opset = assessment.opset
        if opset > self.opset:
            return f"this needs opset {opset}, and the target is {self.opset}"
        if op := _beyond_the_standard(assessment, nodes):
            return f"{op} is not standard ONNX, and the target is {self.opset}"
        return portability.objection(assessment, nodes)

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

    def _in_the_way(self, graph: Graph) -> str:
        missing, changed = [], []
        for op in sorted({node.op for node in graph.nodes()}):
            now, then = protos.schema(op, graph.opset), protos.schema(op, self.opset)
            if now and not then:
                missing.append(op)
            elif now and then and now.since_version != then.since_version:
                changed.append(op)
        parts = [
            f"{verb} {_listed(ops)}" for verb, ops in (("lacks", missing), ("has an older", changed)) if ops
        ]
        return f", which {' and '.join(parts)}" if parts else ", and an opset is never lowered"


class OwnOpset(Target):
    """What holds where the user names no target. A match that needs a newer opset waits for an upgrade."""

    remedy = f"Choose the target {ONNXRUNTIME}, or ask for this rule with --rule or rules=."

    def __init__(self, allows_other_domains: bool) -> None:
        self._allows_other_domains = allows_other_domains

    def objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        if not self._allows_other_domains and (op := _beyond_the_standard(assessment, nodes)):
            return f"{op} is not standard ONNX, and no target is named"
        return portability.objection(assessment, nodes)

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        """It follows the model to any opset."""


own_opset = cache(OwnOpset)


def _beyond_the_standard(assessment: Assessment, nodes: list[Node]) -> str:
    """An operator of another domain that a match would bring. One that its site has already is no news."""
    for node in nodes:
        if not protos.schema(node.op, assessment.opset) and all(
            old.op != node.op for old in assessment.site.nodes
        ):
            return node.op
    return ""


class OnnxRuntime(Target):
    """The CPU provider of the installed ONNX Runtime. It expands an operator that has no kernel again."""

    def __init__(self) -> None:
        self._lost: WeakKeyDictionary[Graph, dict[int, list[str]]] = WeakKeyDictionary()

    def __str__(self) -> str:
        return ONNXRUNTIME

    def objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        ops = [node.op for node in nodes if node.op != "Constant"]
        without_kernel = [op for op in ops if not _has_kernel(op, assessment.opset)]
        if without_kernel and not _expand_into_fewer(ops, assessment):
            return f"ONNX Runtime has no CPU kernel for {without_kernel[0]}"
        return self._objection_to_opset(assessment.site.root.scope.graph, assessment.opset)

    def refuse_opset(self, graph: Graph, opset: int) -> None:
        if objection := self._objection_to_opset(graph, opset):
            raise ExplorerError(f"The model cannot go to opset {opset}: {objection}; choose another target.")

    def _objection_to_opset(self, graph: Graph, opset: int) -> str:
        if opset > graph.opset and (lost := self._lost_by_upgrading(graph, opset)):
            return f"at opset {opset}, ONNX Runtime has no CPU kernel for the model's {_listed(lost)}"
        return ""

    def _lost_by_upgrading(self, graph: Graph, opset: int) -> list[str]:
        known = self._lost.setdefault(graph, {})
        if opset not in known:
            ops = {
                protos.op_name(node) for node in protos.nodes(graph.skeleton.graph, *graph.skeleton.functions)
            }
            remaining = (op for op in sorted(ops) if protos.schema(op, opset))  # The rest are converted.
            known[opset] = [
                op for op in remaining if _has_kernel(op, graph.opset) and not _has_kernel(op, opset)
            ]
        return known[opset]


def target_of(given: object) -> Target | None:
    """For what a user passes as `target=` or `--target`."""
    if given is None:
        return None
    text = str(given).strip().lower()
    if text == ONNXRUNTIME:
        return OnnxRuntime()
    newest = onnx.defs.onnx_opset_version()  # No upgrade leads there, but a model may be there already.
    if isinstance(given, str | int | np.integer) and text.isdecimal() and 1 <= int(text) <= newest:
        return StandardOnnx(int(text))
    hint = suggest(text, [ONNXRUNTIME], f"give an opset from 1 to {protos.NEWEST_OPSET}, or {ONNXRUNTIME!r}.")
    raise ExplorerError(f"{given!r} is no target; {hint}")


def _expand_into_fewer(ops: list[str], assessment: Assessment) -> bool:
    """Whether the runtime would execute fewer nodes for these new operators than for the site.

    It replaces an operator without a kernel by its definition, and that of HardSwish is only two nodes.
    """
    site, opset = assessment.site, assessment.opset
    executed = []
    for op in ops:
        schema = protos.schema(op, opset)
        definition = schema.function_body.node if schema and not _has_kernel(op, opset) else []
        executed += [node.op_type for node in definition if node.op_type != "Constant"] or [op]
    if len(executed) >= len([node for node in site.nodes if node.op not in COPYING_OPS]):
        return False
    if site.type_of(site.root.outputs[0]).dtype not in _TYPES_OF_EVERY_KERNEL:
        return False
    inner = [value for node in site.nodes if node is not site.root for value in node.outputs]
    assessment.watched_values += inner
    do_all_go = not any(value.is_output or site.other_readers(value) for value in inner)
    return do_all_go and all(_has_kernel(op, opset) for op in executed)


def _has_kernel(op: str, opset: int) -> bool:
    versions = _kernels().get(op, [])
    schema = protos.schema(op, opset)
    if schema is None:  # One of the runtime's own.
        return bool(versions)
    # A kernel that is open at the end serves only the version that it starts at.
    return any(
        first == schema.since_version or first < schema.since_version <= last < 2**30
        for first, last in versions
    )


@cache
def _kernels() -> dict[str, list[tuple[int, int]]]:
    """For each operator, the first and last version of each of its CPU kernels."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It has to be set before the import.
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            op = protos.join_op(kernel.domain, kernel.op_name)
            kernels[op].append(kernel.version_range)
    return kernels


def _listed(ops: list[str]) -> str:
    names = ops[:_NAMED_OPERATORS]
    if len(ops) > _NAMED_OPERATORS:
        names.append(f"{len(ops) - _NAMED_OPERATORS} more")
    return ", ".join(names)
