"""One self-contained page about a review, to attach to a pull request."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import onnx

from explorer.evidence.comparison import Comparison, Verdict
from explorer.graph.proto import protos
from explorer.review.checking import Request, compare_match, compare_whole
from explorer.review.decisions.working_model import Action
from explorer.review.evidence import Tally
from explorer.review.first_difference import trace_of
from explorer.review.index import grouping
from explorer.review.index.match import Match, in_order
from explorer.review.review import Review
from explorer.review.standing import standing
from explorer.views.clearance import clearance
from explorer.views.html import render

_GROUPS = 200  # Drawn. Every decision is listed all the same.
_SITES = 500  # Run for the report. It says how many are left.


class ReportedGroup(NamedTuple):
    """Sites that are alike, with the one that is drawn: one that differs, if there is any."""

    action: str
    sites: list[Match]
    tally: Tally
    shown: Match
    result: Comparison | None


def report(review: Review, progress: Callable[[str], None] = lambda text: None) -> str:
    decisions, evidence = review.model.decisions, review.evidence
    groups = [
        (action, group)
        for action in (Action.ACCEPT, Action.REJECT)
        for group in grouping.grouped(d.match for d in decisions if d.match and d.action is action)
    ]
    firsts, others = [group[0] for _, group in groups], [match for _, group in groups for match in group[1:]]
    todo = [m for m in (*firsts, *others) if not evidence.gravest(m.subject)][:_SITES]
    for i, match in enumerate(sorted(todo, key=in_order), 1):
        progress(f"Running rewrite {i} of {len(todo)}")
        compare_match(review, match)
    if review.basis.inputs.label not in (result.inputs for result in standing(review).whole):
        compare_whole(review, Request(review.basis.inputs, progress=progress))
    sections = []
    for action, group in groups[:_GROUPS]:
        results = {match: evidence.gravest(match.subject) for match in group}
        differing = (
            match for match, result in results.items() if result and result.verdict is Verdict.DIFFERS
        )
        shown = next(differing, group[0])
        sections.append(ReportedGroup(action, group, evidence.tally(group), shown, results[shown]))
    before, after = _operators(review.source.skeleton), _operators(review.skeleton())
    operators = [
        (op, before[op], after[op])
        for op in sorted(before | after, key=lambda op: (before[op] == after[op], op))
    ]
    context = {
        "name": review.source.name,
        "opsets": (protos.opsets(review.source.skeleton).get("", 0), review.graph.opset),
        "proposal": review.proposal,
        "trace": trace_of(review) if review.proposal else None,
        "decisions": decisions,
        "clearance": clearance(review),
        "standing": standing(review),
        "sections": sections,
        "left_out": len(groups) - len(sections),
        "operators": operators,
    }
    return render("report.html", "page", context)


def _operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(map(protos.op_name, protos.nodes(model.graph, *model.functions)))
