"""Taking up a recipe or an autosave, in place of the present review. Either is one step, which can be undone."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from explorer.changes.proposal import Proposal
from explorer.errors import ExplorerError, count
from explorer.evidence.tolerance import Tolerance
from explorer.paths import PathLike, user_path
from explorer.review import proposing
from explorer.review.decisions import digests
from explorer.review.decisions.basis import Basis, differences
from explorer.review.decisions.entries import MatchEntry
from explorer.review.decisions.replay import Replayed, replay
from explorer.review.decisions.working_model import Decision
from explorer.review.keeping import migration
from explorer.review.keeping.belongings import Belongings, is_meant, target_in
from explorer.review.keeping.recipe import Recipe, load
from explorer.review.redeciding import WIDER_SHAPES, Lost, News, Remade, remake, shapes_imply
from explorer.review.review import Review, catalog_for
from explorer.rulebook.targets.runtime_target import RuntimeTarget


def replay_recipe(review: Review, path: PathLike) -> News:
    """Every decision must apply. What the user has given this review takes precedence over the recipe's."""
    recipe, chosen = load(path), review.basis.as_chosen()
    for name, dims in recipe.input_shapes.items():
        if chosen.input_shapes.get(name, dims) != dims:
            raise ExplorerError(
                f"The recipe was made for {name} of shape {dims}; leave out your input shape."
            )
    with review.lock:
        remade = _Restorer(
            review, recipe, user_path(path), insists_on_proposal=chosen.proposal is not None
        ).remade(chosen)
        if remade.news.lost:
            entry, reason = remade.news.lost[0]
            number = min(remade.replayed.skipped) + 1
            raise ExplorerError(f"Decision {number} of the recipe, {entry}, does not apply: {reason}")
        return remade.adopt(review)


def resume(review: Review, recipe: Recipe, path: Path, *, python: str = "") -> News:
    """Make the decisions that still apply. What the user has given this review stays, unless that would cost some.

    `python` is an interpreter that the user has agreed to run.
    """
    with review.lock:
        restorer = _Restorer(review, recipe, path, insists_on_proposal=False, python=python)
        present, chosen = review.basis, review.basis.as_chosen()
        remade = restorer.remade(chosen)
        for less in (chosen.choosing(target=None), Basis()):
            if remade.news.lost and less != chosen:
                with suppress(ExplorerError):  # The recipe's own target may not be at hand.
                    remade = min(remade, restorer.remade(less), key=lambda each: len(each.news.lost))
        changed = differences(present, remade.basis)
        lost, notes = remade.adopt(review)
    return News(lost, [f"It has {', '.join(changed)}.", *notes] if changed else notes)


class _Restorer:
    """Makes a recipe's basis and its decisions again."""

    def __init__(
        self, review: Review, recipe: Recipe, path: Path, *, insists_on_proposal: bool, python: str = ""
    ) -> None:
        self._review = review
        self._allowed = [python, review.target.python if isinstance(review.target, RuntimeTarget) else ""]
        self._recipe = migration.with_its_proposal_spelled_out(recipe)
        self._insists_on_proposal = insists_on_proposal
        self._found = Belongings(review, self._recipe, path, insists_on_proposal=insists_on_proposal)

    def remade(self, given: Basis) -> Remade:
        """`given` takes precedence, where it says anything."""
        review, target = self._review, given.target or target_in(self._recipe, self._allowed)
        review.refuse_target(target)
        origin = self._found.origin or (given.proposal.origin if given.proposal else None)
        entry = self._recipe.proposal
        if origin and entry and origin.is_cut_as_version_2 != entry.cut_as_version_2:
            origin = replace(origin, is_cut_as_version_2=entry.cut_as_version_2)
        proposals: dict[str, Proposal] = {}  # By the input shapes for which each is cut.
        if review.proposal and review.proposal.origin is origin:
            proposals[str(review.basis.input_shapes)] = review.proposal

        def basis_for(recipe: Recipe) -> Basis:
            shapes = {**recipe.input_shapes, **given.input_shapes}
            if origin and str(shapes) not in proposals:
                proposals[str(shapes)] = proposing.cut(origin, review.source, shapes)
            tolerance = (
                given.tolerance if given.tolerance != Tolerance() else Tolerance(recipe.rtol, recipe.atol)
            )
            inputs = given.inputs if given.inputs.feeds else self._found.inputs
            basis = Basis(target, shapes, proposals.get(str(shapes)), tolerance, inputs)
            taken_over = {
                name
                for name in ("target", "input_shapes", "tolerance", "inputs")
                if getattr(basis, name) != getattr(given, name)
            }
            if origin and not (given.proposal and given.proposal.origin.model is origin.model):
                taken_over.add("proposal")
            return replace(basis, taken_over=frozenset(taken_over))

        def attempt(recipe: Recipe) -> Replayed:
            basis = replace(basis_for(recipe), target=None)
            return replay(
                review.source, basis.input_shapes, recipe.decisions, catalog_for(self._found.rules, basis)
            )

        recipe, notes = migration.migrated(self._recipe, review.source.skeleton, attempt)
        basis = basis_for(recipe)
        # A recipe without a digest cannot tell a change that has turned wrong from one that was accepted as it is.
        keeps_changes = self._insists_on_proposal or bool(
            recipe.proposal
            and not recipe.proposal.digest
            and self._found.origin
            and is_meant(self._found.origin, recipe.proposal)
        )
        doubt = partial(self._doubt, basis)
        remade = remake(
            review, basis, self._found.rules, recipe.decisions, doubt, keeps_changes=keeps_changes
        )
        lost = [self._with_the_real_cause(each) for each in remade.news.lost]
        notes += [
            *self._found.notes,
            *remade.news.notes,
            *_beyond_own_opset(remade),
            *proposing.notes_on_shapes(origin, basis.input_shapes),
        ]
        if self._found.trouble and not any(each.reason == self._found.trouble for each in lost):
            notes.append(self._found.trouble[0].upper() + self._found.trouble[1:])
        return remade._replace(news=News(lost, notes))

    def _doubt(self, basis: Basis, position: int, decision: Decision) -> str:
        recipe, entry = self._recipe, self._recipe.decisions[position]
        if not (basis.proposal and recipe.proposal and basis.is_on_a_change(decision)):
            assert isinstance(entry, MatchEntry)
            is_changed = entry.writes and entry.writes != digests.for_a_recipe(decision)
            return f"the rule {entry.rule} or what it writes changed" if is_changed else ""
        if not shapes_imply(basis.input_shapes, recipe.input_shapes):
            return WIDER_SHAPES
        if not is_meant(basis.proposal.origin, recipe.proposal):
            return f"{basis.proposal.name} does not hold what was reviewed"
        if recipe.proposal.digest:
            is_same = recipe.proposal.original == self._review.source.digest
            return "" if is_same else "the model is not the one that was reviewed"
        if recipe.proposal.optimizer:  # It has just made its changes anew.
            return ""
        return f"the recipe does not say what {basis.proposal.name} held"

    def _with_the_real_cause(self, lost: Lost) -> Lost:
        is_on_a_change = isinstance(lost.entry, MatchEntry) and lost.entry.is_on_a_change
        return lost._replace(reason=self._found.trouble) if self._found.trouble and is_on_a_change else lost


def _beyond_own_opset(remade: Remade) -> list[str]:
    """A recipe of an earlier version has no target, whatever its decisions needed."""
    catalog = catalog_for(remade.rules, remade.basis)
    accepted = [] if catalog.target else remade.replayed.model.accepted
    objections = list(filter(None, (catalog.objection(each.proposer, each.assessment) for each in accepted)))
    if not objections:
        return []
    return [
        f"Not every runtime can take {count(len(objections), 'accepted rewrite')} ({objections[0]}); "
        "choose a target to have them checked against it."
    ]
