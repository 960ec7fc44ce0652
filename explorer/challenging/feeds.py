"""The numbers that a specimen's inputs get. Its shapes stay, since they are varied with the specimen."""

from collections.abc import Iterator
from random import Random

import numpy as np

from explorer.graph.proto.types import Array
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.specimen import Leaf, Specimen, Supply

Feed = dict[str, Array]
_LARGEST_HALF = 32  # Beyond it a product may overflow, which the runtime hides by computing in float.
_LARGE_INTEGERS = (100, 127, 200, 300, 70_000, 2**24 + 1, 2**31 + 1)


def feeds(specimen: Specimen, *, with_nan: bool) -> Iterator[Feed]:
    """The same for the same specimen. The first is its own, so that a counterexample stays one."""
    fed = {name: specimen.leaves[name] for name in specimen.inputs()}
    yield {name: leaf.array for name, leaf in fed.items() if leaf.supply is Supply.INPUT}
    random = Random(0)
    bounds = [
        float(number)
        for leaf in specimen.leaves.values()
        if not leaf.is_fed and leaf.array.dtype.kind in "fiu" and leaf.array.size == 1
        for number in leaf.array.flat
        if abs(float(number)) < 1e6
    ]
    styles = ["uneven", "ties", "positive", "negative", "bounds", "wide", "small", "large", "uneven"]
    for style in styles + ["not finite"] * with_nan if fed else ():
        yield {name: _array(leaf, style, bounds, random) for name, leaf in fed.items()}


def _array(leaf: Leaf, style: str, bounds: list[float], random: Random) -> Array:
    shape, dtype = leaf.array.shape, leaf.array.dtype
    generator = np.random.default_rng(random.getrandbits(32))
    if leaf.is_setting:
        others = {"ties": np.zeros_like(leaf.array), "positive": np.ones_like(leaf.array)}
        return np.array(others.get(style, np.flip(leaf.array) if style == "wide" else leaf.array))
    if dtype.kind == "b":
        return arrays.ordinary(random, shape, dtype)
    signs = generator.choice([-1, 1], shape)
    values = generator.uniform(0.1, 3, shape) * signs
    is_float = dtype.kind == "f"
    match style:
        case "ties":
            values = generator.integers(-2, 3, shape) / generator.choice([1, 2])
        case "positive" | "negative":
            values = np.abs(values) * (1 if style == "positive" else -1)
        case "bounds":
            values = generator.choice([0, *bounds], shape) * generator.choice([1, 1, -1], shape)
        case "wide":
            values = values * 6
        case "small" if is_float:
            values = values / (16 if dtype == np.float16 else 1000)
        case "large":
            scale = 10 if dtype == np.float16 else generator.choice([100, 1000])
            values = values * scale if is_float else generator.choice(_LARGE_INTEGERS, shape) * signs
        case "not finite" if is_float:
            values = np.where(
                generator.random(shape) < 0.7, generator.choice([np.nan, np.inf], shape), values
            )
    if dtype == np.float16 and style == "bounds":
        values = np.clip(values, -_LARGEST_HALF, _LARGEST_HALF)
    return arrays.converted(values, dtype)
