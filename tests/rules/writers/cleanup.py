import numpy as np
from onnx import helper

# One node, or any operator. test_conditions_cleanup.py checks how these explain themselves.
TOO_SMALL_TO_MISS = (
    *(
        "no_op_identity",
        "no_op_dropout",
        "no_op_cast",
        "no_op_arithmetic",
        "no_op_transpose",
        "no_op_reshape",
    ),
    *("duplicate", "constant_result", "reshape_target", "known_sizes", "duplicate_sizes"),
)


def write(s):
    s.opset, s.dtype = s.pick(11, 13, 15, 18, 21), s.pick(np.float32, np.float32, np.float16, np.float64)
    shape = s.sizes(s.random.randint(2, 4))
    globals()[s.rule](s, s.input(shape), shape)


def with_axes(s, op, value, axes):
    return s(op, value, axes=axes) if s.opset < 13 else s(op, value, s.ints(axes))


def size_of(s, value, axis):
    return with_axes(s, "Unsqueeze", s("Gather", s("Shape", value), s.ints(axis)), [0])


def as_float(s, value):
    return s("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype)))


def no_op_identity(s, x, shape):
    s("Neg", s("Identity", x))


def no_op_dropout(s, x, shape):
    if s.opset < 12:
        s("Dropout", x, ratio=0.3)
    else:
        # With a ratio of 0, a site that is spoilt into training can still be compared.
        s("Dropout", x, *s.pick([], [s.constant(0.3)], [s.constant(0), s.constant(False, bool)]))


def no_op_cast(s, x, shape):
    if s.opset >= 15 and s.pick(0, 1):
        s("CastLike", x, s.weight([2]))
    else:
        as_float(s, x)


def no_op_arithmetic(s, x, shape):
    op, number = s.pick(("Mul", 1), ("Div", 1), ("Add", 0), ("Sub", 0))
    s(op, x, s.number(number, len(shape)))


def no_op_transpose(s, x, shape):
    s("Transpose", x, perm=list(range(len(shape))))


def transpose_pair(s, x, shape):
    for _ in range(2):
        x = s("Transpose", x, **s.pick({}, *[{"perm": s.random.sample(range(len(shape)), len(shape))}] * 3))


def duplicate(s, x, shape):
    two = s.constant(2)
    step = s.pick(
        lambda: s("Relu", x),
        lambda: s("Softmax", x, axis=-1),
        lambda: s("Sub", x, two),
    )
    s("Add", s("Neg", step()), step())


def constant_result(s, x, shape):
    a, b = (s.constant(s.rng.uniform(0.5, 2, sizes)) for sizes in ([2, 3], s.pick([3], [2, 1], [])))
    whole, divisor = s.ints([-7, 7, 0]), s.ints(s.pick([2], [-2, 3, 5]))
    result = s.pick(
        lambda: s(s.pick("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min"), a, b),
        lambda: s(s.pick("Sqrt", "Neg", "Reciprocal", "Exp", "Log", "Floor", "Sin", "Tanh"), a),
        lambda: as_float(s, s(s.pick("Div", "Mod", "Mul"), whole, divisor)),
        lambda: s("Where", s("Less", a, b), a, b),
        lambda: s("Transpose", a),
        lambda: s("Concat", a, a, axis=s.pick(0, -1)),
        lambda: s("Gather", a, s.ints([[-1, 0]]), axis=s.pick(0, 1)),
        lambda: s("Slice", a, s.ints([-1]), s.ints([-9]), s.ints([1]), s.ints([-2])),
        lambda: s("Expand", a, s.ints([2, 1, 1])),
    )()
    s.inputs[x] = ([s.pick(2, "A"), 1, 1, 1], s.dtype)
    s("Mul", x, result)


def no_op_reshape(s, x, shape):
    s.pick(
        lambda: s("Reshape", x, s("Shape", x)),
        lambda: s("Reshape", x, s.ints([-1, *[0] * (len(shape) - 1)])),
        lambda: s("Expand", x, s.ints([1, shape[-1] if isinstance(shape[-1], int) else 1])),
        lambda: s("Expand", x, s("Shape", s("Relu", x))),
        lambda: s("Concat", x, axis=-1),
    )()


def reshape_chain(s, x, shape):
    first = s.pick(
        lambda: s("Reshape", x, s.ints([-1, 1])),
        lambda: s("Flatten", x, axis=1),
        lambda: with_axes(s, "Unsqueeze", x, [1]),
    )()
    s("Reshape", first, s.ints(s.pick([-1], [1, -1, 1])))


def unsqueeze_chain(s, x, shape):
    rank = len(shape)
    for _ in range(2):
        rank += (count := s.pick(1, 2))
        axes = [axis - s.pick(0, rank) for axis in s.random.sample(range(rank), count)]
        x = with_axes(s, "Unsqueeze", x, axes)


def reshape_target(s, x, shape):
    s.inputs[x] = (["A", "B", 4], s.dtype)
    batch, length = size_of(s, x, 0), size_of(s, s("Relu", x), 1)
    parts = s.pick(
        lambda: [batch, length, s.ints([2, 2])],
        lambda: [batch, s.ints([-1])],
        lambda: [s("Mul", batch, length), s.ints([4])],
    )()
    s("Reshape", x, s("Concat", *parts, axis=0))


def known_sizes(s, x, shape):
    s.inputs[x] = ([*shape[:-1], 4], s.dtype)
    s("Div", x, as_float(s, size_of(s, x, -1)))


def duplicate_sizes(s, x, shape):
    s.inputs[x] = (["A", *shape[1:]], s.dtype)
    turned = s("Transpose", x)
    s("Div", x, as_float(s, s("Add", size_of(s, x, 0), size_of(s, turned, -1))))
