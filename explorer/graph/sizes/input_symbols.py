"""The sizes of a model's inputs. Each free axis has a symbol of its own, unless the user gave several one name."""

from collections import Counter
from collections.abc import Callable

from explorer.graph.evaluation.facts import Integers
from explorer.graph.evaluation.symbols import Integer, Symbols
from explorer.graph.graph import Graph, Node, Value

Axis = tuple[Value, int]
_REARRANGING = frozenset({"Cast", "Gather", "Identity", "Split", "Squeeze", "Transpose"})


class InputSymbols:
    """`least_at` tells how small a free axis can be."""

    def __init__(self, graph: Graph, symbols: Symbols, least_at: Callable[[Axis], int]) -> None:
        self.shapes: dict[Value, Integers] = {}
        self.axes: dict[Integer, Axis] = {}  # The first that has each size.
        inputs = [graph.main.values.get(info.name) for info in graph.skeleton.graph.input]
        declared = {
            v: dims for v in inputs if v and v.stored is None and (dims := v.type().shape) is not None
        }
        origins = {
            (value, axis): _origin(value, axis, dim)
            for value, dims in declared.items()
            for axis, dim in enumerate(dims)
            if isinstance(dim, str)
        }
        least: dict[tuple[str, Axis | None], int] = {}
        for place, origin in origins.items():
            least[origin] = min(least.get(origin, 1), least_at(place))
        uses = Counter(name for name, _ in least)
        self.has_namesakes = any(number > 1 for number in uses.values())

        def size_at(value: Value, axis: int, dim: str) -> Integer:
            origin = origins[value, axis]
            size = symbols.named(*origin, least=least[origin], label=dim, is_namesake=uses[dim] > 1)
            self.axes.setdefault(size, (value, axis))
            return size

        for value, dims in declared.items():
            sizes = [
                dim if isinstance(dim, int) else size_at(value, axis, dim) for axis, dim in enumerate(dims)
            ]
            self.shapes[value] = tuple(sizes)

    def merge(self, pairs: list[tuple[Integer, Integer]]) -> None:
        """The sizes of each pair are equal. The one of the earlier input then stands for both."""
        position = {size: i for i, size in enumerate(self.axes)}
        earlier: dict[Integer, Integer] = {}

        def first(size: Integer) -> Integer:
            while size in earlier:
                size = earlier[size]
            return size

        for pair in pairs:
            if all(size in position for size in pair):
                a, b = sorted(map(first, pair), key=position.__getitem__)
                if a != b:
                    earlier[b] = a
        self.shapes = {value: tuple(map(first, shape)) for value, shape in self.shapes.items()}


def _origin(value: Value, axis: int, name: str) -> tuple[str, Axis | None]:
    given = value.scope.graph.inferences.input_shapes.get(value.name)
    return name, None if given else (value, axis)


def cache_lengths(graph: Graph, shape_of: Callable[[Value], Integers | None]) -> set[Integer]:
    """A cache is an input to which a Concat appends. The caller starts with an empty one."""
    lengths: set[Integer] = set()
    for node in graph.first_by_op.get("Concat", ()):
        if any(map(_is_an_input, node.inputs[:-1])):
            axis = node.attribute("axis")
            *earlier, last = [shape_of(value) if value else None for value in node.inputs]
            for shape in earlier:
                if axis and shape and len(shape) >= 3 and -len(shape) <= axis.i < len(shape):
                    lengths |= {shape[axis.i]} - set(last or ())
    return lengths


def _is_an_input(value: Value | None) -> bool:
    """Or a part of one, since a model may take the keys and the values as one tensor."""
    node: Node | None = value.first_producer if value else None
    while node and node.op in _REARRANGING:
        value = node.inputs[0]
        node = value.first_producer if value else None
    return value is not None and node is None and value.stored is None
