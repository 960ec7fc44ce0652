"""Casts that every runtime does alike."""

from functools import cache
from typing import Any

import numpy as np

from explorer.graph.proto.types import Array, is_float


@cache
def is_plain(dtype: np.dtype[Any]) -> bool:
    """Booleans, and numbers of 8 bits or more that no saturation or rounding mode bears on."""
    return dtype.name == "bfloat16" or (dtype.kind in "biuf" and dtype.type.__module__ == "numpy")


def can_cast(array: Array, dtype: np.dtype[Any]) -> bool:
    """ONNX leaves a float undefined when it does not fit the integer type, and runtimes do differ there."""
    if not (is_plain(array.dtype) and is_plain(dtype)):
        return False
    if not (is_float(array.dtype) and dtype.kind in "iu"):
        return True
    limits = np.iinfo(dtype)
    return all(limits.min <= item <= limits.max for item in array.astype(float).ravel().tolist())


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtype)
