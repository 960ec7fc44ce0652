"""Arrangements of values that noise almost never gives, for operators that select, count or merge rows."""

from collections.abc import Callable

import numpy as np

from explorer.graph.proto.types import Array

Arrangement = Callable[[Array, np.random.Generator], Array]  # Of noise.
_ODD_ROWS = 3


def as_drawn(noise: Array, rng: np.random.Generator) -> Array:
    return noise


def all_positive(noise: Array, rng: np.random.Generator) -> Array:
    return np.asarray(np.abs(noise))


def one_above(noise: Array, rng: np.random.Generator) -> Array:
    values = np.asarray(-np.abs(noise) - 1)
    values.flat[rng.integers(values.size)] = 2
    return values


def one_below(noise: Array, rng: np.random.Generator) -> Array:
    return np.asarray(-one_above(noise, rng))


def equal_rows(noise: Array, rng: np.random.Generator) -> Array:
    rows = _rows(noise)
    return np.broadcast_to(rows[0], rows.shape).reshape(noise.shape).copy()


def nearly_equal_rows(noise: Array, rng: np.random.Generator) -> Array:
    rows = _rows(equal_rows(noise, rng))
    odd = rng.choice(len(rows), min(_ODD_ROWS, len(rows) // 2), replace=False)
    rows[odd] = _rows(noise)[odd]
    return rows.reshape(noise.shape)


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)


ARRANGEMENTS: dict[str, Arrangement] = {
    "one element above the rest": one_above,
    "one element below the rest": one_below,
    "equal rows": equal_rows,
    "nearly all rows equal": nearly_equal_rows,
}
