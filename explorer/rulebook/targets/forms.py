"""The *form* of a match or a node: what a runtime sees of it, without names, weights and the exact sizes.

A runtime that is right on one site of a form is taken to be right on all, in any model.
"""

from collections.abc import Callable
from hashlib import blake2b

import onnx

from explorer.graph.constants import constant_of
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType
from explorer.rulebook.checks import Assessment

_FEW = 8  # Integers that are settings, such as axes and sizes.
_WITH_DATA = frozenset(
    getattr(onnx.AttributeProto, kind) for kind in ("TENSOR", "TENSORS", "SPARSE_TENSOR", "GRAPH", "GRAPHS")
)


def form_of(assessment: Assessment) -> str:
    """It stays the same whatever is decided around the match."""
    site, nodes = assessment.site, _new_nodes(assessment)
    places = {value: (i, j) for i, node in enumerate(nodes) for j, value in enumerate(node.outputs)}
    new = [
        (
            _operator(node, assessment.opset),
            [value and (places.get(value) or _operand(value, site.type_of)) for value in node.inputs],
        )
        for node in nodes
    ]
    results = assessment.replacement.results if assessment.replacement else ()
    folded = [_sizes(known.type) for known in map(constant_of, results) if known]
    return _digest(sorted({node.op for node in site.nodes}), site.dtype_of(site.root.outputs[0]), new, folded)


def form_in_place(assessment: Assessment) -> str:
    """With the operators around it, since a runtime's optimiser merges new nodes with those."""
    if not _new_nodes(assessment):
        return form_of(assessment)
    makers, results = surroundings(assessment)
    readers = {reader.op for value in results for reader in value.users}
    return _digest(form_of(assessment), sorted({node.op for node in makers}), sorted(readers))


def surroundings(assessment: Assessment) -> tuple[list[Node], list[Value]]:
    """The nodes that feed a match, and its results."""
    site, replacement = assessment.site, assessment.replacement
    read = (value for node in site.nodes for value in node.inputs if value and not constant_of(value))
    makers = [value.producer for value in read if value.producer and value.producer not in site.nodes]
    return makers, list(replacement.results.values()) if replacement else []


def form_of_node(node: Node, opset: int, dtypes: tuple[int | None, ...]) -> str:
    """Coarser, since it is asked of every node, and only whether the runtime has the operator."""
    modes = [attribute.s for attribute in node.proto.attribute if attribute.s]
    return _digest(protos.since_version(node.op, opset), dtypes[:_FEW], modes)


def exact_form_of_node(node: Node) -> str:
    operands = [value and _operand(value, Value.type) for value in node.inputs]
    return _digest(_operator(node, node.scope.opset), operands, [bool(value.name) for value in node.outputs])


def _new_nodes(assessment: Assessment) -> list[Node]:
    nodes = assessment.new_nodes
    return [node for node in nodes if not node.is_provisional and node.op != "Constant"]


def _operator(node: Node, opset: int) -> object:
    attributes = [a.name if a.type in _WITH_DATA else a.SerializeToString() for a in node.proto.attribute]
    return node.op, protos.since_version(node.op, opset), attributes, len(node.outputs)


def _operand(value: Value, type_of: Callable[[Value], TensorType]) -> object:
    """Of a size or a setting it counts whether it is unknown, negative, 0, 1 or more."""
    known = constant_of(value)
    declared = known.type if known else type_of(value)
    dtype, sizes = declared.dtype, _sizes(declared)
    if known is None:
        return dtype, sizes
    if known.dtype == onnx.TensorProto.INT64 and known.size <= _FEW:
        return dtype, sizes, [max(-2, min(number, 2)) for number in known.array.ravel().tolist()]
    return dtype, sizes, known.array.tolist() if known.size == 1 else "constant"


def _sizes(declared: TensorType) -> object:
    return declared.shape and [min(size, 2) if isinstance(size, int) else None for size in declared.shape]


def _digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()
