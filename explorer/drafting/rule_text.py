"""Writing the pieces of a rule's source. Whatever comes from a model goes through `repr`, so it stays data."""

import keyword
import textwrap
from typing import Any

import numpy as np

from explorer.errors import ExplorerError
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, is_foreign, numpy_dtype
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns import literals
from explorer.matching.patterns.pieces import Literal
from explorer.rulebook.rule import Rule
from explorer.words import take_name

_INFIX = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "MatMul": "@"}
_IMPORTED = frozenset(
    {"Const", "Expr", "Ints", "Operand", "Rule", "Scalar", "Tensor", "Tensors", "np", "op", "require", "unshared"}
)  # fmt: skip
# Names of a schema's inputs that say nothing without their operator, as single letters do.
_VAGUE = frozenset({"data", "data_0", "input", "inputs"})
_LONGEST_LIST = 16  # Of the numbers that a replacement spells out.
WIDTH = 100


class ClassNames:
    """Gives out the names within one rule's class."""

    def __init__(self) -> None:
        self._taken = {*_IMPORTED, *dir(Rule), *Rule.__annotations__}

    def fresh(self, stem: str) -> str:
        return take_name(self._taken, stem if _is_name(stem) else "value")

    def for_output(self, node: Node) -> str:
        return self.fresh(f"{self.stem_of(node)}_out")

    def stem_of_input(self, node: Node, position: int, is_constant: bool) -> str:
        """What the schema calls it, such as `scale` or `conv_w`. The first plain operand is `x`."""
        formals = protos.formal_inputs(node.op, node.scope.opset)
        if not formals:
            return "weight" if is_constant else "x"
        name = formals[min(position, len(formals) - 1)][0].lower()
        is_vague = len(name) == 1 or name in _VAGUE
        if is_vague and not is_constant and "x" not in self._taken:
            return "x"
        return (
            f"{self.stem_of(node)}_{name}" if is_vague or name in self._taken or not _is_name(name) else name
        )

    @staticmethod
    def stem_of(node: Node) -> str:
        stem = node.proto.op_type.lower()
        return stem if _is_name(stem) else "step"


def check_class_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_") or name in _IMPORTED:
        raise ExplorerError(f"{name!r} cannot name a rule's class; choose a name such as MyRule.")


def example_shape(value: Value) -> tuple[int, ...]:
    return tuple(dim if isinstance(dim, int) else 2 for dim in value.type().shape or ())


def literal(known: Constant) -> str | None:
    """The shortest text that matches a small constant."""
    if not known.key or (known.size != 1 and (len(known.shape) > 1 or known.array.dtype.kind == "f")):
        return None
    items = _items(known.array.reshape(()) if len(known.shape) > 1 else known.array)
    if items is None or not (known.array.dtype.kind == "U" or literals.holds(Literal(items), known)):
        return None
    return repr(items)


def as_data(known: Constant) -> str | None:
    """As a number, a string or a list."""
    items = _items(known.array) if known.size <= _LONGEST_LIST else None
    return None if items is None else repr(items)


def as_array(known: Constant) -> str | None:
    dtype = numpy_dtype(known.dtype)
    if dtype.kind not in "biuf" or is_foreign(dtype):
        return None
    if known.size == 0:
        return f"np.zeros({known.shape}, {dtype.name!r})"
    data = as_data(known)
    return data and f"np.array({data}, {dtype.name!r})"


def _items(array: Array) -> Any:
    """As Python data that reads back the same, or None."""
    if not array.size or array.dtype.kind not in "biufU":
        return None
    if array.dtype.kind != "f":
        return array.tolist()
    shortest = np.array([float(str(item)) for item in array.flat]).reshape(array.shape)
    return shortest.tolist() if np.isfinite(shortest).all() else None


def _is_name(text: str) -> bool:
    return text.isidentifier() and text.isascii() and not keyword.iskeyword(text) and not text.startswith("_")


def comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, WIDTH)]


def call(node: Node, arguments: list[str], keywords: dict[str, str], *, may_be_infix: bool) -> str:
    """Python would work out an infix operator between two numbers itself."""
    if node.op in _INFIX and not keywords and may_be_infix:
        return f" {_INFIX[node.op]} ".join(arguments)
    if schema := protos.schema(node.op, node.scope.opset):
        # A position means what it does in the newest opset, so name the inputs that have moved since.
        newest = [formal.name for formal in protos.schemas(node.op)[-1].inputs]
        own = [formal.name for formal in schema.inputs]
        moved = [i for i, name in enumerate(own) if name in newest and newest.index(name) != i]
        if moved:
            keywords = dict(zip(own[moved[0] :], arguments[moved[0] :], strict=False)) | keywords
            arguments = arguments[: moved[0]]
    domain = "op" if protos.is_standard(node.op) else f"op[{node.proto.domain!r}]"
    op_type = node.proto.op_type
    function = f"{domain}.{op_type}" if _is_name(op_type) else f"getattr({domain}, {op_type!r})"
    pairs = [f"{key}={text}" if _is_name(key) else f"**{{{key!r}: {text}}}" for key, text in keywords.items()]
    return f"{function}({', '.join([*arguments, *pairs])})"
