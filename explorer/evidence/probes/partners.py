"""Which value of one run stands for which of another, whatever their names, layouts and precisions.

Equal numbers pair first. Behind a difference nothing is equal any more, so the rest pairs by nearness. A pair counts
as ten times nearer if the graphs speak for it: by a name, by like nodes on partners, or by nodes on like weights.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx

from explorer.evidence.probes.runs import SketchedRun
from explorer.evidence.probes.sketches import Sketch, distance, is_rearranged, least_distance
from explorer.graph.proto.types import is_float

REARRANGING = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"})
CONVERTING = frozenset({"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"})
MOVING = REARRANGING | CONVERTING  # They pass numbers on, but for their order and rounding.
_EQUAL, _NEAR, _ALIKE = 1e-5, 0.1, 0.5  # Relative distances. Unrelated values are about 1.4 apart.
_TRUST = 10
_MOST_UNPAIRED = 48  # Values between two that are in step and their sources.
_MOST_OFFSET = 12  # Between their distances from those, if one operator makes both.
_MOST_FUSED = 3  # Nodes, as when a Conv takes in a norm and a bias.
_NEAREST = 4  # Candidates for each value.
_ROWS = 256  # Of the table of distances, at a time.
_FEWEST_WEIGHTS, _MOST_WEIGHTS = 16, 2**23  # Elements of a weight that is looked for in the other model.


@dataclass(eq=False)
class Copies:
    """The floats of one run that hold the same numbers, in any layout. The first is where they were computed."""

    names: list[str] = field(default_factory=list)
    layouts: list[Sketch] = field(default_factory=list)

    @property
    def first(self) -> str:
        return self.names[0]

    @property
    def sketch(self) -> Sketch:
        return self.layouts[0]


class Gap(NamedTuple):
    error: float  # Relative to the length of the original's value.
    is_least: bool  # Their layouts differ, so it may be more.


def moves(op: str, position: int) -> bool:
    return op in MOVING and position == 0


def gap_between(ours: Copies, theirs: Copies) -> Gap:
    layouts = [(own, other) for own in ours.layouts for other in theirs.layouts]
    own, other = min(layouts, key=lambda pair: distance(*pair))
    if is_rearranged(own, other):
        return Gap(least_distance(own, other), is_least=True)
    return Gap(distance(own, other), is_least=False)


class Partners:
    """One to one, among the floats of two runs. `ends` are the inputs and outputs, which pair in any case."""

    def __init__(self, ours: SketchedRun, theirs: SketchedRun, ends: Mapping[str, str]) -> None:
        self._runs = ours, theirs
        self.ours, self.theirs = _copies(ours), _copies(theirs)  # By the name of any of them.
        self.of: dict[Copies, Copies] = {}  # Both ways.
        self._gaps: dict[tuple[Copies, Copies], Gap] = {}
        self._costs: dict[Copies, dict[Copies, float]] = defaultdict(dict)  # Both ways.
        self._suggested: set[frozenset[Copies]] = set()
        self._pair_equal_ones()
        for own, other in ends.items():
            if own in self.ours and other in self.theirs:
                self._pair(self.ours[own], self.theirs[other])
        self._suggest_namesakes()
        self._suggest_by_weights()
        self._sweep(is_in_step=True)
        self._pair_last_inputs()
        self._sweep(is_in_step=False)

    def gap(self, ours: Copies, theirs: Copies) -> Gap:
        if (ours, theirs) not in self._gaps:
            self._gaps[ours, theirs] = gap_between(ours, theirs)
        return self._gaps[ours, theirs]

    def pairs(self) -> list[tuple[Copies, Copies]]:
        """In the original's order."""
        return [(own, self.of[own]) for own in dict.fromkeys(self.ours.values()) if own in self.of]

    def of_theirs(self, name: str) -> Copies | None:
        """The original's partner of a value of the proposal."""
        return self.of.get(self.theirs[name]) if name in self.theirs else None

    def part(self, copies: Copies) -> None:
        del self.of[self.of.pop(copies)]

    def _pair(self, own: Copies, other: Copies) -> None:
        if own not in self.of and other not in self.of:
            self.of[own], self.of[other] = other, own

    def _free(self, copies: dict[str, Copies]) -> list[Copies]:
        return [each for each in dict.fromkeys(copies.values()) if each not in self.of]

    def _pair_equal_ones(self) -> None:
        found = list(_nearest(self._free(self.ours), self._free(self.theirs)))
        for own, other in sorted(found, key=lambda pair: self.gap(*pair).error):
            if (error := self.gap(own, other).error) <= _EQUAL:
                self._pair(own, other)
            elif error < _ALIKE:
                self._costs[own][other] = self._costs[other][own] = error

    def _suggest(self, own: Copies | None, other: Copies | None, trust: float = _TRUST) -> None:
        if not (own and other) or own in self.of or other in self.of or own.sketch.size != other.sketch.size:
            return
        self._suggested.add(frozenset((own, other)))
        cost = min(min(self.gap(own, other).error, 2) / trust, self._costs[own].get(other, math.inf))
        self._costs[own][other] = self._costs[other][own] = cost

    def _sweep(self, *, is_in_step: bool) -> None:
        """In order, so that each pair can speak for the next. A value does not take what suits another better."""
        for own in self._free(self.ours):
            alikes = list(filter(None, self._made_alike(own)))
            self._suggest(own, self._in_its_place(own), _TRUST / 2)
            for alike in alikes:
                self._suggest(own, alike)
            for alike in alikes if len(alikes) <= _NEAREST else ():
                for later in self._fused_with(0, own, alike):
                    self._suggest(later, alike)
                for later in self._fused_with(1, alike, own):
                    self._suggest(own, later)
            other = self._best(0, own, is_in_step=is_in_step)
            if other:
                rival = self._best(1, other, is_in_step=is_in_step) or own
                if self._costs[other][rival] >= self._costs[other][own]:
                    self._pair(own, other)

    def _best(self, side: int, copies: Copies, *, is_in_step: bool) -> Copies | None:
        costs = self._costs[copies]
        candidates = [each for each in costs if each not in self.of]
        if is_in_step and candidates:
            candidates = self._in_step(side, copies, candidates)
        return min(candidates, key=costs.__getitem__, default=None)

    def _in_step(self, side: int, copies: Copies, candidates: list[Copies]) -> list[Copies]:
        """Values are near by chance too, such as those of later layers.

        So a candidate has to be suggested, or be computed from the partners of this value's sources. Of those that the
        same operator makes, it has to lie about as far from them.
        """
        sources, depth = self._sources(side, copies)
        wanted, offsets, others = {self.of[each] for each in sources}, {}, []
        for each in candidates:
            their_sources, their_depth = self._sources(1 - side, each)
            is_in_step = their_sources == wanted and max(depth, their_depth) < _MOST_UNPAIRED
            if is_in_step or frozenset((copies, each)) in self._suggested:
                if self._operator(side, copies) == self._operator(1 - side, each):
                    offsets[each] = abs(depth - their_depth)
                else:
                    others.append(each)
        limit = min(_MOST_OFFSET, min(offsets.values(), default=0) + 1)
        return others + [each for each, offset in offsets.items() if offset <= limit]

    def _sources(self, side: int, start: Copies) -> tuple[set[Copies], int]:
        """The nearest paired values that it is computed from, and how many values are computed on the way."""
        makers, copies = self._runs[side].flow.makers, (self.ours, self.theirs)[side]
        names, found, depth = [start.first], set[Copies](), 0
        for name in names:  # The list grows.
            if copies[name] in self.of:
                found.update([copies[name]] if copies[name].sketch.is_telling else [])
            elif name in makers and depth < _MOST_UNPAIRED:
                depth += makers[name].op_type not in MOVING
                names += (read for read in makers[name].input if read in copies and read not in names)
        return found, depth

    def _operator(self, side: int, copies: Copies) -> str:
        maker = self._runs[side].flow.makers.get(copies.first)
        return maker.op_type if maker else ""

    def _pair_last_inputs(self) -> None:
        """Where like nodes make partners and each has one input left, those two hold what differs."""
        ours, theirs = (run.flow.makers for run in self._runs)
        for own, other in self.pairs():
            error = self.gap(own, other).error
            if error > _EQUAL and self._operator(0, own) == self._operator(1, other) != "":
                left = self._free({n: self.ours[n] for n in ours[own.first].input if n in self.ours})
                right = self._free({n: self.theirs[n] for n in theirs[other.first].input if n in self.theirs})
                if len(left) == len(right) == 1 and self.gap(left[0], right[0]).error < _TRUST * error:
                    self._pair(left[0], right[0])

    def _suggest_namesakes(self) -> None:
        ours, theirs = (run.flow.makers for run in self._runs)
        for name, own in self.ours.items():
            if name in ours and name in theirs and ours[name].op_type == theirs[name].op_type:
                self._suggest(own, self.theirs.get(name))

    def _made_alike(self, own: Copies) -> list[Copies | None]:
        """What the same operator makes of the partners of as many of its inputs as possible."""
        if (maker := self._runs[0].flow.makers.get(own.first)) is None:
            return []
        shared: dict[str, int] = defaultdict(int)
        index = list(maker.output).index(own.first)
        for name in maker.input:
            for reader in self._their_readers(name):
                if reader.op_type == maker.op_type and index < len(reader.output):
                    shared[reader.output[index]] += 1
        most = max(shared.values(), default=0)
        return [self.theirs.get(name) for name, number in shared.items() if number == most]

    def _in_its_place(self, own: Copies) -> Copies | None:
        """Where one node reads a value and nothing else, in both models, as two activations do."""
        maker = self._runs[0].flow.makers.get(own.first)
        if maker is None or len(maker.input) != 1 or len(self._runs[0].flow.readers[maker.input[0]]) != 1:
            return None
        readers = [node for node in self._their_readers(maker.input[0]) if node.op_type not in MOVING]
        return self.theirs.get(readers[0].output[0]) if len(readers) == 1 == len(readers[0].input) else None

    def _fused_with(self, side: int, start: Copies, other: Copies) -> Iterator[Copies]:
        """What follows `start` by nodes that do not follow `other`, whose maker may do their work too."""
        readers, copies = self._runs[side].flow.readers, (self.ours, self.theirs)[side]
        staying = {
            node.op_type
            for name in other.names
            for node, _ in self._runs[1 - side].flow.readers.get(name, ())
        }
        name = start.first
        for _ in range(_MOST_FUSED):
            following = [node for node, _ in readers.get(name, ()) if node.op_type != "Shape"]
            if len(following) != 1 or following[0].op_type in staying or following[0].output[0] not in copies:
                return
            name = following[0].output[0]
            yield copies[name]

    def _their_readers(self, name: str) -> Iterator[onnx.NodeProto]:
        ours, theirs = self._runs
        while self.ours.get(name) not in self.of:
            maker = ours.flow.makers.get(name)
            if maker is None or maker.op_type not in MOVING:
                return
            name = maker.input[0]
        yield from (node for node, _ in theirs.flow.readers_beyond(self.of[self.ours[name]].names, moves))

    def _suggest_by_weights(self) -> None:
        """Nodes that read the same weight correspond, and so do their other inputs."""
        settled = set(self.of).union(*self._suggested)
        ours = _weights(self._runs[0], self.ours, settled)
        theirs = _weights(self._runs[1], self.theirs, settled)
        errors = {pair: gap_between(*pair).error for pair in _nearest(list(ours), list(theirs))}
        taken: set[Copies] = set()  # The scales of any two norms are near, so only the nearest counts.
        for own, other in sorted(errors, key=errors.__getitem__):
            if errors[own, other] > _NEAR or not taken.isdisjoint((own, other)):
                continue
            taken |= {own, other}
            if len(ours[own]) != len(theirs[other]):
                continue
            for node, their_node in zip(ours[own], theirs[other], strict=True):
                result, their_result = self.ours.get(node.output[0]), self.theirs.get(their_node.output[0])
                is_alike = node.op_type == their_node.op_type
                # A fused node may go on to do more, so that is weaker evidence.
                self._suggest(result, their_result, _TRUST if is_alike else _TRUST / 2)
                if is_alike or {node.op_type, their_node.op_type} == {"MatMul", "Gemm"}:
                    self._suggest(_only_input(node, self.ours), _only_input(their_node, self.theirs))


def _copies(run: SketchedRun) -> dict[str, Copies]:
    by_numbers: dict[object, Copies] = defaultdict(Copies)
    found = {}
    for name, sketch in run.sketches.items():
        if is_float(sketch.dtype) and sketch.size:
            key = (sketch.size, sketch.spoilt, sketch.by_size.tobytes()) if sketch.is_telling else name
            found[name] = copies = by_numbers[key]
            copies.names.append(name)
            if all(distance(layout, sketch) for layout in copies.layouts):
                copies.layouts.append(sketch)
    return found


def _weights(
    run: SketchedRun, copies: dict[str, Copies], settled: set[Copies]
) -> dict[Copies, list[onnx.NodeProto]]:
    """Each weight with its readers, among the nodes whose results are not yet settled."""
    by_numbers: dict[bytes, Copies] = {}
    readers: dict[Copies, list[onnx.NodeProto]] = defaultdict(list)
    for node in run.nodes:
        if node.output and node.output[0] in copies and copies[node.output[0]] not in settled:
            for name in filter(run.flow.tensors.__contains__, node.input):
                is_sought = _FEWEST_WEIGHTS <= math.prod(run.flow.tensors[name].dims) <= _MOST_WEIGHTS
                if is_sought and (sketch := run.sketch(name)) and sketch.is_telling:
                    weight = by_numbers.setdefault(sketch.by_size.tobytes(), Copies([name], [sketch]))
                    readers[weight].append(node)
    return readers


def _only_input(node: onnx.NodeProto, copies: dict[str, Copies]) -> Copies | None:
    computed = [copies[name] for name in node.input if name in copies]
    return computed[0] if len(computed) == 1 else None


def _nearest(ours: list[Copies], theirs: list[Copies]) -> Iterator[tuple[Copies, Copies]]:
    """For each of ours that is telling, the few of theirs that are nearest: as they lie, and sorted."""
    by_size: dict[int, tuple[list[Copies], list[Copies]]] = defaultdict(lambda: ([], []))
    for side, all_copies in enumerate((ours, theirs)):
        for copies in all_copies:
            if copies.sketch.is_telling:
                by_size[copies.sketch.size][side].append(copies)
    for groups in by_size.values():
        if all(groups):
            in_order = ([(c, layout.in_order) for c in group for layout in c.layouts] for group in groups)
            by_order = ([(c, c.sketch.by_size) for c in group] for group in groups)
            yield from dict.fromkeys([*_neighbours(*in_order), *_neighbours(*by_order)])


_Folded = list[tuple[Copies, np.ndarray]]


def _neighbours(ours: _Folded, theirs: _Folded) -> Iterator[tuple[Copies, Copies]]:
    table = np.stack([numbers for _, numbers in theirs])
    squares = np.einsum("ij,ij->i", table, table)
    for start in range(0, len(ours), _ROWS):
        rows = ours[start : start + _ROWS]
        # The squares of the distances, less what is the same in a row.
        apart = squares - 2 * np.stack([numbers for _, numbers in rows]) @ table.T
        for (own, _), nearest in zip(rows, np.argsort(apart, kind="stable")[:, :_NEAREST], strict=True):
            yield from ((own, theirs[column][0]) for column in nearest)
