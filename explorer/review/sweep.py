"""Accepting matches until none is left, or until it is clear that this would never end."""

from collections.abc import Callable, Container

from explorer.errors import ExplorerError
from explorer.review.board import Board
from explorer.review.findings import Match
from explorer.review.ledger import Decision, Ledger
from explorer.rulebook.checks import READY
from explorer.rulebook.rule import Rule

MAX_GENERATIONS = 50


def sweep(ledger: Ledger, board: Board, rules: Container[type[Rule]], progress: Callable[[int], None]) -> int:
    todo, accepted = list(board.shelf(READY)), 0
    limit = 10 * len(ledger.graph) + 100  # Stops rules that double their matches long before generation 50.
    while todo:
        # The larger of two overlapping matches goes first.
        batch, todo = sorted(todo, key=lambda match: (-len(match._site.nodes), match._key)), []
        for match in batch:
            is_open = match._rule in rules and match.state == READY and board.is_current(match)
            if is_open and not ledger.is_spared(match):
                if match._site.root.generation >= MAX_GENERATIONS or accepted >= limit:
                    raise _endless(ledger.decisions[-MAX_GENERATIONS:], match)
                todo += ledger.decide("accept", match)
                progress(accepted := accepted + 1)
    return accepted


def _endless(recent: list[Decision], match: Match) -> ExplorerError:
    rules = sorted({match.rule, *(d.match.rule for d in recent if d.match and d.match._site.root.generation)})
    cause = (
        "keeps matching its own result"
        if len(rules) == 1
        else "keep undoing or matching each other's results"
    )
    return ExplorerError(
        f"Accepting all does not end, since {' and '.join(rules)} {cause}; "
        "nothing was changed, so accept one rule or one match at a time."
    )
