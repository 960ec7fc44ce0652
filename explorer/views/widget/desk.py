"""What all controllers of the explorer share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Protocol

from explorer.api.session import Session
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.tolerance import Tolerance
from explorer.graph.edit.provisional import exported_node_count
from explorer.graph.proto import protos
from explorer.review.checking import Request, judge_by
from explorer.review.harms import harm_of, note_on_noise
from explorer.review.index.match import Finding, Match
from explorer.review.redeciding import News
from explorer.review.review import Review
from explorer.review.standing import Counts, Standing, standing
from explorer.rulebook.proposer import Proposer
from explorer.views.labels import shortened_kinds
from explorer.views.options import parse_path
from explorer.views.widget.challenges import Challenges
from explorer.views.widget.cursor import Cursor
from explorer.views.widget.stage import Stage
from explorer.views.widget.summary import Savings, Summary
from explorer.views.widget.survey import Survey


class Host(Protocol):
    """What the widget does for the controllers."""

    def transmit(self, message: dict[str, str], data: bytes) -> None: ...
    def progress(self, text: str) -> None: ...
    def in_background(self, work: Callable[[], None]) -> None: ...
    def aside(self, work: Callable[[], None]) -> None: ...
    def show(self, session: Session, notice: str = "") -> None: ...
    def visit(self, session: Session) -> None: ...
    def come_back(self) -> None: ...
    def refresh(self) -> None: ...


@dataclass(frozen=True)
class Dialog:
    """A macro of a template, which is called with the desk and `about`."""

    template: str
    macro: str
    about: object = None


class Desk:
    """The review, where the user is in it, and the messages and the dialog that any controller may put up."""

    def __init__(self, review: Review, host: Host) -> None:
        self.review = review
        self.host = host
        self.cursor = Cursor(review)
        self.survey = Survey(review)
        self.tab = "review" if self.cursor.match else "overview"  # The name of the open one.
        self.finding: Finding | None = self.cursor.match  # The match or near miss that the open tab shows.
        self.dialog: Dialog | None = None
        self.stage = Stage()
        self.error = ""
        self.traceback = ""  # Where the error is a bug of ours.
        self.notice = ""
        self.came_from = ""  # The name of the model whose review waits while this one is visited.
        self.challenges = Challenges(review, host.in_background, host.progress, self._show_answer)
        self._savings = Savings()
        self._summaries: tuple[object, dict[Proposer, Summary]] | None = None

    @cached_property
    def original_size(self) -> int:
        return protos.count_nodes(self.review.source.skeleton)

    @property
    def revision(self) -> int:
        """Changes with every decision. A button that carries an older one was drawn for another state."""
        return self.review.history.revision

    @property
    def size(self) -> int:
        return exported_node_count(self.review.graph)

    @property
    def standing(self) -> Standing:
        return standing(self.review)

    def summaries(self) -> dict[Proposer, Summary]:
        """Of the rules that have found something. They are cached until there is a new listing or verdict."""
        listing = self.cursor.listing
        now = listing, self.review.evidence.verdicts_kept
        if self._summaries is None or self._summaries[0] != now:
            summaries = (Summary(rule, listing, self._savings) for rule in listing.rules_with_matches)
            self._summaries = now, {each.rule: each for each in summaries if each.found or each.blocked}
        return self._summaries[1]

    def unmatched(self) -> tuple[Proposer, ...]:
        """The rules that have found nothing."""
        others = {*self.summaries(), *(self.review.proposal.kinds if self.review.proposal else ())}
        return tuple(filterfalse(others.__contains__, self.cursor.listing.rules))

    def short_name(self, rule: Proposer) -> str:
        kinds = self.review.proposal.kinds if self.review.proposal else []
        return shortened_kinds(tuple(kind.name for kind in kinds)).get(rule.name, rule.name)

    def result(self, match: Match) -> Comparison | None:
        return self.review.evidence.gravest(match.subject)

    def harm(self, match: Match) -> float | None:
        return harm_of(self.review, match)

    @property
    def note_on_noise(self) -> str:
        return note_on_noise(self.review, self.review.basis.inputs)

    def differs(self, match: Match) -> bool:
        return self.survey.verdict(match) is Verdict.DIFFERS

    @property
    def counts(self) -> Counts:
        return self.cursor.listing.counts

    def judge_on(self, inputs: str, tolerance: Tolerance | None = None) -> None:
        """`inputs` is the text of a field. Arrays in memory have no path to put there, so an empty one keeps them."""
        basis = self.review.basis
        given = parse_path(inputs) if inputs.strip() else None if basis.inputs.path else basis.inputs
        judge_by(self.review, Request(given, basis.tolerance if tolerance is None else tolerance))

    def tell(self, news: News, done: str = "") -> None:
        """Say what was done, and what that did to the decisions."""
        self.notice = " ".join(filter(None, [done, *news.notes]))
        self.dialog = Dialog("resuming.html", "lost", news.lost) if news.lost else None

    def _show_answer(self, notice: str) -> None:
        self.notice = notice or self.notice
        self.host.refresh()

    def show_match(self, match: Match) -> None:
        self.tab = "review"
        self.cursor.reveal(match)
