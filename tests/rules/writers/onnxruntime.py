import numpy as np


def write(s):
    s.declares_types = True
    s.dtype = s.pick(np.float32, np.float32, np.float16)
    {"bias_gelu": write_bias_gelu, "quick_gelu": write_quick_gelu}.get(s.rule, write_skip_norm)(s)


def write_skip_norm(s):
    s.opset = s.pick(17, 21, 23) if s.rule == "skip_layernorm" else s.pick(23, 24)
    rank, length = s.pick(2, 3), s.pick(4, 5)
    shape = [*s.sizes(rank - 1), length]
    x, skip = s.input(shape), s.input(shape)
    if not s.is_plain and s.pick(0, 1):
        x = s("Add", x, s.constant(s.rng.uniform(-2, 2, length)))
    total = s("Add", x, skip)
    attributes = s.pick({}, {"axis": -1}, {"axis": rank - 1}) | s.pick({}, {"epsilon": 0.1})
    if s.rule == "skip_rmsnorm":
        s("RMSNormalization", total, s.weight([length]), **attributes)
    else:
        weights = [s.weight([length]) for _ in range(s.pick(1, 2, 2))]
        s("LayerNormalization", total, *weights, **attributes)


def write_bias_gelu(s):
    s.opset, s.takes_other_readers = s.pick(20, 22), False
    length = s.pick(4, 5)
    x = s.input([*s.sizes(s.pick(0, 1, 2, 3)), length])
    attributes = s.pick({}, {"approximate": "none"}, {"approximate": "tanh"})
    s("Gelu", s("Add", x, s.weight([length])), **attributes)


def write_quick_gelu(s):
    s.spared_faults = {"wrong operator"}  # Without its Sigmoid, nothing is left to recognise.
    s.opset = s.pick(11, 13, 18, 22)
    x = s.input(s.sizes(rank := s.random.randint(1, 4)))
    scaled = (
        s("Mul", x, s.must_be_constant(s.scalar(s.pick(1.702, -0.5), rank)))
        if s.is_plain or s.pick(0, 1)
        else x
    )
    s("Mul", x, s("Sigmoid", scaled))
