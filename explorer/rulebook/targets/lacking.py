"""Whether a runtime lacks a node's operator. It is asked by running that node alone, once for each form."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx

from explorer.errors import ExplorerError
from explorer.graph.calls import called_scope
from explorer.graph.constants import constant_of
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType, numpy_dtype, read_type
from explorer.graph.region import Region
from explorer.graph.storage.constant_data import Constant
from explorer.rulebook.targets.forms import form_of_node
from explorer.runtimes.execution import executed_ops
from explorer.runtimes.kernels import kernels_of
from explorer.runtimes.remembered import remembered_of
from explorer.runtimes.runtime import Missing, Refused, Runtime
from explorer.runtimes.sandbox import SANDBOX, NotRun
from explorer.runtimes.scratch import ModelFile, Scratch

_SECONDS = 60
_SMALL = 64  # Elements. A larger constant becomes an input.
_LARGE = 2**22  # Elements of an input. Beyond that the node is only loaded.


def lack(runtime: Runtime, node: Node) -> str:
    """Empty if it has the operator. A node that fails for any other reason may only miss its surroundings."""
    if node.op == "Constant" or node.is_provisional:
        return ""
    kernels, opset = kernels_of(runtime), _opset_of(node)
    dtypes = tuple([_dtype(value) if value else None for value in node.inputs])
    is_listed = kernels.are_listed and executed_ops(kernels, node.proto, opset, dtypes) is not None
    if is_listed or opset > kernels.newest_opset or (kernels.are_listed and called_scope(node)):
        return ""
    remembered, form = remembered_of(runtime), form_of_node(node, opset, dtypes)
    complaint = remembered.complaint(node.op, form)
    if complaint is None:
        remembered.keep(node.op, form, complaint := _ask(runtime, node, opset))
    return complaint


def _opset_of(node: Node) -> int:
    """A match's new node may be of an operator that only an upgrade brings."""
    if node.live or protos.schema(node.op, node.scope.opset):
        return node.scope.opset
    return min((schema.since_version for schema in protos.schemas(node.op)), default=node.scope.opset)


def _ask(runtime: Runtime, node: Node, opset: int) -> str:
    is_composite = bool(node.bodies or called_scope(node))
    if is_composite and not node.live:
        return ""
    model = Region([node], constant_of=_small_constant).to_model() if is_composite else _alone(node, opset)
    try:
        with Scratch() as scratch:
            file, is_run = ModelFile.write(model, scratch.folder), not kernels_of(runtime).are_listed
            refusal = SANDBOX.run(partial(_missing, runtime, file, is_run=is_run), _SECONDS)
    except NotRun as reason:
        raise ExplorerError(
            f"{runtime.name} does not say whether it has {node.op}: {reason}; try again, or choose another target."
        ) from None
    if not refusal or (
        is_composite and node.proto.op_type not in refusal
    ):  # The nodes inside answer for themselves.
        return ""
    dtype = next((_type(value).dtype for value in node.inputs if value), 0)
    has_other_types = dtype and kernels_of(runtime).has(node.op, opset)
    return f"{runtime.name} has no {node.op}" + (f" for {numpy_dtype(dtype)}" if has_other_types else "")


def _alone(node: Node, opset: int) -> onnx.ModelProto:
    graph = onnx.GraphProto(name="one node")
    proto = graph.node.add(op_type=node.proto.op_type, domain=node.proto.domain)
    proto.attribute.extend(
        each for each in node.proto.attribute if not each.ref_attr_name and not each.t.dims
    )
    for position, value in enumerate(node.inputs):
        proto.input.append(name := f"input{position}" if value else "")
        if value and (known := _small_constant(value)):
            graph.initializer.append(onnx.numpy_helper.from_array(known.array, name))
        elif value:
            dtype = _type(value).dtype or onnx.TensorProto.FLOAT
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, _sizes(_type(value))))
    proto.output.extend(f"output{position}" for position in range(len(node.outputs)))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output)
    versions = {proto.domain: 1} | protos.opsets(node.scope.graph.skeleton) | {"": opset}
    imports = [
        onnx.helper.make_opsetid(domain, versions[domain]) for domain in dict.fromkeys(["", proto.domain])
    ]
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=imports)


def _missing(runtime: Runtime, model: ModelFile, *, is_run: bool) -> str:
    """This runs in the sandbox. Some runtimes compile a model only once they have its inputs."""
    graph = model.skeleton.graph
    types = {info.name: read_type(info.type) for info in graph.input}
    try:
        loaded = runtime.load(model.path, runtime.modes[-1])
        if is_run and all(math.prod(_sizes(each)) <= _LARGE for each in types.values()):
            feed = {name: np.ones(_sizes(each), _numpy_type(each)) for name, each in types.items()}
            with suppress(NotRun):  # Such as for a type that numpy lacks.
                loaded.run([info.name for info in graph.output], feed)
    except Refused as refusal:
        return str(refusal) if isinstance(refusal, Missing) else ""
    return ""


def _sizes(declared: TensorType) -> list[int]:
    """Where a size or the rank is unknown, any will do."""
    shape = (2, 2) if declared.shape is None else declared.shape
    return [size if isinstance(size, int) else 2 for size in shape]


def _numpy_type(declared: TensorType) -> np.dtype[Any]:
    return numpy_dtype(declared.dtype or onnx.TensorProto.FLOAT)


def _small_constant(value: Value) -> Constant | None:
    known = constant_of(value)
    return known if known and known.size <= _SMALL else None


def _dtype(value: Value) -> int:
    return value.type().dtype or _type(value).dtype


def _type(value: Value) -> TensorType:
    known = constant_of(value)
    return known.type if known else value.type()
