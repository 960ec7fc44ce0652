"""Writing a node for a lower opset, with the same meaning, or saying why that cannot be done.

onnx's converter is not asked: downward it lets pass what has changed its meaning. A node is taken back through each
version of its operator. What the two schemas show is dealt with here, and what they do not in `meanings.py`.
"""

from functools import cache
from itertools import pairwise

import onnx
from onnx.defs import OpSchema

from explorer.graph.calls import attributes_in_each_call, refers_to_attributes
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.graph.inference.effort import Effort
from explorer.graph.opsets import meanings
from explorer.graph.opsets.descent import Descent, NoOlderSpelling
from explorer.graph.proto import protos

LOWEST_OPSET = 11  # Below it, an axis or an index may not be negative, which only a run would show.
_SINGLE = OpSchema.FormalParameterOption.Single


def obstacle(node: Node, opset: int) -> str:
    """Why a standard operator's node cannot be written for this lower opset; empty if it can."""
    try:
        older_spelling(node, opset)
    except NoOlderSpelling as reason:
        return str(reason)
    return ""


def older_spelling(node: Node, opset: int) -> Descent | None:
    """None if the node stays as it is. Raises `NoOlderSpelling`."""
    versions = _versions(node.op, node.scope.opset, opset)
    if not versions:
        raise NoOlderSpelling(f"opset {opset} has no {node.op}")
    if len(versions) == 1:
        return None
    is_shared = refers_to_attributes(node)  # Then it is judged for each call, and respelled once inlined.
    if is_shared and node.op == "Constant":
        return None
    descent = None
    if steps := steps_beyond_types(node.op, node.scope.opset, opset):
        for attributes in attributes_in_each_call(node):
            descent = Descent(node, opset, attributes)
            for newer, older in steps:
                _step_down(descent, newer, older)
    _check_types(node, descent.inputs if descent else list(node.inputs), opset)
    return descent if descent and descent.is_changed and not is_shared else None


@cache
def _versions(op: str, start: int, end: int) -> tuple[OpSchema, ...]:
    """The operator's schemas from the one at `start` down to the one at `end`. Empty if it has none there."""
    oldest = protos.schema(op, end)
    if oldest is None:
        return ()
    later = [each for each in protos.schemas(op) if oldest.since_version < each.since_version <= start]
    return (*reversed(later), oldest)


@cache
def steps_beyond_types(op: str, start: int, end: int) -> list[tuple[OpSchema, OpSchema]]:
    """Most versions only admit more types."""
    return [
        (newer, older)
        for newer, older in pairwise(_versions(op, start, end))
        if meanings.step_for(op, newer.since_version) or _signature(newer) != _signature(older)
    ]


def _signature(schema: OpSchema) -> object:
    attributes = {name: (each.required, each.default_value) for name, each in schema.attributes.items()}
    return attributes, [formal.option for formal in schema.inputs], schema.max_output


def _step_down(descent: Descent, newer: OpSchema, older: OpSchema) -> None:
    if step := meanings.step_for(newer.name, newer.since_version):
        step(descent)
    known = older.attributes
    for name, given in list(descent.attributes.items()):
        if name not in known:  # A new attribute defaults to how the operator behaved before.
            default = newer.attributes[name].default_value
            if not default.type or _value(default) != _value(given):
                raise descent.lacks(name)
            descent.drop(name)
    for position in reversed(range(older.max_input, len(descent.inputs))):
        name = newer.inputs[position].name
        if descent.inputs[position] and name not in known:
            raise descent.lacks(name)
        descent.move_to_attribute(position, name)
    for position, formal in enumerate(older.inputs):
        if formal.option == _SINGLE and not descent.has_input(position):
            raise descent.refusal(f"needs its {formal.name}")
    if len(descent.node.outputs) > older.max_output:
        raise descent.refusal("has fewer outputs")


def _value(attribute: onnx.AttributeProto) -> object:
    return onnx.helper.get_attribute_value(attribute)


def _check_types(node: Node, inputs: list[Value | None], opset: int) -> None:
    """A type that is not known is left to ONNX's checker, which sees the lowered model."""
    bound: dict[str, int] = {}
    for values, formals in zip((inputs, node.outputs), _formal_types(node.op, opset), strict=True):
        for position, value in enumerate(values):
            if value is None or not (value.name or value.made_type):
                continue
            variable, allowed, containers = formals[min(position, len(formals) - 1)]
            if not (dtype := dtype_of(value)):
                if (container := _container(value)) and container not in containers:
                    raise NoOlderSpelling(f"at opset {opset}, {node.op} has no {container} in that place")
                continue
            if dtype not in allowed:
                raise NoOlderSpelling(f"at opset {opset}, {node.op} has no {_name(dtype)} in that place")
            if variable and bound.setdefault(variable, dtype) != dtype:
                raise NoOlderSpelling(
                    f"at opset {opset}, {node.op} cannot mix {_name(bound[variable])} and {_name(dtype)}"
                )


def _container(value: Value) -> str:
    inferred = value.scope.graph.inferences.at(Effort.FROM_INPUTS)
    return inferred.container(value.scope.place, value.name)


Formal = tuple[str, frozenset[int], frozenset[str]]
Formals = list[Formal]
_CONTAINERS = {"seq": "sequence", "optional": "optional"}  # By how a schema spells them.


@cache
def _formal_types(op: str, opset: int) -> tuple[Formals, Formals]:
    """For each input and output: its type variable, unless that may vary, and the types and containers it allows."""
    schema = protos.schema(op, opset)
    assert schema
    dtypes = {f"tensor({_name(dtype)})": dtype for dtype in onnx.TensorProto.DataType.values()}

    def typed(formal: OpSchema.FormalParameter) -> Formal:
        allowed = frozenset(dtypes[text] for text in formal.types if text in dtypes)
        containers = frozenset(_CONTAINERS.get(text.partition("(")[0], "") for text in formal.types)
        return formal.type_str if formal.is_homogeneous else "", allowed, containers

    return list(map(typed, schema.inputs)), list(map(typed, schema.outputs))


def _name(dtype: int) -> str:
    return onnx.TensorProto.DataType.Name(dtype).lower()
