"""What the explorer shows: where the user is, and the HTML of each region."""

from dataclasses import dataclass
from typing import Any

from explorer.errors import ExplorerError
from explorer.evidence.comparison import Comparison, Verdict
from explorer.graph import protos
from explorer.graph.provisional import exported_node_count
from explorer.review import grouping
from explorer.review.autosave import Autosave
from explorer.review.match import Finding, Match
from explorer.review.review import Effects, Review
from explorer.review.standing import Standing, standing
from explorer.review.why import NearMiss, NearMisses
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.views import netron, pictures
from explorer.views.diagram import Diagram, side_by_side
from explorer.views.html import render
from explorer.views.listing import FILTERS, Listing, Row

TABS = {"review": "Review", "why": "Why not", "history": "History", "model": "Model"}
REGIONS = ("header", "tools", "side", "intro", "stage", "evidence", "foot", "dialog", "banner")


@dataclass(frozen=True)
class Dialog:
    macro: str
    about: Any = None


class Screen:
    def __init__(self, review: Review) -> None:
        self.review = review
        self.autosave = Autosave(review)
        self.original_size = sum(
            1 for _ in protos.nodes(review.source.skeleton.graph, *review.source.skeleton.functions)
        )
        self.tab = "review"
        self.dialog: Dialog | None = None
        self.error = self.notice = ""
        # Review
        self.text, self.show, self.is_grouped = "", "matches", False
        self.rule: Proposer | None = None
        self.match: Match | None = None
        # Why not
        self.why_rule, self.why_at, self.why_index = next((rule.name for rule in review.catalog), ""), "", 0
        # History
        self.page = 0
        # Model
        self.which, self.focus = "current", ""
        self._listing: tuple[object, Listing] | None = None
        self._answers: tuple[object, NearMisses] | None = None
        self.seek_undecided()

    @property
    def revision(self) -> int:
        return self.review.history.revision

    @property
    def listing(self) -> Listing:
        key = (self.revision, self.text, self.show, self.is_grouped)
        if not self._listing or self._listing[0] != key:
            self._listing = key, Listing(self.review, *key[1:])
        return self._listing[1]

    # The place in the list

    @property
    def index(self) -> int:
        return self.listing.index(self.rule, self.match) if self.rule else 0

    @property
    def row(self) -> Row | None:
        return self.listing.row(self.rule, self.match) if self.rule and self.match else None

    def settle(self) -> None:
        """Move to the nearest row that exists, whatever has happened to the session or the filters."""
        rules = self._rules_from_here()
        rule = next((rule for rule in rules if self.listing.has_rows(rule)), None)
        index = (
            self.listing.index(rule, self.match)
            if rule and self.match and rule.name == self.match.rule
            else 0
        )
        self.go(rule, index)
        if self.dialog and self.dialog.macro in ("rule", "site", "draft") and not self.finding:
            self.dialog = None

    def go(self, rule: Proposer | None, index: int) -> None:
        matches = self.listing.matches(rule) if rule else []
        self.rule, self.match = rule, matches[min(index, len(matches) - 1)] if matches else None

    def neighbour(self, step: int) -> tuple[Proposer | None, int]:
        """The next or previous row, running on into the next rule."""
        if self.rule and 0 <= self.index + step < len(self.listing.matches(self.rule)):
            return self.rule, self.index + step
        here, *others = self._rules_from_here() or [None]  # type: ignore[list-item]
        rule = next((r for r in others[::step] if self.listing.has_rows(r)), here)
        return rule, 0 if step > 0 else -1

    def seek_undecided(self) -> None:
        self.settle()
        for status in (State.READY, State.WAITING):
            for rule in self._rules_from_here():
                if self.listing.shelf(rule, status) and (rule is self.rule or not rule.about.opt_in):
                    matches, start = self.listing.matches(rule), self.index if rule is self.rule else 0
                    for i in (*range(start, len(matches)), *range(start)) if start else range(len(matches)):
                        if self.listing.status(
                            matches[i]
                        ) == status and not self.review.model.overlaps_rejected(matches[i]):
                            return self.go(rule, i)
        return None

    def _rules_from_here(self) -> list[Proposer]:
        rules = list(self.review.catalog)
        start = next((i for i, rule in enumerate(rules) if self.rule and rule.name == self.rule.name), 0)
        return rules[start:] + rules[:start]

    # What the templates ask

    def families(self) -> dict[str, list[Proposer]]:
        found: dict[str, list[Proposer]] = {}
        for rule in self.review.catalog:
            found.setdefault(rule.about.family, []).append(rule)
        return found

    def effects(self, row: Row) -> Effects:
        enables, retires = (
            self.review.effects(row.match) if row.status in (State.READY, State.WAITING) else ([], [])
        )
        return Effects(enables, [other for other in retires if other.id not in self.review.model.rejected])

    def oddity(self, row: Row) -> str:
        usual = self.listing.usual(self.rule, row.match) if self.rule else None
        return grouping.oddities(row.match, usual) if usual else ""

    def result(self, match: Match) -> Comparison | None:
        return self.review.evidence.gravest(match.subject)

    def differs(self, match: Match) -> bool:
        found = self.result(match)
        return found is not None and found.verdict is Verdict.DIFFERS

    @property
    def standing(self) -> Standing:
        return standing(self.review)

    def warnings(self) -> list[str]:
        now = self.standing
        notes = [f"{match.rule} at {match.place} is accepted, but it differs." for match, _ in now.differing]
        return [*notes[:3], *now.caveats]

    @property
    def answers(self) -> NearMisses:
        key = (self.revision, self.why_rule, self.why_at)
        if not self._answers or self._answers[0] != key:
            try:
                found = self.review.why_not(
                    (self.why_rule and f"rule:{self.why_rule}") or None, self.why_at or None
                )
            except ExplorerError as error:
                found = NearMisses([], str(error))
            ordered = [miss for group in self._sorted_groups(found) for miss in group]
            self._answers, self.why_index = (key, NearMisses(ordered, found.summary)), 0
        return self._answers[1]

    def _sorted_groups(self, found: NearMisses) -> list[list[NearMiss]]:
        if self.why_at:
            return [g for g in found.groups() if len(g[0].node_names) > 1 or g[0].match] or found.groups()[:1]
        return sorted(
            found.groups(), key=lambda group: (group[0].match is not None, len(group[0].differences))
        )

    @property
    def miss(self) -> NearMiss | None:
        return self.answers[self.why_index] if self.answers else None

    @property
    def finding(self) -> Finding | None:
        return self.miss if self.tab == "why" else self.match

    def diagrams(self) -> list[Diagram]:
        if self.tab == "why":
            return pictures.of_near_miss(self.miss) if self.miss else []
        return pictures.of_match(self.match) if self.match else []

    @property
    def size(self) -> int:
        return exported_node_count(self.review.graph)

    @property
    def fits_netron(self) -> bool:
        return (self.size if self.which == "current" else self.original_size) <= netron.MAX_NODES

    def html(self, *regions: str) -> dict[str, str]:
        return {region: render("screen.html", region, self) for region in regions}

    def stage_ahead(self) -> str:
        """The diagrams of the next match, which the browser shows at once when the user steps on."""
        rule, index = self.neighbour(1)
        upcoming = self.listing.matches(rule)[index : index + 1] if rule and self.tab == "review" else []
        return "".join(render("controls.html", "panes", pictures.of_match(match)) for match in upcoming)

    def still(self) -> str:
        """The diagrams on screen as one picture, which a saved notebook can show without a kernel."""
        found, name = self.finding, self.review.source.name
        return side_by_side(
            self.diagrams(),
            f"{found.proposer.about.title} at {found.place}" if found else f"{name}: no matches",
        )

    tabs, filters = TABS, FILTERS
