"""Handing an original and a proposal to the sandbox."""

from collections.abc import Iterator
from contextlib import contextmanager

from explorer.changes.pairing import Hints
from explorer.evidence.probes.runs import Versions
from explorer.graph.graph import Graph
from explorer.graph.inference.input_shapes import with_input_shapes
from explorer.runtimes.sandbox import NotRun
from explorer.runtimes.scratch import Scratch


@contextmanager
def written(original: Graph, proposed: Graph, ends: Hints, most_bytes: int) -> Iterator[Versions]:
    """Without their edits. Raises `NotRun` if the original's weights take more than `most_bytes`."""
    if original.weights.size_of(original.skeleton) > most_bytes:
        raise NotRun(f"the model's weights take more than {most_bytes >> 20:,} MB")
    with Scratch() as scratch:
        pinned = with_input_shapes(original.skeleton, original.inferences.input_shapes)
        ours = scratch.write(pinned, original.weights)
        theirs = scratch.write(proposed.skeleton, proposed.weights)
        yield Versions(ours, theirs, dict(ends.inputs), dict(ends.outputs))
