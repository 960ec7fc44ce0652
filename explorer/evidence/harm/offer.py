"""The changes among which a budget chooses, and the bytes that any choice of them saves."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Group = tuple[int, ...]  # Changes, by their numbers.
Border = frozenset[int]  # The changes that make or read a float. It takes a Cast if only some are accepted.
OUTSIDE = -1  # At a border, whatever stays in float.
_LARGE = 4096  # Bytes.
_NODE_BYTES = 64  # About what a Cast takes in the file.
_TOKEN_WORTH = 0.001  # Of a change that saves nothing, as a share of the mean saving.


class SharedBytes(NamedTuple):
    """A stored constant, and the changes that have a say in it."""

    size: int
    changes: frozenset[int]


@dataclass(frozen=True)
class Offer:
    undecided: Group
    accepted: Group
    old: Sequence[SharedBytes]  # Each goes once all of its changes are accepted.
    new: Sequence[SharedBytes]  # Each comes with the first.
    half_kinds: Sequence[Group]  # The kinds of change to 16-bit floats.
    harms: Mapping[int, float]  # Of the changes that an earlier search has tried alone.
    borders: Sequence[Border]

    def saved_by(self, chosen: Iterable[int]) -> int:
        """Beyond what the accepted changes save."""
        return self.saved_in_all({*self.accepted, *chosen}) - self.saved_in_all(set(self.accepted))

    def saved_in_all(self, taken: set[int]) -> int:
        gone = sum(size for size, changes in self.old if changes <= taken)
        return gone - sum(size for size, changes in self.new if not changes.isdisjoint(taken))

    def worth(self, group: Collection[int]) -> float:
        """Its share of the savings. It is above zero, so that a harmless change is always worth taking."""
        return max(sum(self._shares[number] for number in group), 0) + self._token_worth * len(group)

    def inseparable(self) -> list[Group]:
        """Changes that share a large weight save nothing unless all are accepted, so they are tried together."""
        groups: dict[int, Group] = {number: (number,) for number in self.undecided}
        for size, changes in self.old:
            if size >= _LARGE and len(changes) > 1:
                joined = tuple(sorted({other for number in changes for other in groups.get(number, ())}))
                groups.update(dict.fromkeys(joined, joined))
        return list(dict.fromkeys(groups.values()))

    def gain(self, chosen: Collection[int]) -> int:
        """About how much smaller the file gets, with its Casts."""
        taken = {*self.accepted, *chosen}
        return self.saved_in_all(taken) - _NODE_BYTES * _casts(self.borders, taken)

    def savers(self, groups: Sequence[Group]) -> list[Group]:
        """Those that save more than the nodes around them take, if just these groups are accepted."""
        taken = set(self.accepted).union(*groups)
        group_of = {number: group for group in groups for number in group}
        # Those that bring one weight may each seem to pay, and together not.
        sharing = (
            set().union(*(group_of.get(number, ()) for number in changes))
            for _, changes in self.new
            if len(changes) > 1
        )
        for part in (*map(set, groups), *sharing):
            if self._saved_by_part(part & taken, taken) <= 2 * _NODE_BYTES:
                taken -= part
        return [group for group in groups if taken.issuperset(group)]

    def bridges(self, chosen: Collection[int], groups: Iterable[Group]) -> list[Group]:
        """Runs of these groups that lie between the chosen changes, and so do away with Casts."""
        left = {number for group in groups if len(group) == 1 for number in group}.difference(chosen)
        taken = {*self.accepted, *chosen, *left}
        waiting = sorted(left)
        while waiting:
            if (number := waiting.pop()) in left and not self._helps({number}, taken):
                left.remove(number)
                taken.remove(number)
                waiting += self._neighbours(number)
        runs = []
        while left:
            run = [min(left)]
            left.remove(run[0])
            for number in run:  # The list grows.
                run += (joined := left.intersection(self._neighbours(number)))
                left -= joined
            runs.append(tuple(sorted(run)))
        return [run for run in runs if self._helps(set(run), taken)]

    def _helps(self, part: set[int], taken: set[int]) -> bool:
        """Whether the file would be larger without this part of what is taken."""
        borders = [self.borders[at] for at in {at for number in part for at in self._borders_of[number]}]
        spared = _casts(borders, taken - part) - _casts(borders, taken)
        return spared > 0 and _NODE_BYTES * spared + self._saved_by_part(part, taken) > 0

    def _saved_by_part(self, part: set[int], taken: set[int]) -> int:
        """How many more bytes of weights there would be without it."""
        old, new = (
            [constants[at] for at in {at for number in part for at in positions[number]}]
            for constants, positions in ((self.old, self._old_of), (self.new, self._new_of))
        )
        gone = sum(size for size, changes in old if changes <= taken)
        return gone - sum(size for size, changes in new if changes & taken <= part)

    def _neighbours(self, number: int) -> set[int]:
        return {other for at in self._borders_of[number] for other in self.borders[at]}

    @cached_property
    def _borders_of(self) -> Mapping[int, list[int]]:
        return _positions(self.borders)

    @cached_property
    def _old_of(self) -> Mapping[int, list[int]]:
        return _positions(changes for _, changes in self.old)

    @cached_property
    def _new_of(self) -> Mapping[int, list[int]]:
        return _positions(changes for _, changes in self.new)

    @cached_property
    def _shares(self) -> Counter[int]:
        shares = Counter[int]()
        for sign, constants in ((1, self.old), (-1, self.new)):
            for size, changes in constants:
                shares.update(dict.fromkeys(changes, sign * size // len(changes)))
        return shares

    @cached_property
    def _token_worth(self) -> float:
        return max(_TOKEN_WORTH * (+self._shares).total() / max(len(self.undecided), 1), 1)


def _positions(sets: Iterable[frozenset[int]]) -> Mapping[int, list[int]]:
    """For each change, which of the sets hold it."""
    positions = defaultdict(list)
    for at, changes in enumerate(sets):
        for number in changes:
            positions[number].append(at)
    return positions


def _casts(borders: Iterable[Border], taken: set[int]) -> int:
    return sum(not (border <= taken or border.isdisjoint(taken)) for border in borders)
