"""What to try first, read from the nodes that have changed."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import onnx

from explorer.evidence.reading.contrast import Contrast
from explorer.evidence.reading.flow import Flow, int_attribute
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array

_MOST_NUMBERS, _MOST_ROWS, _MOST_WORDS, _MOST_EPSILONS = 64, 16, 200, 2
_LONGEST_USUAL, _ENDLESS = 8, 2**20  # Lengths that ordinary inputs pass, and that mean "to the end".
_BEYOND_FLOAT = 1e39
TINY = 1e-4  # A constant up to this is an epsilon.
_MOST_DIRECTIONS = 2
_DEPTH = 12  # Nodes through which a number is followed back to an input.
_DECIDING = frozenset(
    {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "Clip", "Min", "Max", "Mod"}
    | {"ThresholdedRelu", "Shrink", "Binarizer"}
)
_ROUNDING = frozenset({"Round", "Floor", "Ceil", "Cast"})
_SELECTING = frozenset({"NonZero", "Compress", "NonMaxSuppression", "TopK", "Unique"})
_PRODUCTS = frozenset({"MatMul", "MatMulInteger", "Gemm"})
_AVERAGING = frozenset({"ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool"})
_LENGTH_INPUTS = {"Slice": (1, 2), "Trilu": (1,), "TopK": (1,), "Gather": (1,), "Range": (1,), "Split": (1,)}
_TP = onnx.TensorProto
# Above these, a type no longer holds every whole number.
_LARGEST_WHOLE: dict[int, int] = {
    _TP.INT8: 2**7 - 1, _TP.UINT8: 2**8 - 1, _TP.INT16: 2**15 - 1, _TP.UINT16: 2**16 - 1, _TP.INT32: 2**31 - 1,
    _TP.BFLOAT16: 2**8, _TP.FLOAT16: 2**11, _TP.FLOAT: 2**24,
}  # fmt: skip
# The operand that gives the result y. Where there is another, c is that constant, and it comes second if `is_first`.
_UNARY: dict[str, Callable[[Array], Any]] = {
    "Neg": np.negative, "Sqrt": np.square, "Exp": np.log, "Log": np.exp, "Reciprocal": np.reciprocal,
    "Tanh": np.arctanh, "Sigmoid": lambda y: np.log(y / (1 - y)), "Softplus": lambda y: np.log(np.expm1(y)),
}  # fmt: skip
_BINARY: dict[str, Callable[[Array, Array, bool], Any]] = {
    "Add": lambda y, c, is_first: y - c,
    "Sub": lambda y, c, is_first: y + c if is_first else c - y,
    "Mul": lambda y, c, is_first: y / c,
    "Div": lambda y, c, is_first: y * c if is_first else c / y,
    "Pow": lambda y, c, is_first: y ** (1 / c) if is_first else np.log(y) / np.log(c),
}


class Aims:
    """Each list has the most promising first. In a small model, the nodes that have not changed are read too."""

    def __init__(self, contrast: Contrast) -> None:
        self.bounds: list[float] = []  # Inputs at which a changed node decides otherwise.
        self.numbers: list[float] = []  # Those, and inputs that meet any other constant or rounding.
        self.rows: list[int] = []  # Of a table, where it is altered.
        self.lengths: list[int] = []  # That sizes are compared with or sliced by.
        self.words: list[str] = []
        before, after = contrast.flows
        for weight in contrast.altered_weights:
            self._reach(before, weight.name, weight.indices)
        for flow, node in contrast.changed():
            self._read(flow, node, is_changed=True, reads_all=contrast.is_small)
        one_sided = _numbers_of(before, contrast.removed) ^ _numbers_of(after, contrast.added)
        # A site deep in a model is worth a run of its own for a length that only one of the models has.
        # So is one at which positions no longer fit the type that they are cast to.
        limits = {*one_sided.intersection(self.lengths), *_narrowed_to(contrast, only_from=_TP.INT64)}
        self.windows = sorted(n for n in limits if _LONGEST_USUAL < n < _ENDLESS)
        # Any whole number that has changed may limit a count, which only a long input reaches.
        whole = [
            n
            for n in (*one_sided, *_narrowed_to(contrast))
            if isinstance(n, int) and _LONGEST_USUAL < n < _ENDLESS
        ]
        self.counts = {m for n in whole for m in (n, 2 * n)} if contrast.is_small else set()
        self.lengths[:0] = sorted(whole) if contrast.is_small else []
        self.largest = max((n for n in one_sided if n < _ENDLESS), default=0)  # Of the changed numbers.
        self.epsilons = sorted(n for n in one_sided if 0 < n <= TINY)[:_MOST_EPSILONS]
        for node in before.nodes if contrast.is_small else ():
            self._read(before, node, is_changed=False, reads_all=True)
        self.bounds = _first(self.bounds, _MOST_NUMBERS)
        self.numbers = _first([*self.bounds, *self.numbers], _MOST_NUMBERS)
        self.lengths = _first(self.lengths, _MOST_NUMBERS)
        self.words = _first((word for flow in contrast.flows for word in _words(flow)), _MOST_WORDS)

        old, new = (Counter(node.op_type for node in nodes) for nodes in (contrast.removed, contrast.added))
        self.alters_a_test_for_nan = any(_tests_for_nan(flow, node) for flow, node in contrast.changed())
        self.subtracts_averages = "Sub" in new and not _AVERAGING.isdisjoint(new)
        self.alters_allowzero = any(int_attribute(node, "allowzero") for _, node in contrast.changed())
        changed = (node for _, node in contrast.changed())
        self.attention_masks = {
            name for node in changed if node.op_type == "Attention" for name in node.input[3:4]
        }
        self.alters_a_lookup = any(op.startswith(("Gather", "Scatter", "OneHot")) for op in old | new)
        self.alters_only_weights = contrast.is_only_in_weights
        self.selects = any(flow.operators & _SELECTING for flow in (before, after))
        self.directions = list(islice(_directions(before), _MOST_DIRECTIONS)) if contrast.is_small else []
        self.divides = any(flow.operators & {"Div", "Mod"} for flow in (before, after))

    def _reach(self, flow: Flow, weight: str, indices: Callable[[int], Array]) -> None:
        """Aim at the altered part of a weight, where only a part of it is read at a time."""
        for node, position in flow.readers[weight]:
            if position == 0 and node.op_type.startswith("Gather"):
                rows = indices(int_attribute(node, "axis"))[:_MOST_ROWS]
                self.rows += rows.tolist()
                self._follow(flow, node.input[1], rows, self.bounds)
            elif position == 0 and node.op_type == "Slice":
                self.lengths += [int(indices(axis)[0]) for axis in range(len(flow.tensors[weight].dims))]

    def _read(self, flow: Flow, node: onnx.NodeProto, *, is_changed: bool, reads_all: bool) -> None:
        op = node.op_type
        is_deciding = op in _DECIDING or node.domain == "ai.onnx.ml"
        if not (is_deciding or reads_all or op in _LENGTH_INPUTS or op == "If"):
            return
        constants = {i: held for i, name in enumerate(node.input) if (held := flow.numbers(name)) is not None}
        operands = [name for i, name in enumerate(node.input) if name and i not in constants]
        for position in _LENGTH_INPUTS.get(op, ()):
            self.lengths += [abs(int(n)) for n in constants.get(position, ()) if math.isfinite(n)]
        if op == "If" and (test := flow.makers.get(node.input[0])):
            self._read(flow, test, is_changed=is_changed, reads_all=False)
        numbers = [n for array in constants.values() for n in array.tolist()] + _attribute_numbers(node)
        if not (is_deciding or reads_all):
            return
        if op in _ROUNDING:
            numbers += [0.5, 1, 1.5, 2.5]
        if op == "Cast" and (largest := _LARGEST_WHOLE.get(int_attribute(node, "to"))) and is_changed:
            numbers.append(largest + 1)
        if op == "Cast" and int_attribute(node, "to") == _TP.FLOAT and is_changed:
            is_narrowed = flow.type_of(node.input[0]).dtype == _TP.DOUBLE
            self.bounds += [_BEYOND_FLOAT] if is_narrowed else []
        if op == "QuantizeLinear" and 1 in constants:
            numbers = [step * constants[1][0].item() for step in (0.5, 1.5, 2.5, 127, 255)]
        if op in ("Mul", "Div", "Pow") or (op in _LENGTH_INPUTS and not is_deciding):
            numbers = []
        found = self.bounds if is_deciding and is_changed else self.numbers
        for name in operands:
            self._follow(flow, name, np.array([*numbers, 0], float), found)

    def _follow(self, flow: Flow, start: str, numbers: Array, found: list[float]) -> None:
        """Add the inputs that give `start` these numbers. A node that cannot be undone is taken to keep them."""
        seen, queue = {start}, [(start, numbers.astype(float), 0)]
        for name, wanted, depth in queue:  # The list grows.
            node = flow.makers.get(name)
            if node is None or depth == _DEPTH:
                found += wanted[np.isfinite(wanted)].tolist()
            elif node.op_type in protos.MEASURING:
                self.lengths += [abs(int(n)) for n in wanted[np.isfinite(wanted)]]
            else:
                for position, operand in enumerate(node.input):
                    if operand and operand not in seen and operand not in flow.tensors:
                        seen.add(operand)
                        queue.append((operand, _undone(flow, node, position, wanted), depth + 1))


def _undone(flow: Flow, node: onnx.NodeProto, position: int, wanted: Array) -> Array:
    op = node.op_type
    with np.errstate(all="ignore"):
        if op in _UNARY:
            return np.asarray(_UNARY[op](wanted))
        if op == "Mul" and node.input[0] == node.input[-1]:
            return np.sqrt(wanted)
        if op in _BINARY and (other := flow.numbers(node.input[1 - position])) is not None:
            undone = _BINARY[op](wanted[:, None], other.astype(float), position == 0)
            return np.asarray(undone).ravel()[:_MOST_NUMBERS]
    return wanted


def _attribute_numbers(node: onnx.NodeProto) -> list[float]:
    """Integers are axes and the like, except in the operators of classical machine learning."""
    numbers = [a.f for a in node.attribute if a.type == a.FLOAT]
    if node.domain == "ai.onnx.ml":
        numbers += [n for a in node.attribute for n in (*a.floats, *a.ints)]
    return _first(numbers, _MOST_NUMBERS)


def _words(flow: Flow) -> Iterator[str]:
    texts = [text for tensor in flow.tensors.values() for text in tensor.string_data]
    for node in flow.nodes:
        for attribute in node.attribute:
            texts += [*attribute.strings, *attribute.t.string_data, attribute.s]
    return (text.decode(errors="replace") for text in texts if text)


def _tests_for_nan(flow: Flow, node: onnx.NodeProto) -> bool:
    """Or for infinity, or uses the outcome of such a test."""
    tests = (node, *filter(None, map(flow.makers.get, node.input)))
    return any(
        test.op_type in ("IsNaN", "IsInf") or (test.op_type == "Equal" and len(set(test.input)) == 1)
        for test in tests
    )


def _directions(flow: Flow) -> Iterator[Array]:
    """For each product with a stored matrix, the signs of the row of inputs that makes its largest sum."""
    for node in flow.nodes:
        tensor = flow.tensors.get(node.input[1]) if node.op_type in _PRODUCTS else None
        matrix = (
            flow.file.read(tensor) if tensor and len(tensor.dims) == 2 and math.prod(tensor.dims) else None
        )
        if matrix is not None:
            columns = (matrix if int_attribute(node, "transB") else matrix.T).astype(float)
            yield np.sign(columns[np.abs(columns).sum(1).argmax()])


def _narrowed_to(contrast: Contrast, only_from: int = 0) -> Iterator[int]:
    casts = (
        int_attribute(node, "to")
        for flow, node in contrast.changed()
        if node.op_type == "Cast" and only_from in (0, flow.type_of(node.input[0]).dtype)
    )
    return (_LARGEST_WHOLE[dtype] for dtype in casts if dtype in _LARGEST_WHOLE)


def _numbers_of(flow: Flow, nodes: list[onnx.NodeProto]) -> set[Any]:
    """The magnitudes of their single constants, and of their short lists of integers."""
    held = (flow.numbers(name) for name in dict.fromkeys(name for node in nodes for name in node.input))
    arrays = (array for array in held if array is not None and (array.size == 1 or array.dtype.kind in "iu"))
    numbers = [n for array in arrays for n in array.tolist()]
    return set(map(abs, numbers + [a.f for node in nodes for a in node.attribute if a.type == a.FLOAT]))


def _first(items: Iterable[Any], most: int) -> list[Any]:
    return list(dict.fromkeys(items))[:most]
