"""The one thing that separates a site that fails from a site that agrees."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from explorer.challenging import edits
from explorer.challenging.smallest_site import Tweak, simplifications
from explorer.graph.proto.types import Array, short_name, show_array, show_dims
from explorer.rulebook.specimens.arrays import converted
from explorer.rulebook.specimens.generator import arguments_of
from explorer.rulebook.specimens.specimen import Invalid, Leaf, NodeSketch, Specimen

_RANDOM_EDITS = 400
_DRAWS = 8  # For each setting.
_MOST_JUDGED = 120
_MOST_CONTRASTS = 3


class Distinction(NamedTuple):
    """One way in which two sites differ."""

    dullness: int  # Other numbers in a weight tell less than another attribute does.
    right: str
    wrong: str
    leaf: str = ""


class Separation(NamedTuple):
    right: str  # Ends the sentence "It is right when …".
    wrong: str
    values: tuple[str, ...]  # The names of those that differ.

    def __str__(self) -> str:
        contrast = f"It is right when {self.right}, and wrong when {self.wrong}."
        return f"{contrast} Nothing else differs between those two sites."


def separation(
    failing: Specimen,
    may_serve: Callable[[Specimen], bool],
    agrees: Callable[[Specimen], bool],
    vary: Callable[[Specimen], Specimen],
    mend: Callable[[Specimen], Specimen],
) -> Separation | None:
    """None if no site near it agrees. Those that may serve as its counterpart are judged, the nearest first."""
    neighbours: dict[tuple[Distinction, ...], Specimen] = {}
    candidates: list[Tweak] = [*simplifications(failing), *[partial(vary, failing)] * _RANDOM_EDITS]
    candidates += [partial(mend, other) for other in _with_one_blank(failing)] * _DRAWS
    for tweak in candidates:
        with suppress(Invalid):
            other = tweak()
            found = tuple(dict.fromkeys(_contrasts(other, failing)))
            if 0 < len(found) <= _MOST_CONTRASTS and all(leaf.array.size for leaf in other.leaves.values()):
                neighbours.setdefault(found, other)

    def interest(found: tuple[Distinction, ...]) -> tuple[int, ...]:
        """A site with fewer elements often agrees only because it has too few to mix up."""
        growth = _elements(neighbours[found]) - _elements(failing)
        return sum(2 + contrast.dullness for contrast in found) + (growth < 0), abs(growth)

    nearest = (found for found in sorted(neighbours, key=interest) if may_serve(neighbours[found]))
    for found in islice(nearest, _MOST_JUDGED):
        if agrees(neighbours[found]):
            right, wrong = " and ".join(c.right for c in found), " and ".join(c.wrong for c in found)
            return Separation(right, wrong, tuple(contrast.leaf for contrast in found if contrast.leaf))
    return None


def _with_one_blank(specimen: Specimen) -> Iterator[Specimen]:
    """Each has a setting that is to be chosen anew, or one more argument."""
    for name, leaf in specimen.leaves.items():
        if leaf.is_setting and not leaf.is_literal:
            yield specimen.without_leaves([name])
    for index, step in enumerate(specimen.steps):
        for key in arguments_of(step.op, specimen.opset):
            if key not in step.arguments:
                yield edits.with_argument(specimen, index, key, edits.new_name(specimen, key))


def _elements(specimen: Specimen) -> int:
    return sum(specimen.leaves[name].array.size for name in edits.data_of(specimen))


def _contrasts(right: Specimen, wrong: Specimen) -> Iterator[Distinction]:
    if right.opset != wrong.opset:
        yield Distinction(0, f"the opset is {right.opset}", f"the opset is {wrong.opset}")
    for name in sorted({*right.exposed} ^ {*wrong.exposed}):
        words = f"nothing else reads {name}", f"{name} is an output too"
        yield Distinction(0, words[name in right.exposed], words[name in wrong.exposed])
    if right.names_sizes != wrong.names_sizes and any(leaf.free for leaf in wrong.leaves.values()):
        words = "free sizes have no names", "equal free sizes share a name"
        yield Distinction(1, words[right.names_sizes], words[wrong.names_sizes])
    for ours, theirs in zip(right.steps, wrong.steps, strict=True):
        if ours.op != theirs.op:
            yield Distinction(1, f"the operator is {ours.op}", f"the operator is {theirs.op}")
        for key in {**theirs.arguments, **ours.arguments}:
            if ours.arguments.get(key) != theirs.arguments.get(key):
                is_rewired = key in ours.arguments and key in theirs.arguments
                said = _argument(right, ours, key, wrong), _argument(wrong, theirs, key, right)
                yield Distinction(3 * is_rewired, *said, theirs.arguments.get(key, ""))
    for name, leaf in wrong.leaves.items():
        if name in right.leaves:
            yield from _leaf_contrasts(name, right.leaves[name], leaf)


def _argument(specimen: Specimen, step: NodeSketch, key: str, other: Specimen) -> str:
    name = step.arguments.get(key)
    if name is None:
        return f"{step.op} has no {key}"
    is_new = name in specimen.leaves and name not in other.leaves
    return f"{step.op}'s {key} is {_shown(specimen.leaves[name].array) if is_new else name}"


def _leaf_contrasts(name: str, right: Leaf, wrong: Leaf) -> Iterator[Distinction]:
    def both(dullness: int, say: Callable[[Leaf], str]) -> Distinction:
        return Distinction(dullness, f"{name} {say(right)}", f"{name} {say(wrong)}", name)

    if right.supply is not wrong.supply:
        yield both(1, lambda leaf: f"is {leaf.supply}")
    elif right.free != wrong.free:
        yield both(
            1, lambda leaf: f"is free along the axes {sorted(leaf.free)}" if leaf.free else "has fixed sizes"
        )
    if right.array.dtype != wrong.array.dtype and right.array.dtype.kind not in "US":
        yield Distinction(0, *(f"the type is {short_name(leaf.type.dtype)}" for leaf in (right, wrong)))
        if not _are_the_same_but_for_rounding(right.array, wrong.array):
            yield both(3, lambda leaf: f"is {_shown(leaf.array)}")
    elif right.array.shape != wrong.array.shape and not wrong.is_setting:
        yield both(1, lambda leaf: f"has the shape {show_dims(leaf.array.shape)}")
    elif right.array.tobytes() != wrong.array.tobytes() or right.array.shape != wrong.array.shape:
        dullness = 0 if wrong.is_setting else 1 if wrong.array.size == 1 else 3
        if not wrong.is_setting and not right.array.any():  # A zero may just wipe the result out.
            dullness += 3
        yield both(dullness, lambda leaf: f"is {_shown(leaf.array)}")


def _are_the_same_but_for_rounding(one: Array, other: Array) -> bool:
    rounded = (
        a.dtype.kind == "f" and np.array_equal(a, converted(b, a.dtype), equal_nan=True)
        for a, b in ((one, other), (other, one))
    )
    return np.array_equal(one, other) or any(rounded)


def _shown(array: Array) -> str:
    return show_array(np.asarray(array), 8)
