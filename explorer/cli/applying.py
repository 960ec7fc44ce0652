"""What `apply` did, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from explorer.cli.terminal import comparison_json, finite
from explorer.errors import count
from explorer.evidence.comparison import Comparison
from explorer.graph.proto import protos
from explorer.graph.storage.source import Source
from explorer.review.decisions.site_vetting import notes_on_what_failed
from explorer.review.index.match import Match, in_order
from explorer.review.review import Review
from explorer.rulebook.catalog import is_beyond_the_target
from explorer.rulebook.checks import State

if TYPE_CHECKING:
    from explorer.review.budgeting import Budgeted


class Footprint(NamedTuple):
    nodes: int  # With those of subgraphs and functions.
    bytes: int | None  # Of the model's file and its data files; None if it was not written.


def size_of(source: Source) -> Footprint:
    files = source.weights.source_files
    return Footprint(protos.count_nodes(source.skeleton), sum(file.stat().st_size for file in files))


class Applied(NamedTuple):
    """The outcome of one `apply`."""

    model: str
    output: str
    opset: int
    rewrites: Counter[str]
    before: Footprint
    after: Footprint
    comparison: Comparison | None
    budgeted: Budgeted | None
    notes: list[str]

    @property
    def is_written(self) -> bool:
        return self.after.bytes is not None

    def __str__(self) -> str:
        rewrites = count(self.rewrites.total(), "rewrite") + (":" if self.rewrites else ".")
        sizes = f"Nodes: {self.before.nodes:,} → {self.after.nodes:,}."
        if self.is_written:
            head = f"Wrote {self.output} at opset {self.opset}, with {rewrites}"
            sizes += f" Bytes: {self.before.bytes:,} → {self.after.bytes:,}."
        else:
            head = f"Wrote nothing, since the result is not shown to agree. It has {rewrites}"
        rows = [f"  {number:>5}  {rule}" for rule, number in self.rewrites.items()]
        evidence = [str(each) for each in (self.budgeted, self.comparison) if each]
        notes = [note for note in self.notes if not (self.comparison and note in self.comparison.notes)]
        return "\n".join([head, *rows, sizes, *evidence, *notes])

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "output": self.output,
            "written": self.is_written,
            "opset": self.opset,
            "rewrites": dict(self.rewrites),
            "nodes_before": self.before.nodes,
            "nodes_after": self.after.nodes,
            "bytes_before": self.before.bytes,
            "bytes_after": self.after.bytes,
            "comparison": comparison_json(self.comparison) if self.comparison else None,
            "snr_db": finite(self.budgeted.snr_db) if self.budgeted else None,
            "notes": self.notes,
        }


def notes_on_what_is_left(review: Review, *, tells_of_ready: bool) -> list[str]:
    # Only the wanted rules are asked, since the others may not have been looked for yet.
    waiting, blocked, undecided = (
        sorted(review.index.among(review.wanted(), state), key=in_order)
        for state in (State.WAITING, State.BLOCKED, State.READY)
    )
    blocked = [
        match for match in blocked if not match.is_other_case and not is_beyond_the_target(match.assessment)
    ]
    if review.target:  # What still waits would be blocked after an upgrade.
        waiting, blocked = [], waiting + blocked
    notes = [_what_a_target_would_add(waiting)] if waiting else []
    notes += notes_on_what_failed(review.wanted(), review.index)
    if blocked:
        notes.append(
            f"Left {count(len(blocked), 'blocked match', 'blocked matches')}; a scan of the result says why."
        )
    if tells_of_ready and (tally := str(review.evidence.tally(undecided))):
        notes.append(f"Left {count(len(undecided), 'ready match', 'ready matches')}: {tally}.")
    return notes + (review.proposal.notes if review.proposal else [])


def _what_a_target_would_add(waiting: list[Match]) -> str:
    opset = max(match.assessment.opset for match in waiting)
    families = Counter(match.proposer.about.family for match in waiting)
    listed = ", ".join(f"{number:,} {family}" for family, number in families.most_common())
    return (
        f"Left {count(len(waiting), 'match', 'matches')} waiting for a newer opset: {listed}. "
        f"If your runtime has opset {opset}, add --target {opset}."
    )
