"""From a call of a local function to its body."""

from collections import defaultdict

import onnx

from explorer.graph.graph import Graph, Node, Scope
from explorer.graph.proto import protos

Attributes = dict[str, onnx.AttributeProto]


def called_scope(node: Node) -> Scope | None:
    """The body of the local function that a node calls, if it calls one."""
    scopes = node.scope.graph.table(function_scopes)
    return scopes.get(protos.callee(node.proto)) if scopes else None


def refers_to_attributes(node: Node) -> bool:
    """Whether it is in a function, and takes an attribute from each caller."""
    is_in_a_function = node.scope.place.function is not None
    return is_in_a_function and any(attribute.ref_attr_name for attribute in node.proto.attribute)


def attributes_in_each_call(node: Node) -> list[Attributes]:
    """The node's attributes in each chain of calls that only inlining resolves. Other calls take a copy of it."""
    if not refers_to_attributes(node):
        return [resolved_attributes(node.proto, {})]
    has_subgraphs = node.scope.place.function in node.scope.graph.table(functions_with_subgraphs)
    return _in_calls(node, [call for call in _callers(node) if has_subgraphs or refers_to_attributes(call)])


def _callers(node: Node) -> list[Node]:
    """The calls of the function that holds it, but for those in functions that nobody calls."""
    graph = node.scope.graph
    in_use = {None, *graph.table(_functions_in_use)}
    calls = graph.table(calls_by_function).get(node.scope.place.function, [])
    return [call for call in calls if call.scope.place.function in in_use]


def _in_calls(node: Node, calls: list[Node]) -> list[Attributes]:
    assert node.scope.place.function
    function = node.scope.graph.table(definitions)[node.scope.place.function]
    defaults = {attribute.name: attribute for attribute in function.attribute_proto}
    return [
        resolved_attributes(node.proto, defaults | given)
        for call in calls
        for given in (
            _in_calls(call, _callers(call))
            if refers_to_attributes(call)
            else [resolved_attributes(call.proto, {})]
        )
    ]


def resolved_attributes(node: onnx.NodeProto, given: Attributes) -> Attributes:
    """One that refers to an attribute which nobody gave is left out, so that its own default applies."""
    attributes = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            attributes[attribute.name] = attribute
        elif attribute.ref_attr_name in given:
            attributes[attribute.name] = protos.copy(given[attribute.ref_attr_name])
            attributes[attribute.name].name = attribute.name
    return attributes


def calls_in(graph: Graph) -> list[Node]:
    """The calls of local functions, as they were before any edit. For `Graph.table`."""
    return list(filter(called_scope, graph.first_nodes)) if graph.table(function_scopes) else []


def calls_by_function(graph: Graph) -> dict[protos.FunctionKey | None, list[Node]]:
    """For `Graph.table`."""
    calls: dict[protos.FunctionKey | None, list[Node]] = defaultdict(list)
    for node in graph.table(calls_in):
        calls[protos.callee(node.proto)].append(node)
    return calls


def definitions(graph: Graph) -> dict[protos.FunctionKey, onnx.FunctionProto]:
    """For `Graph.table`."""
    return protos.functions(graph.skeleton)


def reached_by(calls: list[Node], *starts: protos.FunctionKey) -> set[protos.FunctionKey]:
    """`starts`, and the functions to which these calls lead from them or from the main graph."""
    reached = set(starts)
    callers: set[protos.FunctionKey | None] = {None, *starts}
    while more := {protos.callee(c.proto) for c in calls if c.scope.place.function in callers} - reached:
        reached |= more
        callers = set(more)
    return reached


def functions_with_subgraphs(graph: Graph) -> set[protos.FunctionKey]:
    """Those in use that hold an If, Loop or Scan. For `Graph.table`."""
    scopes = graph.table(function_scopes)
    return {key for key in graph.table(_functions_in_use) if any(node.bodies for node in scopes[key].nodes)}


def _functions_in_use(graph: Graph) -> set[protos.FunctionKey]:
    return reached_by(graph.table(calls_in))


def function_scopes(graph: Graph) -> dict[protos.FunctionKey, Scope]:
    """For `Graph.table`."""
    scopes = graph.scopes.values()
    return {scope.place.function: scope for scope in scopes if scope.place.function and not scope.owner}
