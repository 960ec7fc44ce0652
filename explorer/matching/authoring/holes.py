"""The kinds of hole. Each is one class, which says what it accepts, how it reads in a rule, and its example.

To add a kind of constant, subclass `Setting` as `Ints` does, and name it in `explorer/__init__.py`. Matching, near
misses, drawings and example models need nothing more.
"""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from explorer.errors import ExplorerError
from explorer.graph.graph import Node, Value
from explorer.graph.proto.types import Array, TensorType, numpy_dtype, onnx_dtype
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import SMALL
from explorer.matching.authoring.language import Expr, Operand, Part, operand, piece_of
from explorer.matching.patterns import pieces
from explorer.matching.patterns.found import Found, constant
from explorer.matching.patterns.pieces import REQUIRED, Example, Holding
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.site import Site

T = TypeVar("T")


class HolePart(Part[T]):
    """A place in a pattern that the model fills."""

    _role: ClassVar[Holding]
    _wanted: ClassVar[str]  # Ends the sentence "the rule needs …".
    _usual_example: ClassVar[Any]  # Serves where a rule gives no `example=`.

    def __init__(self, *, default: Any = REQUIRED, example: Any = None) -> None:
        """`default` serves where the model leaves the input or attribute out. `example` is for example models."""
        super().__init__(pieces.Hole(self._role, self._wanted, self._accepts, self._examples, default))
        self._default = default
        self._example = self._usual_example if example is None else example

    def _accepts(self, found: Found) -> bool:
        """Whether an input or attribute that is present may fill this hole."""
        raise NotImplementedError

    def _read(self, site: Site, found: Found) -> Any:
        """What a rule's methods get for something that this hole accepted."""
        return operand(site, found)

    def _examples(self) -> list[Example]:
        """For each input that this fills in an example model: a constant's data, or a graph input's type."""
        raise NotImplementedError

    def _reading(self, site: Site, found: Found) -> Any:
        return self._default if found is None else self._read(site, found)


class Tensor(HolePart[Operand]):
    """Any value."""

    _role = Holding.DATA
    _wanted = "a value"
    _usual_example = (2, 3, 4)

    def _accepts(self, found: Found) -> bool:
        return isinstance(found, (Value, Constant))

    def _examples(self) -> list[Example]:
        return [_constant_or_input(self._example)]


class Tensors(HolePart[tuple[Operand, ...]]):
    """Any number of inputs in a row, even none, as in `op.Concat(*parts)`. It reads as a tuple of operands."""

    _role = Holding.INPUTS
    _wanted = "inputs with none left out"
    _usual_example = ((2, 3, 4), (2, 3, 4))

    def __init__(self, *, example: Any = None) -> None:
        """`example` lists a shape or an array for each input of an example model."""
        super().__init__(example=example)

    def __iter__(self) -> Iterator[Self]:
        yield self

    def _accepts(self, found: Found) -> bool:
        return isinstance(found, list) and None not in found

    def _read(self, site: Site, found: Found) -> Any:
        assert isinstance(found, list)
        return tuple(operand(site, value) for value in found)

    def _examples(self) -> list[Example]:
        return [_constant_or_input(example) for example in self._example]


class Const(HolePart[Operand]):
    """Any constant. Its data is read only when a rule asks for `.array`."""

    _role = Holding.WEIGHT
    _wanted = "a constant"
    _usual_example = (4,)

    def _accepts(self, found: Found) -> bool:
        return constant(found) is not None

    def _examples(self) -> list[Example]:
        if isinstance(self._example, np.ndarray | np.generic):
            return [np.asarray(self._example)]
        random = np.random.default_rng(list(self._piece.label.encode()))
        return [random.uniform(0.5, 1.5, self._example).astype(np.float32)]


class Setting(HolePart[T]):
    """A small constant that a rule reads as plain Python or numpy data."""

    _role = Holding.SETTING

    def _suits(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
        """Whether such a constant is of the kind. What its numbers must be is for a condition to ask."""
        raise NotImplementedError

    def _convert(self, array: Array) -> T:
        """What a rule's methods get for a constant that suits."""
        raise NotImplementedError

    def _accepts(self, found: Found) -> bool:
        known = constant(found)
        return known is not None and self._suits(numpy_dtype(known.dtype), known.shape)

    def _read(self, site: Site, found: Found) -> T:
        known = constant(found)
        assert known
        return self._convert(known.array)

    def _examples(self) -> list[Example]:
        array = np.asarray(self._example)
        is_numpy = isinstance(self._example, np.ndarray | np.generic)
        return [array.astype(np.float32) if array.dtype == np.float64 and not is_numpy else array]


class Scalar(Setting[Any]):
    """A constant with one element. It reads as a numpy scalar of the constant's own type."""

    _wanted = "a constant with one element"
    _usual_example = 0.5

    def _suits(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
        return math.prod(shape) == 1

    def _convert(self, array: Array) -> Any:
        return array.flat[0]


class Ints(Setting[tuple[int, ...]]):
    """A constant list of integers. It reads as a tuple."""

    _wanted = "a constant list of integers"
    _usual_example = (-1,)

    def _suits(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
        return len(shape) <= 1 and math.prod(shape) <= SMALL and dtype.kind in "iu"

    def _convert(self, array: Array) -> tuple[int, ...]:
        return tuple(array.ravel().tolist())


class Axes(Ints):
    """The axis or axes of an operator. It reads as a sorted tuple that counts from the end, whatever the model writes.

    So `(-1,)` is the last axis. A reduction that names none has them all.
    """

    _wanted = "constant axes"

    def __init__(self, *, example: Any = None) -> None:
        super().__init__(default=(), example=example)

    def _reading(self, site: Site, found: Found) -> tuple[int, ...]:
        nodes = [node for call, node in site.bindings.played if self._piece in call.children]
        first, *others = [axes_read_by(site, node, found) for node in nodes]
        if any(other != first for other in others):
            raise ExplorerError(
                f"{self._piece.label} means other axes in each place; give each its own hole."
            )
        return first


def axes_read_by(site: Site, node: Node, found: Found) -> tuple[int, ...]:
    """The axes that `found` means to a node, counted from the end. The rank is asked for only if it matters."""
    known = constant(found)
    axes = known.array.ravel().tolist() if known else []
    if axes and max(axes) < 0:
        return tuple(sorted(axes))
    tensor = node.outputs[0] if node.op in ("Unsqueeze", "OneHot") else node.inputs[0]
    assert tensor
    rank = MatchedValue(site, tensor).rank()
    if not axes and node.op.startswith("Global"):
        axes = list(range(2, rank))
    elif not axes and node.op.startswith("Reduce"):
        does_nothing = node.attribute("noop_with_empty_axes")
        axes = [] if does_nothing and does_nothing.i else list(range(rank))
    return tuple(sorted(axis if axis < 0 else axis - rank for axis in axes))


def _constant_or_input(example: Any) -> Example:
    """An array is a constant. A shape is a float input, and a numpy scalar an input of its type."""
    if isinstance(example, Expr):
        return piece_of(example)
    if isinstance(example, np.ndarray):
        return example
    if isinstance(example, np.generic):
        return TensorType(onnx_dtype(example.dtype), ())
    return TensorType(onnx_dtype(np.dtype(np.float32)), tuple(np.atleast_1d(example).tolist()))
