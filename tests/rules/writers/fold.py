import numpy as np

TOO_SMALL_TO_MISS = ("fold_gemm", "fold_linear_mul")


def write(s):
    s.opset, s.dtype = s.pick(9, 11, 13, 15, 18, 22), s.pick(np.float32, np.float32, np.float16)
    s.spared_faults = {"wrong operator"}
    s.takes_other_readers = False
    if s.rule == "fold_gemm":
        s.dtype = s.pick(s.dtype, np.float64)
        product = s("MatMul", s.input([s.pick(1, 3, "A"), 4]), numbers(s, [4, 3]))
        s("Add", product, numbers(s, s.pick([3], [1, 3], [1], [])))
        return
    if s.rule == "fold_linear_mul":
        s("Mul", linear_layer(s), numbers(s, s.pick([3], [1, 3])))
        return
    dims, groups = s.pick(1, 2, 2, 3), s.pick(1, 1, 2)
    inputs, channels = groups * s.pick(1, 2), groups * s.pick(1, 2, 3)
    x = s.input([s.pick(1, 2, "A"), inputs, *[s.pick(4, 5, "W")] * dims])
    options = {"group": groups, "strides": [s.pick(1, 2)] * dims}
    options |= s.pick({}, {"pads": [s.pick(0, 1) for _ in range(2 * dims)]})
    op = "Conv" if s.rule == "fold_pad" else s.pick("Conv", "ConvTranspose")
    if s.rule == "fold_pad":
        x = padded(s, x, dims)
        options |= {} if "pads" in options else s.pick({}, {"auto_pad": "VALID"})
    sizes = [channels, inputs // groups] if op == "Conv" else [inputs, channels // groups]
    weight = s.constant(s.rng.uniform(-1, 1, [*sizes, *[2] * dims]))
    bias = [s.constant(s.rng.uniform(-1, 1, channels)) for _ in range(s.pick(0, 1))]
    conv = s(op, x, weight, *bias, **options)
    if s.rule == "fold_batch_norm":
        statistics = [numbers(s, [channels]) for _ in range(4)]
        s("BatchNormalization", conv, *statistics, **s.pick({}, {"epsilon": 0.1, "momentum": 0.5}))
    elif s.rule != "fold_pad":
        shape = s.pick([channels, *[1] * dims], [1, channels, *[1] * dims], [1], [])
        s("Mul" if s.rule == "fold_conv_mul" else "Add", conv, numbers(s, shape))


def linear_layer(s):
    bias = [numbers(s, s.pick([3], [1, 3], [1])) for _ in range(s.pick(0, 1, 1) if s.opset > 9 else 1)]
    if s.pick(True, False, False):
        flipped = s.pick(0, 1)
        weight = numbers(s, [3, 4] if flipped else [4, 3])
        return s(
            "Gemm", s.input([s.pick(2, "A"), 4]), weight, *bias, transB=flipped, **s.pick({}, {"beta": 0.5})
        )
    product = s("MatMul", s.input([*s.pick([2], ["A", 5]), 4]), numbers(s, [4, 3]))
    return s("Add", product, *bias) if bias else product


def numbers(s, shape):
    return s.must_be_constant(s.constant(s.rng.uniform(0.5, 2, shape)))


def padded(s, x, dims):
    pads = [size for _ in range(2) for size in (0, 0, *[s.pick(0, 1, 3) for _ in range(dims)])]
    if s.opset < 11:
        return s("Pad", x, pads=pads, **s.pick({}, {"value": 0.0}))
    return s("Pad", x, s.must_be_constant(s.ints(pads)), *[s.constant(0) for _ in range(s.pick(0, 1))])
