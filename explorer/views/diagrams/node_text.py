"""What is written of a model's node: briefly in its box, and in full among its details."""

import re
from collections.abc import Callable, Container
from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError
from explorer.graph.constants import constant_of, from_attribute, origin
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import SHOWN, TensorType, show_array, show_dims, show_type_code
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import SMALL

_LONGEST_NUMBERS = 26  # In characters. The details have them all.
_MIN, _MAX = str(-(2**63)), str(2**63 - 1)

TypeOf = Callable[[Value], TensorType]


class Detail(NamedTuple):
    """An attribute or a constant input."""

    line: str
    content: object  # Equal where two settings are known to be the same, without reading a large weight.
    is_routine: bool = False  # Such as `allowzero = 0`. It is written only where it changes.


class ShortTypes:
    """Writes `f32[batch_size,sequence_length,384]` as `f32[b,s,384]`. Different names stay different."""

    def __init__(self) -> None:
        self._short: dict[str, str] = {}

    def __call__(self, found: TensorType) -> str:
        if not found.dtype:
            return ""
        name, bracket, sizes = str(found).partition("[")
        return name + bracket + re.sub(r"[^\W\d][\w.]*", self._shorten, sizes).replace(" ", "")

    def _shorten(self, found: re.Match[str]) -> str:
        name = found[0]
        if name not in self._short:
            starts = [name] if len(name) <= 3 else [name[0], name[:2], name[0] + name[-2:]]
            self._short[name] = next((start for start in starts if start not in self._short.values()), name)
        return self._short[name]


def settings(node: Node, drawn: Container[Value]) -> dict[str, Detail]:
    """By name. `drawn` are the values that come by an arrow."""
    found = {}
    for i, value in enumerate(node.inputs):
        if value and value not in drawn and (known := constant_of(value)):
            name = input_name(node, i)
            if not known.key or len(text := _compact(known)) > _LONGEST_NUMBERS:
                text = _weight(value, known)
            found[name] = Detail(f"{name} = {text}", known.key or (origin(value), known.type))
    for attribute, (name, known) in zip(node.proto.attribute, _attributes(node), strict=True):
        text = show_type_code(name, known) or (_compact(known) if known else "not constant")
        content = known.key if known and known.key else attribute
        found[name] = Detail(f"{name} = {text}", content, _is_routine(node, attribute))
    return found


def _is_routine(node: Node, attribute: onnx.AttributeProto) -> bool:
    """Whether this is a switch at its default. An axis or an epsilon is worth seeing even then."""
    if attribute.name in ("dilations", "strides"):
        return set(attribute.ints) == {1}
    schema = protos.schema(*_definition(node))
    if schema is None or attribute.name not in schema.attributes or attribute.name == "axis":
        return False
    default = schema.attributes[attribute.name].default_value
    is_switch = default.type in (attribute.INT, attribute.STRING) and not attribute.ref_attr_name
    return is_switch and (default.i, default.s) == (attribute.i, attribute.s)


def _compact(known: Constant) -> str:
    return str(known).replace(", ", ",").replace(_MAX, "max").replace(_MIN, "min")


def _weight(value: Value, known: Constant) -> str:
    """`bias[384]`, if its name ends in a word, or else `f32[384]`."""
    stored = origin(value)
    word = re.search(r"(?:^|[./_])([a-z]{1,10})$", stored.name)
    return word[1] + show_dims(known.shape) if word and not stored.producer else str(known.type)


def input_name(node: Node, index: int) -> str:
    return protos.input_name(*_definition(node), index)


def _definition(node: Node) -> tuple[str, int]:
    """The operator and an opset that defines it. One that waits for an upgrade has no schema in the model's."""
    op = node.op.removesuffix(protos.INVALID)
    return op, node.scope.opset if protos.schema(op, node.scope.opset) else protos.NEWEST_OPSET


def is_ahead_of_its_opset(node: Node) -> bool:
    """ONNX Runtime's optimiser writes LayerNormalization at any opset, and runs it."""
    versions = protos.schemas(protos.op_name(node.proto))
    return not node.is_valid and bool(versions) and versions[0].since_version > node.scope.opset


def _attributes(node: Node) -> list[tuple[str, Constant | None]]:
    return [(str(a.name), from_attribute(a, node.scope.graph.weights)) for a in node.proto.attribute]


def details(node: Node, type_of: TypeOf) -> list[tuple[str, str]]:
    rows = [("Node", node.label), ("Operator", node.op)]
    rows += [(name, _data(known) if known else "not constant") for name, known in _attributes(node)]
    rows += [
        (input_name(node, i), about(value, type_of)) for i, value in enumerate(node.inputs[:20]) if value
    ]
    return rows + [("Output", f"{value.name}: {type_of(value)}") for value in node.outputs[:20] if value.name]


def about(value: Value, type_of: TypeOf) -> str:
    known = constant_of(value)
    data = f" = {_data(known)}" if known and known.size <= SMALL else ""
    return f"{value.name}: {type_of(value)}{data}"


def _data(known: Constant) -> str:
    try:
        return show_array(known.array, 16) if SHOWN < known.size <= SMALL else str(known)
    except ValueError:
        return "(damaged data)"
    except ExplorerError as error:  # A rule could not compute it.
        return str(error)
