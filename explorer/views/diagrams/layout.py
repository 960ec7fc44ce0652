"""Where boxes and arrows go. Graphviz is told sizes and never text, so repeated layers share one layout."""

import json
import unicodedata
from functools import lru_cache
from math import ceil
from threading import Lock
from typing import Literal, NamedTuple

import pygraphviz

Direction = Literal["across", "down"]
Position = tuple[float, float]

_PER_INCH = 72
_RANKDIR = {"across": "LR", "down": "TB"}
_GAPS = {"across": 0.14, "down": 0.2}  # Between the boxes of one rank, in inches.
_TIGHT_GAP = 0.06
_GRAPHVIZ = Lock()  # It keeps global state.

# The widths of Arial's characters, in thousandths of the font size. Most of the others have a digit's.
_DIGIT = 556
_REGULAR = {
    222: "'ijl", 278: " !,./:;I[\\]ft|", 333: "()-r{}", 500: "Jcksvxyz", 584: "+<=>~−×", 611: "FTZ",
    667: "&ABEKPSVXY", 722: "CDHNRUw", 778: "GOQ", 833: "Mm", 944: "W%", 1000: "@…→",
}  # fmt: skip
_BOLD = {
    278: " ',./I\\ijl|", 333: "!()-:;[]ft", 389: "r{}", 500: "z", 584: "+<=>~−×", 611: "?FLTZbdghnopqu",
    667: "EPSVXY", 722: "&ABCDHKNRU", 778: "GOQw", 833: "M", 889: "%m", 944: "W", 1000: "@…→",
}  # fmt: skip
_WIDTHS = {
    is_bold: {character: width for width, characters in table.items() for character in characters}
    for is_bold, table in ((False, _REGULAR), (True, _BOLD))
}


class Extent(NamedTuple):
    width: int
    height: int


class Link(NamedTuple):
    tail: int
    head: int
    label: Extent | None


class Route(NamedTuple):
    curve: tuple[Position, ...]  # The start, and then three points for each Bézier segment.
    tip: Position
    label: Position | None


class Layout(NamedTuple):
    size: Extent
    centres: list[Position]
    routes: list[Route]


@lru_cache(maxsize=4096)
def text_width(text: str, font_size: float, is_bold: bool) -> float:
    widths, total = _WIDTHS[is_bold], 0
    for character in text:
        is_wide = unicodedata.east_asian_width(character) in "WF"
        total += 1000 if is_wide else widths.get(character, _DIGIT)
    return total * font_size / 1000


@lru_cache(maxsize=256)
def lay_out(
    boxes: tuple[Extent, ...], links: tuple[Link, ...], direction: Direction, is_tight: bool
) -> Layout:
    """In pixels, from the top left."""
    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(string=_dot_source(boxes, links, direction, is_tight))
        placed = json.loads(graph.draw(format="json0", prog="dot"))
    _, _, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> Position:
        x, y = text.split(",")
        return round(float(x), 1), round(height - float(y), 1)

    routes = []
    for edge in sorted(placed.get("edges", []), key=lambda edge: int(edge["id"])):
        tip, *curve = map(point, edge["pos"].removeprefix("e,").split())
        routes.append(Route(tuple(curve), tip, point(edge["lp"]) if "lp" in edge else None))
    centres = [point(node["pos"]) for node in placed.get("objects", [])]
    return Layout(Extent(ceil(width), ceil(height)), centres, routes)


def _dot_source(
    boxes: tuple[Extent, ...], links: tuple[Link, ...], direction: Direction, is_tight: bool
) -> str:
    gap = _TIGHT_GAP if is_tight else _GAPS[direction]
    lines = [
        f"rankdir={_RANKDIR[direction]} ranksep=0.19 nodesep={gap}",
        'node [shape=box fixedsize=true label=""]',
        "edge [arrowsize=0.55]",
    ]
    for i, (width, height) in enumerate(boxes):
        lines.append(f"n{i} [width={width / _PER_INCH:.3f} height={height / _PER_INCH:.3f}]")
    for i, (tail, head, label) in enumerate(links):
        room = ""
        if label:
            table = f'<TABLE FIXEDSIZE="TRUE" WIDTH="{label.width}" HEIGHT="{label.height}">'
            room = f"label=<{table}<TR><TD></TD></TR></TABLE>>"
        lines.append(f"n{tail} -> n{head} [id={i} {room}]")
    return "digraph {\n" + "\n".join(lines) + "\n}"
