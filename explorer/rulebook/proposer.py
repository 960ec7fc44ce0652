"""The one protocol for whatever proposes rewrites. The review and the views know nothing else of a rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import onnx

from explorer.errors import ExplorerError
from explorer.graph.edit import splice
from explorer.graph.graph import Node
from explorer.graph.region import Sides
from explorer.matching.patterns.pieces import Piece
from explorer.matching.search import near_misses
from explorer.matching.search.alignment import Alignment
from explorer.matching.search.differences import Difference, differences
from explorer.matching.search.near_misses import Candidate
from explorer.matching.search.prefilter import Glimpse
from explorer.rulebook.checks import Assessment


@dataclass(frozen=True)
class About:
    """What a person is told of a rule, and how "accept all" treats it."""

    name: str
    family: str
    title: str
    summary: str
    remarks: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()  # The sentences of its conditions.
    caveat: str = ""
    read_source: Callable[[], str] = str
    opt_in: bool = False
    yields_to: tuple[str, ...] = ()

    @cached_property
    def source(self) -> str:
        """Finding where a class ends takes longer than making its rule, so it waits until someone looks."""
        return self.read_source()


class Pattern(NamedTuple):
    """A rule's pattern, for drawing and for near misses."""

    piece: Piece
    height: int  # The most operators on a path through it.
    ops: frozenset[str]


class Disturbance(NamedTuple):
    """What an edit did to a graph."""

    changed: Sequence[Node]  # New, or with other constants or other outputs in use.
    moved: Sequence[Node]  # All that came or went. What they read has gained or lost a reader.


class Proposer(ABC):
    """One source of rewrites, such as a rule. It finds sites that end in a *root* node, and judges each."""

    about: About
    root_ops: frozenset[str] | None = None  # In which its sites end; None for any.
    ops: frozenset[str] | None = None  # Whose coming or going can change its sites; None for any.
    needs_first_output = True  # Of the node in which a site ends.
    looks_at_feeders = True  # False if `may_end_in` says yes to every node with one of `root_ops`.
    can_wait = False  # Whether "accept all" may leave a crowd of its stale matches for later.
    opset = 0  # The lowest that it says it needs. A replacement may turn out to need a newer one.
    pattern: Pattern | None = None
    why_no_pattern = ""  # A sentence, where `pattern` is None.
    needs = ""  # In its place, for a site of one node of any operator: a sentence on what that node must be.
    face: type | None = None  # The Rule class that stands for it in the public interface.

    @cached_property
    def name(self) -> str:
        return self.about.name

    @abstractmethod
    def may_end_in(self, glimpse: Glimpse) -> bool:
        """A quick look at a node's operators, whose answer is remembered. It may say yes wrongly, but never no."""

    def likely_roots(self, nodes: list[Node]) -> list[Node]:
        """Those of many nodes that are worth assessing. It may keep one wrongly, but never drop one."""
        return nodes

    @abstractmethod
    def assess(self, root: Node) -> Assessment | None:
        """How it fares at the site that ends in `root`; None if there is no such site. This changes nothing."""

    @abstractmethod
    def roots_near(self, disturbance: Disturbance) -> Iterable[Node]:
        """Where a site may have appeared or changed. Sites that lost a node are looked at again anyway."""

    def plan(self, assessment: Assessment) -> splice.Edit | None:
        """The edit that accepting would make now; None if there is no replacement."""
        if assessment.replacement is None:
            return None
        return splice.plan(assessment.site.root, assessment.replacement, self.name)

    def sides(self, assessment: Assessment) -> Sides | None:
        """Before and after as models, if they are not simply the site and the edit's new nodes."""
        return None

    def near_misses(self, nodes: Collection[Node], barred: Container[Node]) -> list[Candidate]:
        """The sites among `nodes` that almost fit, best first. None contains a `barred` node."""
        if self.pattern is None:
            return []
        return near_misses.everywhere(self.pattern.piece, nodes, barred)

    def near_misses_around(self, targets: Collection[Node], barred: Container[Node]) -> list[Candidate]:
        """The best accounts of the sites that contain one of `targets`, however poorly they fit."""
        if self.pattern is None:
            return []
        return near_misses.around(self.pattern.piece, self.pattern.height, targets, barred)

    def differences(self, alignment: Alignment) -> tuple[Difference, ...]:
        """The faults of one of its near misses, in words."""
        return differences(alignment)

    def example(self) -> onnx.ModelProto:
        """A small model that holds one site."""
        raise ExplorerError(f"{self.name} has no example model. {self.why_no_pattern}".strip())
