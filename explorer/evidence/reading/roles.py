"""What a model uses each input for, which decides the values that it may be given."""

import math
import re
from enum import Enum, auto
from typing import NamedTuple

import onnx

from explorer.evidence.reading.flow import Flow, int_attribute
from explorer.graph.proto.types import TensorType, is_float, numpy_dtype


class Role(Enum):
    DATA = auto()  # Any value of its type.
    MASK = auto()  # Zeros and ones.
    INDEX = auto()  # A row of a table, such as a token id.
    SIZE = auto()  # An integer that sizes or indices are computed from. A large one would exhaust the memory.
    SETTING = auto()  # A few floats from which sizes are computed, such as a voice's speed.


class Use(NamedTuple):
    role: Role
    rows: int = 0  # Of the table, for an index.


_SETTING_ELEMENTS = 4
_LOOKUPS = frozenset({"Gather", "GatherElements", "ScatterElements"})
# Operators that pass on the values of their first input.
_REARRANGING = frozenset(
    {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Slice"}
)
# However large a number is, these give no larger one for it.
_LIMITING = frozenset(
    {"Shape", "Size", "Mod", "BitwiseAnd", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
)
_INDEX_INPUTS = {
    **dict.fromkeys(["Gather", "GatherElements", "GatherND", "GatherBlockQuantized"], (1,)),
    **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND", "SequenceAt"], (1,)),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "MaxUnpool"], (1,)),
    "EmbedLayerNormalization": (0, 1, 8),
    "RoiAlign": (2,),
    "RotaryEmbedding": (3,),
}
_SIZE_INPUTS = {
    **dict.fromkeys(["ConstantOfShape", "Loop", "HannWindow", "HammingWindow", "BlackmanWindow"], (0,)),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "TopK", "OneHot", "Upsample", "CumSum", "Trilu"], (1,)),
    **dict.fromkeys(
        ["Split", "SplitToSequence", "Squeeze", "Unsqueeze", "CenterCropPad", "AffineGrid"], (1,)
    ),
    **dict.fromkeys(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"], (1,)),
    **dict.fromkeys(["DFT", "Col2Im"], (1, 2)),
    **dict.fromkeys(["Pad", "STFT"], (1, 3)),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], (4,)),
    **dict.fromkeys(["Range", "MelWeightMatrix"], (0, 1, 2)),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


def is_named_mask(name: str) -> bool:
    """Not so `masked_fill`, nor an inner value that an exporter has named after its module's path."""
    return "/" not in name and re.search("masks?(?![a-z])", name.lower()) is not None


def use_of(flow: Flow, name: str, declared: TensorType) -> Use:
    dtype = numpy_dtype(declared.dtype)
    rank = len(declared.shape or ())
    if is_float(dtype):
        if is_named_mask(name) and rank == 2:  # With more axes it is an image, or is added to scores.
            return Use(Role.MASK)
        sizes = [size if isinstance(size, int) else math.inf for size in declared.shape or ()]
        is_setting = math.prod(sizes) <= _SETTING_ELEMENTS and _reaches_a_size(flow, name)
        return Use(Role.SETTING if is_setting else Role.DATA)
    if dtype.kind not in "iub":
        return Use(Role.DATA)
    if is_named_mask(name) and rank >= 2:
        return Use(Role.MASK)
    if dtype.kind == "b":
        return Use(Role.DATA)
    if rows := _rows_indexed_by(flow, name):
        return Use(Role.INDEX, rows)
    return Use(Role.SIZE if _reaches_a_size(flow, name) else Role.DATA)


def _rows_indexed_by(flow: Flow, start: str) -> int:
    """The rows of the smallest table that these very values index; 0 if there is none of a known size."""
    readers = flow.readers_beyond([start], lambda op, position: op in _REARRANGING and position == 0)
    lookups = (node for node, position in readers if node.op_type in _LOOKUPS and position == 1)
    return min(filter(None, (_rows(flow, lookup) for lookup in lookups)), default=0)


def _rows(flow: Flow, lookup: onnx.NodeProto) -> int:
    sizes, axis = flow.type_of(lookup.input[0]).shape or (), int_attribute(lookup, "axis")
    rows = sizes[axis] if -len(sizes) <= axis < len(sizes) else 0
    return rows if isinstance(rows, int) else 0


def _reaches_a_size(flow: Flow, start: str) -> bool:
    return any(
        position in _SIZE_INPUTS.get(node.op_type, ()) + _INDEX_INPUTS.get(node.op_type, ())
        for node, position in flow.readers_beyond([start], lambda op, _: op not in _LIMITING)
    )
