"""The conditions of a drafted rule. An optimiser's change may hold only in its place, so they keep the rule there."""

from collections.abc import Iterable, Iterator

from explorer.changes.no_ops import passed_on_by
from explorer.drafting.draft_arguments import DraftHole, only_number
from explorer.graph.constants import constant_of
from explorer.graph.graph import Value
from explorer.graph.inference.effort import Effort
from explorer.graph.proto.types import Dims, MadeUpSize, TensorType, is_float, numpy_dtype
from explorer.graph.region import Region
from explorer.matching.patterns.arguments import BROADCASTING

# A change among these alone holds for any shapes, once the engine has checked the broadcasting.
_ELEMENTWISE = BROADCASTING | {
    "Abs", "Cast", "Clip", "Dropout", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu",
    "Log", "Neg", "Not", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh", "com.microsoft.Gelu",
    "com.microsoft.QuickGelu",
}  # fmt: skip
# A change to one of these may rest on the very sizes that the optimiser saw.
_SIZED = frozenset({"Expand", "Flatten", "Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Tile"})
# A change to these alone does not rest on what the elements are.
_COPYING = frozenset({"Cast", "Identity", "Squeeze", "Unsqueeze"})


class DraftConditions:
    """What all sites have in common beyond the pattern, as Python expressions, and what a person has to add."""

    def __init__(
        self, holes: list[DraftHole], befores: list[Region], afters: list[Region], ends: list[Value]
    ) -> None:
        """`ends` has the value in which the pattern ends at each site."""
        self.on_types: list[list[str]] = []  # In groups that speak of one hole.
        self.on_weights: list[str] = []
        self.to_do: list[str] = []
        self._befores, self._afters = befores, afters
        before, after = befores[0], afters[0]
        self._needs_shapes = any(node.op not in _ELEMENTWISE for node in (*before.nodes, *after.nodes))
        self._needs_sizes = any(
            node.op in _SIZED and node.inputs[0] not in side.constants
            for side in (before, after)
            for node in side.nodes
        )
        types = {hole.name: list(map(self._type_of, hole.values)) for hole in holes if hole.values}
        unread = [hole.name for hole in holes if not hole.is_read and not self._require_content(hole, holes)]
        if unread:
            self.to_do.append(f"Use {', '.join(unread)} in the replacement, or require what must hold there.")
        for hole in holes:
            if hole.values and (tests := list(self._type_tests(hole, types[hole.name]))):
                self.on_types.append(tests)
            if hole.kind == "Tensor" and hole.is_read:
                self.to_do += self._doubts(hole.name, types[hole.name])
        if self._needs_shapes:
            computed = {hole.name: types[hole.name] for hole in holes if hole.kind == "Tensor"}
            results = list(map(self._type_of, ends))
            self.on_types += [[test] for test in _equal_shapes(computed | {"pattern": results})]

    def _type_of(self, value: Value) -> TensorType:
        if known := constant_of(value):
            return known.type
        found = value.type()
        return value.type(Effort.SYMBOLIC) if self._needs_shapes or not found.dtype else found

    def _require_content(self, hole: DraftHole, holes: list[DraftHole]) -> bool:
        """A hole that the replacement ignores would let the rule drop anything. Returns whether that is ruled out."""
        before, after = self._befores[0], self._afters[0]
        if hole.kind == "Const" and hole.copy_of:
            self.on_weights.append(f"np.array_equal(self.{hole.name}.array, self.{hole.copy_of.name}.array)")
        elif hole.kind == "Const" and (number := only_number(hole.column)):
            self.on_weights.append(f"(self.{hole.name}.array == {number}).all()")
        elif hole.name == "to" and len(before.nodes) == 1 and after.nodes[0].is_provisional and after.inputs:
            self.on_types.append([f"self.pattern.dtype == self.{holes[0].name}.dtype"])
        else:
            return False
        return True

    def _type_tests(self, hole: DraftHole, types: list[TensorType]) -> Iterator[str]:
        operand = f"self.{hole.name}"
        if hole.kind == "Tensor" and all(found.dtype for found in types):
            yield _is_one_of(f"{operand}.dtype", [numpy_dtype(found.dtype).name for found in types])
        shapes = [found.shape for found in types if found.shape is not None]
        if not self._needs_shapes or len(shapes) < len(types):
            return
        if all(map(_is_static, shapes)) and (self._needs_sizes or len(set(shapes)) == 1):
            yield _is_one_of(f"{operand}.shape", shapes)
            return
        ranks = list(map(len, shapes))
        yield _is_one_of(f"{operand}.rank", ranks)
        for axis in range(-min(ranks), 0):
            sizes = tuple(shape[axis] for shape in shapes)
            if _is_static(sizes) and (self._needs_sizes or len(set(sizes)) == 1):
                yield _is_one_of(f"{operand}.shape[{axis}]", sizes)

    def _doubts(self, name: str, types: list[TensorType]) -> Iterator[str]:
        """What the optimiser may have known of a value, and no condition states."""
        sites = list(zip(types, self._befores, self._afters, strict=True))
        if not all(found.dtype for found in types):
            yield f"Require the types of {name} for which this holds; the model does not tell them."
        if self._needs_shapes and any(self._lacks_sizes(found.shape, after) for found, _, after in sites):
            yield f"Require the shapes of {name} for which this holds; the model does not tell them."
        if any(_may_hold_sizes(found) and not _only_copies(before) for found, before, _ in sites):
            yield f"Require what {name} must hold, if anything; the optimiser may have known its elements."

    def _lacks_sizes(self, shape: Dims | None, after: Region) -> bool:
        if shape is None:
            return True
        unknown = sum(isinstance(size, MadeUpSize) for size in shape)
        return self._needs_sizes and unknown > _sizes_left_open(after)


def _sizes_left_open(after: Region) -> int:
    """How many sizes a new Reshape takes from its input, with 0 or -1."""
    if len(after.nodes) != 1 or after.nodes[0].op != "Reshape":
        return 0
    targets = [known for value, known in after.constants.items() if value is after.nodes[0].inputs[-1]]
    return sum(int((target.array <= 0).sum()) for target in targets)


def _may_hold_sizes(found: TensorType) -> bool:
    """Optimisers follow shapes through short lists of integers, and through single numbers."""
    if not found.dtype:
        return False
    if is_float(numpy_dtype(found.dtype)):
        return found.shape in ((), (1,))
    return found.shape is None or len(found.shape) <= 1


def _only_copies(before: Region) -> bool:
    return all(node.op in _COPYING or passed_on_by(node) for node in before.nodes)


def _is_static(shape: Dims) -> bool:
    return all(isinstance(size, int) for size in shape)


def _is_one_of(subject: str, choices: Iterable[object]) -> str:
    first, *others = dict.fromkeys(choices)
    return f"{subject} in {(first, *others)!r}" if others else f"{subject} == {first!r}"


def _equal_shapes(types: dict[str, list[TensorType]]) -> Iterator[str]:
    """Only where the sizes are not spelled out already, because they vary or have names."""
    first_with: dict[object, str] = {}
    for name, column in types.items():
        shapes = tuple(found.shape for found in column if found.shape is not None)
        if len(shapes) < len(column) or (len(set(shapes)) == 1 and _is_static(shapes[0])):
            continue
        earlier = first_with.setdefault(shapes, name)
        if earlier != name:
            yield f"self.{name}.shape == self.{earlier}.shape"
