"""Finding the nodes that a person means by an operator, a name or a part of one."""

from operator import attrgetter

from explorer.errors import ExplorerError, count, suggest
from explorer.graph.constants import constant_of
from explorer.graph.graph import Graph, Node, Value

_MOST_TARGETS = 20


def search(graph: Graph, text: str) -> list[Node]:
    """The nodes of this operator, or else those whose operator, name or result has every word. In graph order."""
    words = text.lower().split()
    nodes = [node for node in graph.nodes() if node.op != "Constant"]
    found = [node for node in nodes if [node.proto.op_type.lower()] == words]
    if not found:
        found = [node for node in nodes if all(word in _searchable(node) for word in words)]
    return sorted(found, key=attrgetter("order"))


def _searchable(node: Node) -> str:
    return " ".join([node.op, node.label, *(value.name for value in node.outputs)]).lower()


def node_named(graph: Graph, name: str) -> Node:
    """The node with this name or result. A stored constant or an input stands for its first reader."""
    nodes = [node for node in _named(graph, name) if node.op != "Constant"]
    return min(nodes, key=attrgetter("order")) if nodes and name else nodes_to_ask_at(graph, name)[0]


def nodes_to_ask_at(graph: Graph, name: str) -> list[Node]:
    """A node, a value's producer, or the readers of an input or of any constant."""
    nodes = _named(graph, name)
    makers = (node for node in nodes if node.op != "ConstantOfShape")
    constants = [value for node in makers for value in node.outputs if constant_of(value)]
    if constants or not nodes:
        readers = [user for value in constants or _values(graph, name) for user in value.users]
        nodes = [*readers, *(node for node in nodes if node.op != "Constant")] or nodes
    if nodes and name:
        return sorted(nodes, key=attrgetter("order"))[:_MOST_TARGETS]
    raise _no_such_node(graph, name)


def _values(graph: Graph, name: str) -> list[Value]:
    return [scope.values[name] for scope in graph.scopes.values() if name in scope.values]


def _named(graph: Graph, name: str) -> list[Node]:
    nodes = [node for node in graph.nodes() if node.proto.name == name]
    return nodes or [
        value.producer for value in _values(graph, name) if value.producer and value.producer.live
    ]


def _no_such_node(graph: Graph, name: str) -> ExplorerError:
    found = search(graph, name) if name.strip() else []
    labels = " or ".join(repr(node.label) for node in found[:3])
    if found and found[0].proto.op_type.lower() == name.lower():
        return ExplorerError(
            f"{name!r} is the operator of {count(len(found), 'node')}; name one, such as {labels}."
        )
    if name and name in graph.names:
        return ExplorerError(
            f"{name!r} is unused or went with an accepted rewrite; undo that, or name another node."
        )
    known = {
        label for node in graph.nodes() for label in (node.label, *(value.name for value in node.outputs))
    }
    hint = f"did you mean {labels}?" if found else suggest(name, known, "check the name.")
    return ExplorerError(f"No node or value is called {name!r}; {hint}")
