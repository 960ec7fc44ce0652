"""Saying what differs between two stretches."""

import re
from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import onnx

from explorer.errors import count, listed
from explorer.evidence.probes.partners import CONVERTING, REARRANGING, Partners
from explorer.evidence.probes.sketches import Sketch
from explorer.evidence.reading.flow import names_read_by
from explorer.evidence.tolerance import rounding_step
from explorer.evidence.tracing.settings import Alteration, alterations, settings_of
from explorer.evidence.tracing.stretches import Stretch, Stretches
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType, is_float, onnx_dtype

_MOST_NAMED = 3  # Settings.
_QUANTISED = re.compile("[qQ]uantize|QLinear|Integer|NBits|^Q[A-Z]")  # In the name of an operator.
_LARGEST_HALF = float(np.finfo(np.float16).max)


class Kind(Enum):
    NOT_FINITE = auto()
    NUMBER = auto()  # A float among the settings, or a weight.
    SETTING = auto()  # Any other, such as an axis.
    WIRE = auto()
    OPERATOR = auto()
    PRECISION = auto()
    NONE = auto()


class Blame(NamedTuple):
    kind: Kind
    text: str
    ours: list[onnx.NodeProto]  # The nodes that it names.
    theirs: list[onnx.NodeProto]
    altered: tuple[Alteration, ...] = ()


def cause_of(ours: Stretch, theirs: Stretch, stretches: Stretches, partners: Partners) -> Blame:
    """The most definite thing in which they differ."""
    altered = alterations(settings_of(ours, stretches.sizes[0]), settings_of(theirs, stretches.sizes[1]))
    operators = _other_operators(ours, theirs)
    # Other operators have other constants as a matter of course, but not another epsilon or weight.
    numbers = [
        each
        for each in altered
        if each.ours.is_float and (not operators or each.ours.is_weight or each.ours.role == "epsilon")
    ]
    spoilt = _not_finite(ours, theirs, partners)
    if spoilt and not numbers:
        return spoilt
    if (quantised := _quantised(ours, theirs)) and not any(each.ours.role == "epsilon" for each in numbers):
        return quantised
    if numbers:
        flips = [each for each in altered if each.ours.name in ("transA", "transB") and not operators]
        cause = _altered(Kind.NUMBER, flips or numbers)
        return cause._replace(text=f"{cause.text} {spoilt.text}") if spoilt else cause
    return (
        operators
        or _other_wires(ours, theirs, partners)
        or _other_settings(ours, theirs, altered)
        or _other_moves(ours, theirs)
        or _narrower(ours, theirs)
        or _nothing(ours, theirs)
    )


def _altered(kind: Kind, altered: list[Alteration]) -> Blame:
    named = altered[:_MOST_NAMED]
    rest = [f"{count(len(altered) - len(named), 'more setting')} differ."] if altered != named else []
    ours, theirs = ([each[side].node for each in named] for side in (0, 1))
    return Blame(kind, " ".join([*dict.fromkeys(map(str, named)), *rest]), ours, theirs, tuple(named))


def _other_settings(ours: Stretch, theirs: Stretch, altered: list[Alteration]) -> Blame | None:
    """Two models may well take other ways to one layout, so the operators that compute come first."""
    of_computing = [each for each in altered if each.ours.node.op_type not in REARRANGING]
    if of_computing or (altered and _moves(ours) == _moves(theirs)):
        return _altered(Kind.SETTING, of_computing or altered)
    return None


def _other_operators(ours: Stretch, theirs: Stretch) -> Blame | None:
    if Counter(map(protos.op_name, ours.computing)) == Counter(map(protos.op_name, theirs.computing)):
        return None
    return _instead(ours.computing, theirs.computing, ours, theirs)


def _other_moves(ours: Stretch, theirs: Stretch) -> Blame | None:
    if _moves(ours) == _moves(theirs):
        return None
    return _instead(ours.nodes, theirs.nodes, ours, theirs)


def _instead(own: list[onnx.NodeProto], other: list[onnx.NodeProto], ours: Stretch, theirs: Stretch) -> Blame:
    """These nodes of the two stretches, without the operators with which both start or end."""
    own, other = list(own), list(other)
    for end in (-1, 0):
        while own and other and protos.op_name(own[end]) == protos.op_name(other[end]):
            del own[end], other[end]
    if own and other:
        text = f"The proposal has {_operators(other)} instead of {_operators(own)}."
    else:
        text = f"The proposal lacks {_operators(own)}." if own else f"The proposal adds {_operators(other)}."
    return Blame(Kind.OPERATOR, text, own or ours.nodes[-1:], other or theirs.nodes[-1:])


def _quantised(ours: Stretch, theirs: Stretch) -> Blame | None:
    """If one side is the other in integers. A quantiser's range may do the work of a Relu or a Clip."""
    own, other = ({node.op_type for node in side.computing} for side in (ours, theirs))
    is_ours, is_theirs = (any(map(_QUANTISED.search, operators)) for operators in (own, other))
    plain, coarse = (other, own) if is_ours else (own, other)
    is_only_rounded = coarse - CONVERTING <= plain and plain - coarse <= {"Relu", "Clip"}
    integer = set(filter(_QUANTISED.search, coarse - CONVERTING))
    is_in_integers = integer and coarse - CONVERTING - integer <= plain | {"Mul", "Add"}
    if is_ours == is_theirs or not (is_only_rounded or is_in_integers):
        return None
    model, side = ("original", ours) if is_ours else ("proposal", theirs)
    text = f"The {model} is quantised, as {_operators(side.computing)}."
    return Blame(Kind.PRECISION, text, *_ends(ours, theirs))


def _moves(stretch: Stretch) -> list[str]:
    return [node.op_type for node in stretch.nodes if node.op_type in REARRANGING - {"Identity"}]


def _operators(nodes: list[onnx.NodeProto]) -> str:
    counts = Counter(node.op_type for node in nodes)
    return listed([op if number == 1 else f"{op} ×{number}" for op, number in counts.items()], 8)


def _other_wires(ours: Stretch, theirs: Stretch, partners: Partners) -> Blame | None:
    """For stretches of the same operators."""

    def in_our_names(name: str) -> str | None:
        own = partners.of_theirs(name)
        return own.first if own and own.sketch.is_telling else None

    def our_name(name: str) -> str | None:
        own = partners.ours.get(name)
        return own.first if own and own in partners.of and own.sketch.is_telling else None

    wanted, found = set(map(our_name, ours.border)) - {None}, set(map(in_our_names, theirs.border)) - {None}
    if wanted - found and found - wanted:
        missing, other = min(filter(None, wanted - found)), min(filter(None, found - wanted))
        readers = [node for node in ours.nodes if missing in map(our_name, names_read_by(node))]
        their_readers = [node for node in theirs.nodes if other in map(in_our_names, names_read_by(node))]
        return Blame(
            Kind.WIRE, f"The proposal reads {other} instead of {missing}.", readers[:1], their_readers[:1]
        )
    for node, twin in zip(ours.computing, theirs.computing, strict=True):
        reads, their_reads = list(map(our_name, node.input)), list(map(in_our_names, twin.input))
        is_reordered = reads != their_reads and Counter(reads) == Counter(their_reads)
        if is_reordered and node.op_type == twin.op_type and node.op_type not in protos.COMMUTATIVE:
            return Blame(Kind.WIRE, "The proposal has its inputs in another order.", [node], [twin])
    return None


def _narrower(ours: Stretch, theirs: Stretch) -> Blame | None:
    was, now = _narrowest(ours), _narrowest(theirs)
    if was is None or now is None or was == now:
        return None
    return Blame(Kind.PRECISION, f"The proposal computes in {now} instead of {was}.", *_ends(ours, theirs))


def _narrowest(stretch: Stretch) -> np.dtype[np.generic] | None:
    sketches = (stretch.run.sketches.get(name) for name in stretch.values)
    return max(
        (each.dtype for each in sketches if each and is_float(each.dtype)), key=rounding_step, default=None
    )


def _nothing(ours: Stretch, theirs: Stretch) -> Blame:
    """The same operator may mean something else in another opset, as Softmax does."""
    opsets = [protos.opsets(side.run.flow.model).get("", 0) for side in (ours, theirs)]
    for node in ours.computing:
        was, now = (protos.schema(protos.op_name(node), opset) for opset in opsets)
        if was and now and was.since_version != now.since_version:
            text = f"{node.op_type} is that of opset {opsets[1]} instead of {opsets[0]}."
            return Blame(Kind.OPERATOR, text, [node], theirs.nodes[-1:])
    return Blame(Kind.NONE, "The same operators give other numbers.", *_ends(ours, theirs))


def _ends(ours: Stretch, theirs: Stretch) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    return ours.computing[-1:] or ours.nodes[-1:], theirs.computing[-1:] or theirs.nodes[-1:]


def _not_finite(ours: Stretch, theirs: Stretch, partners: Partners) -> Blame | None:
    """Where one side stops being finite, and the other does not."""
    own, other = _first_spoilt(ours), _first_spoilt(theirs)
    if other and not own:
        partner = partners.of_theirs(other)
        node = ours.run.flow.makers.get(partner.first) if partner else None
        text = _spoiling(theirs, other, "proposal", partner.sketch if partner else None)
        return Blame(
            Kind.NOT_FINITE, text, [node] if node else ours.computing, [theirs.run.flow.makers[other]]
        )
    if own and not other:
        text = _spoiling(ours, own, "original", None)
        return Blame(Kind.NOT_FINITE, text, [ours.run.flow.makers[own]], theirs.computing)
    return None


def _first_spoilt(stretch: Stretch) -> str | None:
    sketches = stretch.run.sketches
    made = (name for node in stretch.nodes for name in node.output)
    return next((name for name in made if name in sketches and sketches[name].spoilt), None)


def _spoiling(stretch: Stretch, name: str, model: str, wanted: Sketch | None) -> str:
    """`wanted` is what the other model has there."""
    run = stretch.run
    node, result = run.flow.makers[name], run.sketches[name]
    reads = [(read, sketch) for read in node.input if (sketch := run.sketch(read)) and is_float(sketch.dtype)]
    is_beyond = wanted is not None and abs(wanted.peak) > _LARGEST_HALF
    overflows = result.dtype == np.float16 and (is_beyond or (wanted is None and result.spoilt == "infinity"))
    deed = f"overflows float16, which ends at {_LARGEST_HALF:,.0f}" if overflows else f"gives {result.spoilt}"
    text = f"The {model}'s {node.op_type} {deed}"
    if reads:
        read, sketch = max(reads, key=lambda each: (each[0] in run.sketches, abs(each[1].peak)))
        text += f": its input {read} reaches {_number(sketch.peak)}"
    if wanted:
        text += f", and the original's result {_number(wanted.peak)}"
    return text + "."


def _number(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e12 else f"{number:.3g}"


def other_type(own: Sketch, other: Sketch) -> str:
    was, now = (TensorType(onnx_dtype(each.dtype), each.shape) for each in (own, other))
    return f"The result is {now} instead of {was}." if own.shape != other.shape else ""
