"""Finding the lowest opset that serves the matches that wait for one."""

from collections.abc import Callable, Collection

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
    guess = model
    for opset in sorted({proposer.about.opset for proposer in wanted}, reverse=True):
        if guess is model and opset > model.graph.opset:
            index = model.index(catalog)
            firsts = (index.first(State.WAITING, each) for each in wanted if each.about.opset == opset)
            unrejected = (match for match in firsts if match and not model.overlaps_rejected(match))
            guess = _serving(list(filter(only, unrejected)), model, catalog)
    final = _serving(list(filter(only, waiting_matches(wanted, guess, catalog))), guess, catalog)
    is_in_two_steps = guess is not model and final is not guess
    return model.upgraded(final.graph.opset) if is_in_two_steps else final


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
