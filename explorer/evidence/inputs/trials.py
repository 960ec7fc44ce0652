"""The trials of one comparison: inputs on which the original runs, and a count of those on which it does not."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from explorer.errors import count
from explorer.evidence.inputs.free_dimensions import FreeDimensions, InputSizes, Lengths, beyond_limit
from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Flavour, Sampler, Trial
from explorer.evidence.inputs.variations import Variations
from explorer.evidence.reading.aims import Aims
from explorer.evidence.reading.contrast import Contrast
from explorer.evidence.reading.flow import Flow
from explorer.runtimes.runtime import Refused
from explorer.runtimes.sandbox import NotRun

MAX_SITE_ELEMENTS, MAX_MODEL_ELEMENTS = 2**24, 2**28
_VARIED_ALONE = 8  # Dimensions, where they cannot all change at once.
_LONG = 70  # Beyond the usual small windows and blocks.
_TYPICAL_LENGTH, _TYPICAL_SIDES = 64, (224, 48, 32)
_LONG_ELEMENTS = 2**20  # Of all inputs together, in a trial with long ones.
_LONG_WORK = 2e11  # A length times the number of weights.
_LONGEST, _LONGEST_IF_LARGE = 2**16 + 2, 2**13 + 2
_MOST_LENGTHS = 8
_MOST_LOOKUPS = 1024
_EVERY_LENGTH = (2, 3, 4, 6, 7, 8, 9, 12, 16, 17, 33)
Ran = tuple[Trial, list[Any]]  # With the original's outputs.


def shapes_of(feed: Feed) -> InputSizes:
    return {name: tuple(value.shape) for name, value in feed.items() if hasattr(value, "shape")}


def elements_in(feed: Feed) -> int:
    return sum(np.size(value) for value in feed.values())


def is_empty(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.size == 0


class _Sizing(NamedTuple):
    """What trying sizes has taught about a model."""

    free: FreeDimensions
    first: Lengths  # In which it runs.
    single: Lengths  # Those, with a batch of 1 if it takes one.
    given: Feed
    gently: bool


class Trials:
    """Tries inputs on the first of two models, through `run`. Both bear on which are chosen.

    The user has `promised` the shapes of some inputs, so dimensions of one name are equal there.
    """

    def __init__(
        self,
        contrast: Contrast,
        run: Callable[[Feed], list[Any]],
        *,
        is_site: bool,
        promised: Collection[str] = (),
    ) -> None:
        self.contrast = contrast
        self.aims = Aims(contrast)
        self.sampler = Sampler(contrast.flows[0], self.aims)
        self.dropped: list[str] = []  # The reason for each trial that could not be judged.
        self.notes: list[str] = []
        self.amplifies_rounding = False  # Set by whoever judges the first trial.
        self._flows = list(dict.fromkeys(contrast.flows))
        self._run = run
        self._is_site = is_site
        self._promised = promised
        self._failure = ""
        self._sizing: _Sizing  # Set by `first`.
        self._allowed: list[InputSizes] = []

    @classmethod
    def of_one(cls, flow: Flow, run: Callable[[Feed], list[Any]], promised: Collection[str] = ()) -> "Trials":
        """For a whole model that is not being compared."""
        return cls(Contrast(flow, flow), run, is_site=False, promised=promised)

    def first(self, given: Feed) -> Ran:
        """Ordinary inputs in the first sizes that run. What is `given` is kept. Raises `NotRun` if there are none."""
        free = FreeDimensions(self._flows, given, is_site=self._is_site)
        for number, lengths in enumerate(free.first_tries()):
            shapes = free.shapes(lengths)
            if reason := self._too_large(shapes | shapes_of(given)):
                if number == 0:
                    raise NotRun(reason)
                continue
            for gently in (False, True) if self.sampler.draws_integers(shapes) else (False,):
                if ran := next(self.that_run([self._ordinary(shapes, given, gently)]), None):
                    self._sizing = _Sizing(free, lengths, lengths, given, gently)
                    return ran
        advice = "" if given or self._is_site else "; pass your own inputs"
        raise NotRun(f"the original fails on these inputs ({self._failure}){advice}")

    def in_each_size(self, given: Feed) -> Iterator[Ran]:
        """The `first` inputs, also padded and switched. Then a second size of each dimension, and a batch of 1."""
        yield (ran := self.first(given))
        free, first = self._sizing.free, self._sizing.first
        variations = Variations(self.sampler, ran[0].feed, given)
        yield from self.that_run([*variations.padded(), *variations.switched()])
        unvaried = list(free.names)
        for group in free.groups(free.names, _VARIED_ALONE):  # Singly only those that have not yet changed.
            if set(group).isdisjoint(unvaried):
                continue
            tries = map(free.shapes, free.other_tries(first, group))
            if other := next(self._in_shapes(tries, is_expected=True), None):
                unvaried = [name for name in unvaried if name not in group]
                yield other
                yield from self.that_run(Variations(self.sampler, other[0].feed, given).padded())
        if unvaried:
            sizes = ", ".join(f"{name} = {first[name]}" for name in unvaried)
            self.notes.append(f"The original ran in one size only of {sizes}.")
        single = first | {name: 1 for name in free.batches if name in first and name not in unvaried}
        for alone in self._in_shapes([free.shapes(single)] if single != first else [], is_expected=True):
            self._sizing = self._sizing._replace(single=single)
            yield alone

    def typical(self, given: Feed) -> Trial:
        """For timing: a batch of 1 and sequences and images of some size, as far as the model takes those."""
        trial, _ = self.first(given)
        free, first = self._sizing.free, self._sizing.first
        single = first | {name: 1 for name in free.batches if name in first}
        longer = {name: max(first[name], _TYPICAL_LENGTH) for name in free.sequences}
        sides = [name for name in free.not_batches if name not in free.sequences]
        tries = [single | longer | dict.fromkeys(sides, side) for side in _TYPICAL_SIDES]
        return next(self._in_lengths([*tries, first | longer, single]), (trial,))[0]

    # These build on the latest `first`. Many models refuse such sizes, which is not worth a note.

    def in_odd_sizes(self) -> Iterator[Ran]:
        """A length of 1, empty caches, and unequal sizes where they only share a name."""
        free, first = self._sizing.free, self._sizing.first
        groups = free.groups(free.not_batches, _VARIED_ALONE if self.contrast.is_small else 0)
        yield from self._in_lengths(first | dict.fromkeys(group, 1) for group in groups)
        yield from self._in_lengths([first | dict.fromkeys(free.caches, 0)], "inputs with an empty cache")
        for name, shapes in free.unequal(first, self._promised):
            yield from self._in_shapes([shapes], f"inputs in which the sizes called {name} are unequal")

    def at_lengths(self, lengths: Collection[int]) -> Iterator[Ran]:
        """Just past the longest of these lengths, and in a small model around each."""
        free, first, single = self._sizing[:3]
        if self.contrast.is_small:
            lengths = [n for n in lengths if 2 < n < _LONGEST][:_MOST_LENGTHS]
            for group in free.groups(free.names, _VARIED_ALONE):
                around = (m for n in lengths for m in (n + 1, n, n - 1, 2 * n + 1) if m < _LONGEST)
                yield from self._in_lengths(first | dict.fromkeys(group, m) for m in dict.fromkeys(around))
            return
        longest = max((n for n in lengths if n < _LONGEST_IF_LARGE), default=0)
        if longest <= min((first[name] for name in free.sequences), default=longest):
            return
        if longest * self._flows[0].weight_count > _LONG_WORK:
            self.notes.append(f"A changed node counts up to {longest:,}, and no input was that long.")
            return
        tries = (single | dict.fromkeys(free.sequences, n) for n in (longest + 1, longest))
        yield from islice(self._in_lengths(tries), 1)

    def long(self) -> Iterator[Ran]:
        free, _, single = self._sizing[:3]
        yield from self._in_lengths([single | {name: max(single[name], _LONG) for name in free.sequences}])

    def wide_enough_for(self, rows: int) -> Iterator[Ran]:
        """Inputs with as many elements as it takes to look up a table's rows in a few runs."""
        free, first = self._sizing[:2]
        names = sorted(free.names, key=lambda name: name not in free.batches)[:1]
        yield from self._in_lengths(first | {name: min(rows, _MOST_LOOKUPS)} for name in names)

    def in_every_size(self) -> Iterator[Ran]:
        """Sizes that divide or equal others. Also 0, for a part of a Concat or a changed `allowzero`."""
        free, first = self._sizing.free, self._sizing.first
        parts = self._in_lengths((first | {name: 0} for name in free.joined), "inputs of which one is empty")
        yield from (ran for ran in parts if not any(map(is_empty, ran[1])))
        for group in free.groups(free.names, 3):
            yield from self._in_lengths(first | dict.fromkeys(group, n) for n in (1, *_EVERY_LENGTH))
            if self.aims.alters_allowzero:
                yield from self._in_lengths([first | dict.fromkeys(group, 0)], "empty inputs")

    def that_run(self, trials: Iterable[Trial], *, is_expected: bool = True) -> Iterator[Ran]:
        """A trial that `is_expected` to run is counted if it does not."""
        for trial in trials:
            try:
                outputs = self._run(trial.feed)
            except Refused as refusal:
                if is_expected:
                    self._failure = self._failure or str(refusal)
                    self.dropped.append(f"the original fails ({self._failure})")
            else:
                yield trial, outputs

    def has_free_sizes(self) -> bool:
        return bool(FreeDimensions(self._flows, {}, is_site=self._is_site).names)

    def refuse_huge(self, given: Feed) -> None:
        """Even loading a model may compute its constants, so this comes first."""
        free = FreeDimensions(self._flows, given, is_site=self._is_site)
        if reason := self._too_large(free.shapes(free.first_tries()[0]) | shapes_of(given)):
            raise NotRun(reason)

    def note_on_dropped(self) -> list[str]:
        reasons = dict.fromkeys(self.dropped)
        return [f"Dropped {count(self.dropped.count(reason), 'trial')} where {reason}." for reason in reasons]

    def _in_lengths(self, tries: Iterable[Lengths], about: str = "") -> Iterator[Ran]:
        free, known = self._sizing.free, (self._sizing.first, self._sizing.single)
        shapes = (free.shapes(lengths) for lengths in tries if lengths not in known)
        fitting = (each for each in shapes if sum(map(math.prod, each.values())) <= _LONG_ELEMENTS)
        return self._in_shapes(fitting, about)

    def _in_shapes(
        self, tries: Iterable[InputSizes], about: str = "", *, is_expected: bool = False
    ) -> Iterator[Ran]:
        given, gently = self._sizing.given, self._sizing.gently
        for shapes in tries:
            if reason := self._too_large(shapes | shapes_of(given)):
                self.dropped += [reason] if is_expected else []
                continue
            trial = self._ordinary(shapes, given, gently)
            yield from self.that_run([trial._replace(about=about or trial.about)], is_expected=is_expected)

    def _ordinary(self, shapes: InputSizes, given: Feed, gently: bool) -> Trial:
        feed = self.sampler.ordinary(shapes, gently=gently) | given
        if given:
            return Trial(feed, Flavour.GIVEN, "your inputs")
        return Trial(feed, Flavour.ORDINARY, "random inputs")

    def _too_large(self, shapes: InputSizes) -> str:
        """Inference is slower than many a run, so it is spared for sizes near some that have passed."""
        if any(_is_near(shapes, allowed) for allowed in self._allowed):
            return ""
        limit = MAX_SITE_ELEMENTS if self._is_site else MAX_MODEL_ELEMENTS
        for flow in self._flows:
            if reason := beyond_limit(flow.model, shapes, limit):
                return reason
        self._allowed.append(shapes)
        return ""


def _is_near(shapes: InputSizes, others: InputSizes) -> bool:
    return all(name in others and math.prod(shapes[name]) <= 3 * math.prod(others[name]) for name in shapes)
