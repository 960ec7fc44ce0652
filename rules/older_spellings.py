"""Ways out for newer spellings of old operators, and for what the older ones can say in a few nodes."""

import numpy as np

from explorer import Expr, Footing, Ints, Operand, Rule, Scalar, Tensor, op, require, surely


def integers(numbers: object) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
    return np.array(numbers, np.int64)


def spread(given: Operand, places: list[int], others: Expr | np.ndarray, length: int) -> Expr:
    """A list of this length, with the entries of `given` at their places and those of `others` elsewhere."""
    picks = [places.index(i) if i in places else len(places) + i for i in range(length)]
    return op.Gather(op.Concat(given, others, axis=0), integers(picks))


class _OlderForm(Rule):
    family = "lowering"
    way_out = True

    x = Tensor()


class ShapeSlice(_OlderForm):
    """Before opset 15, Shape gives all sizes. A Slice takes some of them."""

    title = "Slice a whole Shape"
    opset = 15

    start, end = Scalar(example=0), Scalar(default=None, example=2)
    pattern = op.Shape(_OlderForm.x, start=start, end=end)

    @require("the Shape has a start or an end", defining=True)
    def is_partial(self) -> bool:
        return bool(self.start != 0) or self.end is not None

    def replacement(self) -> Expr:
        end = np.iinfo(np.int64).max if self.end is None else self.end
        return op.Slice(op.Shape(self.x), integers([self.start]), integers([end]))


class ReshapeWithoutAllowzero(_OlderForm):
    """Before opset 14, a 0 in a Reshape's target copies that size of x. That is the same if no size is 0.

    Where one may be, x is first given a 0 of its own in each such place.
    """

    title = "Reshape without allowzero"
    opset = 14
    trusts = Footing.PROVED

    x = Tensor(example=("batch", "length"))
    target = Tensor(example=op.Concat(op.Shape(x), [1], axis=0))
    pattern = op.Reshape(x, target, allowzero=1)

    def copies_nothing_else(self) -> bool:
        def is_harmless(axis: int, size: int) -> bool:
            is_no_zero = size != 0 if isinstance(size, int) else surely(lambda: size > 0)
            return is_no_zero or surely(lambda: self.x.shape[axis : axis + 1] == (size,))

        return surely(lambda: all(is_harmless(*entry) for entry in enumerate(self.target.as_shape)))

    def replacement(self) -> Expr:
        if self.copies_nothing_else():
            return op.Reshape(self.x, self.target)
        if self.target.is_constant:
            return op.Constant(value=np.zeros(np.abs(self.target.array), self.x.dtype))
        ones_and_zeros = op.Cast(op.Cast(self.target, to=9), to=7)
        return op.Reshape(op.Expand(op.Reshape(self.x, integers([-1])), ones_and_zeros), self.target)


class SplitSizes(_OlderForm):
    """Before opset 18, a Split into parts that may be unequal has to be given their sizes."""

    title = "Give a Split its sizes"
    opset = 18
    trusts = Footing.PROVED

    axis, parts = Scalar(example=2), Scalar(example=2)
    pattern = op.Split(_OlderForm.x, axis=axis, num_outputs=parts)

    def replacement(self) -> Expr:
        parts, axis = int(self.parts), int(self.axis)
        if surely(lambda: isinstance(self.x.shape[axis], int)):
            length = self.x.shape[axis]
            usual = -(-length // parts)
            sizes = integers([*[usual] * (parts - 1), length - usual * (parts - 1)])
            return self.pattern.replace(split=sizes, num_outputs=None)
        whole = op.Gather(op.Shape(self.x), integers([axis]))
        each = (whole + (parts - 1)) / parts
        last = whole - each * (parts - 1)
        return self.pattern.replace(split=op.Concat(*[each] * (parts - 1), last, axis=0), num_outputs=None)


class SoftmaxAxis(_OlderForm):
    """Before opset 13, a Softmax spans all axes from its axis on. For the last axis that is the same.

    LogSoftmax and Hardmax are alike.
    """

    title = "Move a Softmax's axis to the end"
    opset = 13

    axis = Scalar(example=1)
    pattern = (op.Softmax | op.LogSoftmax | op.Hardmax)(_OlderForm.x, axis=axis)

    @require("the axis is not given as the last", defining=True)
    def is_elsewhere(self) -> bool:
        return bool(self.axis != -1)

    def replacement(self) -> Expr:
        order, at_the_end = list(range(self.x.rank)), getattr(op, self.pattern.op)
        order[self.axis], order[-1] = order[-1], order[self.axis]
        if order == sorted(order):
            return self.pattern.replace(axis=-1)
        return op.Transpose(at_the_end(op.Transpose(self.x, perm=order), axis=-1), perm=order)


class KnownAxes(_OlderForm):
    """Older opsets keep axes in an attribute, so axes that the model computes have to be stored."""

    title = "Store axes that are known"
    opset = 13
    trusts = Footing.PROVED

    axes = Tensor(example=op.Shape(Tensor(example=(1,))))
    pattern = (
        op.ReduceSum | op.ReduceMean | op.ReduceMax | op.ReduceMin | op.ReduceProd | op.ReduceL1 | op.ReduceL2
        | op.ReduceLogSum | op.ReduceLogSumExp | op.ReduceSumSquare | op.Squeeze | op.Unsqueeze
    )(_OlderForm.x, axes, ...)  # fmt: skip

    @require("the axes are computed, and are the same in every run", defining=True)
    def are_known(self) -> bool:
        return not self.axes.is_constant and surely(
            lambda: self.axes.rank == 1 and len(self.axes.as_shape.sizes) >= 0
        )

    def replacement(self) -> Expr:
        return self.pattern.replace(axes=integers(self.axes.as_shape.sizes))


class ReduceNothing(_OlderForm):
    """With noop_with_empty_axes and no axes, a sum, mean, product or extreme is x itself."""

    title = "Remove a reduction of no axes"
    opset = 13

    axes = Ints(default=(), example=integers([]))
    keepdims = Scalar(example=1)
    pattern = (op.ReduceSum | op.ReduceMean | op.ReduceMax | op.ReduceMin | op.ReduceProd)(
        _OlderForm.x, axes, keepdims=keepdims, noop_with_empty_axes=1
    )

    @require("it has no axes", defining=True)
    def has_no_axes(self) -> bool:
        return not self.axes

    def replacement(self) -> Expr:
        return self.x


class PadAllAxes(_OlderForm):
    """Before opset 18, a Pad has two amounts for every axis. Those of the other axes are 0."""

    title = "Give a Pad all its axes"
    opset = 18

    pads = Tensor(example=integers([1, 2]))
    value = Tensor(default=None, example=np.array(0.5, np.float32))
    axes = Ints(example=[1])
    pattern = op.Pad(_OlderForm.x, pads, value, axes, ...)

    def replacement(self) -> Expr:
        rank = self.x.rank
        places = [end + axis % rank for end in (0, rank) for axis in self.axes]
        pads = spread(self.pads, places, integers([0] * 2 * rank), 2 * rank)
        return self.pattern.replace(pads=pads, axes=None)


class ResizeAllAxes(_OlderForm):
    """Before opset 18, a Resize has a scale or a size for every axis. The other axes keep theirs."""

    title = "Give a Resize all its axes"
    opset = 18

    x = Tensor(example=(1, 2, 3, 4))
    scales = Tensor(example=np.array([2, 1.5], np.float32))
    sizes = Tensor(example=integers([6, 5]))
    axes = Ints(example=[2, 3])
    by_sizes = op.Resize(x, None, None, sizes, ..., axes=axes, keep_aspect_ratio_policy="stretch")
    pattern = op.Resize(x, None, scales, None, ..., axes=axes) | by_sizes

    def replacement(self) -> Expr:
        rank = self.x.rank
        places = [axis % rank for axis in self.axes]
        if self.spelled(ResizeAllAxes.by_sizes):
            return self.pattern.replace(sizes=spread(self.sizes, places, op.Shape(self.x), rank), axes=None)
        return self.pattern.replace(
            scales=spread(self.scales, places, np.ones(rank, np.float32), rank), axes=None
        )


class TriluMask(_OlderForm):
    """Trilu keeps one side of a diagonal: where the column less the row is at least k, or at most k."""

    title = "Write Trilu as a mask"
    opset = 14

    k = Tensor(default=None, example=integers(1))
    upper = Scalar(example=1)
    pattern = op.Trilu(_OlderForm.x, k, upper=upper)

    @require("x holds numbers or booleans, since the mask needs a zero")
    def has_a_zero(self) -> bool:
        return self.x.dtype.kind not in "OSU"

    def replacement(self) -> Expr:
        shape, zero, one = op.Shape(self.x), integers(0), integers(1)
        rows, columns = (op.Range(zero, op.Gather(shape, integers(axis)), one) for axis in (-2, -1))
        diagonal = columns - op.Unsqueeze(rows, integers([1]))
        is_outside = (op.Less if self.upper else op.Greater)(diagonal, zero if self.k is None else self.k)
        if self.x.dtype == bool:
            return op.And(self.x, op.Not(is_outside))
        return op.Where(is_outside, np.zeros((), self.x.dtype), self.x)
