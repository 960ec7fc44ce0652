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
