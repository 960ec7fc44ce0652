"""Rotary position embeddings: each pair of features is turned by an angle that grows with the token's position.

Exporters compute the Reshapes' targets at run time, so the conditions read the shapes of their results.
"""

from typing import Any

import numpy as np

from explorer import (
    Const,
    Expr,
    Footing,
    Operand,
    Rule,
    Scalar,
    Tensor,
    Unknown,
    op,
    require,
    see_through,
    surely,
)

END = 2**63 - 1


def integers(*example: int) -> Tensor:
    """A list of sizes, axes or bounds, which may be constant or computed."""
    return Tensor(example=np.array(example, np.int64))


def may_be_equal(a: object, b: object) -> bool:
    return not (isinstance(a, int) and isinstance(b, int)) or a == b


def sliced(x: Expr, start: int, end: int, step: int = 1) -> Any:
    """Any Slice of `x`. The numbers serve the example, and `features` tells what a match really takes."""
    axes = Tensor(example=np.array([-1], np.int64), default=None)
    steps = Tensor(example=np.array([step], np.int64), default=None)
    return op.Slice(x, integers(start), integers(end), axes, steps)


def features(part: Operand) -> range | None:
    """The places along the last axis that a Slice takes. None if it cuts another axis, or runs backwards."""
    if len(part.inputs) == 1:
        raise Unknown("before opset 10 a Slice keeps its bounds in attributes")
    x, starts, ends, axes, steps = (*part.inputs, None, None)[:5]
    assert x and starts and ends
    shape = x.shape
    if axes is None or axes.as_shape.sizes not in ((-1,), (len(shape) - 1,)):
        return None
    (start,), (end,) = starts.as_shape.sizes, ends.as_shape.sizes
    (step,) = steps.as_shape.sizes if steps else (1,)
    return range(shape[-1])[start:end:step] if step > 0 else None


def with_heads_axis(table: Expr) -> Any:
    return op.Unsqueeze(table, axes=integers(1)) | op.Reshape(table, Tensor(), ...) | table


class _Rotation(Rule):
    """`x * cos + turned * sin`, where `turned` has `(-b, a)` for each pair of features `(a, b)` in x."""

    family = "rotary"
    opset = 23
    trusts = Footing.NOT_EMPTY

    x = Tensor(example=(2, 2, 3, 4))
    cos: Any
    sin: Any

    @require("x has four axes, and its heads share one angle for each token and feature")
    def heads_share_angles(self) -> bool:
        x, angles = self.x.shape, self.cos.shape
        if len(x) != 4 or angles != self.sin.shape or angles[-1:] != x[-1:]:
            return False
        return self.heads_axis() is not None

    @require("the angles do not enlarge x, since the fused operator would need a larger copy of it")
    def angles_fit(self) -> bool:
        """A batch or tokens that may be enlarged only at run time are expanded."""
        result, x = self.pattern.shape, self.x.shape
        return len(result) == len(x) and all(map(may_be_equal, result, x))

    @require("x has heads, and they have features, since the fused operator is told how many")
    def has_features(self) -> bool:
        return self.width() > 0 and (self.heads_axis() != 2 or self.x.shape[2] > 0)

    def width(self) -> int:
        return int(self.x.shape[-1])

    def angles_shape(self) -> tuple[Any, ...]:
        shape = self.cos.shape
        return (1,) * (4 - len(shape)) + tuple(shape)

    def heads_axis(self) -> int | None:
        """Llama has the heads before the tokens, and GPT-J after them."""
        return next((axis for axis in (1, 2) if self.has_one_angle_along(axis)), None)

    def has_one_angle_along(self, axis: int) -> bool:
        shape = self.angles_shape()
        return surely(lambda: shape[axis] == 1)

    def per_token(self, table: Expr, rows: tuple[Any, ...]) -> Expr:
        """A table whose axes before the last are `rows`, as `[batch, tokens, pairs]`.

        RotaryEmbedding need broadcast neither the batch nor the tokens, so they are expanded where they may be 1.
        """
        tokens_axis = 2 if self.heads_axis() == 1 else 1
        batch, tokens = self.angles_shape()[0], self.angles_shape()[tokens_axis]
        if not surely(lambda: rows == (batch, tokens)):
            table = self.with_three_axes(table, tokens_axis)
        has_batch = surely(lambda: batch == self.x.shape[0])
        has_tokens = surely(lambda: tokens == self.x.shape[tokens_axis])
        if has_batch and has_tokens:
            return table
        wanted_tokens = [1] if has_tokens else self.x.measure(tokens_axis)
        return op.Expand(table, op.Concat(self.x.measure(0), wanted_tokens, [1], axis=0))

    def with_three_axes(self, table: Expr, tokens_axis: int) -> Expr:
        batch, pairs = self.angles_shape()[0], self.width() // 2
        if not surely(lambda: batch > 0):  # In an empty batch, nothing would tell what a -1 stands for.
            sizes = op.Concat(self.cos.measure(0), self.cos.measure(tokens_axis), [pairs], axis=0)
            return op.Reshape(table, sizes, allowzero=1)
        if isinstance(batch, int):
            return op.Reshape(table, [batch, -1, pairs])
        return op.Reshape(table, op.Concat(self.cos.measure(0), [-1, pairs], axis=0))

    def whole_x(self) -> Expr:
        """x with the result's batch and tokens."""
        if surely(lambda: self.pattern.shape == self.x.shape):
            return self.x
        sizes = [self.cos.measure(axis) for axis in range(self.cos.rank - 1)]
        return op.Expand(self.x, op.Concat(*sizes, [1], axis=0))

    def fused(self, cos: Expr, sin: Expr, interleaved: int | None = None) -> Expr:
        if self.heads_axis() == 1:
            return op.RotaryEmbedding(self.whole_x(), cos, sin, interleaved=interleaved)
        heads = int(self.x.shape[2])
        merged = op.Reshape(self.whole_x(), [0, 0, heads * self.width()])
        rotated = op.RotaryEmbedding(merged, cos, sin, interleaved=interleaved, num_heads=heads)
        return op.Reshape(rotated, [0, 0, heads, self.width()])


class _Halves(_Rotation):
    """Feature i is paired with feature i + width / 2."""

    first, second = sliced(_Rotation.x, 0, 2), sliced(_Rotation.x, 2, END)
    by_slices = op.Concat(-second, first, axis=Scalar(example=-1))
    front, back = op.Split(_Rotation.x, axis=Scalar(), split=Tensor(default=None)).outputs(2)
    turned = by_slices | op.Concat(-back, front, axis=Scalar())

    @require("the two halves of the last axis change places")
    def swaps_halves(self) -> bool:
        x, half = self.x.shape, self.width() // 2
        if self.width() % 2 or self.turned.shape != x:
            return False
        if not self.spelled(_Halves.by_slices):
            return self.front.shape[-1:] == (half,)
        return features(self.first) == range(half) and features(self.second) == range(half, 2 * half)


class Rotary(_Halves):
    """Turning each feature of the first half with its partner in the second, by the token's angle, is one operator.

    The model lists every angle twice, once for each half, and RotaryEmbedding takes it once. Each match writes the
    few nodes for that shorter table, and the family cleanup merges them, so that all layers share one again.
    """

    name = "rotary"
    title = "Fuse a rotary embedding"

    angle = Tensor(example=(2, 3, 2))
    factor, to = Scalar(), Scalar()
    both_halves = op.Concat(angle, angle, axis=Scalar(example=-1))
    plain_cos, plain_sin = op.Cos(both_halves), op.Sin(both_halves)
    scaled_cos, scaled_sin = plain_cos * factor, plain_sin * factor
    wide_cos, wide_sin = plain_cos | scaled_cos, plain_sin | scaled_sin
    cos = with_heads_axis(wide_cos | op.Cast(wide_cos, to=to))
    sin = with_heads_axis(wide_sin | op.Cast(wide_sin, to=to))
    pattern = see_through(_Halves.x * cos + _Halves.turned * sin)

    @require("both halves have the same angles")
    def angles_repeat(self) -> bool:
        return int(self.angle.shape[-1]) * 2 == int(self.both_halves.shape[-1]) == self.width()

    def table(self, half: Expr, scaled: Expr) -> Expr:
        if self.spelled(scaled) and self.factor != 1:
            half = half * self.factor
        if self.angle.dtype != self.x.dtype:
            half = op.Cast(half, to=self.to)
        return self.per_token(half, self.angle.shape[:-1])

    def replacement(self) -> Expr:
        cos = self.table(op.Cos(self.angle), Rotary.scaled_cos)
        sin = self.table(op.Sin(self.angle), Rotary.scaled_sin)
        return self.fused(cos, sin)


_EXAMPLE_ANGLES = np.tile(np.arange(6, dtype=np.float32).reshape(1, 3, 2), 2)


class RotaryStored(_Halves):
    """A rotary embedding whose cosines and sines were worked out in advance is one operator too."""

    name = "rotary_stored"
    title = "Fuse a rotary embedding with stored angles"
    yields_to = ("rotary",)

    cosines, sines = Const(example=np.cos(_EXAMPLE_ANGLES)), Const(example=np.sin(_EXAMPLE_ANGLES))
    positions = Tensor()
    cos_rows, sin_rows = cosines | op.Gather(cosines, positions), sines | op.Gather(sines, positions)
    cos, sin = with_heads_axis(cos_rows), with_heads_axis(sin_rows)
    pattern = see_through(_Halves.x * cos + _Halves.turned * sin)

    @require("both halves of each stored row are equal")
    def rows_repeat(self) -> bool:
        half = self.width() // 2
        return all(
            table.shape[-1:] == (self.width(),)
            and (table.rank > 1 or not self.spelled(RotaryStored.positions))
            and np.array_equal(table.array[..., :half], table.array[..., half:])
            for table in (self.cosines, self.sines)
        )

    def table(self, rows: Operand) -> Expr:
        return self.per_token(op.Slice(rows, [0], [self.width() // 2], [-1]), rows.shape[:-1])

    def replacement(self) -> Expr:
        return self.fused(self.table(self.cos_rows), self.table(self.sin_rows))


def twice(column: Expr) -> Any:
    """A table whose last axis has gone from 1 to 2, if the conditions hold."""
    return (op.Expand | op.Tile)(column, integers(1, 1, 1, 1, 2)) | op.Concat(column, column, axis=Scalar())


def as_column(part: Expr) -> Any:
    return op.Unsqueeze(part, axes=integers(-1)) | op.Reshape(part, Tensor(), ...)


class RotaryInterleaved(_Rotation):
    """Turning each even feature with the odd one after it, by the token's angle, is one operator."""

    name = "rotary_interleaved"
    title = "Fuse an interleaved rotary embedding"

    cosines, sines = Tensor(example=(2, 1, 3, 2, 1)), Tensor(example=(2, 1, 3, 2, 1))
    cos_pairs, sin_pairs = twice(cosines), twice(sines)
    cos = op.Reshape(cos_pairs, integers(2, 1, 3, 4), ...)
    sin = op.Reshape(sin_pairs, integers(2, 1, 3, 4), ...)

    even, odd = sliced(_Rotation.x, 0, END, 2), sliced(_Rotation.x, 1, END, 2)
    odd_column = as_column(-odd)
    pairs = op.Concat(odd_column, as_column(even), axis=Scalar(example=-1))
    turned = op.Reshape(pairs, integers(2, 2, 3, 4), ...)
    pattern = see_through(_Rotation.x * cos + turned * sin)

    @require("each even feature changes places with the odd one after it")
    def swaps_neighbours(self) -> bool:
        x, width = self.x.shape, self.width()
        return (
            features(self.even) == range(0, width, 2)
            and features(self.odd) == range(1, width, 2)
            and self.odd_column.shape[-1] == 1
            and self.pairs.shape[-1] == 2
            and self.turned.shape == x
        )

    @require("both features of a pair have the same angle")
    def angles_repeat(self) -> bool:
        return all(
            column.shape[-1] == 1 and pairs.shape == (*column.shape[:-1], 2)
            for column, pairs in ((self.cosines, self.cos_pairs), (self.sines, self.sin_pairs))
        )

    def replacement(self) -> Expr:
        return self.fused(self.per_token(self.cosines, ()), self.per_token(self.sines, ()), interleaved=1)


class RotaryPartial(Rule):
    """RotaryEmbedding can turn only the first features of each head and pass the rest on, so no Slice is needed."""

    name = "rotary_partial"
    family = "rotary"
    title = "Let RotaryEmbedding pass the other features on"
    opset = 23
    trusts = Footing.NOT_EMPTY

    x = Tensor(example=(2, 2, 3, 6))
    cos, sin = Tensor(example=(2, 3, 2)), Tensor(example=(2, 3, 2))
    interleaved, heads = Scalar(example=0), Scalar()
    part, rest = sliced(x, 0, 4), sliced(x, 4, END)
    heads_first = op.RotaryEmbedding(part, cos, sin, interleaved=interleaved)
    merged = op.Reshape(part, Tensor(), ...)
    tokens_first = op.RotaryEmbedding(merged, cos, sin, interleaved=interleaved, num_heads=heads)
    rotated = heads_first | op.Reshape(tokens_first, Tensor(), ...)
    pattern = op.Concat(rotated, rest, axis=Scalar(example=-1))

    @require("the first features of each head are turned, and the others follow them")
    def keeps_order(self) -> bool:
        x, turned = self.x.shape, int(self.part.shape[-1])
        return (
            len(x) == 4
            and turned > 0
            and features(self.part) == range(turned)
            and features(self.rest) == range(turned, x[-1])
            and self.pattern.shape == x
        )

    @require("the Reshapes merge the heads and split them again", when=tokens_first)
    def keeps_heads(self) -> bool:
        part = self.part.shape
        return (
            part[2] == int(self.heads) > 0
            and self.merged.shape == (*part[:2], part[2] * part[3])
            and self.rotated.shape == part
        )

    def replacement(self) -> Expr:
        settings = {
            "interleaved": self.interleaved or None,
            "rotary_embedding_dim": self.part.shape[-1],
        }
        if self.spelled(RotaryPartial.heads_first):
            return op.RotaryEmbedding(self.x, self.cos, self.sin, **settings)
        heads, width = self.x.shape[2:].sizes
        merged = op.Reshape(self.x, [0, 0, heads * width])
        rotated = op.RotaryEmbedding(merged, self.cos, self.sin, num_heads=heads, **settings)
        return op.Reshape(rotated, [0, 0, heads, width])
