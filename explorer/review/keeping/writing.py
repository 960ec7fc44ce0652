"""Writing a review down as a recipe."""

import os
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

from explorer.changes.proposal import Proposal
from explorer.graph.edit import export
from explorer.graph.inference.input_shapes import InputShapes
from explorer.graph.storage.source import Source
from explorer.paths import PathLike, user_path
from explorer.review.decisions import digests
from explorer.review.decisions.basis import Basis
from explorer.review.decisions.replay import entry_of
from explorer.review.decisions.working_model import Decision
from explorer.review.evidence import GivenInputs
from explorer.review.keeping.recipe import Head, InputsEntry, ListEntry, ProposalEntry, ShapesEntry, line_of
from explorer.review.review import Review
from explorer.rulebook.catalog import installed
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets.operator_list import OperatorList
from explorer.rulebook.targets.runtime_target import RuntimeTarget

# Each decision's line. The widget saves a recipe at every step, of what may be thousands of decisions.
_LINES: WeakKeyDictionary[Decision, str] = WeakKeyDictionary()


def save_recipe(review: Review, path: PathLike) -> None:
    export.write_text(
        path, recipe_text(review, Path(os.path.realpath(user_path(path))).parent), review.source
    )


def recipe_text(review: Review, folder: Path) -> str:
    """The paths in it start from `folder`."""
    with review.lock:
        basis, decisions = review.basis, list(review.model.decisions)
    for decision in decisions:
        if decision not in _LINES:
            entry = entry_of(decision)
            if decision.match and decision.edit and _is_the_users(decision.match.proposer, basis):
                entry = entry.model_copy(update={"writes": digests.for_a_recipe(decision)})
            _LINES[decision] = line_of(entry)
    runtime = basis.target if isinstance(basis.target, RuntimeTarget) else None
    target = runtime.name if runtime else str(basis.target or "")
    head = Head(
        model=review.source.name,
        target=int(target) if target.isdecimal() else target or None,
        python=runtime.python if runtime else "",
        operator_list=ListEntry.of(basis.target.abilities)
        if isinstance(basis.target, OperatorList)
        else None,
        input_shapes=_listed(basis.input_shapes),
        proposal=_proposal_entry(basis.proposal, review.source, folder) if basis.proposal else None,
        rtol=None if basis.tolerance.rtol is None else float(basis.tolerance.rtol),
        atol=None if basis.tolerance.atol is None else float(basis.tolerance.atol),
        inputs=_inputs_entry(basis.inputs, folder) if basis.inputs.feeds else None,
    )
    return head.text_with(_LINES[decision] for decision in decisions)


def _is_the_users(rule: Proposer, basis: Basis) -> bool:
    return rule not in _installed() and not (basis.proposal and rule in basis.proposal.kinds)


@cache
def _installed() -> frozenset[Proposer]:
    return frozenset(installed())


def _proposal_entry(proposal: Proposal, source: Source, folder: Path) -> ProposalEntry:
    origin = proposal.origin
    return ProposalEntry(
        name=origin.name,
        model=_relative(origin.path, folder) if origin.path else "",
        bytes=origin.file_size,
        optimizer=origin.optimizer,
        input_shapes=_listed(origin.input_shapes),
        digest=origin.model.digest,
        original=source.digest,
        cut_as_version_2=origin.is_cut_as_version_2,
    )


def _inputs_entry(inputs: GivenInputs, folder: Path) -> InputsEntry:
    return InputsEntry(path=_relative(inputs.path, folder) if inputs.path else "", digest=inputs.digest)


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix()


def _listed(shapes: InputShapes) -> ShapesEntry:
    return {name: list(dims) for name, dims in shapes.items()}
