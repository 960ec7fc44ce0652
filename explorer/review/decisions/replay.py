"""Turning decisions into a recipe's entries, and making such entries again on the original model."""

from collections.abc import Iterable
from typing import NamedTuple

from explorer.errors import ExplorerError
from explorer.graph.edit import splice
from explorer.graph.inference.shapes import InputShapes
from explorer.graph.storage.source import Source
from explorer.review.decisions.recipe import Entry, MatchEntry, UpgradeEntry
from explorer.review.decisions.working_model import Action, Address, Decision, WorkingModel
from explorer.review.index.match import Match
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import Assessment, Outcome, State
from explorer.rulebook.guards import CHANGES_SOMETHING


class Replayed(NamedTuple):
    model: WorkingModel
    skipped: dict[int, str]  # For each entry that no longer applies, its position and the reason.


def entry_of(decision: Decision) -> Entry:
    match = decision.match
    if match is None:
        return UpgradeEntry(opset=decision.opset or 0)
    address = Address.of(match.site.root)
    return MatchEntry(
        action="accept" if decision.action is Action.ACCEPT else "reject",
        rule=match.rule,
        graph=address.scope,
        root=address.output,
        fingerprint=match.fingerprint,
        keeps_identity=decision.keeps_identity,
    )


def replay(source: Source, input_shapes: InputShapes, entries: Iterable[Entry], catalog: Catalog) -> Replayed:
    """The original with these decisions made again, leaving out those that no longer apply.

    The first release left an Identity wherever a rule passed a value on, and a later decision in one of its
    recipes may count on that node. Such a recipe is followed in that way, and the decisions record it.
    """
    entries = list(entries)
    usual = _follow_all(source, input_shapes, entries, catalog)
    if not usual.skipped or not _may_count_on_an_identity(usual.model, [entries[i] for i in usual.skipped]):
        return usual
    keeping = [
        entry.model_copy(update={"keeps_identity": True}) if isinstance(entry, MatchEntry) else entry
        for entry in entries
    ]
    other = _follow_all(source, input_shapes, keeping, catalog)
    return other if other.skipped.keys() < usual.skipped.keys() else usual


def _follow_all(
    source: Source, input_shapes: InputShapes, entries: list[Entry], catalog: Catalog
) -> Replayed:
    model, skipped = WorkingModel.start(source, input_shapes), {}
    for i, entry in enumerate(entries):
        try:
            if isinstance(entry, UpgradeEntry):
                model = model.upgraded(entry.opset)
            else:
                _follow(model, entry, catalog)
        except ExplorerError as error:
            skipped[i] = str(error)
    return Replayed(model, skipped)


def _follow(model: WorkingModel, entry: MatchEntry, catalog: Catalog) -> None:
    """Nothing changes if the entry no longer applies."""
    match = _find(model, entry, catalog)
    replacement = match.assessment.replacement
    if entry.action == "reject":
        model.reject(match)
    elif entry.keeps_identity and replacement and _passes_a_value_on(match.assessment):
        edit = splice.plan(match.site.root, replacement, match.rule, keep_identity=True)
        model.push(Decision(Action.ACCEPT, match, edit=edit, keeps_identity=True))
    elif match.state is State.READY:
        model.accept(match)
    else:
        raise ExplorerError(f"that match is not ready. {match.reasons[0]}")


def _find(model: WorkingModel, entry: MatchEntry, catalog: Catalog) -> Match:
    proposer = catalog.by_name.get(entry.rule)
    if proposer is None and "→" in entry.rule:
        raise ExplorerError("the proposal makes no change of that kind; is it the one that was reviewed?")
    if proposer is None:
        raise ExplorerError(f"there is no rule {entry.rule!r}; add it with --rules or rules=.")
    root = model.node_at(Address(entry.graph, entry.root))
    if root is None or root.first_output_name != entry.root:
        raise ExplorerError("the model has no such value; is this the right model?")
    assessment = proposer.assess(root)
    match = Match(proposer, assessment) if assessment else None
    if match is None or match.fingerprint != entry.fingerprint:
        raise ExplorerError("the nodes there are not those that were reviewed; review that site again.")
    if match.id in model.rejected:
        raise ExplorerError("that match is already rejected; remove one of the two decisions.")
    return match


def _passes_a_value_on(assessment: Assessment) -> bool:
    """Whether this is such a match, and one that is ready or would merely put an Identity for an Identity."""
    nodes = assessment.replacement.nodes if assessment.replacement else []
    return (
        any(node.is_provisional and node.op == "Identity" for node in nodes)
        and assessment.opset == assessment.site.root.scope.opset
        and all(r.outcome is Outcome.PASSED or r.about == CHANGES_SOMETHING for r in assessment.results)
    )


def _may_count_on_an_identity(model: WorkingModel, skipped: list[Entry]) -> bool:
    if any(decision.edit and decision.edit.passed_on for decision in model.decisions):
        return True
    roots = (
        model.node_at(Address(entry.graph, entry.root)) for entry in skipped if isinstance(entry, MatchEntry)
    )
    return any(root and root.op == "Identity" for root in roots)
