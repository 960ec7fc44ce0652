"""Turning an expression into nodes for a given opset, and inferring what they yield."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from explorer.errors import ExplorerError, Unknown, brief
from explorer.graph import protos
from explorer.graph.constants import Constant, cast, constant_of
from explorer.graph.index import Node, Scope, Value
from explorer.graph.types import UNKNOWN, Array, TensorType, numpy_dtype, read_type
from explorer.matching import slots
from explorer.matching.align import constant
from explorer.matching.language import Call, Expr, Literal, OneOf, walk
from explorer.matching.site import Operand

_A = onnx.AttributeProto
Frozen = tuple[int, tuple[int, ...], bytes]


def operators(expr: Expr) -> list[str]:
    if isinstance(expr, Call) and not any(argument.expr._heads for argument in expr.arguments):
        return [expr.op]  # The usual replacement is one operator.
    return [call.op for call in walk(expr) if isinstance(call, Call)]


def lowest_opset(wanted: Iterable[str], start: int) -> int:
    """The first opset from `start` on that has all these operators."""
    return _lowest_opset(frozenset([op for op in wanted if "." not in op]), start)


@lru_cache(maxsize=1024)
def _lowest_opset(ops: frozenset[str], start: int) -> int:
    for opset in range(start, onnx.defs.onnx_opset_version() + 1):
        if all(protos.schema(op, opset) for op in ops):
            return opset
    raise ExplorerError(f"No opset from {start} on has {' and '.join(sorted(ops))}; use other operators.")


class Builder:
    """The nodes it makes are drafts: they read the model's values, but the model knows nothing of them."""

    def __init__(self, scope: Scope, opset: int, type_of: Callable[[Value], TensorType]) -> None:
        self.scope = scope
        self.opset = opset
        self.type_of = type_of
        self.nodes: list[Node] = []
        self.copies: dict[Node, Node] = {}
        self.made: dict[Expr, Value] = {}
        self.objection: str | None = None  # The first thing that an operator's schema refused.
        self.doubt: Unknown | None = None

    def result(self, expr: Expr, dtype: int) -> Value:
        """A value that a new node produces, even if `expr` only passes one on."""
        value = self.value(expr, dtype)
        if value is None:
            raise ExplorerError("The replacement is None; return an expression such as op.Relu(self.x).")
        return value if value.producer in self.nodes else self.node("Identity", [value], []).outputs[0]

    def value(self, expr: Expr, dtype: int = 0) -> Value | None:
        if isinstance(expr, Operand) and isinstance(expr._found, Value):
            return expr._found
        if expr in self.made:
            return self.made[expr]
        if isinstance(expr, Call):
            self.made[expr] = self._call(expr)
            return self.made[expr]
        if isinstance(expr, OneOf):
            return self.value(expr.options[0], dtype)
        data = self.data(expr)
        if data is None:
            return None
        array = np.asarray(data)
        if not isinstance(data, np.ndarray | np.generic):  # A plain number takes the type of its neighbour.
            usual = np.dtype(np.float32) if array.dtype.kind == "f" and array.size else np.dtype(np.int64)
            array = cast(array, numpy_dtype(dtype) if dtype else usual)
        return self.constant(array)

    def data(self, expr: Expr) -> Any:
        if isinstance(expr, Literal):
            return expr.value
        if isinstance(expr, Operand) and (known := constant(expr._found)):
            return known.array
        raise ExplorerError(f"A constant is needed in place of {expr._label or expr!r}; is `self.` missing?")

    def constant(self, array: Array) -> Value:
        known = Constant.of(array.copy())
        proto = _draft("Constant", (_attribute("value", _A.TENSOR, array),)) if known.key else None
        if proto is None:
            proto = onnx.helper.make_node("Constant", [], [], value=onnx.numpy_helper.from_array(array))
        value = self._add(proto, "Constant", [], [known.type]).outputs[0]
        value.constant = known
        return value

    def _call(self, call: Call) -> Value:
        original = call.original
        inputs = dict(enumerate(original.inputs)) if original else {}
        attributes = {a.name: a.SerializeToString() for a in original.proto.attribute} if original else {}
        located = [slots.locate(call.op, self.opset, argument) for argument in call.arguments]
        for slot in sorted(
            located, key=lambda slot: isinstance(slot.expr, Literal)
        ):  # Numbers need a neighbour.
            if slot.position is not None:
                dtype = self._dtype(call.op, slot.position, inputs) if isinstance(slot.expr, Literal) else 0
                inputs[slot.position] = self.value(slot.expr, dtype)
            elif (data := self.data(slot.expr)) is None:
                attributes.pop(slot.name, None)
            elif (kind := _attribute_kind(call.op, self.opset, slot.name)) is not None:
                attributes[slot.name] = _attribute(slot.name, kind, np.asarray(data), data)
            elif not (slot.default and slots.holds(Literal(data), slot.default)):
                self.objection = self.objection or f"{call.op} has no {slot.name} at opset {self.opset}"
        last = max((i for i, value in inputs.items() if value), default=-1)
        ordered = [inputs.get(i) for i in range(last + 1)]
        node = self.node(
            call.op, ordered, list(attributes.values()), len(original.outputs) if original else 1
        )
        if original:
            self.copies[node] = original
        return node.outputs[0]

    def _dtype(self, op: str, position: int, inputs: dict[int, Value | None]) -> int:
        variable = protos.type_variable(op, self.opset, position)
        if variable == "tensor(int64)":
            return onnx.TensorProto.INT64
        for i, value in inputs.items():
            if (
                value
                and i != position
                and (op == "Pow" or variable == protos.type_variable(op, self.opset, i) != "")
            ):
                return self.type_of(value).dtype
        return 0

    def node(self, op: str, inputs: list[Value | None], attributes: list[bytes], outputs: int = 1) -> Node:
        types = tuple([self.type_of(value) if value else None for value in inputs])
        untyped = [
            value for value, found in zip(inputs, types, strict=True) if value and found and not found.dtype
        ]
        results = [UNKNOWN] * outputs
        if untyped:
            if "." not in op and untyped[0].made_type is None:
                self.doubt = self.doubt or Unknown(f"the type of {untyped[0].name} is not known")
        elif "." not in op:
            small = tuple([_small_integers(value, found) for value, found in zip(inputs, types, strict=True)])
            inferred = _infer(op, self.opset, tuple(attributes), types, small, outputs)
            if isinstance(inferred, str):
                self.objection = self.objection or inferred
            else:
                results = [result.with_sizes_from(filter(None, types)) for result in inferred]
        return self._add(_draft(op, tuple(attributes)), op, inputs, results)

    def _add(
        self, proto: onnx.NodeProto, op: str, inputs: list[Value | None], types: list[TensorType]
    ) -> Node:
        node = Node(proto, op, tuple(inputs), self.scope)
        node.outputs = tuple([Value("", self.scope, node) for _ in types])
        for value, made_type in zip(node.outputs, types, strict=True):
            value.made_type = made_type
        self.nodes.append(node)
        return node


def _small_integers(value: Value | None, found: TensorType | None) -> Frozen | None:
    known = constant_of(value) if found and found.dtype == onnx.TensorProto.INT64 else None
    return known.key if known else None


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
    encode = _encode if array.size <= 8 else _encode.__wrapped__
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


@lru_cache(maxsize=1024)
def _draft(op: str, attributes: tuple[bytes, ...]) -> onnx.NodeProto:
    domain, _, op_type = op.rpartition(".")
    return onnx.NodeProto(op_type=op_type, domain=domain or None, attribute=map(_A.FromString, attributes))


@lru_cache(maxsize=4096)
def _infer(
    op: str,
    opset: int,
    attributes: tuple[bytes, ...],
    types: tuple[TensorType | None, ...],
    small: tuple[Frozen | None, ...],
    outputs: int,
) -> list[TensorType] | str:
    """The output types, or what the operator's schema holds against the node."""
    if (schema := protos.schema(op, opset)) is None:
        return f"opset {opset} has no {op}"
    node = protos.copy(_draft(op, attributes))
    if any(attribute.ref_attr_name for attribute in node.attribute):
        return [UNKNOWN] * outputs
    names = [f"input{i}" if found else "" for i, found in enumerate(types)]
    node.input.extend(names)
    node.output.extend(f"output{i}" for i in range(outputs))
    given = {name: found.to_proto() for name, found in zip(names, types, strict=True) if found}
    data = {
        name: onnx.TensorProto(data_type=known[0], dims=known[1], raw_data=known[2])
        for name, known in zip(names, small, strict=True)
        if known
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, given, data, opset_imports=[onnx.helper.make_opsetid("", opset)]
        )
    except Exception as error:  # The schema's C++ errors arrive as many unrelated types.
        return f"{op} refuses {', '.join(map(str, filter(None, types)))} ({brief(error, 160)})"
    return [read_type(inferred[name]) if name in inferred else UNKNOWN for name in node.output]
