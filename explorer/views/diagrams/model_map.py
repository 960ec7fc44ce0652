"""Laying a model out from left to right: two rows of its sections, and below them its nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from explorer.profiling.sections import Section, Sections
from explorer.review.index.match import Match

_NARROWEST = 0.003  # Of the whole width: some four pixels on a laptop.
_NARROWEST_SECTION = 0.006
_LETTERS = 160  # That fit across a notebook's cell.
_FEWEST_LETTERS = 5  # Of a name that is cut off.
_ALONE = 0.025  # A node of this width gets a tile, and a label, of its own.


class Mark(NamedTuple):
    """What colours a node."""

    kind: str  # As the legend says it.
    title: str
    match: Match | None = None  # That a click opens.
    is_grave: bool = False  # Then it shows, however little room the node takes.


class Tile(NamedTuple):
    """A box of the map."""

    section: Section
    width: float  # Of the whole width.
    marked: int | None = None  # The position of the node whose mark it shows.

    @property
    def label(self) -> str:
        """Where `layer.10` or `block B` would be cut off, what tells it from its neighbours."""
        name, room = self.section.name, self.width * _LETTERS
        if len(name) > room and (ending := re.search(r"[ ._](\d+|[A-Z]\d*)$", name)):
            return ending[1] if len(ending[1]) <= room else ""
        return name if min(len(name), _FEWEST_LETTERS) <= room else ""


class ModelMap:
    """Of one section, in which each node is as wide as its size."""

    def __init__(
        self, sections: Sections, shown: Section, sizes: Sequence[float], marks: Mapping[int, Mark]
    ) -> None:
        self._sizes, self._marks = sizes, marks
        self._before = [0.0, *accumulate(sizes)]
        self._total = self._size_of(shown.span)
        self.rows: list[list[Tile]] = []
        self.nodes: list[Tile] = []
        if not self._total:
            return
        row = [shown]
        while len(self.rows) < 2:
            divided = [sections.inside(each) if each.name or each is shown else [] for each in row]
            if not any(divided):
                break
            row = [
                inner
                for outer, inside in zip(row, divided, strict=True)
                for inner in self._with_narrow_ones_joined(inside or [outer._replace(name="")], outer.depth)
            ]
            self.rows.append([Tile(each, self._width(each.span)) for each in row])
        self.nodes = [tile for each in row for tile in self._tiles(each.span)]

    def _size_of(self, span: range) -> float:
        return self._before[span.stop] - self._before[span.start]

    def _width(self, span: range) -> float:
        return self._size_of(span) / self._total

    def _with_narrow_ones_joined(self, sections: Sequence[Section], depth: int) -> list[Section]:
        """A click on such a group opens it, so that even the smallest section can be reached."""
        joined: list[Section] = []
        for section in sections:
            last = joined[-1] if joined else None
            if last and max(self._width(last.span), self._width(section.span)) < _NARROWEST_SECTION:
                joined[-1] = Section("", range(last.span.start, section.span.stop), depth)
            else:
                joined.append(section)
        return joined

    def _tiles(self, span: range) -> Iterator[Tile]:
        """Nodes in a row with the same mark make a tile. One that is too narrow to see takes in what follows."""
        start = span.start
        for key, run in groupby(span, self._what_divides_tiles):
            positions = list(run)
            is_wide = self._width(range(positions[0], positions[-1] + 1)) >= 3 * _NARROWEST
            if is_wide and start < positions[0]:
                yield self._tile(range(start, positions[0]))
                start = positions[0]
            so_far = range(start, positions[-1] + 1)
            if self._width(so_far) >= _NARROWEST or isinstance(key, int):
                yield self._tile(so_far)
                start = so_far.stop
        if start < span.stop:
            yield self._tile(range(start, span.stop))

    def _what_divides_tiles(self, position: int) -> int | Mark | None:
        return position if self._sizes[position] >= _ALONE * self._total else self._marks.get(position)

    def _tile(self, span: range) -> Tile:
        """It shows a grave mark, or else the one that covers most of it."""
        room, first = defaultdict[Mark | None, float](float), dict[Mark | None, int]()
        for position in span:
            mark = self._marks.get(position)
            room[mark] += self._sizes[position]
            first.setdefault(mark, position)
        shown = max(room, key=lambda mark: (bool(mark and mark.is_grave), room[mark], mark is not None))
        return Tile(Section("", span), self._width(span), first[shown] if shown else None)
