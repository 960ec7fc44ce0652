"""Random shapes and numbers that are small, and often special."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

from explorer.graph.proto.types import Array

ArrayShape = tuple[int, ...]
DType = np.dtype[Any]
SPECIAL = (0, 0, 1, 1, -1, 2, 0.5, -2, 3, -0.5, 6)


def converted(values: Any, dtype: DType) -> Array:
    """What the type cannot hold wraps around or becomes infinite."""
    array = np.asarray(values)
    with np.errstate(all="ignore"):
        if dtype.kind in "iu" and array.dtype.kind == "f":
            array = np.nan_to_num(np.where(np.abs(array) < 1, np.sign(array), array)).clip(
                -(2.0**62), 2.0**62
            )
            array = array.astype(np.int64)
        return np.asarray(np.abs(array) if dtype.kind == "u" else array).astype(dtype)


def ordinary(random: Random, shape: ArrayShape, dtype: DType) -> Array:
    """Of both signs and without zeros. Floats are eighths, so that little arithmetic on them rounds."""
    generator = np.random.default_rng(random.getrandbits(32))
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    sizes = generator.integers(1, 8, shape) if dtype.kind in "iu" else generator.integers(1, 25, shape) / 8
    return converted(sizes * (generator.integers(0, 2, shape) * 2 - 1), dtype)


def numbers(random: Random, shape: ArrayShape, dtype: DType, hints: Sequence[float] = ()) -> Array:
    """For a constant. `hints` are numbers that the rule's code mentions."""
    style = random.random()
    if style < (0.6 if math.prod(shape) == 1 else 0.25):
        return converted(
            np.full(shape, random.choice(hints if hints and random.random() < 0.7 else SPECIAL)), dtype
        )
    array = ordinary(random, shape, dtype)
    return np.asarray(np.abs(array)) if style > 0.7 else array


def broadcasting_with(random: Random, shape: ArrayShape) -> ArrayShape:
    """Mostly one that fits into `shape`, and now and then one that enlarges it."""
    style = random.randrange(10)
    if style < 2 or (not shape and style < 7):
        return ()
    if style == 2:
        return (1,) * random.randint(1, len(shape) + 1)
    if style == 3:
        return shape
    if style == 4:
        return shape[-1:]
    if style < 7:  # Along one axis.
        axis = random.randrange(len(shape))
        return (*[1] * random.choice([0, axis]), shape[axis], *[1] * (len(shape) - axis - 1))
    tail = shape[random.randint(0, len(shape)) :] if style == 7 else shape
    sizes = [random.choice([1, size if size != 1 else 2]) for size in tail]
    return (random.choice([1, 2]), *sizes) if style == 9 else tuple(sizes)


def factors(random: Random, total: int, count: int) -> list[int]:
    """So many sizes whose product is `total`."""
    sizes = []
    for _ in range(count - 1):
        sizes.append(random.choice([n for n in range(1, min(total, 64) + 1) if total % n == 0] or [1]))
        total //= sizes[-1]
    sizes.append(total)
    random.shuffle(sizes)
    return sizes
