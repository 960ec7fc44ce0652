"""What each node becomes at a higher opset, so that it computes the same as before.

onnx's converter does most of it. This module steps in where the converter changes a result or knows no way.
A version means what it does in ONNX Runtime, whatever the target, so that a recipe always gives one graph.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_attribute, make_node

from explorer.graph.constants import constant_of
from explorer.graph.evaluation.casts import cast
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.inference.effort import Effort
from explorer.graph.opsets.converter import CannotUpgrade, Convertible, changes, convert
from explorer.graph.opsets.older_nodes import LOWEST_OPSET, steps_beyond_types
from explorer.graph.proto import protos, unofficial
from explorer.graph.proto.types import UNNAMED, Array, TensorType, numpy_dtype
from explorer.graph.sizes.derivation import fact_of
from explorer.words import take_name

_DROPPED_RESIZE_MODE = "tf_half_pixel_for_nn"
_FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")
# Their new versions only admit more types. Scan's change at opset 9 is refused.
_NEVER_REWRITTEN = ("Constant", "If", "Loop", "Scan", "SequenceMap")
# These versions differ from the one before in more than their types, yet take its nodes as they are.
TAKING_OLDER_NODES = {
    "Cast": (19, 24), "CastLike": (19, 24), "Pad": (18, 19), "Reshape": (14,), "Resize": (18, 19),
    "ScatterND": (16, 18), "Shape": (15,),
}  # fmt: skip
# The operators that ONNX once had as experiments, each with the opset from which on it is gone or defined anew.
_EXPERIMENTAL_UNTIL = {
    "Affine": 10, "Crop": 10, "DynamicSlice": 10, "GivenTensorFill": 10, "GRUUnit": 10, "ImageScaler": 10,
    "MeanVarianceNormalization": 9, "ParametricSoftplus": 10, "Scale": 10, "ScaledTanh": 10,
}  # fmt: skip


class Upgrader:
    """Works out the new nodes for one upgrade of one graph, which it leaves as it is."""

    def __init__(self, graph: Graph, target: int) -> None:
        self._target = target
        self._fresh = partial(take_name, set(graph.names))

    def replacements(self, given: Iterable[Node]) -> dict[Node, list[onnx.NodeProto]]:
        replacements: dict[Node, list[onnx.NodeProto]] = {}
        by_opset: dict[int, list[Node]] = defaultdict(list)
        for node in given:
            if node.scope.opset == self._target:
                continue
            self._refuse_if_impossible(node)
            if not self._needs_converting(node):
                continue
            if node.op in _FLATTENING and self._crosses(node, 13):
                replacements[node] = self._softmax(node)
            elif _is_old_group_normalization(node):
                replacements[node] = self._group_normalization(node)
            else:
                by_opset[node.scope.opset].append(node)
        for opset, nodes in by_opset.items():
            converted = convert([self._request(node) for node in nodes], opset, self._target, self._fresh)
            for node, new_nodes in zip(nodes, converted, strict=True):
                replacements[node] = self._corrected(node, new_nodes)
        return replacements

    def _crosses(self, node: Node, opset: int) -> bool:
        return node.scope.opset < opset <= self._target

    def _needs_converting(self, node: Node) -> bool:
        op = protos.op_name(node.proto)
        return (
            op not in _NEVER_REWRITTEN
            and any(node.proto.output)
            and changes(op, node.scope.opset, self._target)
            and not _stays_as_it_is(op, node.scope.opset, self._target, len(list(filter(None, node.inputs))))
        )

    def _refuse_if_impossible(self, node: Node) -> None:
        op, opset = protos.op_name(node.proto), node.scope.opset
        who = f"Node {node.label!r} ({op})"
        if opset < _EXPERIMENTAL_UNTIL.get(op, 0):
            if self._target >= _EXPERIMENTAL_UNTIL[op]:
                raise CannotUpgrade(
                    f"{who} is an experimental operator that ends with opset {_EXPERIMENTAL_UNTIL[op] - 1}"
                )
        elif op in unofficial.OPERATORS and not onnx.defs.has(op, opset):
            mixes_types = len({_dtype(value) for value in node.inputs} - {0}) > 1
            if op == "LayerNormalization" and self._crosses(node, 17) and mixes_types:
                raise CannotUpgrade(f"{who} has inputs of two types, which opset 17 does not allow")
        elif not node.is_valid and not _is_old_group_normalization(node):
            raise CannotUpgrade(f"Node {node.label!r} is no valid {node.proto.op_type} at this opset")
        elif op == "Scan" and self._crosses(node, 9):
            raise CannotUpgrade(f"{who} has a batch axis, which Scan lost at opset 9")
        elif op == "Resize" and self._crosses(node, 13) and _has_mode(node, _DROPPED_RESIZE_MODE):
            # The converter of an older onnx lets it pass.
            raise CannotUpgrade(f"{who} has the mode {_DROPPED_RESIZE_MODE}, which ends with opset 12")
        elif op == "Resize" and self._crosses(node, 11) and _may_drop_pixels(node):
            # Opset 10 rounds up on axes that shrink. The converter always writes "floor".
            raise CannotUpgrade(f"{who} may shrink, which rounds otherwise later")
        elif (
            op == "Attention" and self._crosses(node, 25) and (cap := node.attribute("softcap")) and cap.f < 0
        ):
            raise CannotUpgrade(f"{who} has a negative softcap, which takes effect only from opset 25")

    def _request(self, node: Node) -> Convertible:
        """The node as the converter should see it. Some parts would mislead it, and some defaults it forgets."""
        proto = protos.copy(node.proto)
        if node.op == "MeanVarianceNormalization" and not node.attribute("axes"):
            proto.attribute.append(make_attribute("axes", [0, 2, 3]))  # From opset 13 the checker needs them.
        if node.op == "Split" and not proto.input[-1]:
            proto.input.pop()
        if node.op == "Pad" and (mode := node.attribute("mode")) and mode.s != b"constant":
            protos.remove(proto.attribute, lambda attribute: attribute.name == "value")
        if node.op == "Dropout" and self._changes_mask(node):
            del proto.output[1:]
        return Convertible(proto, tuple([_plain_type(value) for value in node.inputs[: len(proto.input)]]))

    def _corrected(self, node: Node, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
        if node.op in ("Clip", "Pad") and self._crosses(node, 11):
            _retype_float_constants(nodes, _dtype(node.inputs[0]))
        if node.op in ("Resize", "Upsample") and self._crosses(node, 11):
            _keep_coordinates(nodes[-1])
        if node.op == "Dropout" and self._changes_mask(node):
            return [*nodes, *self._mask_of_zeros(node)]
        if node.op == "Attention" and self._crosses(node, 25) and any(node.inputs[3:4]):
            return [*nodes[:-1], *self._hiding_lowest(node, nodes[-1])]
        return nodes

    def _hiding_lowest(self, node: Node, attention: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Until opset 25, a row that the mask fills with the lowest float gives zeros. Since then only -inf does."""
        mask, y = node.inputs[3], node.first_output_name
        assert mask
        if not (dtype := _dtype(mask)):
            raise CannotUpgrade(f"The type of the mask of node {node.label!r} (Attention) is not known")
        if dtype not in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
            return [attention]
        lowest = np.finfo(numpy_dtype(dtype)).min
        if (known := constant_of(mask)) and lowest not in known.array:
            return [attention]
        nodes: list[onnx.NodeProto] = []
        add, hiding = partial(self._add, nodes, y), protos.copy(attention)
        hidden = add("Constant", value=onnx.numpy_helper.from_array(np.array(-np.inf, lowest.dtype)))
        in_sight = _keys_in_sight(node, add)
        seen = add("Where", in_sight, mask.name, hidden) if in_sight else mask.name
        # In any other row, a score can make up for the lowest float.
        hiding.input[3] = add("Where", add("Equal", add("ReduceMax", seen, [-1]), lowest), hidden, mask.name)
        nodes.append(hiding)
        if any(hiding.output[3:]) and (mode := node.attribute("qk_matmul_output_mode")) and mode.i == 2:
            # The masked scores are an output, so a second node makes those from the mask as it is.
            scoring = protos.copy(attention)
            scoring.ClearField("name")
            scoring.output[:3] = [name and self._fresh(name) for name in scoring.output[:3]]
            del hiding.output[3:]
            nodes.append(scoring)
        return nodes

    def _changes_mask(self, node: Node) -> bool:
        """A Dropout's mask has the type of its input until opset 10, and is all zeros until opset 12."""
        return any(node.proto.output[1:]) and (self._crosses(node, 10) or self._crosses(node, 12))

    def _mask_of_zeros(self, node: Node) -> list[onnx.NodeProto]:
        mask = node.outputs[1]
        if not mask.users and not mask.is_output:
            return []
        dtype = onnx.TensorProto.BOOL if node.scope.opset >= 10 else _dtype(node.inputs[0])
        if not dtype:
            raise CannotUpgrade(f"The type of the mask of node {node.label!r} (Dropout) is not known")
        shape = self._node("Shape", [node.proto.input[0]], mask.name)
        zero = onnx.numpy_helper.from_array(np.zeros(1, numpy_dtype(dtype)))
        return [shape, make_node("ConstantOfShape", shape.output, [mask.name], value=zero)]

    def _group_normalization(self, node: Node) -> list[onnx.NodeProto]:
        """Until opset 21 there is one scale and one bias for each group. Since then, for each channel."""
        norm, groups = protos.copy(node.proto), node.attribute("num_groups")
        assert groups
        nodes: list[onnx.NodeProto] = []
        add = partial(self._add, nodes, norm.output[0])
        channels = add("Shape", norm.input[0], start=1, end=2)
        per_group = add("Div", channels, add("Constant", value_ints=[groups.i]))
        column, flat = add("Constant", value_ints=[-1, 1]), add("Constant", value_ints=[-1])
        for i in (1, 2):
            repeated = add("Expand", add("Reshape", norm.input[i], column), per_group)
            norm.input[i] = add("Reshape", repeated, flat)
        if _dtype(node.inputs[0]) == onnx.TensorProto.DOUBLE:
            norm.attribute.append(make_attribute("stash_type", onnx.TensorProto.DOUBLE))
        return [*nodes, norm]

    def _softmax(self, node: Node) -> list[onnx.NodeProto]:
        """Until opset 13 a Softmax spans all axes from its `axis` on. Since then it spans only that one.

        Flattening is always right, but keeps runtimes from fusing attention, so it is left out where the rank is
        proved. A shape that the model declares may be stale.
        """
        x, y = node.inputs[0], node.outputs[0].name
        assert x
        axis = given.i if (given := node.attribute("axis")) else 1
        softmax = protos.copy(node.proto)
        del softmax.attribute[:]
        softmax.attribute.append(make_attribute("axis", -1))
        if axis == -1 or (axis >= 0 and len(fact_of(x).shape or ()) == axis + 1):
            return [softmax]
        shape, flat = self._node("Shape", [x.name], y), self._node("Flatten", [x.name], y, axis=axis)
        softmax.input[0], softmax.output[0] = flat.output[0], self._fresh(f"{y}_intermediate")
        operands = [softmax.output[0], shape.output[0]]
        if self._target >= 14:
            return [shape, flat, softmax, make_node("Reshape", operands, [y], allowzero=1)]
        # The Reshape of opset 13 takes a size of 0 to mean "copy". That is right for the first axis alone.
        sizes = fact_of(x).shape
        at_risk = sizes[1:] if sizes and axis > 0 else sizes
        if at_risk is not None and all(isinstance(size, int) and size > 0 for size in at_risk):
            return [shape, flat, softmax, make_node("Reshape", operands, [y])]
        return [shape, flat, softmax, *self._unless_empty(x, self._node("Reshape", operands, y), y)]

    def _unless_empty(self, x: Value, usual: onnx.NodeProto, result: str) -> list[onnx.NodeProto]:
        """Nodes whose result is that of `usual`, or `x` itself if that has no elements."""

        def branch(name: str, node: onnx.NodeProto) -> onnx.GraphProto:
            return onnx.GraphProto(name=name, node=[node], output=[onnx.ValueInfoProto(name=node.output[0])])

        size = self._node("Size", [x.name], result)
        has_elements = self._node("Cast", [size.output[0]], result, to=onnx.TensorProto.BOOL)
        choice = make_node(
            "If",
            has_elements.output,
            [result],
            then_branch=branch("usual", usual),
            else_branch=branch("empty", self._node("Identity", [x.name], result)),
        )
        return [size, has_elements, choice]

    def _node(self, op: str, inputs: list[str], stem: str, **attributes: Any) -> onnx.NodeProto:
        return make_node(op, inputs, [self._fresh(f"{stem}_{op}")], **attributes)

    def _add(self, nodes: list[onnx.NodeProto], stem: str, op: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node, and return its result. An input that is no name becomes a constant."""
        constant = partial(self._add, nodes, stem, "Constant")
        names = [
            x if isinstance(x, str) else constant(value=onnx.numpy_helper.from_array(np.array(x)))
            for x in inputs
        ]
        nodes.append(self._node(op, names, stem, **attributes))
        return nodes[-1].output[0]


def _keys_in_sight(attention: Node, add: Callable[..., str]) -> str:
    """Which columns of its mask each query sees, by `is_causal` and `nonpad_kv_seqlen`. Empty if it has neither."""
    q, _, _, mask, past, _, lengths = [*attention.proto.input, "", "", ""][:7]
    is_causal = (flag := attention.attribute("is_causal")) and flag.i
    if not is_causal and not lengths:
        return ""

    def size(x: str, axis: int) -> str:
        return add("Gather", add("Shape", x), axis)

    keys, rows = add("Range", 0, size(mask, -1), 1), size(q, -2) if is_causal else 1
    if is_causal:
        keys = add("Sub", keys, add("Unsqueeze", add("Range", 0, rows, 1), [1]))
    if lengths:
        return add("LessOrEqual", keys, add("Sub", add("Unsqueeze", lengths, [1, 2, 3]), rows))
    return add("LessOrEqual", keys, size(past, -2) if past else 0)


def _is_old_group_normalization(node: Node) -> bool:
    """The checker rejects it for being deprecated, but it runs."""
    is_complete = len(node.inputs) == 3 and all(node.inputs) and node.attribute("num_groups") is not None
    return protos.op_name(node.proto) == "GroupNormalization" and 18 <= node.scope.opset < 21 and is_complete


def _keep_coordinates(resize: onnx.NodeProto) -> None:
    """Opset 11 has other defaults than Resize had before. The converter of an older onnx leaves them in force."""
    given = {attribute.name: attribute.s for attribute in resize.attribute}
    if "coordinate_transformation_mode" not in given:
        resize.attribute.append(make_attribute("coordinate_transformation_mode", "asymmetric"))
        if given.get("mode", b"nearest") == b"nearest":
            resize.attribute.append(make_attribute("nearest_mode", "floor"))


def _has_mode(resize: Node, mode: str) -> bool:
    given = resize.attribute("coordinate_transformation_mode")
    return given is not None and given.s == mode.encode()


def _may_drop_pixels(resize: Node) -> bool:
    mode, scales = resize.attribute("mode"), constant_of(resize.inputs[1])
    is_nearest = mode is None or mode.s == b"nearest"
    return is_nearest and not (scales and (scales.array >= 1).all())


def _dtype(value: Value | None) -> int:
    """0 if it is not known."""
    if value is None:
        return 0
    for effort in Effort:
        if dtype := value.type(effort).dtype:
            return dtype
    return 0


@cache
def _stays_as_it_is(op: str, opset: int, target: int, inputs: int) -> bool:
    """Most nodes do, and to start the converter takes as long as to rewrite a small model."""
    old, new = protos.schema(op, opset), protos.schema(op, target)
    if opset < LOWEST_OPSET or not (old and new) or not _input_types(old) <= _input_types(new):
        return False
    if op == "MeanVarianceNormalization":  # It may have to be given its axes.
        return False
    harmless = (18,) if (op, inputs) == ("Split", 2) else TAKING_OLDER_NODES.get(op, ())
    return all(newer.since_version in harmless for newer, _ in steps_beyond_types(op, target, opset))


def _input_types(schema: onnx.defs.OpSchema) -> set[str]:
    return {each for formal in schema.inputs for each in formal.types}


def _plain_type(value: Value | None) -> TensorType:
    """The inferred type, without the names of unknown sizes."""
    dtype, shape = value.type() if value else TensorType()
    return TensorType(dtype, shape and tuple([size if isinstance(size, int) else UNNAMED for size in shape]))


def _retype_float_constants(nodes: list[onnx.NodeProto], dtype: int) -> None:
    """The converter turns the bounds of a Clip and the value of a Pad into floats, whatever the input's type."""
    for node in nodes:
        if dtype and node.op_type == "Constant" and node.attribute[0].t.data_type == onnx.TensorProto.FLOAT:
            array: Array = onnx.numpy_helper.to_array(node.attribute[0].t)
            node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(cast(array, numpy_dtype(dtype))))
