"""`challenge`: where does a rule match and go wrong?"""

import math
from collections.abc import Iterable, Mapping

from numpy import asarray
from numpy.typing import ArrayLike

from explorer.challenging import supervision
from explorer.challenging.findings import Challenge
from explorer.challenging.hunt import Order
from explorer.errors import ExplorerError
from explorer.graph.storage.source import ModelLike, load
from explorer.rulebook.catalog import catalog_of
from explorer.runtimes.sandbox import Progress, silently


def challenge(
    rules: object = None,
    *,
    models: Iterable[ModelLike] = (),
    inputs: Mapping[str, ArrayLike] | None = None,
    seconds: float = 10,
    seed: int = 0,
    progress: Progress = silently,
) -> list[Challenge]:
    """Search for a site at which each rule is wrong. `rules` is anything that `Session` takes.

    The search starts from each rule's pattern, and from its sites in `models`, whose inputs first get `inputs`.
    `seconds` is for each rule, and stands for a fixed amount of work, so a seed always gives the same result.
    With 0, only the sites in `models` are tried. `progress` is called with a line of text now and then.
    """
    return [
        supervision.run(order, progress) for order in orders_for(rules, models, inputs or {}, seconds, seed)
    ]


def orders_for(
    rules: object, models: Iterable[ModelLike], inputs: Mapping[str, ArrayLike], seconds: float, seed: int
) -> list[Order]:
    """One for each rule."""
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise ExplorerError(f"{seconds!r} is no time to search for; give a number of seconds, such as 10.")
    if not isinstance(seed, int):
        raise ExplorerError(f"{seed!r} is no seed; give a whole number.")
    if not isinstance(models, list | tuple):
        raise ExplorerError("models takes a list; write models=[model].")
    given = [_portable(model) for model in models]
    arrays = {name: asarray(array) for name, array in inputs.items()}
    return [Order(rule, seconds, seed, given, arrays) for rule in catalog_of(rules)]


def _portable(model: ModelLike) -> ModelLike:
    """As something that another process can load. Loading it here tells at once if it is no model."""
    source = load(model)
    if source.path:
        return source.path
    source.weights.restore(source.skeleton)
    return source.skeleton
