"""What `apply` did, as text and as JSON."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from explorer.errors import count
from explorer.evidence.comparison import Comparison
from explorer.graph import protos
from explorer.graph.source import Source
from explorer.review.review import Review
from explorer.rulebook.checks import State
from explorer.views.terminal import comparison_json


@dataclass(frozen=True)
class Size:
    nodes: int  # With those of subgraphs and functions.
    bytes: int | None  # Of the model's file and its data files; None if it was not written.


def size_of(source: Source) -> Size:
    files = source.weights.source_files
    return Size(protos.count_nodes(source.skeleton), sum(file.stat().st_size for file in files))


@dataclass(frozen=True)
class Applied:
    model: str
    output: str
    opset: int
    rewrites: Counter[str]
    before: Size
    after: Size
    comparison: Comparison | None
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
        evidence = [str(self.comparison)] if self.comparison else []
        return "\n".join([head, *rows, sizes, *evidence, *self.notes])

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
            "notes": self.notes,
        }


def notes_on_what_is_left(review: Review) -> list[str]:
    left = [match for match in review.in_state(None, State.WAITING, State.BLOCKED) if not match.is_other_case]
    notes = []
    if waiting := [match.needs_opset for match in left if match.needs_opset]:
        matches = count(len(waiting), "match", "matches")
        notes.append(f"Left {matches} waiting for opset {max(waiting)}; add --opset auto.")
    if len(left) > len(waiting):
        notes.append(
            f"Left {count(len(left) - len(waiting), 'blocked match', 'blocked matches')}; scan says why."
        )
    return notes
