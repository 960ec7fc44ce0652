"""A small model with something for each part of the explorer.

It holds the five families that need no target, and one look-alike. Its Gelu is fused only for a target, and
ONNX Runtime's optimiser changes the Gelu and both LayerNorms.
"""

import numpy as np
import onnx

_BLOCK = """
    ["/{0}/Conv"] {0}_conv = Conv <pads = [1, 1, 1, 1]> ({1}, {0}_weight, {0}_bias)
    ["/{0}/act/Add"] {0}_shifted = Add({0}_conv, three)
    ["/{0}/act/Clip"] {0}_gate = Clip({0}_shifted, zero, {2})
    ["/{0}/act/Mul"] {0}_gated = Mul({0}_conv, {0}_gate)
    ["/{0}/act/Div"] {0} = Div({0}_gated, six)
"""
_NORM = """
    ["/{0}/ReduceMean"] {0}_mean = ReduceMean <axes = [-1]> ({1})
    ["/{0}/Sub"] {0}_deviation = Sub({1}, {0}_mean)
    ["/{0}/Pow"] {0}_square = Pow({0}_deviation, two)
    ["/{0}/ReduceMean_1"] {0}_variance = ReduceMean <axes = [-1]> ({0}_square)
    ["/{0}/Add"] {0}_padded = Add({0}_variance, epsilon)
    ["/{0}/Sqrt"] {0}_std = Sqrt({0}_padded)
    ["/{0}/Div"] {0}_normalized = Div({0}_deviation, {0}_std)
    ["/{0}/Mul"] {0}_scaled = Mul({0}_normalized, {0}_weight)
    ["/{0}/Add_1"] {0} = Add({0}_scaled, {0}_bias)
"""
_MODEL = f"""
<ir_version: 8, opset_import: ["" : 17]>
demo (float[batch, 3, 8, 8] image) => (float[batch, 64, 16] features)
<
    float zero = {{0}}, float two = {{2}}, float three = {{3}}, float five = {{5}}, float six = {{6}},
    float half = {{0.5}}, float one = {{1}}, float root_two = {{1.4142135}},
    float epsilon = {{1e-5}}, float[4] ones = {{1, 1, 1, 1}}, float[4] zeros = {{0, 0, 0, 0}},
    int64[3] grouping = {{0, 4, -1}}, int64[3] flat = {{0, 16, 64}}
>
{{
    {_BLOCK.format("stem", "image", "six")}
    {_BLOCK.format("block1", "stem", "six")}
    {_BLOCK.format("block2", "block1", "six")}
    {_BLOCK.format("block3", "block2", "five")}
    ["/group/Reshape"] grouped = Reshape(block3, grouping)
    ["/group/InstanceNormalization"] instance = InstanceNormalization(grouped, ones, zeros)
    ["/group/Shape"] size = Shape(block3)
    ["/group/Reshape_1"] restored = Reshape(instance, size)
    ["/group/Mul"] weighted = Mul(restored, group_weight)
    ["/group/Add"] group = Add(weighted, group_bias)
    ["/tokens/Reshape"] channels = Reshape(group, flat)
    ["/tokens/Transpose"] tokens = Transpose <perm = [0, 2, 1]> (channels)
    {_NORM.format("norm1", "tokens")}
    ["/head/MatMul"] mixed = MatMul(norm1, head_weight)
    ["/head/act/Div"] head_narrowed = Div(mixed, root_two)
    ["/head/act/Erf"] head_erf = Erf(head_narrowed)
    ["/head/act/Add"] head_gate = Add(head_erf, one)
    ["/head/act/Mul"] head_gated = Mul(mixed, head_gate)
    ["/head/act/Mul_1"] head = Mul(head_gated, half)
    {_NORM.format("norm2", "head")}
    ["/floor/Shape"] extent = Shape(norm2)
    ["/floor/ConstantOfShape"] fill = ConstantOfShape <value = float[1] {{1}}> (extent)
    ["/floor/Mul"] doubled = Mul(fill, two)
    ["/floor/Neg"] floor = Neg(doubled)
    ["/floor/Max"] features = Max(norm2, floor)
}}
"""


def demo_model() -> onnx.ModelProto:
    shapes: dict[str, tuple[int, ...]] = {"stem_weight": (16, 3, 3, 3), "head_weight": (16, 16)}
    shapes |= {f"block{i}_weight": (16, 16, 3, 3) for i in (1, 2, 3)}
    shapes |= {f"{name}_bias": (16,) for name in ("stem", "block1", "block2", "block3", "norm1", "norm2")}
    shapes |= {
        "norm1_weight": (16,),
        "norm2_weight": (16,),
        "group_weight": (16, 1, 1),
        "group_bias": (16, 1, 1),
    }
    model, rng = onnx.parser.parse_model(_MODEL), np.random.default_rng(0)
    for name, shape in shapes.items():
        is_scale = name in ("norm1_weight", "norm2_weight", "group_weight")
        weights = (
            np.zeros(shape) if name in ("stem_bias", "block2_bias") else rng.normal(is_scale, 0.2, shape)
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    return model
