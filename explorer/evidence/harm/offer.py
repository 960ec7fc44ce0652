"""The changes among which a budget chooses, and the bytes that any choice of them saves."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Group = tuple[int, ...]  # Changes, by their numbers.
_LARGE = 4096  # Bytes.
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
