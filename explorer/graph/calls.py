"""From a call of a local function to its body."""

from explorer.graph.graph import Graph, Node, Scope
from explorer.graph.proto import protos


def called_scope(node: Node) -> Scope | None:
    """The body of the local function that a node calls, if it calls one."""
    scopes = node.scope.graph.table(_function_scopes)
    return scopes.get(protos.callee(node.proto)) if scopes else None


def refers_to_attributes(node: Node) -> bool:
    """Whether it is in a function, and takes an attribute from each caller."""
    is_in_a_function = node.scope.place.function is not None
    return is_in_a_function and any(attribute.ref_attr_name for attribute in node.proto.attribute)


def _function_scopes(graph: Graph) -> dict[protos.FunctionKey, Scope]:
    scopes = graph.scopes.values()
    return {scope.place.function: scope for scope in scopes if scope.place.function and not scope.owner}
