"""From a site that fails to the smallest one that does, with the plainest numbers."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from explorer.challenging import edits
from explorer.challenging.referee import Ruling
from explorer.graph.proto.types import Array
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.blanks import DTYPES
from explorer.rulebook.specimens.generator import USUAL_OPSET, arguments_of
from explorer.rulebook.specimens.specimen import Invalid, Leaf, Specimen, Supply

Tweak = Callable[[], Specimen]
_RANDOM_EDITS = 120  # For each round. They find what takes several changes at once.


def shrunk(
    ruling: Ruling,
    failure: Callable[[Specimen], Ruling | None],
    vary: Callable[[Specimen], Specimen],
    mend: Callable[[Specimen], Specimen],
    may_go_on: Callable[[], bool],
) -> Ruling:
    """`failure` judges a site, and gives None unless it fails. `vary` makes a random tweak.

    `mend` chooses anew what a tweak has left unfit.
    """

    def mended(tweak: Tweak) -> Specimen:
        return mend(tweak())

    def candidates(specimen: Specimen) -> list[Tweak]:
        plain = list(simplifications(specimen))
        return [
            *plain,
            *(partial(mended, tweak) for tweak in plain * 3),
            *[partial(vary, specimen)] * _RANDOM_EDITS,
        ]

    start = None
    while ruling is not start:
        start, tweaks, done = ruling, candidates(ruling.specimen), 0
        while done < len(tweaks) and may_go_on():
            if smaller := _tried(tweaks[done], ruling, failure):
                ruling, tweaks = smaller, candidates(smaller.specimen)
            else:
                done += 1
    return ruling


def _tried(tweak: Tweak, ruling: Ruling, failure: Callable[[Specimen], Ruling | None]) -> Ruling | None:
    limit = bulk(ruling.specimen)
    with suppress(Invalid):
        specimen = tweak()
        found = failure(specimen) if bulk(specimen) < limit else None
        if found and found.fault is ruling.fault and not found.is_fatal and bulk(found.specimen) < limit:
            return found if found.oddness <= ruling.oddness else None
    return None


def bulk(specimen: Specimen) -> tuple[float, ...]:
    """What is unusual counts most, then sizes, then digits."""
    leaves = list(specimen.leaves.values())
    data = [specimen.leaves[name] for name in edits.data_of(specimen)]
    unusual = len(specimen.exposed) + (specimen.opset != USUAL_OPSET) + (not specimen.names_sizes)
    unusual += sum(len(step.arguments) + len(step.outputs) for step in specimen.steps)
    unusual += sum(len(leaf.free) + (leaf.supply in (Supply.NODE, Supply.DEFAULT)) for leaf in leaves)
    unusual += sum((leaf.array.dtype != DTYPES[0]) + 2 * (leaf.array.size == 0) for leaf in data)
    unusual += sum(leaf.is_setting and leaf.is_fed for leaf in leaves)
    unusual += not specimen.inputs()
    unusual += sum(name in specimen.leaves for step in specimen.steps for name in step.arguments.values())
    unusual -= len(leaves)  # One value in two places is unusual too.
    return unusual, sum(leaf.array.size + leaf.array.ndim for leaf in data), sum(map(_digits, leaves))


def _digits(leaf: Leaf) -> float:
    if leaf.array.dtype.kind not in "fiu" or leaf.array.size > 256:
        return 0
    words = (str(number).removesuffix(".0") for number in leaf.array.flat)
    return sum(len(word) for word in words)


def simplifications(specimen: Specimen) -> Iterator[Tweak]:
    """Each makes one thing plainer."""
    data = edits.data_of(specimen)
    reads = Counter(name for step in specimen.steps for name in step.arguments.values())
    yield partial(replace, specimen, exposed=())
    yield partial(replace, specimen, opset=USUAL_OPSET)
    yield partial(replace, specimen, names_sizes=True)
    for dtype in DTYPES[1:]:
        yield partial(edits.retyped, specimen, dtype, DTYPES[0], data)
    for index, step in enumerate(specimen.steps):
        for key in step.arguments:
            if not arguments_of(step.op, specimen.opset).get(key, True):
                yield partial(edits.with_argument, specimen, index, key, None)
            if step.arguments[key] in data and reads[step.arguments[key]] > 1:
                yield partial(_with_its_own_leaf, specimen, index, key)
    for name, leaf in specimen.leaves.items():
        if leaf.supply is not Supply.CONSTANT:
            yield partial(edits.supplied, specimen, name, Supply.CONSTANT)
        if leaf.supply is not Supply.CONSTANT or (name in data and not specimen.inputs()):
            yield partial(edits.supplied, specimen, name, Supply.INPUT)
        for axis in sorted(leaf.free):
            yield partial(specimen.with_leaves, {name: replace(leaf, free=leaf.free - {axis})})
    for size in reversed(edits.sizes_of(specimen)):
        for new in (1, 2, 3, 4):
            for in_settings in (True, False) if new < size or not size else ():
                yield partial(edits.resized, specimen, size, new, in_settings=in_settings)
    for name, shape in edits.shapes_of(specimen).items():
        for axis in range(len(shape)):
            for middle in ((), (1,), (2,)):
                yield partial(edits.reshaped, specimen, {name: (*shape[:axis], *middle, *shape[axis + 1 :])})
    for name, leaf in specimen.leaves.items():
        if leaf.array.dtype.kind in "fiu" and (name in data or leaf.array.dtype.kind == "f"):
            for array in _plainer(leaf.array):
                yield partial(edits.holding, specimen, name, arrays.converted(array, leaf.array.dtype))


def _with_its_own_leaf(specimen: Specimen, index: int, key: str) -> Specimen:
    name = edits.new_name(specimen, "x")
    copied = specimen.with_leaves({name: specimen.leaves[specimen.steps[index].arguments[key]]})
    return edits.with_argument(copied, index, key, name)


def _plainer(array: Array) -> list[Array]:
    counting = (np.arange(array.size) % 9 + 1).reshape(array.shape)
    wide = array.astype(float)
    with np.errstate(all="ignore"):
        near = [np.round(wide), np.round(wide, 1), np.abs(wide)]
    return [counting, counting + 1, counting - 1, -counting, *near]
