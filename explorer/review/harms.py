"""What is known of each change's harm to the model's output. budgeting.py measures it, and is slow to import."""

from __future__ import annotations

from threading import Lock
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from explorer.changes.change_proposer import ChangeProposer
from explorer.changes.cutting import Change
from explorer.errors import listed
from explorer.evidence.inputs.given import required
from explorer.review.evidence import GivenInputs
from explorer.review.index.match import Match
from explorer.review.review import Review

if TYPE_CHECKING:
    from explorer.changes.patching import Patching


class Alone(NamedTuple):
    """One change alone in the original, and the terms on which that is run."""

    change: Change
    inputs: str  # Their digest.
    runtime: str


class Harms:
    """Of one review."""

    def __init__(self) -> None:
        self.snr_db: dict[Alone, float] = {}
        self.patching: Patching | None = None  # Of the latest proposal. It keeps the weights on disk.
        self.lock = Lock()  # Held while that is written to.


_HARMS: WeakKeyDictionary[Review, Harms] = WeakKeyDictionary()


def harms_of(review: Review) -> Harms:
    return _HARMS.setdefault(review, Harms())


def change_of(match: Match) -> Change:
    assert isinstance(match.proposer, ChangeProposer)
    return match.proposer.change_at(match.site.root)


def harm_of(review: Review, match: Match, inputs: GivenInputs | None = None) -> float | None:
    """The output's ratio of signal to noise with this change alone. None if that has not been measured."""
    if review not in _HARMS or not isinstance(match.proposer, ChangeProposer):
        return None
    return _HARMS[review].snr_db.get(
        Alone(change_of(match), (inputs or review.basis.inputs).digest, review.runtime.name)
    )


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
