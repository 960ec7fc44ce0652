"""Whether a constant of the model is the number, list or string that a pattern writes."""

import math

import numpy as np

from explorer.graph.proto.types import Array, is_float, show_array
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.pieces import Literal

# Rounding steps by which a constant may miss, by its size in bytes. One step of a 16-bit float is 0.1% or more.
_STEPS = {4: 4, 8: 4}
_MOST_REMEMBERED = 1000  # Comparisons per literal.


def holds(literal: Literal, constant: Constant, *, exactly: bool = False) -> bool:
    """With `exactly`, the constant may not be a few rounding steps off."""
    if constant.key is None:
        return constant.size == np.size(literal.value) and is_equal(literal, constant.array, exactly)
    answer = literal.comparisons.get((constant.key, exactly))
    if answer is None:
        answer = is_equal(literal, constant.array, exactly)
        if len(literal.comparisons) < _MOST_REMEMBERED:
            literal.comparisons[constant.key, exactly] = answer
    return answer


def is_equal(literal: Literal, found: Array, exactly: bool) -> bool:
    """A number equals an array of any rank that holds only it. A list needs the same shape."""
    wanted = np.asarray(literal.value)
    has_the_shape = found.shape == wanted.shape if wanted.ndim else found.size == 1
    if literal.value is None or not has_the_shape:
        return False
    if wanted.dtype.kind in "US" or not is_float(found.dtype):
        return bool(found.ravel().tolist() == wanted.ravel().tolist())
    with np.errstate(all="ignore"):
        rounded = wanted.astype(found.dtype).astype(float)
        steps = 0 if exactly else _STEPS.get(found.dtype.itemsize, 0)
        slack = steps * np.abs(np.spacing(rounded.astype(found.dtype))) if steps else 0
        slack = np.nan_to_num(np.maximum(slack, literal.rel * np.abs(rounded)))
        # A number that the type cannot hold is not there: 1e-12 is no float16 zero, and 1e9 no infinity.
        fits = [math.isclose(a, b, rel_tol=0.1) for a, b in zip(rounded.flat, wanted.flat, strict=True)]
        actual = found.astype(float)
        return all(fits) and bool(((actual == rounded) | (np.abs(actual - rounded) <= slack)).all())


def show_literal(literal: Literal) -> str:
    if literal.value is None:
        return "none"
    value = np.asarray(literal.value)
    return show_array(value.astype(np.float32) if value.dtype == float else value)
