"""Taking up a recipe or an autosave, in place of the present review. Either is one step, which can be undone."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from explorer.changes.precision.borders import mentions_halves
from explorer.changes.proposal import Origin, Proposal
from explorer.errors import ExplorerError, brief, count
from explorer.evidence.tolerance import Tolerance
from explorer.paths import PathLike, user_path
from explorer.review import proposing
from explorer.review.decisions.basis import Basis, differences
from explorer.review.decisions.entries import MatchEntry
from explorer.review.decisions.replay import Replayed, replay
from explorer.review.decisions.working_model import Decision
from explorer.review.evidence import GENERATED, GivenInputs
from explorer.review.keeping import migration
from explorer.review.keeping.recipe import ProposalEntry, Recipe, load
from explorer.review.keeping.writing import digest_of
from explorer.review.redeciding import WIDER_SHAPES, Lost, News, Remade, remake, shapes_imply
from explorer.review.review import Review, catalog_for
from explorer.rulebook.catalog import INSTALLED, Catalog, installed
from explorer.rulebook.targets.choosing import target_of
from explorer.rulebook.targets.operator_list import OperatorList
from explorer.rulebook.targets.runtime_target import RuntimeTarget
from explorer.rulebook.targets.target import Target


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
        restorer, present = (
            _Restorer(review, recipe, path, insists_on_proposal=False, python=python),
            review.basis,
        )
        chosen = present.as_chosen()
        remade = restorer.remade(chosen)
        for less in (chosen.choosing(target=None), Basis()):
            if remade.news.lost and less != chosen:
                with suppress(ExplorerError):  # The recipe's own target may not be at hand.
                    remade = min(remade, restorer.remade(less), key=lambda each: len(each.news.lost))
        changed = differences(present, remade.basis)
        lost, notes = remade.adopt(review)
    return News(lost, [f"It has {', '.join(changed)}.", *notes] if changed else notes)


class _Restorer:
    """Finds again what a recipe names."""

    def __init__(
        self, review: Review, recipe: Recipe, path: Path, *, insists_on_proposal: bool, python: str = ""
    ) -> None:
        self._review = review
        self._allowed = [python, review.target.python if isinstance(review.target, RuntimeTarget) else ""]
        self._recipe = migration.with_its_proposal_spelled_out(recipe)
        self._insists_on_proposal = insists_on_proposal
        source = review.source.path
        self._folders = [path.resolve().parent, *([source.parent.resolve()] if source else [])]
        self._rules = self._with_the_recipes_rules()
        self._notes: list[str] = []
        self._inputs = self._find_inputs()
        self._origin, self._trouble = self._find_origin()

    def remade(self, given: Basis) -> Remade:
        """`given` takes precedence, where it says anything."""
        review, target = self._review, given.target or _target_of(self._recipe, self._allowed)
        review.refuse_target(target)
        origin = self._origin or (given.proposal.origin if given.proposal else None)
        entry = self._recipe.proposal
        if (
            origin
            and entry
            and origin.is_cut_at_halves != entry.cut_at_halves
            and mentions_halves(origin.model.skeleton)
        ):
            origin = replace(origin, is_cut_at_halves=entry.cut_at_halves)
        proposals: dict[str, Proposal] = {}  # By the input shapes for which each is cut.
        if review.proposal and review.proposal.origin is origin:
            proposals[str(review.basis.input_shapes)] = review.proposal

        def basis_for(recipe: Recipe) -> Basis:
            shapes = {**recipe.input_shapes, **given.input_shapes}
            if origin and str(shapes) not in proposals:
                proposals[str(shapes)] = proposing.cut(origin, review.source, shapes).proposal
            tolerance = (
                given.tolerance if given.tolerance != Tolerance() else Tolerance(recipe.rtol, recipe.atol)
            )
            inputs = given.inputs if given.inputs.feeds else self._inputs
            basis = Basis(target, shapes, proposals.get(str(shapes)), tolerance, inputs)
            taken_over = {
                name
                for name in ("target", "input_shapes", "tolerance", "inputs")
                if getattr(basis, name) != getattr(given, name)
            }
            if origin and not (given.proposal and given.proposal.origin is origin):
                taken_over.add("proposal")
            return replace(basis, taken_over=frozenset(taken_over))

        def attempt(recipe: Recipe) -> Replayed:
            basis = replace(basis_for(recipe), target=None)
            return replay(
                review.source, basis.input_shapes, recipe.decisions, catalog_for(self._rules, basis)
            )

        recipe, notes = migration.migrated(self._recipe, review.source.skeleton, attempt)
        basis = basis_for(recipe)
        # A recipe without a digest cannot tell a change that has turned wrong from one that was accepted as it is.
        keeps_changes = self._insists_on_proposal or bool(
            recipe.proposal
            and not recipe.proposal.digest
            and self._origin
            and _is_meant(self._origin, recipe.proposal)
        )
        doubt = partial(self._doubt, basis)
        remade = remake(review, basis, self._rules, recipe.decisions, doubt, keeps_changes=keeps_changes)
        lost = [self._with_the_real_cause(each) for each in remade.news.lost]
        notes += [
            *self._notes,
            *remade.news.notes,
            *_beyond_own_opset(remade),
            *proposing.notes_on_shapes(origin, basis.input_shapes),
        ]
        if self._trouble and not any(each.reason == self._trouble for each in lost):
            notes.append(self._trouble[0].upper() + self._trouble[1:])
        return remade._replace(news=News(lost, notes))

    def _doubt(self, basis: Basis, position: int, decision: Decision) -> str:
        recipe, entry = self._recipe, self._recipe.decisions[position]
        if not (basis.proposal and recipe.proposal and basis.is_on_a_change(decision)):
            assert isinstance(entry, MatchEntry)
            is_changed = entry.writes and entry.writes != digest_of(decision)
            return f"the rule {entry.rule} or what it writes changed" if is_changed else ""
        if not shapes_imply(basis.input_shapes, recipe.input_shapes):
            return WIDER_SHAPES
        if not _is_meant(basis.proposal.origin, recipe.proposal):
            return f"{basis.proposal.name} does not hold what was reviewed"
        if not recipe.proposal.digest:  # An optimiser has just made its changes anew.
            return (
                ""
                if recipe.proposal.optimizer
                else f"the recipe does not say what {basis.proposal.name} held"
            )
        return (
            ""
            if recipe.proposal.original == self._review.source.digest
            else "the model is not the one that was reviewed"
        )

    def _with_the_real_cause(self, lost: Lost) -> Lost:
        is_on_a_change = isinstance(lost.entry, MatchEntry) and lost.entry.is_on_a_change
        return lost._replace(reason=self._trouble) if self._trouble and is_on_a_change else lost

    def _with_the_recipes_rules(self) -> Catalog:
        """A review that was opened on a proposal has no rules, but may resume one that had."""
        rules = self._review.rules
        named = dict.fromkeys(entry.rule for entry in self._recipe.decisions if isinstance(entry, MatchEntry))
        known = installed().by_name
        missing = [known[name] for name in named if name in known and name not in rules.by_name]
        return rules.extended(INSTALLED, known=Catalog(missing)) if missing else rules

    def _find_inputs(self) -> GivenInputs:
        entry, present = self._recipe.inputs, self._review.basis.inputs
        if entry is None:
            return GENERATED
        if entry.digest == present.digest:
            return present
        if not entry.path:
            self._notes.append(
                "Its matches were judged on arrays that a recipe does not hold; give them again."
            )
            return GENERATED
        paths = self._paths(entry.path)
        try:
            inputs = GivenInputs.read(
                next(filter(os.path.exists, paths), paths[0]), self._review.source.skeleton
            )
        except ExplorerError as error:
            self._notes.append(f"Its matches are judged on generated inputs. {error}")
            return GENERATED
        if inputs.digest != entry.digest:
            self._notes.append(f"{entry.path} holds other inputs than its matches were judged on.")
        return inputs

    def _find_origin(self) -> tuple[Origin | None, str]:
        """Of the recipe's proposal, or else why it is not to be had."""
        entry, present = self._recipe.proposal, self._review.proposal
        if entry is None:
            return None, ""
        if present and (self._insists_on_proposal or _is_meant(present.origin, entry)):
            return present.origin, ""
        try:
            return self._made_again(entry), ""
        except ExplorerError as error:
            # The present one may stand in: its changes are then in doubt, and are run.
            return (present.origin, "") if present else (None, str(error))

    def _made_again(self, entry: ProposalEntry) -> Origin:
        if entry.optimizer:
            return proposing.optimised(self._review.source, entry.input_shapes, entry.optimizer)
        paths = self._paths(entry.model) if entry.model else []
        for path in paths:
            if os.path.isfile(path):  # noqa: PTH113  Path.is_file raises on a name that is too long.
                return proposing.read(path)
        for path in paths:
            if renamed := _renamed(entry, path.parent):
                return renamed
        where = f"is not at {entry.model!r}" if entry.model else "was no file"
        raise ExplorerError(
            f"the recipe reviews {entry.name!r}, which {where}; give it with --proposal, proposal= or optimizer=."
        )

    def _paths(self, relative: str) -> list[Path]:
        return [Path(os.path.normpath(folder / relative)) for folder in self._folders]


def _target_of(recipe: Recipe, allowed: Collection[str]) -> Target | None:
    """A file may come from anyone, so of the programs that it names only the `allowed` ones are run."""
    if recipe.operator_list:
        return OperatorList(str(recipe.target or "the recipe's list"), recipe.operator_list.abilities())
    if recipe.python and recipe.python not in allowed:
        raise ExplorerError(
            f"The recipe is for {brief(recipe.target, 60)} in {brief(recipe.python)!r}, a program that is run only if "
            "you name it; do so with --target and --python, or target= and python=, or choose another target."
        )
    return target_of(recipe.target, recipe.python or None)


def _is_meant(origin: Origin, entry: ProposalEntry) -> bool:
    """A recipe of version 2 has only the name to go by."""
    return origin.model.digest == entry.digest if entry.digest else origin.name == entry.name


def _renamed(entry: ProposalEntry, folder: Path) -> Origin | None:
    for path in sorted(folder.glob("*")) if entry.digest else ():
        with suppress(ExplorerError, OSError):
            if path.stat().st_size == entry.bytes and _is_meant(origin := proposing.read(path), entry):
                return origin
    return None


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
