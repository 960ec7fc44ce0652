"""Tracing sizes from a model's inputs through the arithmetic that exporters write around each Reshape.

onnx's inference gives up at the -1 in `[batch, length, -1, 16]`, and a transformer has one in every layer. The trace
goes on there. It trusts no declared shape but those of the inputs.

A value is traced through the node that first made it, since no rewrite changes what a value holds. So the answer does
not depend on which decisions were taken before it was asked for.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import onnx

from explorer.graph import exact_operators, protos, size_terms, traced_elements
from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.graph import Node, Value
from explorer.graph.size_terms import Named, Term, Trace, is_size
from explorer.graph.traced_elements import Step
from explorer.graph.traced_shapes import SHAPE_OF, Sizes
from explorer.graph.types import MadeUpSize, TensorType, read_type

# What a node's bounds and sizes raise where they are such that the model cannot run.
_NONSENSE = (IndexError, TypeError, ValueError)


def trace(value: Value) -> Trace:
    traces = value.scope.graph.traces
    stack = [value]
    started: set[Value] = set()
    while stack:
        current = stack[-1]
        node = _maker(current)
        if current in traces:
            stack.pop()
        elif node is None or node.op == "Constant":
            traces[current] = _given(current, node)
        elif current not in started:
            started.add(current)
            stack += [source for source in node.inputs if source and source not in traces]
        else:
            step = Step(node, [traces.get(source, Trace()) if source else None for source in node.inputs])
            traces[current] = _made(current, step)
    return traces[value]


def _maker(value: Value) -> Node | None:
    return value.scope.graph.first_producers.get(value, value.producer)


def _given(value: Value, constant_node: Node | None) -> Trace:
    """An input or a constant."""
    if constant_node and not constant_node.is_provisional and constant_node.proto.attribute:
        known = from_attribute(constant_node.proto.attribute[0], value.scope.graph.weights)
    else:
        known = constant_of(value)
    if known:
        return Trace(known.shape, traced_elements.of_constant(known))
    inferred = _inferred(value)
    if inferred is None or not value.scope.is_main:
        return Trace(_completed(value, inferred))
    sizes = [
        Named(size.name, (value.name, axis)) if isinstance(size, Named) else size
        for axis, size in enumerate(inferred)
    ]
    return Trace(_completed(value, sizes))


def _made(value: Value, step: Step) -> Trace:
    node = step.node
    sizes: Sizes = None
    is_first = node.outputs[0] is value
    is_followed = node.is_standard and not any(attribute.ref_attr_name for attribute in node.proto.attribute)
    if is_followed and is_first and node.op in SHAPE_OF:
        with suppress(*_NONSENSE):
            sizes = SHAPE_OF[node.op](step)
    elif is_followed and exact_operators.is_exact(node):
        sizes = _by_onnx(step, node.outputs.index(value))
    shape = _completed(value, _inferred(value) if sizes is None else sizes)
    if is_followed and is_first:
        with suppress(*_NONSENSE):
            return Trace(shape, traced_elements.elements_of(step, shape))
    return Trace(shape)


def _inferred(value: Value) -> Sizes:
    """As much as is certain of what inference over the whole model says."""
    shape, certainty = value.type().shape, value.scope.graph.uncertain_sizes
    if shape is None or not certainty.has_certain_rank(value):
        return None
    if not certainty.has_certain_sizes(value):
        return [None] * len(shape)
    return [size if isinstance(size, int) else Named(size) for size in shape]


def _completed(value: Value, sizes: Sizes) -> size_terms.Terms | None:
    """A size that is not known gets a name of its own, so that it at least equals itself."""
    if sizes is None:
        return None
    return tuple(
        size
        if size is not None and is_size(size)
        else Named(MadeUpSize.of(value.scope.path, value.name, axis))
        for axis, size in enumerate(sizes)
    )


def _by_onnx(step: Step, output: int) -> Sizes:
    """onnx's inference for one node, with a name standing in for each term."""
    node, opset = step.node, step.node.scope.opset
    names: dict[Term, str] = {}
    types, data = {}, {}
    for value, known in zip(node.inputs, step.inputs, strict=True):
        if value is None or known is None:
            continue
        if known.shape is None:
            return None
        dims = [s if isinstance(s, int) else names.setdefault(s, f"term{len(names)}") for s in known.shape]
        dtype = value.type().dtype
        types[value.name] = TensorType(dtype, tuple(dims)).to_proto()
        if (
            dtype == onnx.TensorProto.INT64
            and known.elements
            and traced_elements.are_integers(known.elements)
        ):
            numbers = known.elements if known.shape else known.elements[0]
            data[value.name] = onnx.numpy_helper.from_array(np.array(numbers, np.int64))
    schema = protos.schema(node.op, opset)
    assert schema
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node.proto, types, data, opset_imports=[onnx.helper.make_opsetid("", opset)]
        )
        shape = read_type(inferred[node.proto.output[output]]).shape
    except Exception:  # The schema's C++ errors arrive as many unrelated types.
        return None
    terms = {name: term for term, name in names.items()}
    return None if shape is None else [size if isinstance(size, int) else terms.get(size) for size in shape]
