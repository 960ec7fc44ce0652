"""The Reshapes that break if their target becomes easier to read.

An optimiser that sees through a target writes 0 for a size that is copied and -1 for the one that is left. That fails
once the copied size is 0. So where the model itself can make it 0, the target's computation has to stay as it is.
"""

from explorer.graph.evaluation.symbols import is_at_least
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing


class FragileReshapes:
    """Each value that leads to such a Reshape, with the Reshape. It describes the graph before any edit."""

    def __init__(self, graph: Graph) -> None:
        self.by_step: dict[Value, Node] = {}  # The steps in which a target is computed.
        self.by_tensor: dict[Value, Node] = {}  # The tensors that are reshaped or measured.
        for node in graph.first_nodes:
            if node.op == "Reshape" and _is_fragile(node):
                self._add(node)

    def _add(self, reshape: Node) -> None:
        data, target = reshape.inputs
        assert data
        self.by_tensor[data] = reshape
        stack = [target]
        while stack:
            value = stack.pop()
            node = value.first_producer if value else None
            if value is None or node is None or value in self.by_step:
                continue
            shape = fact_of(value).shape
            if shape is not None and len(shape) <= 1:
                self.by_step[value] = reshape
                if node.op != "Shape":
                    stack += node.inputs
                elif node.inputs[0]:
                    self.by_tensor[node.inputs[0]] = reshape


def _is_fragile(reshape: Node) -> bool:
    data, target = (*reshape.inputs, None)[:2]
    allowzero = reshape.attribute("allowzero")
    if not data or not target or not target.first_producer or (allowzero and allowzero.i):
        return False
    return _is_put_together(target) and all(
        _may_be_guessed_wrongly(data, target, footing) for footing in (Footing.PROVED, Footing.NOT_EMPTY)
    )


def _is_put_together(target: Value) -> bool:
    """Whether a Concat makes it from single sizes and known numbers. An optimiser reads no other."""
    node = target.first_producer
    while node and node.inputs and node.inputs[0] and (node.op != "Concat" or len(node.inputs) == 1):
        if fact_of(node.inputs[0]).shape != fact_of(target).shape:
            return False
        node = node.inputs[0].first_producer
    if node is None or node.op != "Concat":
        return False
    facts = [fact_of(part) for part in node.inputs if part]
    return all(
        shape == (1,) or (content is not None and content.dtype != object) for shape, content, _ in facts
    )


def _may_be_guessed_wrongly(data: Value, target: Value, footing: Footing) -> bool:
    content = fact_of(target, footing).content
    if content is None or content.dtype != object:
        return False
    numbers, sizes = content.ravel().tolist(), fact_of(data, footing).shape
    free = [axis for axis, number in enumerate(numbers) if not (isinstance(number, int) and number > 0)]
    if len(free) < 2 or -1 in numbers:
        return False
    if sizes is None:
        return True
    copied = [sizes[axis] for axis in free if axis < len(sizes) and numbers[axis] in (0, sizes[axis])]
    return not all(is_at_least(size, 1) for size in copied)
