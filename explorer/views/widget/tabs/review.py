"""The Review tab: stepping through the matches, and deciding them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from explorer.errors import count
from explorer.evidence.comparison import Verdict
from explorer.review import expanding
from explorer.review.decisions.site_vetting import notes_on_what_failed
from explorer.review.decisions.working_model import Action, WorkingModel
from explorer.review.index.match import Match
from explorer.review.keeping.exporting import notes_on_loading
from explorer.review.obstacles import obstacles_of
from explorer.review.review import Effects
from explorer.review.standing import named_caveats
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.views.diagrams import pictures
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk, Dialog
from explorer.views.widget.dialogs.taking_back import take_back_or_ask
from explorer.views.widget.listing import Filter, Row, Show
from explorer.views.widget.summary import Summary
from explorer.views.widget.tabs.tab import Tab

_UNDECIDED = (State.READY, State.WAITING)


class ListedRow(NamedTuple):
    """All that a row of the list shows. A step changes few rows, and the others are not drawn again."""

    rule: str
    id: str
    place: str
    label: str
    status: State
    is_current: bool
    verdict: Verdict | None
    is_odd: bool
    is_spared: bool  # It overlaps a rejected site.
    sites: int


class ReviewTab(Tab):
    """The list of matches, the diagrams of one, and the buttons that decide it."""

    name = "review"
    title = "Review"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.cursor = desk.cursor

    # What the template asks

    def sorted_out(self) -> tuple[list[Summary], list[Summary]]:
        """The rules to list, and those whose matches the filter hides."""
        listing = self.cursor.listing
        listed, hidden = [], []
        for rule, summary in self.desk.summaries().items():
            if listing.has_rows(rule) or (summary.blocked and not listing.filter.hides_some):
                listed.append(summary)
            elif summary.found:
                hidden.append(summary)
        return listed, hidden

    def listed_rows(self, rule: Proposer, window: range) -> Iterator[ListedRow]:
        listing, current = self.cursor.listing, self.cursor.index
        for index, label in zip(window, listing.labels(rule, window), strict=True):
            match = listing.matches(rule)[index]
            row = listing.row(rule, match)
            yield ListedRow(
                rule=match.rule,
                id=match.id,
                place=match.place,
                label=label,
                status=row.status,
                is_current=index == current,
                verdict=self.desk.survey.verdict(match),
                is_odd=bool(row.oddity),
                is_spared=self.is_spared(row),
                sites=len(row.group),
            )

    def is_spared(self, row: Row) -> bool:
        return row.status in _UNDECIDED and self.review.model.overlaps_rejected(row.match)

    def shown_ready(self) -> list[Match]:
        """The open rule's matches that the filter shows and that "accept all" would take."""
        rule, listing, model = self.cursor.rule, self.cursor.listing, self.review.model
        if rule is None or State.READY not in listing.states(rule):
            return []
        ready = listing.filtered(rule, State.READY)
        return [match for match in ready if not model.overlaps_rejected(match)] if model.rejected else ready

    @property
    def shows_all_ready(self) -> bool:
        """Accepting across rules is offered only while no filter hides some of what it would take."""
        return not self.cursor.listing.text and State.READY in self.cursor.listing.states(None)

    @property
    def has_anything_to_accept(self) -> bool:
        listing = self.cursor.listing
        states = _UNDECIDED if self.review.target else (State.READY,)
        rules = filter(self.review.catalog.is_wanted, listing.rules_with_matches)
        return any(listing.shelf(rule, state) for rule in rules for state in states)

    def any_differs(self, matches: list[Match]) -> bool:
        return self.review.evidence.has_differences and any(map(self.desk.differs, matches))

    def effects(self, row: Row) -> Effects:
        if row.status not in _UNDECIDED:
            return Effects([], [])
        enables, retires = self.review.effects(row.match)
        rejected = self.review.model.rejected
        returning = {other.rule for other in enables}  # These match again, on the new nodes.
        return Effects(
            enables, [other for other in retires if other.id not in rejected and other.rule not in returning]
        )

    def fused_results(self, match: Match) -> list[str]:
        return expanding.fused_results(match, self.review.rules)

    def stage_ahead(self) -> str:
        rule, index = self.cursor.neighbour(1)
        matches = self.cursor.listing.matches(rule) if rule else []
        if not matches:
            return ""
        return self.desk.stage.html(pictures.of_match(matches[index]))

    # Moving about

    @action
    def step(self, by: int) -> None:
        self.cursor.step(by)

    @action
    def go(self, rule: str, match: str) -> None:
        proposer = self.review.catalog.by_name.get(rule)
        for index, listed in enumerate(self.cursor.listing.matches(proposer) if proposer else []):
            if listed.id == match:
                self.cursor.go(proposer, index)

    @action
    def show(self, rule: str, match: str) -> None:
        """From another tab, and whatever the filter."""
        proposer = self.review.catalog.by_name.get(rule)
        for each in self.review.index.of(proposer) if proposer else []:
            if each.id == match:
                self.desk.show_match(each)

    @action
    def open_rule(self, rule: str, show: Show | None = None) -> None:
        if proposer := self.review.catalog.by_name.get(rule):
            self.desk.tab = self.name
            blocked_of = rule if show is Show.BLOCKED else ""
            self.cursor.filter = replace(self.cursor.filter, blocked_of=blocked_of)
            if show is Show.MATCHES or not self.cursor.listing.has_rows(proposer):
                self.cursor.filter = replace(self.cursor.filter.cleared(), blocked_of=blocked_of)
            self.cursor.go(proposer, 0)

    @action
    def start(self, rule: str) -> None:
        """At the rule's first match that is still to be decided."""
        if proposer := self.review.catalog.by_name.get(rule):
            self.desk.tab = self.name
            self.clear_filter()
            self.cursor.seek_undecided_in(proposer)

    @action
    def filter(self, text: str, show: Show, grouped: bool = False) -> None:
        self.cursor.filter = Filter(text.strip(), show, grouped)

    @action
    def clear_filter(self) -> None:
        self.cursor.filter = self.cursor.filter.cleared()

    @action
    def about_rule(self, match: str) -> None:
        if row := self._row_in_view(match):
            self.desk.dialog = Dialog("review.html", "about_rule", row.match)

    @action
    def about_evidence(self, match: str) -> None:
        if row := self._row_in_view(match):
            self.desk.dialog = Dialog("review.html", "about_evidence", row.match)

    # Deciding. Each button names what it was drawn for, and does nothing once that is out of view.

    def _row_in_view(self, match: str, *statuses: State) -> Row | None:
        row = self.cursor.row
        if row is None or self.desk.tab != self.name or row.match.id != match:
            return None
        return row if not statuses or row.status in statuses else None

    def _row_to_decide(self, kind: Action, match: str, *statuses: State) -> Row | None:
        """A late click must not pass unnoticed, unless it only repeats a decision."""
        row = self._row_in_view(match, *statuses)
        decided = (
            (each.action, each.match.id) for each in reversed(self.review.model.decisions) if each.match
        )
        if row is None and (kind, match) not in decided:
            self.desk.error = "That click came for a match that was no longer in view, so it decided nothing."
        return row

    @action
    def accept(self, match: str) -> None:
        if row := self._row_to_decide(Action.ACCEPT, match, State.READY):
            is_spared = self.review.model.overlaps_rejected
            self.review.accept(each for each in row.group if len(row.group) == 1 or not is_spared(each))
            self.cursor.seek_undecided()

    @action
    def reject(self, match: str) -> None:
        if row := self._row_to_decide(Action.REJECT, match, *_UNDECIDED):
            self.review.reject(row.group)
            self.cursor.seek_undecided()

    @action
    def take_back(self, match: str) -> None:
        if row := self._row_in_view(match, State.ACCEPTED, State.REJECTED):
            take_back_or_ask(self.desk, row.group)

    @action
    def accept_all(self, revision: int, rule: str = "") -> None:
        if revision != self.desk.revision:
            return
        earlier, listed = self.review.model, len(self.shown_ready())
        accepted = self.review.accept_all(f"rule:{rule}" if rule else None)
        self._announce(accepted)
        if self.review.model is not earlier and not accepted:
            self.desk.notice = ""
        if rule and accepted not in (0, listed):
            self.desk.notice += f" The list had {listed:,}, but accepting one can bring or retire others."
        if self.review.model is not earlier:
            self.desk.notice = f"{self._about_the_opset_since(earlier)} {self.desk.notice}".strip()
        if not rule and not self.review.target and (left := self.desk.counts.waiting):
            self.desk.notice += f" {count(left, 'match waits', 'matches wait')} for a newer opset."
        failed = notes_on_what_failed(self.review.wanted(f"rule:{rule}" if rule else None), self.review.index)
        if failed:
            self.desk.notice = " ".join([self.desk.notice if accepted else "Nothing was accepted.", *failed])
        if not rule and (left := sum(not each.is_kept for each in obstacles_of(self.review))):
            self.desk.notice += f" {count(left, 'node is', 'nodes are')} still in the way: see the Overview."

    @action
    def accept_shown(self, revision: int, rule: str, text: str) -> None:
        shown = self.desk.revision, self.cursor.rule and self.cursor.rule.name, self.cursor.filter.text
        if (revision, rule, text) == shown:
            self._announce(self.review.accept_these(self.shown_ready()))

    @action
    def accept_agreeing(self, revision: int) -> None:
        if revision == self.desk.revision:
            self._announce(self.review.accept_these(self.desk.survey.agreeing()))

    def _announce(self, accepted: int) -> None:
        if accepted:
            sentences = [f"Accepted {count(accepted, 'match', 'matches')}."]
        else:
            sentences = ["Nothing was accepted: the rest overlap a rejected match, or are blocked."]
        for match, _ in self.desk.standing.differing[:3]:
            sentences.append(f"{match.rule} at {match.place} is accepted, but it differs.")
        if accepted:
            sentences += named_caveats(self.review.model.accepted[-accepted:], self.review.basis)
        self.desk.notice = " ".join(sentences)
        self.cursor.seek_undecided()

    @action
    def upgrade(self, opset: int) -> None:
        earlier, self.desk.dialog = self.review.model, None
        if opset >= self.review.graph.opset and self.review.upgrade(opset):
            self.desk.notice = self._about_the_opset_since(earlier)
            self.desk.error = " ".join(notes_on_loading(self.review))

    @action
    def lower(self) -> None:
        earlier, self.desk.dialog = self.review.model, None
        if self.review.lower():
            self.desk.notice = self._about_the_opset_since(earlier)
            self.desk.error = " ".join(notes_on_loading(self.review))

    def _about_the_opset_since(self, earlier: WorkingModel) -> str:
        graph = self.review.graph
        if graph.opset < earlier.graph.opset or graph.skeleton.ir_version < earlier.graph.skeleton.ir_version:
            return f"Lowered the model to opset {graph.opset} and IR version {graph.skeleton.ir_version}."
        sentence = f"Raised the opset to {self.review.graph.opset}."
        added = self.review.model.nodes_from_upgrades - earlier.nodes_from_upgrades
        return f"{sentence} That added {count(added, 'node')}, mostly Constants." if added > 0 else sentence
