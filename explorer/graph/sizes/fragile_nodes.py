"""The nodes that break once a runtime's optimiser can see through the steps before them, so those have to stay.

An optimiser that can read a Reshape's target writes 0 for a size that is copied and -1 for the one that is left. That
fails if the model makes the copied size 0. And a Range that is given a list for a number, as ONNX forbids, passes
unnoticed behind an If until the condition is a constant.
"""

from typing import NamedTuple

from explorer.graph.evaluation.symbols import is_at_least
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.proto import protos
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing


class Danger(NamedTuple):
    """What would go wrong, and what the user can do."""

    detail: str
    remedy: str


class FragileNodes:
    """Each value that leads to such a node, with the danger. It describes the graph before any edit."""

    def __init__(self, graph: Graph) -> None:
        self.by_step: dict[Value, Danger] = {}  # The steps in which a target or a condition is computed.
        self.by_tensor: dict[Value, Danger] = {}  # The tensors that are reshaped or measured.
        for node in filter(_is_fragile, graph.first_by_op.get("Reshape", ())):
            self._add_reshape(node)
        for node in graph.first_by_op.get("Range", ()):
            self._add_range(node)

    def _add_reshape(self, reshape: Node) -> None:
        data, target = reshape.inputs
        assert data
        self.by_tensor[data] = danger = Danger(
            f"it could then give {reshape.label} a -1, which fails if the model makes that tensor empty",
            "Input shapes help only if they rule out that the tensor is empty.",
        )
        self._add_steps(target, danger)

    def _add_range(self, node: Node) -> None:
        for value in node.inputs:
            maker = value.first_producer if value else None
            if value and maker and maker.op == "If" and fact_of(value).shape:
                detail = (
                    f"it would then refuse {node.label}, which is given the list {value.name} for a number"
                )
                self._add_steps(maker.inputs[0], Danger(detail, "Squeeze that list in the model."))

    def _add_steps(self, last: Value | None, danger: Danger) -> None:
        stack = [last]
        while stack:
            value = stack.pop()
            node = value.first_producer if value else None
            if value is None or node is None or value in self.by_step:
                continue
            shape = fact_of(value).shape
            if shape is not None and len(shape) <= 1:
                self.by_step[value] = danger
                if node.op not in protos.MEASURING:
                    stack += node.inputs
                elif node.inputs[0]:
                    self.by_tensor[node.inputs[0]] = danger


def may_be_a_step(value: Value, footing: Footing) -> bool:
    """Only a number or a list is. This spares a fusion the search for fragile nodes, which needs all sizes."""
    shape = fact_of(value, min(footing, Footing.NOT_EMPTY)).shape
    return shape is None or len(shape) <= 1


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
