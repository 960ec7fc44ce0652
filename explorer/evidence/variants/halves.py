"""Rounding each float16 result, as hardware does."""

import onnx

from explorer.evidence.reading.flow import Flow
from explorer.graph.proto import protos
from explorer.graph.proto.types import read_type
from explorer.runtimes.ort_quirks import rounding_a_half

_HALF = onnx.TensorProto.FLOAT16


def has_halves(flow: Flow) -> bool:
    """Told without inference: any float16 value comes from an input, a constant or a node that names its type."""
    given = (read_type(info.type).dtype for info in flow.model.graph.input)
    named = (a.i for node in flow.nodes for a in node.attribute if a.name in ("to", "dtype", "output_dtype"))
    filled = (
        node.attribute[0].t for node in flow.nodes if node.op_type == "ConstantOfShape" and node.attribute
    )
    return _HALF in {*given, *named, *(tensor.data_type for tensor in (*flow.tensors.values(), *filled))}


def round_halves(model: onnx.ModelProto, flow: Flow) -> None:
    for graph in list(protos.bodies(model.graph))[::-1]:
        nodes = []
        for node in graph.node:
            nodes.append(node)
            for position, name in enumerate(node.output):
                if node.op_type != "Constant" and flow.type_of(name).dtype == _HALF:
                    node.output[position] = f"{name} (unrounded)"
                    nodes += rounding_a_half(node.output[position], name)
        del graph.node[:]
        graph.node.extend(nodes)
