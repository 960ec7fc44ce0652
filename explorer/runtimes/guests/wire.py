"""Pickles that any version of Python and of numpy can read."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np

GREETING = b"The guest is ready.\n"  # What an interpreter prints before this is skipped.
_PROTOCOL = 4


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, (np.ndarray, np.generic)):
            return NotImplemented
        data = item.ravel().tolist() if item.dtype.kind == "O" else item.tobytes()
        return _array, (item.dtype.str, item.shape, data)


def _array(dtype: str, shape: tuple[int, ...], data: Any) -> Any:
    flat = (
        np.frombuffer(data, dtype).copy() if isinstance(data, bytes) and data else np.array(list(data), dtype)
    )
    return flat.reshape(shape)


def packed(message: object) -> bytes:
    _Pickler(buffer := io.BytesIO(), _PROTOCOL).dump(message)
    return buffer.getvalue()
