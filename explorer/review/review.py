"""One review of one model: what can be decided, and deciding it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import onnx

from explorer.errors import ExplorerError
from explorer.graph.graph import Graph
from explorer.graph.region import Region
from explorer.graph.storage.source import Source
from explorer.review.decisions import scheduler
from explorer.review.decisions.basis import Basis
from explorer.review.decisions.history import History
from explorer.review.decisions.model_vetting import until_it_is_right
from explorer.review.decisions.site_vetting import vet_all
from explorer.review.decisions.upgrading import worth_an_upgrade
from explorer.review.decisions.working_model import Address, WorkingModel
from explorer.review.drafts import free_name
from explorer.review.evidence import Evidence, Terms
from explorer.review.index.match import Match, in_order
from explorer.review.index.match_index import MatchIndex
from explorer.review.search import node_named
from explorer.rulebook.catalog import Catalog, is_beyond_the_target
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.rule import Redefinitions
from explorer.rulebook.targets.opset_targets import own_opset
from explorer.rulebook.targets.target import Target
from explorer.runtimes.runtime import Runtime

if TYPE_CHECKING:
    from explorer.changes.proposal import Proposal
    from explorer.review.why import NearMisses

Opset = int | Literal["auto"]


class Effects(NamedTuple):
    """What accepting a match would do to the others."""

    enables: list[Match]
    retires: list[Match]


def catalog_for(rules: Catalog, basis: Basis) -> Catalog:
    """All that proposes matches on this basis: the proposal's kinds of change, and the rules."""
    kinds = basis.proposal.kinds if basis.proposal else []
    return rules.with_rules([*kinds, *rules]).with_target(basis.target)


class Review:
    """A source model, the rules that propose rewrites for it, the decisions so far, and the basis of those.

    `Session` is its public face. Looking changes nothing. Where a method takes `rule`, that is a name of a rule or
    family, or None for all. redeciding.py changes the basis and the rules.
    """

    def __init__(self, source: Source, rules: Catalog, basis: Basis) -> None:
        self.source = source
        self.rules = rules
        self.history = History(basis, WorkingModel.start(source, basis.input_shapes))
        self.original_opset = self.graph.opset
        self.evidence = Evidence(partial(_terms, self.history))
        self.progress: Callable[[int], None] = lambda accepted: None
        self.redefinitions = Redefinitions()
        self._catalog: tuple[object, Catalog] = None, rules  # With what it was made of.
        self.refuse_target(basis.target)

    # Looking

    @property
    def lock(self) -> RLock:
        return self.history.lock

    @property
    def model(self) -> WorkingModel:
        return self.history.model

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def index(self) -> MatchIndex:
        with self.lock:
            return self.model.index(self.catalog)

    @property
    def basis(self) -> Basis:
        return self.history.basis

    @property
    def target(self) -> Target | None:
        return self.basis.target

    @property
    def runtime(self) -> Runtime:
        return self.basis.runtime

    @property
    def proposal(self) -> Proposal | None:
        return self.basis.proposal

    @property
    def catalog(self) -> Catalog:
        """The same object while its parts are, since the index of matches goes with it."""
        basis = self.history.basis
        parts = self.rules, basis.target, basis.proposal
        if self._catalog[0] != parts:
            self._catalog = parts, catalog_for(self.rules, basis)
        return self._catalog[1]

    def refuse_target(self, target: Target | None) -> None:
        """Raise an ExplorerError if not even the original suits it."""
        if target:
            is_upgraded = self.graph.opset != self.original_opset
            graph = WorkingModel.start(self.source, {}).graph if is_upgraded else self.graph
            target.refuse_opset(graph, graph.opset)

    @property
    def needs_lowering(self) -> bool:
        """Whether the model's opset or IR version is above the target's."""
        return bool(self.target and self.target.needs_lowering(self.graph))

    def skeleton(self) -> onnx.ModelProto:
        with self.lock:
            return self.model.skeleton()

    def in_state(self, rule: str | None, *states: State) -> list[Match]:
        """In graph order."""
        proposers: Sequence[Proposer | None] = [None] if rule is None else self.catalog.select(rule)
        with self.lock:
            lists = [self.index.by_state(state, proposer) for state in states for proposer in proposers]
            if len(lists) == 1:
                return list(lists[0])
            return sorted((match for matches in lists for match in matches), key=in_order)

    def wanted(self, rule: str | None = None) -> list[Proposer]:
        return self.catalog.wanted(rule)

    def current(self, match: Match | str) -> Match:
        """The match as it stands now, which an upgrade or an undo may have made anew."""
        candidates: Iterable[Match | None]
        if isinstance(match, str):
            wanted_id = match
            named = (proposer for proposer in self.catalog if match.startswith(f"{proposer.name}:"))
            candidates = (each for proposer in named for each in self.index.of(proposer))
        else:
            wanted_id = match.id
            candidates = [self._in_place_of(match)]
        if wanted_id in self.model.rejected:
            raise ExplorerError(f"The match {wanted_id} was rejected; take that back first.")
        for candidate in candidates:
            if candidate and candidate.id == wanted_id:
                return candidate
        raise ExplorerError(
            f"The match {wanted_id} is accepted, retired or not of this model; call matches() again."
        )

    def _in_place_of(self, match: Match) -> Match | None:
        """The present match of the same rule that ends where this one did."""
        root = self.model.node_at(Address.of(match.site.root))
        proposer = self.catalog.by_name.get(match.rule)
        return self.index.ending_in(root, proposer) if root and proposer else None

    def effects(self, match: Match | str) -> Effects:
        with self.lock:
            current = self.current(match)
            rivals = self.index.rivals(current)
            if current.state is not State.READY:
                return Effects([], rivals)
            edit = current.preview()
            assert edit
            fresh, retired = self.model.try_out(edit, self.catalog)
            new_nodes = set(edit.arriving)
            enabled = [
                other
                for other in fresh
                if other.state is not State.BLOCKED
                and (new_nodes.intersection(other.site.nodes) or not self._is_usable_already(other))
            ]
            return Effects(enabled, [rival for rival in rivals if rival.id in retired])

    def _is_usable_already(self, match: Match) -> bool:
        """For a match that a trial has found."""
        present = self._in_place_of(match)
        return present is not None and present == match and present.state is not State.BLOCKED

    def why_not(self, rule: str | None = None, at: str | None = None) -> NearMisses:
        from explorer.review import why  # Slow to import.

        proposers = self.catalog.select(rule)
        with self.lock:
            if at is None:
                return why.everywhere(self.graph, self.index, proposers, are_named=rule is not None)
            return why.at(self.graph, self.index, proposers, at)

    def draft_rule(self, node_names: Sequence[str], name: str | None = None) -> str:
        from explorer.drafting.draft import draft  # Slow to import.

        nodes = [node_named(self.graph, node) for node in node_names]
        return draft([Region(nodes)], name=free_name("MyRule", self.catalog) if name is None else name)

    def draft_from_kind(self, kind: str, name: str | None = None) -> str:
        """The source of a rule that does what one kind of the proposal's changes does."""
        from explorer.drafting.draft import draft

        kinds = {proposer.name: proposer for proposer in self.proposal.kinds} if self.proposal else {}
        if kind not in kinds:
            raise ExplorerError(f"{kind!r} is no kind of change; give a change of a proposal, or node names.")
        name = free_name("MyRule", self.catalog) if name is None else name
        with self.lock:
            return draft(*kinds[kind].regions(), name=name, title=kind)

    # Deciding

    def accept(self, matches: Iterable[Match | str]) -> None:
        with self.history.step():
            for match in map(self.current, matches):
                if match.state is not State.READY:
                    raise ExplorerError(f"{match.rule} at {match.place} is not ready. {match.reasons[0]}")
                self.model.accept(match)

    def reject(self, matches: Iterable[Match | str]) -> None:
        with self.history.step():
            for match in map(self.current, matches):
                self.model.reject(match)

    def accept_all(self, rule: str | None = None, only: Callable[[Match], bool] = lambda match: True) -> int:
        """Accept until no match is left, as one step. With a target, also raise or lower the opset as needed."""
        with self.lock:
            wanted, catalog = self.wanted(rule), self.catalog
            if rule is not None and not self.target:
                catalog = self._asking_for(wanted)
            may_lower = rule is None or (len(wanted) > 1 and all(each.about.way_out for each in wanted))
            accept = partial(
                scheduler.accept_all, self.history, catalog, wanted, only, self.progress, may_lower=may_lower
            )
            accepted = until_it_is_right(self.history, self.source, catalog, accept)
            if self.target:  # What still waits may do so because it fails in the runtime.
                vet_all(self.index.among(wanted, State.WAITING), self.index)
            return accepted

    def vet(self) -> None:
        """Run one site of each form in the target's runtime, so that those which fail there show as blocked."""
        with self.lock:
            vet_all(self.in_state(None, State.READY, State.WAITING), self.index)

    def _asking_for(self, rules: Collection[Proposer]) -> Catalog:
        """Naming a rule lets it write another domain's operator. Every match is then found anew, so only if needed."""
        unasked = [rule for rule in rules if rule.name in self.rules.unasked]
        if any(is_beyond_the_target(match.assessment) for match in self.index.among(unasked, State.BLOCKED)):
            return self.catalog.asking_for(rule.name for rule in unasked)
        return self.catalog

    def accept_these(self, matches: Iterable[Match]) -> int:
        """As `accept_all`, but only among these, whatever their rules. Of two that overlap, one is taken."""
        chosen = set(matches)
        with self.history.step():
            ready = self.index.by_state(State.READY)
            return scheduler.accept_until_done(
                self.model, self.index, ready, chosen.__contains__, self.progress
            )

    def upgrade(self, opset: Opset) -> bool:
        """Returns whether the model changed."""
        if opset == "auto":
            with self.lock:
                waiting = worth_an_upgrade(self.wanted(), self.model, self.catalog)
            if not waiting:
                return False
            # A function may lag behind its model.
            opset = max(self.graph.opset, *(match.assessment.opset for match in waiting))
        if not isinstance(opset, int | np.integer):
            raise ExplorerError(f"{opset!r} is no opset; give a number or 'auto'.")
        is_any_scope_behind = any(0 < scope.opset != opset for scope in self.graph.scopes.values())
        if opset == self.graph.opset and not is_any_scope_behind:
            return False
        (self.target or own_opset(allows_other_domains=False)).refuse_opset(self.graph, int(opset))
        with self.history.step():
            self.history.model = self.model.upgraded(int(opset))
        return True

    def lower(self) -> bool:
        """To the target's opset and IR version. Returns whether the model changed."""
        with self.history.step():
            target = self.target
            if target is None or not self.needs_lowering:
                return False
            if node := target.first_obstacle_in(self.graph):
                raise ExplorerError(
                    f"Node {node.label!r} is still in the way: {target.in_the_way(node)}; accept its way out first."
                )
            self.history.model = self.model.lowered(target.opset, target.ir_version)
        return True

    def undo(self) -> bool:
        return self.history.undo()

    def redo(self) -> bool:
        return self.history.redo()

    def narrow_to(self, names: Sequence[str]) -> None:
        """Before any decision on a match: keep only the rules, families and kinds of change of these names."""
        chosen = self.catalog.with_rules([]).extended(names, known=self.catalog)
        kinds = [kind for kind in self.proposal.kinds if kind in chosen] if self.proposal else []
        self.rules = chosen.with_rules(rule for rule in chosen if rule not in kinds)
        if self.proposal:
            self.history.start_from(replace(self.basis, proposal=replace(self.proposal, kinds=kinds)))


def _terms(history: History) -> Terms:
    basis = history.basis
    return Terms(basis.inputs.digest, basis.runtime.name, basis.tolerance)
