"""Which trials a comparison takes, and in which order. The first is always an ordinary one, or the user's."""

from collections.abc import Collection, Iterator
from enum import Enum, auto

from explorer.evidence.inputs.given import Feed
from explorer.evidence.inputs.sampler import Trial
from explorer.evidence.inputs.trials import Ran, Trials, elements_in, is_empty
from explorer.runtimes.sandbox import NotRun


class Reach(Enum):
    """On which values a site's rewrite is meant to hold."""

    ANY = auto()  # A rule's.
    SCALED = auto()  # Another optimiser's, which may count on the sizes and integers of its place.
    IN_PLACE = auto()  # One that also counts on two values of the model being equal.


def model_trials(trials: Trials, given: list[Feed]) -> Iterator[Ran]:
    for feed in given or [{}]:
        in_each_size = trials.in_each_size(feed)
        first, outputs = next(in_each_size)
        yield first, outputs
        yield from in_each_size
        yield from trials.varied(first.feed, feed)
        yield from trials.long()


def site_trials(trials: Trials, in_place: list[Trial], *, vary: bool) -> Iterator[Ran]:
    """The values that the site gets in its model come first. With `vary`, generated ones follow in the same shapes."""
    own = list(trials.that_run(in_place))
    yield from own
    feeds = _feeds_with_results(own)
    if not feeds:
        generated = list(trials.in_each_size({}))
        yield from generated
        if vary:
            yield from _other_values(trials, generated[0][0].feed, ())
        return
    if vary:
        smallest = min(feeds, key=elements_in)
        yield from _other_values(trials, smallest, list(filter(trials.sampler.holds_sizes, smallest)))
    if len(set(map(elements_in, feeds))) == 1 and trials.has_free_sizes():
        try:
            yield from trials.in_each_size({})
        except NotRun:
            trials.notes.append("No other sizes were found in which the site runs.")


def trials_in_place(trials: Trials, runs: list[Ran], reach: Reach, *, rescale: bool) -> Iterator[Ran]:
    """`runs` are on the values that a change gets in its model."""
    yield from runs
    if not _feeds_with_results(runs):
        if reach is Reach.IN_PLACE:
            raise NotRun("it may hold only in its place, and the model gave it no values there")
        runs = list(trials.in_each_size({}))
        yield from runs
    feeds = _feeds_with_results(runs)
    if feeds and reach is Reach.SCALED and rescale:
        yield from trials.that_run(trials.sampler.rescaled(min(feeds, key=elements_in)))


def _feeds_with_results(runs: list[Ran]) -> list[Feed]:
    """A detector finds nothing in noise. All after it then gives empty tensors, on which any rewrite agrees."""
    return [trial.feed for trial, outputs in runs if not all(map(is_empty, outputs))]


def _other_values(trials: Trials, feed: Feed, fixed: Collection[str]) -> Iterator[Ran]:
    yield from trials.varied(feed, fixed)
    yield from trials.not_finite(feed)
