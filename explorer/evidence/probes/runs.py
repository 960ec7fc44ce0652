"""Two versions of a model in the sandbox, and what is kept of a run of each on the same inputs."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.trials import Trials
from explorer.evidence.inputs.variations import Variations
from explorer.evidence.probes.sketches import Sketch, holds_numbers, sketch_of, sketches_of
from explorer.evidence.probes.stepwise import ForcedValues, Stepwise
from explorer.evidence.reading.flow import Flow
from explorer.evidence.runner import not_run_if_refused
from explorer.evidence.variants.fair import made_fair
from explorer.graph.proto.types import Array, numpy_dtype
from explorer.runtimes.scratch import ModelFile


class Versions(NamedTuple):
    """An original ("ours") and a proposal ("theirs"), as the sandbox gets them."""

    original: ModelFile
    proposed: ModelFile
    inputs: dict[str, str]  # What the proposal calls each of the original's.
    outputs: dict[str, str]


class SketchedRun:
    """One model on one feed, with a sketch of each tensor of its main graph."""

    def __init__(self, stepwise: Stepwise, feed: Feed, forced: ForcedValues | None = None) -> None:
        self.flow = flow = stepwise.flow
        self.nodes = flow.steps
        self.feed = feed
        self._stepwise = stepwise
        self._stored: dict[str, Sketch | None] = {}
        values = stepwise.values(feed, forced)
        self.sketches = sketches_of(each for each in values if each[0] in flow.makers or each[0] in feed)

    @cached_property
    def order(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.sketches)}

    def sketch(self, name: str) -> Sketch | None:
        """Also of a constant."""
        if name in self.sketches or name not in self.flow.tensors:
            return self.sketches.get(name)
        if name not in self._stored:
            array = self.flow.file.read(self.flow.tensors[name])
            self._stored[name] = sketch_of(array) if array is not None and holds_numbers(array) else None
        return self._stored[name]

    def again(
        self, names: Collection[str], forced: ForcedValues | None = None
    ) -> Iterator[tuple[str, Array]]:
        """These values whole, from another run that goes as far as they lie."""
        with not_run_if_refused("the model fails on these inputs"):
            values = self._stepwise.values(self.feed, forced)
            yield from islice(((name, value.copy()) for name, value in values if name in names), len(names))

    def forcing(self, forced: ForcedValues) -> "SketchedRun":
        """Another run, in which the readers of some values get these instead."""
        with not_run_if_refused("the model fails on these inputs"):
            return SketchedRun(self._stepwise, self.feed, forced)


class Runs:
    """Runs both versions, with float16 rounded and with the same random draws."""

    def __init__(self, versions: Versions) -> None:
        self._inputs = versions.inputs
        flows = [Flow(versions.original), Flow(versions.proposed)]
        self._ours, self._theirs = map(Stepwise, made_fair(flows))

    def on(self, given: Feed, *, is_padded: bool = False) -> tuple[SketchedRun, SketchedRun]:
        """What is not `given` is generated. `is_padded` gives a mask an effect, if there is one. Raises `NotRun`."""
        trials = Trials.of_one(self._ours.flow, lambda feed: [SketchedRun(self._ours, feed)])
        trial, (ours,) = trials.first(given)
        if is_padded:
            padded = Variations(trials.sampler, trial.feed, given).padded()
            _, (ours,) = next(trials.that_run(padded), (trial, [ours]))
        with not_run_if_refused("the proposal fails on these inputs"):
            return ours, SketchedRun(self._theirs, self._for_proposal(ours.feed))

    def _for_proposal(self, feed: Feed) -> Feed:
        """It may take its floats in another width."""
        theirs = {self._inputs[name]: value for name, value in feed.items() if name in self._inputs}
        for name, value in theirs.items():
            if isinstance(value, np.ndarray) and (dtype := self._theirs.flow.type_of(name).dtype):
                with np.errstate(over="ignore"):
                    theirs[name] = value.astype(numpy_dtype(dtype), copy=False)
        return theirs
