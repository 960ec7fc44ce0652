"""Whether a runtime still loads a model, told quickly and without its large weights."""

from functools import partial

import onnx

from explorer.graph.proto import protos
from explorer.graph.storage.lazy_tensors import is_external
from explorer.graph.storage.weights import Weights
from explorer.runtimes.runtime import Refused, Runtime, refusal_to_load
from explorer.runtimes.sandbox import SANDBOX, Died
from explorer.runtimes.scratch import ModelFile, Scratch

_SECONDS = 120


def new_refusal(
    result: onnx.ModelProto, original: onnx.ModelProto, weights: Weights, runtime: Runtime
) -> Refused | None:
    """Why a default session does not load `result`, if it loads `original`. Both are skeletons. Raises `NotRun`."""
    refusal = _refusal(result, weights, runtime)
    return refusal if refusal and not _refusal(original, weights, runtime) else None


def _refusal(skeleton: onnx.ModelProto, weights: Weights, runtime: Runtime) -> Refused | None:
    try:
        with Scratch() as scratch:
            file = ModelFile.write(_without_weights(skeleton, weights), scratch.folder)
            return SANDBOX.run(partial(refusal_to_load, runtime, file.path), _SECONDS)
    except Died as reason:
        return Refused(str(reason))


def _without_weights(skeleton: onnx.ModelProto, weights: Weights) -> onnx.ModelProto:
    """The main graph's large weights become inputs. The few elsewhere are put back."""
    model = protos.copy(skeleton)
    graph = model.graph
    large = {tensor.name: tensor for tensor in graph.initializer if is_external(tensor)}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and is_external(node.attribute[0].t):
            large[node.output[0]] = node.attribute[0].t
    listed = {info.name for info in graph.input}
    for name, tensor in large.items():
        if name not in listed:
            graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    protos.remove(graph.initializer, lambda tensor: tensor.name in large)
    protos.remove(graph.node, lambda node: node.op_type == "Constant" and node.output[0] in large)
    weights.restore(model)
    return model
