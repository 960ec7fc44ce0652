"""Boxes and arrows, laid out by Graphviz. Text from a model stays text."""

import html
import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from functools import cache, lru_cache
from threading import Lock

import graphviz
import pygraphviz

# Sign, outline and fill. The sign and the line style tell the roles apart without colour.
ROLES = {
    "removed": ("− ", "#d1434f", "#fdebec"),
    "added": ("+ ", "#23914a", "#e5f6ea"),
    "kept": ("= ", "#4f79d1", "#edf2fd"),
    "plain": ("", "#4f79d1", "#edf2fd"),
    "marked": ("", "#d98e04", "#fff3d9"),
    "neighbour": ("", "#a9b0ba", "#f6f7f9"),
}
_LAYOUT = Lock()  # Graphviz keeps global state.


@dataclass
class Box:
    title: str
    role: str
    lines: list[str] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    details: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Diagram:
    caption: str
    boxes: list[Box] = field(default_factory=list)
    arrows: list[tuple[int, int, str]] = field(default_factory=list)

    def add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1

    @property
    def svg(self) -> str:
        dot = graphviz.Digraph(
            graph_attr={"bgcolor": "transparent", "ranksep": "0.16", "nodesep": "0.25", "pad": "0.1"},
            node_attr={
                "shape": "box",
                "fontname": "Arial",
                "fontsize": "10",
                "height": "0.3",
                "margin": "0.12,0.04",
            },
            edge_attr={
                "fontname": "Arial",
                "fontsize": "9",
                "arrowsize": "0.6",
                "color": "#868d99",
                "fontcolor": "#667080",
            },
        )
        for i, box in enumerate(self.boxes):
            sign, outline, fill = ROLES[box.role]
            title = sign + _label(box.title) + "".join(f" ({mark})" for mark in box.marks)
            lines = "".join(f"<BR/>{_label(line)}" for line in box.lines[:6]) + "<BR/>…" * (
                len(box.lines) > 6
            )
            is_near = box.role == "neighbour"
            attributes = {
                "class": f"{box.role} box-{i}",
                "style": "rounded,filled" + ",dashed" * is_near,
                "color": outline,
                "fillcolor": fill,
                "fontcolor": "#667080" if is_near else "#1f2430",
                "penwidth": "2.2" if box.marks else "1.2",
            }
            dot.node(f"n{i}", f'<<FONT POINT-SIZE="12"><B>{title}</B></FONT>{lines}>', **attributes)
        for tail, head, text in self.arrows:
            dot.edge(f"n{tail}", f"n{head}", f"< {_label(text)} >" if text else None)
        return _render(dot.source)


def clean(text: str, limit: int) -> str:
    """Short enough to show, and free of what XML forbids. Names differ at the end, so the middle goes."""
    if len(text) > limit:
        text = text[: limit // 3] + "…" + text[limit // 3 - limit + 1 :]
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def _label(text: str) -> str:
    # Graphviz loses a label whose text is blank, and expands backslash sequences even in HTML labels.
    return html.escape(clean(text, 44) if text.strip() else "(unnamed)").replace("\\", "\\\\")


@lru_cache(maxsize=256)
def _render(source: str) -> str:
    with _LAYOUT:
        _warm_up()
        svg: str = pygraphviz.AGraph(string=source).draw(format="svg", prog="dot").decode()
    # Generated ids would clash between diagrams, and their titles would show as tooltips.
    return re.sub(r'<title>[^<]*</title>|<!--[^<]*?-->|(?<=<g) id="\w+"', "", svg[svg.index("<svg") :])


@cache
def _warm_up() -> None:
    """The bundled Fontconfig warns once about newer system files, which a notebook would show in red."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        pygraphviz.AGraph(string="digraph{a}").draw(format="svg", prog="dot")
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def side_by_side(diagrams: list[Diagram], heading: str) -> str:
    """One picture that needs no style sheet, for a saved notebook or a document."""
    parts, left, top, height = [], 10, 50 if heading else 24, 0
    for diagram in diagrams:
        svg = diagram.svg
        size = re.match(r'<svg width="(\d+)pt" height="(\d+)pt"', svg)
        assert size
        parts.append(
            f'<text x="{left}" y="{top - 8}" font-weight="bold" font-size="11">{_text(diagram.caption)}</text>'
        )
        parts.append(f'<svg x="{left}" y="{top}" width="{size[1]}" height="{size[2]}"{svg[size.end() :]}')
        left, height = left + max(int(size[1]), 150) + 30, max(height, int(size[2]))
    width, height = max(left, 7 * min(len(heading), 90) + 20), height + top + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" height="{height}pt" '
        f'viewBox="0 0 {width} {height}" font-family="Arial"><rect width="100%" height="100%" fill="white"/>'
        f'<text x="10" y="20" font-size="13">{_text(heading)}</text>{"".join(parts)}</svg>'
    )


def data_url(svg: str) -> str:
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()


def _text(text: str) -> str:
    return html.escape(clean(text, 90))
