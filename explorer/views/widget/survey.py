"""Running many matches in the background, a few at a time, so that the match in view never waits long."""

from explorer.errors import ExplorerError
from explorer.evidence.comparison import Verdict
from explorer.evidence.tolerance import Tolerance
from explorer.review.checking import compare_many, on_own_terms
from explorer.review.harms import harm_of
from explorer.review.index.match import Match, in_order
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer

_BATCH = 4


class Survey:
    """It covers a proposal's changes, and the rules' matches once the user asks for that."""

    def __init__(self, review: Review) -> None:
        self.review = review
        self.covers_rules = False
        # The inputs and runtimes on which the model does not run.
        self._unmeasurable: set[tuple[str, str]] = set()

    def is_change(self, rule: Proposer | None) -> bool:
        return self.review.proposal is not None and rule in self.review.proposal.kinds

    def covers(self, rule: Proposer | None) -> bool:
        return self.covers_rules or self.is_change(rule)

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

    def verdict(self, match: Match) -> Verdict | None:
        result = self.review.evidence.gravest(match.subject)
        return result.verdict if result else None

    def pending(self) -> list[Match]:
        return [match for match in self._covered() if not self.verdict(match)]

    def agreeing(self) -> list[Match]:
        """The undecided matches that are known to agree, and that rewrite no rejected site."""
        agreeing = (match for match in self._ready() if self.verdict(match) is Verdict.AGREES)
        return [match for match in agreeing if not self.review.model.overlaps_rejected(match)]

    @property
    def needs_tolerance(self) -> bool:
        """Whether a change differs, or would without the user's tolerance and inputs."""
        changes = [match for match in self._covered() if self.is_change(match.proposer)]
        basis = self.review.basis
        has_own_terms = basis.tolerance != Tolerance() or bool(basis.inputs.feeds)
        return has_own_terms or self.review.evidence.tally(changes).verdicts[Verdict.DIFFERS] > 0

    def needs_harm(self, match: Match) -> bool:
        """Whether to run a change in the whole model. One that agrees to the usual tolerance is not worth that."""
        result = self.review.evidence.gravest(match.subject) if self.is_change(match.proposer) else None
        if (
            not (result and result.largest_error)
            or match.state is not State.READY
            or self._terms in self._unmeasurable
        ):
            return False
        is_lossy = result.verdict is Verdict.DIFFERS or result.tolerance != Tolerance()
        return is_lossy and harm_of(self.review, match) is None

    def measure_harm(self, match: Match) -> None:
        """If that fails, the card stays away. Asking for the curve tells why."""
        from explorer.review.budgeting import measure_each  # Slow to import.

        terms = self._terms
        try:
            measure_each(self.review, [match])
        except ExplorerError:
            self._unmeasurable.add(terms)

    @property
    def _terms(self) -> tuple[str, str]:
        return self.review.basis.inputs.digest, self.review.runtime.name

    def run_some(self) -> bool:
        """Returns whether there was anything to run."""
        with self.review.lock:
            pending = sorted(self.pending(), key=in_order)
            changes = [match for match in pending if self.is_change(match.proposer)]
            batch = (changes or pending)[:_BATCH]
            if not batch:
                return False
            request = on_own_terms(self.review)
        compare_many(self.review, batch, request)
        return True
