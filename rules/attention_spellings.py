"""Other ways to spell attention. Each rule writes the usual one instead, which the rule `attention` then fuses."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from explorer import Const, Expr, Operand, Scalar, Tensor, op, require, see_through, surely, unshared
from explorer.rules.attention import HEADS_FIRST, _Attention, _Scoring, is_filled, scaled_product
from explorer.rules.rotary import integers

LOWEST = np.finfo(np.float32).min
SWALLOWING = 2.0**26  # A float does not change when one that is this many times smaller is added.
UNDERFLOW = 110  # A score that is this far below another gets a weight of exactly 0.


def reshaped(x: Expr, *example: int) -> Any:
    return op.Reshape(x, integers(*example), ...)


def masked(scores: Expr) -> Any:
    """By a sum or a choice."""
    other, condition = Tensor(example=(2, 1, 3, 5)), Tensor()
    return scores + other | op.Where(condition, other, scores) | op.Where(condition, scores, other)


def applied_to(step: Operand, old: Operand, new: Expr) -> Expr:
    """The operator of `step`, with `new` as its input where that was `old`."""
    formula: Expr = getattr(op, step.op)(*[new if each == old else each for each in step.inputs])
    return formula


class AttentionFoldedHeads(_Attention):
    """A model that multiplies with `bmm` folds the heads into the batch. MatMul needs no such Reshapes.

    BART, DETR, wav2vec2 and CLIP were long written so, and unfold the scores for each mask.
    """

    name = "attention_folded_heads"
    title = "Take attention's heads out of the batch"

    q, k, v = Tensor(example=(2, 2, 3, 4)), Tensor(example=(2, 2, 5, 4)), Tensor(example=(2, 2, 5, 4))
    axis = Scalar(example=-1)
    q_folded, k_folded, v_folded = reshaped(q, 4, 3, 4), reshaped(k, 4, 5, 4), reshaped(v, 4, 5, 4)
    product = q_folded @ op.Transpose(k_folded, perm=[0, 2, 1])
    unfolded = reshaped(product, 2, 2, 3, 5)
    once = masked(unfolded)
    refolded = reshaped(once, 4, 3, 5)
    unfolded_again = reshaped(refolded, 2, 2, 3, 5)
    between = unfolded_again | once
    twice = masked(between)
    scores = refolded | reshaped(twice, 4, 3, 5) | product
    pattern = reshaped(unshared(op.Softmax(scores, axis=axis)) @ v_folded, 2, 2, 3, 4)

    @require("q, k and v have one batch and one number of heads, which their Reshapes merge")
    def folds_heads(self) -> bool:
        pairs = ((self.q, self.q_folded), (self.k, self.k_folded), (self.v, self.v_folded))
        return all(
            whole.rank == 4 and whole.shape[:2] == self.q.shape[:2] and folded.shape[1:] == whole.shape[2:]
            for whole, folded in pairs
        )

    @require("the Reshapes around each mask split that axis as it was, and merge it again", when=unfolded)
    def unfolds_scores(self) -> bool:
        """A mask that enlarged the scores would leave too many to be merged again."""
        split = (*self.q.shape[:2], *self.product.shape[1:])
        return (
            all(part.shape == split for part in self.those_of("unfolded", "unfolded_again"))
            and all(part.rank == 4 for part in self.those_of("once", "twice"))
            and all(part.shape == self.product.shape for part in self.those_of("refolded", "scores"))
        )

    @require("the softmax runs over the keys")
    def normalises_keys(self) -> bool:
        return self.axis in (-1, self.scores.rank - 1)

    @require("the last Reshape gives the heads their own axis back")
    def unfolds_result(self) -> bool:
        return bool(self.pattern.shape == (*self.q.shape[:3], self.v.shape[-1]))

    @require("only an empty input can leave it without queries or keys, when a Reshape may do anything")
    def has_work(self) -> bool:
        return is_filled(self.q, self.k, self.v)

    def those_of(self, *names: str) -> list[Operand]:
        return [getattr(self, name) for name in names if self.has(name)]

    def replacement(self) -> Expr:
        scores: Expr = self.q @ op.Transpose(self.k, perm=[0, 1, 3, 2])
        if self.has("once"):
            scores = applied_to(self.once, self.unfolded, scores)
        if self.has("twice"):
            scores = applied_to(self.twice, self.between, scores)
        return op.Softmax(scores, axis=-1) @ self.v


def linear(x: Expr) -> Any:
    product = x @ Const(example=(8, 8))
    return product | product + Const(example=(8,))


def split_into_heads(x: Expr, perm: list[int]) -> Any:
    return op.Transpose(reshaped(x, 2, 3, 2, 4), perm=perm)


def steps_from_norm(part: Operand) -> Iterator[Operand]:
    """The values between a norm and its projection `part`, backwards."""
    while not part.op.endswith("Normalization"):
        yield part
        part = next(each for each in part.inputs if each and not each.is_constant)


def largest(weights: Operand | None) -> float:
    return float(np.abs(weights.array).max(initial=0)) if weights else 0


def longest_column(weights: Operand) -> float:
    """Of anything but a matrix, the length of all its numbers."""
    matrix = weights.array if weights.rank == 2 else weights.array.reshape(-1, 1)
    return math.sqrt(np.einsum("ij,ij->j", matrix, matrix).max(initial=0))


class AttentionWhere(_Scoring):
    """Where a `masked_fill` puts a very low number in the place of some scores, a mask can be added to them instead.

    The sum keeps a NaN or a huge score that the Where drops. So the queries, keys and values all have to be projections
    of one normalised tensor, as in DistilBERT and GPT-2. Then the weights bound every score, and a token whose key is
    NaN has a value of NaN too, which spoils the result either way.
    """

    name = "attention_where"
    title = "Add attention's mask instead of choosing by it"
    yields_to = ("attention",)  # Or each of its sites would be a near miss that lacks a Where.

    x, gain, shift = Tensor(example=(2, 3, 8)), Const(example=(8,)), Const(example=(8,), default=None)
    epsilon, axis = Scalar(example=1e-5), Scalar(example=-1)
    normed = op.LayerNormalization(x, gain, shift, epsilon=epsilon) | op.RMSNormalization(
        x, gain, epsilon=epsilon
    )
    # GPT-2 projects all three at once, by a Gemm.
    rows = reshaped(normed, 6, 8)
    joint = linear(normed) | reshaped(op.Gemm(rows, Const(), Const(default=None)), 2, 3, 24)
    q_third, k_third, v_third = op.Split(joint, ...).outputs(3)
    q_flat, k_flat, v_flat = linear(normed) | q_third, linear(normed) | k_third, linear(normed) | v_third
    q = split_into_heads(q_flat, HEADS_FIRST) | q_flat
    v = split_into_heads(v_flat, HEADS_FIRST) | v_flat
    keys = (
        split_into_heads(k_flat, [0, 2, 3, 1])
        | op.Transpose(split_into_heads(k_flat, HEADS_FIRST), perm=[0, 1, 3, 2])
        | op.Transpose(k_flat, perm=[0, 2, 1])
    )
    _, scaled = scaled_product(q | Tensor(), keys | op.Transpose(Tensor(), ...))
    # A float16 model may mask in float.
    scores = scaled | op.Cast(scaled, to=1)

    bias, mask = Tensor(), Tensor()
    biased = scores | scores + bias
    choice, size = Tensor(example=np.tri(3, dtype=bool)), integers(2, 2, 3, 3)
    condition = op.Expand(choice, size) | choice
    hidden = Scalar(example=LOWEST)
    hiding = op.Where(condition, hidden, biased)
    chosen = op.Where(condition, biased, hidden) | hiding
    softmax = unshared(op.Softmax(chosen | chosen + mask, axis=axis))
    values = v | Tensor()
    pattern = see_through(softmax @ values)

    @require(
        "q, k and v are projections of one LayerNormalization or RMSNormalization, with a token in each row",
        remedy="Otherwise Attention could show a NaN that the Where hides. Fuse a norm that is spelled out first.",
    )
    def projects_one_norm(self) -> bool:
        if not self.has_projections() or self.x.rank != 3 or not self.q.rank == self.keys.rank == self.v.rank:
            return False
        return all(
            self.keeps_rows(step) for part in (self.q, self.keys, self.v) for step in steps_from_norm(part)
        )

    @require("the scores are computed in float, since in float16 a hidden one could overflow")
    def is_in_float(self) -> bool:
        return bool(self.scaled.dtype == "float32")

    @require("the softmax runs over the keys")
    def normalises_keys(self) -> bool:
        return self.axis in (-1, self.softmax.rank - 1)

    @require("the number that hides a score is far below any score that the weights allow")
    def hides_for_sure(self) -> bool:
        bound = self.largest_score() if self.has_projections() else 0
        is_swallowed = bound * SWALLOWING < -max(float(self.stand_in()), float(LOWEST))
        return is_swallowed and float(self.hidden) < -bound - UNDERFLOW

    def has_projections(self) -> bool:
        return self.has("q") and self.has("keys") and self.has("v")

    def keeps_rows(self, step: Operand) -> bool:
        if self.has("rows") and step == self.rows:
            return step.shape[1:] == self.x.shape[2:]
        return step.op not in ("MatMul", "Add", "Split", "Reshape") or step.shape[:2] == self.x.shape[:2]

    def largest_score(self) -> float:
        """No step on the way is larger either. It is NaN or infinite if a weight is."""
        factors = [abs(self.number(name)) for name in ("q_factor", "k_factor", "factor")]
        divisors = [abs(self.number(name)) for name in ("q_divisor", "divisor")]
        factors += [1 / divisor if divisor else math.inf for divisor in divisors]
        factors += [self.largest_in(self.q), self.largest_in(self.keys), int(self.q.shape[-1])]
        return math.prod(max(factor, 1) for factor in factors)

    def largest_in(self, projection: Operand) -> float:
        """A normalised row of n numbers is at most √n long."""
        shift = largest(self.shift) if self.has("shift") else 0
        row = (largest(self.gain) + shift) * math.sqrt(self.x.shape[-1]) if self.epsilon > 0 else math.inf
        total = 0.0
        for step in steps_from_norm(projection):
            constants = [each for each in step.inputs if each and each.is_constant]
            if step.op in ("MatMul", "Gemm"):
                total += row * longest_column(constants.pop(0))
            if step.op in ("Add", "Gemm"):
                total += sum(map(largest, constants))
        return total

    def stand_in(self) -> Any:
        """What is added to a hidden score. Any low number hides alike, unless it has to compete with another mask."""
        return self.hidden if self.has("bias") or self.has("mask") else min(self.hidden, LOWEST)

    def replacement(self) -> Expr:
        # An Expand to the shape of the scores would keep their product alive.
        is_needless = self.has("size") and surely(lambda: self.size.as_shape.fits_in(self.scores.shape))
        condition = self.choice if is_needless else self.condition
        kept, hidden = self.bias if self.has("bias") else np.float32(0), self.stand_in()
        added = op.Where(condition, hidden, kept) if self.has("hiding") else op.Where(condition, kept, hidden)
        scores = self.scores + added
        weights = self.softmax.replace(input=scores + self.mask if self.has("mask") else scores)
        return op.MatMul(weights, self.values)
