"""The result of a node whose inputs are constants."""

import math
from collections.abc import Sequence

import numpy as np

from explorer.graph.evaluation import contents, size_rules
from explorer.graph.evaluation.casts import is_plain
from explorer.graph.evaluation.facts import Arguments, Fact, plain
from explorer.graph.evaluation.symbols import Symbols, Undefined
from explorer.graph.graph import Node
from explorer.graph.proto.types import Array, is_float, numpy_dtype
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.weights import SMALL


def result_of(node: Node, constants: Sequence[Constant | None], *, to_store: bool) -> Constant:
    """A small result is worked out at once, and a large one when it is read. Raises one of `contents.FAILURES`.

    A result `to_store` takes the node's place, so it is refused where a runtime might round in another way.
    """

    def arguments(largest_read: float) -> Arguments:
        facts = [_fact(known, largest_read) if known else None for known in constants]
        return Arguments(node, facts, Symbols(), may_overflow=not to_store)

    def compute() -> Array:
        result = contents.evaluate(arguments(math.inf), shape)
        return result.astype(numpy_dtype(dtype), order="C") if to_store else result

    given = arguments(SMALL)
    shape = tuple(plain(size_rules.result_shapes(given)[0]))
    dtype = contents.result_dtype(given)
    inputs = [known for known in constants if known]
    types = (dtype, *(known.dtype for known in inputs))
    if (to_store or node.op in contents.CASTS) and not all(is_plain(numpy_dtype(each)) for each in types):
        raise Undefined("strings and types of less than 16 bits have rules of their own")
    if min(shape, default=0) < 0:
        raise Undefined("a size is negative")
    if max(math.prod(shape), *(known.size for known in inputs)) <= SMALL:
        result = compute()
        return Constant(dtype, shape, lambda: result)
    _check_unread(given, inputs, shape, dtype)
    return Constant(dtype, shape, compute)


def _fact(known: Constant, largest_read: float) -> Fact:
    return Fact(known.shape, known.array if known.size <= largest_read else None, known.dtype)


def _check_unread(given: Arguments, inputs: list[Constant], shape: tuple[int, ...], dtype: int) -> None:
    """A large result is worked out later, so it must be sure to succeed whatever the weights hold."""
    op, source = given.node.op, numpy_dtype(inputs[0].dtype)
    if op in contents.CASTS:
        is_safe = numpy_dtype(dtype) in (np.float32, np.float64) or np.can_cast(source, numpy_dtype(dtype))
        is_safe |= given.may_overflow and not (is_float(source) and numpy_dtype(dtype).kind in "iu")
    elif op in contents.MOVES:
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
    elif op == "Where" or op not in contents.MOVES | contents.CASTS:
        np.broadcast_shapes(*(known.shape for known in inputs))
