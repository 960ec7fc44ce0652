"""The nodes of each model that lie between a pair of values and the partners before them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import onnx

from explorer.evidence.probes.partners import MOVING, REARRANGING, Copies, Partners
from explorer.evidence.probes.runs import SketchedRun
from explorer.evidence.probes.sketches import distance, is_rearranged
from explorer.evidence.reading.flow import computed_from, data_read_by
from explorer.graph.proto import protos

_FEW = 8  # Integers, as in a shape.


@dataclass
class Stretch:
    """Some nodes of one model, in order. The last makes `result`."""

    run: SketchedRun
    result: str
    nodes: list[onnx.NodeProto]
    border: list[str]  # The computed or fed values that they read from outside, other than sizes.

    @cached_property
    def computing(self) -> list[onnx.NodeProto]:
        """With those of subgraphs, and without those that only move or convert numbers."""
        inner = (protos.nodes(*(body for _, body in protos.subgraphs(node))) for node in self.nodes)
        nodes = (each for node, nested in zip(self.nodes, inner, strict=True) for each in (node, *nested))
        return [node for node in nodes if node.op_type not in {"Constant", "Cast", "CastLike", *REARRANGING}]

    @property
    def values(self) -> list[str]:
        return [*self.border, *(name for node in self.nodes for name in node.output)]


class Stretches:
    """Cuts stretches out of two runs."""

    def __init__(self, ours: SketchedRun, theirs: SketchedRun, partners: Partners) -> None:
        self._runs = ours, theirs
        self._partners = partners
        self.sizes = _sizes(ours), _sizes(theirs)

    def leading_to(
        self, own: str, other: str, slack: float, *, doubts_order: bool = False
    ) -> tuple[Stretch, Stretch]:
        """Partners may lie in other layouts, so the nodes that rearrange them count, unless they give the same.

        Values are the same if they are no further than `slack` apart. With `doubts_order`, partners of one shape
        whose numbers lie in another order do not end a stretch.
        """
        partners = self._partners

        results = {partners.ours.get(own), partners.theirs.get(other)}

        def is_end(copies: Copies) -> bool:
            partner = partners.of.get(copies)
            if partner is None or copies in results or partner in results:
                return False
            is_reordered = copies.sketch.shape == partner.sketch.shape and is_rearranged(
                copies.sketch, partner.sketch
            )
            return not (doubts_order and is_reordered)

        def is_paired(copies: dict[str, Copies]) -> Callable[[str], bool]:
            return lambda name: name in copies and copies[name].first == name and is_end(copies[name])

        ours = self._back(0, own, is_paired(partners.ours))
        theirs = self._back(1, other, is_paired(partners.theirs))
        same = self._same_values(ours, theirs, slack)
        our_ends, their_ends = {*ours.border, *same}, {*theirs.border, *same.values()}
        return self._back(0, own, our_ends.__contains__), self._back(1, other, their_ends.__contains__)

    def _same_values(self, ours: Stretch, theirs: Stretch, slack: float) -> dict[str, str]:
        """An Add that has no effect in one model gives a copy there. It is not the same as the other's input."""
        same = {}
        others = [(name, _making(theirs.run, name)) for name in theirs.values if name != theirs.result]
        for own in ours.values:
            if own == ours.result or (sketch := ours.run.sketches.get(own)) is None:
                continue
            for other, making in others:
                candidate = theirs.run.sketches.get(other)
                is_alike = (
                    candidate and candidate.shape == sketch.shape and distance(sketch, candidate) <= slack
                )
                if is_alike and (not sketch.is_telling or making == _making(ours.run, own)):
                    same[own] = other
        return same

    def _back(self, side: int, result: str, is_end: Callable[[str], bool]) -> Stretch:
        run = self._runs[side]
        makers, reached, border = run.flow.makers, {result: None}, list[str]()
        waiting, taken = [result], set[str]()
        while waiting:
            name = waiting.pop()
            if name != result and name in self.sizes[side]:
                continue
            if name in makers and (name == result or not is_end(name)):
                taken.add(name)
                reads = data_read_by(makers[name])
                waiting += [read for read in dict.fromkeys(reads) if read not in reached]
                reached.update(dict.fromkeys(reads))
            elif name in run.sketches:
                border.append(name)
        nodes = [node for node in run.nodes if not taken.isdisjoint(node.output)]
        return Stretch(run, result, nodes, border)


def _making(run: SketchedRun, name: str) -> str:
    maker = run.flow.makers.get(name)
    return "" if maker is None else "moved" if maker.op_type in MOVING else maker.op_type


def _sizes(run: SketchedRun) -> set[str]:
    """The few integers that follow from shapes and constants alone. They count as settings of their readers."""
    from_data = computed_from(run.feed, run.nodes)
    others = ((name, sketch) for name, sketch in run.sketches.items() if name not in from_data)
    return {name for name, sketch in others if sketch.size <= _FEW and sketch.dtype.kind in "iu"}
