"""Choosing changes by their harm to the output for each byte that they save, in few runs.

Overflow hides all other harm, so it is found first, from each change's own error. The other changes are tried in
groups, and a group is split only if its harm matters. Every choice that is returned has been run as a whole.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from statistics import median
from typing import NamedTuple

from explorer.evidence.harm.decibels import noise_of
from explorer.evidence.harm.offer import Group, Offer
from explorer.evidence.harm.stages import OwnErrors, StagedModel
from explorer.runtimes.worker import report

_GROSS_DB = 10  # An own error beyond this may be an overflow.
_ODD_DB = 25  # So may one that is this much larger than is usual in the proposal.
_FINE_DB = 60  # A group that leaves the output above this is one point of a curve.
_FEW = 64  # Changes, each of which is simply tried alone.
_SMALL_GROUP, _PARTS = 12, 4  # A larger group is split into parts, and not at once into its changes.
_POINTS = 24
_FILLING_TRIES = 12
_SLIGHT_SAVING = 0.01  # Of all that could be saved.


class Selection(NamedTuple):
    """Some undecided changes, and the model with them and with those that are accepted already."""

    changes: Group
    saved: int  # Bytes.
    snr_db: float


class Spared(NamedTuple):
    """A kind that stays in float whole. Some of it overflows on these inputs, so the rest may on others."""

    changes: Group
    overflowing: Group


class BudgetSearch:
    """Groups are split until the `deadline`, which is a `time.monotonic()`."""

    def __init__(self, model: StagedModel, offer: Offer, deadline: float) -> None:
        self._model, self._offer, self._deadline = model, offer, deadline
        self._snrs: dict[frozenset[int], float] = {frozenset(): math.inf}
        self._snrs |= {frozenset([number]): snr for number, snr in offer.harms.items()}
        self.spared: list[Spared] = []
        self.runs = 0

    @property
    def harms(self) -> dict[int, float]:
        """Of the changes that were tried alone."""
        return {min(chosen): snr for chosen, snr in self._snrs.items() if len(chosen) == 1}

    def each_alone(self) -> None:
        """Those with the largest own error go first, in case the time runs out."""
        numbers = self._offer.undecided
        own = self._own_errors().snrs if len(numbers) > 1 else {}
        for done, number in enumerate(sorted(numbers, key=lambda number: own.get(number, 0))):
            report(f"Running each change in the whole model: {done:,} of {len(numbers):,}")
            self._snr([number])
            if time.monotonic() > self._deadline:
                break

    def ranked(self) -> list[Group]:
        """All changes, the least harm for a byte first."""
        mild, harsh = self._set_overflow_aside(_FINE_DB / 2)
        return [*self._ranked(mild, noise_of(_FINE_DB)), *harsh]

    def curve(self) -> list[Selection]:
        """Ever more changes, from none to all."""
        ranked = self.ranked()
        points: list[Selection] = []
        for length in (lengths := self._spread(ranked)):
            report(f"Running the points of the curve: {len(points)} of {len(lengths)}")
            points.append(self._choice(ranked[:length]))
        return points

    def within(self, min_snr: float) -> list[Selection]:
        """The choices that were found to keep to the budget. The smallest model comes first.

        The budget goes to the changes that save bytes. Only what is left goes to those that spare them Casts.
        """
        offer = self._offer
        mild, _ = self._set_overflow_aside(min_snr)
        savers = offer.savers(mild)
        report("Running all changes together")
        everything = self._choice([*savers, *offer.bridges(set().union(*savers), mild)])
        if everything.snr_db >= min_snr:
            return self._smallest_first([everything], min_snr)
        choices = self._smallest_first(self._choices_among(savers, min_snr), min_snr)
        if choices:
            best = choices[0].changes
            bridges = sorted(offer.bridges(best, mild), key=len)
            choices += self._longest_start(bridges, min_snr, best)
        return self._smallest_first(choices, min_snr)

    def _choices_among(self, savers: list[Group], min_snr: float) -> list[Selection]:
        if (together := self._choice(savers)).snr_db >= min_snr:
            return [together]
        ranked = self._ranked(savers, noise_of(min_snr) / (4 * self._model.plan.count))
        fitting = [group for group in ranked if self._snr(group) >= min_snr]
        choices = self._longest_start(fitting, min_snr)
        # A change whose weight stays for another's sake only brings a copy of it.
        taken = set(choices[-1].changes)
        useful = self._offer.savers([group for group in savers if taken.issuperset(group)])
        largest = sorted(fitting, key=self._offer.worth)[-1:]  # It may save more than all that kept it out.
        return [*choices, self._choice(useful), self._choice(largest)]

    def _smallest_first(self, choices: list[Selection], min_snr: float) -> list[Selection]:
        met = {choice for choice in choices if choice.saved > 0 and choice.snr_db >= min_snr}
        return sorted(met, key=lambda choice: (-self._offer.gain(choice.changes), -choice.snr_db, choice))

    # Running

    def _snr(self, changes: Iterable[int]) -> float:
        chosen = frozenset(changes)
        if chosen not in self._snrs:
            self._snrs[chosen] = self._model.snr(chosen)
            self.runs += 1
        return self._snrs[chosen]

    def _choice(self, groups: Iterable[Group]) -> Selection:
        changes = tuple(sorted(chain.from_iterable(groups)))
        return Selection(changes, self._offer.saved_by(changes), self._snr([*self._offer.accepted, *changes]))

    def _own_errors(self) -> OwnErrors:
        """A change that gives the very same results needs no further run."""
        report("Running each change on the original's values")
        own = self._model.own_errors(self._offer.undecided)
        self._snrs |= {frozenset([number]): snr for number, snr in own.snrs.items() if snr == math.inf}
        return own

    # Overflow

    def _set_overflow_aside(self, min_snr: float) -> tuple[list[Group], list[Group]]:
        """The groups to choose from, and the others, the mildest first."""
        own, not_finite = self._own_errors()
        usual = median([snr for snr in own.values() if math.isfinite(snr)] or [0])
        groups, limit = self._offer.inseparable(), max(_GROSS_DB, usual - _ODD_DB)
        suspects = [group for group in groups if any(own.get(number, math.inf) < limit for number in group)]
        harsh = [group for group in groups if not_finite.intersection(group)]
        for done, group in enumerate(suspects):
            report(f"Running the changes that may overflow: {done:,} of {len(suspects):,}")
            if self._snr(group) < min_snr and not_finite.isdisjoint(group):
                harsh.append(group)
        overflowing = set(chain.from_iterable(harsh))
        slight = _SLIGHT_SAVING * self._offer.worth(self._offer.undecided)
        self.spared = [
            Spared(kind, tuple(number for number in kind if number in overflowing))
            for kind in self._offer.half_kinds
            if overflowing.intersection(kind) and self._offer.worth(kind) < slight
        ]
        left = overflowing.union(*(each.changes for each in self.spared))
        mild = [group for group in groups if left.isdisjoint(group)]
        # On a curve, those that overflow and the rest of their kinds are one step.
        rest = tuple(sorted(set(self._offer.undecided).difference(*mild)))
        return mild, [rest] if rest else []

    # Ranking

    def _ranked(self, groups: list[Group], negligible_noise: float) -> list[Group]:
        by_stage: dict[int, list[Group]] = defaultdict(list)
        for group in groups:
            by_stage[self._model.plan.stages_of_patch[group[0]][0]].append(group)
        waiting = [[group] for group in groups] if len(groups) <= _FEW else list(by_stage.values())
        settled: list[Group] = []
        total = sum(map(len, groups))
        for members in waiting:  # The list grows, so that all groups are tried before any part.
            report(f"Running changes in the whole model: {sum(map(len, settled)):,} of {total:,}")
            joined = tuple(chain.from_iterable(members))
            is_harmless = noise_of(self._snr(joined)) <= negligible_noise
            if is_harmless or len(members) == 1 or time.monotonic() > self._deadline:
                settled.append(joined)
            else:
                size = 1 if len(members) <= _SMALL_GROUP else math.ceil(len(members) / _PARTS)
                waiting += [members[start : start + size] for start in range(0, len(members), size)]
        return sorted(
            settled, key=lambda group: (noise_of(self._snr(group)) / self._offer.worth(group), group)
        )

    def _longest_start(self, ranked: list[Group], min_snr: float, base: Group = ()) -> list[Selection]:
        """On top of `base`, by bisection. Then what is left of the budget goes to later groups that still fit."""
        good, bad = 0, len(ranked) + 1
        choices = [self._choice([base])]
        while bad - good > 1:
            middle = (good + bad) // 2
            report(f"Running {len(base) + sum(map(len, ranked[:middle])):,} changes together")
            if (choice := self._choice([base, *ranked[:middle]])).snr_db >= min_snr:
                good = middle
                choices.append(choice)
            else:
                bad = middle
        tries = 0
        for group in ranked[bad:]:
            alone = self._snrs.get(frozenset(group), math.inf)
            may_fit = noise_of(choices[-1].snr_db) + noise_of(alone) <= noise_of(min_snr)
            if may_fit and tries < _FILLING_TRIES:
                tries += 1
                report(f"Running {len(choices[-1].changes) + len(group):,} changes together")
                if (choice := self._choice([choices[-1].changes, group])).snr_db >= min_snr:
                    choices.append(choice)
        return choices

    def _spread(self, ranked: Sequence[Group]) -> list[int]:
        """How many groups each point of a curve has. They are spaced evenly by bytes and by expected decibels."""
        if len(ranked) <= _POINTS:
            return list(range(len(ranked) + 1))
        worths = list(accumulate(map(self._offer.worth, ranked)))
        known = (noise_of(self._snrs.get(frozenset(group), 0)) for group in ranked)
        levels = [math.log10(min(max(noise, noise_of(_FINE_DB)), 1)) for noise in accumulate(known)]
        rise = (levels[-1] - levels[0]) or 1
        ways = [
            worth / worths[-1] + (level - levels[0]) / rise
            for worth, level in zip(worths, levels, strict=True)
        ]
        steps = (ways[0] + (ways[-1] - ways[0]) * step / (_POINTS - 2) for step in range(_POINTS - 2))
        lengths = {next(i for i, way in enumerate(ways, 1) if way >= step) for step in steps}
        return sorted({0, *lengths, len(ranked) - 1, len(ranked)})
