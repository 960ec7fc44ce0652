"""The conditions of a drafted rule. An optimiser's change may hold only in its place, so they keep the rule there."""

from collections.abc import Iterator

from explorer.changes.draft_arguments import Hole, only_number
from explorer.graph.constants import constant_of
from explorer.graph.effort import Effort
from explorer.graph.graph import Value
from explorer.graph.types import MadeUpSize, TensorType, numpy_dtype
from explorer.matching.arguments import BROADCASTING

# A change among these alone holds for any shapes, once the engine has checked the broadcasting.
_ELEMENTWISE = BROADCASTING | {
    "Abs", "Cast", "Clip", "Dropout", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu",
    "Log", "Neg", "Not", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh", "com.microsoft.Gelu",
    "com.microsoft.QuickGelu",
}  # fmt: skip
# A change to one of these may rest on the very sizes that the optimiser saw.
_SIZED = frozenset({"Expand", "Flatten", "Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile"})


class Conditions:
    """What all sites have in common beyond the pattern, and what a person has to add."""

    def __init__(self, holes: list[Hole], results: list[Value], ops: set[str]) -> None:
        """`results` has the pattern's result at each site, and `ops` the operators of both sides."""
        self.on_types: list[str] = []
        self.on_weights: list[str] = []
        self.gaps: list[str] = []
        self.unread: list[str] = []  # The holes that neither the replacement nor a condition speaks of.
        self._needs_shapes = not ops <= _ELEMENTWISE
        self._needs_sizes = bool(ops & _SIZED)
        types = {hole.name: list(map(_type_of, hole.values)) for hole in holes if hole.values}
        for hole in holes:
            if hole.values:
                self._add_type(hole, types[hole.name])
            self._add_content(hole)
        if self._needs_shapes:
            computed = {hole.name: types[hole.name] for hole in holes if hole.kind == "Tensor"}
            self.on_types += _equal_shapes(computed | {"pattern": list(map(_type_of, results))})

    def _add_type(self, hole: Hole, types: list[TensorType]) -> None:
        operand, tests = f"self.{hole.name}", []
        if hole.kind == "Tensor" and all(found.dtype for found in types):
            tests.append(_is_one_of(f"{operand}.dtype", {numpy_dtype(found.dtype).name for found in types}))
        shapes = [found.shape for found in types if found.shape is not None]
        if len(shapes) < len(types):
            if self._needs_sizes:
                self.gaps.append(f"Say which shapes of {hole.name} this holds for; the sites do not tell.")
        elif self._needs_shapes:
            tests += self._shape_tests(operand, shapes)
        if tests:
            self.on_types.append(" and ".join(tests))

    def _shape_tests(self, operand: str, shapes: list[tuple[object, ...]]) -> Iterator[str]:
        is_static = all(isinstance(size, int) for shape in shapes for size in shape)
        if is_static and (self._needs_sizes or len(set(shapes)) == 1):
            yield _is_one_of(f"{operand}.shape", set(shapes))
            return
        ranks = set(map(len, shapes))
        yield _is_one_of(f"{operand}.rank", ranks)
        for axis in range(-min(ranks), 0):
            sizes = {shape[axis] for shape in shapes}
            if all(isinstance(size, int) for size in sizes) and (self._needs_sizes or len(sizes) == 1):
                yield _is_one_of(f"{operand}.shape[{axis}]", sizes)

    def _add_content(self, hole: Hole) -> None:
        """A hole that the replacement ignores would let the rule drop anything."""
        if hole.is_read:
            return
        if hole.kind == "Const" and hole.copy_of:
            self.on_weights.append(f"np.array_equal(self.{hole.name}.array, self.{hole.copy_of.name}.array)")
        elif hole.kind == "Const" and (number := only_number(hole.column)):
            self.on_weights.append(f"(self.{hole.name}.array == {number}).all()")
        else:
            self.unread.append(hole.name)


def _type_of(value: Value) -> TensorType:
    if known := constant_of(value):
        return known.type
    for effort in Effort:
        found = value.type(effort)
        if found.dtype and found.shape is not None:
            break
    return found


def _is_one_of(subject: str, choices: set[object]) -> str:
    first, *others = sorted(choices, key=repr)
    return f"{subject} in {(first, *others)!r}" if others else f"{subject} == {first!r}"


def _equal_shapes(types: dict[str, list[TensorType]]) -> Iterator[str]:
    """Only where the sizes are not spelled out already, because they vary or have names."""
    first_with: dict[object, str] = {}
    for name, column in types.items():
        shapes = tuple(found.shape for found in column)
        sizes = [size for shape in shapes for size in shape or ()]
        if None in shapes or any(size is None or isinstance(size, MadeUpSize) for size in sizes):
            continue
        is_spelled_out = len(set(shapes)) == 1 and all(isinstance(size, int) for size in sizes)
        if (earlier := first_with.setdefault(shapes, name)) != name and not is_spelled_out:
            yield f"self.{name}.shape == self.{earlier}.shape"
