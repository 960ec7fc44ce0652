"""A place where a pattern fits, and what a rule can read there."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from explorer.errors import ExplorerError, Unknown
from explorer.graph import protos
from explorer.graph.constants import Constant, constant_of, origin
from explorer.graph.effort import Effort
from explorer.graph.index import Node, Value
from explorer.graph.types import Array, MadeUpSize, TensorType, numpy_dtype
from explorer.matching.align import constant
from explorer.matching.language import Argument, Call, Expr, Hole, Ints, Scalar, as_expr, check_call
from explorer.matching.sizes import Shape

_NUMBERS = (Scalar, Ints)


class Site:
    __slots__ = ("_operands", "bound", "doubted", "effort", "nodes", "reads", "root")

    def __init__(
        self, root: Node, nodes: tuple[Node, ...], bound: dict[Any, Any], effort: Effort = Effort.FROM_INPUTS
    ) -> None:
        self.root = root
        self.nodes = nodes  # In graph order.
        self.bound = bound
        self.effort = effort
        self.reads: list[Expr] = []
        self.doubted = False  # Whether more effort at inference could change what a rule made of this site.
        self._operands: dict[Expr, Any] = {}

    def read(self, part: Expr) -> Any:
        self.reads.append(part)
        if part not in self._operands:
            self._operands[part] = self._convert(part)
        return self._operands[part]

    def _convert(self, part: Expr) -> Any:
        if part not in self.bound:
            raise ExplorerError(
                f"{part._label} is not in the spelling that matched; ask self.spelled() first."
            )
        found = self.bound[part]
        if found is None and isinstance(part, Hole):
            return part._default
        if isinstance(part, _NUMBERS) and (known := constant(found)):
            return known.array.flat[0] if isinstance(part, Scalar) else tuple(known.array.ravel().tolist())
        return Operand(self, found)

    def describe(self, part: Expr) -> str:
        """What a condition read, for its line in the checklist."""
        found = self.bound.get(part)
        label = "the result" if part._label == "pattern" else part._label
        if (known := constant(found)) and isinstance(part, Hole):
            return f"{label} = {known}"
        return f"{label} is {self.type_of(found)}" if isinstance(found, Value) else f"{label} is left out"

    def type_of(self, value: Value) -> TensorType:
        if known := constant_of(value):
            return known.type
        found = value.type(self.effort)
        return found if found.dtype else TensorType(self._implied_dtype(value), found.shape)

    def _implied_dtype(self, value: Value) -> int:
        """What is added to a float is a float, even where inference lost track after a custom operator."""
        alike, stack = {value}, [value]
        while stack:
            current = stack.pop()
            known = constant_of(current)
            if dtype := known.dtype if known else current.type(self.effort).dtype:
                return dtype
            for node in self.nodes:
                if schema := protos.schema(node.op, node.scope.opset):
                    ends = [
                        (v, protos.type_variable(node.op, node.scope.opset, i))
                        for i, v in enumerate(node.inputs)
                    ]
                    ends.append((node.outputs[0], schema.outputs[0].type_str))
                    variables = {variable for v, variable in ends if v is current}
                    if "tensor(int64)" in variables or (node.op == "ConstantOfShape" and "T1" in variables):
                        return onnx.TensorProto.INT64
                    fresh = [v for v, variable in ends if v and variable in variables and v not in alike]
                    alike.update(fresh)
                    stack += fresh
        return 0

    def doubt(self, message: str) -> Unknown:
        self.doubted = True
        return Unknown(message)


class Operand(Expr):
    """A value of the model, as a rule's conditions and replacement see it."""

    def __init__(self, site: Site, found: Value | Constant) -> None:
        self._site = site
        self._found = found
        self._type = site.type_of(found) if isinstance(found, Value) else found.type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operand) and other._found is self._found

    def __hash__(self) -> int:
        return id(self._found)

    def __repr__(self) -> str:
        return f"{self.name} {self._type}"

    @property
    def name(self) -> str:
        return self._found.name if isinstance(self._found, Value) else "an attribute"

    @property
    def dtype(self) -> np.dtype[Any]:
        if not self._type.dtype:
            raise self._site.doubt(f"the type of {self.name} is not known")
        return numpy_dtype(self._type.dtype)

    @property
    def shape(self) -> Shape:
        if self._type.shape is None:
            raise self._doubt()
        return Shape._of(self._type.shape, self._doubt, None if self._is_certain else self._uncertain)

    @property
    def _is_certain(self) -> bool:
        """Declared shapes and symbolic inference are sometimes wrong, and so is onnx after some operators."""
        value = self._found
        if not isinstance(value, Value) or self.is_constant:
            return True
        return value.type() == self._type and value.scope.graph.uncertain_sizes.has_certain_sizes(value)

    def _uncertain(self) -> Unknown:
        return Unknown(f"{self.name} is inferred as {self._type}, which is not certain enough to be stored")

    @property
    def rank(self) -> int:
        if self._type.shape is None:
            raise self._doubt()
        return len(self._type.shape)

    def _doubt(self) -> Unknown:
        known = "is not known" if self._type.shape is None else f"is only known as {self._type}"
        return self._site.doubt(f"the shape of {self.name} {known}")

    @property
    def is_constant(self) -> bool:
        return constant(self._found) is not None

    @property
    def array(self) -> Array:
        """A constant's data, read-only."""
        if (known := constant(self._found)) is None:
            raise ExplorerError(f"{self.name} is no constant; declare its hole as Const().")
        return known.array

    @property
    def stored(self) -> Operand:
        """The initializer or Constant behind a constant that was unsqueezed, reshaped or cast."""
        return (
            Operand(self._site, origin(self._found))
            if self.is_constant and isinstance(self._found, Value)
            else self
        )

    @property
    def as_shape(self) -> Shape:
        """The sizes that this list of integers holds."""
        if self.is_constant:
            return Shape(self.array.tolist())
        node = self._found.producer if isinstance(self._found, Value) else None
        if node and node.op == "Shape" and not node.proto.attribute and node.inputs[0]:
            measured = Operand(self._site, node.inputs[0])
            if measured._is_certain:
                return measured.shape
        names = tuple(MadeUpSize.of(self.name, i) for i in range(self.shape[0]))
        return Shape._of(
            names, lambda: self._site.doubt(f"the sizes in {self.name} are known only at run time")
        )

    def same_as(self, other: Operand) -> bool:
        """Whether both are one value, or the Shape of one value."""
        a, b = (o._found.producer if isinstance(o._found, Value) else None for o in (self, other))
        if a and b and a.op == b.op == "Shape":
            return a.inputs == b.inputs and list(a.proto.attribute) == list(b.proto.attribute)
        return self == other

    @property
    def _node(self) -> Node:
        for node in self._site.nodes:
            if node.outputs[0] is self._found:
                return node
        raise ExplorerError(f"{self.name} is not made by an operator of the pattern.")

    @property
    def op(self) -> str:
        """The operator that matched here."""
        return self._node.op

    @property
    def inputs(self) -> tuple[Operand | None, ...]:
        """The inputs of the node that matched here, in the model's order."""
        return tuple([Operand(self._site, value) if value else None for value in self._node.inputs])

    def replace(self, **changes: object) -> Expr:
        """This node with some inputs or attributes changed, or left out if None. All else is kept."""
        node = self._node
        check_call(node.op, 0, tuple(changes), True)
        arguments = [Argument(as_expr(value), None, name) for name, value in changes.items()]
        return Call(node.op, arguments, original=node)
