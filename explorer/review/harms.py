"""What is known of each change's harm to the model's output. budgeting.py measures it, and is slow to import."""

from collections.abc import Hashable

from explorer.changes.change_proposer import ChangeProposer
from explorer.changes.cutting import Change
from explorer.errors import listed
from explorer.evidence.inputs.given import required
from explorer.review.evidence import GivenInputs
from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.runtimes.runtime import Runtime


def change_of(match: Match) -> Change:
    assert isinstance(match.proposer, ChangeProposer)
    return match.proposer.change_at(match.site.root)


def alone(match: Match, inputs: GivenInputs, runtime: Runtime) -> Hashable:
    """One change alone in the original, and the terms on which that is run."""
    return change_of(match), inputs.digest, runtime.name


def harm_of(review: Review, match: Match, inputs: GivenInputs | None = None) -> float | None:
    """The output's ratio of signal to noise with this change alone. None if that has not been measured."""
    if not (review.evidence.harms and isinstance(match.proposer, ChangeProposer)):
        return None
    return review.evidence.harms.get(alone(match, inputs or review.basis.inputs, review.runtime))


def note_on_noise(review: Review, inputs: GivenInputs, subject: str = "These figures") -> str:
    """Empty if the user has given every input."""
    names = list(required(review.source.skeleton))
    missing = [name for name in names if not inputs.feeds or any(name not in feed for feed in inputs.feeds)]
    if not missing:
        return ""
    which = f" for {listed(missing, 3)}" if inputs.feeds else ""
    return (
        f"{subject} come from random noise{which}, and real data can give quite others; "
        "give your inputs as an .npz file."
    )
