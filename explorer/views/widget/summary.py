"""What each rule has found, in figures: for the list of matches and for the overview."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from operator import is_
from typing import NamedTuple

from explorer.evidence.comparison import Verdict
from explorer.graph.constants import constant_of
from explorer.graph.edit.splice import Edit
from explorer.graph.graph import Node
from explorer.review.decisions.working_model import Address
from explorer.review.evidence import Tally
from explorer.review.index.match import Match, Subject
from explorer.rulebook.checks import Outcome, State, asks_for_shapes
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets.target import ALLOWS
from explorer.views.widget.listing import Listing

_STATES = (State.READY, State.WAITING, State.ACCEPTED, State.REJECTED, State.BLOCKED)
_SAMPLE = 200  # Matches of one rule whose edits are planned. The rest are taken to save as much.
_MOST_TALLIED = 2000  # Beyond that, counting verdicts would slow every step.


class _Effect(NamedTuple):
    """What accepting one match would do to the number of nodes."""

    root: Address
    leaving: frozenset[Address]
    arriving: int


def _effect_of(match: Match) -> _Effect:
    if edit := match.preview():
        leaving, arriving = _really_removed(edit), len(_lasting(edit.added))
    else:  # It waits for an opset, at which it becomes one operator.
        leaving, arriving = list(match.site.nodes), 1
    return _Effect(Address.of(match.site.root), frozenset(map(Address.of, leaving)), arriving)


def _saved_by(accepted: Match) -> int:
    """This needs no estimate. A node that several matches shared has gone with the last."""
    edit = accepted.accepted_edit
    assert edit
    return len(_really_removed(edit)) - len(_lasting(edit.added))


def _really_removed(edit: Edit) -> list[Node]:
    """A number that the replacement only writes again is no saving, though it becomes an initializer."""
    rewritten = {_number_in(node) for node in edit.added} - {None}
    return [node for node in _lasting(edit.removed) if _number_in(node) not in rewritten]


def _number_in(node: Node) -> Hashable:
    known = constant_of(node.outputs[0]) if node.op == "Constant" else None
    return known.key if known else None


def _lasting(nodes: Iterable[Node]) -> list[Node]:
    """Without the new Constants and Identities, which an export turns into initializers or leaves out."""
    return [node for node in nodes if not node.is_provisional]


class Savings:
    """How many nodes matches would save. A step changes few of them, so what is worked out is kept."""

    def __init__(self) -> None:
        self._effects: dict[Subject, _Effect] = {}
        self._latest: dict[tuple[Proposer, State], tuple[list[Match], int]] = {}  # A sample, and its total.

    def of(self, rule: Proposer, state: State, matches: list[Match]) -> int:
        if not matches:
            return 0
        sample = matches[:_SAMPLE]
        earlier, total = self._latest.get((rule, state), ([], 0))
        if len(sample) != len(earlier) or not all(map(is_, sample, earlier)):
            total = sum(map(_saved_by, sample)) if state is State.ACCEPTED else self._total(sample)
            self._latest[rule, state] = sample, total
        return round(total * len(matches) / len(sample))

    def _total(self, matches: list[Match]) -> int:
        """A node goes only once, and a match whose root has gone with another saves nothing."""
        gone: set[Address] = set()
        arriving = 0
        for match in reversed(matches):  # A later match may contain an earlier one.
            effect = self._effects.get(match.subject)
            if effect is None:
                effect = self._effects[match.subject] = _effect_of(match)
            if effect.root not in gone:
                gone |= effect.leaving
                arriving += effect.arriving
        return len(gone) - arriving


class Summary:
    """Of one rule, whatever the filters show."""

    def __init__(self, rule: Proposer, listing: Listing, savings: Savings) -> None:
        self.rule = rule
        shelves = [listing.shelf(rule, state) for state in _STATES]
        self.ready, self.waiting, self.accepted, self.rejected, self.blocked = shelves
        self.decided = len(self.accepted) + len(self.rejected)
        self.undecided = len(self.ready) + len(self.waiting)
        self.found = self.decided + self.undecided
        self._evidence = listing.review.evidence
        self._savings = savings

    @cached_property
    def saved(self) -> int:
        """Nodes fewer, if all but the rejected matches are accepted."""
        shelves = {State.ACCEPTED: self.accepted, State.READY: self.ready, State.WAITING: self.waiting}
        return sum(self._savings.of(self.rule, state, matches) for state, matches in shelves.items())

    @property
    def opset(self) -> int:
        """The one that its waiting matches need."""
        return self.waiting[0].assessment.opset

    @cached_property
    def tally(self) -> Tally:
        matches = [*self.accepted, *self.ready, *self.waiting] if self.found <= _MOST_TALLIED else []
        return self._evidence.tally(matches)

    @property
    def differing(self) -> int:
        return self.tally.verdicts[Verdict.DIFFERS]

    @cached_property
    def excluded(self) -> list[str]:
        """The target's objection to each match that it blocks."""
        results = (result for match in self.blocked for result in match.assessment.results)
        return [each.detail for each in results if each.about == ALLOWS and each.outcome is Outcome.FAILED]

    @property
    def lacks_shapes(self) -> bool:
        """Whether input shapes might unblock a match."""
        unknown = next((match for match in self.blocked if not match.assessment.failed), None)
        return unknown is not None and any(map(asks_for_shapes, unknown.checks))
