"""The holes and constants of a drafted rule: what is the same at every site stays, and what varies is a hole."""

from dataclasses import dataclass

import numpy as np
import onnx

from explorer.changes.sameness import are_equal
from explorer.drafting.rule_text import ClassNames, as_array, as_data, example_shape, literal
from explorer.graph.graph import Value
from explorer.graph.proto.types import is_float, numpy_dtype
from explorer.graph.storage.constant_data import Constant

_PLAIN = {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64}  # The types that bare numbers stand for.

Column = list[Constant | None]  # What each site has in one place. None is an attribute that is left out.


@dataclass
class DraftHole:
    name: str
    kind: str  # Its class in the rule language.
    options: list[str]
    values: list[Value]  # One for each site. An attribute has none.
    column: Column  # Empty unless it holds constants.
    is_read: bool = False  # By the replacement.
    copy_of: "DraftHole | None" = None  # An earlier hole that holds an equal weight at every site.

    def __str__(self) -> str:
        return f"{self.name} = {self.kind}({', '.join(self.options)})"

    def read(self) -> str:
        self.is_read = True
        return f"self.{self.name}"


class DraftArguments:
    """Writes the pattern's arguments first, and then the replacement's in terms of those."""

    def __init__(self, names: ClassNames, *, joins_equal_constants: bool) -> None:
        self.holes: list[DraftHole] = []
        self._names = names
        self._joins_equal_constants = joins_equal_constants
        self._literals: list[Column] = []  # Those among the pattern's inputs.

    def tensor(self, stem: str, options: list[str], values: list[Value]) -> DraftHole:
        shape = example_shape(values[0])
        return self._add(stem, "Tensor", [*options, f"example={shape}"] if shape else options, values, [])

    def tensors(self, run: list[Value]) -> DraftHole:
        """For any number of inputs, of which the first site has these."""
        return self._add("parts", "Tensors", [f"example={list(map(example_shape, run))}"], [], [])

    def as_read(self, text: str) -> str:
        """One of the pattern's arguments, as the replacement writes it."""
        name = text.removeprefix("*")
        return next((text.replace(name, hole.read()) for hole in self.holes if hole.name == name), text)

    def pattern_input(self, stem: str, options: list[str], values: list[Value], column: Column) -> str:
        first = column[0]
        assert first
        if any(value.has_default for value in values):
            kind = "Tensor"  # An input's default is a weight to optimisers, but no constant to a pattern.
        elif _is_fixed(column) and (text := literal(first)):
            self._literals.append(column)
            return text
        else:
            kind = "Const"
        candidates = (hole for hole in self.holes if self._joins_equal_constants or hole.values == values)
        equal = next((hole for hole in candidates if _are_equal(hole.column, column)), None)
        is_short = kind == "Const" and all(known and known.key for known in column)
        if equal and (equal.values == values or (is_short and equal.kind == kind)):
            return equal.name
        is_listed = first.key and first.dtype == onnx.TensorProto.INT64
        example = as_array(first) if is_listed else str(first.shape)
        hole = self._add(stem, kind, [*options, f"example={example}"], values, column)
        hole.copy_of = equal
        return hole.name

    def pattern_attribute(self, name: str, column: Column) -> str:
        first = next(filter(None, column))
        if _is_fixed(column) and (text := literal(first)):
            return text
        # Attributes of different names may be equal by chance, and need not be so in another model.
        equal = next((hole for hole in self._holes_for(column) if hole.name == name), None)
        if equal and self._joins_equal_constants:
            return equal.name
        if first.dtype == onnx.TensorProto.INT64 and len(first.shape) == 1:
            kind = "Ints"
        else:
            kind = "Const" if first.shape else "Scalar"
        options = ["default=None"] if None in column else []
        if example := as_array(first) if kind == "Const" else as_data(first):
            options.append(f"example={example}")
        return self._add(name, kind, options, [], column).name

    def new_input(self, column: Column, may_be_bare: bool) -> str | None:
        """None if it cannot be told from the pattern. `may_be_bare` says that a bare number gets the right type."""
        if holes := self._holes_for(column):
            return holes[0].read()
        first = column[0]
        if not (first and _is_fixed(column)):
            return None
        # It may be computed from a weight, which the sites would show only if their weights differed.
        has_one_weight = any(hole.values and _is_fixed(hole.column) for hole in self.holes)
        is_new = not any(_are_equal(column, other) for other in self._literals)
        if is_new and has_one_weight and first.dtype not in (onnx.TensorProto.INT64, onnx.TensorProto.BOOL):
            return None
        bare = as_data(first) if may_be_bare and first.dtype in _PLAIN else None
        return bare or as_array(first)

    def new_attribute(self, name: str, column: Column, is_tensor: bool) -> str | None:
        """None if it cannot be told from the pattern."""
        holes = self._holes_for(column)
        namesakes = [hole for hole in holes if hole.name.startswith(name)]
        if len(holes) == 1 or len(namesakes) == 1:
            return (namesakes or holes)[0].read()
        first = column[0]
        if not (first and _is_fixed(column)):
            return None
        return as_array(first) if is_tensor else as_data(first)

    def _holes_for(self, column: Column) -> list[DraftHole]:
        return [hole for hole in self.holes if not hole.copy_of and _are_equal(hole.column, column)]

    def _add(
        self, stem: str, kind: str, options: list[str], values: list[Value], column: Column
    ) -> DraftHole:
        self.holes.append(DraftHole(self._names.fresh(stem), kind, options, values, column))
        return self.holes[-1]


def only_number(column: Column) -> str | None:
    """The number that every element holds at every site, as in a bias of zeros."""
    first = column[0] if column else None
    if first is None or first.size == 0 or first.array.dtype.kind not in "iuf":
        return None
    number = first.array.flat[0]
    for known in column:
        if known is None or not (known.size == 1 or is_float(numpy_dtype(known.dtype))):
            return None  # A list of integers, such as a shape, also means something by its length.
        if not (known.array == number).all():
            return None
    return repr(number.item()) if np.isfinite(number) else None


def _are_equal(first: Column, second: Column) -> bool:
    return len(first) == len(second) and all(
        are_equal(a, b) if a and b else a is b for a, b in zip(first, second, strict=True)
    )


def _is_fixed(column: Column) -> bool:
    return bool(column) and _are_equal(column[:-1], column[1:])
