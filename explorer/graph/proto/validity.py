"""Checking a model: refusing one that has no meaning, and asking what ONNX's checker holds against the rest."""

from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError
from explorer.graph.proto import protos

MAX_NESTING = 24  # Protobuf's parser gives up at about 30.


def too_deep() -> ExplorerError:
    return ExplorerError(
        f"Subgraphs or functions nest more than {MAX_NESTING} deep; flatten the model first."
    )


def not_text() -> ExplorerError:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return ExplorerError("A name in the model is not UTF-8 text; export or download the model again.")


def check(model: onnx.ModelProto, name: str) -> None:
    """Refuse a model that nothing else here could work with."""
    if not (
        model.HasField("graph") and model.ir_version > 0 and (model.opset_import or model.ir_version < 3)
    ):
        raise ExplorerError(f"{name!r} lacks the graph or the versions of an ONNX model; export it again.")
    if (opset := protos.opsets(model).get("", 0)) not in range(protos.NEWEST_OPSET + 1):
        raise ExplorerError(f"{name!r} uses opset {opset}, which this onnx package lacks; upgrade onnx.")
    _check_nesting(model)


def _check_nesting(model: onnx.ModelProto) -> None:
    """Calls count as nesting, so this also refuses a function that calls itself."""
    functions = protos.functions(model)
    level: list[protos.Body] = [model.graph, *model.functions]
    for _ in range(MAX_NESTING + 1):
        called = {protos.callee(node) for body in level for node in body.node} if functions else set()
        level = [
            g for body in level for node in body.node if node.attribute for _, g in protos.subgraphs(node)
        ]
        level += [functions[key] for key in called & functions.keys()]
        if not level:
            return
    raise too_deep()


def invalid_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Standard operators that break their schema. No rule or inference may assume what they mean."""
    invalid = []
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    roots: list[protos.Body] = [model.graph, *model.functions]
    for root in roots:
        opset = protos.opsets(root if isinstance(root, onnx.FunctionProto) else model).get("", 0)
        context.opset_imports = {"": opset, "ai.onnx": opset}
        for node in protos.nodes(root):
            if node.domain in ("", "ai.onnx") and not protos.subgraphs(node):
                try:
                    onnx.checker.check_node(node, context)
                except Exception:  # As in `complaint`.
                    invalid.append(node)
    return invalid


def complaint(model: onnx.ModelProto, *, full: bool) -> str | None:
    """What ONNX's checker holds against a model."""
    try:
        onnx.checker.check_model(model, full_check=full)
    except Exception as error:  # The checker's C++ errors arrive as many unrelated types.
        return str(error)
    return None


class Faults(NamedTuple):
    """What ONNX's checker holds against a changed model. At most one of the two is set."""

    new: str | None = None  # The original passed the same check.
    inherited: str | None = None  # What it already held against the original.


def new_and_inherited_faults(model: onnx.ModelProto, original: onnx.ModelProto) -> Faults:
    """If the original fails the full check, the model must still pass the basic one wherever the original does."""
    inherited = None
    for full in (True, False):
        fault = complaint(model, full=full)
        if fault is None:
            break
        inherited = complaint(original, full=full)
        if inherited is None:
            return Faults(new=fault)
    return Faults(inherited=inherited)
