"""Searching a graph for the near misses of one pattern."""

from __future__ import annotations

from collections.abc import Collection, Container, Set
from functools import cached_property
from typing import TYPE_CHECKING

from explorer.graph.graph import Node
from explorer.matching.patterns.pieces import Piece
from explorer.matching.search.prefilter import Prefilter

if TYPE_CHECKING:
    from explorer.matching.search.alignment import Alignment
    from explorer.matching.search.differences import Difference
    from explorer.matching.search.near_misses import Candidate, PausingSearch
    from explorer.matching.search.terrain import Terrain


class Pattern:
    """No near miss contains a `barred` node. The search for them is imported only when someone asks."""

    def __init__(self, piece: Piece) -> None:
        self.piece = piece

    @cached_property
    def prefilter(self) -> Prefilter:
        return Prefilter(self.piece)

    def near_misses(self, terrain: Terrain, barred: Container[Node], shared: Set[Node]) -> PausingSearch:
        """The sites that almost fit, best first. None ends among the nodes that are `shared` with a match."""
        from explorer.matching.search.near_misses import everywhere

        return everywhere(self.piece, terrain, barred, shared)

    def near_misses_around(self, targets: Collection[Node], barred: Container[Node]) -> list[Candidate]:
        """The best accounts of the sites that contain one of `targets`, however poorly they fit."""
        from explorer.matching.search.near_misses import around

        return around(self.piece, self.prefilter.height, targets, barred)

    def differences(self, alignment: Alignment) -> tuple[Difference, ...]:
        """The faults of a near miss, in words."""
        from explorer.matching.search.differences import differences

        return differences(alignment)
