"""Making a counterexample small: the shortest and plainest inputs that still show the difference."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

import numpy as np

from explorer.evidence.inputs.given import Feed
from explorer.graph.proto.types import Array, TensorType, is_float, show_array, show_dims

_LISTED_INPUTS, _LISTED_ELEMENTS, _ODD_ELEMENTS = 4, 8, 3


class Shrinker:
    """Each attempt is one call of `differs`. Once `attempts` are spent, nothing more is taken."""

    def __init__(self, feed: Feed, differs: Callable[[Feed], bool], attempts: int) -> None:
        self.feed = feed
        self._differs = differs
        self._attempts = attempts

    def shorten(self, declared: Mapping[str, TensorType]) -> None:
        """Cut each free dimension of these inputs down, from either end."""
        places: dict[object, list[tuple[str, int]]] = defaultdict(list)
        for name, (_, dims) in declared.items():
            for axis, dim in enumerate(dims or ()):
                if isinstance(dim, str) and np.ndim(self.feed[name]) == len(dims or ()):
                    places[dim, self.feed[name].shape[axis]].append((name, axis))
        for group in places.values():
            whole, (name, axis) = self.feed, group[0]
            too_short, enough = 0, whole[name].shape[axis]
            length = 1
            while too_short < length < enough:
                if any(
                    self._take(_cut(whole, group, part)) for part in (slice(length), slice(-length, None))
                ):
                    enough = length
                else:
                    too_short = length
                length = (too_short + enough) // 2

    def clear(self, plain: Mapping[str, int]) -> None:
        """Set ever smaller parts of each input to its plainest value."""
        for name, value in plain.items():
            parts = [np.flatnonzero(self.feed[name] != value)]
            while parts and self._attempts > 0:
                part = parts.pop(0)
                cleared = self.feed[name].copy()
                cleared.flat[part] = value
                if part.size and not self._take(self.feed | {name: cleared}) and part.size > 1:
                    parts += np.array_split(part, 2)

    def round(self, names: Collection[str]) -> None:
        for name in filter(lambda name: is_float(self.feed[name].dtype), names):
            array = self.feed[name]
            with np.errstate(all="ignore"):
                values = array.astype(float)
                unit = np.nan_to_num(10 ** np.floor(np.log10(np.abs(values))), nan=1, posinf=1)
                unit = np.where(unit == 0, 1, unit)
                tries = [np.sign(values), *(np.round(values / unit, digits) * unit for digits in (0, 1))]
                any(self._take(self.feed | {name: np.asarray(each).astype(array.dtype)}) for each in tries)

    def _take(self, feed: Feed) -> bool:
        self._attempts -= 1
        if self._attempts >= 0 and self._differs(feed):
            self.feed = feed
            return True
        return False


def _cut(feed: Feed, places: list[tuple[str, int]], part: slice) -> Feed:
    feed = dict(feed)
    for name, axis in places:
        feed[name] = feed[name][(slice(None),) * axis + (part,)].copy()
    return feed


def show_feed(feed: Feed) -> str:
    """As in `x [1,4] is all 0 but 9 at [0, 2]`. The inputs that are not all one value come first."""
    arrays = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    names = sorted(arrays, key=lambda name: len(np.unique(arrays[name])) <= 1)
    parts = [f"{name} {_show(arrays[name])}" for name in names[:_LISTED_INPUTS]]
    return "; ".join([*parts, *(["…"] if len(names) > _LISTED_INPUTS else [])])


def _show(array: Array) -> str:
    if array.ndim == 0:
        return f"is {show_array(array)}"
    shape = show_dims(array.shape)
    if array.size == 0:
        return f"{shape} is empty"
    values, counts = np.unique(array, return_counts=True)
    usual = values[counts.argmax()]
    odd = np.argwhere((array != usual) & ((array == array) | (usual == usual)))
    if array.size > 1 and not len(odd):
        return f"{shape} is all {show_array(np.asarray(usual))}"
    if array.size > _LISTED_ELEMENTS and len(odd) <= _ODD_ELEMENTS:
        others = (f"{show_array(np.asarray(array[tuple(index)]))} at {index.tolist()}" for index in odd)
        return f"{shape} is all {show_array(np.asarray(usual))} but {' and '.join(others)}"
    if array.size > _LISTED_ELEMENTS and array.dtype.kind != "O":
        lowest, highest = (show_array(np.asarray(values[end])) for end in (0, -1))
        return f"{shape} holds values from {lowest} to {highest}"
    return f"{shape} is {show_array(array, _LISTED_ELEMENTS)}"
