"""Where a review stands: what is decided, and what the evidence says of it."""

from dataclasses import dataclass

from explorer.evidence.comparison import Comparison, Verdict
from explorer.review.evidence import Result, Tally, evidence_of
from explorer.review.findings import Match
from explorer.review.session import Session
from explorer.rulebook.checks import READY, WAITING


@dataclass(frozen=True)
class Standing:
    accepted: list[Match]
    rejected: int
    ready: int
    waiting: int  # For an opset.
    tally: Tally  # Of the accepted matches.
    differing: list[tuple[Match, Comparison]]  # Among them.
    unchecked: list[Match]  # Among them.
    whole: list[Result]  # Of the model as it is now, those that differ first.
    caveats: list[str]


def standing(session: Session) -> Standing:
    ledger, wanted = session._ledger, session._wanted(None)
    evidence = evidence_of(ledger.graph)
    accepted = [d.match for d in ledger.decisions if d.match and d.action == "accept"]
    results = [(match, evidence.gravest(match._subject)) for match in accepted]
    return Standing(
        accepted=accepted,
        rejected=len(ledger.rejected),
        ready=sum(len(session._board.shelf(READY, rule)) for rule in wanted),
        waiting=sum(len(session._board.shelf(WAITING, rule)) for rule in wanted),
        tally=evidence.tally(match._subject for match in accepted),
        differing=[
            (match, result) for match, result in results if result and result.verdict is Verdict.DIFFERS
        ],
        unchecked=[match for match, result in results if result is None],
        whole=evidence.results(session._subject(ledger)),
        caveats=list(dict.fromkeys(match._rule.caveat for match in accepted if match._rule.caveat)),
    )
