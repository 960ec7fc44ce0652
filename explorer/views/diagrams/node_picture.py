"""Drawing nodes of a model among their neighbours."""

from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter

import onnx

from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Node, Value
from explorer.views.diagrams import node_text
from explorer.views.diagrams.diagram import Box, Diagram, Look, clean
from explorer.views.diagrams.node_text import Detail, ShortTypes, TypeOf

_LONGEST_NAME = 18
_LONGEST_ROLE = 2  # Letters. A longer one would push a large site out of view.


class NodePicture:
    """A box for each node in `looks`, with its constants inside, and one for each node that they read."""

    def __init__(
        self,
        caption: str,
        looks: Mapping[Node, Look],
        type_of: TypeOf,
        short: ShortTypes,
        labels: Mapping[Value, str] | None = None,
    ) -> None:
        """`labels` go into the boxes from which those values come, where they take less room than on an arrow."""
        labels = dict(labels or {})
        self.diagram = Diagram(caption)
        self.nodes = sorted(looks, key=attrgetter("order"))
        self._roles = looks
        self._type_of = type_of
        self._short = short
        self._makers = {value: node for node in self.nodes for value in node.outputs}
        self._numbers: dict[Node | Value, int] = {}
        for node in self.nodes:
            drawn = {
                i: v for i, v in enumerate(node.inputs) if v and (v in self._makers or not constant_of(v))
            }
            needs_names = looks[node] in (Look.ADDED, Look.REMOVED) and _has_many_roles(node)
            for i, value in drawn.items():
                self._arrow(value, self._number(node), node_text.input_name(node, i) if needs_names else "")
                if value not in self._makers and node.op != "Shape" and (label := labels.pop(value, "")):
                    source = self.diagram.boxes[self.diagram.arrows[-1][0]]
                    source.title = source.title if needs_names else f"{label}: {source.title}"
            self._number(node)

    @property
    def neighbours(self) -> list[Node]:
        return [item for item in self._numbers if isinstance(item, Node) and item not in self._roles]

    def box(self, node: Node) -> Box:
        return self.diagram.boxes[self._number(node)]

    def settings(self, node: Node) -> dict[str, Detail]:
        return node_text.settings(node, self._makers)

    def lines(self, node: Node) -> list[str]:
        return [setting.line for setting in self.settings(node).values() if not setting.is_routine]

    def has_arrow(self, node: Node, name: str) -> bool:
        """Whether the node has an input of this name. One that is not written inside the box comes by an arrow."""
        return any(value and node_text.input_name(node, i) == name for i, value in enumerate(node.inputs))

    def add_readers(
        self,
        hidden: Collection[Node] = (),
        rewired: Iterable[Node] = (),
        passed_on: Mapping[Value, Value] | None = None,
        each: int = 1,
    ) -> None:
        """Up to `each` readers of every result.

        `rewired` are readers that an edit replaces, and `passed_on` says what they then read for each result.
        """
        for result, value in {**{value: value for value in self._makers}, **(passed_on or {})}.items():
            users = dict.fromkeys([*result.users, *(node for node in rewired if result in node.inputs)])
            readers = [user for user in users if user not in self._roles and user not in hidden]
            readers.sort(key=lambda reader: (reader.op == "Shape", reader.order))
            for reader in readers[:each]:
                self._arrow(value, self._number(reader))
            if len(readers) > each:
                self.box(readers[each - 1]).lines = [f"and {len(readers) - each:,} more"]
            if result.is_output:
                self._arrow(value, self.diagram.add(self._end("Output", result)))

    def _number(self, node: Node) -> int:
        if node not in self._numbers:
            self._numbers[node] = self.diagram.add(self._node_box(node))
        return self._numbers[node]

    def _node_box(self, node: Node) -> Box:
        look = self._roles.get(node, Look.NEIGHBOUR)
        is_ahead = node_text.is_ahead_of_its_opset(node)
        op = node.proto.op_type if is_ahead else node.op
        box = Box(op.rpartition(".")[2].rpartition(":")[2], look, key=key_of(node))
        box.details = node_text.details(node, self._type_of)
        box.holds_sizes = node.op in ("Shape", "Extent") or all(map(self._holds_sizes, node.outputs))
        if node in self._roles:
            box.lines = self.lines(node)
            if look == Look.KEPT:
                box.note = "used elsewhere"
            elif is_ahead:
                box.note = f"not standard at opset {node.scope.opset}"
            else:
                box.note = self._new_type(node)
        return box

    def _new_type(self, node: Node) -> str:
        """The type of the result, where it is neither that of the first input nor mostly unknown."""
        if not node.outputs or node.op in ("Constant", "Transpose") or node.op.startswith("Reduce"):
            return ""
        result = self._type_of(node.outputs[0])
        if any(value and self._type_of(value) == result for value in node.inputs):
            return ""
        text = self._short(result)
        return text if result.shape and text.count("?") <= 1 else ""

    def _holds_sizes(self, value: Value) -> bool:
        """Whether it looks like a shape: a few integers. Token ids have a batch axis or an open length, and do not."""
        dtype, shape = self._type_of(value)
        if dtype != onnx.TensorProto.INT64 or shape is None or len(shape) > 1:
            return False
        return all(isinstance(size, int) and size <= 8 for size in shape)

    def _arrow(self, value: Value, head: int, text: str = "") -> None:
        maker = self._makers.get(value) or value.producer
        if maker is None and value not in self._numbers:
            self._numbers[value] = self.diagram.add(self._end("Input", value))
        tail = self._number(maker) if maker else self._numbers[value]
        if maker not in self._roles and self._type_of(value).shape is not None:
            self.diagram.boxes[tail].note = self._short(self._type_of(value))
        has_several = maker is not None and len([v for v in maker.outputs if v.users or v.is_output]) > 1
        if maker and has_several and maker in self._roles and not text:
            text = f"output {maker.outputs.index(value) + 1}"
        self.diagram.arrows.append((tail, head, text))

    def _end(self, kind: str, value: Value) -> Box:
        """An input or an output of the graph."""
        details = [(kind, node_text.about(value, self._type_of))]
        return Box(clean(value.name, _LONGEST_NAME), Look.NEIGHBOUR, [kind.lower()], details=details)


def _has_many_roles(node: Node) -> bool:
    """Whether one could not tell its arrows apart without their names."""
    computed = [value for value in node.inputs if value and not constant_of(value)]
    return len(computed) > 2 and node.op not in ("Concat", "Where")


def roles_given_by(added: list[Node]) -> dict[Value, str]:
    """What the new nodes call the values that they read, such as Q, K and V, also through a step that prepares one."""
    makers, roles = {value: node for node in added for value in node.outputs}, {}
    for node in filter(_has_many_roles, added):
        for i, value in enumerate(node.inputs):
            while value in makers and makers[value].inputs:
                value = makers[value].inputs[0]
            if value and len(name := node_text.input_name(node, i)) <= _LONGEST_ROLE:
                roles[value] = name
    return roles


def key_of(node: Node) -> str:
    """Unlike a node's name, this is never shared with another node."""
    return f"{node.scope.path}:{node.first_output_name or node.label}"


def nodes_by_key(graph: Graph, keys: Iterable[str]) -> list[Node]:
    """Those that the graph still has."""
    nodes = []
    for key in keys:
        for path, scope in graph.scopes.items():
            value = scope.values.get(key[len(path) + 1 :]) if key.startswith(f"{path}:") else None
            if value and value.producer and value.producer.live and key_of(value.producer) == key:
                nodes.append(value.producer)
    return nodes
