"""The known sizes, followed further for rules whose fused operator takes no empty tensor anyway.

A Reshape reads a 0 in its target as "keep this size", so what is certain of `[batch, length, -1, 16]` has to allow
for a length of 0. The trace does not, as onnx's inference does not. It also follows floats, such as the root of a size.
"""

import onnx

from explorer.graph.graph import Graph, Value
from explorer.graph.inference.effort import Effort
from explorer.graph.proto.types import Dims, MadeUpSize, TensorType
from explorer.graph.sizes.facts import Fact, Sizes
from explorer.graph.sizes.known_sizes import KnownSizes
from explorer.graph.sizes.size_rules import PartlyKnown
from explorer.graph.sizes.symbols import Polynomial, Size, Symbols, is_at_least

_T = onnx.TensorProto


def trace(value: Value) -> Fact:
    return value.scope.graph.table(TracedSizes).fact(value)


def traced_type(value: Value) -> TensorType:
    """The inferred type, with the traced shape if there is one."""
    inferred, table = value.type(Effort.TRACED), value.scope.graph.table(TracedSizes)
    sizes = table.fact(value).shape
    return inferred if sizes is None else TensorType(inferred.dtype, table.dims_of(sizes))


class _TracedSymbols(Symbols):
    def unless_zero(self, size: Size, fallback: Size) -> Size:
        return fallback if size == 0 else size

    def sliced(self, size: Size, start: Size, end: Size, step: int) -> Size:
        """A table of 512 positions that is cut to a text's length broadcasts with the text only if it is as long."""
        if isinstance(size, int) and size > 1 and (start, step) == (0, 1) and is_at_least(end, 0):
            return self.named("front", size, end, usually=end)
        return super().sliced(size, start, end, step)


class TracedSizes(KnownSizes):
    """The traces of one graph."""

    followed = (*KnownSizes.followed, _T.FLOAT16, _T.FLOAT, _T.DOUBLE)

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, _TracedSymbols())
        self._names: dict[Polynomial, str] = {}
        self.origins: dict[Polynomial, tuple[Value, int]] = {}  # The first input and axis that have a size.
        for info in graph.skeleton.graph.input:
            value = graph.main.values[info.name]
            for axis, name in enumerate(value.type().shape or ()):
                if isinstance(name, str):
                    size = self._symbols.named(name)
                    self._names[size] = name
                    self.origins.setdefault(size, (value, axis))

    def dims_of(self, sizes: Sizes) -> Dims:
        """Equal sizes get equal names, and others do not."""
        for size in sizes:
            if not isinstance(size, int) and size not in self._names:
                self._names[size] = MadeUpSize.of("traced", len(self._names))
        return tuple([size if isinstance(size, int) else self._names[size] for size in sizes])

    def _inferred(self, value: Value) -> PartlyKnown | None:
        """Names count too, so that the trace goes on in a function and after an operator that has no rule."""
        shape = None if value.made_type else value.type().shape
        if shape is None or not self._graph.uncertain_sizes.has_certain_sizes(value):
            return super()._inferred(value)
        return [size if isinstance(size, int) else self._symbols.named(size) for size in shape]
