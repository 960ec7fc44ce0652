"""Giving a difference the plainest inputs that still show it."""

from collections.abc import Collection
from dataclasses import replace

from explorer.evidence.comparison import Comparison
from explorer.evidence.inputs.given import Feed, required
from explorer.evidence.inputs.sampler import Flavour
from explorer.evidence.inputs.schedule import Reach
from explorer.evidence.inputs.trials import elements_in
from explorer.evidence.reading.roles import Role
from explorer.evidence.verdict.optimiser_off import OptimiserOff
from explorer.evidence.verdict.shrinking import Shrinker, show_feed

_ATTEMPTS, _ATTEMPTS_IF_LARGE = 120, 16
_MANY_ELEMENTS = 2**16


def with_plainest_inputs(
    found: Comparison, search: OptimiserOff, reach: Reach, held: Collection[str]
) -> Comparison:
    """The user's own inputs stay as they are, and so do values that hold only as they were recorded."""
    trial, trials = search.ledger.counterexample, search.ledger.trials
    if trial is None or not trial.feed or trial.kind is Flavour.GIVEN or reach is Reach.IN_PLACE:
        return found
    by_failing = found.largest_error is None
    # Zeros are ties, and often leave the original without a number.
    plain = trial if trial.kind is Flavour.NOT_FINITE else trial._replace(kind=Flavour.EXACT)
    if not search.seems_to_differ(plain, by_failing=by_failing):
        plain = trial

    def differs(feed: Feed) -> bool:
        return search.seems_to_differ(plain._replace(feed=feed), by_failing=by_failing)

    is_cheap = trials.contrast.is_small and elements_in(trial.feed) <= _MANY_ELEMENTS
    shrinker = Shrinker(trial.feed, differs, _ATTEMPTS if is_cheap else _ATTEMPTS_IF_LARGE)
    sampler, free = trials.sampler, [name for name in trial.feed if name not in held]
    if reach is Reach.INPUTS:
        declared = required(trials.contrast.flows[0].model)
        shrinker.shorten({name: declared[name] for name in free if name in declared})
    numbers = [
        name for name in sampler.with_role(free, Role.DATA, Role.INDEX) if sampler.dtypes[name].kind != "O"
    ]
    shorter = shrinker.feed
    shrinker.clear(dict.fromkeys(sampler.with_role(free, Role.MASK), 1) | dict.fromkeys(numbers, 0))
    shrinker.round(numbers)
    for feed, like in ((shrinker.feed, plain), (shorter, trial), (trial.feed, trial)):
        if fault := search.fault_on(
            like._replace(feed=feed, is_in_place=like.is_in_place and feed is trial.feed)
        ):
            return replace(
                found,
                counterexample=f"Where {show_feed({name: feed[name] for name in free} or feed)}, {fault}.",
                plainest_inputs=feed,
            )
    return found
