"""Finding again what a recipe names: its rules, its inputs, its proposal and its target."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from explorer.changes.proposal import Origin
from explorer.errors import ExplorerError, brief
from explorer.review import proposing
from explorer.review.decisions.entries import MatchEntry
from explorer.review.evidence import GENERATED, GivenInputs
from explorer.review.keeping.recipe import ProposalEntry, Recipe
from explorer.review.review import Review
from explorer.rulebook.catalog import INSTALLED, Catalog, installed
from explorer.rulebook.targets.choosing import target_of
from explorer.rulebook.targets.operator_list import OperatorList
from explorer.rulebook.targets.target import Target


class Belongings:
    """Files are looked for beside the recipe, and then beside the model."""

    def __init__(self, review: Review, recipe: Recipe, path: Path, *, insists_on_proposal: bool) -> None:
        self._review = review
        self._recipe = recipe
        self._insists_on_proposal = insists_on_proposal
        source = review.source.path
        self._folders = [path.resolve().parent, *([source.parent.resolve()] if source else [])]
        self.notes: list[str] = []
        self.rules = self._with_the_recipes_rules()
        self.inputs = self._find_inputs()
        self.origin, self.trouble = self._find_origin()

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
            self.notes.append(
                "Its matches were judged on arrays that a recipe does not hold; give them again."
            )
            return GENERATED
        paths = self._paths(entry.path)
        try:
            inputs = GivenInputs.read(
                next(filter(os.path.exists, paths), paths[0]), self._review.source.skeleton
            )
        except ExplorerError as error:
            self.notes.append(f"Its matches are judged on generated inputs. {error}")
            return GENERATED
        if inputs.digest != entry.digest:
            self.notes.append(f"{entry.path} holds other inputs than its matches were judged on.")
        return inputs

    def _find_origin(self) -> tuple[Origin | None, str]:
        """Of the recipe's proposal, or else why it is not to be had."""
        entry, present = self._recipe.proposal, self._review.proposal
        if entry is None:
            return None, ""
        if present and (self._insists_on_proposal or is_meant(present.origin, entry)):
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


def target_in(recipe: Recipe, allowed: Collection[str]) -> Target | None:
    """A file may come from anyone, so of the programs that it names only the `allowed` ones are run."""
    if recipe.operator_list:
        return OperatorList(str(recipe.target or "the recipe's list"), recipe.operator_list.abilities())
    if recipe.python and recipe.python not in allowed:
        raise ExplorerError(
            f"The recipe is for {brief(recipe.target, 60)} in {brief(recipe.python)!r}, a program that is run only if "
            "you name it; do so with --target and --python, or target= and python=, or choose another target."
        )
    return target_of(recipe.target, recipe.python or None)


def is_meant(origin: Origin, entry: ProposalEntry) -> bool:
    """A recipe of version 2 has only the name to go by."""
    return origin.model.digest == entry.digest if entry.digest else origin.name == entry.name


def _renamed(entry: ProposalEntry, folder: Path) -> Origin | None:
    for path in sorted(folder.glob("*")) if entry.digest else ():
        with suppress(ExplorerError, OSError):
            if path.stat().st_size == entry.bytes and is_meant(origin := proposing.read(path), entry):
                return origin
    return None
