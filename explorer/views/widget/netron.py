"""What the browser needs to show a model in Netron.

`netron.serve` would open a second port, ask the network and serve the model's sibling files. So the package's
own files travel over the widget's connection instead.
"""

import json
from importlib.resources import files
from operator import attrgetter

import onnx

from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Scope
from explorer.graph.proto import protos

# A worker lays the graph out, but drawing it holds up the page for a time that grows with the nodes.
FEW_NODES = 200
MOST_NODES = 800
_MODULES = (
    "base browser view grapher dagre protobuf text json xml zip tar hdf5 python flatbuffers flexbuffers "
    "onnx onnx-proto message"
)


def program() -> bytes:
    names = ["index.html", "grapher.css", "onnx-metadata.json", *(f"{name}.js" for name in _MODULES.split())]
    return json.dumps({name: (files("netron") / name).read_text("utf-8") for name in names}).encode()


def outline(skeleton: onnx.ModelProto) -> bytes:
    """The model without its weights, every node named as the explorer names it."""
    model = protos.copy(skeleton)
    for tensor in protos.tensors(model):
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    for node in protos.nodes(model.graph, *model.functions):
        node.name = protos.label(node)
    return model.SerializeToString()


def drawn_nodes(scope: Scope) -> list[Node]:
    """Netron writes a Constant into its reader."""
    return [node for node in scope.in_order() if node.op != "Constant"]


def around(centre: Node, size: int) -> list[Node]:
    """The nearest nodes of its scope, by wires in either direction."""
    found = {centre: None}
    queue = [centre]
    for node in queue:
        makers = [value.producer for value in node.inputs if value]
        readers = [user for value in node.outputs for user in value.users]
        for other in (*makers, *readers):
            is_drawn = other is not None and other.scope is centre.scope and other.op != "Constant"
            if other and is_drawn and other not in found and len(found) < size:
                found[other] = None
                queue.append(other)
    return list(found)


def part(scope: Scope, nodes: list[Node]) -> onnx.ModelProto:
    """Some nodes of a scope as a model to look at. It need not run."""
    skeleton = scope.graph.skeleton
    model = onnx.ModelProto(ir_version=max(skeleton.ir_version, 4), functions=skeleton.functions)
    model.opset_import.extend(skeleton.opset_import)
    graph, made = model.graph, {value for node in nodes for value in node.outputs}
    graph.name = str(scope)
    for value in dict.fromkeys(value for node in nodes for value in node.inputs):
        if value is None or value in made:
            continue
        if value.stored is not None:
            graph.initializer.append(value.stored)
        elif value.producer and value.producer.op == "Constant":
            graph.node.append(value.producer.proto)
        else:
            graph.input.add(name=value.name, type=value.type().to_proto() if dtype_of(value) else None)
    for node in sorted(nodes, key=attrgetter("order")):
        graph.node.append(node.proto)
        graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in node.outputs if value.is_output)
    return model
