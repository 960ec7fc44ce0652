"""A match is a value: it can be listed, drawn, run, explained and saved before anything changes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import onnx

from explorer.errors import ExplorerError, brief
from explorer.graph.edit import splice
from explorer.graph.edit.export import write_small_model
from explorer.graph.graph import Value
from explorer.graph.region import Region
from explorer.matching.sites.site import Site
from explorer.paths import PathLike
from explorer.rulebook.checks import Assessment, Check, State
from explorer.rulebook.proposer import Proposer
from explorer.runtimes.sandbox import NotRun

if TYPE_CHECKING:
    from explorer.evidence.site_models import SiteModels

in_order = attrgetter("order", "rule")  # The key by which matches sort.


class Subject(NamedTuple):
    """Under which a match's evidence is kept.

    The id is not enough. A rewrite may put a node of the same operator and name into the site, and a rule
    may build something else for other input shapes.
    """

    proposer: Proposer
    id: str
    opset: int
    new_nodes: tuple[bytes, ...]  # Those of the site that a rewrite has made.
    input_shapes: str


class Finding:
    """What matches and near misses share: a proposer, and a site in the model."""

    face: object = None  # Its public counterpart, once someone has asked for it.

    def __init__(self, proposer: Proposer, site: Site) -> None:
        self.proposer = proposer
        self.site = site
        self.rule = proposer.name

    @property
    def node_names(self) -> tuple[str, ...]:
        return tuple(node.label for node in self.site.nodes)

    @property
    def where(self) -> str:
        return str(self.site.root.scope)

    @cached_property
    def place(self) -> str:
        """Completes "at …"."""
        root = self.site.root
        return f"{root.label} in {root.scope}" if root.scope.path else root.label

    def results(self) -> Sequence[Value]:
        """The values that the site computes for the rest of the model."""
        return self.site.root.outputs[:1]

    def region(self) -> Region:
        return Region(self.site.nodes, self.results(), type_of=self.site.type_of)

    def to_proto(self) -> onnx.ModelProto:
        region = self.region()
        return region.widened(region.holds_sizes).to_model()

    def to_text(self) -> str:
        return onnx.printer.to_text(self.to_proto())

    def save(self, path: PathLike) -> None:
        weights = self.site.root.scope.graph.weights
        write_small_model(path, self.to_proto(), spare=weights.source_files | weights.borrowed_files)


class Match(Finding):
    """A site that a proposer has found and judged. It is ready, waiting for an opset, or blocked."""

    def __init__(self, proposer: Proposer, assessment: Assessment) -> None:
        super().__init__(proposer, assessment.site)
        self.assessment = assessment
        self.state = assessment.state
        self.order = self.site.root.order
        self.accepted_edit: splice.Edit | None = None
        self.traits: str | None = None  # Remembered by `grouping.traits`.

    @property
    def needs_opset(self) -> int | None:
        return self.assessment.opset if self.state is State.WAITING else None

    @property
    def is_other_case(self) -> bool:
        """Whether the site is simply not what the rule is about, like a Conv whose bias is not zero.

        Its state is blocked, but lists and counts for people leave it out.
        """
        return self.assessment.is_other_case

    @cached_property
    def id(self) -> str:
        """The same after other decisions, an upgrade, a restart and retraining."""
        root = self.site.root
        return f"{self.rule}:{root.scope.path}:{root.first_output_name}:{self.fingerprint}"

    @cached_property
    def fingerprint(self) -> str:
        structure = sorted((node.op, node.outputs[0].name) for node in self.site.nodes)
        return blake2b(ascii(structure).encode(), digest_size=4).hexdigest()

    @cached_property
    def subject(self) -> Subject:
        scope = self.site.root.scope
        new_nodes = tuple(node.proto.SerializeToString() for node in self.site.nodes if node.generation)
        return Subject(
            self.proposer, self.id, scope.opset, new_nodes, str(scope.graph.inferences.input_shapes)
        )

    @property
    def checks(self) -> tuple[Check, ...]:
        return tuple(self.assessment.checks())

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(f"{check} {check.remedy}" for check in self.assessment.reasons())

    def results(self) -> Sequence[Value]:
        replacement = self.assessment.replacement
        return list(replacement.results.values()) if replacement else super().results()

    def preview(self) -> splice.Edit | None:
        """The edit that accepting made, or would make now. None if there is no replacement."""
        if self.accepted_edit and not self.site.root.live:
            return self.accepted_edit
        return self.proposer.plan(self.assessment)

    def to_proto(self) -> onnx.ModelProto:
        sides = self.proposer.sides(self.assessment)
        return sides.before.to_model() if sides else super().to_proto()

    def site_models(self) -> SiteModels:
        """Before and after, as models that run. Raises `NotRun` if there are none."""
        from explorer.evidence.site_models import cut_out, of_a_change  # Slow to import.

        try:
            if sides := self.proposer.sides(self.assessment):
                return of_a_change(sides)
            if (edit := self.preview()) is None:
                raise NotRun("the match is blocked, so there is no rewrite to run")
            return cut_out(self.region(), edit.definitions, self.assessment.opset)
        except (ExplorerError, OSError, ValueError, onnx.shape_inference.InferenceError) as error:
            raise NotRun(brief(error)) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Match) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        ops = ", ".join(node.op for node in self.site.nodes)
        return " ".join([f"{self.rule} at {self.place} ({ops}): {self.state}.", *self.reasons])
