import numpy as np


def write(s):
    s.opset, s.dtype = s.pick(11, 14, 17, 18, 21), s.pick(np.float32, np.float32, np.float16)
    s.declares_types = s.rule != "groupnorm"
    rank, groups = s.pick(3, 4, 5) if s.rule == "groupnorm" else 4, s.pick(1, 2, 3)
    channels = groups * s.pick(2, 3)
    shape = [s.pick(2, "A"), channels, *s.sizes(rank)[2:]]
    x, is_static = s.input(shape), all(isinstance(size, int) for size in shape)
    grouping = [2, groups, np.prod(shape[1:]) // groups] if is_static and s.pick(0, 1) else [0, groups, -1]
    plain = s.must_be_constant(s.constant(np.ones(groups))), s.constant(np.zeros(groups))
    if not s.is_plain and s.pick(0, 0, 1):
        plain = [s("Expand", s.constant(number), s.ints([groups])) for number in (1, 0)]
    normed = s("InstanceNormalization", s("Reshape", x, s.ints(grouping)), *plain, epsilon=s.pick(1e-5, 0.1))
    restored = s("Reshape", normed, s.ints(shape) if is_static and s.pick(0, 1) else s("Shape", x))
    per_channel = [*[1] * s.pick(0, 1), channels, *[1] * (rank - 2)]
    weight, bias = (s.weight(s.pick(per_channel, per_channel, [1] * s.pick(0, 1, rank))) for _ in range(2))
    y = s("Add", s("Mul", restored, weight), bias)
    if s.rule == "groupnorm_silu":
        s("Mul", y, s("Sigmoid", y))
