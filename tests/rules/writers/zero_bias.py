import numpy as np


def write(s):
    s.opset, s.dtype = s.pick(10, 11, 13, 18, 22), s.pick(np.float32, np.float16)
    if s.rule == "zero_bias_gemm":
        options = {"alpha": s.pick(1.0, 0.5), "beta": s.pick(1.0, 2.0, 0.0), "transB": s.pick(0, 1)}
        zeros = s.must_be_constant(s.constant(np.zeros(s.pick([3], [1, 3], [1]))))
        s("Gemm", s.input([s.pick(2, "A"), 3]), s.weight([3, 3]), zeros, **options)
    elif s.rule == "zero_bias_qlinear_conv":
        x, weight = s.input([1, 2, 4, 4], np.uint8), s.constant(s.rng.integers(0, 9, (2, 2, 1, 1)), np.uint8)
        q = [name for _ in range(3) for name in (s.constant(0.25, np.float32), s.constant(0, np.uint8))]
        s("QLinearConv", x, *q[:2], weight, *q[2:], s.must_be_constant(s.constant([0, 0], np.int32)))
    else:
        op, dims = "Conv" if s.rule == "zero_bias_conv" else "ConvTranspose", s.pick(1, 2)
        x = s.input([s.pick(1, "A"), 2, *[5] * dims])
        s(
            op,
            x,
            s.weight([2, 2, *[2] * dims]),
            s.must_be_constant(s.constant([0, -0.0])),
            strides=[s.pick(1, 2)] * dims,
        )
