"""The trials of one comparison: inputs on which the original runs, and a count of those on which it does not."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from explorer.errors import count
from explorer.evidence.inputs.free_dimensions import FreeSizes, Shapes, Sizes, refuse_huge
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Kind, Sampler, Trial
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun

MAX_SITE_ELEMENTS, MAX_MODEL_ELEMENTS = 2**24, 2**28
_VARIED_ALONE = 8  # Dimensions, where they cannot all change at once.
_LONG_ELEMENTS = 2**18  # Of all inputs together, in the trial with long ones.
Ran = tuple[Trial, list[Any]]  # With the original's outputs.


def shapes_of(feed: Feed) -> Shapes:
    return {name: tuple(value.shape) for name, value in feed.items() if hasattr(value, "shape")}


def elements_in(feed: Feed) -> int:
    return sum(np.size(value) for value in feed.values())


def is_empty(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.size == 0


class _Sizing(NamedTuple):
    """What trying sizes has taught about a model."""

    free: FreeSizes
    first: Sizes  # In which it runs.
    flexible: list[str]  # The dimensions that took a second size.
    given: Feed
    gently: bool


class Trials:
    """Tries inputs on the first of `models`, through `run`. All of the models bear on which are chosen."""

    def __init__(
        self, models: Sequence[onnx.ModelProto], run: Callable[[Feed], list[Any]], *, is_site: bool
    ) -> None:
        self.sampler = Sampler(models)
        self.dropped: list[str] = []  # The reason for each trial that could not be judged.
        self.notes: list[str] = []
        self._models = models
        self._run = run
        self._is_site = is_site
        self._failure = ""
        self._sizing: _Sizing | None = None

    def in_each_size(self, given: Feed) -> Iterator[Ran]:
        """Ordinary, padded and switched inputs. Each free dimension takes two sizes, and the batch also 1.

        What is `given` is kept.
        """
        free = FreeSizes(self._models, given, is_site=self._is_site)
        first, gently, ran = self._first_that_runs(free, given)
        yield ran
        yield from self.that_run(self.sampler.padded(ran[0].feed, given))
        yield from self.that_run(self.sampler.switched(ran[0].feed, given))
        unvaried = list(free.names)
        groups = [free.names]
        if len(free.names) > 1:
            groups += [[name] for name in free.names[:_VARIED_ALONE]]
        for group in groups:  # All at once, and then singly those that have not yet changed.
            if set(group).isdisjoint(unvaried):
                continue
            if other := self._first_of(free.other_tries(first, group), free, given, gently):
                unvaried = [name for name in unvaried if name not in group]
                yield other
                yield from self.that_run(self.sampler.padded(other[0].feed, given))
        if unvaried:
            sizes = ", ".join(f"{name} = {first[name]}" for name in unvaried)
            self.notes.append(f"The original ran in one size only of {sizes}.")
        flexible = [name for name in free.names if name not in unvaried]
        self._sizing = _Sizing(free, first, flexible, given, gently)
        single = free.with_batch_of_one(first, flexible)
        if single != first and (alone := self._try(free.shapes(single), given, gently)):
            yield alone

    def long(self) -> Iterator[Ran]:
        """One long input, which shows a dropped window or limit. It builds on the latest `in_each_size`."""
        assert self._sizing
        free, first, flexible, given, gently = self._sizing
        single = free.with_batch_of_one(first, flexible)
        sizes = free.lengthened(single, flexible)
        elements = sum(map(math.prod, free.shapes(sizes).values()))
        is_worth_trying = sizes != single and elements <= _LONG_ELEMENTS
        if is_worth_trying and (ran := self._first_of([sizes], free, given, gently)):
            yield ran

    def varied(self, feed: Feed, fixed: Collection[str]) -> Iterator[Ran]:
        """Other values in the shapes of `feed`."""
        yield from self.that_run(self.sampler.variations(feed, fixed))

    def not_finite(self, feed: Feed) -> Iterator[Ran]:
        if self.sampler.drops_a_guard_for_masked_rows:
            self.notes.append(
                "No NaN or infinity was tried: the original's guard is for rows that are masked whole."
            )
        else:
            yield from self.that_run(self.sampler.not_finite(feed))

    def that_run(self, trials: Iterable[Trial]) -> Iterator[Ran]:
        for trial in trials:
            try:
                outputs = self._run(trial.feed)
            except Refused as error:
                self._failure = self._failure or str(error)
                self.dropped.append(f"the original fails ({self._failure})")
            else:
                yield trial, outputs

    def has_free_sizes(self) -> bool:
        return bool(FreeSizes(self._models, {}, is_site=self._is_site).names)

    def refuse_huge(self, given: Feed) -> None:
        """Even loading a model may compute its constants, so this comes first."""
        free = FreeSizes(self._models, given, is_site=self._is_site)
        self._refuse_huge(free.shapes(next(free.first_tries())) | shapes_of(given))

    def note_on_dropped(self) -> list[str]:
        reasons = dict.fromkeys(self.dropped)
        return [f"Dropped {count(self.dropped.count(reason), 'trial')} where {reason}." for reason in reasons]

    def _first_that_runs(self, free: FreeSizes, given: Feed) -> tuple[Sizes, bool, Ran]:
        for sizes in free.first_tries():
            shapes = free.shapes(sizes)
            self._refuse_huge(shapes | shapes_of(given))
            for gently in (False, True) if self.sampler.draws_integers(shapes) else (False,):
                if ran := self._try(shapes, given, gently):
                    return sizes, gently, ran
        advice = "" if given or self._is_site else "; pass your own inputs"
        raise NotRun(f"the original fails on these inputs ({self._failure}){advice}")

    def _first_of(self, tries: Iterable[Sizes], free: FreeSizes, given: Feed, gently: bool) -> Ran | None:
        for sizes in tries:
            shapes = free.shapes(sizes)
            try:
                self._refuse_huge(shapes | shapes_of(given))
            except NotRun as reason:
                self.dropped.append(str(reason))
                continue
            if ran := self._try(shapes, given, gently):
                return ran
        return None

    def _try(self, shapes: Shapes, given: Feed, gently: bool) -> Ran | None:
        feed = self.sampler.ordinary(shapes, gently=gently) | given
        trial = (
            Trial(feed, Kind.GIVEN, "your inputs") if given else Trial(feed, Kind.ORDINARY, "random inputs")
        )
        return next(self.that_run([trial]), None)

    def _refuse_huge(self, shapes: Shapes) -> None:
        for model in self._models:
            refuse_huge(model, shapes, MAX_SITE_ELEMENTS if self._is_site else MAX_MODEL_ELEMENTS)
