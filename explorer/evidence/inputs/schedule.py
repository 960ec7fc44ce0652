"""The one search: which trials a comparison takes, and in which order. The first is an ordinary one, or the user's."""

from collections.abc import Collection, Iterator
from enum import Enum, auto

from explorer.evidence.inputs.given import Feed, overridable
from explorer.evidence.inputs.trials import Ran, Trials, elements_in, is_empty, shapes_of
from explorer.evidence.inputs.variations import Variations
from explorer.evidence.reading.roles import Role
from explorer.runtimes.sandbox import NotRun

_FEW_ELEMENTS = 2**14  # Of all inputs together, up to which a small model's runs cost next to nothing.


class Reach(Enum):
    """What can arrive at the inputs of two models."""

    ANY = auto()  # Anything, NaN too. A rule has to hold for that.
    INPUTS = auto()  # What a caller can pass: they are the inputs of a whole model.
    INNER = auto()  # Other numbers in the recorded sizes. Some inputs are held to their recorded values.
    IN_PLACE = auto()  # Only the recorded values.


def from_inputs(trials: Trials, given: Feed) -> Iterator[Ran]:
    """For models whose inputs are a caller's. What is `given` is kept."""

    def varied(ran: Ran) -> Variations:
        return Variations(trials.sampler, ran[0].feed, given)

    in_each_size = trials.in_each_size(given)
    yield (first := next(in_each_size))
    yield from in_each_size
    yield from trials.in_odd_sizes()
    yield from other_values(trials, first[0].feed, given, Reach.INPUTS)
    for ran in trials.at_lengths(trials.aims.lengths):
        yield ran
        sizes = (size for shape in shapes_of(ran[0].feed).values() for size in shape)
        is_just_past = any(size - 1 in trials.aims.counts for size in sizes)
        if is_just_past and _is_cheap(trials, ran[0].feed):
            yield from trials.that_run(varied(ran).in_bulk(), is_expected=False)
    for ran in trials.long():
        yield ran
        if _is_cheap(trials, ran[0].feed):  # More elements meet a narrow fault more often.
            yield from trials.that_run(varied(ran).scaled())
    rows = max((use.rows for use in trials.sampler.uses.values()), default=0)
    if rows and trials.aims.alters_a_lookup and all(flow.has_few_nodes for flow in trials.contrast.flows):
        for ran in trials.wide_enough_for(rows):
            yield from trials.that_run(varied(ran).every_index(), is_expected=False)
    if _is_cheap(trials, first[0].feed):
        yield from trials.in_every_size()


def at_a_site(trials: Trials, recorded: list[Ran], reach: Reach, held: Collection[str]) -> Iterator[Ran]:
    """What follows the values that a site gets in its model."""
    # A detector finds nothing in noise. All after it then gives empty tensors, on which any rewrite agrees.
    feeds = [trial.feed for trial, outputs in recorded if not all(map(is_empty, outputs))]
    if reach is Reach.IN_PLACE:
        if not feeds:
            raise NotRun("it may hold only in its place, and the model gave it no values there")
    elif reach is Reach.INPUTS:
        yield from from_inputs(trials, {})
    elif not feeds:
        generated = list(trials.in_each_size({}))
        yield from generated
        yield from other_values(trials, generated[0][0].feed, held, reach)
    else:
        # Sizes of 1 hide a wrong axis, so the first run's serve unless they are large.
        feed = feeds[0] if elements_in(feeds[0]) <= _FEW_ELEMENTS else min(feeds, key=elements_in)
        sizes = trials.sampler.with_role(feed, Role.SIZE, Role.SETTING)
        yield from other_values(trials, feed, {*held, *sizes}, reach)
        if reach is Reach.ANY and len(set(map(elements_in, feeds))) == 1 and trials.has_free_sizes():
            try:
                yield from trials.in_each_size({})
            except NotRun:
                trials.notes.append("No other sizes were found in which the site runs.")


def other_values(trials: Trials, feed: Feed, fixed: Collection[str], reach: Reach) -> Iterator[Ran]:
    aims, variations = trials.aims, Variations(trials.sampler, feed, fixed)
    first, second = trials.contrast.flows
    names = [name for name in overridable(first.model, second.model) if name not in fixed]
    defaults = {name: first.file.read(first.tensors[name]) for name in names}
    numeric = {
        name: array for name, array in defaults.items() if array is not None and array.dtype.kind != "O"
    }
    yield from trials.that_run(variations.other_defaults(numeric), is_expected=False)
    yield from trials.that_run(variations.aimed(), is_expected=False)
    # A large model that amplifies rounding even on ordinary inputs only blows up on wide ones, and slowly.
    yield from trials.that_run(
        variations.usual(wide=trials.contrast.is_small or not trials.amplifies_rounding)
    )
    if aims.alters_a_test_for_nan or reach is Reach.ANY:
        yield from trials.that_run(variations.not_finite())
    if _is_cheap(trials, feed):
        yield from trials.that_run(variations.thorough(), is_expected=False)


def _is_cheap(trials: Trials, feed: Feed) -> bool:
    return trials.contrast.is_small and elements_in(feed) <= _FEW_ELEMENTS
