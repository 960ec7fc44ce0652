"""One self-contained page about a review, to attach to a pull request."""

from collections import Counter
from collections.abc import Callable

import onnx

from explorer.evidence.inputs import Inputs
from explorer.graph import protos
from explorer.graph.snapshot import finished
from explorer.review import alike
from explorer.review.session import Session
from explorer.views.html import render

_GROUPS = 200  # Drawn and run. Every decision is listed all the same.


def report(
    session: Session, inputs: Inputs | None = None, progress: Callable[[str], None] = lambda text: None
) -> str:
    decisions = session.decisions
    groups = [
        (action, group)
        for action in ("accept", "reject")
        for group in alike.grouped(d.match for d in decisions if d.match and d.action == action)
    ]
    sections = []
    for i, (action, group) in enumerate(groups[:_GROUPS], 1):
        progress(f"Running rewrite {i} of {min(len(groups), _GROUPS)}")
        sections.append((action, group, group[0].compare()))
    progress("Running the whole model")
    before, after = _operators(session._source.skeleton), _operators(finished(session._ledger.graph))
    operators = [
        (op, before[op], after[op])
        for op in sorted(before | after, key=lambda op: (before[op] == after[op], op))
    ]
    context = {
        "name": session._source.name,
        "opsets": (protos.opsets(session._source.skeleton).get("", 0), session.opset),
        "decisions": decisions,
        "sections": sections,
        "left_out": len(groups) - len(sections),
        "undecided": len(session.matches()),
        "operators": operators,
        "whole": session.compare(inputs),
    }
    return render("report.html", "page", context)


def _operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(map(protos.op_name, protos.nodes(model.graph, *model.functions)))
