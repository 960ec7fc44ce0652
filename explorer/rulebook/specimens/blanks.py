"""The arguments of one step that are yet to be chosen, and the means to choose them."""

from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, TensorType, numpy_dtype, onnx_dtype
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.arrays import ArrayShape, DType
from explorer.rulebook.specimens.specimen import (
    Invalid,
    Leaf,
    NodeSketch,
    Supply,
    input_names,
    position_of,
    result_types,
)

DTYPES = tuple(
    map(np.dtype, ("float32", "int64", "float16", "float64", "int32", "uint8", "int8", "bool", "uint32"))
)
MOST_ELEMENTS = 20_000


class Blank(NamedTuple):
    """What a pattern says of a leaf."""

    value: Array | None = None  # That it must have.
    shape: ArrayShape | None = None
    supply: Supply | None = None
    is_single: bool = False  # Whether it should have one element.
    is_literal: bool = False


@dataclass(frozen=True)
class Habits:
    """What the leaves of one specimen have in common, so that they fit together more often than by chance."""

    dtype: DType
    rank: int
    sizes: tuple[int, ...]
    constants: float  # How likely an operand other than the first is to be constant.
    scalars: float  # And to be a single number.
    hints: tuple[float, ...] = ()


@cache
def allowed_dtypes(op: str, opset: int, position: int) -> tuple[DType, ...]:
    schema = protos.schema(op, opset)
    if schema is None or not schema.inputs:
        return DTYPES
    names = schema.inputs[min(position, len(schema.inputs) - 1)].types
    name_of = onnx.TensorProto.DataType.Name
    return tuple(dtype for dtype in DTYPES if f"tensor({name_of(onnx_dtype(dtype)).lower()})" in names)


class Blanks:
    """Each method offers something for an argument, and returns what the argument then is."""

    def __init__(
        self,
        step: NodeSketch,
        opset: int,
        leaves: dict[str, Leaf],
        computed: dict[str, TensorType],
        wanted: dict[str, Blank],
        habits: Habits,
        random: Random,
    ) -> None:
        self.step = step
        self.opset = opset
        self.leaves = leaves  # It gets the new ones.
        self.habits = habits
        self.random = random
        self._computed = computed
        self._wanted = wanted
        self.first = next(iter(input_names(step.op, opset)), "0")  # The key of the first input.

    def has(self, key: str) -> bool:
        return key in self.step.arguments

    def is_blank(self, key: str) -> bool:
        return self.has(key) and self._type(key) is None

    def size(self) -> int:
        return self.random.choice(self.habits.sizes)

    def sizes(self, rank: int) -> ArrayShape:
        return tuple(self.size() for _ in range(rank))

    def axis(self, rank: int) -> int:
        return self.random.choice([-1, self.random.randrange(-rank, rank)] if rank else [0])

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        """Distinct, in any order, and counted from either end."""
        count = self.random.choice([1, 1, 1, 2, 2, rank]) if count is None else count
        chosen = self.random.sample(range(rank), min(count, rank))
        return [axis - rank * self.random.randrange(2) for axis in chosen]

    def known_shape(self, key: str) -> ArrayShape | None:
        found = self._type(key)
        if found is None:
            return self._wanted.get(self.step.arguments.get(key, ""), Blank()).shape
        return tuple(size if isinstance(size, int) else self.habits.sizes[0] for size in found.shape or ())

    def result_types(self, step: NodeSketch) -> dict[str, TensorType]:
        """Of another step that reads what is filled in so far."""
        return result_types(step, self.opset, self.leaves, self._computed)

    def data(self, least: int = 0, most: int = 6) -> ArrayShape:
        """The shape of the first input, whose rank must lie between these."""
        shape = self.tensor(self.first, self.sizes(min(max(self.habits.rank, least), most)))
        if not least <= len(shape) <= most:
            raise Invalid(f"{self.step.op} takes another rank")
        return shape

    def tensor(self, key: str, shape: ArrayShape, *, is_positive: bool = False) -> ArrayShape:
        """Any numbers will do."""
        if self.is_blank(key):
            blank = self._blank(key)
            if blank.is_single and np.prod(shape) != 1:
                shape = ()
            shape = shape if blank.shape is None else blank.shape
            if min(shape, default=0) < 0 or np.prod(shape) > MOST_ELEMENTS:
                raise Invalid("it is too large")
            is_constant = key != self.first and self.random.random() < self.habits.constants
            supply = blank.supply or (Supply.CONSTANT if is_constant else Supply.INPUT)
            if supply is Supply.INPUT:
                array = arrays.ordinary(self.random, shape, self._dtype(key))
            else:
                array = arrays.numbers(self.random, shape, self._dtype(key), self.habits.hints)
            self._put(key, np.asarray(np.abs(array)) if is_positive else array, supply, is_setting=False)
        known = self.known_shape(key)
        return shape if known is None else known

    def setting(self, key: str, value: Any, default: Any = None) -> Any:
        """`default` is what the operator takes where the step leaves this out."""
        if self.is_blank(key):
            array = np.asarray(value, np.int64 if isinstance(value, list) and not value else None)
            is_input = position_of(self.step.op, self.opset, key) is not None
            is_fed = is_input and not self.habits.constants and self.random.random() < 0.3
            supply = self._blank(key).supply or (Supply.INPUT if is_fed else Supply.CONSTANT)
            self._put(key, array, supply, is_setting=True)
        if not self.has(key):
            return default
        leaf = self.leaves.get(self.step.arguments[key])
        if leaf is None:
            return value
        return leaf.array.ravel().tolist() if isinstance(value, list) else leaf.array.tolist()

    def _blank(self, key: str) -> Blank:
        return self._wanted.get(self.step.arguments[key], Blank())

    def _put(self, key: str, array: Array, supply: Supply, *, is_setting: bool) -> None:
        blank = self._blank(key)
        array = array if blank.value is None else blank.value
        if position_of(self.step.op, self.opset, key) is not None:
            array = arrays.converted(array, self._dtype(key, array.dtype if is_setting else None))
        elif array.dtype == np.float64 and array.ndim == 0:
            array = array.astype(np.float32)
        leaf = Leaf(array, supply, is_setting=is_setting, is_literal=blank.is_literal)
        self.leaves[self.step.arguments[key]] = leaf

    def _type(self, key: str) -> TensorType | None:
        name = self.step.arguments.get(key, "")
        return self.leaves[name].type if name in self.leaves else self._computed.get(name)

    def _dtype(self, key: str, natural: DType | None = None) -> DType:
        """That of an input with the same type variable, if there is one already."""
        op, opset = self.step.op, self.opset
        position = position_of(op, opset, key)
        if position is None:
            return np.dtype(np.float32)
        variable = protos.type_variable(op, opset, position)
        for other in self.step.arguments:
            place, found = position_of(op, opset, other), self._type(other)
            if place is not None and found and protos.type_variable(op, opset, place) == variable:
                return numpy_dtype(found.dtype)
        allowed = allowed_dtypes(op, opset, position)
        if not allowed:
            raise Invalid(f"{op} takes no tensor of numbers as {key}")
        given = self._blank(key).value
        own = given.dtype if given is not None and given.dtype.kind != "f" and op != "Pow" else None
        likely = [
            dtype for dtype in (own, natural, self.habits.dtype) if dtype is not None and dtype in allowed
        ]
        return likely[0] if likely else allowed[0]
