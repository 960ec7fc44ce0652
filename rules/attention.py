"""Scaled dot-product attention, `softmax(q @ kᵀ * scale + mask) @ v`, and the steps around it.

The first rule makes the Attention node. The others each move one more step into a node that is there.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from onnx import TensorProto, helper

from explorer import (
    Expr,
    Footing,
    Ints,
    Operand,
    Rule,
    Scalar,
    Tensor,
    evaluated,
    op,
    require,
    see_through,
    surely,
    unshared,
)
from explorer.rules.rotary import integers, may_be_equal

FLOAT = np.dtype(np.float32)
HEADS_FIRST = [0, 2, 1, 3]  # Between [batch, tokens, heads, width] and [batch, heads, tokens, width].


def known_number(example: float) -> Any:
    """A constant, or a root that PyTorch computes from the width of a head."""
    return Scalar(example=example) | op.Sqrt(Tensor())


def just_above_lowest(dtype: np.dtype[Any]) -> Any:
    return np.nextafter(np.finfo(dtype).min, dtype.type(0))


def is_positive_float(scale: float) -> bool:
    """Attention takes the root of its scale, which is a float."""
    limits = np.finfo(np.float32)
    return float(limits.tiny) < scale < float(limits.max)


def converted(formula: Expr, dtype: np.dtype[Any], wanted: np.dtype[Any]) -> Expr:
    return formula if dtype == wanted else op.Cast(formula, to=helper.np_dtype_to_tensor_dtype(wanted))


def is_filled(*parts: Operand) -> bool:
    return all(size > 0 for part in parts for size in part.shape)


def has_size(part: Operand, axis: int, size: object) -> bool:
    """Whether it is sure to. The axis counts from the back, and the part may lack it."""
    return part.rank >= -axis and surely(lambda: part.shape[axis] == size)


def broadcast_size(axis: int, result: Operand, *parts: Operand) -> Expr:
    """The size of the result, measured on the parts that broadcast to it. None of them is empty."""
    for part in parts:
        if has_size(part, axis, result.shape[axis]):
            return part.measure(axis)
    deciding: list[Operand] = []
    for part in parts:
        known = [1, *(other.shape[axis] for other in deciding)]
        if part.rank >= -axis and not any(has_size(part, axis, size) for size in known):
            deciding.append(part)
    return op.Max(*[part.measure(axis) for part in deciding])


def spread(formula: Expr, rank: int, batch: Expr | None, tokens: Expr | None) -> Expr:
    """Attention broadcasts neither its queries, its keys nor its values, so those that may be too few are expanded."""
    if tokens:
        heads = [[1]] if rank == 4 else []
        return op.Expand(formula, op.Concat(batch or [1], *heads, tokens, [1], axis=0))
    return op.Expand(formula, op.Concat(batch, [1] * (rank - 1), axis=0)) if batch else formula


def unattended(v: Expr, tokens_axis: int = 2) -> Expr:
    """What weights of 0 make of the values: 0, or NaN in a column that holds a NaN or an infinity."""
    return op.ReduceSum(v - v, axes=[tokens_axis])


def instead_of_nans(attended: Expr, blank: Expr) -> Expr:
    return op.Where(op.IsNaN(attended), blank, attended)


class _Attention(Rule):
    family = "attention"
    opset = 23
    trusts = Footing.NOT_EMPTY

    def has(self, name: str) -> bool:
        """Whether the spelling that matched contains the part of this name."""
        return self.spelled(getattr(type(self), name))


class _Scoring(_Attention):
    """The numbers that scale the product of the queries and the keys."""

    q_factor, k_factor, factor = known_number(0.5), known_number(0.5), known_number(0.5)
    q_divisor, divisor = known_number(2.0), known_number(2.0)

    def number(self, name: str) -> float:
        """One of the factors and divisors. It is 1 in a spelling that lacks it, and NaN if it is several numbers."""
        if not self.has(name):
            return 1.0
        number = getattr(self, name)
        array = evaluated(number).array if isinstance(number, Operand) else np.asarray(number)
        return float(array.item()) if array.size == 1 else np.nan


def scaled_product(q: Expr, keys: Expr) -> tuple[Any, Any]:
    """The product, and that after it is perhaps scaled."""
    product = (q * _Scoring.q_factor | q / _Scoring.q_divisor | q) @ (keys * _Scoring.k_factor | keys)
    return product, product | product * _Scoring.factor | product / _Scoring.divisor


class Attention(_Scoring):
    """Scoring each query against every key, and averaging the values by the softmax of the scores, is one operator.

    Not every runtime broadcasts a mask over the queries or keys, so such a mask is expanded. Some give zeros
    for a row that is all the lowest float, where the model gives the mean of the values. Left padding makes such
    rows. So the rewrite raises that mask value to the next float, and those rows keep their result. In float16 it
    shifts each row of the mask to end at 0 instead. Where a row can be all -inf, and the model then gives
    NaN, the row is made NaN, since Attention would give zeros. Where the model turns NaN weights into 0, that guard
    moves behind the node: a softmax is NaN in whole rows, so such a row gets what weights of 0 give.
    Without an axis for the heads, it is an Attention of one head.
    """

    name = "attention"
    title = "Fuse attention"
    caveat = "A runtime may refuse an empty batch or sequence that the caller passes."
    yields_to = ("attention_folded_heads",)

    q, k, v = Tensor(example=(2, 2, 3, 4)), Tensor(example=(2, 2, 5, 4)), Tensor(example=(2, 2, 5, 4))
    perm, axis = Ints(example=(0, 1, 3, 2)), Scalar(example=-1)

    # PyTorch's newer exporter merges the batch with the heads while it transposes the keys.
    stacked = op.Reshape(k, Tensor(), ...)
    unstacked = op.Reshape(op.Transpose(stacked, perm=[0, 2, 1]), Tensor(), ...)
    keys = op.Transpose(k, perm=perm) | unstacked
    product, scaled = scaled_product(q, keys)
    # A float16 model may add the mask, or take the softmax, in float.
    scores = scaled | op.Cast(scaled, to=1)

    keep = Tensor(example=np.tri(3, 5, 2, dtype=bool))
    kept, hidden = Scalar(example=0.0), Scalar(example=-10000.0)
    chosen = op.Where(keep, kept, hidden)
    any_mask, bias = Tensor(), Tensor()
    mask = chosen | any_mask
    masked = scores + mask | (scores + bias) + mask | scores

    softmax = unshared(op.Softmax(masked | op.Cast(masked, to=1), axis=axis))
    without_nans = op.Where(op.IsNaN(softmax), 0, softmax)
    guarded = softmax | without_nans
    weights = guarded | op.Cast(guarded, to=Scalar())
    pattern = see_through(weights @ v)

    @require("all steps are in float or float16, since the scale is only a float")
    def has_usual_types(self) -> bool:
        return all(part.dtype in ("float32", "float16") for part in (self.q, self.softmax, self.v))

    @require("q, k and v have the axes batch, heads, tokens and width, or all lack the heads")
    def has_usual_axes(self) -> bool:
        return {part.rank for part in (self.q, self.keys, self.v, self.pattern)} in ({4}, {3})

    @require("the softmax runs over the keys")
    def normalises_keys(self) -> bool:
        return self.axis in (-1, self.softmax.rank - 1)

    @require("the Reshapes around the Transpose only merge and restore the batch and heads", when=unstacked)
    def transposes_keys(self) -> bool:
        k, keys = self.k.shape, self.keys.shape
        return self.stacked.shape[1:] == k[-2:] and keys == (*k[:-2], k[-1], k[-2])

    @require("the scale is one positive number")
    def has_one_scale(self) -> bool:
        return is_positive_float(self.scale())

    @require("neither the keys, the values nor the mask enlarges the queries' batch, heads or tokens")
    def keeps_queries(self) -> bool:
        """A batch or tokens that may be enlarged only at run time are expanded."""
        result, q = self.pattern.shape[-4:-1], self.q.shape[-4:-1]
        has_same_heads = self.has_one_head() or result[-2:-1] == q[-2:-1]
        return len(result) == len(q) and all(map(may_be_equal, result, q)) and has_same_heads

    @require("the keys and the values have the same heads and tokens")
    def keys_suit_values(self) -> bool:
        keys, v = self.keys.shape, self.v.shape
        return may_be_equal(keys[-1], v[-2]) and (self.has_one_head() or keys[-3:-2] == v[-3:-2])

    @require("only an empty input can leave it without queries or keys, which Attention refuses")
    def has_work(self) -> bool:
        return is_filled(self.q, self.keys, self.v, self.pattern)

    @require("each head has a fixed width, since Attention refuses a width of 0")
    def has_fixed_width(self) -> bool:
        scored, averaged = (*self.q.shape[-1:], *self.keys.shape[-2:-1]), self.v.shape[-1:]
        return all(any(isinstance(width, int) for width in widths) for widths in (scored, averaged))

    def has_one_head(self) -> bool:
        return self.pattern.rank == 3

    def scale(self) -> float:
        factors = self.number("q_factor") * self.number("k_factor") * self.number("factor")
        divisors = self.number("q_divisor") * self.number("divisor")
        return factors / divisors if divisors else np.inf

    def untransposed_keys(self) -> Expr:
        if self.spelled(Attention.unstacked):
            return self.k
        *leading, width, tokens = self.perm
        perm = [*leading, tokens, width]
        return self.k if perm == sorted(perm) else op.Transpose(self.k, perm=perm)

    def masks(self) -> list[Operand]:
        return [getattr(self, name) for name in ("mask", "bias") if self.has(name)]

    def batch_for(self, part: Operand) -> Expr | None:
        """The result's batch, unless the part is sure to have it."""
        axis = -self.pattern.rank
        if has_size(part, axis, self.pattern.shape[0]):
            return None
        return broadcast_size(axis, self.pattern, self.q, self.keys, self.v, *self.masks())

    def rows(self) -> Expr:
        return broadcast_size(-2, self.pattern, self.q, *self.masks())

    def has_all_keys(self) -> bool:
        """The product with v fixes the number of scores in a row, so only the mask could make up for fewer keys."""
        return has_size(self.keys, -1, self.softmax.shape[-1]) or has_size(self.keys, -1, self.v.shape[-2])

    def safe_mask(self) -> Expr:
        """The mask, such that a row which hides every key gives what it gave."""
        dtype, has_bias = self.mask.dtype, self.spelled(Attention.bias)
        lowest = np.finfo(dtype).min
        if has_bias and dtype == "float16":  # Two masks that hide a score would overflow.
            both = converted(self.bias, dtype, FLOAT) + converted(self.mask, dtype, FLOAT)
            return converted(self.shifted(both, FLOAT), FLOAT, dtype)
        mask = self.bias + self.mask if has_bias else self.mask
        is_two_numbers = self.spelled(Attention.chosen) and not has_bias and self.kept == 0
        if is_two_numbers and self.hidden == -np.inf:
            return mask
        if dtype == "float16":
            return self.shifted(mask, dtype)
        if is_two_numbers and self.hidden != lowest:
            return mask
        if is_two_numbers and self.keep.rank >= 2:
            return self.chosen.replace(Y=just_above_lowest(dtype))
        if self.mask.is_constant and not has_bias and lowest not in self.mask.array:
            return mask
        return op.Where(op.Equal(mask, lowest), just_above_lowest(dtype), mask)

    def shifted(self, mask: Expr, dtype: np.dtype[Any]) -> Expr:
        """In float16 a large number swallows the scores, and a softmax is the same when its whole row is shifted."""
        return mask - op.Max(self.largest_in_rows(mask), np.finfo(dtype).min)

    def may_give_nans(self) -> bool:
        """Whether the model may take the softmax of a row that is all -inf, and keep the result."""
        masks = self.masks()
        if self.has("without_nans"):
            return False
        if all(part.is_constant for part in masks):
            with np.errstate(all="ignore"):
                return bool(np.isneginf(np.atleast_1d(sum(part.array for part in masks))).all(-1).any())
        varying = [part for part in masks if part.depends_on_data]
        return len(varying) == 2 or not all(part.is_finite for part in masks)

    def faithful_mask(self) -> Expr:
        mask = self.safe_mask()
        if not self.may_give_nans():
            return mask
        largest = self.largest_in_rows(mask)
        return mask + (largest - largest)

    def largest_in_rows(self, mask: Expr) -> Expr:
        return op.ReduceMax(mask, axes=[-1] if any(part.rank for part in self.masks()) else None)

    def full_mask(self) -> Expr:
        """The mask with a row for each query and a column for each key."""
        widest = max(self.masks(), key=lambda part: part.rank)  # Their sum is at least as large as either.
        has_rows = has_size(widest, -2, self.pattern.shape[-2])
        has_columns = has_size(widest, -1, self.keys.shape[-1]) or has_size(widest, -1, self.v.shape[-2])
        mask = self.faithful_mask()
        if widest.rank == 3 and self.has_one_head():  # Attention would take its first axis for the heads.
            mask = op.Unsqueeze(mask, axes=[1])
        if has_rows and has_columns:
            return mask
        rows = [1] if has_rows else self.rows()
        columns = [1] if has_columns else self.v.measure(-2)
        return op.Expand(mask, op.Concat(rows, columns, axis=0))

    def replacement(self) -> Expr:
        has_mask = self.spelled(Attention.mask)
        dtype = np.promote_types(self.mask.dtype if has_mask else self.q.dtype, self.v.dtype)
        rows = None if has_size(self.q, -2, self.pattern.shape[-2]) else self.rows()
        columns = None if self.has_all_keys() else self.v.measure(-2)
        rank, heads = self.pattern.rank, 1 if self.has_one_head() else None
        q = spread(self.q, rank, self.batch_for(self.q), rows)
        k = spread(self.untransposed_keys(), rank, self.batch_for(self.keys), columns)
        v = converted(spread(self.v, rank, self.batch_for(self.v), None), self.v.dtype, dtype)
        fused = op.Attention(
            converted(q, self.q.dtype, dtype),
            converted(k, self.q.dtype, dtype),
            v,
            converted(self.full_mask(), self.mask.dtype, dtype) if has_mask else None,
            q_num_heads=heads,
            kv_num_heads=heads,
            scale=self.scale(),
            softmax_precision=None if self.softmax.dtype == dtype else TensorProto.FLOAT,
        )
        guarded = instead_of_nans(fused, unattended(v, rank - 2)) if self.has("without_nans") else fused
        return converted(guarded, dtype, self.v.dtype)


class _AroundAttention(_Attention):
    """The inputs and attributes that a rule about the steps around the node passes on."""

    mask = Tensor(example=(2, 1, 3, 5), default=None)
    scale, precision = Scalar(default=None), Scalar(example=1, default=None)
    settings: ClassVar = {"scale": scale, "softmax_precision": precision}


def keeps_heads(target: Operand) -> bool:
    """Whether an Expand to it enlarges only the batch or the tokens, as one that `spread` writes does."""
    return len(target.as_shape) == 4 and target.as_shape[1::2] == (1, 1)


def repeated(x: Expr) -> tuple[Any, Any, Any]:
    """The three steps that repeat each head of x."""
    widened = op.Unsqueeze(x, axes=integers(2)) | op.Reshape(x, Tensor(), ...)
    copies = op.Expand(widened, integers(2, 2, 2, 5, 4))
    return widened, copies, op.Reshape(copies, integers(2, 4, 5, 4), ...)


class AttentionGroupedHeads(_AroundAttention):
    """Attention lets several query heads share one head of keys and values, so the model need not copy them."""

    name = "attention_grouped_heads"
    title = "Share key and value heads inside Attention"
    yields_to = (name,)  # A guard against NaN belongs to the match, or it would keep the copies.

    q, k, v = Tensor(example=(2, 4, 3, 4)), Tensor(example=(2, 2, 5, 4)), Tensor(example=(2, 2, 5, 4))
    k_widened, k_copies, k_repeated = repeated(k)
    v_widened, v_copies, v_repeated = repeated(v)
    k_spread, v_spread = Tensor(), Tensor()
    all_k, all_v = k_repeated | op.Expand(k_repeated, k_spread), v_repeated | op.Expand(v_repeated, v_spread)
    keys, values = all_k | op.Cast(all_k, to=1), all_v | op.Cast(all_v, to=1)
    # Its further outputs would have fewer heads afterwards.
    (attended,) = op.Attention(q, keys, values, _AroundAttention.mask, **_AroundAttention.settings).outputs(1)
    guarded = instead_of_nans(attended, unattended(values))
    pattern = attended | guarded

    @require("each head is repeated in place, as often for the keys as for the values")
    def repeats_heads(self) -> bool:
        k = (self.k, self.k_widened, self.k_copies, self.k_repeated)
        v = (self.v, self.v_widened, self.v_copies, self.v_repeated)
        return repeats_each_head(*k) and repeats_each_head(*v) and self.k.shape[1] == self.v.shape[1]

    @require("an Expand after that leaves the heads as they are")
    def spreads_no_heads(self) -> bool:
        return all(keeps_heads(getattr(self, name)) for name in ("k_spread", "v_spread") if self.has(name))

    def replacement(self) -> Expr:
        k: Expr = op.Expand(self.k, self.k_spread) if self.has("k_spread") else self.k
        v: Expr = op.Expand(self.v, self.v_spread) if self.has("v_spread") else self.v
        k, v = converted(k, self.k.dtype, self.keys.dtype), converted(v, self.v.dtype, self.values.dtype)
        attended = self.attended.replace(K=k, V=v)
        if not self.has("guarded"):
            return attended
        if has_size(self.v, -3, 1):
            return instead_of_nans(attended, unattended(v))
        (heads,), (shared,) = self.q.shape[1:2].sizes, self.v.shape[1:2].sizes
        return instead_of_nans(attended, op.Gather(unattended(v), np.arange(heads) * shared // heads, axis=1))


def repeats_each_head(x: Operand, widened: Operand, copies: Operand, result: Operand) -> bool:
    if x.rank != 4 or copies.rank != 5:
        return False
    batch, heads, tokens, width = x.shape
    times = copies.shape[2]
    return (
        widened.shape == (batch, heads, 1, tokens, width)
        and copies.shape == (batch, heads, times, tokens, width)
        and result.shape == (batch, heads * times, tokens, width)
    )


def in_heads(x: Expr, target: Expr, *example: int) -> tuple[Any, Any]:
    """x split into heads, and that after it is perhaps rotated, expanded to `target` and converted."""
    split = op.Transpose(op.Reshape(x, integers(*example), ...), perm=HEADS_FIRST)
    rotated = split | op.RotaryEmbedding(split, ...)
    expanded = rotated | op.Expand(rotated, target)
    return split, expanded | op.Cast(expanded, to=1)


def before_split(part: Operand, x: Operand) -> Expr:
    """What `part`, which matched `in_heads(x)`, would be if x were never split."""
    if part.op == "Transpose":
        return x
    source = part.inputs[0]
    assert source
    if part.op == "RotaryEmbedding":
        return part.replace(X=before_split(source, x), num_heads=part.shape[1])
    if part.op == "Expand":
        return op.Expand(before_split(source, x), op.Gather(part.inputs[1], np.array([0, 2, 3])))
    return part.replace(input=before_split(source, x))


def with_guard(attended: Expr, v: Expr, sources: Expr) -> Expr:
    """`sources` lists the head of v that each head reads, where they share those."""
    blank = unattended(v)
    return instead_of_nans(attended, blank | op.Gather(blank, sources, axis=1))


class AttentionMergedHeads(_AroundAttention):
    """Attention can itself split its inputs into heads, append to a key-value cache, and merge its result.

    Its cache has a value for each key, so a runtime refuses past keys and past values of different lengths.
    """

    name = "attention_merged_heads"
    title = "Split and merge heads inside Attention"

    q, k, v = Tensor(example=(2, 3, 8)), Tensor(example=(2, 5, 8)), Tensor(example=(2, 5, 8))
    q_spread, k_spread, v_spread, cache_spread = Tensor(), Tensor(), Tensor(), Tensor()
    q_split, q_heads = in_heads(q, q_spread, 2, 3, 2, 4)
    k_split, k_heads = in_heads(k, k_spread, 2, 5, 2, 4)
    v_split, v_heads = in_heads(v, v_spread, 2, 5, 2, 4)
    past_k, past_v, k_axis, v_axis = Tensor(), Tensor(), Scalar(), Scalar()
    present_k, present_v = op.Concat(past_k, k_heads, axis=k_axis), op.Concat(past_v, v_heads, axis=v_axis)
    plain = op.Attention(q_heads, k_heads, v_heads, _AroundAttention.mask, **_AroundAttention.settings)
    all_k = present_k | op.Expand(present_k, cache_spread)
    cached = op.Attention(q_heads, all_k, present_v, _AroundAttention.mask, **_AroundAttention.settings)
    sources = Ints(example=(0, 1))
    guarded = with_guard(plain, v_heads, sources) | with_guard(cached, present_v, sources)
    attended = plain | cached | guarded
    # PyTorch reshapes the result to the shape that it has.
    restated = attended | op.Reshape(attended, Tensor(), ...)
    tokens_first = op.Transpose(restated | op.Cast(restated, to=Scalar()), perm=HEADS_FIRST)
    pattern = see_through(op.Reshape(tokens_first, integers(2, 3, 8), ...))

    @require("the first Reshapes split only the last axis, into a known number of heads")
    def splits_heads(self) -> bool:
        for whole, split in ((self.q, self.q_split), (self.k, self.k_split), (self.v, self.v_split)):
            batch, heads, tokens, width = split.shape
            if whole.shape != (batch, tokens, heads * width):
                return False
        return True

    @require("an Expand between those and Attention leaves the heads as they are")
    def spreads_no_heads(self) -> bool:
        targets = [getattr(self, name) for name in ("q_spread", "k_spread", "v_spread") if self.has(name)]
        return all(map(keeps_heads, targets))

    @require("the cached keys are expanded only to the number of values", when=cache_spread)
    def spreads_only_keys(self) -> bool:
        return keeps_heads(self.cache_spread) and self.cache_spread.as_shape[:1] == (1,)

    @require("only an empty input can leave it without new keys, which Attention refuses", when=cached)
    def has_new_keys(self) -> bool:
        return is_filled(self.k, self.v)

    @require("the last Reshape merges the heads")
    def merges_heads(self) -> bool:
        batch, heads, tokens, width = self.attended.shape
        merged = self.pattern.shape
        return (
            self.restated.shape == self.attended.shape
            and merged[-1:] == (heads * width,)
            and (len(merged) == 2 or merged[:-1] == (batch, tokens))
        )

    @require("the guard against NaN names values for each head", when=sources)
    def guards_each_head(self) -> bool:
        return bool(self.q_split.shape[1] == len(self.sources))

    @require("the cache grows along the tokens", when=cached)
    def appends_tokens(self) -> bool:
        return self.k_axis in (2, -2) and self.v_axis in (2, -2)

    @require("the cache has as many keys as values", when=cached)
    def has_even_cache(self) -> bool:
        return bool(self.k_heads.shape[:3:2] == self.v_heads.shape[:3:2])

    def replacement(self) -> Mapping[Operand, Expr]:
        has_cache = self.spelled(AttentionMergedHeads.cached)
        v = before_split(self.v_heads, self.v)
        fused = op.Attention(
            before_split(self.q_heads, self.q),
            before_split(self.k_heads, self.k),
            v,
            self.mask,
            *((self.past_k, self.past_v) if has_cache else ()),
            q_num_heads=self.q_split.shape[1],
            kv_num_heads=self.k_split.shape[1],
            scale=self.scale,
            softmax_precision=self.precision,
        )
        if not has_cache:
            return {self.pattern: self.finished(fused, unattended(v, 1))}
        y, present_k, present_v = fused.outputs(3)
        result = self.finished(y, op.Reshape(unattended(present_v), [0, 1, -1]))
        return {self.pattern: result, self.present_k: present_k, self.present_v: present_v}

    def for_each_head(self, blank: Expr) -> Expr:
        """From a column for each one of the values to a column for each one of the result."""
        if not self.has("sources") and has_size(self.v_split, -3, self.q_split.shape[1]):
            return blank
        (heads,), (shared, width) = self.q_split.shape[1:2].sizes, self.v_split.shape[1::2].sizes
        sources = list(self.sources) if self.has("sources") else [0] * heads
        return op.Gather(blank, np.arange(shared * width).reshape(shared, width)[sources].ravel(), axis=2)

    def finished(self, y: Expr, blank: Expr) -> Expr:
        """GPT-2 merges the batch with the tokens as well."""
        if self.has("guarded"):
            y = instead_of_nans(y, self.for_each_head(blank))
        y = converted(y, self.attended.dtype, self.pattern.dtype)
        shape = self.pattern.shape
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
