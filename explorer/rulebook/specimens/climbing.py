"""Finding one specimen that a rule takes, by keeping each change that gets its check further."""

import math
from collections.abc import Callable
from contextlib import suppress
from random import Random

import onnx

from explorer.graph.proto.validity import complaint
from explorer.rulebook.specimens import arrays
from explorer.rulebook.specimens.generator import Generator
from explorer.rulebook.specimens.specimen import Invalid, Leaf, Specimen

TAKEN = math.inf
WILL_DO = 10**6  # From this rating on, the climb ends at its next stall.
_ATTEMPTS = 800
_STALL = 150  # Attempts without a gain, after which another specimen gets its turn.


def climb(generator: Generator, rate: Callable[[onnx.ModelProto], float]) -> Specimen | None:
    """`rate` gives 0 where the pattern is not there, and `TAKEN` at the goal. Otherwise the best is returned."""
    random = Random(0)
    best: tuple[float, Specimen | None] = 0, None
    height, current, since = 0.0, None, 0
    for attempt in range(_ATTEMPTS):
        if attempt > since + _STALL:
            if best[0] >= WILL_DO:
                break
            height, current, since = 0, None, attempt
        with suppress(Invalid):
            if current is None or random.random() < 0.3:
                specimen = generator.fresh(random, is_plain=True)
            elif generator.hints and random.random() < 0.4:
                specimen = _with_a_hint(current, random.choice(generator.hints), random)
            else:
                gone = random.choice(current.loose_constants() or [""])
                specimen = generator.mended(current.without_leaves([gone]), random)
            model = specimen.to_model()
            rating = 0 if complaint(model, full=False) else rate(model)
            if rating == TAKEN:
                return specimen
            if rating and rating >= height:
                height, current, since = rating, specimen, attempt if rating > height else since
            if rating > best[0]:
                best = rating, specimen
    return best[1]


def _with_a_hint(specimen: Specimen, hint: float, random: Random) -> Specimen:
    """An operand other than the first becomes that one number. By chance alone, four such seldom come together."""
    operands = [name for name in specimen.tensors()[1:] if not specimen.leaves[name].is_literal]
    loose = [name for name in operands if not specimen.leaves[name].is_setting]
    if not loose:
        raise Invalid("it has no such operand")
    name = random.choice(loose)
    return specimen.with_leaves({name: Leaf(arrays.converted(hint, specimen.leaves[name].array.dtype))})
