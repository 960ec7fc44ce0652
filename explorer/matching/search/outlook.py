"""The faults that a goal is sure to cost, told at a glance. Most forks of a search cannot afford theirs."""

from functools import lru_cache
from itertools import combinations

from explorer.graph.graph import Value
from explorer.matching.patterns.copies import COPYING_OPS
from explorer.matching.patterns.found import Found
from explorer.matching.patterns.pieces import Call, Choice, Output, Piece, calls_in, walk
from explorer.matching.search.alignment import Alignment


class Outlook:
    """For the sites at which each of the `lacking` calls costs a fault."""

    def __init__(self, pattern: Piece, lacking: frozenset[Call]) -> None:
        self.repeated = _repeated_pieces(pattern)  # Their faults may be paid for in another place.
        self._in_repeated = set(walk(*self.repeated))
        self._lacking = lacking
        self._debts: dict[Piece, int] = {}

    def cost(self, state: Alignment, piece: Piece, found: Found) -> int:
        op = found.producer.op if isinstance(found, Value) and found.producer else ""
        is_amiss = piece.heads is not None and op not in piece.heads and op not in COPYING_OPS
        if piece in self._in_repeated and (piece in self.repeated or state.bindings.has_seen(piece)):
            return is_amiss and found not in [fault.goal.found for fault in state.faults]
        return self._debt(piece) or is_amiss

    def cost_of_open_goals(self, state: Alignment) -> int:
        """Two goals for one piece may need only one fault, so those are left out."""
        return sum([self.cost(state, g.piece, g.found) for g in state.goals if g.piece not in self.repeated])

    def _debt(self, piece: Piece) -> int:
        """The lacking calls in the spelling that has the fewest. One wrong output excuses all that lie behind it."""
        if piece not in self._debts:
            parts = [self._debt(child) for child in piece.children]
            debt = min(parts) if isinstance(piece, Choice) else sum(parts) + (piece in self._lacking)
            self._debts[piece] = 0 if piece in self.repeated or isinstance(piece, Output) else debt
        return self._debts[piece]


outlook_of = lru_cache(maxsize=4096)(Outlook)


@lru_cache(maxsize=256)
def _repeated_pieces(pattern: Piece) -> frozenset[Piece]:
    """Those that one spelling may use in two places, which lie under two arguments of one operator."""
    repeated: set[Piece] = set()
    for call in calls_in(pattern):
        places = [{(call, i, child), *_places_in(child)} for i, child in enumerate(call.children)]
        for some, others in combinations(places, 2):
            pieces = {piece for _, _, piece in some}
            repeated.update(piece for _, _, piece in others - some if piece in pieces)
            pieces = {piece for _, _, piece in others}
            repeated.update(piece for _, _, piece in some - others if piece in pieces)
    return frozenset(repeated)


def _places_in(piece: Piece) -> list[tuple[Piece, int, Piece]]:
    return [(parent, i, child) for parent in walk(piece) for i, child in enumerate(parent.children)]
