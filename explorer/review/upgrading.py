"""Finding the lowest opset that serves the matches that wait for one."""

from collections.abc import Callable

from explorer.review.match import Match
from explorer.review.working_model import Address, WorkingModel
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import State


def waiting_matches(model: WorkingModel, catalog: Catalog, is_wanted: Callable[[Match], bool]) -> list[Match]:
    waiting = model.index(catalog).by_state(State.WAITING)
    return [match for match in waiting if is_wanted(match) and not model.overlaps_rejected(match)]


def upgraded_for(waiting: list[Match], model: WorkingModel, catalog: Catalog) -> WorkingModel:
    """The model at the lowest opset that serves these matches, or as it is if none would be served.

    A match may turn out to be blocked once it stops waiting, and the opset is not raised for such a one.
    """
    while waiting:
        opset = max(match.assessment.opset for match in waiting)
        upgraded = model.upgraded(max(opset, model.graph.opset))  # A function may lag behind its model.
        if any(_is_served(match, upgraded, catalog) for match in waiting if match.assessment.opset == opset):
            return upgraded
        waiting = [match for match in waiting if match.assessment.opset < opset]
    return model


def _is_served(match: Match, upgraded: WorkingModel, catalog: Catalog) -> bool:
    root = upgraded.node_at(Address.of(match.site.root))
    if root is None:  # Its function was inlined, so its matches are elsewhere now.
        return True
    assessment = catalog.assess(match.proposer, root)
    return assessment is not None and assessment.state is State.READY
