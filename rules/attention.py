"""Scaled dot-product attention, `softmax(q @ kᵀ * scale + mask) @ v`, and the steps around it.

The first rule makes the Attention node. The others each move one more step into a node that is there.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from onnx import TensorProto, helper

from explorer import Expr, Ints, Operand, Rule, Scalar, Tensor, op, require, see_through, unshared
from explorer.rules._traced import integers, is_known_to_be
from explorer.unstable import measure, shared, traced_shape, traced_values

HEADS_FIRST = [0, 2, 1, 3]  # Between [batch, tokens, heads, width] and [batch, heads, tokens, width].


def known_number(example: float) -> Any:
    """A constant, or a root that PyTorch computes from the width of a head."""
    return Scalar(example=example) | op.Sqrt(Tensor())


def just_above_lowest(dtype: np.dtype[Any]) -> Any:
    return np.nextafter(np.finfo(dtype).min, dtype.type(0))


def is_positive_float(scale: float) -> bool:
    """ONNX Runtime takes no other scale."""
    limits = np.finfo(np.float32)
    return float(limits.tiny) < scale < float(limits.max)


def converted(formula: Expr, dtype: np.dtype[Any], wanted: np.dtype[Any]) -> Expr:
    return formula if dtype == wanted else op.Cast(formula, to=helper.np_dtype_to_tensor_dtype(wanted))


class _Attention(Rule):
    family = "attention"
    opset = 23


class Attention(_Attention):
    """Scoring each query against every key, and averaging the values by the softmax of the scores, is one operator.

    ONNX Runtime does not broadcast a mask over the queries or keys, so such a mask is expanded. It also gives zeros
    for a row that is all the lowest float, where the model gives the mean of the values. Left padding makes such
    rows. So the rewrite raises that mask value to the next float, and those rows keep their result. In float16 it
    shifts each row of the mask to end at 0 instead.
    """

    name = "attention"
    title = "Fuse attention"
    caveat = (
        "A row that is masked wholly by -inf gives zeros, also where the model gave NaN. "
        "Where the model turns NaN weights into 0, a NaN in the queries or keys is no longer hidden. "
        "ONNX Runtime refuses an empty batch or sequence."
    )

    q, k, v = Tensor(example=(2, 2, 3, 4)), Tensor(example=(2, 2, 5, 4)), Tensor(example=(2, 2, 5, 4))
    q_factor, k_factor, factor = known_number(0.5), known_number(0.5), known_number(0.5)
    q_divisor, divisor = known_number(2.0), known_number(2.0)
    perm, axis = Ints(example=(0, 1, 3, 2)), Scalar(example=-1)

    # PyTorch's newer exporter merges the batch with the heads while it transposes the keys.
    stacked = op.Reshape(k, Tensor(), ...)
    unstacked = op.Reshape(op.Transpose(stacked, perm=[0, 2, 1]), Tensor(), ...)
    keys = op.Transpose(k, perm=perm) | unstacked
    product = (q * q_factor | q / q_divisor | q) @ (keys * k_factor | keys)
    scaled = product | product * factor | product / divisor
    # A float16 model may add the mask, or take the softmax, in float.
    scores = scaled | op.Cast(scaled, to=1)

    keep = Tensor(example=np.tri(3, 5, 2, dtype=bool))
    kept, hidden = Scalar(example=0.0), Scalar(example=-10000.0)
    chosen = op.Where(keep, kept, hidden)
    any_mask, bias = Tensor(), Tensor()
    mask = shared(chosen) | any_mask
    masked = scores + mask | (scores + bias) + mask | scores

    softmax = unshared(op.Softmax(masked | op.Cast(masked, to=1), axis=axis))
    guarded = softmax | op.Where(op.IsNaN(softmax), 0, softmax)
    weights = guarded | op.Cast(guarded, to=Scalar())
    pattern = see_through(weights @ v)

    @require("all steps are in float or float16, the types for which ONNX Runtime has a kernel")
    def has_usual_types(self) -> bool:
        return all(part.dtype in ("float32", "float16") for part in (self.q, self.softmax, self.v))

    @require("q, k and v have the axes batch, heads, tokens and width")
    def has_four_axes(self) -> bool:
        return all(len(traced_shape(part)) == 4 for part in (self.q, self.keys, self.v, self.pattern))

    @require("the softmax runs over the keys")
    def normalises_keys(self) -> bool:
        return self.axis in (-1, len(traced_shape(self.softmax)) - 1)

    @require("the Reshapes around the Transpose only merge and restore the batch and heads", when=unstacked)
    def transposes_keys(self) -> bool:
        k, keys = traced_shape(self.k), traced_shape(self.keys)
        return traced_shape(self.stacked)[1:] == k[-2:] and keys == (*k[:-2], k[-1], k[-2])

    @require("the scale is one positive number")
    def has_one_scale(self) -> bool:
        return is_positive_float(self.scale())

    @require("neither the keys, the values nor the mask enlarges the queries' batch, heads or tokens")
    def keeps_queries(self) -> bool:
        return traced_shape(self.pattern)[-4:-1] == traced_shape(self.q)[-4:-1]

    @require("the keys and the values have the same heads and tokens")
    def keys_suit_values(self) -> bool:
        keys, v = traced_shape(self.keys), traced_shape(self.v)
        # The product with v fixes the number of scores in a row, so only the mask could make up for fewer keys.
        has_all_keys = is_known_to_be(keys[-1], traced_shape(self.softmax)[-1]) or keys[-1] == v[-2]
        return has_all_keys and keys[-3:-2] == v[-3:-2]

    def scale(self) -> float:
        factors = self.number("q_factor") * self.number("k_factor") * self.number("factor")
        return factors / (self.number("q_divisor") * self.number("divisor"))

    def number(self, name: str) -> float:
        """One of the factors and divisors. It is 1 in a spelling that lacks it."""
        if not self.spelled(getattr(Attention, name)):
            return 1.0
        (value,) = traced_values(getattr(self, name))
        return float(value)

    def untransposed_keys(self) -> Expr:
        if self.spelled(Attention.unstacked):
            return self.k
        batch, heads, width, tokens = self.perm
        perm = [batch, heads, tokens, width]
        return self.k if perm == [0, 1, 2, 3] else op.Transpose(self.k, perm=perm)

    def with_batch(self, formula: Expr, part: Operand) -> Expr:
        """ONNX Runtime does not broadcast keys or values over the batch."""
        if is_known_to_be(traced_shape(part)[0], traced_shape(self.q)[0]):
            return formula
        return op.Expand(formula, op.Concat(measure(self.q, 0), [1, 1, 1], axis=0))

    def safe_mask(self) -> Expr:
        """The mask, such that a row which hides every key gives what it gave."""
        dtype, has_bias = self.mask.dtype, self.spelled(Attention.bias)
        lowest = np.finfo(dtype).min
        mask = self.bias + self.mask if has_bias else self.mask
        is_two_numbers = self.spelled(Attention.chosen) and not has_bias and self.kept == 0
        if is_two_numbers and self.hidden == -np.inf:
            return mask
        if dtype == "float16":
            # The runtime's Add works in float, and its Attention in float16, where a large number swallows the
            # scores. A softmax is the same when its whole row is shifted.
            largest = op.ReduceMax(mask, axes=[-1] if self.mask_shape() else None)
            return mask - op.Max(largest, lowest)
        if is_two_numbers and self.hidden != lowest:
            return mask
        if is_two_numbers and len(traced_shape(self.keep)) >= 2:
            return self.chosen.replace(Y=just_above_lowest(dtype))
        if self.mask.is_constant and not has_bias and lowest not in self.mask.array:
            return mask
        return op.Where(op.Equal(mask, lowest), just_above_lowest(dtype), mask)

    def mask_shape(self) -> tuple[Any, ...]:
        """Or that of the bias, if that has more axes. Their sum is at least as large as either."""
        shapes = [traced_shape(self.mask)]
        if self.spelled(Attention.bias):
            shapes.append(traced_shape(self.bias))
        return max(shapes, key=len)

    def full_mask(self) -> Expr:
        """The mask with a row for each query and a column for each key."""
        shape = self.mask_shape()
        has_rows = is_known_to_be(shape[-2:-1], traced_shape(self.q)[2:3])
        has_columns = is_known_to_be(shape[-1:], traced_shape(self.keys)[3:]) or is_known_to_be(
            shape[-1:], traced_shape(self.v)[2:3]
        )
        if has_rows and has_columns:
            return self.safe_mask()
        rows = [1] if has_rows else measure(self.q, 2)
        columns = [1] if has_columns else measure(self.v, 2)
        return op.Expand(self.safe_mask(), op.Concat(rows, columns, axis=0))

    def replacement(self) -> Expr:
        has_mask = self.spelled(Attention.mask)
        dtype = self.mask.dtype if has_mask else self.q.dtype
        fused = op.Attention(
            converted(self.q, self.q.dtype, dtype),
            converted(self.with_batch(self.untransposed_keys(), self.keys), self.q.dtype, dtype),
            converted(self.with_batch(self.v, self.v), self.v.dtype, dtype),
            self.full_mask() if has_mask else None,
            scale=self.scale(),
            softmax_precision=None if self.softmax.dtype == dtype else TensorProto.FLOAT,
        )
        return converted(fused, dtype, self.v.dtype)


class _AroundAttention(_Attention):
    """The inputs and attributes that a rule about the steps around the node passes on."""

    mask = Tensor(example=(2, 1, 3, 5), default=None)
    scale, precision = Scalar(default=None), Scalar(example=1, default=None)
    settings: ClassVar = {"scale": scale, "softmax_precision": precision}


def repeated(x: Expr) -> tuple[Any, Any, Any]:
    """The three steps that repeat each head of x."""
    widened = op.Unsqueeze(x, axes=integers(2)) | op.Reshape(x, Tensor(), ...)
    copies = op.Expand(widened, integers(2, 2, 2, 5, 4))
    return widened, copies, op.Reshape(copies, integers(2, 4, 5, 4), ...)


class AttentionGroupedHeads(_AroundAttention):
    """Attention lets several query heads share one head of keys and values, so the model need not copy them."""

    name = "attention_grouped_heads"
    title = "Share key and value heads inside Attention"

    q, k, v = Tensor(example=(2, 4, 3, 4)), Tensor(example=(2, 2, 5, 4)), Tensor(example=(2, 2, 5, 4))
    k_widened, k_copies, k_repeated = repeated(k)
    v_widened, v_copies, v_repeated = repeated(v)
    keys, values = k_repeated | op.Cast(k_repeated, to=1), v_repeated | op.Cast(v_repeated, to=1)
    pattern = op.Attention(q, keys, values, _AroundAttention.mask, **_AroundAttention.settings)

    @require("each head is repeated in place, as often for the keys as for the values")
    def repeats_heads(self) -> bool:
        k = (self.k, self.k_widened, self.k_copies, self.k_repeated)
        v = (self.v, self.v_widened, self.v_copies, self.v_repeated)
        return (
            repeats_each_head(*k)
            and repeats_each_head(*v)
            and traced_shape(self.k)[1] == traced_shape(self.v)[1]
        )

    def replacement(self) -> Expr:
        k = converted(self.k, self.k.dtype, self.keys.dtype)
        v = converted(self.v, self.v.dtype, self.values.dtype)
        return self.pattern.replace(K=k, V=v)


def repeats_each_head(x: Operand, widened: Operand, copies: Operand, result: Operand) -> bool:
    if len(traced_shape(x)) != 4 or len(traced_shape(copies)) != 5:
        return False
    batch, heads, tokens, width = traced_shape(x)
    times = traced_shape(copies)[2]
    return (
        traced_shape(widened) == (batch, heads, 1, tokens, width)
        and traced_shape(copies) == (batch, heads, times, tokens, width)
        and traced_shape(result) == (batch, heads * times, tokens, width)
    )


def in_heads(x: Expr, *example: int) -> Any:
    """x split into heads, and then perhaps rotated and converted."""
    split = op.Transpose(op.Reshape(x, integers(*example), ...), perm=HEADS_FIRST)
    rotated = split | op.RotaryEmbedding(split, ...)
    return rotated | op.Cast(rotated, to=1)


def before_split(part: Operand, x: Operand) -> Expr:
    """What `part`, which matched `in_heads(x)`, would be if x were never split."""
    if part.op == "Transpose":
        return x
    source = part.inputs[0]
    assert source
    if part.op == "RotaryEmbedding":
        return part.replace(X=before_split(source, x), num_heads=traced_shape(part)[1])
    return part.replace(input=before_split(source, x))


class AttentionMergedHeads(_AroundAttention):
    """Attention can itself split its inputs into heads, append to a key-value cache, and merge its result."""

    name = "attention_merged_heads"
    title = "Split and merge heads inside Attention"

    q, k, v = Tensor(example=(2, 3, 8)), Tensor(example=(2, 5, 8)), Tensor(example=(2, 5, 8))
    q_heads, k_heads, v_heads = in_heads(q, 2, 3, 2, 4), in_heads(k, 2, 5, 2, 4), in_heads(v, 2, 5, 2, 4)
    past_k, past_v, k_axis, v_axis = Tensor(), Tensor(), Scalar(), Scalar()
    present_k, present_v = op.Concat(past_k, k_heads, axis=k_axis), op.Concat(past_v, v_heads, axis=v_axis)
    plain = op.Attention(q_heads, k_heads, v_heads, _AroundAttention.mask, **_AroundAttention.settings)
    cached = op.Attention(q_heads, present_k, present_v, _AroundAttention.mask, **_AroundAttention.settings)
    attended = plain | cached
    # PyTorch reshapes the result to the shape that it has.
    restated = attended | op.Reshape(attended, Tensor(), ...)
    tokens_first = op.Transpose(restated | op.Cast(restated, to=Scalar()), perm=HEADS_FIRST)
    pattern = see_through(op.Reshape(tokens_first, integers(2, 3, 8), ...))

    @require("the first Reshapes split only the last axis, into a known number of heads")
    def splits_heads(self) -> bool:
        for whole, split in ((self.q, self.q_heads), (self.k, self.k_heads), (self.v, self.v_heads)):
            batch, heads, tokens, width = traced_shape(split)
            if traced_shape(whole) != (batch, tokens, heads * width):
                return False
        return True

    @require("the last Reshape merges the heads")
    def merges_heads(self) -> bool:
        batch, heads, tokens, width = traced_shape(self.attended)
        merged = traced_shape(self.pattern)
        return (
            traced_shape(self.restated) == traced_shape(self.attended)
            and merged[-1:] == (heads * width,)
            and (len(merged) == 2 or merged[:-1] == (batch, tokens))
        )

    @require("the cache grows along the tokens", when=cached)
    def appends_tokens(self) -> bool:
        return self.k_axis in (2, -2) and self.v_axis in (2, -2)

    @require("the cache has as many keys as values", when=cached)
    def has_even_cache(self) -> bool:
        return traced_shape(self.k)[:2] == traced_shape(self.v)[:2]

    def replacement(self) -> Mapping[Operand, Expr]:
        has_cache = self.spelled(AttentionMergedHeads.cached)
        fused = op.Attention(
            before_split(self.q_heads, self.q),
            before_split(self.k_heads, self.k),
            before_split(self.v_heads, self.v),
            self.mask,
            *((self.past_k, self.past_v) if has_cache else ()),
            q_num_heads=traced_shape(self.q_heads)[1],
            kv_num_heads=traced_shape(self.k_heads)[1],
            scale=self.scale,
            softmax_precision=self.precision,
        )
        if not has_cache:
            return {self.pattern: self.finished(fused)}
        y, present_k, present_v = fused.outputs(3)
        return {self.pattern: self.finished(y), self.present_k: present_k, self.present_v: present_v}

    def finished(self, y: Expr) -> Expr:
        """GPT-2 merges the batch with the tokens as well."""
        y = converted(y, self.attended.dtype, self.pattern.dtype)
        shape = traced_shape(self.pattern)
        return op.Reshape(y, [-1, shape[-1]]) if len(shape) == 2 else y


class AttentionScale(_Attention):
    """A number that multiplies the queries can go into Attention's own scale."""

    name = "attention_scale"
    title = "Fold a factor into Attention's scale"

    q, k, v = Tensor(example=(2, 2, 3, 4)), Tensor(example=(2, 2, 5, 4)), Tensor(example=(2, 2, 5, 4))
    factor, scale = Scalar(), Scalar()
    pattern = op.Attention(q * factor, k, v, ..., scale=scale)

    @require("q is float or float16, since the scale is only a float")
    def has_usual_type(self) -> bool:
        return self.q.dtype in ("float32", "float16")

    @require("the new scale is a positive float")
    def stays_positive(self) -> bool:
        return is_positive_float(float(self.scale) * float(self.factor))

    def replacement(self) -> Expr:
        return self.pattern.replace(Q=self.q, scale=float(self.scale) * float(self.factor))
