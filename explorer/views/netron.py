"""What the browser needs to show a model in Netron.

`netron.serve` would open a second port, ask the network and serve the model's sibling files. So the package's
own files travel over the widget's connection instead.
"""

import json
from importlib.resources import files

import onnx

from explorer.graph import protos

MAX_NODES = 10_000  # Netron's layout takes minutes beyond this.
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
