"""The data of a constant. constants.py says which values have any."""

from __future__ import annotations

import math
from collections.abc import Callable

from explorer.graph.proto.types import Array, TensorType, onnx_dtype, show_array
from explorer.graph.storage.weights import SMALL

SHORT = 8  # Elements.


class Constant:
    """A value that is known before the model runs. Its data is read on demand, and kept only if it is small."""

    __slots__ = ("_array", "_read", "_text", "dtype", "key", "shape", "size", "type")

    def __init__(self, dtype: int, shape: tuple[int, ...], read: Callable[[], Array]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.type = TensorType(dtype, shape)
        self.size = math.prod(shape)
        self._read = read
        self._array: Array | None = None
        self._text: str | None = None
        # A short constant is read at once, and can be compared and hashed by this key.
        self.key = (dtype, shape, _bytes_of(self.array)) if self.size <= SHORT else None

    @classmethod
    def of(cls, array: Array) -> Constant:
        return cls(onnx_dtype(array.dtype), array.shape, lambda: array)

    @property
    def array(self) -> Array:
        array = self._array
        if array is None:
            array = self._read().view()
            array.flags.writeable = False
            if self.size <= SMALL:
                self._array = array
        return array

    def __str__(self) -> str:
        if self._text is None:
            self._text = show_array(self.array) if self.key else str(self.type)
        return self._text


def _bytes_of(array: Array) -> bytes:
    """Those of an array of strings would be addresses."""
    return repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
