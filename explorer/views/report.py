"""One self-contained page about a review, to attach to a pull request."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import onnx

from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs import Inputs
from explorer.graph import protos
from explorer.review import alike
from explorer.review.evidence import Tally, evidence_of
from explorer.review.findings import Match
from explorer.review.session import Session
from explorer.review.standing import standing
from explorer.views.html import render

_GROUPS = 200  # Drawn. Every decision is listed all the same.
_SITES = 500  # Run for the report. It says how many are left.


class Section(NamedTuple):
    """Sites that are alike, with the one that is drawn: one that differs, if there is any."""

    action: str
    sites: list[Match]
    tally: Tally
    shown: Match
    result: Comparison | None


def report(
    session: Session, inputs: Inputs | None = None, progress: Callable[[str], None] = lambda text: None
) -> str:
    decisions, evidence = session.decisions, evidence_of(session._ledger.graph)
    groups = [
        (action, group)
        for action in ("accept", "reject")
        for group in alike.grouped(d.match for d in decisions if d.match and d.action == action)
    ]
    firsts, others = [group[0] for _, group in groups], [match for _, group in groups for match in group[1:]]
    todo = [m for m in (*firsts, *others) if inputs is not None or not evidence.results(m._subject)][:_SITES]
    for i, match in enumerate(sorted(todo, key=lambda match: match._key), 1):
        progress(f"Running rewrite {i} of {len(todo)}")
        match.compare(inputs)
    if inputs is not None or not standing(session).whole:
        progress("Running the whole model")
        session.compare(inputs)
    sections = []
    for action, group in groups[:_GROUPS]:
        results = {match: evidence.gravest(match._subject) for match in group}
        differing = (
            match for match, result in results.items() if result and result.verdict is Verdict.DIFFERS
        )
        shown = next(differing, group[0])
        sections.append(
            Section(action, group, evidence.tally(m._subject for m in group), shown, results[shown])
        )
    before, after = _operators(session._source.skeleton), _operators(session._skeleton(session._ledger))
    operators = [
        (op, before[op], after[op])
        for op in sorted(before | after, key=lambda op: (before[op] == after[op], op))
    ]
    context = {
        "name": session._source.name,
        "opsets": (protos.opsets(session._source.skeleton).get("", 0), session.opset),
        "decisions": decisions,
        "standing": standing(session),
        "sections": sections,
        "left_out": len(groups) - len(sections),
        "operators": operators,
    }
    return render("report.html", "page", context)


def _operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(map(protos.op_name, protos.nodes(model.graph, *model.functions)))
