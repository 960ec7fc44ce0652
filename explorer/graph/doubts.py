"""Where an inferred size may not be the one at run time.

A condition may lean on any inferred size, but a rewrite that stores one in the model needs it to be certain.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from explorer.graph import protos
from explorer.graph.constants import constant_of

if TYPE_CHECKING:
    from explorer.graph.index import Graph, Node, Value


def _is_disputed(node: Node) -> bool:
    """Whether onnx's inference and ONNX Runtime are known to size this node's output differently."""
    if node.op in ("Resize", "Upsample"):  # 100 × 0.9 is 89 for one and 90 for the other.
        scales = [known for value in node.inputs[1:] if (known := constant_of(value)) and known.key]
        return bool(node.attribute("scales")) or any(
            (known.array % 1 != 0).any() for known in scales if known.array.dtype.kind == "f"
        )
    if node.op in ("MaxPool", "AveragePool", "LpPool"):
        return (mode := node.attribute("ceil_mode")) is not None and (mode.i != 0 or bool(mode.ref_attr_name))
    if node.op == "ConvTranspose":
        return (mode := node.attribute("auto_pad")) is not None and mode.s != b"NOTSET"
    if node.op == "Slice" and len(node.inputs) == 5 and node.inputs[4]:
        steps = constant_of(node.inputs[4])
        return not (steps and steps.key and steps.array.dtype.kind == "i" and (steps.array > 0).all())
    return False


def doubtful_values(graph: Graph) -> set[Value]:
    nodes = list(graph.nodes())
    stack = [node for node in nodes if _is_disputed(node)]
    if (
        stack and len(graph.scopes) > 1
    ):  # Rather than follow sizes in and out of other scopes, doubt them all.
        functions = protos.functions(graph.skeleton)
        stack += [
            node for node in nodes if node.scope.path or node.bodies or protos.callee(node.proto) in functions
        ]
    found = {
        value for scope in graph.scopes.values() if stack and scope.path for value in scope.values.values()
    }
    seen = set(stack)
    while stack:
        for value in stack.pop().outputs:
            found.add(value)
            stack += (fresh := [user for user in value.users if user not in seen])
            seen.update(fresh)
    return found
