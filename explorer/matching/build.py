"""Turning a formula into nodes for a given opset, and inferring what they yield."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from explorer.errors import ExplorerError, Unknown
from explorer.graph.constants import constant_of
from explorer.graph.evaluation.casts import cast
from explorer.graph.graph import Node, Scope, Value
from explorer.graph.inference.one_node import Frozen, infer_node, unwired_proto
from explorer.graph.proto import protos
from explorer.graph.proto.types import UNKNOWN, Array, TensorType, numpy_dtype
from explorer.graph.storage.constant_data import SHORT, Constant
from explorer.matching.patterns import arguments, literals
from explorer.matching.patterns.found import constant
from explorer.matching.patterns.pieces import Call, Choice, Given, Literal, Output, Piece, walk

_A = onnx.AttributeProto
_INT64 = onnx.TensorProto.INT64


def operators(formulas: Iterable[Piece]) -> list[str]:
    return [piece.op for piece in walk(*formulas) if isinstance(piece, Call)]


def lowest_opset(wanted: Iterable[str], start: int) -> int:
    """The first opset from `start` on that has all these operators."""
    return _lowest_opset(tuple(wanted), start)


@lru_cache(maxsize=1024)
def _lowest_opset(wanted: tuple[str, ...], start: int) -> int:
    ops = set(filter(protos.is_standard, wanted))
    for opset in range(start, onnx.defs.onnx_opset_version() + 1):
        if all(protos.schema(op, opset) for op in ops):
            return opset
    raise ExplorerError(f"No opset from {start} on has {' and '.join(sorted(ops))}; use other operators.")


class Builder:
    """Makes the nodes of a formula. They read the model's values, but the model knows nothing of them yet."""

    def __init__(self, scope: Scope, opset: int, type_of: Callable[[Value], TensorType]) -> None:
        self.scope = scope
        self.opset = opset
        self.type_of = type_of
        self.nodes: list[Node] = []
        self.copies: dict[Node, Node] = {}
        self.made: dict[Call, Node] = {}
        self.objection: str | None = None  # The first thing that an operator's schema refused.
        self.doubt: Unknown | None = None
        self.has_taken_data = False  # Whether its nodes hold numbers of the model, other than short ones.
        self._weights: dict[Constant, Value] = {}

    def results(self, formulas: dict[Value, Piece]) -> dict[Value, Value]:
        """Build the formula for each of the model's values. Returns each new value with the one it defines anew."""
        results: dict[Value, Value] = {}
        for old, formula in formulas.items():
            new = self.result(formula, self.type_of(old).dtype)
            if new in results:  # One output cannot have two names.
                new = self.passed_on(new)
            results[new] = old
        return results

    def copy_from(self, other: "Builder", counterparts: dict[Any, Any], names: dict[str, str]) -> None:
        """Make the nodes that `other` has made for a like site, whose sizes have these `names` here.

        `counterparts` of its values gains the new ones.
        """
        for old in other.nodes:
            types = [output.type() for output in old.outputs]
            inputs = list(map(counterparts.__getitem__, old.inputs))
            node = self.add(
                old.proto, old.op, inputs, [each.renamed(names) for each in types] if names else types
            )
            node.is_provisional, node.serialised_attributes = old.is_provisional, old.serialised_attributes
            for output, value in zip(old.outputs, node.outputs, strict=True):
                counterparts[output], value.constant = value, output.constant
            if original := other.copies.get(old):
                self.copies[node] = counterparts[original.outputs[0]].producer

    def result(self, piece: Piece, dtype: int) -> Value:
        """A value that a new node produces, even if `piece` only passes one on."""
        value = self.value(piece, dtype)
        if value is None:
            raise ExplorerError("The replacement is None; return an expression such as op.Relu(self.x).")
        return value if value.producer in self.nodes else self.passed_on(value)

    def passed_on(self, value: Value) -> Value:
        """A result that is just `value`. The edit will rewire its readers instead of adding this Identity."""
        node = self.node("Identity", [value], [])
        node.is_provisional = True
        return node.outputs[0]

    def value(self, piece: Piece, dtype: int = 0) -> Value | None:
        if isinstance(piece, Given):
            if isinstance(piece.found, Value):
                return piece.found
            self.has_taken_data = True
            return self.weight(piece.found)
        if isinstance(piece, Call):
            return self._node_for(piece).outputs[0]
        if isinstance(piece, Output):
            return self._node_for(piece.call).outputs[piece.index]
        if isinstance(piece, Choice):
            return self.value(piece.options[0], dtype)
        data = self.data(piece)
        if data is None:
            return None
        array = np.asarray(data)
        if not isinstance(data, np.ndarray | np.generic):  # A plain number takes the type of its neighbour.
            usual = np.dtype(np.float32) if array.dtype.kind == "f" and array.size else np.dtype(np.int64)
            array = cast(array, numpy_dtype(dtype) if dtype else usual)
        return self.constant(array)

    def data(self, piece: Piece) -> Any:
        if isinstance(piece, Literal):
            return piece.value
        if isinstance(piece, Given) and (known := constant(piece.found)):
            self.has_taken_data |= known.key is None
            return known.array
        if isinstance(piece, Given) and isinstance(piece.found, Value):
            raise ExplorerError(f"A constant is needed in place of {piece.found.name}; use a Const() hole.")
        name = piece.label or "an expression"
        raise ExplorerError(f"A constant is needed in place of {name!r}; is `self.` missing?")

    def constant(self, array: Array) -> Value:
        return self.weight(Constant.of(array.copy()))

    def weight(self, known: Constant) -> Value:
        """A constant that will be exported as an initializer. Only a short one is read now."""
        if known in self._weights:
            return self._weights[known]
        is_short = known.key and known.dtype != onnx.TensorProto.STRING
        attributes = (_attribute("value", _A.TENSOR, known.array),) if is_short else ()
        node = self.add(unwired_proto("Constant", attributes), "Constant", [], [known.type])
        node.is_provisional = True
        node.outputs[0].constant = known
        self._weights[known] = node.outputs[0]
        return node.outputs[0]

    def _node_for(self, call: Call) -> Node:
        if call not in self.made:
            self.made[call] = self._build(call)
        return self.made[call]

    def _build(self, call: Call) -> Node:
        original = call.original
        inputs = dict(enumerate(original.inputs)) if original else {}
        attributes = {a.name: a.SerializeToString() for a in original.proto.attribute[:]} if original else {}
        numbers = []  # They come last, since they take a neighbour's type.
        for piece, given_position, keyword in call.arguments:
            name, position, default = arguments.place_of(call.op, self.opset, given_position, keyword)
            if position is not None and isinstance(piece, Literal):
                numbers.append((position, piece))
            elif position is not None:
                inputs[position] = self.value(piece)
            elif (data := self.data(piece)) is None:
                attributes.pop(name, None)
            elif (kind := _attribute_kind(call.op, self.opset, name)) is not None:
                attributes[name] = _attribute(name, kind, np.asarray(data), data)
            elif not (default and literals.holds(Literal(data), default)):
                self.objection = self.objection or f"{call.op} has no {name} at opset {self.opset}"
        for position, number in numbers:
            dtype = 0 if number.value is None else self._dtype(call.op, position, inputs)
            inputs[position] = self.value(number, dtype)
        ordered = list(map(inputs.get, range(max(inputs) + 1))) if inputs else []
        while ordered and ordered[-1] is None:
            ordered.pop()
        outputs = len(original.outputs) if original else call.outputs or 1
        # From opset 18 on, a Split that is given no sizes has to state how many outputs it has.
        counter = arguments.OUTPUT_COUNTS.get(call.op)
        if counter and len(ordered) == 1 and _attribute_kind(call.op, self.opset, counter):
            attributes.setdefault(counter, _attribute(counter, _A.INT, np.asarray(outputs)))
        node = self.node(call.op, ordered, list(attributes.values()), outputs)
        if original:
            self.copies[node] = original
        return node

    def _dtype(self, op: str, position: int, inputs: dict[int, Value | None]) -> int:
        variable = protos.type_variable(op, self.opset, position)
        if variable == "tensor(int64)":
            return _INT64
        for i, value in inputs.items():
            if (
                value
                and i != position
                and (op == "Pow" or variable == protos.type_variable(op, self.opset, i) != "")
            ):
                return self.type_of(value).dtype
        return 0

    def node(self, op: str, inputs: list[Value | None], attributes: list[bytes], outputs: int = 1) -> Node:
        results = self._result_types(op, inputs, attributes, outputs) if protos.is_standard(op) else None
        node = self.add(unwired_proto(op, tuple(attributes)), op, inputs, results or [UNKNOWN] * outputs)
        node.serialised_attributes = tuple(attributes)
        return node

    def _result_types(
        self, op: str, inputs: list[Value | None], attributes: list[bytes], outputs: int
    ) -> list[TensorType] | None:
        """None if they cannot be told. Then `doubt` or `objection` may say why."""
        types: list[TensorType | None] = []
        small: list[Frozen | None] = []
        for value in inputs:
            found = self.type_of(value) if value else None
            if value and found and not found.dtype:
                if value.made_type is None:
                    self.doubt = self.doubt or Unknown(f"the type of {value.name} is not known")
                return None
            known = constant_of(value) if found and found.dtype == _INT64 else None
            types.append(found)
            small.append(known.key if known else None)
        inferred = infer_node(op, self.opset, tuple(attributes), tuple(types), tuple(small), outputs)
        if isinstance(inferred, str):
            self.objection = self.objection or inferred
            return None
        return inferred

    def add(
        self, proto: onnx.NodeProto, op: str, inputs: list[Value | None], types: list[TensorType]
    ) -> Node:
        node = Node(proto, op, tuple(inputs), self.scope)
        for made_type in types:
            value = Value("", self.scope, node)
            value.made_type = made_type
            node.outputs += (value,)
        self.nodes.append(node)
        return node


@lru_cache(maxsize=1024)
def _attribute_kind(op: str, opset: int, name: str) -> int | None:
    """UNDEFINED for another domain, where the value decides. None if the operator has no such attribute."""
    if (schema := protos.schema(op, opset)) is None:
        return _A.UNDEFINED
    return int(schema.attributes[name].type) if name in schema.attributes else None  # type: ignore[call-overload]


def _attribute(name: str, kind: int, array: Array, given: object = None) -> bytes:
    if kind == _A.TENSOR and array.dtype == np.float64 and isinstance(given, float | list | tuple):
        array = array if isinstance(given, np.generic) else array.astype(np.float32)
    if array.dtype.kind in "OSU":
        return onnx.helper.make_attribute(name, array.tolist()).SerializeToString()
    encode = _encode if array.size <= SHORT else _encode.__wrapped__
    return encode(name, kind, array.dtype, array.shape, array.tobytes())


@lru_cache(maxsize=4096)
def _encode(name: str, kind: int, dtype: np.dtype[Any], shape: tuple[int, ...], data: bytes) -> bytes:
    array = np.frombuffer(data, dtype).reshape(shape)
    value: Any = array.tolist()
    if kind == _A.TENSOR:
        value = onnx.numpy_helper.from_array(array)
    elif kind in (_A.FLOAT, _A.INT):
        value = float(array.item()) if kind == _A.FLOAT else array.item()
    elif kind in (_A.FLOATS, _A.INTS):
        value = (array.astype(float) if kind == _A.FLOATS else array).ravel().tolist()
    return onnx.helper.make_attribute(name, value, attr_type=kind or None).SerializeToString()
