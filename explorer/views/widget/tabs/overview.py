"""The Overview tab: what was found, what it would save, and what to try next."""

from typing import NamedTuple

from explorer.views.widget.action import action
from explorer.views.widget.summary import Summary
from explorer.views.widget.tabs.tab import Tab


class Advice(NamedTuple):
    """The figures behind "what to try next"."""

    first: Summary | None  # Where to start.
    ready: int  # That "accept everything" takes.
    waiting: list[Summary]
    lack_shapes: list[Summary]


def _interest(summary: Summary) -> tuple[int, float]:
    """What differs matters most, and a large fusion more than many small removals."""
    return summary.differing, summary.saved / summary.found


class OverviewTab(Tab):
    """A table of the rules that found something, and advice."""

    name = "overview"
    title = "Overview"

    def sorted_out(self) -> tuple[list[Summary], list[Summary]]:
        """The rules for the table, and those that the target excludes somewhere."""
        summaries = self.desk.summaries().values()
        listed = [each for each in summaries if each.found or len(each.blocked) > len(each.excluded)]
        excluded = [each for each in summaries if each.excluded]
        return listed, excluded

    @action
    def run_every_match(self) -> None:
        self.desk.survey.covers_rules = True

    def advice(self) -> Advice:
        summaries, wanted = self.desk.summaries().values(), self.review.wanted()
        to_review = [each for each in summaries if each.undecided and not each.rule.about.opt_in]
        changes = [each for each in to_review if self.desk.survey.is_change(each.rule)]
        return Advice(
            first=max(changes or to_review, key=_interest, default=None),
            ready=sum(len(each.ready) for each in summaries if each.rule in wanted),
            waiting=[each for each in to_review if each.waiting and each.rule in wanted],
            lack_shapes=[each for each in summaries if each.lacks_shapes],
        )
