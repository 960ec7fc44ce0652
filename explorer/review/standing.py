"""Where a review stands: what is decided, and what the evidence says of it."""

from collections import Counter
from typing import NamedTuple

from explorer.errors import brief
from explorer.evidence.comparison import Comparison, Verdict
from explorer.graph.proto import protos
from explorer.review.decisions.basis import Basis
from explorer.review.decisions.working_model import Address
from explorer.review.evidence import Record, Tally
from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.rulebook.targets.opset_targets import StandardOnnx


class Counts(NamedTuple):
    """How far the review has come. An optional rule's matches are alternatives, and not work that is left."""

    accepted: int
    rejected: int
    ready: int
    waiting: int  # For an opset.

    def __str__(self) -> str:
        return (
            f"{self.accepted:,} accepted, {self.rejected:,} rejected, {self.ready + self.waiting:,} to review"
        )


def counts(review: Review) -> Counts:
    with review.lock:
        index, model = review.index, review.model
        rules = index.with_matches(review.wanted())
        ready, waiting = (
            sum(len(index.ordered(state, rule)) for rule in rules) for state in (State.READY, State.WAITING)
        )
        spared = Counter(match.state for match in _spared(review) if match.proposer in rules)
        ready, waiting = ready - spared[State.READY], waiting - spared[State.WAITING]
        return Counts(len(model.accepted), len(model.rejected), ready, waiting)


def _spared(review: Review) -> set[Match]:
    """The matches that would rewrite a rejected site. Accepting all leaves them, so they are no work that is left."""
    model, index = review.model, review.index
    rejected = (decision.match for decision in model.rejected.values() if decision.match)
    nodes = {model.node_at(Address.of(node)) for match in rejected for node in match.site.nodes}
    near = {match for node in nodes if node for match in index.at(node)}
    return {match for match in near if match.id not in model.rejected and model.overlaps_rejected(match)}


class Standing(NamedTuple):
    """The report, the Export dialog and History all show this."""

    basis: Basis
    counts: Counts
    accepted: list[Match]
    changes: int  # Of the accepted matches, those that are the proposal's.
    tally: Tally  # Of the accepted matches.
    differing: list[tuple[Match, Comparison]]  # Among them.
    unchecked: list[Match]  # Among them.
    whole: list[Record]  # Of the model as it is now, those that differ first.
    caveats: list[str]


def standing(review: Review) -> Standing:
    evidence, basis, accepted = review.evidence, review.basis, review.model.accepted
    results = [(match, evidence.gravest(match.subject)) for match in accepted]
    return Standing(
        basis=basis,
        counts=counts(review),
        accepted=accepted,
        changes=sum(basis.is_on_a_change(decision) for decision in review.model.decisions if decision.edit),
        tally=evidence.tally(accepted),
        differing=[
            (match, result) for match, result in results if result and result.verdict is Verdict.DIFFERS
        ],
        unchecked=[match for match, result in results if result is None],
        whole=evidence.results(review.model.subject),
        caveats=[*notes_on_other_domains(review), *named_caveats(accepted, basis)],
    )


def notes_on_other_domains(review: Review) -> list[str]:
    """Those that the source had stay under any opset, and so do those that the user asked for without a target."""
    graph, target = review.graph, review.basis.target
    if target and not isinstance(target, StandardOnnx):
        return []
    functions = protos.functions(graph.skeleton)
    others = Counter(
        node.op
        for node in graph.nodes()
        if not protos.schema(node.op, node.scope.opset) and protos.callee(node.proto) not in functions
    )
    if not others:
        return []
    listed = brief(", ".join(f"{number:,} {op}" for op, number in others.most_common()))
    return [f"The model has nodes that are not standard ONNX at opset {target or graph.opset}: {listed}."]


def named_caveats(matches: list[Match], basis: Basis) -> list[str]:
    """Each caveat once, after the rules that have it."""
    rules_by_caveat: dict[str, list[str]] = {}
    for rule in dict.fromkeys(match.proposer for match in matches):
        if caveat := basis.caveat_of(rule):
            rules_by_caveat.setdefault(caveat, []).append(rule.name)
    return [f"{', '.join(rules)}: {caveat}" for caveat, rules in rules_by_caveat.items()]
