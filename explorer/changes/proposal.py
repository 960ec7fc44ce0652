"""A second model, cut into changes."""

from dataclasses import dataclass, field
from pathlib import Path

import onnx

from explorer.changes import interface
from explorer.changes.change_proposer import ChangeProposer
from explorer.changes.cutting import Change, cut
from explorer.changes.kinds import by_kind
from explorer.changes.pairing import Hints, Pairing
from explorer.changes.renaming import Renaming
from explorer.graph.graph import Graph
from explorer.graph.inference.input_shapes import InputShapes
from explorer.graph.storage.source import Source


@dataclass(frozen=True, eq=False)
class Origin:
    """The second model, and how it was made."""

    name: str  # Of its file, its graph or its optimiser.
    model: Source
    path: Path | None = None  # Of the user's file.
    file_size: int = 0
    optimizer: str = ""  # If it is one that is known by name.
    input_shapes: InputShapes = field(default_factory=dict)  # That the optimiser was given.
    folder: object = None  # A temporary one, which has to live as long as its weights are read.
    is_cut_as_version_2: bool = False  # A recipe of that version names the changes that its release cut.


@dataclass(frozen=True, eq=False)
class Proposal:
    """Another model's changes to the original, one by one and by kind."""

    origin: Origin
    skeleton: onnx.ModelProto
    opset: int  # At which it was cut.
    changes: list[Change]
    kinds: list[ChangeProposer]
    notes: list[str]  # On what differs outside the nodes.
    # It needs another input, or an output that no node makes differs. A note says which.
    differs_at_its_ends: bool
    renaming: Renaming

    @property
    def name(self) -> str:
        return self.origin.name


def cut_proposal(original: Graph, proposed: Graph, origin: Origin, notes: list[str]) -> Proposal:
    """Both graphs are at one opset, and without edits."""
    from explorer.changes.precision.borders import with_borders  # Slow to import.

    ends = interface.paired_ends(original, proposed, origin.name)
    bordered = None if origin.is_cut_as_version_2 else with_borders(original, proposed, ends)
    if bordered:  # Its values have the original's names now, and no run would find them equal.
        pairing = Pairing(
            original, bordered.graph, interface.paired_ends(original, bordered.graph, origin.name)
        )
        changes = cut(pairing)
    else:
        pairing, changes = _cut_with_hints_from_runs(original, proposed, ends, origin)
    theirs, border_casts = bordered or (proposed, {})
    interface.refuse_unrelated(original, pairing, origin.name)
    renaming = Renaming(original, theirs, pairing, changes, border_casts)
    kinds = [
        ChangeProposer(name, origin.name, group, changes, renaming)
        for name, group in by_kind(changes, renaming.half_of).items()
    ]
    return Proposal(
        origin,
        proposed.skeleton,
        original.opset,
        changes,
        kinds,
        [*notes, *interface.notes(original, proposed, ends)],
        any(interface.other_outputs(original, proposed, ends))
        or interface.needs_other_inputs(proposed, ends),
        renaming,
    )


def _cut_with_hints_from_runs(
    original: Graph, proposed: Graph, hints: Hints, origin: Origin
) -> tuple[Pairing, list[Change]]:
    from explorer.changes import hints_from_runs  # Slow to import.

    if origin.is_cut_as_version_2:
        from explorer.changes.version_2_hints import equal_values, reused_names
    else:
        from explorer.changes.hints_from_runs import equal_values, reused_names

    pairing = Pairing(original, proposed, hints)
    changes = cut(pairing)
    if changes and hints_from_runs.names_are_gone(original, proposed):
        hints = hints._replace(equal=equal_values(original, proposed, hints))
    else:
        hints = hints._replace(reused=reused_names(original, proposed, hints, pairing, changes))
    if hints.equal is not None or hints.reused:
        pairing = Pairing(original, proposed, hints)
        changes = cut(pairing)
    return pairing, changes
