"""The sandbox's job: running two models, and putting what their values show into a trace."""

import math
from collections.abc import Iterable

import numpy as np
import onnx

from explorer.errors import count, listed
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.probes.gaps import Gaps, Pair
from explorer.evidence.probes.partners import Copies
from explorer.evidence.probes.runs import Runs, SketchedRun, Versions
from explorer.evidence.tolerance import rounding_step
from explorer.evidence.tracing.causes import Kind, other_type
from explorer.evidence.tracing.jumps import Jump, Jumps
from explorer.evidence.tracing.settings import Parameter, are_equal, attributes_and_constants
from explorer.evidence.tracing.stretches import Stretch
from explorer.evidence.tracing.trace import ErrorTrace, FirstDifference, Side, TracePoint, show_error
from explorer.graph.proto import protos

_MOST_FEEDS = 4
_WIDE = 40  # Nodes on one side, among which a difference is not really placed.
_FEW_PAIRS = 0.25  # As a share of the floats of the smaller model.
# Of an output's error: rounding steps, and relative to its length.
_VISIBLE_STEPS, _MOST_ROUNDING = 1000, 0.03
_FLOAT_STEP = rounding_step(np.dtype(np.float32))
_NOISE = "The inputs were noise. Real ones may overflow or lose precision elsewhere, so give some in an .npz."


def trace(versions: Versions, given: list[Feed]) -> ErrorTrace:
    """On the first of the user's feeds that shows a difference, or on a generated one."""
    runs, feeds = Runs(versions), given[:_MOST_FEEDS] or [{}]
    for number, feed in enumerate(feeds, 1):
        notes = [] if required(versions.original.skeleton).keys() <= feed.keys() else [_NOISE]
        if len(given) > 1:
            notes.append(f"This is on input {number} of your {len(given)}.")
        found = _Tracer(*runs.on(feed), versions).trace(notes)
        if found.first_difference:
            break
    return found


class _Tracer:
    def __init__(self, ours: SketchedRun, theirs: SketchedRun, versions: Versions) -> None:
        self._ours, self._theirs = ours, theirs
        self._gaps = Gaps(ours, theirs, versions)
        self._jumps = Jumps(self._gaps)
        self._unread = [
            name for name in versions.outputs if name in ours.flow.makers and name not in ours.sketches
        ]
        self._nodes = ours.nodes
        self._positions = {name: i for i, node in enumerate(self._nodes) for name in node.output}

    def trace(self, notes: list[str]) -> ErrorTrace:
        gaps, jump = self._gaps, self._jumps.first()
        pairs = gaps.pairs | {end.own: end for end in gaps.outputs}
        made = [pair for pair in pairs.values() if pair.own in self._positions]  # An output may be an input.
        points = sorted(map(self._point, made))
        output_error = max((end.gap.error for end in gaps.outputs), default=0.0)
        differing = list(filter(self._is_visible, gaps.outputs))
        given = [end.own for end in differing if end.own not in self._positions]
        if given and not jump:
            return ErrorTrace(reason=f"the output {given[0]} differs, and no node makes it")
        own_notes = []
        if jump:
            own_notes.append(_at_the_outputs(output_error))
        elif differing:
            steepest = max(made, key=lambda pair: pair.gap.error / (gaps.rounding(pair) or 1))
            own_notes.append(
                f"Rounding is amplified most at {self._point(steepest).node}, "
                f"from {gaps.rounding(steepest):.2g} to {steepest.gap.error:.2g}."
            )
        if self._unread:
            own_notes.append(f"Only tensors of numbers are compared, and so not {listed(self._unread)}.")
        return ErrorTrace(
            self._described(jump) if jump else None,
            tuple(points),
            output_error,
            bool(differing),
            (*own_notes, *self._on_pairing(jump, points), *notes),
            has_halves=any(gaps.step(end) > _FLOAT_STEP for end in gaps.outputs),
            length=len(self._nodes),
        )

    def _is_visible(self, output: Pair) -> bool:
        return output.gap.error > min(_VISIBLE_STEPS * self._gaps.step(output), _MOST_ROUNDING)

    def _point(self, pair: Pair) -> TracePoint:
        position = self._positions[pair.own]
        return TracePoint(position, protos.label(self._nodes[position]), *pair.gap)

    def _described(self, jump: Jump) -> FirstDifference:
        likewise = self._altered_likewise(jump)
        # An alteration that repeats may have too little effect at first.
        if likewise and self._positions[likewise[0].own] < self._positions[jump.pair.own]:
            earlier = self._jumps.at(likewise[0])
            jump = earlier if earlier.cause.text == jump.cause.text else jump
        cause, error = jump.cause, jump.pair.gap.error
        ours, theirs = (
            tuple(dict.fromkeys(map(protos.label, nodes))) for nodes in (cause.ours, cause.theirs)
        )
        place = f"at {listed(list(ours), 3)}" if len(ours) <= 3 else f"from {ours[0]} to {ours[-1]}"
        operators = {node.op_type for node in cause.ours}
        if len(operators) == 1 and cause.ours[0].op_type not in place + cause.text:
            place += f" ({cause.ours[0].op_type})"
        sentences = [f"{place}.", cause.text]
        if len(likewise) > 1:
            sentences.append(f"So it is at {count(len(likewise) - 1, 'later node')}.")
        own, other = self._ours.sketches[jump.pair.own], self._theirs.sketches[jump.pair.other]
        if error == math.inf and cause.kind is not Kind.NOT_FINITE:
            sentences.append(other_type(own, other))
        elif cause.kind is not Kind.NOT_FINITE:
            at_least = "at least " if jump.pair.gap.is_least else ""
            sentences.append(f"The relative error goes from {jump.arriving:.2g} to {at_least}{error:.2g}.")
        sides = (
            _side(jump.ours, cause.ours, (each.ours for each in cause.altered)),
            _side(jump.theirs, cause.theirs, (each.theirs for each in cause.altered)),
        )
        return FirstDifference(ours, theirs, " ".join(filter(None, sentences)), self._point(jump.pair), sides)

    def _altered_likewise(self, jump: Jump) -> list[Pair]:
        """The partners, this one among them, whose nodes differ in the same number."""
        altered = jump.cause.altered
        if jump.cause.kind is not Kind.NUMBER or altered[0].ours.is_weight:
            return []
        wanted, partners = altered[0], self._gaps.partners
        ours = {
            self._next_paired(self._ours, partners.ours, name) for name in _holders(self._ours, wanted.ours)
        }
        theirs = {
            self._next_paired(self._theirs, partners.theirs, name)
            for name in _holders(self._theirs, wanted.theirs)
        }
        return [
            self._gaps.pairs[own.first] for own, other in partners.pairs() if own in ours and other in theirs
        ]

    def _next_paired(self, run: SketchedRun, copies: dict[str, Copies], name: str) -> Copies | None:
        """The value itself, or else the first that is computed from it and has a partner."""
        while name in copies and run.flow.readers.get(name):
            if copies[name].first == name and copies[name] in self._gaps.partners.of:
                break
            name = run.flow.readers[name][-1][0].output[0]
        return copies.get(name)

    def _on_pairing(self, jump: Jump | None, points: list[TracePoint]) -> list[str]:
        """Where it gives up."""
        notes = []
        if jump and (widest := max(len(jump.ours.computing), len(jump.theirs.computing))) > _WIDE:
            notes.append(
                f"No values pair within these {widest:,} nodes, so the place is not known more closely."
            )
        elif jump and any(protos.subgraphs(node) for node in jump.ours.nodes):
            notes.append(
                "Values inside an If or a Loop are not paired, so the place is not known more closely."
            )
        positions = [-1, *(point.position for point in points), len(self._nodes)]
        partners = self._gaps.partners
        floats = sorted({self._positions.get(copies.first, -1) for copies in partners.ours.values()})
        counts = np.diff(np.searchsorted(floats, positions))
        if counts.max() > max(_WIDE, _FEW_PAIRS * len(floats)):
            start, end = positions[counts.argmax()], positions[counts.argmax() + 1]
            first, last = (protos.label(self._nodes[i]) for i in (start + 1, end - 1))
            notes.append(
                f"Pairing gives up from {first} to {last}: no value there has a partner in the proposal."
            )
        return notes


def _holders(run: SketchedRun, wanted: Parameter) -> list[str]:
    """The results of the nodes that have such a setting."""
    return [
        node.output[0]
        for node in run.nodes
        if node.op_type == wanted.node.op_type
        and any(
            each.role == wanted.role and are_equal(each, wanted)
            for each in attributes_and_constants(node, run.flow, with_weights=False)
        )
    ]


def _at_the_outputs(error: float) -> str:
    if error == math.inf:
        return "An output has another shape, or is finite in only one of the models."
    return f"At the outputs the relative error is {show_error(error)}."


def _side(stretch: Stretch, named: list[onnx.NodeProto], settings: Iterable[Parameter]) -> Side:
    marked: dict[str, tuple[str, ...]] = {_result(node): () for node in named}
    for setting in settings:
        marked[_result(setting.node)] += (setting.name,)
    return Side(tuple(map(_result, stretch.nodes)), marked)


def _result(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")
