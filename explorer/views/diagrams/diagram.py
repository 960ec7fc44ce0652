"""Boxes and arrows as SVG. Text from a model stays text."""

import html
import math
import re
from base64 import b64encode
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from explorer.views.diagrams.layout import Direction, Extent, Link, Position, Route, lay_out, text_width


class Look(StrEnum):
    """What a box stands for. The values are class names in the SVG."""

    REMOVED = "removed"
    ADDED = "added"
    KEPT = "kept"  # Matched, but something else uses it.
    PLAIN = "plain"
    MARKED = "marked"  # At fault in a near miss.
    NEIGHBOUR = "neighbour"


# Sign, outline and fill. The sign and the line style tell the looks apart without colour.
_LOOKS = {
    Look.REMOVED: ("− ", "#d1434f", "#fdebec"),
    Look.ADDED: ("+ ", "#23914a", "#e5f6ea"),
    Look.KEPT: ("= ", "#4f79d1", "#edf2fd"),
    Look.PLAIN: ("", "#4f79d1", "#edf2fd"),
    Look.MARKED: ("", "#d98e04", "#fff3d9"),
    Look.NEIGHBOUR: ("", "#a9b0ba", "#f6f7f9"),
}
_TEXT, _DIM, _ARROW = "#1f2430", "#667080", "#868d99"
_TITLE_SIZE, _LINE_SIZE = 12.5, 11  # The panes never open a diagram at less than its own size.
_LINE_HEIGHT = 13
_PADDING = 6  # Beside a box's widest line.
_MARGIN = 5  # Around the diagram.
_MOST_LINES = 5

Arrow = tuple[int, int, str]  # The numbers of two boxes, and a label.


@dataclass
class Box:
    """A node, a value or a fold, as it is drawn."""

    title: str
    look: Look
    lines: list[str] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    details: list[tuple[str, str]] = field(default_factory=list)
    stressed: list[str] = field(default_factory=list)  # The first lines. They differ before and after.
    note: str = ""  # A dim last line.
    key: str = ""  # Names what the box stands for, the same in every drawing.
    holds_sizes: bool = False  # Whether its result is a shape, or a piece of one.
    folded: int = 0  # How many nodes it stands for, if it is a fold.
    is_new: bool = False  # Whether the user has brought it into view, by opening a fold or by picking it.

    def stress(self, line: str, instead_of: str = "") -> None:
        self.lines = [other for other in self.lines if other != instead_of]
        self.lines.insert(len(self.stressed), line)
        self.stressed.append(line)

    @property
    def urgency(self) -> int:
        """A diagram that is too large for its pane opens on the boxes that have the most."""
        if self.is_new:
            return 3
        if self.marks or self.stressed:
            return 2
        return 1 if self.look in (Look.REMOVED, Look.ADDED) else 0

    def face(self, abridged: bool) -> "_Face":
        """Abridged, it has no note, and no settings unless it goes, comes or is marked."""
        urgency = self.urgency
        lines = () if abridged and not (urgency or self.folded) else tuple(self.lines)
        texts = self.title, lines, tuple(self.stressed), "" if abridged else self.note
        return _Face(*texts, tuple(self.marks), self.look, self.folded > 0, self.holds_sizes, urgency)


class _Face(NamedTuple):
    """What is drawn of a box. Repeated layers have equal faces, and share one drawing."""

    title: str
    lines: tuple[str, ...]
    stressed: tuple[str, ...]
    note: str
    marks: tuple[int, ...]
    look: Look
    is_fold: bool
    holds_sizes: bool
    urgency: int


@dataclass
class Diagram:
    """Boxes and the arrows between them."""

    caption: str
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    has_open_folds: bool = False

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1

    @property
    def svg(self) -> str:
        return self.drawn("down")

    def drawn(self, direction: Direction, *, abridged: bool = False) -> str:
        faces = tuple([box.face(abridged) for box in self.boxes])
        return _svg(faces, tuple(self.arrows), direction, abridged)


@lru_cache(maxsize=64)
def _svg(boxes: tuple[_Face, ...], arrows: tuple[Arrow, ...], direction: Direction, abridged: bool) -> str:
    labels = list(map(_rows, boxes))
    sizes = tuple(map(_size, labels))
    links = tuple(Link(tail, head, _arrow_label_size(text)) for tail, head, text in arrows)
    layout = lay_out(sizes, links, direction, is_tight=abridged)
    parts = [
        _arrow(route, text, is_dotted=boxes[tail].is_fold and boxes[tail].holds_sizes)
        for route, (tail, _, text) in zip(layout.routes, arrows, strict=True)
    ]
    parts += map(_box, count(), boxes, labels, sizes, layout.centres)
    width, height = (length + 2 * _MARGIN for length in layout.size)
    flag = ' data-abridged=""' if abridged else ""
    return (
        f'<svg width="{width}" height="{height}" viewBox="{-_MARGIN} {-_MARGIN} {width} {height}" '
        f'xmlns="http://www.w3.org/2000/svg" data-direction="{direction}"{flag} text-anchor="middle" '
        f'font-family="Arial, Helvetica, sans-serif" font-size="{_LINE_SIZE}">{"".join(parts)}</svg>'
    )


class _Row(NamedTuple):
    """One line of text in a box."""

    text: str
    size: float = _LINE_SIZE
    is_bold: bool = False
    is_dim: bool = False

    @property
    def width(self) -> float:
        return text_width(self.text, self.size, self.is_bold)


def _rows(box: _Face) -> list[_Row]:
    is_dim = box.look == Look.NEIGHBOUR
    title = _LOOKS[box.look][0] + _label(box.title) + "".join(f" ({mark})" for mark in box.marks)
    lines = box.lines
    if len(lines) > _MOST_LINES:
        lines = lines[: max(_MOST_LINES - 1, len(box.stressed))]
    rows = [_Row(title, _TITLE_SIZE, is_bold=True, is_dim=is_dim)]
    rows += [_Row(_label(line), is_bold=line in box.stressed, is_dim=is_dim) for line in lines]
    if len(lines) < len(box.lines):
        rows.append(_Row(f"and {len(box.lines) - len(lines)} more", is_dim=True))
    if box.note:
        rows.append(_Row(_label(box.note), is_dim=True))
    return rows


def _size(rows: list[_Row]) -> Extent:
    widest = max(row.width for row in rows)
    return Extent(math.ceil(widest) + 2 * _PADDING, len(rows) * _LINE_HEIGHT + 9)


def _box(number: int, box: _Face, rows: list[_Row], size: Extent, centre: Position) -> str:
    _, outline, fill = _LOOKS[box.look]
    left, top = centre[0] - size.width / 2, centre[1] - size.height / 2
    style = f'rx="7" fill="{fill}" stroke="{outline}" stroke-width="{2.2 if box.marks else 1.2}"'
    if box.look == Look.NEIGHBOUR:
        style += ' stroke-dasharray="4 3"'
    shifts = (3, 0) if box.is_fold else (0,)  # A fold looks like a pile.
    parts = [
        f'<rect x="{left + shift:.1f}" y="{top + shift:.1f}" width="{size.width}" height="{size.height}" {style}/>'
        for shift in shifts
    ]
    for i, row in enumerate(rows):
        parts.append(_text_at(row, centre[0], top + 15 + i * _LINE_HEIGHT))
    return f'<g class="node {box.look} box-{number}" data-urgency="{box.urgency}">{"".join(parts)}</g>'


@lru_cache(maxsize=1024)
def _text_at(row: _Row, x: float, y: float) -> str:
    # With its length given, a text stays inside its box in whichever font the browser has.
    style = f'textLength="{row.width:.1f}" lengthAdjust="spacingAndGlyphs" font-size="{row.size}"'
    style += f' class="dim" fill="{_DIM}"' if row.is_dim else f' fill="{_TEXT}"'
    if row.is_bold:
        style += ' font-weight="bold"'
    return f'<text x="{x}" y="{y:.1f}" {style}>{html.escape(row.text)}</text>'


def _arrow_label_size(text: str) -> Extent | None:
    return Extent(math.ceil(_Row(_label(text)).width) + 12, _LINE_HEIGHT + 2) if text else None


@lru_cache(maxsize=1024)
def _arrow(route: Route, text: str, *, is_dotted: bool) -> str:
    start, *rest = (f"{x},{y}" for x, y in route.curve)
    dots = ' stroke-dasharray="2 3"' if is_dotted else ""
    parts = [f'<path d="M{start}C{" ".join(rest)}" fill="none" stroke="{_ARROW}"{dots}/>']
    (x, y), (tip_x, tip_y) = route.curve[-1], route.tip
    across, down = (tip_y - y) * 0.42, (x - tip_x) * 0.42
    corners = f"{tip_x},{tip_y} {x + across:.1f},{y + down:.1f} {x - across:.1f},{y - down:.1f}"
    parts.append(f'<polygon points="{corners}" fill="{_ARROW}"/>')
    if route.label:
        parts.append(_text_at(_Row(_label(text), is_dim=True), route.label[0], route.label[1] + 4))
    return f'<g class="edge">{"".join(parts)}</g>'


@lru_cache(maxsize=4096)
def clean(text: str, limit: int) -> str:
    """Short enough to show, and free of what XML forbids. Names differ at the end, so the middle goes."""
    if len(text) > limit:
        text = text[: limit // 3] + "…" + text[limit // 3 - limit + 1 :]
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def _label(text: str) -> str:
    return clean(text, 44) if text.strip() else "(unnamed)"


def side_by_side(diagrams: list[Diagram], heading: str) -> str:
    """One picture that needs no style sheet, for a saved notebook or a document."""
    parts, left, top, height = [], 10, 54 if heading else 28, 0
    for diagram in diagrams:
        svg = diagram.svg
        size = re.match(r'<svg width="(\d+)" height="(\d+)"', svg)
        assert size
        parts.append(
            f'<text x="{left}" y="{top - 8}" font-weight="bold" font-size="12">{_text(diagram.caption)}</text>'
        )
        parts.append(f'<svg x="{left}" y="{top}"{svg.removeprefix("<svg")}')
        left, height = left + max(int(size[1]), 150) + 30, max(height, int(size[2]))
    width, height = max(left, 7 * min(len(heading), 90) + 20), height + top + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Arial"><rect width="100%" height="100%" fill="white"/>'
        f'<text x="10" y="20" font-size="13">{_text(heading)}</text>{"".join(parts)}</svg>'
    )


def data_url(svg: str) -> str:
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()


def _text(text: str) -> str:
    return html.escape(clean(text, 90))
