"""What each rule has found, in figures: for the list of matches and for the overview."""

from collections.abc import Hashable
from functools import cached_property

from explorer.evidence.comparison import Verdict
from explorer.review.evidence import Tally
from explorer.review.match import Match
from explorer.rulebook.checks import Outcome, State, asks_for_shapes
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets import ALLOWS
from explorer.views.listing import Listing

_SAMPLE = 200  # Matches of one rule whose edits are planned. The rest are taken to save as much.
_MOST_TALLIED = 2000  # Beyond that, counting verdicts would slow every step.


class Savings:
    """How many nodes each match would save. It is worked out once, since a step must not plan every edit."""

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}

    def of(self, matches: list[Match]) -> int:
        sample = matches[:_SAMPLE]
        return round(sum(map(self._of_one, sample)) * len(matches) / len(sample)) if sample else 0

    def _of_one(self, match: Match) -> int:
        subject = match.subject
        if subject not in self._known:
            if edit := match.preview():
                arriving = sum(not node.is_provisional for node in edit.added)
                leaving = sum(not node.is_provisional for node in edit.removed)
                self._known[subject] = leaving - arriving
            else:  # It waits for an opset, at which it becomes one operator.
                self._known[subject] = len(match.site.nodes) - 1
        return self._known[subject]


class Summary:
    """Of one rule, whatever the filters show."""

    def __init__(self, rule: Proposer, listing: Listing, savings: Savings) -> None:
        self.rule = rule
        self.ready = listing.shelf(rule, State.READY)
        self.waiting = listing.shelf(rule, State.WAITING)
        self.accepted = listing.shelf(rule, State.ACCEPTED)
        self.rejected = listing.shelf(rule, State.REJECTED)
        self.blocked = listing.shelf(rule, State.BLOCKED)
        self.decided = len(self.accepted) + len(self.rejected)
        self.undecided = len(self.ready) + len(self.waiting)
        self.found = self.decided + self.undecided
        self._evidence = listing.review.evidence
        self._savings = savings

    @property
    def saved(self) -> int:
        """Nodes fewer, if all but the rejected matches are accepted."""
        return sum(map(self._savings.of, (self.accepted, self.ready, self.waiting)))

    @property
    def opset(self) -> int:
        """The one that its waiting matches need."""
        return self.waiting[0].assessment.opset

    @cached_property
    def tally(self) -> Tally:
        matches = [*self.accepted, *self.ready, *self.waiting] if self.found <= _MOST_TALLIED else []
        return self._evidence.tally(match.subject for match in matches)

    @property
    def differing(self) -> int:
        return self.tally.verdicts[Verdict.DIFFERS]

    @property
    def all_agree(self) -> bool:
        verdicts, pending = self.tally
        return not pending and set(verdicts) == {Verdict.AGREES}

    @cached_property
    def excluded(self) -> list[str]:
        """The target's objection to each match that it blocks."""
        results = (result for match in self.blocked for result in match.assessment.results)
        return [each.detail for each in results if each.about == ALLOWS and each.outcome is Outcome.FAILED]

    @property
    def lacks_shapes(self) -> bool:
        """Whether input shapes might unblock a match."""
        unknown = next((match for match in self.blocked if not match.assessment.failed), None)
        return unknown is not None and any(map(asks_for_shapes, unknown.checks))
