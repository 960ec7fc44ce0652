"""The attributes, constants and weights of a stretch, and in which of them two stretches differ."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np
import onnx

from explorer.errors import brief
from explorer.evidence.probes.partners import moves
from explorer.evidence.reading.contrast import AlteredWeight
from explorer.evidence.reading.flow import Flow, int_attribute
from explorer.evidence.tolerance import rounding_step
from explorer.evidence.tracing.stretches import Stretch
from explorer.graph.constants import from_attribute
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, TensorType, is_float, onnx_dtype, show_array

_SHOWN = 8  # Numbers.
_ROOTS = frozenset({"Sqrt", "Pow"})
_WITHOUT_EFFECT = frozenset({"to", "allowzero", "stash_type", "saturate", "training_mode", "momentum"})


class Parameter(NamedTuple):
    """An attribute of a node, or an input that does not depend on the data."""

    node: onnx.NodeProto
    name: str  # As in the operator's schema.
    role: str  # The same for settings that stand for each other, also in another operator.
    numbers: Array
    stored_as: str = ""  # The name of a constant.

    @property
    def is_float(self) -> bool:
        return is_float(self.numbers.dtype)

    @property
    def is_weight(self) -> bool:
        return self.role.startswith("weight")


class Alteration(NamedTuple):
    ours: Parameter
    theirs: Parameter

    def __str__(self) -> str:
        if self.ours.is_weight:
            return _altered_weight(self.ours, self.theirs)
        subject = self.ours.role.rpartition(" ")[2]
        was, now = (brief(show_array(each.numbers, _SHOWN), 80) for each in self)
        return f"The {subject} is {now} instead of {was}."


def alterations(ours: list[Parameter], theirs: list[Parameter]) -> list[Alteration]:
    """Equal settings cancel out. What is left of a role pairs in order, if each side has as many."""
    left, other_left = [], list(theirs)
    for own in ours:
        equal = (i for i, other in enumerate(other_left) if own.role == other.role and are_equal(own, other))
        if (index := next(equal, None)) is None:
            left.append(own)
        else:
            del other_left[index]
    found: list[Alteration] = []
    for role in dict.fromkeys(own.role for own in left):
        owns, others = ([each for each in side if each.role == role] for side in (left, other_left))
        if len(owns) == len(others):
            found += map(Alteration, owns, others)
    return found


def settings_of(stretch: Stretch, sizes: Container[str]) -> list[Parameter]:
    flow = stretch.run.flow
    nodes = {id(node): node for node in (*stretch.nodes, *stretch.computing)}.values()
    found: list[Parameter] = []
    for node in nodes:
        found += attributes_and_constants(node, flow)
        for position, name in enumerate(node.input):
            if name in sizes:
                sketch = stretch.run.sketches[name]
                numbers = sketch.in_order.astype(np.int64).reshape(sketch.shape)
                found.append(_input(node, position, numbers, flow))
    return found


def attributes_and_constants(
    node: onnx.NodeProto, flow: Flow, *, with_weights: bool = True
) -> Iterator[Parameter]:
    """Also the attributes that are left at their default."""
    schema = protos.schema(protos.op_name(node), _opset(flow))
    defaults = {name: formal.default_value for name, formal in schema.attributes.items()} if schema else {}
    for name, attribute in (defaults | {attribute.name: attribute for attribute in node.attribute}).items():
        if attribute.type and name not in _WITHOUT_EFFECT and (known := from_attribute(attribute)):
            yield Parameter(node, name, name if name == "epsilon" else f"{node.op_type} {name}", known.array)
    for position, name in enumerate(node.input):
        is_wanted = name in flow.tensors and (with_weights or flow.numbers(name) is not None)
        if is_wanted and (numbers := flow.file.read(flow.tensors[name])) is not None:
            yield _input(node, position, numbers, flow)._replace(stored_as=name)


def _input(node: onnx.NodeProto, position: int, numbers: Array, flow: Flow) -> Parameter:
    name = protos.input_name(protos.op_name(node), _opset(flow), position)
    if is_float(numbers.dtype) and numbers.size > 1 and node.op_type not in ("Resize", "Upsample"):
        is_flipped = node.op_type == "Gemm" and position == 1 and int_attribute(node, "transB")
        return Parameter(node, name, f"weight of {numbers.size}", numbers.T if is_flipped else numbers)
    if node.op_type == "Add" and is_float(numbers.dtype) and _goes_under_a_root(node.output[0], flow):
        return Parameter(node, name, "epsilon", numbers.reshape(()))
    is_operand = node.op_type in protos.COMMUTATIVE or name in ("A", "B")
    role = f"{node.op_type} {'constant' if is_operand else name}"
    return Parameter(node, name, role, numbers.reshape(()) if is_operand and numbers.size == 1 else numbers)


def _goes_under_a_root(name: str, flow: Flow) -> bool:
    return any(node.op_type in _ROOTS and at == 0 for node, at in flow.readers_beyond([name], moves))


def _opset(flow: Flow) -> int:
    return protos.opsets(flow.model).get("", 0)


def are_equal(own: Parameter, other: Parameter) -> bool:
    first, second = own.numbers.squeeze(), other.numbers.squeeze()
    return first.shape == second.shape and not _is_altered(first, second).any()


def _is_altered(first: Array, second: Array) -> Array:
    """For each element, by more than the narrower type rounds."""
    if not (is_float(first.dtype) and is_float(second.dtype)):
        return np.asarray(first != second)
    narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
    # A converter to float16 raises tiny weights to the least that it holds, which does not make them others.
    least = 2e-7 if narrow == np.float16 and first.size > 1 else 0
    with np.errstate(all="ignore"):
        a, b = (
            array.astype(narrow).astype(np.promote_types(narrow, np.float32)) for array in (first, second)
        )
        return np.asarray(~np.isclose(b, a, rtol=2 * rounding_step(narrow), atol=least, equal_nan=True))


def _altered_weight(own: Parameter, other: Parameter) -> str:
    first, second = own.numbers.squeeze(), other.numbers.squeeze()
    if first.ndim >= 2 and are_equal(own._replace(numbers=first.swapaxes(-1, -2)), other):
        return f"The weight {own.stored_as} is transposed."
    if not _is_altered(np.sort(first, None), np.sort(second, None)).any():
        return f"The weight {own.stored_as} has its numbers in another order."
    if first.shape != second.shape:
        was, now = (TensorType(onnx_dtype(each.numbers.dtype), each.numbers.shape) for each in (own, other))
        return f"The weight {own.stored_as} has other numbers, and is {now} instead of {was}."
    second = second.reshape(own.numbers.shape)
    return str(AlteredWeight(own.stored_as, own.numbers, second, _is_altered(own.numbers, second)))
