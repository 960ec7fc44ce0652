"""A target that the user describes: an opset, and the operators and types that a device has."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx

from explorer.errors import listed
from explorer.graph.calls import called_scope, functions_with_subgraphs
from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.inference.effort import Effort
from explorer.graph.proto import protos
from explorer.graph.proto.types import numpy_dtype
from explorer.rulebook.checks import Assessment
from explorer.rulebook.targets.opset_targets import StandardOnnx
from explorer.rulebook.targets.target import Target

_INDEX_TYPES = {"tensor(int32)", "tensor(int64)"}


@dataclass(frozen=True)
class Abilities:
    """What a list says. None stands for a key that it leaves out. Operators and types have their usual names."""

    opset: int
    operators: frozenset[str] | None = None
    without: frozenset[str] | None = None
    types: frozenset[str] | None = None
    ir_version: int | None = None


class OperatorList(StandardOnnx):
    """It goes by the name of its file, but holds all that the file said, and never reads it again."""

    remedy = "Choose another target, or add that to the list."

    def __init__(self, name: str, abilities: Abilities, path: Path | None = None) -> None:
        super().__init__(abilities.opset)
        self.name = name
        self.abilities = abilities
        self.path = path  # None if it came with a recipe.
        self.ir_version = abilities.ir_version

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, OperatorList) and other.name == self.name and other.abilities == self.abilities
        )

    def __hash__(self) -> int:
        return hash(self.abilities)

    def obstacle(self, node: Node) -> str:
        if node.is_provisional:
            return ""
        if called_scope(node) and self.needs_lowering(node.scope.graph):
            return super().obstacle(node)
        return self._lack(node) or ("" if self._lists_as_its_own(node.op) else super().obstacle(node))

    def needs_lowering(self, graph: Graph) -> bool:
        """Only a lowering inlines a function that holds a subgraph, so such a model needs one at any opset."""
        functions = (
            protos.join_op(domain, name) for domain, name, _ in graph.table(functions_with_subgraphs)
        )
        return super().needs_lowering(graph) or not all(map(self._has, functions))

    def dead_end(self, node: Node) -> str:
        return self._lack_of_types(node)

    def finds_obstacles_in(self, graph: Graph) -> bool:
        """Unlike a plain opset, a list may lack what a standard model of that opset has."""
        return Target.finds_obstacles_in(self, graph)

    def tolerates(self, node: Node) -> bool:
        return False

    def _objection(self, assessment: Assessment, nodes: list[Node]) -> str:
        """Where it is a type that is in the way, other operators on the same type are no way out."""
        root = assessment.site.root
        if (
            self._has(root.op)
            and (lack := self._lack_of_types(root))
            and lack in map(self._lack_of_types, nodes)
        ):
            return f"{lack}, and the target is {self}"
        is_too_new = super()._objection(assessment, nodes)
        return is_too_new and f"this needs opset {assessment.opset}, and {self} has opset {self.opset}"

    def _lists_as_its_own(self, op: str) -> bool:
        """Whether the list names an operator that the standard does not have."""
        return op in (self.abilities.operators or ()) and not protos.schemas(op)

    def _lack(self, node: Node) -> str:
        if node.op == "Constant":  # It is data, like an initializer. Its type counts where it is read.
            return ""
        if not self._has(node.op):
            return f"the list has no {protos.op_name(node.proto)}"
        return self._lack_of_types(node)

    def _lack_of_types(self, node: Node) -> str:
        if self.abilities.types is None:
            return ""
        values = [value for i, value in enumerate(node.inputs) if value and not _is_a_setting(node, i)]
        dtypes = filter(None, map(_dtype_of, [*values, *node.outputs]))
        missing = sorted(set(map(type_name, dtypes)) - self.abilities.types)
        return f"the list has no {listed(missing)}" if missing else ""

    def _has(self, op: str) -> bool:
        if self.abilities.operators is not None:
            return op in self.abilities.operators
        return bool(protos.schemas(op)) and op not in (self.abilities.without or ())


def type_name(dtype: int) -> str:
    return "string" if dtype == onnx.TensorProto.STRING else numpy_dtype(dtype).name


def _dtype_of(value: Value) -> int:
    if known := constant_of(value):
        return known.dtype
    if value.made_type:
        return value.made_type.dtype
    return (dtype_of(value) or value.type(Effort.WITH_DECLARED).dtype) if value.name else 0


def _is_a_setting(node: Node, position: int) -> bool:
    """Constant sizes, axes and indices have to be integers, and a compiler takes them in like attributes."""
    value = node.inputs[position]
    return bool(value and _takes_only_indices(node.op, position) and constant_of(value))


@cache
def _takes_only_indices(op: str, position: int) -> bool:
    inputs = [schema.inputs[position] for schema in protos.schemas(op)[-1:] if position < len(schema.inputs)]
    return any(formal.types <= _INDEX_TYPES for formal in inputs)
