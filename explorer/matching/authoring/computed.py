"""Weights that a replacement works out from other weights, when they are needed and not before."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from explorer.errors import ExplorerError, brief
from explorer.graph.evaluation.casts import cast
from explorer.graph.proto.types import Array, is_float, numpy_dtype, onnx_dtype
from explorer.graph.storage.constant_data import Constant
from explorer.matching.authoring.language import Expr, Operand, piece_of
from explorer.matching.patterns.pieces import Given
from explorer.matching.sites.matched_value import MatchedValue


def computed(
    function: Callable[..., Any],
    *operands: object,
    like: Expr | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Expr:
    """The weight `function(*operands)`, which is worked out only when it is run or exported.

    The function gets a constant operand as a read-only array, and any other argument as it is. The weight has the
    type and shape of `like`, by default the first operand, unless `dtype` or `shape` say otherwise.
    """
    if not callable(function):
        raise ExplorerError("computed() takes a function first, as in computed(np.negative, self.w).")
    arguments = [_constant(operand) if isinstance(operand, Expr) else operand for operand in operands]
    if shape is None or dtype is None:
        usual_dtype, usual_shape = _type_of(like if like is not None else next(iter(operands), None))
        shape = usual_shape if shape is None else shape
        dtype = usual_dtype if dtype is None else dtype
    wanted_dtype, wanted_shape = np.dtype(dtype), tuple(map(int, shape))

    def compute() -> Array:
        arrays = [item.array if isinstance(item, Constant) else item for item in arguments]
        try:
            result = np.asarray(function(*arrays))
        except Exception as error:
            raise _failure(function, f"raised {type(error).__name__}: {brief(error)}") from error
        if result.shape != wanted_shape:
            raise _failure(function, f"has the shape {list(result.shape)}, not {list(wanted_shape)}")
        if result.dtype == wanted_dtype:
            return result
        if not _is_rounding(result.dtype, wanted_dtype):
            raise _failure(function, f"has the type {result.dtype}, not {wanted_dtype}")
        return cast(result, wanted_dtype)

    return Expr(Given(Constant(onnx_dtype(wanted_dtype), wanted_shape, compute)))


def _constant(operand: Expr) -> Constant:
    piece = piece_of(operand)
    if isinstance(piece, MatchedValue):
        return piece.as_constant()
    if isinstance(piece, Given) and isinstance(piece.found, Constant):
        return piece.found
    raise ExplorerError(
        "computed() takes constants that the pattern matched, such as self.w, and no operators."
    )


def _type_of(model: object) -> tuple[DTypeLike, Sequence[int]]:
    if isinstance(model, Operand):
        return model.dtype, model.shape.sizes
    if isinstance(model, Expr):
        known = _constant(model)
        return numpy_dtype(known.dtype), known.shape
    raise ExplorerError("computed() cannot tell the weight's type; give like=, or shape= and dtype=.")


def _is_rounding(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """Rounding to a float is expected. A cast to any other type could wrap around or cut off unseen."""
    return is_float(wanted) and (is_float(given) or given.kind in "biu")


def _failure(function: Callable[..., Any], what: str) -> ExplorerError:
    name = getattr(function, "__qualname__", repr(function))
    if code := getattr(function, "__code__", None):
        name += f" ({Path(code.co_filename).name}:{code.co_firstlineno})"
    return ExplorerError(
        f"The weight that {name} computes {what}; mend that rule, or take its rewrites back."
    )
