"""The user's place among the matches, and the filters on them."""

from dataclasses import replace
from itertools import product

from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.views.widget.listing import Filter, Listing, Row


class Cursor:
    """The open rule, the match in view, and the filter through which the user sees the rest."""

    def __init__(self, review: Review) -> None:
        self.review = review
        self.filter = Filter()
        self.rule: Proposer | None = None
        self.match: Match | None = None
        self._listing = Listing(review, self.filter)
        if not self._open_on_a_ready_match():
            self.seek_undecided()

    def _open_on_a_ready_match(self) -> bool:
        """Where `seek_undecided` would go in a new review, without waiting for that rule's other matches."""
        model = self.review.model
        for rule in () if model.accepted or model.rejected or self.review.proposal else self.listing.rules:
            if match := self.review.index.first(State.READY, rule):
                self.rule, self.match = rule, match
                return True
            if self.listing.has_rows(rule):
                break
        return False

    @property
    def listing(self) -> Listing:
        if (self._listing.revision, self._listing.filter) != (self.review.history.revision, self.filter):
            self._listing = Listing(self.review, self.filter)
        return self._listing

    def take_up_evidence(self) -> None:
        """The order of the rows may depend on it."""
        self._listing = Listing(self.review, self.filter)

    @property
    def index(self) -> int:
        return self.listing.index(self.rule, self.match) if self.rule else 0

    @property
    def row(self) -> Row | None:
        return self.listing.row(self.rule, self.match) if self.rule and self.match else None

    def go(self, rule: Proposer | None, index: int) -> None:
        matches = self.listing.matches(rule) if rule else []
        if self.filter.blocked_of and (rule is None or rule.name != self.filter.blocked_of):
            self.filter = replace(self.filter, blocked_of="")
        self.rule = rule
        self.match = matches[min(index, len(matches) - 1)] if matches else None

    def step(self, step: int) -> None:
        self.go(*self.neighbour(step))

    def reveal(self, match: Match) -> None:
        """Go to a match, and drop the filters if they hide it."""
        rule = self.review.catalog.by_name.get(match.rule)
        if rule and not self.listing.shows(rule, match):
            self.filter = replace(
                self.filter.cleared(), blocked_of=rule.name if match.state is State.BLOCKED else ""
            )
        self.rule, self.match = rule, match

    def settle(self) -> None:
        """Move to the nearest row that exists, whatever has happened to the review or the filters."""
        rule = next(filter(self.listing.has_rows, self._rules_from_here()), None)
        if rule and self.match and rule.name == self.match.rule:
            self.go(rule, self.listing.index(rule, self.match))
        else:
            self.go(rule, 0)

    def neighbour(self, step: int) -> tuple[Proposer | None, int]:
        """The next or previous row, running on into the next rule."""
        if self.rule and 0 <= self.index + step < len(self.listing.matches(self.rule)):
            return self.rule, self.index + step
        others = self._rules_from_here()[1:]
        rule = next(filter(self.listing.has_rows, others[::step]), self.rule)
        return rule, 0 if step > 0 else -1

    def seek_undecided(self) -> None:
        """Go on to the rule's next undecided match. After its last, ready ones come before waiting ones."""
        self.settle()
        others = (rule for rule in self._rules_from_here() if not rule.about.opt_in)
        for rules in ([self.rule] if self.rule else [], others):
            for status, rule in product((State.READY, State.WAITING), rules):
                if (index := self._next_index(rule, status)) is not None:
                    self.go(rule, index)
                    return

    def seek_undecided_in(self, rule: Proposer) -> None:
        self.go(rule, 0)
        indices = (self._next_index(rule, status) for status in (State.READY, State.WAITING))
        self.go(rule, next((index for index in indices if index is not None), 0))

    def _next_index(self, rule: Proposer, status: State) -> int | None:
        if not self.listing.shelf(rule, status):
            return None
        matches = self.listing.matches(rule)
        start = self.index if rule is self.rule else 0
        for offset in range(len(matches)):
            index = (start + offset) % len(matches)
            match = matches[index]
            if self.listing.status(match) == status and not self.review.model.overlaps_rejected(match):
                return index
        return None

    def _rules_from_here(self) -> list[Proposer]:
        rules = self.listing.rules
        start = next((i for i, rule in enumerate(rules) if self.rule and rule.name == self.rule.name), 0)
        return rules[start:] + rules[:start]
