"""The pictures of a trace: the error along the way, and both sides of the first difference."""

import math
from functools import lru_cache

from explorer.errors import count
from explorer.evidence.tracing.trace import ErrorTrace, Side, TracePoint
from explorer.graph.graph import Graph, Value
from explorer.views.diagrams.diagram import Diagram, Look
from explorer.views.diagrams.node_picture import NodePicture
from explorer.views.diagrams.node_text import ShortTypes
from explorer.views.diagrams.plot import png_url

_MOST_NODES = 200  # Of a side. The caption counts them all.
_LEAST, _MOST = 1e-9, 1e3  # Errors that the plot tells apart.


def sides(trace: ErrorTrace) -> list[Diagram]:
    if trace.first_difference is None or trace.graphs is None:
        return []
    short = ShortTypes()
    parts = zip(("Original", "Proposal"), trace.graphs, trace.first_difference.sides, strict=True)
    return [_side(title, graph, side, short) for title, graph, side in parts]


def _side(title: str, graph: Graph, side: Side, short: ShortTypes) -> Diagram:
    drawn = {*side.results[-_MOST_NODES:], *side.marked}
    nodes = {
        name: node for name in side.results if name in drawn and (node := graph.main.values[name].producer)
    }
    looks = {node: Look.MARKED if name in side.marked else Look.PLAIN for name, node in nodes.items()}
    picture = NodePicture(f"{title} · {count(len(side.results), 'node')}", looks, Value.type, short)
    picture.add_readers()
    for name, node in nodes.items():
        settings, box = picture.settings(node), picture.box(node)
        box.is_new = name in side.marked
        for setting in filter(None, map(settings.get, side.marked.get(name, ()))):
            box.stress(setting.line, instead_of=setting.line)
    return picture.diagram


def plot(trace: ErrorTrace) -> str:
    """As a data URL."""
    return _plot(trace.points, trace.length, trace.first_difference and trace.first_difference.point)


@lru_cache(maxsize=4)
def _plot(points: tuple[TracePoint, ...], length: int, first: TracePoint | None) -> str:
    """Equal values lie on the lower edge, and those that are not finite on the upper one."""
    from matplotlib.figure import Figure

    finite = [point.error for point in points if 0 < point.error < math.inf]
    low = max(min(finite, default=1e-7), _LEAST) / 10
    high = min(max([1, *finite]), _MOST) * 10

    def places(chosen: list[TracePoint]) -> tuple[list[int], list[float]]:
        return [point.position for point in chosen], [min(max(point.error, low), high) for point in chosen]

    kinds = {
        "paired value": (".", "#4f79d1", [p for p in points if 0 < p.error < math.inf and not p.is_least]),
        "in another layout: at least": (
            "^",
            "#4f79d1",
            [p for p in points if 0 < p.error < math.inf and p.is_least],
        ),
        "equal": (".", "#a9b0ba", [p for p in points if not p.error]),
        "not finite, or another shape": ("x", "#d1434f", [p for p in points if p.error == math.inf]),
    }
    figure = Figure(figsize=(7, 1.9), layout="constrained")
    axes = figure.subplots()
    for label, (marker, colour, chosen) in kinds.items():
        if chosen:
            axes.plot(*places(chosen), marker, color=colour, markersize=3.5, label=label, clip_on=False)
    if first:
        circle = {"color": "#d98e04", "markersize": 10, "fillstyle": "none", "markeredgewidth": 2}
        axes.plot(*places([first]), "o", label="first difference", clip_on=False, **circle)  # type: ignore[arg-type]
    axes.set(yscale="log", ylim=(low, high), xlim=(-1, length), ylabel="relative error")
    axes.set(xlabel="node of the original, in running order")
    axes.locator_params("x", integer=True)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return png_url(figure)
