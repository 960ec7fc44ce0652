"""The Overview tab: a map of the model, what was found, what it would buy, and what to try next."""

from typing import NamedTuple

from explorer.errors import count
from explorer.profiling.repeats import Repeat
from explorer.profiling.sections import Section
from explorer.review.profile import Measure, Profile
from explorer.views.diagrams.model_map import Mark, ModelMap, Tile
from explorer.views.diagrams.node_picture import key_of
from explorer.views.widget.action import action
from explorer.views.widget.desk import Desk
from explorer.views.widget.map_marks import FIXED_COLOURS, marks_on
from explorer.views.widget.summary import Summary
from explorer.views.widget.tabs.tab import Tab
from explorer.views.widget.timekeeper import Timekeeper

_COLOURS = 8  # In map.css.
_FIRST_REPEATS = 2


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
    """The map, a table of the rules that found something, the repeats that none covers, and advice."""

    name = "overview"
    title = "Overview"
    measures = tuple(Measure)

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.timekeeper = Timekeeper(desk.review, desk.host.aside)
        self.repeats_shown = _FIRST_REPEATS
        self._measure: Measure | None = None  # If the user has chosen one.
        self.trail: list[Section] = []  # The sections that the user has zoomed into, outermost first.
        self._repeat: Repeat | None = None  # That is coloured in place of the matches.
        self._revision = desk.revision  # Of the model that those two belong to.
        self._colours: dict[str, int] = {}

    # The map

    @property
    def profile(self) -> Profile:
        if self._revision != self.desk.revision:
            self._revision, self.trail, self._repeat = self.desk.revision, [], None
        return self.timekeeper.profile

    @property
    def measure(self) -> Measure:
        return self._measure if self._measure and self._measure != Measure.TIME else self.profile.best_measure

    @property
    def map(self) -> tuple[ModelMap, dict[int, Mark]]:
        profile = self.profile
        marks = marks_on(profile, self.desk, self._repeat)
        shown = self.trail[-1] if self.trail else profile.sections.whole
        return ModelMap(profile.sections, shown, profile.sizes(self.measure), marks), marks

    def colour(self, kind: str) -> str | int:
        """The families take the colours in turn, and keep them."""
        if kind in FIXED_COLOURS:
            return kind
        return self._colours.setdefault(kind, len(self._colours) % _COLOURS)

    def kinds_on(self, shown: ModelMap, marks: dict[int, Mark]) -> list[str]:
        """For the legend. A mark on nodes that take no room is not to be seen."""
        tiles = ((marks[tile.marked], tile.width) for tile in shown.nodes if tile.marked is not None)
        return list(dict.fromkeys(mark.kind for mark, width in tiles if width or mark.is_grave))

    def describe(self, tile: Tile) -> str:
        span, nodes = tile.section.span, self.profile.sections.nodes
        if len(span) == 1:
            return nodes[span.start].proto.op_type
        return f"{count(len(span), 'node')}, from {nodes[span.start].proto.op_type} to {nodes[span[-1]].proto.op_type}"

    @property
    def repeats(self) -> list[Repeat]:
        """None beside a proposal alone, since the rules that might cover them were not asked."""
        return self.profile.repeats() if any(self.review.rules) else []

    def is_shown(self, repeat: Repeat) -> bool:
        return self._repeat is not None and self._repeat.sites is repeat.sites

    @action
    def measure_by(self, measure: Measure) -> None:
        self._measure = measure

    @action
    def zoom(self, revision: int, name: str, start: int, stop: int, depth: int) -> None:
        section = Section(name, range(start, stop), depth)
        shown = self.trail[-1] if self.trail else self.profile.sections.whole
        if revision == self.desk.revision and section.span != shown.span:
            self.trail.append(section)

    @action
    def zoom_out(self, levels: int) -> None:
        del self.trail[levels:]

    @action
    def take_times(self) -> None:
        self.timekeeper.take_times_anew()

    @action
    def measure_gain(self, rule: str | None) -> None:
        if rule is None or rule in self.review.catalog.by_name:
            self.timekeeper.measure(self.review.catalog.by_name.get(rule or ""))

    @action
    def show_repeat(self, key: str, size: int) -> None:
        """The one whose first site ends in this node and has this size. Their order changes when the times come."""
        for repeat in self.profile.repeats():
            if (key_of(repeat.sites[0][0]), len(repeat.sites[0])) == (key, size):
                self._repeat = None if self.is_shown(repeat) else repeat

    @action
    def show_more_repeats(self) -> None:
        self.repeats_shown = len(self.profile.repeats())

    # The table and the advice

    def sorted_out(self) -> tuple[list[Summary], list[Summary]]:
        """The rules for the table, slowest sites first, and those that the target excludes somewhere."""
        summaries = self.desk.summaries().values()
        listed = [each for each in summaries if each.found or len(each.blocked) > len(each.excluded)]
        excluded = [each for each in summaries if each.excluded]
        if (profile := self.profile).has_node_times:
            listed.sort(key=lambda each: -profile.share_in_sites(each.rule))
        listed.sort(key=lambda each: (each.rule.about.opt_in, not each.found))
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
