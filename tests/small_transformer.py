"""A transformer in ONNX text. As in an exported one, all layers read one mask and one table of cosines and sines."""

import onnx

_WEIGHTS = ", ".join(f"{(i * 37 % 19 - 9) / 20}" for i in range(64))
_SHARED = f"""
    <ir_version: 10, opset_import: ["" : 18]>
    g (float[2, 3, 8] x0, float[2, 3, 2] angle, bool[2, 1, 3, 3] keep) => (float[2, 3, 8] y)
    <float[8, 8] w = {{{_WEIGHTS}}}, float[8] gain = {{1, 2, 3, 4, 5, 6, 7, 8}}, float zero = {{0}}, float two = {{2}},
     float hidden = {{-10000}}, float epsilon = {{0.00001}}, float scale = {{0.5}}, int64[1] last = {{-1}},
     int64[1] start = {{0}}, int64[1] second = {{1}}, int64[1] half = {{2}}, int64[1] end = {{4}},
     int64[4] in_heads = {{2, 3, 2, 4}}, int64[3] merged = {{2, 3, 8}}>
    {{
        angles = Concat<axis = -1>(angle, angle)
        cosines = Cos(angles)
        sines = Sin(angles)
        cos = Unsqueeze(cosines, second)
        sin = Unsqueeze(sines, second)
        mask = Where(keep, zero, hidden)
"""
# `#` stands for the layer's number.
_LAYER = """
        square# = Pow(x#, two)
        mean# = ReduceMean<keepdims = 1>(square#, last)
        safe# = Add(mean#, epsilon)
        root# = Sqrt(safe#)
        unit# = Div(x#, root#)
        normed# = Mul(unit#, gain)
        projected# = MatMul(normed#, w)
        split# = Reshape(projected#, in_heads)
        q# = Transpose<perm = [0, 2, 1, 3]>(split#)
        k# = Tanh(q#)
        v# = Sigmoid(q#)

        q_front# = Slice(q#, start, half, last)
        q_back# = Slice(q#, half, end, last)
        q_negated# = Neg(q_back#)
        q_turned# = Concat<axis = -1>(q_negated#, q_front#)
        q_cos# = Mul(q#, cos)
        q_sin# = Mul(q_turned#, sin)
        q_rotated# = Add(q_cos#, q_sin#)
        k_front#, k_back# = Split<axis = -1, num_outputs = 2>(k#)
        k_negated# = Neg(k_back#)
        k_turned# = Concat<axis = -1>(k_negated#, k_front#)
        k_cos# = Mul(k#, cos)
        k_sin# = Mul(k_turned#, sin)
        k_rotated# = Add(k_cos#, k_sin#)

        keys# = Transpose<perm = [0, 1, 3, 2]>(k_rotated#)
        product# = MatMul(q_rotated#, keys#)
        scores# = Mul(product#, scale)
        masked# = Add(scores#, mask)
        weights# = Softmax<axis = -1>(masked#)
        attended# = MatMul(weights#, v#)
        tokens# = Transpose<perm = [0, 2, 1, 3]>(attended#)
        joined# = Reshape(tokens#, merged)
"""


def small_transformer(layers=2):
    body = [_LAYER.replace("#", str(n)) + f"x{n + 1} = Add(x{n}, joined{n})" for n in range(layers)]
    model = onnx.parser.parse_model("".join([_SHARED, *body, f" y = Tanh(x{layers}) }}"]))
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.checker.check_model(model, full_check=True)
    return model
