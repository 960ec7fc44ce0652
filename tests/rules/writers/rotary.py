import numpy as np

END = 2**63 - 1
TOO_SMALL_TO_MISS = ("rotary_partial",)


def write(s):
    s.opset, s.dtype = s.pick(23, 24), s.pick(np.float32, np.float32, np.float16)
    batch, tokens, heads, pairs = s.pick(2, "A"), s.pick(3, "C"), s.pick(2, 3), s.pick(2, 3)
    heads_axis = s.pick(1, 1, 2)
    s.takes_neighbours_before = tokens != "C"  # After a Conv, nothing says that x has as many as the angles.
    rows = [batch, tokens]
    rows.insert(heads_axis, heads)
    if s.rule == "rotary_partial":
        partial(s, rows, heads_axis, pairs)
        return
    x = s.input([*rows, 2 * pairs])
    angles = [s.pick(batch, 1), s.pick(tokens, tokens, 1), pairs]
    if s.rule == "rotary_interleaved":
        cos, sin = (interleaved_table(s, angles, heads_axis) for _ in range(2))
        turned = swap_neighbours(s, x, pairs)
    else:
        tables = computed_tables(s, angles) if s.rule == "rotary" else stored_tables(s, angles)
        cos, sin = (s("Unsqueeze", table, s.ints([heads_axis])) for table in tables)
        turned = swap_halves(s, x, pairs)
    s("Add", s("Mul", x, cos), s("Mul", turned, sin))
    # Another node or constant before a hole is just another input, and a Slice's bounds may be computed.
    s.spared_faults = {"wrong value", "wrong constant"}


def cut(s, x, start, end, step=1):
    steps = [s.ints([step])] if step > 1 or s.pick(0, 1) else []
    return s("Slice", x, s.ints([start]), s.ints([end]), s.ints([s.pick(3, -1)]), *steps)


def swap_halves(s, x, pairs):
    first, second = cut(s, x, 0, s.pick(pairs, -pairs)), cut(s, x, pairs, s.pick(END, 2 * pairs))
    return s("Concat", s("Neg", second), first, axis=s.pick(3, -1))


def computed_tables(s, shape):
    angle = s.input(shape, np.float32)
    both = s("Concat", angle, angle, axis=s.pick(2, -1))
    tables = [s("Cos", both), s("Sin", both)]
    if factor := s.pick(None, 1.0, 1.25):
        tables = [s("Mul", table, s.constant(factor, np.float32)) for table in tables]
    if s.dtype == np.float16:
        tables = [s("Cast", table, to=10) for table in tables]
    return tables


def stored_tables(s, shape):
    is_fixed = all(isinstance(size, int) for size in shape)
    angles = np.tile(s.rng.uniform(-3, 3, shape if is_fixed else (9, shape[-1])), 2)
    tables = [s.constant(np.cos(angles)), s.constant(np.sin(angles))]
    if is_fixed:
        return tables
    positions = s.input(shape[:2], np.int64)
    return [s("Gather", table, positions) for table in tables]


def interleaved_table(s, shape, heads_axis):
    rows = shape[:2]
    rows.insert(heads_axis, 1)
    column = s.input([*rows, shape[-1], 1])
    op = s.pick("Tile", "Expand", "Concat")
    twice = s(op, column, column, axis=-1) if op == "Concat" else s(op, column, s.ints([1, 1, 1, 1, 2]))
    return s("Reshape", twice, s.ints([0, 0, 0, -1]))


def swap_neighbours(s, x, pairs):
    odd, even = s("Neg", cut(s, x, 1, END, 2)), cut(s, x, 0, END, 2)
    columns = [s("Unsqueeze", part, s.ints([s.pick(4, -1)])) for part in (odd, even)]
    return s("Reshape", s("Concat", *columns, axis=-1), s.ints([0, 0, 0, s.pick(-1, 2 * pairs)]))


def partial(s, rows, heads_axis, pairs):
    width = 2 * pairs + s.pick(2, 4)
    x = s.input([*rows, width])
    cos, sin = (s.input([rows[0], rows[3 - heads_axis], pairs]) for _ in range(2))
    part, interleaved = cut(s, x, 0, 2 * pairs), s.pick(0, 1)
    if heads_axis == 1:
        rotated = s("RotaryEmbedding", part, cos, sin, interleaved=interleaved)
    else:
        merged = s("Reshape", part, s.ints([0, 0, -1]))
        rotated = s("RotaryEmbedding", merged, cos, sin, interleaved=interleaved, num_heads=rows[2])
        rotated = s("Reshape", rotated, s.ints([0, 0, rows[2], -1]))
    s("Concat", rotated, cut(s, x, 2 * pairs, s.pick(END, width)), axis=s.pick(3, -1))
