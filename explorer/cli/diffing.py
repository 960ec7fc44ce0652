"""What `diff` found, as one screenful of text and as JSON."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from explorer.changes.change_proposer import ChangeProposer
from explorer.changes.proposal import Proposal
from explorer.cli.harm_report import HarmReport, harm_report
from explorer.cli.terminal import finite, say, showing_progress, site_json
from explorer.errors import brief, count, listed
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.tolerance import Tolerance
from explorer.evidence.tracing.trace import ErrorTrace
from explorer.graph.proto.protos import count_nodes
from explorer.review.checking import Request, compare_many, judge_by, on_own_terms
from explorer.review.evidence import Tally
from explorer.review.first_difference import trace_of
from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.rulebook.catalog import is_beyond_the_target
from explorer.rulebook.checks import State

_KINDS, _CHANGES = 16, 3  # Listed; --json has them all.


@dataclass(frozen=True)
class Diff:
    """A proposal's changes, each with its verdict."""

    review: Review
    proposal: Proposal
    trace: ErrorTrace
    results: dict[Match, Comparison]
    harms: HarmReport

    @classmethod
    def of(cls, review: Review, request: Request, *, as_json: bool) -> Diff:
        """A person is told of the trace before any change is run, since that takes far longer."""
        assert review.proposal
        judge_by(review, request)
        request = on_own_terms(review, request)
        with showing_progress("Looking for the first difference"):
            trace = trace_of(review, request)
        if not as_json:
            say(f"{trace}\n")
        changes = review.in_state(None, State.READY, State.WAITING, State.BLOCKED)
        with showing_progress("Running the original") as progress:
            results = compare_many(
                review, changes, request, lambda done: progress(f"Ran {done:,} of {len(changes):,} changes")
            )
        told = [match for match in changes if as_json or results[match].verdict is Verdict.DIFFERS]
        harms = harm_report(review, [m for m in told if m.state is State.READY], request, of_each=as_json)
        return cls(review, review.proposal, trace, results, harms)

    @property
    def differing(self) -> list[Match]:
        """The most harmful comes first. Where that does not tell, the largest error does."""

        def gravity(match: Match) -> tuple[float, float]:
            largest = self.results[match].largest_error
            unmeasured = -math.inf if largest is None else math.inf
            return self.harms.snr_db.get(match, unmeasured), -math.inf if largest is None else -largest

        return sorted(self._with(Verdict.DIFFERS), key=gravity)

    @property
    def has_a_difference(self) -> bool:
        """Changes may agree one by one, or not be run, while the outputs differ. A tolerance is for changes alone."""
        is_traced = self.trace.first_difference and self.trace.outputs_differ
        is_strict = self.review.basis.tolerance == Tolerance()
        return bool(self.differing or self.proposal.differs_at_its_ends or (is_traced and is_strict))

    def __str__(self) -> str:
        source, proposal = self.review.source, self.proposal
        nodes = f"{count_nodes(source.skeleton):,} → {count_nodes(proposal.skeleton):,} nodes"
        head = f"{source.name} → {proposal.name}: {nodes}"
        if not self.results:
            return "\n".join([f"{head}, no change.", *proposal.notes])
        head += f", {count(len(self.results), 'change')} of {count(len(proposal.kinds), 'kind')}."
        parts = [
            [head],
            self._table(),
            self._listed("Differs", self.differing),
            self._listed("Not run", self._with(Verdict.NOT_RUN)),
            [
                f"In all: {self._tally(list(self.results))}.",
                *self._on_the_target(),
                *self.harms.notes,
                *proposal.notes,
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def to_json(self) -> dict[str, Any]:
        changes = [
            {
                "id": match.id,
                **site_json(match),
                "verdict": result.verdict,
                "largest_error": finite(result.largest_error),
                "snr_db": finite(self.harms.snr_db.get(match)),
                "harm": self.harms.sentence(match),
                "reason": result.reason,
                "counterexample": result.counterexample,
                "notes": result.notes,
            }
            for match, result in self.results.items()
        ]
        first = self.trace.first_difference
        return {
            "changes": changes,
            "notes": [*self.proposal.notes, *self._on_the_target(), *self.harms.notes],
            "first_difference": first
            and {"nodes": first.nodes, "proposed_nodes": first.proposed_nodes, "text": first.text},
            "trace": {"output_error": finite(self.trace.output_error), "text": str(self.trace)},
        }

    def _on_the_target(self) -> list[str]:
        """A change may agree, and yet write what the target cannot run."""
        beyond = [match for match in self.results if is_beyond_the_target(match.assessment)]
        if not (beyond and self.review.target):
            return []
        reasons = dict.fromkeys(match.assessment.results[-1].detail for match in beyond)
        blocked = count(len(beyond), "change")
        return [f"The target blocks {blocked}: {listed(list(reasons), _CHANGES)}."]

    def _with(self, verdict: Verdict) -> list[Match]:
        return [match for match, result in self.results.items() if result.verdict is verdict]

    def _tally(self, matches: list[Match]) -> Tally:
        return self.review.evidence.tally(matches)

    def _table(self) -> list[str]:
        by_kind: dict[object, list[Match]] = defaultdict(list)
        for match in self.results:
            by_kind[match.proposer].append(match)

        def gravity(kind: ChangeProposer) -> tuple[bool, bool]:
            verdicts = self._tally(by_kind[kind]).verdicts
            return not verdicts[Verdict.DIFFERS], not verdicts[Verdict.NOT_RUN]

        def row(kinds: list[ChangeProposer], name: str) -> tuple[str, str, str, str]:
            matches = [match for kind in kinds for match in by_kind[kind]]
            saved = sum(kind.nodes_saved for kind in kinds)
            return f"{len(matches):,}", f"{saved:,}", str(self._tally(matches)), name

        kinds = sorted(self.proposal.kinds, key=gravity)
        rows = [("Changes", "Nodes saved", "Verdicts", "Kind"), *(row([k], k.name) for k in kinds[:_KINDS])]
        if rest := kinds[_KINDS:]:
            rows.append(row(rest, count(len(rest), "other kind")))
        width = max(len(verdicts) for _, _, verdicts, _ in rows)
        return [
            f"{number:>7}  {saved:>11}  {verdicts:<{width}}  {name}" for number, saved, verdicts, name in rows
        ]

    def _listed(self, title: str, matches: list[Match]) -> list[str]:
        lines = []
        for match in matches[:_CHANGES]:
            result = self.results[match]
            details = [
                brief(result.reason, 240),
                result.counterexample,
                self.harms.sentence(match),
                *result.notes,
            ]
            lines += [f"{title}: {match.rule} at {match.place}", *(f"  {line}" for line in details if line)]
        if len(matches) > _CHANGES:
            lines.append(f"And {len(matches) - _CHANGES:,} more; --json lists them.")
        return lines
