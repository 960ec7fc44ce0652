"""Where a review stands: what is decided, and what the evidence says of it."""

from dataclasses import dataclass

from explorer.evidence.comparison import Comparison, Verdict
from explorer.review.evidence import Result, Tally
from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.rulebook.checks import State


@dataclass(frozen=True)
class Standing:
    """The report, the Export dialog and History all show this."""

    accepted: list[Match]
    rejected: int
    ready: int
    waiting: int  # For an opset.
    tally: Tally  # Of the accepted matches.
    differing: list[tuple[Match, Comparison]]  # Among them.
    unchecked: list[Match]  # Among them.
    whole: list[Result]  # Of the model as it is now, those that differ first.
    caveats: list[str]


def standing(review: Review) -> Standing:
    evidence, wanted, accepted = review.evidence, review.wanted(), review.model.accepted
    results = [(match, evidence.gravest(match.subject)) for match in accepted]
    with review.lock:
        ready, waiting = (review.index.among(wanted, state) for state in (State.READY, State.WAITING))
    return Standing(
        accepted=accepted,
        rejected=len(review.model.rejected),
        ready=len(ready),
        waiting=len(waiting),
        tally=evidence.tally(accepted),
        differing=[
            (match, result) for match, result in results if result and result.verdict is Verdict.DIFFERS
        ],
        unchecked=[match for match, result in results if result is None],
        whole=evidence.results(review.model.subject),
        caveats=named_caveats(accepted),
    )


def named_caveats(matches: list[Match]) -> list[str]:
    """Each caveat once, after the rules that have it."""
    rules_by_caveat: dict[str, list[str]] = {}
    for rule in dict.fromkeys(match.proposer for match in matches):
        if rule.about.caveat:
            rules_by_caveat.setdefault(rule.about.caveat, []).append(rule.name)
    return [f"{', '.join(rules)}: {caveat}" for caveat, rules in rules_by_caveat.items()]
