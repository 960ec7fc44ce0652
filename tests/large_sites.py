"""A model and a rule whose site is too large to draw node by node: attention, with sizes read at run time."""

from explorer import Rule, Tensor, op
from tests.helpers import model


def _heads(name, perm):
    sizes = "".join(
        f"{name}_s{i} = Shape({name}) {name}_g{i} = Gather({name}_s{i}, {index}) "
        f"{name}_u{i} = Unsqueeze({name}_g{i}, axes) "
        for i, index in enumerate(["first", "second"])
    )
    return (
        f"{name} = MatMul(x, w) {sizes} {name}_shape = Concat<axis = 0>({name}_u0, {name}_u1, split) "
        f"{name}_r = Reshape({name}, {name}_shape) {name}_t = Transpose<perm = {perm}>({name}_r) "
    )


def attention():
    body = _heads("q", [0, 2, 1, 3]) + _heads("k", [0, 2, 3, 1]) + _heads("v", [0, 2, 1, 3])
    body += "scores = MatMul(q_t, k_t) weights = Softmax(scores) y = MatMul(weights, v_t)"
    constants = (
        "int64 first = {0}, int64 second = {1}, int64[1] axes = {0}, int64[2] split = {2, 1}, "
        "float[2,2] w = {1, 2, 3, 4}"
    )
    return model(body, "float[batch,length,2] x", "float[batch,2,length,1] y", constants=constants)


class FixedHeads(Rule):
    q, k, v, q_shape, k_shape, v_shape = (Tensor() for _ in range(6))
    scores = op.Transpose(op.Reshape(q, q_shape), perm=[0, 2, 1, 3]) @ op.Transpose(
        op.Reshape(k, k_shape), perm=[0, 2, 3, 1]
    )
    pattern = op.Softmax(scores, axis=-1) @ op.Transpose(op.Reshape(v, v_shape), perm=[0, 2, 1, 3])

    def replacement(self):
        q, k, v = (op.Reshape(each, [0, 0, 2, 1]) for each in (self.q, self.k, self.v))
        weights = op.Softmax(op.Einsum(q, k, equation="bqhd,bkhd->bhqk"), axis=-1)
        return op.Einsum(weights, v, equation="bhqk,bkhd->bhqd")


def exported_attention():
    """As PyTorch's newer exporter spells one layer of a Llama. The other layers read the mask too."""
    body = """
        query = Neg(x) key = Sin(x) value = Cos(x)
        keep = And(given, given) mask = Where(keep, zero, lowest) other = Add(mask, two)
        sizes = Shape(key)
        tokens = Slice(sizes, third, fourth) width = Slice(sizes, fourth, end) front = Slice(sizes, first, third)
        flat = Concat<axis = 0>(rest, tokens, width) back = Concat<axis = 0>(front, width, tokens)
        stacked = Reshape(key, flat) turned = Transpose<perm = [0, 2, 1]>(stacked) keys = Reshape(turned, back)
        q = Mul(query, half) k = Mul(keys, half) scores = MatMul(q, k) masked = Add(scores, mask)
        softmax = Softmax<axis = -1>(masked) is_nan = IsNaN(softmax) weights = Where(is_nan, zero, softmax)
        heads = MatMul(weights, value) y = Transpose<perm = [0, 2, 1, 3]>(heads)
    """
    constants = (
        "float half = {0.5}, float lowest = {-3.4028234e38}, int64[1] rest = {-1}, int64[1] first = {0}, "
        "int64[1] third = {2}, int64[1] fourth = {3}, int64[1] end = {4}"
    )
    inputs = "float[batch,4,length,16] x, bool[batch,1,length,length] given"
    return model(body, inputs, "float[batch,length,4,16] y, float[batch,1,length,length] other", constants)
