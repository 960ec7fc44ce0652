"""The one protocol for whatever proposes rewrites. The review and the views know nothing else of a rule."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import onnx

from explorer.errors import ExplorerError
from explorer.graph.edit import splice
from explorer.graph.graph import Node
from explorer.graph.region import Sides
from explorer.matching.search.pattern import Pattern
from explorer.rulebook.checks import Assessment
from explorer.rulebook.lookout import Lookout

if TYPE_CHECKING:
    from explorer.rulebook.specimens.generator import Generator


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
    way_out: bool = False  # It is offered only where its root is in the target's way.
    approximates: float = 0  # The most by which its result may be off. It is then opt-in.
    yields_to: tuple[str, ...] = ()
    opset: int = 0  # The lowest that it says it needs. A replacement may turn out to need a newer one.
    why_no_pattern: str = ""  # A sentence, where it has none to draw.
    needs: str = ""  # In its place, for a site of one node of any operator: what that node must be.

    @cached_property
    def source(self) -> str:
        """Finding where a class ends takes longer than making its rule, so it waits until someone looks."""
        return self.read_source()


class Shipped(Protocol):
    """A rule of another library, as that library applies it."""

    def rewritten(self, model: onnx.ModelProto) -> onnx.ModelProto | None:
        """None if it changes nothing. Raises an ExplorerError if the rule raises."""


class Proposer(ABC):
    """One source of rewrites, such as a rule. It finds sites that end in a *root* node, and judges each."""

    about: About
    lookout: Lookout
    pattern: Pattern | None = None
    shipped: Shipped | None = None
    face: type | None = None  # The Rule class that stands for it in the public interface.

    @cached_property
    def name(self) -> str:
        return self.about.name

    @abstractmethod
    def assess(self, root: Node) -> Assessment | None:
        """How it fares at the site that ends in `root`; None if there is no such site. This changes nothing."""

    def plan(self, assessment: Assessment) -> splice.Edit | None:
        """The edit that accepting would make now; None if there is no replacement."""
        if assessment.replacement is None:
            return None
        return splice.plan(assessment.site.root, assessment.replacement, self.name)

    def sides(self, assessment: Assessment) -> Sides | None:
        """Before and after as models, if they are not simply the site and the edit's new nodes."""
        return None

    def generator(self) -> Generator | None:
        """Of small models that hold its pattern; None if that cannot be read."""
        return None

    def example(self) -> onnx.ModelProto:
        """A small model that holds one site."""
        raise ExplorerError(f"{self.name} has no example model. {self.about.why_no_pattern}".strip())
