"""The order in which "accept all" takes matches, until none is left or it is clear that this would never end."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count

from explorer.errors import ExplorerError
from explorer.graph.opsets.lowering import CannotLower
from explorer.review.decisions.history import History
from explorer.review.decisions.site_vetting import block_those_like, vet
from explorer.review.decisions.upgrading import upgraded_for
from explorer.review.decisions.working_model import Decision, WorkingModel
from explorer.review.index.match import Match, in_order
from explorer.review.index.match_index import MatchIndex
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer

MAX_GENERATIONS = 50


def accept_all(
    history: History,
    catalog: Catalog,
    rules: Iterable[Proposer],
    only: Callable[[Match], bool],
    progress: Callable[[int], None],
    *,
    may_lower: bool,
) -> int:
    """The matches of these rules, as one step. Where a target allows it, the model is upgraded as they need.

    If it `may_lower`, the model is lowered to its target as soon as nothing is in the way.
    """
    wanted = dict.fromkeys(rules)
    needed = catalog.with_those_yielded_to(wanted)
    idle = [other for other in catalog if other not in needed]

    def is_wanted(match: Match) -> bool:
        return match.proposer in wanted and only(match)

    def try_to_lower() -> bool:
        target, graph = catalog.target, history.model.graph
        if not (target and may_lower and target.needs_lowering(graph)) or target.first_obstacle_in(graph):
            return False
        with suppress(CannotLower):  # The export says why.
            history.model = history.model.lowered(target.opset, target.ir_version)
        return history.model.graph is not graph

    total = 0
    with history.step():
        if catalog.target and not catalog.target.finds_obstacles_in(history.model.graph):
            try_to_lower()  # At once, so that the matches are found only once.
        while True:
            if catalog.target:
                history.model = upgraded_for(wanted, history.model, catalog, only)
            index = history.model.index(catalog)
            ready = index.among(wanted, State.READY)
            with index.putting_off(idle):
                accepted = accept_until_done(history.model, index, ready, is_wanted, progress)
            total += accepted
            # An accepted match may have enabled one that waits.
            if not (try_to_lower() or (accepted and catalog.target)):
                return total


def accept_until_done(
    model: WorkingModel,
    index: MatchIndex,
    ready: Iterable[Match],
    is_wanted: Callable[[Match], bool],
    progress: Callable[[int], None],
) -> int:
    """Starts with the `ready` matches, and returns how many were accepted."""
    queue, accepted = _Queue(is_wanted), 0
    queue.add(ready)
    limit = 10 * len(model.graph) + 100  # Stops rules that double their matches long before generation 50.
    while queue:
        with index.setting_crowds_aside() as found_later:
            while match := queue.take():
                if not index.is_current(match) or model.overlaps_rejected(match):
                    continue
                if vet(match, index.catalog.target):
                    queue.add(block_those_like(match, index))
                    continue
                if match.site.root.generation >= MAX_GENERATIONS or accepted >= limit:
                    raise _endless(model.decisions[-MAX_GENERATIONS:], match)
                queue.add(model.accept(match))
                accepted += 1
                progress(accepted)
        queue.add(found_later)
    return accepted


class _Queue:
    """The matches to accept, larger ones first, since of two that overlap the larger should win.

    A new match takes its place at once, so that no cleanup spoils a fusion that an edit has just uncovered.
    """

    def __init__(self, is_wanted: Callable[[Match], bool]) -> None:
        self._is_wanted = is_wanted
        self._arrivals = count()
        self._heap: list[tuple[int, object, str, int, Match]] = []

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, matches: Iterable[Match]) -> None:
        for match in matches:
            if match.state is State.READY and self._is_wanted(match):
                heappush(self._heap, (-len(match.site.nodes), *in_order(match), next(self._arrivals), match))

    def take(self) -> Match | None:
        return heappop(self._heap)[-1] if self._heap else None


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
