"""Single changes to a specimen, which both the search and the shrinking make."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from random import Random

import numpy as np

from explorer.graph.proto.types import Array, onnx_dtype
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.arrays import ArrayShape, DType
from explorer.rulebook.specimens.blanks import MOST_ELEMENTS
from explorer.rulebook.specimens.specimen import Invalid, Specimen, Supply
from explorer.words import take_name


def data_of(specimen: Specimen) -> list[str]:
    """The leaves that may have any shape and numbers."""
    return [name for name in specimen.tensors() if not specimen.leaves[name].is_setting]


def shapes_of(specimen: Specimen) -> dict[str, ArrayShape]:
    return {name: specimen.leaves[name].array.shape for name in data_of(specimen)}


def sizes_of(specimen: Specimen) -> list[int]:
    return sorted(set().union(*shapes_of(specimen).values()))


def new_name(specimen: Specimen, stem: str) -> str:
    return take_name({*specimen.leaves, *(name for step in specimen.steps for name in step.outputs)}, stem)


def holding(specimen: Specimen, name: str, array: Array) -> Specimen:
    return specimen.with_leaves({name: specimen.leaves[name].holding(array)})


def reshaped(specimen: Specimen, shapes: Mapping[str, ArrayShape]) -> Specimen:
    """A leaf keeps its numbers as far as they go. If they were all equal, they stay so."""
    for name, shape in shapes.items():
        old = specimen.leaves[name].array
        if shape == old.shape:
            continue
        if math.prod(shape) > max(MOST_ELEMENTS, old.size) or len(shape) > 6:
            raise Invalid("it is too large")
        is_even = old.size and specimen.leaves[name].supply is not Supply.INPUT and (old == old.flat[0]).all()
        missing = max(math.prod(shape) - old.size, 0)
        more = arrays.ordinary(Random(missing), (0 if is_even else missing,), old.dtype)
        more = np.abs(more) if old.size and (old >= 0).all() else more
        specimen = holding(specimen, name, np.resize(np.concatenate([old.ravel(), more]), shape))
    return specimen


def resized(specimen: Specimen, old: int, new: int, *, in_settings: bool) -> Specimen:
    """One size becomes another wherever it occurs."""
    shapes = {
        name: tuple(new if n == old else n for n in shape) for name, shape in shapes_of(specimen).items()
    }
    specimen = reshaped(specimen, shapes)
    for name, leaf in specimen.leaves.items() if in_settings else ():
        is_open = leaf.is_setting and not leaf.is_literal
        if is_open and leaf.array.dtype == np.int64 and (leaf.array == old).any():
            specimen = holding(specimen, name, np.where(leaf.array == old, new, leaf.array))
    return specimen


def retyped(specimen: Specimen, old: DType, new: DType, names: Iterable[str]) -> Specimen:
    """Those of the leaves that have one type get another, and so do the Casts to it."""
    for name in names:
        if specimen.leaves[name].array.dtype == old:
            specimen = holding(specimen, name, arrays.converted(specimen.leaves[name].array, new))
    for step in specimen.steps:
        name = step.arguments.get("to", "")
        if name in specimen.leaves and specimen.leaves[name].array.tolist() == onnx_dtype(old):
            specimen = holding(specimen, name, np.asarray(onnx_dtype(new)))
    return specimen


def supplied(specimen: Specimen, name: str, supply: Supply) -> Specimen:
    return specimen.with_leaves({name: replace(specimen.leaves[name], supply=supply, free=frozenset())})


def with_argument(specimen: Specimen, index: int, key: str, name: str | None) -> Specimen:
    """None leaves the argument out."""
    step = specimen.steps[index]
    arguments = {other: value for other, value in step.arguments.items() if other != key}
    return specimen.with_step(index, replace(step, arguments=arguments | ({key: name} if name else {})))
