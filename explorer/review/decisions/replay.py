"""Turning decisions into plain entries, and making such entries again on the original model."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from explorer.errors import ExplorerError
from explorer.graph.graph import Node
from explorer.graph.inference.input_shapes import InputShapes
from explorer.graph.storage.source import Source
from explorer.review.decisions.entries import Entry, MatchEntry, OpsetEntry
from explorer.review.decisions.leftover_identities import LeftoverIdentity, leaving_an_identity
from explorer.review.decisions.site_vetting import vet
from explorer.review.decisions.working_model import Action, Address, Decision, WorkingModel
from explorer.review.index.match import Match
from explorer.rulebook.catalog import Catalog, is_beyond_the_target
from explorer.rulebook.checks import Assessment, State
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets.opset_targets import StandardOnnx
from explorer.rulebook.targets.target import ALLOWS


class Replayed(NamedTuple):
    model: WorkingModel
    made: dict[int, Decision]  # By the entry's position.
    skipped: dict[int, str]  # For each entry that no longer applies, the reason.


class _NoSuchSite(ExplorerError):
    """An entry's nodes are not in the model."""


def entry_of(decision: Decision) -> Entry:
    match = decision.match
    if match is None:
        return OpsetEntry(
            action="lower" if decision.action is Action.LOWER else "upgrade",
            opset=decision.opset or 0,
            step=decision.step,
        )
    address = Address.of(match.site.root)
    return MatchEntry(
        action="accept" if decision.action is Action.ACCEPT else "reject",
        rule=match.rule,
        graph=address.scope,
        root=address.output,
        fingerprint=match.fingerprint,
        step=decision.step,
        keeps_identity=isinstance(match.assessment, LeftoverIdentity),
        beyond_target=bool(decision.edit)
        and all(result.about != ALLOWS for result in match.assessment.results),
    )


def replay(
    source: Source,
    input_shapes: InputShapes,
    entries: Iterable[Entry],
    catalog: Catalog,
    *,
    holds_to_own_opset: bool = False,
    refuted: Mapping[int, str] = {},
) -> Replayed:
    """The original with these decisions made again, leaving out those that no longer apply.

    They are held to the catalog's target. Where it has none, a decision counts as asking for its rule's operators, and
    one that is `beyond_target` stands, unless `holds_to_own_opset`. Those at the `refuted` positions are skipped too,
    for the reasons given.
    """
    model, made, skipped = WorkingModel.start(source, input_shapes), {}, {}
    is_lenient = catalog.target is None and not holds_to_own_opset
    if is_lenient:
        catalog = catalog.asking_for(catalog.unasked)
    for position, entry in enumerate(entries):
        if position in refuted:
            skipped[position] = refuted[position]
            continue
        model.step = entry.step
        try:
            if isinstance(entry, MatchEntry):
                _follow(model, entry, _find(model, entry, catalog, is_lenient), catalog)
            elif entry.action == "upgrade":
                opset = _nearest_allowed(entry.opset, model, catalog)
                model = model.upgraded(opset)
                if opset < entry.opset:
                    skipped[position] = f"the target is {catalog.target}, so the upgrade stops there."
            else:
                model = _lowered(model, entry.opset, catalog)
            made[position] = model.decisions[-1]
        except _NoSuchSite as error:
            skipped[position] = "it may have built on one that no longer applies." if skipped else str(error)
        except ExplorerError as error:
            skipped[position] = str(error)
    return Replayed(model, made, skipped)


def _nearest_allowed(opset: int, model: WorkingModel, catalog: Catalog) -> int:
    """Stopping at the target keeps the later decisions that need no more."""
    if target := catalog.target:
        if isinstance(target, StandardOnnx) and model.graph.opset < target.opset < opset:
            opset = target.opset
        target.refuse_opset(model.graph, opset)
    return opset


def _lowered(model: WorkingModel, opset: int, catalog: Catalog) -> WorkingModel:
    """For a higher target than the one of that time, lowering stops there."""
    target = catalog.target
    if not (target and target.needs_lowering(model.graph)):
        raise ExplorerError("the target does not ask for a lower opset.")
    return model.lowered(max(opset, target.opset), target.ir_version)


def _follow(model: WorkingModel, entry: MatchEntry, match: Match, catalog: Catalog) -> None:
    if entry.action == "reject":
        model.reject(match)
    elif match.state is not State.READY:
        raise ExplorerError(f"that match is not ready. {match.reasons[0]}")
    elif complaint := vet(match, catalog.target, judges_the_rule=False):
        raise ExplorerError(f"{complaint}.")
    else:
        model.accept(match)


def _find(model: WorkingModel, entry: MatchEntry, catalog: Catalog, is_lenient: bool) -> Match:
    proposer = catalog.by_name.get(entry.rule)
    if proposer is None and entry.is_on_a_change:
        raise ExplorerError("the proposal makes no change of that kind; is it the one that was reviewed?")
    if proposer is None:
        raise ExplorerError(f"there is no rule {entry.rule!r}; add it with --rules or rules=.")
    root = model.node_at(Address(entry.graph, entry.root))
    if root is None or root.first_output_name != entry.root:
        raise _NoSuchSite("the model has no such value; is this the right model?")
    if not catalog.is_called_for(proposer, root):
        raise ExplorerError("that node is not in the target's way.")
    assessment = catalog.assess(proposer, root)
    if assessment is None and entry.by_root:
        assessment = _a_step_earlier(root, proposer, catalog)
    if assessment and is_lenient and entry.beyond_target and is_beyond_the_target(assessment):
        assessment = proposer.assess(assessment.site.root)
    if assessment and entry.keeps_identity and entry.action == "accept":
        assessment = leaving_an_identity(assessment)
    match = Match(proposer, assessment) if assessment else None
    if match is None or not _was_reviewed(match, entry):
        raise _NoSuchSite("the nodes there are not those that were reviewed; review that site again.")
    if match.id in model.rejected:
        raise ExplorerError("that match is already rejected; remove one of the two decisions.")
    return match


def _a_step_earlier(root: Node, proposer: Proposer, catalog: Catalog) -> Assessment | None:
    """The rule that wrote this node may by now end in one step more."""
    makers = [value.producer for value in root.inputs if value and value.producer and root.generation]
    found = (catalog.assess(proposer, node) for node in makers if node.generation == root.generation)
    return next(filter(None, found), None)


def _was_reviewed(match: Match, entry: MatchEntry) -> bool:
    if entry.by_root and any(node.generation for node in match.site.nodes):
        return True
    return match.fingerprint == entry.fingerprint
