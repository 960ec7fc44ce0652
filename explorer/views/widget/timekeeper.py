"""The profile that the Overview shows. Its times, and what a rule buys, are measured in the background."""

from collections.abc import Callable, Hashable
from functools import partial

from explorer.evidence.timing import Timing
from explorer.review.profile import Profile, gain_of
from explorer.review.review import Review
from explorer.rulebook.proposer import Proposer
from explorer.runtimes.sandbox import NotRun

_MOST_BYTES_UNASKED = 2**31  # Of weights. Timing writes a copy of them, and loads it.
MEASURING = "measuring…"


class Timekeeper:
    """Call it with the review's lock held. `aside` runs work in another thread, and then renews the screen."""

    def __init__(self, review: Review, aside: Callable[[Callable[[], None]], None]) -> None:
        self.review = review
        self.is_timing = False
        # For a rule, or for all together. Text is `MEASURING`, or why there is no figure.
        self.gains: dict[Proposer | None, Timing | str] = {}
        self._aside = aside
        self._profile: Profile | None = None
        self._revision = -1
        self._subject: Hashable = None  # What the times depend on. A rejection, for one, does not change it.

    @property
    def profile(self) -> Profile:
        review, earlier = self.review, self._profile
        if earlier and self._revision == review.history.revision:
            return earlier
        self._profile, self._revision = Profile(review), review.history.revision
        self.gains, self.is_timing = {}, False
        subject = review.model.subject, review.runtime, review.basis.inputs
        if earlier and earlier.times and subject == self._subject:
            self._profile.times = earlier.times
        self._subject = subject
        if (
            self._profile.times
            or review.source.weights.size_of(review.source.skeleton) <= _MOST_BYTES_UNASKED
        ):
            self._start(self._profile)
        return self._profile

    def take_times_anew(self) -> None:
        """Whatever the model's size. Earlier times may be those of a busy machine."""
        later = self.profile.later
        if not self.is_timing:
            self._profile = Profile(self.review)
            self._profile.later = later
            self._start(self._profile)

    def _start(self, profile: Profile) -> None:
        self.is_timing = True
        self._aside(partial(self._take_times, profile))

    def _take_times(self, profile: Profile) -> None:
        try:
            if self._is_present(profile):
                profile.complete(self.review.basis.inputs)
        finally:
            with self.review.lock:
                if profile is self._profile:
                    self.is_timing = False
                if not self._is_present(profile):  # They may be those of a later model.
                    profile.times = None

    def measure(self, rule: Proposer | None) -> None:
        profile = self.profile
        if self.gains.get(rule) != MEASURING:
            self.gains[rule] = MEASURING
            self._aside(partial(self._measure, profile, rule, self.gains))

    def _measure(
        self, profile: Profile, rule: Proposer | None, gains: dict[Proposer | None, Timing | str]
    ) -> None:
        try:
            if self._is_present(profile):
                gains[rule] = gain_of(self.review, rule, self.review.basis.inputs)
        except NotRun as reason:
            gains[rule] = str(reason)
        finally:
            if gains[rule] == MEASURING:
                del gains[rule]

    def _is_present(self, profile: Profile) -> bool:
        return profile is self._profile and self._revision == self.review.history.revision
