"""Telling a function whose body has changed from another function of the same name."""

from collections.abc import Sequence

import onnx

from explorer.graph.proto import protos


def with_other_functions_renamed(original: onnx.ModelProto, proposed: onnx.ModelProto) -> onnx.ModelProto:
    """The proposal, with a new name for each function that cannot be reviewed node by node.

    Each call of such a function is then a change, and brings the function along.
    """
    ours = protos.functions(original)
    while True:  # A new name changes the bodies of the callers, so those are looked at again.
        theirs = protos.functions(proposed)
        others = [key for key in theirs if key in ours and _is_another(ours[key], theirs[key])]
        if not others:
            return proposed
        proposed = protos.copy(proposed)
        for key in others:
            _rename(proposed, key, taken={function.name for function in original.functions})


def _is_another(ours: onnx.FunctionProto, theirs: onnx.FunctionProto) -> bool:
    """It is called in another way, or its body has changed and cannot run without a caller's attributes."""
    if not (_are_in_step(ours.input, theirs.input) and _are_in_step(ours.output, theirs.output)):
        return True
    if set(ours.attribute) != set(theirs.attribute) or ours.attribute_proto != theirs.attribute_proto:
        return True
    nodes = protos.nodes(ours, theirs)
    reads_attributes = any(attribute.ref_attr_name for node in nodes for attribute in node.attribute)
    return reads_attributes and _computation(ours) != _computation(theirs)


def _are_in_step(names: Sequence[str], other_names: Sequence[str]) -> bool:
    """They are as many, and none has moved to another position."""
    if len(names) != len(other_names):
        return False
    return all(own == other or own not in other_names for own, other in zip(names, other_names, strict=True))


def _computation(function: onnx.FunctionProto) -> list[object]:
    nodes = [(protos.callee(node), node.input, node.output, node.attribute) for node in function.node]
    return [function.input, function.output, *nodes]


def _rename(model: onnx.ModelProto, key: protos.FunctionKey, taken: set[str]) -> None:
    function = protos.functions(model)[key]
    taken = taken | {other.name for other in model.functions}
    while function.name in taken:
        function.name += "_proposed"
    for node in protos.nodes(model.graph, *model.functions):
        if protos.callee(node) == key:
            node.op_type = function.name
