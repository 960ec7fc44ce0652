"""Writing a function's body as nodes that read one caller's inputs.

ONNX's bodies serve every type and shape, so most of their nodes do nothing at a given site. Copies, Casts to the same
type and whatever is known before a run are left out at once. The family `cleanup` finds the rest.
"""

from contextlib import suppress

import numpy as np
import onnx

from explorer.errors import ExplorerError
from explorer.graph.calls import Attributes, resolved_attributes
from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.evaluation.casts import is_plain
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, numpy_dtype
from explorer.graph.sizes import foldable
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.storage.weights import SMALL
from explorer.matching.build import Builder
from explorer.rulebook.guards import Objection


def write_body(builder: Builder, call: Node, function: onnx.FunctionProto) -> dict[Value, Value]:
    """Returns each new value with the output of `call` that it defines anew: the first, and those in use."""
    values: dict[str, Value | None] = dict(zip(function.input, call.inputs, strict=False))
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.proto.attribute)}
    versions = protos.opsets(function)
    for proto in function.node:
        if protos.subgraphs(proto):
            raise Objection(f"a match cannot bring the subgraph of its {proto.op_type}")
        inputs = [values.get(name) for name in proto.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        count = max((i + 1 for i, name in enumerate(proto.output) if name), default=1)
        outputs = _write(builder, protos.op_name(proto), inputs, resolved_attributes(proto, given), count)
        values.update((name, value) for name, value in zip(proto.output, outputs, strict=False) if name)
        if proto.domain in versions and not protos.is_standard(protos.op_name(proto)):
            builder.nodes[-1].domain_version = versions[proto.domain]
    results: dict[Value, Value] = {}
    for old, name in zip(call.outputs, function.output, strict=False):
        if old.name and (old.users or old.is_output or old.name == call.first_output_name):
            new = values.get(name)
            if new is None:
                raise Objection(f"it does not compute {old.name}")
            results[
                new if new.producer in builder.nodes and new not in results else builder.passed_on(new)
            ] = old
    builder.nodes[:] = _needed_for(results, builder.nodes)
    return results


def _write(
    builder: Builder, op: str, inputs: list[Value | None], attributes: Attributes, outputs: int
) -> tuple[Value, ...]:
    if op == "Constant" and attributes:
        if known := from_attribute(next(iter(attributes.values())), builder.scope.graph.weights):
            return (builder.weight(known),)
    elif op == "CastLike" and inputs[1] and (dtype := builder.type_of(inputs[1]).dtype):
        op, inputs, attributes = (
            "Cast",
            inputs[:1],
            attributes | {"to": onnx.helper.make_attribute("to", dtype)},
        )
    elif op == "Sum" and len(inputs) == 2:
        op = "Add"
    if inputs and (x := inputs[0]):
        if op == "Identity" or (op == "Cast" and _has_type(builder, x, attributes["to"].i)):
            return (x,)
        if (sizes := _known_sizes(op, x, attributes)) is not None:
            return (builder.constant(sizes),)
    node = builder.node(op, inputs, [each.SerializeToString() for each in attributes.values()], outputs)
    return _worked_out(builder, node) or node.outputs


def _has_type(builder: Builder, x: Value, dtype: int) -> bool:
    """An 8-bit float may saturate even then."""
    return builder.type_of(x).dtype == dtype and is_plain(numpy_dtype(dtype))


def _known_sizes(op: str, x: Value, attributes: Attributes) -> Array | None:
    """Of a Shape of the caller's input, and of a Size that counts the axes of one."""
    if op == "Size" and (maker := x.producer) and maker.op == "Shape" and not maker.proto.attribute:
        source = maker.inputs[0]
        shape = fact_of(source).shape if source and source.name else None
        return None if shape is None else np.array(len(shape), np.int64)
    if op != "Shape" or not x.name or (shape := fact_of(x).shape) is None:
        return None
    start, end = (attributes[name].i if name in attributes else None for name in ("start", "end"))
    sizes = shape[start:end]
    return np.array(sizes, np.int64) if all(isinstance(size, int) for size in sizes) else None


def _worked_out(builder: Builder, node: Node) -> tuple[Value] | None:
    """Only small constants, since each caller gets its own."""
    constants = [constant_of(value) for value in node.inputs]
    if foldable.is_on_constants(node) and all(known.size <= SMALL for known in constants if known):
        with suppress(ExplorerError):
            if (result := foldable.folded(node, constants)).size <= SMALL:
                return (builder.weight(result),)
    return None


def _needed_for(results: dict[Value, Value], nodes: list[Node]) -> list[Node]:
    needed: set[Value | None] = set(results)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1]
