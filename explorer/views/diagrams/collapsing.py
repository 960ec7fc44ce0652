"""Making a large diagram one picture: shape arithmetic, side chains and what stays become boxes that open."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from graphlib import TopologicalSorter

from explorer.errors import count
from explorer.views.diagrams.diagram import Box, Diagram, Look

_FEW = 12  # With no more changes than this, and no heavy operator among them, all are drawn.
_SMALL_SITE = 10  # Its Before shows all that was matched, also the nodes that stay.
_MANY = 18  # With more than this beside the shape arithmetic, side chains fold too.
_SHORTEST_CHAIN = 3
_FEWEST_KEPT = 5  # Fewer nodes that stay, such as the copying of heads, are part of the story.
_CROWDED = range(11, 60)  # Boxes on the stage. Fewer fit as they are, and more fit in no way.
# The work of a model. These are never folded, and the main path runs through as many as it can.
_HEAVY = ("MatMul", "Gemm", "Conv", "Softmax", "Attention", "Einsum")


def folded(diagram: Diagram, opened: Container[str] = ()) -> Diagram:
    """`opened` has the keys of the folds whose nodes are drawn all the same."""
    wiring = _Wiring(diagram)
    if not wiring.nodes:  # It holds only a remark, which would go as a neighbour of nothing.
        return diagram
    kept = [i for i in wiring.in_order if diagram.boxes[i].look == Look.KEPT and not wiring.must_show(i)]
    is_small_site = len(wiring.nodes) <= _SMALL_SITE and any(
        box.look == Look.REMOVED for box in diagram.boxes
    )
    if len(kept) < _FEWEST_KEPT or is_small_site:
        kept = []
    chains = [kept] if kept else []
    arithmetic = []
    is_about_heavy_work = any(_is_heavy(diagram.boxes[i]) for i in wiring.nodes)
    if len(wiring.nodes) - len(kept) > _FEW or is_about_heavy_work:
        arithmetic = wiring.shape_arithmetic(without=set(kept))
        chains += wiring.side_chains(without=set(kept).union(*arithmetic))
    folds = [(group, _fold(diagram, group, holds_sizes=True)) for group in arithmetic]
    folds += [(group, _fold(diagram, group, holds_sizes=False)) for group in chains]
    return _redrawn(diagram, folds, opened)


def are_crowded(diagrams: list[Diagram]) -> bool:
    """Whether abridging their boxes may be what makes them fit."""
    return sum(len(diagram.boxes) for diagram in diagrams) in _CROWDED


class _Wiring:
    """A diagram as a graph over the numbers of its boxes."""

    def __init__(self, diagram: Diagram) -> None:
        self.boxes = diagram.boxes
        self.nodes = {i for i, box in enumerate(self.boxes) if box.look != Look.NEIGHBOUR}
        self.sources: dict[int, list[int]] = {i: [] for i in self.nodes}
        self.readers: dict[int, list[int]] = {i: [] for i in self.nodes}  # Among the nodes.
        for tail, head, _ in diagram.arrows:
            if head in self.nodes:
                self.sources[head].append(tail)
                if tail in self.nodes:
                    self.readers[tail].append(head)
        inner = {i: self.nodes.intersection(sources) for i, sources in self.sources.items()}
        self.in_order = list(TopologicalSorter(inner).static_order())

    def must_show(self, i: int) -> bool:
        box = self.boxes[i]
        return bool(box.marks or box.stressed) or _is_heavy(box)

    def can_fold(self, i: int) -> bool:
        """The nodes in which a site ends stay too."""
        return bool(self.readers[i]) and not self.must_show(i)

    def shape_arithmetic(self, without: set[int]) -> list[list[int]]:
        """All that is computed from shapes alone, as one group for each look."""
        sizes = {i for i, box in enumerate(self.boxes) if box.holds_sizes}
        groups: dict[Look, list[int]] = {}
        for i in self.in_order:
            if self.sources[i] and sizes.issuperset(self.sources[i]):
                sizes.add(i)
            if i in sizes and i not in without and self.can_fold(i):
                groups.setdefault(self.boxes[i].look, []).append(i)
        return [group for group in groups.values() if len(group) >= _SHORTEST_CHAIN]

    def side_chains(self, without: set[int]) -> list[list[int]]:
        """The longest chains beside the main path, until few enough boxes are left."""
        rest = [i for i in self.in_order if i not in without]
        main_path = self._main_path(rest)
        chains: list[list[int]] = []
        for i in reversed(rest):
            if i in main_path or not self.can_fold(i):
                continue
            look = self.boxes[i].look
            readers = set(self.readers[i]) - without
            fitting = (c for c in chains if self.boxes[c[0]].look == look and readers.issubset(c))
            if readers and (chain := next(fitting, None)):
                chain.insert(0, i)
            else:
                chains.append([i])
        chosen, left = [], len(rest)
        for chain in sorted(chains, key=len, reverse=True):
            if left > _MANY and len(chain) >= _SHORTEST_CHAIN:
                chosen.append(chain)
                left -= len(chain) - 1
        return chosen

    def _main_path(self, nodes: list[int]) -> set[int]:
        """The path with the most heavy operators. Of those, the longest if there is none, or else the shortest."""
        light = -1 if any(_is_heavy(self.boxes[i]) for i in nodes) else 1
        best: dict[int, tuple[int, list[int]]] = {}
        for i in nodes:
            score, path = max((best[source] for source in self.sources[i] if source in best), default=(0, []))
            best[i] = score + (1000 if _is_heavy(self.boxes[i]) else light), [*path, i]
        _, path = max((best[i] for i in nodes if not self.readers[i]), default=(0, []))
        return set(path)


def _is_heavy(box: Box) -> bool:
    return any(word in box.title for word in _HEAVY)


def _fold(diagram: Diagram, group: list[int], *, holds_sizes: bool) -> Box:
    members = [diagram.boxes[i] for i in group]
    operators = [title for title, _ in Counter(box.title for box in members).most_common()]
    last = members[-1]
    if holds_sizes:
        lines = ["shape arithmetic"]
    elif last.look == Look.KEPT:
        lines = ["used elsewhere"]
    else:
        lines = [
            ", ".join(operators[:2]),
            ", ".join([*operators[2:3], "…"] if operators[4:] else operators[2:]),
        ]
    return Box(
        count(len(members), "node"),
        last.look,
        [line for line in lines if line],
        note="click to open",
        key=f"{last.look} {last.key or max(group)}",
        holds_sizes=holds_sizes,
        folded=len(members),
    )


def _redrawn(diagram: Diagram, folds: list[tuple[list[int], Box]], opened: Container[str]) -> Diagram:
    boxes = list(diagram.boxes)
    stand_in = list(range(len(boxes)))  # For each box, the one that is drawn in its place.
    for group, fold in folds:
        if fold.key in opened:
            for i in group:
                boxes[i] = replace(boxes[i], is_new=True)
        else:
            boxes[group[-1]] = fold
            for i in group:
                stand_in[i] = group[-1]

    arrows: dict[tuple[int, int, str], None] = {}
    for tail, head, text in diagram.arrows:
        tail, head = stand_in[tail], stand_in[head]
        # Shapes are read all over a site. Those arrows would hide the flow of the data.
        reads_shapes = boxes[head].folded and boxes[head].holds_sizes
        leaves_the_site = boxes[tail].folded and boxes[head].look == Look.NEIGHBOUR
        if tail != head and not reads_shapes and not leaves_the_site:
            arrows[tail, head, text] = None

    linked = {i for tail, head, _ in arrows for i in (tail, head)}
    result, numbers = Diagram(diagram.caption), {}
    result.has_open_folds = any(fold.key in opened for _, fold in folds)
    for i, box in enumerate(boxes):
        if stand_in[i] == i and (i in linked or box.look != Look.NEIGHBOUR):
            numbers[i] = result.add(box)
    result.arrows = [(numbers[tail], numbers[head], text) for tail, head, text in arrows]
    return result
