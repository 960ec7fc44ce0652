"""Specimens from models: a rule's example, and the sites in the user's models."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np
import onnx

from explorer.challenging import contender, edits
from explorer.errors import ExplorerError
from explorer.graph.indexing import build_graph
from explorer.graph.proto import protos
from explorer.graph.proto.types import Array, numpy_dtype, read_type
from explorer.graph.region import Region
from explorer.graph.storage.source import ModelLike, load
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.specimen import Invalid, Leaf, NodeSketch, Specimen, Supply, key_at
from explorer.words import take_name

_SMALL_MODEL = 40  # Nodes. Such a model is a site as it is.
_MOST_SITES = 8  # Of one model, each wired in another way.
_LARGE_SIZE = 8
_SETTINGS = frozenset(
    {"shape", "axes", "axis", "starts", "ends", "steps", "pads", "repeats", "split", "indices", "K", "k"}
)


def sites_in(model: ModelLike, rule: Proposer, inputs: Mapping[str, Array]) -> Iterator[Specimen]:
    """Each comes as it is, and then with small sizes."""
    source = load(model)
    graph = build_graph(source.skeleton, source.weights, {})
    if len(graph) <= _SMALL_MODEL and len(graph.scopes) == 1:
        whole = protos.copy(source.skeleton)
        source.weights.restore(whole)
        models = [whole]
    else:
        found = sorted(contender.assessments(rule, graph), key=lambda each: each.state is State.BLOCKED)
        regions = [Region(each.site.nodes) for each in found]
        distinct = {region.key: region for region in reversed(regions)}
        models = []
        for region in islice((region for region in regions if distinct[region.key] is region), _MOST_SITES):
            with suppress(ExplorerError):
                models.append(region.widened(region.holds_sizes).to_model())
    for each in models:
        with suppress(Invalid):
            specimen = specimen_of(each, inputs)
            yield specimen
            large = [size for size in edits.sizes_of(specimen) if size > _LARGE_SIZE]
            for i, size in enumerate(large):
                specimen = edits.resized(specimen, size, min(4 + 2 * i, _LARGE_SIZE), in_settings=True)
            if large:
                yield specimen


def specimen_of(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> Specimen:
    """Raises `Invalid` for a model with more than tensors of numbers in one graph."""
    graph, opset = model.graph, protos.opsets(model).get("", 1)
    leaves = {tensor.name: Leaf(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for info in graph.input:
        if info.name not in leaves:
            leaves[info.name] = _input(info, inputs.get(info.name), Random(len(leaves)))
        elif model.ir_version >= 4:
            leaves[info.name] = replace(leaves[info.name], supply=Supply.DEFAULT)
    taken = {*leaves, *(name for node in graph.node for name in node.output)}
    steps = []
    for node in graph.node:
        op = protos.op_name(node)
        if op == "Constant":
            leaves[node.output[0]] = Leaf(_array(node.attribute[0]), Supply.NODE)
            continue
        arguments = {key_at(op, i, opset): name for i, name in enumerate(node.input) if name}
        for attribute in node.attribute:
            name = arguments[attribute.name] = take_name(taken, attribute.name)
            leaves[name] = Leaf(_array(attribute), is_setting=True)
        steps.append(NodeSketch(op, arguments, tuple(node.output)))
    read = {name for step in steps for name in step.arguments.values()}
    for step in steps:
        for key, name in step.arguments.items():
            if name in leaves and (key in _SETTINGS or step.op == "ConstantOfShape"):
                leaves[name] = replace(leaves[name], is_setting=True)
    if not steps:
        raise Invalid("it computes nothing")
    names_sizes = any(dim.dim_param for info in graph.input for dim in info.type.tensor_type.shape.dim)
    outputs = tuple(info.name for info in graph.output)
    leaves = {name: leaf for name, leaf in leaves.items() if name in read}
    if any(leaf.array.dtype.kind not in "fiub" and not leaf.is_setting for leaf in leaves.values()):
        raise Invalid("numpy lacks one of its types")
    return Specimen(
        opset,
        tuple(steps),
        leaves,
        outputs,
        names_sizes=names_sizes or not any(leaf.free for leaf in leaves.values()),
    )


def _input(info: onnx.ValueInfoProto, given: Array | None, random: Random) -> Leaf:
    dtype, dims = read_type(info.type)
    if not dtype or dims is None or numpy_dtype(dtype).kind not in "fiub":
        raise Invalid(f"{info.name} is no tensor of numbers")
    shape = tuple(dim if isinstance(dim, int) else 2 for dim in dims)
    free = frozenset(axis for axis, dim in enumerate(dims) if not isinstance(dim, int))
    if given is None:
        return Leaf(arrays.ordinary(random, shape, numpy_dtype(dtype)), Supply.INPUT, free)
    return Leaf(np.asarray(given, numpy_dtype(dtype)), Supply.INPUT, free)


def _array(attribute: onnx.AttributeProto) -> Array:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    array = np.asarray(value.decode(errors="replace") if isinstance(value, bytes) else value)
    if array.dtype.kind not in "fiU":
        raise Invalid(f"{attribute.name} holds no numbers")
    return array.astype(np.float32) if array.dtype.kind == "f" else array
