"""Running many matches in the background, a few at a time, so that the match in view never waits long."""

from explorer.evidence.comparison import Verdict
from explorer.review.checking import Request, compare_many
from explorer.review.evidence import GivenInputs
from explorer.review.index.match import Match
from explorer.review.index.match_index import in_order
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer

_BATCH = 4


class Survey:
    """It covers a proposal's changes, and the rules' matches once the user asks for that."""

    def __init__(self, review: Review) -> None:
        self.review = review
        self.covers_rules = False
        self.request = Request()  # For the changes.

    def is_change(self, rule: Proposer | None) -> bool:
        return self.review.proposal is not None and rule in self.review.proposal.kinds

    def covers(self, rule: Proposer | None) -> bool:
        return self.covers_rules or self.is_change(rule)

    def request_for(self, match: Match) -> Request:
        return self.request if self.is_change(match.proposer) else Request()

    def _ready(self) -> list[Match]:
        rules = [rule for rule in self.review.catalog if self.covers(rule) and not rule.about.opt_in]
        return [match for rule in rules for match in self.review.index.by_state(State.READY, rule)]

    def _covered(self) -> list[Match]:
        if not (self.covers_rules or self.review.proposal):
            return []
        return [
            *self._ready(),
            *(match for match in self.review.model.accepted if self.covers(match.proposer)),
        ]

    def pending(self) -> list[Match]:
        return [match for match in self._covered() if not self.review.evidence.results(match.subject)]

    def agreeing(self) -> list[Match]:
        """The undecided matches that are known to agree, and that rewrite no rejected site."""
        found = []
        for match in self._ready():
            result = self.review.evidence.gravest(match.subject)
            if result and result.verdict is Verdict.AGREES and not self.review.model.overlaps_rejected(match):
                found.append(match)
        return found

    @property
    def needs_tolerance(self) -> bool:
        """Whether a change differs, or would without the user's tolerance and inputs."""
        changes = [match for match in self._covered() if self.is_change(match.proposer)]
        return self.request != Request() or self.review.evidence.tally(changes).verdicts[Verdict.DIFFERS] > 0

    def run_some(self) -> bool:
        """Returns whether there was anything to run."""
        with self.review.lock:
            pending = sorted(self.pending(), key=in_order)
            changes = [match for match in pending if self.is_change(match.proposer)]
            batch = (changes or pending)[:_BATCH]
            if not batch:
                return False
            request = self.request_for(batch[0])
        compare_many(self.review, batch, request)
        self.drop_if_outdated(batch, request)
        return True

    def judge_by(self, request: Request) -> None:
        """The changes' verdicts go, and are made again. A file of inputs is always taken as new."""
        GivenInputs.read(request.inputs, self.review.graph)  # A bad file is refused before anything goes.
        if request != self.request or request.inputs is not None:
            for inputs in (self.request.inputs, request.inputs):
                self.review.evidence.forget(self.is_change, inputs)
            self.request = request

    def drop_if_outdated(self, matches: list[Match], request: Request) -> None:
        """The user may have set another tolerance or other inputs while these ran."""
        with self.review.lock:
            if request != self.request_for(matches[0]):
                self.review.evidence.forget(self.is_change, request.inputs)
