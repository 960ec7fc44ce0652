"""The result of a node as a constant, where that can be worked out before the model runs."""

import math
from collections.abc import Sequence

import numpy as np

from explorer.errors import ExplorerError, brief
from explorer.graph.constants import constant_of, is_plain
from explorer.graph.graph import Node
from explorer.graph.proto.types import Array, numpy_dtype
from explorer.graph.sizes import evaluation, size_rules
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.facts import Arguments, Fact, is_plain_node, plain
from explorer.graph.sizes.symbols import Symbols, Undefined
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import SMALL

# An Identity is removed rather than folded, since folding it would copy a weight.
OPERATORS = evaluation.OPERATORS - {"Identity"}
_MEASURES = ("Shape", "Size")


def is_on_constants(node: Node) -> bool:
    """Whether this is an operator that can be worked out, and all that it reads is constant."""
    if node.op not in OPERATORS or node.op in _MEASURES:
        return False
    for value in node.inputs:
        if value and not constant_of(value):
            return False
    return is_plain_node(node)


def has_known_sizes(node: Node) -> bool:
    """Whether its result comes from shapes, and is the same numbers in every run."""
    if node.op not in OPERATORS:
        return False
    content = fact_of(node.outputs[0]).content
    return content is not None and content.dtype != object and not is_on_constants(node)


def folded(node: Node) -> Constant:
    """For a node that `is_on_constants`. A small result is worked out at once, and a large one when it is read.

    Raises ExplorerError if it cannot be.
    """
    try:
        return _from_constants(node, [constant_of(value) for value in node.inputs])
    except evaluation.FAILURES as error:
        raise ExplorerError(brief(error)) from None


def _from_constants(node: Node, constants: Sequence[Constant | None]) -> Constant:
    given = _arguments(node, constants, largest_read=SMALL)
    shape = tuple(plain(size_rules.result_shapes(given)[0]))
    dtype = evaluation.result_dtype(given)
    inputs = [known for known in constants if known]
    if not all(is_plain(numpy_dtype(each)) for each in (dtype, *(known.dtype for known in inputs))):
        raise Undefined("strings and types of less than 16 bits have rules of their own")
    if min(shape, default=0) < 0:
        raise Undefined("a size is negative")

    def compute() -> Array:
        result = evaluation.evaluate(_arguments(node, constants, largest_read=math.inf), shape)
        return result.astype(numpy_dtype(dtype), order="C")

    if max(math.prod(shape), *(known.size for known in inputs)) <= SMALL:
        return Constant.of(compute())
    _check_unread(given, inputs, shape, dtype)
    return Constant(dtype, shape, compute)


def _arguments(node: Node, constants: Sequence[Constant | None], largest_read: float) -> Arguments:
    facts = [
        Fact(known.shape, known.array if known.size <= largest_read else None, known.dtype) if known else None
        for known in constants
    ]
    return Arguments(node, facts, Symbols())


def _check_unread(given: Arguments, inputs: list[Constant], shape: tuple[int, ...], dtype: int) -> None:
    """A large result is worked out on export, so it must be sure to succeed whatever the weights hold."""
    op, source = given.node.op, numpy_dtype(inputs[0].dtype)
    if op in evaluation.CASTS:
        is_safe = numpy_dtype(dtype) in (np.float32, np.float64) or np.can_cast(source, numpy_dtype(dtype))
    elif op in evaluation.MOVES:
        is_safe = True
    else:
        is_safe = source in (np.float32, np.float64) and op not in ("Max", "Min", "Mod")
    if not is_safe:
        raise Undefined(f"{op} of this type would have to be checked on more than {SMALL:,} elements")
    if op == "Gather":
        length, indices = inputs[0].shape[given.axis(len(inputs[0].shape), 0)], given.content(1)
        if ((indices < -length) | (indices >= length)).any():
            raise Undefined("an index is out of range")
    elif op in ("Reshape", "Squeeze") and math.prod(shape) != inputs[0].size:
        raise Undefined("the sizes do not fit the data")
    elif op == "Expand":
        np.broadcast_shapes(inputs[0].shape, tuple(given.integers("shape", 1)))
    elif op == "Where" or op not in evaluation.MOVES | evaluation.CASTS:
        np.broadcast_shapes(*(known.shape for known in inputs))
