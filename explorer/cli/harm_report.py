"""What `diff` says of each change's harm to the model's output."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from explorer.cli.terminal import showing_progress
from explorer.errors import ExplorerError
from explorer.evidence.harm.decibels import in_words
from explorer.review.budgeting import measure_each, measure_the_worst
from explorer.review.checking import Request, inputs_of
from explorer.review.harms import harm_of, note_on_noise
from explorer.review.index.match import Match
from explorer.review.review import Review


class HarmReport(NamedTuple):
    snr_db: dict[Match, float]  # Of the changes that were run alone in the whole model.
    notes: list[str]

    def sentence(self, match: Match) -> str:
        return f"Alone it leaves the output {in_words(self.snr_db[match])}." if match in self.snr_db else ""


def harm_report(review: Review, matches: Sequence[Match], request: Request, *, of_each: bool) -> HarmReport:
    """Unless `of_each`, only the worst are told apart, which takes fewer runs."""
    if not matches:
        return HarmReport({}, [])
    try:
        with showing_progress() as progress:
            (measure_each if of_each else measure_the_worst)(
                review, matches, replace(request, progress=progress)
            )
    except ExplorerError as error:
        return HarmReport({}, [str(error)])
    inputs = inputs_of(review, request.inputs)
    found = {match: snr for match in matches if (snr := harm_of(review, match, inputs)) is not None}
    notes = [note_on_noise(review, inputs, "The figures in dB")]
    if of_each and len(found) < len(matches):
        notes.append(f"There was time to measure only {len(found):,} changes at the output; raise --timeout.")
    return HarmReport(found, list(filter(None, notes)))
