"""A small model as plain data, which is easy to vary. Attributes and inputs are alike in it, whatever the opset."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from itertools import zip_longest
from typing import Any

import onnx

from explorer.errors import brief
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, TensorType, onnx_dtype, read_type
from explorer.graph.proto.unofficial import is_unofficial
from explorer.runtimes.ort_quirks import UNCHECKED
from explorer.words import Word

_A = onnx.AttributeProto
_VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
# These have no schema in onnx. With the names of the standard operator inside them, they are filled as that is.
_FUSED_INPUTS = {
    "com.microsoft.FusedConv": ("X", "W", "B", "Z"),
    "com.microsoft.FusedGemm": ("A", "B", "C"),
    "com.microsoft.FusedMatMul": ("A", "B"),
}


class Invalid(Exception):
    """The specimen is no valid model."""


class Supply(Word):
    """How a model gets a leaf. Each ends the sentence "x is …"."""

    CONSTANT = "a constant"
    INPUT = "an input"
    NODE = "a Constant node"
    DEFAULT = "an input with a default"


@dataclass(frozen=True, eq=False)
class Leaf:
    """A value that no step computes: an input, a constant or an attribute."""

    array: Array  # For an input, what it is fed first.
    supply: Supply = Supply.CONSTANT
    free: frozenset[int] = frozenset()  # The axes of an input whose sizes the model does not state.
    is_setting: bool = False  # Whether only some numbers make sense, as for axes or a shape.
    is_literal: bool = False  # Whether the pattern spells it out.

    @property
    def is_fed(self) -> bool:
        return self.supply in (Supply.INPUT, Supply.DEFAULT)

    @property
    def type(self) -> TensorType:
        return TensorType(onnx_dtype(self.array.dtype), self.array.shape)

    def holding(self, array: Array) -> Leaf:
        return replace(self, array=array, free=frozenset(axis for axis in self.free if axis < array.ndim))


@dataclass(frozen=True)
class NodeSketch:
    """A node. Each argument goes by its name in the schema, or by its position if it has no name of its own."""

    op: str
    arguments: Mapping[str, str]
    outputs: tuple[str, ...]
    is_open: bool = True  # Whether the pattern lets further arguments through.


@dataclass(frozen=True, eq=False)
class Specimen:
    opset: int
    steps: tuple[NodeSketch, ...]
    leaves: Mapping[str, Leaf]
    results: tuple[str, ...]
    exposed: tuple[str, ...] = ()  # Inner values that are outputs too.
    names_sizes: bool = True  # Whether equal free sizes share a name. Otherwise they have none.

    def with_leaves(self, leaves: Mapping[str, Leaf]) -> Specimen:
        return replace(self, leaves={**self.leaves, **leaves})

    def without_leaves(self, names: Collection[str]) -> Specimen:
        """Their readers stay, so that the generator chooses them anew."""
        return replace(self, leaves={name: leaf for name, leaf in self.leaves.items() if name not in names})

    def loose_constants(self) -> list[str]:
        """The leaves that the pattern does not spell out. No input is one, since the others suit its shape."""
        leaves = self.leaves.items()
        return [name for name, leaf in leaves if not leaf.is_literal and leaf.supply is not Supply.INPUT]

    def with_step(self, index: int, step: NodeSketch) -> Specimen:
        """Leaves that nothing reads any more are dropped."""
        steps = (*self.steps[:index], step, *self.steps[index + 1 :])
        read = {name for each in steps for name in each.arguments.values()}
        return replace(self, steps=steps, leaves={n: leaf for n, leaf in self.leaves.items() if n in read})

    def fingerprint(self) -> bytes:
        """Equal for the same model with the same inputs."""
        leaves = [
            (name, leaf.type, leaf.array.tobytes(), leaf.supply, sorted(leaf.free))
            for name, leaf in sorted(self.leaves.items())
        ]
        steps = [(step.op, *sorted(step.arguments.items()), step.outputs) for step in self.steps]
        return sha256(repr([self.opset, self.exposed, self.names_sizes, leaves, steps]).encode()).digest()[:8]

    def inputs(self) -> list[str]:
        return [name for name in self.tensors() if self.leaves[name].is_fed]

    def feed(self) -> dict[str, Array]:
        """What it is fed first. An input that has a default is left at that."""
        return {
            name: self.leaves[name].array
            for name in self.inputs()
            if self.leaves[name].supply is Supply.INPUT
        }

    def tensors(self) -> list[str]:
        """The leaves that are no attributes at this opset."""
        names = (
            name
            for step in self.steps
            for key, name in step.arguments.items()
            if name in self.leaves and position_of(step.op, self.opset, key) is not None
        )
        return list(dict.fromkeys(names))

    def to_model(self) -> onnx.ModelProto:
        """With the types of all values. Raises `Invalid`."""
        domains = sorted({protos.split_op(step.op)[0] for step in self.steps} - {""})
        imports = [onnx.helper.make_opsetid("", self.opset)]
        version = max(onnx.helper.find_min_ir_version_for(imports), 7)
        imports += [onnx.helper.make_opsetid(domain, 1) for domain in domains]
        model = onnx.ModelProto(ir_version=version, opset_import=imports)
        graph = model.graph
        graph.name = "site"
        for name in self.tensors():
            self._add_leaf(graph, name)
        graph.node.extend(node_of(step, self.opset, self.leaves) for step in self.steps)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in (*self.results, *self.exposed))
        try:
            model = onnx.shape_inference.infer_shapes(
                model, check_type=True, strict_mode=True, data_prop=True
            )
        except Exception as error:  # Its C++ errors arrive as many unrelated types.
            raise Invalid(brief(error)) from None
        outputs = {info.name for info in model.graph.output}
        protos.remove(model.graph.value_info, lambda info: info.name in outputs)
        for info in model.graph.output:
            if read_type(info.type).shape is None:  # The checker wants a rank.
                dtype, shape = self.types()[info.name]
                info.type.CopyFrom(TensorType(dtype).to_proto())
                info.type.tensor_type.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape or ())
        return model

    def types(self) -> dict[str, TensorType]:
        """Of what the steps compute, on what the inputs are fed first."""
        types: dict[str, TensorType] = {}
        for step in self.steps:
            types |= result_types(step, self.opset, self.leaves, types)
        return types

    def _add_leaf(self, graph: onnx.GraphProto, name: str) -> None:
        leaf = self.leaves[name]
        if leaf.is_fed:
            dims = [
                size if axis not in leaf.free else f"n{size}" if self.names_sizes else None
                for axis, size in enumerate(leaf.array.shape)
            ]
            graph.input.append(onnx.helper.make_tensor_value_info(name, leaf.type.dtype, dims))
        if leaf.supply is Supply.NODE:
            value = onnx.numpy_helper.from_array(leaf.array)
            graph.node.append(onnx.helper.make_node("Constant", [], [name], value=value))
        elif leaf.supply is not Supply.INPUT:
            graph.initializer.append(onnx.numpy_helper.from_array(leaf.array, name))


@cache
def input_names(op: str, opset: int | None = None) -> tuple[str, ...]:
    """The key of each input, by default in the newest opset. Variadic ones are left out."""
    history = protos.schemas(op)
    newest = max(history, key=lambda schema: schema.since_version, default=None)
    schema = newest if opset is None else protos.schema(op, opset)
    if schema is None or newest is None:
        return _FUSED_INPUTS.get(op, ())
    names = [formal.name for formal in schema.inputs if formal.option != _VARIADIC]
    today = [formal.name for formal in newest.inputs]
    return tuple(name if name in today or i >= len(today) else today[i] for i, name in enumerate(names))


def key_at(op: str, position: int, opset: int | None = None) -> str:
    names = input_names(op, opset)
    return names[position] if position < len(names) else str(position)


def position_of(op: str, opset: int, key: str) -> int | None:
    """None for an attribute."""
    names = input_names(op, opset)
    return int(key) if key.isdigit() else names.index(key) if key in names else None


@cache
def attribute_kinds(op: str, opset: int) -> dict[str, int]:
    schema = protos.schema(op, opset)
    return {name: int(formal.type) for name, formal in sorted(schema.attributes.items())} if schema else {}  # type: ignore[call-overload]


def node_of(step: NodeSketch, opset: int, leaves: Mapping[str, Leaf]) -> onnx.NodeProto:
    domain, op_type = protos.split_op(step.op)
    node = onnx.NodeProto(op_type=op_type, domain=domain or None, output=step.outputs)
    inputs, kinds = {}, attribute_kinds(step.op, opset)
    for key, name in step.arguments.items():
        if (position := position_of(step.op, opset, key)) is not None:
            inputs[position] = name
        elif name in leaves and (key in kinds or domain or is_unofficial(step.op)):
            node.attribute.append(_attribute(key, kinds.get(key), leaves[name].array))
        else:
            raise Invalid(f"{step.op} has no {key} at opset {opset}")
    node.input.extend(inputs.get(i, "") for i in range(max(inputs, default=-1) + 1))
    return node


def _attribute(name: str, kind: int | None, array: Array) -> onnx.AttributeProto:
    value: Any = array.tolist()
    try:
        if kind == _A.TENSOR:
            value = onnx.numpy_helper.from_array(array)
        elif kind in (_A.FLOAT, _A.INT):
            value = float(array.item()) if kind == _A.FLOAT else int(array.item())
        elif kind in (_A.FLOATS, _A.INTS):
            value = array.astype(float if kind == _A.FLOATS else int).ravel().tolist()
        return onnx.helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(brief(error)) from None


def result_types(
    step: NodeSketch, opset: int, leaves: Mapping[str, Leaf], computed: Mapping[str, TensorType]
) -> dict[str, TensorType]:
    """On what the inputs are fed first. What onnx cannot infer is taken to be like the first input."""
    node = node_of(step, opset, leaves)
    given = {name: leaves[name].type if name in leaves else computed[name] for name in node.input if name}
    first = next(iter(given.values()), TensorType())
    schema = protos.schema(step.op, opset)
    if schema is None:
        if protos.is_standard(step.op) and not is_unofficial(step.op):
            raise Invalid(f"opset {opset} has no {step.op}")
        if step.op in UNCHECKED and not all(_fits_in(it, first) for it in given.values()):
            raise Invalid("the other operands do not fit in the first")
        return dict.fromkeys(step.outputs, first)
    data = {
        name: onnx.numpy_helper.from_array(leaves[name].array)
        for name in given
        if name in leaves and leaves[name].array.ndim <= 1
    }
    types = {name: found.to_proto() for name, found in given.items()}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=[onnx.helper.make_opsetid("", opset)]
        )
    except Exception as error:  # Its C++ errors arrive as many unrelated types.
        raise Invalid(brief(error)) from None
    found = {name: read_type(inferred.get(name, onnx.TypeProto())) for name in step.outputs}
    return {
        name: TensorType(dtype or first.dtype, first.shape if shape is None else shape)
        for name, (dtype, shape) in found.items()
    }


def _fits_in(part: TensorType, whole: TensorType) -> bool:
    """Whether broadcasting leaves the sizes of `whole` as they are."""
    pairs = zip_longest((part.shape or ())[::-1], (whole.shape or ())[::-1], fillvalue=1)
    return all(size in (1, whole_size) for size, whole_size in pairs)
