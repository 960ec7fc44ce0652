"""Faults that an export or a conversion could bring into a transformer. Each returns the nodes that it has altered."""

import numpy as np
from onnx import numpy_helper


def _stored(model):
    constants = {n.output[0]: n.attribute[0].t for n in model.graph.node if n.op_type == "Constant"}
    return constants | {tensor.name: tensor for tensor in model.graph.initializer}


def _store(model, node, position, array):
    name = node.input[position] = f"{node.output[0]} altered"
    model.graph.initializer.append(numpy_helper.from_array(array, name))


def _readers(model, node):
    return [other for other in model.graph.node if node.output[0] in other.input]


def norms(model):
    """The nodes that hold an epsilon."""
    roots = {node.input[0] for node in model.graph.node if node.op_type == "Sqrt"}
    return [
        node
        for node in model.graph.node
        if node.op_type == "LayerNormalization" or (node.op_type == "Add" and node.output[0] in roots)
    ]


def epsilon(model, value, first=0):
    altered = norms(model)[first:]
    for node in altered:
        if node.op_type == "Add":
            _store(model, node, 1, np.array(value, np.float32))
        else:
            next(a for a in node.attribute if a.name == "epsilon").f = value
    return altered


def projections(model):
    """The MatMuls by a weight."""
    stored = _stored(model)
    return [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in stored]


def weight(model, number, alter):
    node = projections(model)[number]
    _store(model, node, 1, alter(numpy_helper.to_array(_stored(model)[node.input[1]]).copy()))
    return [node]


def one_element(array):
    array[3, 5] += 0.05
    return array


def activation(model, number, op):
    """`op` in place of one layer's Gelu, whether that is one node or five, or of the Sigmoid in its SiLU."""
    node = [node for node in model.graph.node if node.op_type in ("Gelu", "Erf", "Sigmoid")][number]
    if node.op_type == "Erf":
        (div,) = (other for other in model.graph.node if node.input[0] in other.output)
        unused = [div]
        for _ in range(3):
            unused.append(node)
            (node,) = _readers(model, node)
        node.input[:] = div.input[:1]
        for other in unused:
            model.graph.node.remove(other)
    node.op_type = op
    node.ClearField("attribute")
    return [node]
