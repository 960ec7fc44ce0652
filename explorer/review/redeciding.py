"""Changing what the decisions rest on, or taking some back. The others are made again, and checked.

Each such change is one step, which can be undone.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from explorer.errors import ExplorerError, count
from explorer.evidence.comparison import Verdict
from explorer.graph.inference.input_shapes import InputShapes
from explorer.paths import PathLike
from explorer.review import proposing
from explorer.review.checking import Request, compare_many
from explorer.review.decisions import digests
from explorer.review.decisions.basis import Basis, shapes_of
from explorer.review.decisions.entries import Entry
from explorer.review.decisions.replay import Replayed, entry_of, replay
from explorer.review.decisions.working_model import Decision
from explorer.review.evidence import Tally
from explorer.review.index.match import Match
from explorer.review.review import Review, catalog_for
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.targets.choosing import target_of

# Why a decision may no longer be what the user accepted, given its entry's position; empty if it is.
Doubt = Callable[[int, Decision], str]
WIDER_SHAPES = "the input shapes changed"


class Lost(NamedTuple):
    """A decision that no longer applies."""

    entry: Entry
    reason: str


class News(NamedTuple):
    """What the user has to be told of a change."""

    lost: Sequence[Lost] = ()
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        sentences = list(self.notes)
        if self.lost:
            number = count(len(self.lost), "decision no longer applies", "decisions no longer apply")
            first = self.lost[0]
            sentences.append(f"{number}, from '{first.entry}' on: {first.reason} undo() goes back.")
        return " ".join(sentences)


class Remade(NamedTuple):
    """A review that is ready to take the place of the present one."""

    basis: Basis
    rules: Catalog
    replayed: Replayed
    news: News

    def adopt(self, review: Review) -> News:
        with review.history.step():
            review.rules, review.history.basis = self.rules, self.basis
            review.history.model = self.replayed.model
        return self.news


def remake(
    review: Review,
    basis: Basis,
    rules: Catalog,
    entries: Sequence[Entry],
    doubt: Doubt,
    *,
    keeps_changes: bool = False,
    holds_to_own_opset: bool = False,
) -> Remade:
    """Make these decisions on another basis. An accepted rewrite that is in doubt is run, and stays if it agrees.

    With `keeps_changes`, the proposal's changes stay whatever their verdicts.
    """
    catalog = catalog_for(rules, basis)
    replayed = partial(
        replay, review.source, basis.input_shapes, entries, catalog, holds_to_own_opset=holds_to_own_opset
    )
    result = replayed()
    refuted, notes = _run_those_in_doubt(review, basis, result, doubt)
    if keeps_changes:
        refuted = {i: why for i, why in refuted.items() if not basis.is_on_a_change(result.made[i])}
    if refuted:
        result = replayed(refuted=refuted)
    lost = [Lost(entries[position], reason) for position, reason in sorted(result.skipped.items())]
    return Remade(basis, rules, result, News(lost, notes))


def _run_those_in_doubt(
    review: Review, basis: Basis, replayed: Replayed, doubt: Doubt
) -> tuple[dict[int, str], list[str]]:
    """The reasons against those that do not agree, by position, and a sentence for each doubt."""
    in_doubt: dict[str, dict[Match, int]] = {}
    for position, decision in replayed.made.items():
        if decision.match and decision.edit and (why := doubt(position, decision)):
            in_doubt.setdefault(why, {})[decision.match] = position
    refuted, notes = {}, []
    for why, positions in in_doubt.items():
        results = compare_many(review, list(positions), Request(basis.inputs, basis.tolerance))
        if why == WIDER_SHAPES and basis.inputs.feeds:  # Those have only the old shapes.
            agreeing = [match for match, result in results.items() if result.verdict is Verdict.AGREES]
            results |= compare_many(review, agreeing, Request(None, basis.tolerance))
        for match, result in results.items():
            if result.verdict is not Verdict.AGREES:
                outcome = "differs" if result.verdict is Verdict.DIFFERS else "cannot be run"
                refuted[positions[match]] = f"{why}, and the rewrite now {outcome}."
        tally = Tally(Counter(result.verdict for result in results.values()), 0)
        again = count(len(results), "accepted rewrite was", "accepted rewrites were")
        notes.append(f"Since {why}, {again} run again: {tally}.")
    return refuted, notes


def _again(
    review: Review,
    decisions: list[Decision],
    basis: Basis,
    rules: Catalog,
    *,
    holds_to_own_opset: bool = False,
) -> Remade:
    """Some of the review's own decisions."""
    are_shapes_wider = not shapes_imply(basis.input_shapes, review.basis.input_shapes)

    def doubt(position: int, new: Decision) -> str:
        old = decisions[position]
        assert old.match and new.match
        if review.basis.is_on_a_change(old):  # It has no conditions that would notice.
            return WIDER_SHAPES if are_shapes_wider else ""
        is_other_rule = new.match.proposer is not old.match.proposer
        is_changed = is_other_rule and digests.of_all_it_wrote(old) != digests.of_all_it_wrote(new)
        return f"the rule {new.match.rule} changed" if is_changed else ""

    entries = list(map(entry_of, decisions))
    return remake(review, basis, rules, entries, doubt, holds_to_own_opset=holds_to_own_opset)


def shapes_imply(new: InputShapes, old: InputShapes) -> bool:
    """Whether all inputs of the new shapes have the old ones too."""
    named: dict[str, int | str] = {}
    for name, dims in old.items():
        if len(new.get(name, ())) != len(dims):
            return False
        for was, now in zip(dims, new.get(name, ()), strict=True):
            if now != (named.setdefault(was, now) if isinstance(was, str) else was):
                return False
    return True


# Changing the basis


def use_target(review: Review, given: int | PathLike | None, python: PathLike | None = None) -> News:
    """Choose a target as a user names it, or none."""
    target = target_of(given, python)
    with review.lock:
        if target == review.basis.target:
            return News()
        review.refuse_target(target)
        basis = review.basis.choosing(target=target)
        return _again(review, review.model.decisions, basis, review.rules, holds_to_own_opset=True).adopt(
            review
        )


def use_input_shapes(review: Review, given: InputShapes) -> News:
    shapes = shapes_of(given)
    with review.lock:
        if shapes == review.basis.input_shapes:
            return News()
        proposal = review.proposal and proposing.cut(review.proposal.origin, review.source, shapes)
        basis = replace(review.basis.choosing(input_shapes=shapes), proposal=proposal)
        lost, notes = _again(review, review.model.decisions, basis, review.rules).adopt(review)
    return News(lost, [*notes, *proposing.notes_on_shapes(proposal.origin if proposal else None, shapes)])


# Changing the rules


def use_rules(review: Review, rules: Catalog) -> News:
    """Decisions are made again with the rules that replace theirs, so that no old rewrite lingers."""
    with review.lock:
        decided = (decision.match for decision in review.model.decisions if decision.match)
        if any(rules.by_name.get(match.rule, match.proposer) is not match.proposer for match in decided):
            return _again(review, review.model.decisions, review.basis, rules).adopt(review)
        review.rules = rules
        review.history.changed()
        return News()


def take_up_redefinitions(review: Review) -> News:
    """Use the rules whose notebook cells have run again."""
    proposers = review.redefinitions.take(review.rules.by_name)
    return use_rules(review, review.rules.with_rules([*review.rules, *proposers])) if proposers else News()


# Taking decisions back


def dependents(review: Review, unwanted: Iterable[Decision | Match]) -> list[Decision]:
    """The later decisions that cannot stand without these."""
    return _without(review, unwanted)[1]


def take_back(review: Review, unwanted: Iterable[Decision | Match]) -> list[Decision]:
    """Returns the dependents, which go too."""
    with review.lock:
        remade, lost = _without(review, unwanted)
        remade.adopt(review)
    return lost


def _without(review: Review, unwanted: Iterable[Decision | Match]) -> tuple[Remade, list[Decision]]:
    decisions = review.model.decisions
    known = set(decisions)
    # A decision from before a replay is another object, but of the same match or opset.
    by_subject = {decision.match or decision.opset: decision for decision in decisions}
    gone: set[Decision | None] = set()
    for item in unwanted:
        if isinstance(item, Decision):
            gone.add(item if item in known else by_subject.get(item.match or item.opset))
        else:
            gone.add(by_subject.get(item))
    if None in gone:
        raise ExplorerError("That is none of this session's decisions; choose one from session.decisions.")
    kept = [decision for decision in decisions if decision not in gone]
    remade = _again(review, kept, review.basis, review.rules)
    return remade, [kept[position] for position in sorted(remade.replayed.skipped)]
