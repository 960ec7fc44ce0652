"""Finding ONNX Runtime's CPU kernels by loading a model of each operator. Only the sandbox imports this."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from explorer.runtimes.ort_kernels import DTYPES, kernel_of
from explorer.runtimes.ort_sessions import open_session, session_options
from explorer.runtimes.runtime import Kernel, Mode, Refused

_TRIED = [
    f"tensor({name})" for name in ("float", "int64", "double", "int32", "uint8", "int8", "bool", "string")
]
_ATTRIBUTES = {"INT": 1, "INTS": [1], "FLOAT": 1.0, "FLOATS": [1.0], "STRING": "", "STRINGS": [""]}


def tried() -> Iterator[Kernel]:
    with TemporaryDirectory() as folder:
        for schema in get_all_operator_schema():
            variable, allowed = _first_type(schema)
            candidates = [name for name in _TRIED if name in allowed] or allowed[:1]
            if types := [name for name in candidates if _keeps_node(schema, name, Path(folder, "kept.onnx"))]:
                yield kernel_of(schema, {variable: types})


def _keeps_node(schema: Any, first_type: str, file: Path) -> bool:
    """Whether a model of this one node loads without its being expanded. Any other refusal is the guess's fault."""
    options = session_options(Mode.OPTIMISER_OFF)
    options.optimized_model_filepath = str(file)
    options.intra_op_num_threads = 1
    try:
        open_session(_one_node(schema, first_type).SerializeToString(), options)
    except Refused as refusal:
        return "Could not find an implementation" not in str(refusal)
    return any(node.op_type == schema.name for node in onnx.load(file).graph.node)


def _one_node(schema: Any, first_type: str) -> onnx.ModelProto:
    graph = onnx.GraphProto(name="one node")
    node = graph.node.add(op_type=schema.name, domain=schema.domain)
    # The runtime's own inference may write to an optional output that is not there, and abort.
    outputs = len(schema.outputs) if schema.domain else schema.min_output
    node.output.extend(f"output {i}" for i in range(max(outputs, 1)))
    graph.output.add(name=node.output[0])
    for formal in schema.inputs:  # Some kernels crash without their optional ones.
        usual = next((name for name in _TRIED if name in formal.types), "")
        chosen = first_type if formal.typeStr == _first_type(schema)[0] else usual
        node.input.append(f"input {len(node.input)}")
        graph.input.append(onnx.helper.make_tensor_value_info(node.input[-1], DTYPES.get(chosen, 1), None))
    for name, attribute in schema.attributes.items():
        if attribute.required and attribute.type.name in _ATTRIBUTES:
            node.attribute.append(onnx.helper.make_attribute(name, _ATTRIBUTES[attribute.type.name]))
    opsets = {"": 18} | {schema.domain: schema.since_version}
    imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=imports)


def _first_type(schema: Any) -> tuple[str, list[str]]:
    """The type variable of the first input, or else of the first output, and the types that it allows."""
    formal = next(iter([*schema.inputs, *schema.outputs]), None)
    return (formal.typeStr, sorted(formal.types)) if formal else ("", [])
