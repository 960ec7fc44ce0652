"""Accepting matches until none is left, or until it is clear that this would never end."""

from collections.abc import Callable

from explorer.errors import ExplorerError
from explorer.review.match import Match
from explorer.review.match_index import MatchIndex
from explorer.review.working_model import Decision, WorkingModel
from explorer.rulebook.checks import State

MAX_GENERATIONS = 50


def accept_until_done(
    model: WorkingModel,
    index: MatchIndex,
    is_wanted: Callable[[Match], bool],
    progress: Callable[[int], None],
) -> int:
    """Returns how many were accepted."""
    todo, accepted = list(index.by_state(State.READY)), 0
    limit = 10 * len(model.graph) + 100  # Stops rules that double their matches long before generation 50.
    while todo:
        batch, todo = sorted(todo, key=_larger_first), []
        for match in batch:
            is_open = match.state is State.READY and index.is_current(match)
            if not is_open or model.overlaps_rejected(match) or not is_wanted(match):
                continue
            if match.site.root.generation >= MAX_GENERATIONS or accepted >= limit:
                raise _endless(model.decisions[-MAX_GENERATIONS:], match)
            todo += model.accept(match)
            accepted += 1
            progress(accepted)
    return accepted


def _larger_first(match: Match) -> tuple[int, object]:
    """Of two matches that overlap, the larger one should win."""
    return -len(match.site.nodes), match.sort_key


def _endless(recent: list[Decision], match: Match) -> ExplorerError:
    on_new_nodes = (d.match for d in recent if d.match and d.match.site.root.generation)
    rules = sorted({match.rule, *(other.rule for other in on_new_nodes)})
    cause = (
        "keeps matching its own result"
        if len(rules) == 1
        else "keep undoing or matching each other's results"
    )
    return ExplorerError(
        f"Accepting all does not end, since {' and '.join(rules)} {cause}; "
        "nothing was changed, so accept one rule or one match at a time."
    )
