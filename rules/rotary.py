"""Rotary position embeddings: each pair of features is turned by an angle that grows with the token's position.

Exporters compute the Reshapes' targets at run time, so the conditions read the traced shapes of their results.
"""

from typing import Any

import numpy as np

from explorer import Const, Expr, Operand, Rule, Scalar, Tensor, op, require, see_through
from explorer.rules._traced import integers, is_known_to_be
from explorer.unstable import measure, shared, traced_shape, traced_values

END = 2**63 - 1


def sliced(x: Expr, start: int, end: int, step: int = 1) -> Any:
    """Any Slice of `x`. The numbers serve the example, and `features` tells what a match really takes."""
    axes = Tensor(example=np.array([-1], np.int64), default=None)
    steps = Tensor(example=np.array([step], np.int64), default=None)
    return op.Slice(x, integers(start), integers(end), axes, steps)


def features(part: Operand) -> range | None:
    """The places along the last axis that a Slice takes. None if it cuts another axis, or runs backwards."""
    x, starts, ends, axes, steps = (*part.inputs, None, None)[:5]
    assert x and starts and ends
    shape = traced_shape(x)
    if axes is None or traced_values(axes) not in ((-1,), (len(shape) - 1,)):
        return None
    (start,), (end,) = traced_values(starts), traced_values(ends)
    (step,) = traced_values(steps) if steps else (1,)
    return range(shape[-1])[start:end:step] if step > 0 else None


def with_heads_axis(table: Expr) -> Any:
    return shared(op.Unsqueeze(table, axes=integers(1)) | op.Reshape(table, Tensor(), ...) | table)


class _Rotation(Rule):
    """`x * cos + turned * sin`, where `turned` has `(-b, a)` for each pair of features `(a, b)` in x."""

    family = "rotary"
    opset = 23

    x = Tensor(example=(2, 2, 3, 4))
    cos: Any
    sin: Any

    @require("x is float or float16, the types for which ONNX Runtime has RotaryEmbedding")
    def has_usual_type(self) -> bool:
        return self.x.dtype in ("float32", "float16")

    @require("x has four axes, and its heads share one angle for each token and feature")
    def heads_share_angles(self) -> bool:
        x, angles = traced_shape(self.x), traced_shape(self.cos)
        if len(x) != 4 or angles != traced_shape(self.sin) or angles[-1:] != x[-1:]:
            return False
        return self.heads_axis() is not None

    @require("the angles do not enlarge x")
    def angles_fit(self) -> bool:
        return traced_shape(self.pattern) == traced_shape(self.x)

    def width(self) -> int:
        return int(traced_shape(self.x)[-1])

    def angles_shape(self) -> tuple[Any, ...]:
        shape = traced_shape(self.cos)
        return (1,) * (4 - len(shape)) + tuple(shape)

    def heads_axis(self) -> int | None:
        """Llama has the heads before the tokens, and GPT-J after them."""
        return next((axis for axis in (1, 2) if is_known_to_be(self.angles_shape()[axis], 1)), None)

    def per_token(self, table: Expr, rows: tuple[Any, ...]) -> Expr:
        """A table whose axes before the last are `rows`, as `[batch, tokens, pairs]`.

        ONNX Runtime broadcasts neither the batch nor the tokens, so they are expanded where they may be 1.
        """
        tokens_axis = 2 if self.heads_axis() == 1 else 1
        batch, tokens = self.angles_shape()[0], self.angles_shape()[tokens_axis]
        if not is_known_to_be(rows, (batch, tokens)):
            rest = [-1, self.width() // 2]
            sizes = (
                [batch, *rest] if isinstance(batch, int) else op.Concat(measure(self.cos, 0), rest, axis=0)
            )
            table = op.Reshape(table, sizes)
        has_batch = is_known_to_be(batch, traced_shape(self.x)[0])
        has_tokens = is_known_to_be(tokens, traced_shape(self.x)[tokens_axis])
        if has_batch and has_tokens:
            return table
        wanted_tokens = [1] if has_tokens else measure(self.x, tokens_axis)
        return op.Expand(table, op.Concat(measure(self.x, 0), wanted_tokens, [1], axis=0))

    def fused(self, cos: Expr, sin: Expr, interleaved: int | None = None) -> Expr:
        if self.heads_axis() == 1:
            return op.RotaryEmbedding(self.x, cos, sin, interleaved=interleaved)
        heads = int(traced_shape(self.x)[2])
        merged = op.Reshape(self.x, [0, 0, heads * self.width()])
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
        x, half = traced_shape(self.x), self.width() // 2
        if self.width() % 2 or traced_shape(self.turned) != x:
            return False
        if not self.spelled(_Halves.by_slices):
            return traced_shape(self.front)[-1:] == (half,)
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
        return (
            int(traced_shape(self.angle)[-1]) * 2 == int(traced_shape(self.both_halves)[-1]) == self.width()
        )

    def table(self, half: Expr, scaled: Expr) -> Expr:
        if self.spelled(scaled) and self.factor != 1:
            half = half * self.factor
        if self.angle.dtype != self.x.dtype:
            half = op.Cast(half, to=self.to)
        return self.per_token(half, traced_shape(self.angle)[:-1])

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
        return self.per_token(op.Slice(rows, [0], [self.width() // 2], [-1]), traced_shape(rows)[:-1])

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
    cos = shared(op.Reshape(cos_pairs, integers(2, 1, 3, 4), ...))
    sin = shared(op.Reshape(sin_pairs, integers(2, 1, 3, 4), ...))

    even, odd = sliced(_Rotation.x, 0, END, 2), sliced(_Rotation.x, 1, END, 2)
    odd_column = as_column(-odd)
    pairs = op.Concat(odd_column, as_column(even), axis=Scalar(example=-1))
    turned = op.Reshape(pairs, integers(2, 2, 3, 4), ...)
    pattern = see_through(_Rotation.x * cos + turned * sin)

    @require("each even feature changes places with the odd one after it")
    def swaps_neighbours(self) -> bool:
        x, width = traced_shape(self.x), self.width()
        return (
            features(self.even) == range(0, width, 2)
            and features(self.odd) == range(1, width, 2)
            and traced_shape(self.odd_column)[-1] == 1
            and traced_shape(self.pairs)[-1] == 2
            and traced_shape(self.turned) == x
        )

    @require("both features of a pair have the same angle")
    def angles_repeat(self) -> bool:
        return all(
            traced_shape(column)[-1] == 1 and traced_shape(pairs) == (*traced_shape(column)[:-1], 2)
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
        x, turned = traced_shape(self.x), int(traced_shape(self.part)[-1])
        return (
            len(x) == 4
            and features(self.part) == range(turned)
            and features(self.rest) == range(turned, x[-1])
            and traced_shape(self.pattern) == x
        )

    @require("the Reshapes merge the heads and split them again", when=tokens_first)
    def keeps_heads(self) -> bool:
        part = traced_shape(self.part)
        return (
            part[2] == int(self.heads)
            and traced_shape(self.merged) == (*part[:2], part[2] * part[3])
            and traced_shape(self.rotated) == part
        )

    def replacement(self) -> Expr:
        settings = {
            "interleaved": self.interleaved or None,
            "rotary_embedding_dim": traced_shape(self.part)[-1],
        }
        if self.spelled(RotaryPartial.heads_first):
            return op.RotaryEmbedding(self.x, self.cos, self.sin, **settings)
        heads, width = traced_shape(self.x)[2:].sizes
        merged = op.Reshape(self.x, [0, 0, heads * width])
        rotated = op.RotaryEmbedding(merged, self.cos, self.sin, num_heads=heads, **settings)
        return op.Reshape(rotated, [0, 0, heads, width])
