"""The parts of the rule language that only the built-in rules have needed so far.

Your own rule may import them too, but unlike the names in `explorer` they may change or go in any release.

An operand's `shape` is what shape inference believes. Exporters of transformers compute a Reshape's sizes at run
time, as in `[batch, length, -1, 16]`, and inference then loses track. The `certain_` and `traced_` functions follow
that arithmetic from the model's inputs. They take the inputs at their word, so two sizes with one name are equal, and
they take a size that is cast to int32 to fit.
"""

from typing import Any

from explorer.matching.authoring.any_node import AnyNode
from explorer.matching.authoring.language import Expr, Operand, matched_value, shared
from explorer.matching.sites import traced
from explorer.matching.sites.shape import Shape
from explorer.rulebook.rule import WithoutSymbolicInference

__all__ = [
    "AnyNode",
    "WithoutSymbolicInference",
    "certain_numbers",
    "certain_shape",
    "evaluated",
    "measure",
    "own_bytes",
    "shared",
    "traced_shape",
    "traced_values",
    "twins",
]


def certain_shape(x: Operand) -> tuple[Any, ...] | None:
    """The shape in every run, even if a size is 0 or 1. None if not even the rank is certain; it never raises.

    A size is an integer, or an object that equals only the sizes that are sure to be the same.
    """
    return matched_value(x).fact().shape


def certain_numbers(x: Operand) -> tuple[Any, ...] | None:
    """What a short list of integers holds in every run, as sizes like those of `certain_shape`; or None."""
    content = matched_value(x).fact().content
    return None if content is None else tuple(content.ravel().tolist())


def traced_shape(x: Operand) -> Shape:
    """The shape in a run whose tensors are not empty. What is not known raises `Unknown`, as in `x.shape`.

    It knows more than `certain_shape`, because it assumes that a named size in a Reshape's list is not 0, and that
    a table which is sliced to a text's length is long enough.
    """
    return traced.shape(matched_value(x))


def traced_values(x: Operand) -> tuple[Any, ...]:
    """The numbers in a short list or a scalar that is constant, or is computed from known sizes."""
    return traced.values(matched_value(x))


def measure(x: Operand, axis: int) -> Expr:
    """For a replacement, from opset 15: the size of this axis, as a list of one number.

    It is read from an input of the model where one has it. Every layer then writes the same node, and the copies
    can be merged.
    """
    return Expr(traced.measure(matched_value(x), axis))


def evaluated(part: Operand) -> Operand:
    """A part's result as a constant. One of more than 1,024 elements is worked out only when it is needed.

    Raises `ExplorerError` where runtimes could disagree, as on a float16 overflow or an integer division by zero.
    """
    return Operand(matched_value(part).evaluated())


def twins(pattern: Operand) -> dict[Operand, Operand]:
    """For a pattern that is a repeated node: each of its outputs, with the earlier node's."""
    return {Operand(later): Operand(earlier) for later, earlier in matched_value(pattern).twins()}


def own_bytes(x: Operand) -> int:
    """The size of the stored data behind a constant, or 0 if something outside the match needs that too."""
    return matched_value(x).own_bytes()
