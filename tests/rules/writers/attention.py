import numpy as np

HEADS_FIRST = [0, 2, 1, 3]
WIDTH = 4
TOO_SMALL_TO_MISS = ("attention_scale", "attention_grouped_heads")


def write(s):
    s.opset, s.dtype = s.pick(23, 24), s.pick(np.float32, np.float32, np.float16)
    sizes = s.pick(2, "A"), s.pick(3, "B"), s.pick(5, "C")
    writers = {
        "attention": s.pick(spelled_out, spelled_out, one_head),
        "attention_folded_heads": folded,
        "attention_where": chosen,
        "attention_grouped_heads": grouped,
        "attention_merged_heads": merged,
        "attention_scale": scaled,
    }
    writers[s.rule](s, *sizes)


def small(s, shape):
    """Large scores would magnify float16's rounding."""
    name = s.input(shape)
    s.draw[name] = lambda rng, sizes: rng.uniform(-1, 1, sizes)
    return name


def padding(s, shape, hidden):
    """A mask in which some rows hide every key."""
    name = s.input(shape)

    def draw(rng, sizes):
        mask = rng.choice([0, hidden], sizes)
        if mask.ndim > 1:
            mask[..., 0, :] = hidden
        return mask

    s.draw[name] = draw
    return name


def transposed_keys(s, batch, heads, keys):
    spelling = s.pick("plain", "with the split", "stacked")
    if spelling == "with the split":
        return s("Transpose", small(s, [batch, keys, heads, WIDTH]), perm=[0, 2, 3, 1])
    k = small(s, [batch, heads, keys, WIDTH])
    if spelling == "plain" or not isinstance(keys, int):
        return s("Transpose", k, perm=[0, 1, 3, 2])
    stacked = s("Reshape", k, s.ints([-1, keys, WIDTH]))
    return s("Reshape", s("Transpose", stacked, perm=[0, 2, 1]), s.ints([-1, heads, WIDTH, keys]))


def spelled_out(s, batch, queries, keys):
    q, key_heads = small(s, [batch, 2, queries, WIDTH]), s.pick(2, 2, 1)
    k = transposed_keys(s, s.pick(batch, batch, 1), key_heads, keys)
    scale = s.pick("none", "both", "Mul", "Div")
    if scale == "both":
        q, k = (s("Mul", operand, s.scalar(0.7, 4)) for operand in (q, k))
    scores = s("MatMul", q, k)
    if scale in ("Mul", "Div"):
        scores = s(scale, scores, s.scalar(1.5, 4))

    has_guard, lowest = s.pick(True, False), np.finfo(s.dtype).min
    shape = s.pick(
        [batch, 1, 1, keys], [batch, 1, queries, keys], [1, 2, queries, keys], [queries, 1], [keys], None
    )
    if shape and s.pick(0, 1):
        scores = s("Add", scores, padding(s, shape, lowest))
    elif shape:
        keep = s.input(shape, np.bool_)
        s.draw[keep] = lambda rng, sizes: rng.random(sizes) < 0.4
        hidden = s.pick(lowest, -np.inf) if has_guard else lowest
        scores = s("Add", scores, s("Where", keep, s.constant(0), s.constant(hidden)))
    weights = s("Softmax", scores, axis=s.pick(3, -1))
    if has_guard:
        weights = s("Where", s("IsNaN", weights), s.number(0), weights)
    s("MatMul", weights, small(s, [s.pick(batch, batch, 1), key_heads, keys, 3]))


def one_head(s, batch, queries, keys):
    q, key_batch = small(s, [batch, queries, WIDTH]), s.pick(batch, batch, 1)
    if s.pick(0, 1):
        k = s("Transpose", small(s, [key_batch, keys, WIDTH]), perm=[0, 2, 1])
    else:  # As torch.nn.MultiheadAttention has them.
        k = s("Transpose", small(s, [keys, key_batch, WIDTH]), perm=[1, 2, 0])
    scores = s("Div", s("MatMul", q, k), s.scalar(1.5, 3))
    if shape := s.pick([batch, 1, keys], [batch, queries, keys], [1, queries, 1], [queries, keys], None):
        scores = s("Add", scores, padding(s, shape, np.finfo(s.dtype).min))
    weights = s("Softmax", scores, axis=s.pick(2, -1))
    if s.pick(0, 0, 1):
        weights = s("Where", s("IsNaN", weights), s.number(0), weights)
    s("MatMul", weights, small(s, [s.pick(batch, batch, 1), keys, 3]))


def flags(s, shape):
    """Some rows are all true, and some all false."""
    name = s.input(shape, np.bool_)
    s.draw[name] = lambda rng, sizes: rng.random(sizes) < rng.choice([0, 0.5, 0.5, 1], [*sizes[:-1], 1])
    return name


def folded(s, batch, *_):
    queries, keys = s.pick(3, 1), s.pick(5, 1)
    s.takes_other_readers = False  # One of the softmax blocks the site.

    def fold(value, rows, columns):
        return s("Reshape", value, s.ints([-1, rows, columns]))

    def unfold(value, columns):
        return s("Reshape", value, s.ints([-1, 2, queries, columns]))

    def hide(scores):
        shape = [s.pick(batch, 1), 1, s.pick(queries, 1), keys]
        if s.pick(0, 1, 1):
            return s("Add", scores, padding(s, shape, -8))
        return s("Where", flags(s, shape), *s.random.sample([scores, s.constant(-8)], 2))

    q, k, v = (fold(small(s, [batch, 2, tokens, WIDTH]), tokens, WIDTH) for tokens in (queries, keys, keys))
    scores = s("MatMul", q, s("Transpose", k, perm=[0, 2, 1]))
    # In a plain site, a fault between two masks would be part of the second mask's first operand.
    masks = s.pick(0, 1) if s.is_plain else s.pick(0, 1, 1, 2)
    if masks == 2 and s.pick(0, 1):
        scores = fold(hide(hide(unfold(scores, keys))), queries, keys)
    else:
        for _ in range(masks):
            scores = fold(hide(unfold(scores, keys)), queries, keys)
    unfold(s("MatMul", s("Softmax", scores, axis=s.pick(2, -1)), v), WIDTH)


def projections(s, batch, tokens, size):
    """Three of one norm."""

    def weights(*shape):
        return s.constant(s.rng.uniform(-1, 1, shape))

    def linear():
        product = s("MatMul", normed, weights(size, size))
        return s("Add", product, weights(size)) if s.pick(0, 1) else product

    x = s.input([batch, tokens, size])
    if s.pick(0, 1):
        normed = s("RMSNormalization", x, weights(size))
    else:
        normed = s("LayerNormalization", x, weights(size), *[weights(size)] * s.pick(0, 1))
    return [linear() for _ in range(3)]


def chosen(s, batch, tokens, _):
    s.dtype, has_heads, s.takes_other_readers = np.float32, s.pick(True, True, False), False
    q, k, v = projections(s, batch, tokens, 2 * WIDTH)
    if has_heads:
        q, k, v = (s("Reshape", each, s.ints([0, 0, 2, WIDTH])) for each in (q, k, v))
        q, v = (s("Transpose", each, perm=HEADS_FIRST) for each in (q, v))
    k = s("Transpose", k, perm=[0, 2, 3, 1] if has_heads else [0, 2, 1])
    s.spared_values = {
        step.output for step in s.steps
    }  # After a fault in those, the site is a blocked match.
    scores = s("Div", s("MatMul", q, k), s.scalar(2, 3))
    for_keys, lowest = [batch, *[1] * has_heads, 1, tokens], np.finfo(s.dtype).min
    condition = flags(s, s.pick(for_keys, [tokens, tokens]))
    if s.pick(0, 0, 1):
        condition = s("Expand", condition, s("Shape", scores))
    other_mask = s.pick(None, None, "before", "after")
    if other_mask == "before":
        scores = s("Add", scores, padding(s, for_keys, lowest))
    hidden = s.constant(s.pick(lowest, -np.inf, -1e20 if other_mask else -1e9))
    scores = s("Where", condition, *s.random.sample([scores, hidden], 2))
    if other_mask == "after":
        scores = s("Add", scores, padding(s, for_keys, lowest))
    s("MatMul", s("Softmax", scores, axis=-1), v)


def mask_for(s, batch, queries, keys):
    return [small(s, [batch, 1, queries, keys])] if s.pick(0, 1) else []


def guard(s, y, v, sources=None):
    """As the rule `attention` writes it. A plain site has none: with two faults in it, it is truly one extra Where."""
    if s.is_plain or s.pick(0, 1):
        return y
    blank = s("ReduceSum", s("Sub", v, v), s.ints([2]))
    if sources:
        blank = s("Gather", blank, s.ints(sources), axis=1)
    return s("Where", s("IsNaN", y), blank, y)


def grouped(s, batch, queries, keys):
    heads, times = s.pick(1, 2), s.pick(2, 3)
    q = small(s, [batch, heads * times, queries, WIDTH])

    def repeated():
        widened = s("Unsqueeze", small(s, [batch, heads, keys, WIDTH]), s.ints([s.pick(2, -3)]))
        copies = s("Expand", widened, s.ints([1, 1, times, 1, 1]))
        return s("Reshape", copies, s.ints([0, heads * times, -1, WIDTH]))

    k, v = repeated(), repeated()
    guard(s, s("Attention", q, k, v, *mask_for(s, batch, queries, keys), scale=0.4), v)


def merged(s, batch, queries, keys):
    def split(tokens, heads, may_rotate):
        x = s("Reshape", small(s, [batch, tokens, heads * WIDTH]), s.ints([0, 0, -1, WIDTH]))
        x = s("Transpose", x, perm=HEADS_FIRST)
        if may_rotate and s.pick(0, 1):
            return s("RotaryEmbedding", x, *(small(s, [batch, tokens, WIDTH // 2]) for _ in range(2)))
        return x

    key_heads = s.pick(4, 2, 1)
    q, k, v = split(queries, 4, True), split(keys, key_heads, True), split(keys, key_heads, False)
    if s.pick(0, 0, 1):
        k, v = (s("Concat", small(s, [batch, key_heads, "D", WIDTH]), new, axis=-2) for new in (k, v))
        mask = []
    else:
        mask = mask_for(s, batch, queries, keys)
    y = s("Attention", q, k, v, *mask, **s.pick({}, {"scale": 0.4}))
    y = s("Transpose", guard(s, y, v, [0, 0, 1, 1] if key_heads == 2 else None), perm=HEADS_FIRST)
    s("Reshape", y, s.ints(s.pick([0, 0, -1], [-1, 4 * WIDTH])))


def scaled(s, batch, queries, keys):
    q = s("Mul", small(s, [batch, 2, queries, WIDTH]), s.scalar(0.7, 4))
    k, v = (small(s, [batch, 2, keys, WIDTH]) for _ in range(2))
    s("Attention", q, k, v, *mask_for(s, batch, queries, keys), scale=0.4)
