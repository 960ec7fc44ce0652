"""A match is a value: it can be listed, drawn, run, explained and saved before anything changes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from hashlib import blake2b

import onnx

from explorer.display import Drawn
from explorer.errors import ExplorerError, brief
from explorer.evidence.compare import SITE_SECONDS
from explorer.evidence.comparison import Comparison, Verdict
from explorer.evidence.inputs import Inputs
from explorer.evidence.site_models import Rewrite, SiteModels, cut_out
from explorer.evidence.tolerance import Tolerance
from explorer.graph import splice
from explorer.graph.cut import Cutter
from explorer.graph.export import write_small_model
from explorer.graph.graph import Value
from explorer.matching.site import Site
from explorer.paths import PathLike
from explorer.review.evidence import GivenInputs, evidence_of
from explorer.rulebook.checks import WAITING, Assessment, Check
from explorer.rulebook.rule import Rule


class Finding(Drawn):
    """What matches and near misses share: a rule, and a site in the model."""

    def __init__(self, rule: type[Rule], site: Site) -> None:
        self._rule = rule
        self._site = site

    @property
    def rule(self) -> str:
        return self._rule.name

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the site's nodes, in graph order. A node without a name goes by its output's."""
        return tuple(node.label for node in self._site.nodes)

    @property
    def where(self) -> str:
        """The graph, subgraph or function in which the site lives."""
        return str(self._site.root.scope)

    @property
    def _place(self) -> str:
        root = self._site.root
        return f"{root.label} in {root.scope}" if root.scope.path else root.label

    def to_proto(self) -> onnx.ModelProto:
        """The site alone, as a small model that runs."""
        root = self._site.root
        return Cutter(self._site.nodes, self._site.type_of).model(self._results(), root.scope.opset)

    def _results(self) -> Sequence[Value]:
        return self._site.root.outputs[:1]

    def to_text(self) -> str:
        return onnx.printer.to_text(self.to_proto())

    def save(self, path: PathLike) -> None:
        """Write the site as a model, or as ONNX text if the name ends in .onnxtxt."""
        write_small_model(path, self.to_proto(), spare=self._site.root.scope.graph.weights.source_files)

    def __repr__(self) -> str:
        return f"<{self}>"


class Match(Finding):
    """A site that has the shape of a rule's pattern. It is ready, waiting for an opset, or blocked."""

    def __init__(self, rule: type[Rule], found: Assessment) -> None:
        super().__init__(rule, found.site)
        self._found = found
        self._state = found.state
        self._key = (found.site.root.order, rule.name)
        self._accepted: splice.Edit | None = None
        self._traits: str | None = None  # Remembered by `alike.traits`.

    @property
    def state(self) -> str:
        return self._state

    @property
    def needs_opset(self) -> int | None:
        return self._found.opset if self._state == WAITING else None

    @property
    def id(self) -> str:
        """The same after other decisions, an upgrade, a restart and retraining."""
        root = self._site.root
        return f"{self.rule}:{root.scope.path}:{root.outputs[0].name}:{self._fingerprint}"

    @cached_property
    def _fingerprint(self) -> str:
        structure = sorted((node.op, node.outputs[0].name) for node in self._site.nodes)
        return blake2b(ascii(structure).encode(), digest_size=4).hexdigest()

    @property
    def checks(self) -> tuple[Check, ...]:
        return tuple(self._found.checks())

    @property
    def reasons(self) -> tuple[str, ...]:
        """What stands in the way, and what would unblock it. Empty for a ready match."""
        return tuple(f"{check} {check.remedy}" for check in self._found.reasons())

    def compare(
        self,
        inputs: Inputs | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        timeout: float = SITE_SECONDS,
    ) -> Comparison:
        """Run the site before and after the rewrite: on the values that it gets in the model, and on generated ones.

        `inputs` are those of the whole model, as for `Session.compare`.
        """
        given = GivenInputs.read(inputs, self._site.root.scope.graph)
        return self._run(self._models(), given, Tolerance(rtol, atol), timeout)

    def _run(
        self, models: SiteModels | Comparison, given: GivenInputs, tolerance: Tolerance, seconds: float
    ) -> Comparison:
        evidence = evidence_of(self._site.root.scope.graph)
        if isinstance(models, SiteModels):
            models = evidence.compare_site(models, given, tolerance, seconds)
        return evidence.keep(self._subject, given, models)

    @property
    def _subject(self) -> Hashable:
        """Under which its evidence is kept."""
        return self._rule, self.id, self._site.root.scope.opset

    def _models(self) -> SiteModels | Comparison:
        if (edit := self._preview()) is None:
            return Comparison(Verdict.NOT_RUN, "the match is blocked, so there is no rewrite to run")
        site = self._site
        try:
            return cut_out(
                Rewrite(
                    site.nodes, self._results(), edit.runnable_definitions(), self._found.opset, site.type_of
                )
            )
        except (ExplorerError, OSError, ValueError, onnx.shape_inference.InferenceError) as error:
            return Comparison(Verdict.NOT_RUN, brief(error))

    def _results(self) -> Sequence[Value]:
        replacement = self._found.replacement
        return list(replacement.results.values()) if replacement else super()._results()

    def _preview(self) -> splice.Edit | None:
        root, replacement = self._site.root, self._found.replacement
        if self._accepted and not root.live:
            return self._accepted
        return splice.plan(root, replacement, self.rule) if replacement else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Match) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        ops = ", ".join(node.op for node in self._site.nodes)
        return " ".join([f"{self.rule} at {self._place} ({ops}): {self.state}.", *self.reasons])
