"""Cleanup of Reshapes and of the Shape chains that feed them. Only sizes that hold in every run are relied on."""

from collections.abc import Mapping

import numpy as np

from explorer import AnyNode, Expr, Ints, Operand, Scalar, Tensor, evaluated, op, require, surely
from explorer.rules.cleanup import _Cleanup, _NoOp


def has_rank(x: Operand) -> bool:
    return surely(lambda: x.rank >= 0)


def have_one_shape(a: Operand, b: Operand) -> bool:
    return surely(lambda: a.shape == b.shape)


def constant_target(x: Operand, result: Operand, old_target: Operand | None) -> list[int] | None:
    """A target that reshapes x like `result` in every run: a 0 copies a size of x, and a -1 takes what is left.

    `old_target` is that of the Reshape which makes the result, unless it has `allowzero` and so copies no size.
    """
    if not has_rank(result):
        return None

    def entry(axis: int, size: object) -> int:
        if isinstance(size, int) and size > 0:
            return size
        return 0 if surely(lambda: x.shape[axis : axis + 1] == (size,)) else -1

    target = [entry(axis, size) for axis, size in enumerate(result.shape)]
    if target.count(-1) > 1:
        return None
    if -1 in target and 0 in target:
        # A copied size may be 0 at run time, and then nothing tells what is left. That risk must not be new.
        return target if old_target and surely(lambda: old_target.as_shape[target.index(-1)] == -1) else None
    return target


class NoOpReshape(_NoOp):
    """A Reshape or an Expand to the shape that a value already has does nothing. Nor does a Concat of one input."""

    title = "Remove a Reshape or Expand to the same shape"

    x = Tensor()
    target = Tensor(example=np.array([2, -1, 4]))
    axis = Ints()
    pattern = (op.Reshape | op.Expand)(x, target, ...) | op.Flatten(x, ...) | op.Concat(x, axis=axis)

    @require("the result is certain to have the shape of x", defining=True)
    def keeps_shape(self) -> bool:
        return have_one_shape(self.pattern, self.x)


class ReshapeChain(_Cleanup):
    """Reshape, Flatten, Squeeze and Unsqueeze keep the order of the elements, so two in a row are one Reshape."""

    title = "Merge two changes of shape"
    opset = 5

    x = Tensor()
    first_sizes = Tensor(default=None, example=np.array([6, 4]))
    second_sizes = Tensor(default=None, example=np.array([2, 12]))
    first = (op.Reshape | op.Unsqueeze | op.Squeeze)(x, first_sizes, ...) | op.Flatten(x, ...)
    allowzero = Scalar(example=0)
    reshape = op.Reshape(first, second_sizes, allowzero=allowzero)
    pattern = reshape | (op.Unsqueeze | op.Squeeze)(first, second_sizes) | op.Flatten(first, ...)
    yields_to = ("unsqueeze_chain", "groupnorm")

    def new_target(self) -> list[int] | None:
        old_target = self.second_sizes if self.spelled(ReshapeChain.reshape) and not self.allowzero else None
        return constant_target(self.x, self.pattern, old_target)

    @require("a constant target can say the final shape in every run", defining=True)
    def has_target(self) -> bool:
        return have_one_shape(self.pattern, self.x) or self.new_target() is not None

    def replacement(self) -> Expr:
        if have_one_shape(self.pattern, self.x):
            return self.x
        return op.Reshape(self.x, np.array(self.new_target(), np.int64))


class UnsqueezeChain(_Cleanup):
    """One Unsqueeze can insert the axes of two."""

    title = "Merge two Unsqueezes"

    first, second = Ints(example=[0]), Ints(example=[2])
    pattern = op.Unsqueeze(op.Unsqueeze(_Cleanup.x, first), second)

    @require(
        "the rank of x is certain, or no axis counts from the back, since the merged axes count from the front",
        defining=True,
    )
    def can_count_axes(self) -> bool:
        return min([*self.first, *self.second, 0]) == 0 or has_rank(self.x)

    def replacement(self) -> Expr:
        rank, inserted = self.x.rank if has_rank(self.x) else 0, list[int]()
        for axes in (self.first, self.second):
            rank += len(axes)
            for new in sorted(axis + rank if axis < 0 else axis for axis in axes):
                inserted = [*(old + 1 if old >= new else old for old in inserted), new]
        return op.Unsqueeze(self.x, np.array(sorted(inserted), np.int64))


class ReshapeTarget(_Cleanup):
    """A Reshape needs no Shape chain to keep a size of its input, which a 0 says, or to take the rest, which is -1."""

    title = "Give a Reshape a constant target"

    yields_to = ("groupnorm",)

    x = Tensor()
    target = Tensor(example=op.Concat(op.Shape(x, end=2), [2, 2], axis=0))
    allowzero = Scalar(example=0)
    pattern = op.Reshape(x, target, allowzero=allowzero)

    def new_target(self) -> list[int] | None:
        return constant_target(self.x, self.pattern, None if self.allowzero else self.target)

    @require("the target is computed, and a constant can say it in every run", defining=True)
    def has_target(self) -> bool:
        return not self.target.is_constant and self.new_target() is not None

    def replacement(self) -> Expr:
        return op.Reshape(self.x, np.array(self.new_target(), np.int64))


class KnownSizes(_Cleanup):
    """Where a Shape chain gives the same numbers in every run, they can be stored."""

    title = "Store sizes that are known"

    pattern = AnyNode.with_known_sizes(example=op.Shape(_Cleanup.x))

    def replacement(self) -> Expr:
        return evaluated(self.pattern)


class DuplicateSizes(_Cleanup):
    """Exporters measure the same size again in every layer. The first measurement can serve for all."""

    title = "Reuse sizes that are measured twice"

    x = Tensor(example=("batch", "length"))
    pattern = AnyNode.with_repeated_sizes(example=op.Shape(x) + op.Shape(op.Relu(x)))

    def replacement(self) -> Mapping[Operand, Expr]:
        return self.pattern.twins
