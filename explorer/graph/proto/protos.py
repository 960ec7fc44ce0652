"""Small facts about ONNX's protobuf messages and operator schemas.

Busy loops here and elsewhere go over `field[:]`. A loop over the repeated field itself takes twice as long.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from functools import cache
from typing import TypeVar

import onnx
from google.protobuf.message import Message
from onnx.defs import OpSchema

Body = onnx.GraphProto | onnx.FunctionProto
FunctionKey = tuple[str, str, str]
M = TypeVar("M", bound=Message)

NEWEST_OPSET = onnx.defs.onnx_opset_version()
# Each of these gives another result in every run. So does a Dropout that trains.
RANDOM_OPERATORS = frozenset({
    "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
})  # fmt: skip
MEASURING = frozenset({"Shape", "Size"})  # They read neither the numbers of their input nor its element type.
COMMUTATIVE = frozenset(
    {"Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)  # fmt: skip
INVALID = " (invalid)"  # Ends the `op` of a node that breaks its schema, or has none at its opset.
MADE_BY = "onnx_rewrite_explorer.rule"  # The key in a new node's metadata.
_GRAPH, _GRAPHS = onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS
_PLAIN_ATTRIBUTES = frozenset({onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT})


def copy(message: M) -> M:
    twin = type(message)()
    twin.CopyFrom(message)
    return twin


def remove(items: MutableSequence[M], is_gone: Callable[[M], bool]) -> None:
    kept = [item for item in items if not is_gone(item)]
    del items[:]
    items.extend(kept)


def op_name(node: onnx.NodeProto) -> str:
    """`Clip` for a standard operator, `some.domain.Clip` for any other."""
    return join_op(node.domain, node.op_type)


def join_op(domain: str, op_type: str) -> str:
    """The `op_name` of a node with this domain and type."""
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def split_op(op: str) -> tuple[str, str]:
    """The domain and the type behind an `op_name`."""
    domain, _, op_type = op.rpartition(".")
    return domain, op_type


def is_standard(op: str) -> bool:
    """Whether an `op_name` is of ONNX's own domain."""
    return "." not in op


def label(node: onnx.NodeProto) -> str:
    """Many exporters name no nodes, so a node also goes by its first output."""
    return node.name or next(filter(None, node.output), node.op_type)


def callee(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def called_from(roots: Iterable[Body], known: Mapping[FunctionKey, onnx.FunctionProto]) -> list[FunctionKey]:
    """The functions that these bodies need, directly or through others."""
    called: dict[FunctionKey, None] = {}
    stack = list(roots)
    while stack:
        for key in map(callee, nodes(stack.pop())):
            if key in known and key not in called:
                called[key] = None
                stack.append(known[key])
    return list(called)


def opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in owner.opset_import}


def subgraphs(node: onnx.NodeProto) -> list[tuple[str, onnx.GraphProto]]:
    named = []
    for attribute in node.attribute[:]:
        kind = attribute.type
        if kind == _GRAPH:
            named.append((attribute.name, attribute.g))
        elif kind == _GRAPHS:
            named += [(f"{attribute.name}[{i}]", graph) for i, graph in enumerate(attribute.graphs)]
    return named


def bodies(*roots: Body) -> Iterator[Body]:
    """The roots and every subgraph below them."""
    stack = list(roots)
    while stack:
        yield (body := stack.pop())
        stack += [graph for node in body.node if node.attribute for _, graph in subgraphs(node)]


def nodes(*roots: Body) -> Iterator[onnx.NodeProto]:
    return (node for body in bodies(*roots) for node in body.node)


def count_nodes(model: onnx.ModelProto) -> int:
    return sum(len(body.node) for body in bodies(model.graph, *model.functions))


def tensors(holder: onnx.ModelProto | onnx.NodeProto) -> Iterator[onnx.TensorProto]:
    """The dense ones of `all_tensors`."""
    return (tensor for tensor in all_tensors(holder) if isinstance(tensor, onnx.TensorProto))


def all_tensors(
    holder: onnx.ModelProto | onnx.NodeProto,
) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    """Every initializer and tensor attribute, in subgraphs and functions too."""
    stack: list[Body | onnx.NodeProto]
    stack = [holder] if isinstance(holder, onnx.NodeProto) else [holder.graph, *holder.functions]
    while stack:
        body = stack.pop()
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            yield from body.sparse_initializer
        for node in [body] if isinstance(body, onnx.NodeProto) else body.node:
            for attribute in node.attribute[:]:
                kind = attribute.type
                if kind in _PLAIN_ATTRIBUTES:
                    continue
                if kind == onnx.AttributeProto.TENSOR:
                    yield attribute.t
                elif kind == onnx.AttributeProto.SPARSE_TENSOR:
                    yield attribute.sparse_tensor
                else:
                    yield from attribute.tensors
                    yield from attribute.sparse_tensors
                    stack += [attribute.g, *attribute.graphs]


def given_names(body: Body) -> Iterable[str]:
    """The values that a body has before its first node runs."""
    if isinstance(body, onnx.FunctionProto):
        return body.input
    named: list[onnx.ValueInfoProto | onnx.TensorProto] = [*body.input, *body.initializer]
    return [item.name for item in named] + [sparse.values.name for sparse in body.sparse_initializer]


def input_names(body: Body) -> Iterable[str]:
    return body.input if isinstance(body, onnx.FunctionProto) else [info.name for info in body.input]


def output_names(body: Body) -> Iterable[str]:
    return body.output if isinstance(body, onnx.FunctionProto) else [info.name for info in body.output]


@cache
def schema(op: str, opset: int) -> OpSchema | None:
    """A standard operator's definition at an opset, if it has one there."""
    if not onnx.defs.has(op, opset):
        return None
    definition = onnx.defs.get_schema(op, opset)
    return None if definition.deprecated else definition


def since_version(op: str, opset: int) -> int:
    """The opset in which that definition appeared; 0 if there is none."""
    definition = schema(op, opset)
    return definition.since_version if definition else 0


@cache
def schemas(op: str) -> tuple[OpSchema, ...]:
    """Every version of a standard operator, oldest first."""
    versions, opset = [], onnx.defs.onnx_opset_version()
    while onnx.defs.has(op, opset):
        versions.append(onnx.defs.get_schema(op, opset))
        opset = versions[-1].since_version - 1
    return tuple(definition for definition in reversed(versions) if not definition.deprecated)


@cache
def formal_inputs(op: str, opset: int) -> tuple[tuple[str, str], ...]:
    """The name and the type variable of each input."""
    definition = schema(op, opset)
    return tuple((formal.name, formal.type_str) for formal in definition.inputs) if definition else ()


def input_name(op: str, opset: int, index: int) -> str:
    formals = formal_inputs(op, opset)
    return formals[index][0] if index < len(formals) else f"input {index + 1}"


def type_variable(op: str, opset: int, index: int) -> str:
    formals = formal_inputs(op, opset)
    return formals[min(index, len(formals) - 1)][1] if formals else ""
