"""What is known of a tensor's element type and shape."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
# A size, or the name of one. Equal names are equal sizes.
Dims = tuple[int | str, ...]


class MadeUpSize(str):
    """A name that the model does not have. It tells one unknown size from another, and is shown as `?`."""

    __slots__ = ()

    @classmethod
    def of(cls, *origin: object) -> "MadeUpSize":
        """The same origin gives the same name."""
        return cls("?" + "/".join(map(str, origin)))


UNNAMED = MadeUpSize.of()  # A size that a model leaves blank. Two of them need not be equal.


class TensorType(NamedTuple):
    """An element type, or 0 if that is not known, and a shape, or None if not even the rank is."""

    dtype: int = onnx.TensorProto.UNDEFINED
    shape: Dims | None = None

    def __str__(self) -> str:
        name = short_name(self.dtype) if self.dtype else "?"
        return name if self.shape is None else name + show_dims(self.shape)

    def to_proto(self) -> onnx.TypeProto:
        return onnx.helper.make_tensor_type_proto(self.dtype, self.shape)

    def renamed(self, names: Mapping[Any, str]) -> "TensorType":
        """With other names for some of its sizes."""
        return TensorType(self.dtype, self.shape and tuple([names.get(size, size) for size in self.shape]))

    def contradicts(self, other: "TensorType") -> bool:
        """Whether no tensor can have both types."""
        if self.dtype and other.dtype and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None or self.shape == other.shape:
            return False
        return len(self.shape) != len(other.shape) or any(
            a != b and isinstance(a, int) and isinstance(b, int)
            for a, b in zip(self.shape, other.shape, strict=True)
        )


UNKNOWN = TensorType()
DTYPES = frozenset(onnx.TensorProto.DataType.values())
HALVES: dict[int, str] = {onnx.TensorProto.FLOAT16: "float16", onnx.TensorProto.BFLOAT16: "bfloat16"}
_IRREGULAR_NAMES = {"float": "f32", "double": "f64", "bool": "b8", "string": "s"}


@cache
def short_name(dtype: int) -> str:
    """Such as `f32`, `u8` or `bf16`. The first number in it is the width in bits."""
    name = onnx.TensorProto.DataType.Name(dtype).lower()
    return _IRREGULAR_NAMES.get(name) or re.sub("loat|omplex|(?<=u)int|(?<=^i)nt", "", name)


def bit_width(dtype: int) -> int:
    """0 for strings and unknown types."""
    number = re.search(r"\d+", short_name(dtype)) if dtype in DTYPES else None
    return int(number[0]) if number else 0


def read_type(proto: onnx.TypeProto) -> TensorType:
    """Sequences, optionals and sparse tensors count as unknown."""
    tensor = proto.tensor_type
    dtype = tensor.elem_type if tensor.elem_type in DTYPES else 0
    if not tensor.HasField("shape"):
        return TensorType(dtype)
    return TensorType(dtype, tuple(_read_dim(dim) for dim in tensor.shape.dim))


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return UNNAMED if dim.dim_param in ("", "-1", "*", "None") else str(dim.dim_param)


def show_dims(dims: Dims) -> str:
    return f"[{','.join('?' if isinstance(dim, MadeUpSize) else str(dim) for dim in dims)}]"


@cache
def numpy_dtype(dtype: int) -> np.dtype[Any]:
    if not dtype or dtype not in DTYPES:
        raise TypeError(f"ONNX has no element type {dtype}")
    return onnx.helper.tensor_dtype_to_np_dtype(dtype)


@cache
def onnx_dtype(dtype: np.dtype[Any]) -> int:
    return (
        onnx.TensorProto.STRING if dtype.kind in "OSU" else int(onnx.helper.np_dtype_to_tensor_dtype(dtype))
    )


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name  # numpy itself does not count bfloat16 and the 8-bit floats.


def may_be_float(dtype: int) -> bool:
    """An element type that is not known may."""
    return not dtype or is_float(numpy_dtype(dtype))


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it is none of numpy's own types, as bfloat16 is. No runtime takes or gives such an array."""
    return dtype.type.__module__ != "numpy"


def show_type_code(name: str, number: object) -> str:
    """`f16` for the attribute `to = 10` and its like; empty for one that names no element type."""
    is_a_type = name in ("to", "dtype", "stash_type", "output_dtype", "softmax_precision")
    return str(TensorType(int(str(number)))) if is_a_type and str(number) in map(str, DTYPES) else ""


SHOWN = 6  # Numbers of an array, as a rule.


def show_array(array: Array, limit: int = SHOWN) -> str:
    """`3`, `1e-05` or `[0, 2, -1]`, each number with the fewest digits that tell it from its neighbours."""
    words = [str(item).removesuffix(".0") for item in array.flat[:limit]]
    if array.ndim == 0:
        return words[0]
    return f"[{', '.join(words)}{', …' if array.size > limit else ''}]"
