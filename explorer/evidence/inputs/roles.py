"""What a model uses each input for, which decides the values that it may be given."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError
from explorer.graph.constants import from_attribute
from explorer.graph.inference.inferred import infer
from explorer.graph.proto import protos
from explorer.graph.proto.inlining import inlined
from explorer.graph.proto.types import TensorType, is_float, numpy_dtype, read_type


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
_NEAREST_NODES = 64
# Operators that pass on the values of their first input.
_REARRANGING = frozenset(
    {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand", "Slice"}
)
_SIZE_READERS = frozenset({"Shape", "Size"})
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
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


def is_named_mask(name: str) -> bool:
    """Not so `masked_fill`, nor an inner value that an exporter has named after its module's path."""
    return "/" not in name and re.search("masks?(?![a-z])", name.lower()) is not None


class Flow:
    """Where the values of a model's inputs go. Subgraphs are read along with the graph around them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        if model.functions:
            with suppress(ExplorerError):  # A model that cannot be inlined may still run.
                model = inlined(model)
        self._model = model
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._makers: dict[str, onnx.NodeProto] = {}
        self.operators: set[str] = set()
        for node in protos.nodes(model.graph):
            self.operators.add(node.op_type)
            self._makers.update(dict.fromkeys(node.output, node))
            for position, name in enumerate(node.input):
                if name:
                    self._readers[name].append((node, position))

    def use_of(self, name: str, declared: TensorType) -> Use:
        dtype = numpy_dtype(declared.dtype)
        rank = len(declared.shape or ())
        if is_float(dtype):
            if is_named_mask(name) and rank == 2:  # With more axes it is an image, or is added to scores.
                return Use(Role.MASK)
            sizes = [size if isinstance(size, int) else math.inf for size in declared.shape or ()]
            is_setting = math.prod(sizes) <= _SETTING_ELEMENTS and self._reaches_a_size(name)
            return Use(Role.SETTING if is_setting else Role.DATA)
        if dtype.kind not in "iub":
            return Use(Role.DATA)
        if is_named_mask(name) and rank >= 2:
            return Use(Role.MASK)
        if dtype.kind == "b":
            return Use(Role.DATA)
        if rows := self._rows_indexed_by(name):
            return Use(Role.INDEX, rows)
        return Use(Role.SIZE if self._reaches_a_size(name) else Role.DATA)

    def numbers_near_inputs(self) -> list[float | int]:
        """The single constants of the first nodes that the inputs reach: a wrong comparison shows only there."""
        nodes: list[onnx.NodeProto] = []
        names = [info.name for info in self._model.graph.input]
        for name in names:  # The list grows, nearest first.
            for node, _ in self._readers[name]:
                if len(nodes) < _NEAREST_NODES and not any(node is seen for seen in nodes):
                    nodes.append(node)
                    names += node.output
        return self._numbers_of(nodes)

    def guards_a_softmax(self) -> bool:
        """Exporters do, against rows that are masked whole. That also hides a NaN, which is not its aim."""
        tested = (node.input[0] for node in protos.nodes(self._model.graph) if node.op_type == "IsNaN")
        return any(name in self._makers and self._makers[name].op_type == "Softmax" for name in tested)

    def bounds(self) -> set[float | int]:
        """The numbers to which the model limits a value."""
        nodes = protos.nodes(self._model.graph)
        return set(self._numbers_of([node for node in nodes if node.op_type in ("Clip", "Min", "Max")]))

    def _numbers_of(self, nodes: list[onnx.NodeProto]) -> list[float | int]:
        attributes = [a for node in nodes for a in node.attribute if a.type == a.FLOAT]
        for name in (name for node in nodes for name in node.input):
            if name in self._constants and math.prod(self._constants[name].dims) == 1:
                attributes.append(onnx.helper.make_attribute("value", self._constants[name]))
            elif name in self._makers and self._makers[name].op_type == "Constant":
                attributes += [a for a in self._makers[name].attribute if math.prod(a.t.dims) == 1]
        constants = filter(None, map(from_attribute, attributes))
        return [
            known.array.item() for known in constants if known.size == 1 and known.array.dtype.kind in "iuf"
        ]

    def _rows_indexed_by(self, start: str) -> int:
        """The rows of the smallest table that these very values index; 0 if there is none of a known size."""
        lookups, names = list[onnx.NodeProto](), [start]
        for name in names:
            for node, position in self._readers[name]:
                if node.op_type in ("Gather", "GatherElements") and position == 1:
                    lookups.append(node)
                elif node.op_type in _REARRANGING and position == 0:
                    names += [output for output in node.output if output not in names]
        return min(filter(None, map(self._rows, lookups)), default=0)

    def _rows(self, lookup: onnx.NodeProto) -> int:
        table = lookup.input[0]
        axis = next((attribute.i for attribute in lookup.attribute if attribute.name == "axis"), 0)
        sizes: tuple[object, ...] = ()
        if table in self._constants:
            sizes = tuple(self._constants[table].dims)
        else:
            graph = infer(self._model).graph
            for info in (*graph.input, *graph.value_info):
                if info.name == table:
                    sizes = read_type(info.type).shape or ()
        rows = sizes[axis] if -len(sizes) <= axis < len(sizes) else 0
        return rows if isinstance(rows, int) else 0

    def _reaches_a_size(self, start: str) -> bool:
        seen, stack = {start}, [start]
        while stack:
            for node, position in self._readers[stack.pop()]:
                if position in _SIZE_INPUTS.get(node.op_type, ()) + _INDEX_INPUTS.get(node.op_type, ()):
                    return True
                if node.op_type not in _SIZE_READERS:
                    stack += [name for name in node.output if name not in seen]
                    seen.update(node.output)
        return False
