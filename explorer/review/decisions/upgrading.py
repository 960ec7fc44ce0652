"""Finding the lowest opset that serves the matches that wait for one."""

from collections.abc import Callable, Collection, Iterable

from explorer.review.decisions.site_vetting import vet
from explorer.review.decisions.working_model import Address, WorkingModel
from explorer.review.index.match import Match
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer

_WIDELY_SUPPORTED_OPSET = 21


def waiting_matches(wanted: Collection[Proposer], model: WorkingModel, catalog: Catalog) -> list[Match]:
    waiting = model.index(catalog).among(wanted, State.WAITING)
    return [match for match in waiting if not model.overlaps_rejected(match)]


def worth_an_upgrade(wanted: Collection[Proposer], model: WorkingModel, catalog: Catalog) -> list[Match]:
    """The matches that "auto" serves. Only a target, or asking for a rule, leads past what most runtimes load."""
    return [
        match
        for match in waiting_matches(wanted, model, catalog)
        if catalog.target
        or match.rule not in catalog.unasked
        or match.assessment.opset <= max(_WIDELY_SUPPORTED_OPSET, model.graph.opset)
    ]


def upgraded_for(
    wanted: Collection[Proposer], model: WorkingModel, catalog: Catalog, only: Callable[[Match], bool]
) -> WorkingModel:
    """The model at the lowest opset that serves the waiting matches of these proposers.

    After an upgrade every match has to be found anew. So the first waiting matches of the proposers that name the
    newest opset give a guess, and all others are only looked for at that opset.
    """
    steps, index = [model], model.index(catalog)

    def serve(waiting: Iterable[Match]) -> bool:
        upgraded = _serving(list(filter(only, waiting)), steps[-1], catalog)
        if is_raised := upgraded is not steps[-1]:
            steps.append(upgraded)
        return is_raised

    newer = {each.about.opset for each in wanted if each.about.opset > model.graph.opset}
    for opset in sorted(newer, reverse=True):
        firsts = (index.first(State.WAITING, each) for each in wanted if each.about.opset == opset)
        if serve(match for match in firsts if match and not model.overlaps_rejected(match)):
            break
    while serve(waiting_matches(wanted, steps[-1], catalog)):
        pass  # An upgrade may uncover a match that needs a further one, as where it inlines a function.
    # The history gets one upgrade, however many it took to find the opset.
    return model.upgraded(steps[-1].graph.opset) if len(steps) > 2 else steps[-1]


def _serving(waiting: list[Match], model: WorkingModel, catalog: Catalog) -> WorkingModel:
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
    is_ready = assessment is not None and assessment.state is State.READY
    return bool(assessment and is_ready and not vet(Match(match.proposer, assessment), catalog.target))
