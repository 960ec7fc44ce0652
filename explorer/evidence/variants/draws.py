"""The same random draws on both sides, in every run: each random node reads a seeded table instead."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from explorer.evidence.reading.flow import Flow, int_attribute
from explorer.graph.proto import protos
from explorer.graph.proto.types import numpy_dtype

_DRAWING = frozenset({"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"})
_TABLE = 4099  # A prime, so that no row of a tensor repeats another.
_FIRST_OPSET = 11  # With Range.


def seeds_for(flows: Sequence[Flow]) -> list[dict[str, int]]:
    """For each model, a seed for each draw, by its result's name. Namesakes share one, and the rest do in order."""
    if any(protos.opsets(flow.model).get("", 0) < _FIRST_OPSET for flow in flows):
        return [{} for _ in flows]
    draws = [[node.output[0] for node in flow.nodes if node.op_type in _DRAWING] for flow in flows]
    shared = [name for name in draws[0] if all(name in names for names in draws)]
    return [{name: seed for seed, name in enumerate(dict.fromkeys([*shared, *names]))} for names in draws]


def fix_draws(model: onnx.ModelProto, flow: Flow, seeds: dict[str, int]) -> None:
    for graph in list(protos.bodies(model.graph))[::-1]:
        nodes = []
        for node in graph.node:
            is_drawn = node.op_type in _DRAWING and node.output[0] in seeds
            nodes += _from_table(node, flow, seeds[node.output[0]]) if is_drawn else [node]
        del graph.node[:]
        graph.node.extend(nodes)


def _from_table(node: onnx.NodeProto, flow: Flow, seed: int) -> list[onnx.NodeProto]:
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    rng = np.random.default_rng(seed)
    if "Normal" in node.op_type:
        table = given.get("mean", 0) + given.get("scale", 1) * rng.standard_normal(_TABLE)
    else:
        table = given.get("low", 0) + (given.get("high", 1) - given.get("low", 0)) * rng.random(_TABLE)
    dtype = int_attribute(node, "dtype") or flow.type_of(node.output[0]).dtype or onnx.TensorProto.FLOAT
    parts = ("table", "zero", "one", "length", "shape", "count", "range", "index", "flat")
    name = {part: f"{node.output[0]} ({part})" for part in parts}

    def constant(part: str, value: Any, dtype: Any = np.int64) -> onnx.NodeProto:
        tensor = onnx.numpy_helper.from_array(np.array(value).astype(dtype))
        return make_node("Constant", [], [name[part]], value=tensor)

    return [
        constant("table", table, numpy_dtype(dtype)),
        constant("zero", 0),
        constant("one", 1),
        constant("length", _TABLE),
        make_node("Shape", node.input, [name["shape"]]) if node.input else constant("shape", given["shape"]),
        make_node("ReduceProd", [name["shape"]], [name["count"]], keepdims=0),
        make_node("Range", [name["zero"], name["count"], name["one"]], [name["range"]]),
        make_node("Mod", [name["range"], name["length"]], [name["index"]]),
        make_node("Gather", [name["table"], name["index"]], [name["flat"]]),
        make_node("Reshape", [name["flat"], name["shape"]], node.output),
    ]
