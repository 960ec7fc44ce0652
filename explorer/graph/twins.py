"""Finding the nodes that compute the same thing, in time that does not grow with a value's readers."""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from explorer.graph.constants import constant_of, is_stored
from explorer.graph.evaluation import contents
from explorer.graph.evaluation.facts import is_plain_node
from explorer.graph.graph import ORDER, Graph, Node, Value
from explorer.graph.proto import protos
from explorer.graph.sizes.derivation import derivation_of
from explorer.graph.sizes.footing import Footing

_FEW = 4  # Readers, which are quicker to go through than a key is to make.
_RANDOM = protos.RANDOM_OPERATORS | {"Dropout"}
# Quantisers repeat their nodes on purpose, so that a runtime can merge each into its neighbour.
_LEFT_ALONE = _RANDOM | {
    "Constant",
    "Identity",
    "QuantizeLinear",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
}


class Twins(ABC):
    """The nodes of a graph in groups that have the same results. It follows the graph's edits."""

    def __init__(self, graph: Graph) -> None:
        self._groups: dict[Hashable, list[Node]] = {}  # Each in graph order.
        self._group_of: dict[Node, list[Node]] = {}
        self._unsettled = dict.fromkeys(filter(self.may_have_any, graph.nodes()))
        self._wide: dict[tuple[str, int], dict[Node, None]] = defaultdict(dict)  # By operator and width.
        graph.edit_listeners.append(self._note)

    def group(self, node: Node) -> Sequence[Node]:
        """The node and its twins in graph order, or nothing if it cannot have any."""
        if self._unsettled:
            self._settle_all()
        return self._group_of.get(node, ())

    def among(self, nodes: Iterable[Node]) -> list[Node]:
        """Those that have a twin."""
        self._settle_all()
        return [node for node in nodes if node in self._group_of and len(self._group_of[node]) > 1]

    @abstractmethod
    def may_have_any(self, node: Node) -> bool:
        """A glance that spares most nodes their key."""

    @abstractmethod
    def key(self, node: Node) -> Hashable:
        """Equal for twins, and None for a node that cannot have any."""

    def _note(self, moved: Sequence[Node]) -> None:
        for node in moved:
            self._unsettled[node] = None
            if node.op == "Constant" or node.is_provisional:
                self._unsettled.update(dict.fromkeys(node.outputs[0].users))

    def _settle_all(self) -> None:
        while self._unsettled:
            unsettled, self._unsettled = self._unsettled, {}
            for node in unsettled:
                if node.live or node in self._group_of or self._wide:
                    self._settle(node)

    def _settle(self, node: Node) -> None:
        if old := self._group_of.pop(node, None):
            del old[old.index(node, bisect_left(old, node.order, key=ORDER))]
        if node.is_wide and not self._has_a_like(node):
            return
        is_eligible = node.live and not node.is_provisional and node.outputs and node.outputs[0].name
        if is_eligible and self.may_have_any(node) and (key := self.key(node)):
            group = self._group_of[node] = self._groups.setdefault(key, [])
            insort(group, node, key=ORDER)

    def _has_a_like(self, wide: Node) -> bool:
        """Whether another node is as wide. If not, its many inputs need not be gone through after each edit."""
        alike = self._wide[wide.op, len(wide.inputs)]
        if not wide.live:
            alike.pop(wide, None)
        elif wide not in alike:
            if len(alike) == 1:
                self._unsettled.update(alike)
            alike[wide] = None
        return len(alike) > 1


class SameOperation(Twins):
    """The same operator with the same attributes on the same inputs. Equal short constants count as the same."""

    def _note(self, moved: Sequence[Node]) -> None:
        super()._note(moved)
        for node in moved:
            for value in () if node.live else node.inputs:
                if value and len(value.users) <= _FEW:  # It is about to get another reader.
                    self._unsettled.update(dict.fromkeys(value.users))

    def may_have_any(self, node: Node) -> bool:
        """A twin would read the same values, unless they are constants or copies."""
        for value in node.inputs:
            maker = value.producer if value else None
            if value is None or value.stored or (maker and (maker.op == "Constant" or maker.is_provisional)):
                continue
            if value.read_by is node or not _may_have_a_like_reader(value, node):
                return False
        return node.op not in _LEFT_ALONE

    def key(self, node: Node) -> Hashable:
        if not is_plain_node(node):
            return None
        # It holds only numbers and text, so that Python's collector need not visit it.
        attributes = sorted(node.attribute_bytes())
        outputs = [value.name and "output" for value in node.outputs]
        return id(node.scope), node.op, *map(_identity, node.inputs), *attributes, *outputs


def _may_have_a_like_reader(value: Value, node: Node) -> bool:
    users = value.users
    if len(users) > _FEW:
        return True
    for user in users:  # noqa: SIM110 - This is asked of most nodes, and `any` takes twice as long.
        if user is not node and (user.op == node.op or user.is_provisional):
            return True
    return False


def _identity(value: Value | None) -> Hashable:
    if value and value.producer and value.producer.is_provisional and value.producer.op == "Identity":
        value = value.producer.inputs[0]
    known = constant_of(value) if value and is_stored(value) else None
    # The bytes of an array of strings are addresses.
    return known.key if known and known.key and known.array.dtype.kind not in "OSU" else id(value)


class SameSizes(Twins):
    """The same sizes, some of which are known only at run time, however they are computed."""

    def __init__(self, graph: Graph) -> None:
        self._derivation = derivation_of(graph, Footing.PROVED)
        super().__init__(graph)

    def may_have_any(self, node: Node) -> bool:
        if node.op not in contents.OPERATORS or node.op in _LEFT_ALONE:
            return False
        content = self._derivation.content(node.outputs[0])
        return content is not None and content.dtype == object

    def key(self, node: Node) -> Hashable:
        shape, content, dtype = self._derivation.fact(node.outputs[0])
        assert content is not None
        return node.scope, dtype, shape, tuple(content.ravel().tolist())
