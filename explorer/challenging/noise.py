"""Moving a specimen's floats by a rounding step, to measure what rounding alone does to its outputs."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from explorer.challenging import edits
from explorer.challenging.feeds import Feed
from explorer.evidence.tolerance import rounding_step
from explorer.evidence.variants.nudges import ROUNDING_OPERATORS
from explorer.graph.proto.types import numpy_dtype
from explorer.rulebook.specimens.specimen import Leaf, NodeSketch, Specimen, Supply

_DRAWS = 4


def with_movable_floats(specimen: Specimen) -> tuple[Specimen, Feed]:
    """Float constants become inputs, and each result that rounds gets a factor of ones. Returns those inputs too."""
    exponents = {step.arguments.get("Y") for step in specimen.steps if step.op == "Pow"}
    arrays = {name: specimen.leaves[name].array for name in edits.data_of(specimen) if name not in exponents}
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    types, steps = specimen.types(), []
    for step in specimen.steps:
        result = step.outputs[0]
        dtype, dims = types[result]
        if step.op not in ROUNDING_OPERATORS or numpy_dtype(dtype).kind != "f":
            steps.append(step)
            continue
        exact, factor = f"{result} (unmoved)", f"{result} (factor)"
        floats[factor] = np.ones(
            [dim if isinstance(dim, int) else 1 for dim in dims or ()], numpy_dtype(dtype)
        )
        steps += [
            replace(step, outputs=(exact, *step.outputs[1:])),
            NodeSketch("Mul", {"A": exact, "B": factor}, (result,)),
        ]
    inputs = {name: Leaf(array, Supply.INPUT) for name, array in floats.items()}
    return replace(specimen.with_leaves(inputs), steps=tuple(steps)), floats


def nudged_feeds(feed: Feed, names: Collection[str]) -> Iterator[Feed]:
    """Each second one goes the other way from the one before."""
    generator = np.random.default_rng(0)
    for _ in range(_DRAWS):
        steps = {
            name: generator.choice([-2, -1, 1, 2], feed[name].shape) * rounding_step(feed[name].dtype)
            for name in names
        }
        for sign in (1, -1):
            yield feed | {
                n: np.asarray(feed[n] * (1 + sign * step)).astype(feed[n].dtype) for n, step in steps.items()
            }
