"""The list of matches beside the diagrams: filtered, grouped, and with a place in it."""

import re
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple

from explorer.evidence.comparison import Verdict
from explorer.review.index import grouping
from explorer.review.index.match import Match, in_order
from explorer.review.review import Review
from explorer.review.standing import Counts, counts
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.views.labels import distinct_parts, pattern_of_label


class Show(StrEnum):
    """The choices of the filter by state."""

    MATCHES = "matches"
    TO_REVIEW = "to review"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    BLOCKED = "blocked"


STATES: dict[Show, tuple[State, ...]] = {
    Show.MATCHES: (State.READY, State.WAITING, State.ACCEPTED, State.REJECTED),
    Show.TO_REVIEW: (State.READY, State.WAITING),
    Show.ACCEPTED: (State.ACCEPTED,),
    Show.REJECTED: (State.REJECTED,),
    Show.BLOCKED: (State.BLOCKED,),
}
WINDOW = 8  # Rows of the open rule that are listed at a time.
_MOST_NAMES = 300  # That are compared to find what tells them apart.


@dataclass(frozen=True)
class Filter:
    """What the user has set above the list."""

    text: str = ""
    show: Show = Show.MATCHES
    is_grouped: bool = False
    blocked_of: str = ""  # A rule whose blocked sites the user has opened, in place of its matches.

    choices = tuple(Show)

    def cleared(self, show: Show = Show.MATCHES) -> "Filter":
        """With the same grouping."""
        return replace(self, text="", show=show, blocked_of="")

    @property
    def hides_some(self) -> bool:
        return bool(self.text) or self.show is not Show.MATCHES


class Row(NamedTuple):
    match: Match
    status: State
    group: list[Match]  # All that a decision on this row decides.
    oddity: str


def _merged(ordered: list[Match], others: list[Match]) -> list[Match]:
    """In graph order. Inserting a few among thousands is much quicker than sorting them all."""
    if 20 * len(others) > len(ordered):
        return sorted([*ordered, *others], key=in_order)
    matches = list(ordered)
    for match in others:
        insort(matches, match, key=in_order)
    return matches


@lru_cache(maxsize=4)
def _by_family(rules: tuple[Proposer, ...]) -> list[Proposer]:
    families = list(dict.fromkeys(rule.about.family for rule in rules))
    return sorted(rules, key=lambda rule: families.index(rule.about.family))


class Listing:
    """Holds for one revision of the review and one setting of the filters, until more evidence is in."""

    def __init__(self, review: Review, filter: Filter) -> None:
        self.review = review
        self.revision = review.history.revision
        self.filter = filter
        self.text = filter.text.casefold()
        self._kinds: list[Proposer] = list(review.proposal.kinds) if review.proposal else []
        self._accepted: dict[str, list[Match]] = defaultdict(list)
        for decision in review.model.decisions:
            if decision.edit and decision.match:
                self._accepted[decision.match.proposer.name].append(decision.match)
        self._blocked: dict[Proposer, list[Match]] = {}
        self._rows: dict[Proposer, list[Match]] = {}
        self._traits: dict[Proposer, Counter[str]] = {}

    @cached_property
    def rules(self) -> list[Proposer]:
        """A proposal's kinds of change, those that differ first. Then the rules, family by family."""
        rules = _by_family(tuple(filterfalse(self._kinds.__contains__, self.review.catalog)))
        return [*sorted(self._kinds, key=self._gravity_of_kind), *rules]

    @cached_property
    def counts(self) -> Counts:
        return counts(self.review)

    def _gravity(self, match: Match) -> bool:
        """Sorts what differs first."""
        result = self.review.evidence.gravest(match.subject)
        return result is None or result.verdict is not Verdict.DIFFERS

    def _gravity_of_kind(self, kind: Proposer) -> bool:
        matches = (match for status in STATES[Show.MATCHES] for match in self.shelf(kind, status))
        return all(map(self._gravity, matches))

    def states(self, rule: Proposer | None) -> tuple[State, ...]:
        """Those that are shown."""
        return STATES[Show.BLOCKED if rule and rule.name == self.filter.blocked_of else self.filter.show]

    def shelf(self, rule: Proposer, status: State) -> list[Match]:
        """Whatever the filters say."""
        if status == State.ACCEPTED:
            return self._accepted[rule.name]
        matches = self.review.index.by_state(status, rule)
        if status != State.BLOCKED:
            return matches
        if rule not in self._blocked:
            self._blocked[rule] = [match for match in matches if not match.is_other_case]
        return self._blocked[rule]

    @cached_property
    def rules_with_matches(self) -> list[Proposer]:
        """In any state. Most rules have none, and should cost a step nothing."""
        accepted = (self.review.catalog.by_name.get(name) for name, some in self._accepted.items() if some)
        return list(filter({*self.review.index.with_matches(self.rules), *accepted}.__contains__, self.rules))

    @cached_property
    def _accepted_ids(self) -> set[int]:
        return {id(match) for matches in self._accepted.values() for match in matches}

    def status(self, match: Match) -> State:
        if id(match) in self._accepted_ids:
            return State.ACCEPTED
        rejected = self.review.model.rejected
        return State.REJECTED if rejected and match.id in rejected else match.state

    def filtered(self, rule: Proposer, status: State) -> list[Match]:
        shelf = self.shelf(rule, status)
        if not self.text:
            return shelf
        about_the_rule = f"{rule.name} {rule.about.title} {rule.about.family}".casefold()
        # A row's label has spaces around its slashes, and is one word.
        words = [word for word in re.findall(r"\S+(?: /(?: \S+)?)*", self.text) if word not in about_the_rule]
        if not words:
            return shelf
        searches = [pattern_of_label(word).search for word in words]

        def fits(match: Match) -> bool:
            names = [name.casefold() for name in (*match.node_names, match.place)]
            return all(any(map(search, names)) for search in searches)

        return list(filter(fits, shelf))

    def shows(self, rule: Proposer, match: Match) -> bool:
        return any(match in self.filtered(rule, status) for status in self.states(rule))

    def has_rows(self, rule: Proposer) -> bool:
        return any(self.filtered(rule, status) for status in self.states(rule))

    def matches(self, rule: Proposer) -> list[Match]:
        """One for each row."""
        if rule not in self._rows:
            shelves = {status: self.filtered(rule, status) for status in self.states(rule)}
            if self.filter.is_grouped:
                for status, shelf in shelves.items():
                    shelves[status] = [group[0] for group in grouping.grouped(shelf)]
            ready = shelves.pop(State.READY, [])
            self._rows[rule] = _merged(ready, [match for shelf in shelves.values() for match in shelf])
            if rule in self._kinds:
                self._rows[rule].sort(key=self._gravity)
        return self._rows[rule]

    def _count_by_traits(self, rule: Proposer) -> Counter[str]:
        """Of the rule's matches, decided or not."""
        if rule not in self._traits:
            counts = self._traits[rule] = Counter(map(grouping.traits, self._accepted[rule.name]))
            for status in (State.READY, State.WAITING, State.REJECTED):
                counts.update(self.review.index.ordered(status, rule).count_by_traits())
        return self._traits[rule]

    def oddity(self, rule: Proposer, match: Match) -> str:
        """How this match differs from the others, if it stands out from them."""
        counts = self._count_by_traits(rule)
        alike = counts[grouping.traits(match)]
        if alike not in (1, 2):
            return ""
        most, usual = max((number, traits) for traits, number in counts.items())
        return grouping.oddities(match, usual) if 3 * alike <= most else ""

    def row(self, rule: Proposer, match: Match) -> Row:
        status, group = self.status(match), [match]
        if self.filter.is_grouped:
            traits = grouping.traits(match)
            group = [other for other in self.filtered(rule, status) if grouping.traits(other) == traits]
        return Row(match, status, group or [match], self.oddity(rule, match))

    def index(self, rule: Proposer, match: Match | None) -> int:
        """Where a match is, or else the row after the place where it was."""
        matches = self.matches(rule)
        if match is None or not matches:
            return 0
        if rule in self._kinds:
            return matches.index(match) if match in matches else 0
        start: int = bisect_left(matches, in_order(match), key=in_order)
        for i in range(start, min(start + 3, len(matches))):  # A site can be decided more than once.
            if matches[i].id == match.id:
                return i
        if match.site.root.scope.graph is not self.review.graph:  # An upgrade moves every node.
            start = next((i for i, other in enumerate(matches) if other.id == match.id), start)
        return min(start, len(matches) - 1)

    def labels(self, rule: Proposer, window: range) -> list[str]:
        matches = self.matches(rule)
        start = max(0, window.stop - _MOST_NAMES)
        names = tuple(map(attrgetter("place"), matches[start : start + _MOST_NAMES]))
        return distinct_parts(names)[window.start - start : window.stop - start]

    def window(self, rule: Proposer, index: int) -> range:
        size = len(self.matches(rule))
        start = max(0, min(index - index % WINDOW, size - WINDOW))
        return range(start, min(start + WINDOW, size))
