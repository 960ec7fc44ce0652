"""All that a review's decisions rest on."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from explorer.errors import ExplorerError
from explorer.evidence.tolerance import Tolerance
from explorer.graph.inference.input_shapes import InputShapes
from explorer.review.decisions.working_model import Decision
from explorer.review.evidence import GENERATED, GivenInputs
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets.target import Target
from explorer.runtimes.onnx_runtime import ONNX_RUNTIME
from explorer.runtimes.runtime import Runtime

if TYPE_CHECKING:
    from explorer.changes.proposal import Proposal


@dataclass(frozen=True)
class Basis:
    """With the decisions, this is the whole review: what undo restores, a recipe holds, and every view reads."""

    target: Target | None = None  # None is the model's own opset.
    input_shapes: InputShapes = field(default_factory=dict)
    proposal: Proposal | None = None
    # By which matches are judged:
    tolerance: Tolerance = field(default_factory=Tolerance)
    inputs: GivenInputs = GENERATED
    # The fields above that came with a recipe. The others are the user's choices, and outlast the next recipe.
    taken_over: frozenset[str] = field(default=frozenset(), compare=False)

    @property
    def runtime(self) -> Runtime:
        """From which evidence and times come."""
        return self.target.runtime if self.target else ONNX_RUNTIME

    def choosing(self, **fields: Any) -> Basis:
        return replace(self, **fields, taken_over=self.taken_over.difference(fields))

    def as_chosen(self) -> Basis:
        return self.choosing(**{name: getattr(Basis(), name) for name in self.taken_over})

    def is_on_a_change(self, decision: Decision) -> bool:
        """Whether it accepts or rejects one of the proposal's changes."""
        return bool(self.proposal and decision.match and decision.match.proposer in self.proposal.kinds)

    def caveat_of(self, rule: Proposer) -> str:
        """Without the sentences about ONNX Runtime, if the model is meant for another runtime."""
        if self.runtime.name.startswith(ONNX_RUNTIME.name):
            return rule.about.caveat
        sentences = re.split(r"(?<=\.) ", rule.about.caveat)
        return " ".join(sentence for sentence in sentences if not sentence.startswith(ONNX_RUNTIME.name))

    def __str__(self) -> str:
        target, *others = _phrases(self)
        return ", ".join([target, *(phrase for phrase in others if not phrase.startswith("no "))])


def shapes_of(given: InputShapes) -> InputShapes:
    """A copy with lists, so that equal shapes compare equal. What is no list is refused when it is used."""
    try:
        shapes = dict(given)
    except (TypeError, ValueError):
        raise ExplorerError(
            f"The input shapes are {given!r}; give each with its input's name, as in {{'x': [1, 3]}}."
        ) from None
    return {name: list(dims) if isinstance(dims, list | tuple) else dims for name, dims in shapes.items()}


def show_shapes(shapes: InputShapes) -> str:
    """As a user types them."""
    return " ".join(f"{name}={','.join(map(str, dims))}" for name, dims in shapes.items())


def differences(old: Basis, new: Basis) -> list[str]:
    """What `new` has where the two differ, each in a few words."""
    phrases = [phrase for was, phrase in zip(_phrases(old), _phrases(new), strict=True) if was != phrase]
    if old.target != new.target and str(old.target) == str(new.target):  # The file of a list has changed.
        phrases.insert(0, f"the target {new.target} as it was then")
    return phrases


def _phrases(basis: Basis) -> list[str]:
    return [
        f"the target {basis.target}" if basis.target else "the model's present opset as the target",
        f"the input shapes {show_shapes(basis.input_shapes)}" if basis.input_shapes else "no input shapes",
        f"the changes of {basis.proposal.name}" if basis.proposal else "no proposal",
        str(basis.tolerance) or "the usual tolerance",
        basis.inputs.label,
    ]
