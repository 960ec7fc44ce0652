"""Whether a runtime lacks a node's operator, or gets it wrong. That node is run alone, once for each form."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx

from explorer.errors import ExplorerError
from explorer.graph.calls import called_scope
from explorer.graph.constants import constant_of
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import TensorType, numpy_dtype, read_type
from explorer.graph.proto.unofficial import is_unofficial
from explorer.graph.region import Region
from explorer.graph.storage.constant_data import Constant
from explorer.rulebook.targets.forms import exact_form_of_node, form_of_node
from explorer.runtimes.execution import executed_ops
from explorer.runtimes.kernels import kernels_of
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.remembered import remembered_of
from explorer.runtimes.runtime import Missing, Refused, Runtime
from explorer.runtimes.sandbox import SANDBOX, NotRun
from explorer.runtimes.scratch import ModelFile, Scratch

_SECONDS = 60
_SMALL = 64  # Elements. A larger constant becomes an input.
_LARGE = 2**22  # Elements of an input. Beyond that the node is only loaded.
_GROSS = 0.05  # Of the largest output.
_WITH_A_FUNCTION = """
    <ir_version: 8, opset_import: ["" : 13, "local" : 1]> g (float[2] x) => (float[2] y) { y = local.F(x) }
    <domain: "local", opset_import: ["" : 13]> F (x) => (y) { y = Neg(x) }
"""


def lack(runtime: Runtime, node: Node) -> str:
    """Empty if it has the operator. A node that fails for any other reason may only miss its surroundings."""
    if node.op == "Constant" or node.is_provisional:
        return ""
    kernels, opset = kernels_of(runtime), _opset_of(node)
    dtypes = tuple([_dtype(value) if value else None for value in node.inputs])
    is_listed = kernels.are_listed and executed_ops(kernels, node.proto, opset, dtypes) is not None
    if is_listed or opset > kernels.newest_opset:
        return ""
    if called_scope(node):
        ask = partial(_on_functions, runtime)
        return "" if kernels.are_listed else _remembered(runtime, "functions", "", ask)
    if node.bodies and not node.live:
        return ""
    return _remembered(
        runtime, node.op, form_of_node(node, opset, dtypes), lambda: _ask(runtime, node, opset)
    )


def mishap(runtime: Runtime, node: Node) -> str:
    """How a runtime fails on one of the model's fused nodes, or gets it plainly wrong, where the plain run does not.

    Only these are asked about, since they have a way out, and need nothing of their surroundings to run.
    """
    if kernels_of(runtime).are_listed or not node.live or node.generation or not _is_fused(node):
        return ""
    data = [_type(value) for value in node.inputs if value and not constant_of(value)]
    if not data or any(each.shape is None or _numpy_type(each).kind not in "fb" for each in data):
        return ""

    def ask() -> str:
        model = _alone(node, node.scope.opset, largest_constant=_LARGE)
        trouble = _in_the_sandbox(runtime, node.op, model, partial(_trouble, runtime))
        return trouble and f"{runtime.name} {trouble} on this {node.op}"

    return _remembered(runtime, node.op, exact_form_of_node(node), ask)


def _is_fused(node: Node) -> bool:
    if schema := protos.schema(node.op, node.scope.opset):
        has_a_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        return bool(has_a_body) and not node.bodies and node.op not in protos.RANDOM_OPERATORS
    return node.proto.domain == "com.microsoft" or is_unofficial(node.op)


def _remembered(runtime: Runtime, topic: str, question: str, ask: Callable[[], str]) -> str:
    remembered = remembered_of(runtime)
    complaint = remembered.complaint(topic, question)
    if complaint is None:
        remembered.keep(topic, question, complaint := ask())
    return complaint


def _in_the_sandbox(
    runtime: Runtime, subject: str, model: onnx.ModelProto, job: Callable[[ModelFile], str]
) -> str:
    try:
        with Scratch() as scratch:
            return SANDBOX.run(partial(job, ModelFile.write(model, scratch.folder)), _SECONDS)
    except NotRun as reason:
        raise ExplorerError(
            f"{runtime.name} does not say whether it has {subject}: {reason}; try again, or choose another target."
        ) from None


def _on_functions(runtime: Runtime) -> str:
    model = onnx.parser.parse_model(_WITH_A_FUNCTION)
    is_refused = _in_the_sandbox(runtime, "local functions", model, partial(_trouble, runtime))
    return is_refused and f"{runtime.name} has no local functions"


def _opset_of(node: Node) -> int:
    """A match's new node may be of an operator that only an upgrade brings."""
    if node.live or protos.schema(node.op, node.scope.opset):
        return node.scope.opset
    return min((schema.since_version for schema in protos.schemas(node.op)), default=node.scope.opset)


def _ask(runtime: Runtime, node: Node, opset: int) -> str:
    model = Region([node], constant_of=_small_constant).to_model() if node.bodies else _alone(node, opset)
    job = partial(_missing, runtime, is_run=not kernels_of(runtime).are_listed)
    refusal = _in_the_sandbox(runtime, node.op, model, job)
    if not refusal or (node.bodies and node.op not in refusal):  # The nodes inside answer for themselves.
        return ""
    dtype = next((_type(value).dtype for value in node.inputs if value), 0)
    has_other_types = dtype and kernels_of(runtime).has(node.op, opset)
    return f"{runtime.name} has no {node.op}" + (f" for {numpy_dtype(dtype)}" if has_other_types else "")


def _alone(node: Node, opset: int, largest_constant: int = _SMALL) -> onnx.ModelProto:
    graph = onnx.GraphProto(name="one node")
    proto = graph.node.add(op_type=node.proto.op_type, domain=node.proto.domain)
    proto.attribute.extend(
        each for each in node.proto.attribute if not each.ref_attr_name and not each.t.dims
    )
    for position, value in enumerate(node.inputs):
        proto.input.append(name := f"input{position}" if value else "")
        if value and (known := _small_constant(value, largest_constant)):
            graph.initializer.append(onnx.numpy_helper.from_array(known.array, name))
        elif value:
            dtype = _type(value).dtype or onnx.TensorProto.FLOAT
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, _sizes(_type(value))))
    proto.output.extend(
        f"output{i}" if value.name or not node.live else "" for i, value in enumerate(node.outputs)
    )
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output if name)
    versions = {proto.domain: 1} | protos.opsets(node.scope.graph.skeleton) | {"": opset}
    imports = [
        onnx.helper.make_opsetid(domain, versions[domain]) for domain in dict.fromkeys(["", proto.domain])
    ]
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=imports)


def _missing(runtime: Runtime, model: ModelFile, *, is_run: bool) -> str:
    """This runs in the sandbox. Some runtimes compile a model only once they have its inputs."""
    graph = model.skeleton.graph
    try:
        loaded = runtime.load(model.path, runtime.modes[-1])
        if is_run and (feed := _feed(graph, np.ones)) is not None:
            with suppress(NotRun):  # Such as for a type that numpy lacks.
                loaded.run([info.name for info in graph.output], feed)
    except Refused as refusal:
        return str(refusal) if isinstance(refusal, Missing) else ""
    return ""


def _trouble(runtime: Runtime, model: ModelFile) -> str:
    """This runs in the sandbox. Empty also if the plain run fails, since sizes that were guessed may not fit."""
    graph, random = model.skeleton.graph, np.random.default_rng(0)
    outputs = [info.name for info in graph.output]
    # A boolean is then true, so that a mask hides no row whole.
    if (feed := _feed(graph, random.standard_normal)) is None:
        return ""
    try:
        expected = ONNX_RUNTIME.load(model.path, ONNX_RUNTIME.modes[0]).run(outputs, feed)
    except Refused:
        return ""
    try:
        actual = runtime.load(model.path, runtime.modes[-1]).run(outputs, feed)
    except Refused:
        return "fails"
    return "" if all(map(_is_near, expected, actual)) else "is wrong"


def _feed(graph: onnx.GraphProto, draw: Callable[[list[int]], Any]) -> dict[str, Any] | None:
    """`draw` gives numbers of a shape. None if an input is too large to run."""
    types = {info.name: read_type(info.type) for info in graph.input}
    if any(math.prod(_sizes(each)) > _LARGE for each in types.values()):
        return None
    return {name: np.asarray(draw(_sizes(each))).astype(_numpy_type(each)) for name, each in types.items()}


def _is_near(expected: Any, actual: Any) -> bool:
    want, got = np.asarray(expected, float), np.asarray(actual, float)
    slack = _GROSS * np.abs(want[np.isfinite(want)]).max(initial=0) + 1e-4
    return want.shape == got.shape and np.allclose(got, want, 0, slack, equal_nan=True)


def _sizes(declared: TensorType) -> list[int]:
    """Where a size or the rank is unknown, any will do."""
    shape = (2, 2) if declared.shape is None else declared.shape
    return [size if isinstance(size, int) else 2 for size in shape]


def _numpy_type(declared: TensorType) -> np.dtype[Any]:
    return numpy_dtype(declared.dtype or onnx.TensorProto.FLOAT)


def _small_constant(value: Value, largest: int = _SMALL) -> Constant | None:
    known = constant_of(value)
    return known if known and known.size <= largest else None


def _dtype(value: Value) -> int:
    return dtype_of(value) or _type(value).dtype


def _type(value: Value) -> TensorType:
    known = constant_of(value)
    return known.type if known else value.type()
