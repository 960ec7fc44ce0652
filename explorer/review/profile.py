"""Where the cost of a review's model lies, what rules could do about it, and what no rule covers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from explorer.errors import ExplorerError, listed
from explorer.evidence.compare import MODEL_SECONDS
from explorer.evidence.inputs.free_dimensions import InputSizes
from explorer.evidence.timing import Timing
from explorer.graph.graph import Node, by_op
from explorer.graph.inference.input_shapes import with_input_shapes
from explorer.graph.proto.types import show_dims
from explorer.profiling.repeats import Repeat, Repeats
from explorer.profiling.sections import Sections
from explorer.profiling.stopwatch import InnerName, Stopwatch, Times
from explorer.review.decisions.replay import entry_of, replay
from explorer.review.decisions.working_model import Address
from explorer.review.evidence import GivenInputs
from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.rulebook.catalog import is_beyond_the_target
from explorer.rulebook.checks import State
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.targets.opset_targets import StandardOnnx
from explorer.rulebook.targets.runtime_target import RuntimeTarget
from explorer.runtimes.sandbox import SANDBOX, NotRun
from explorer.runtimes.scratch import Scratch
from explorer.words import Word


class Measure(Word):
    """What makes a node large."""

    TIME = "time"
    NODES = "nodes"
    WEIGHTS = "weights"


class OperatorCost(NamedTuple):
    """All nodes of one operator in the main graph."""

    operator: str
    nodes: int
    seconds: float | None  # None if the model was not run.


class Profile:
    """Of the model as it is when this is made. What takes long is left to `complete`."""

    def __init__(self, review: Review) -> None:
        with review.lock:
            self.sections = Sections(review.graph)
            undecided = review.in_state(None, State.READY, State.WAITING)
        self.matches: dict[Proposer, list[Match]] = defaultdict(list)
        for match in undecided:
            self.matches[match.proposer].append(match)
        # The nodes that no match holds yet, but one would once others are accepted, each with that one's rule.
        self.later: dict[Node, Proposer] = {}
        self.times: Times | None = None
        self.why_no_times = ""
        self._review = review
        self._repeats: Repeats | None = None
        self._ranked: dict[Measure, list[Repeat]] = {}

    def complete(self, inputs: GivenInputs) -> None:
        """Look ahead, and take the times unless it has them. The review stays free to change meanwhile."""
        later = self._look_ahead()
        with self._review.lock:
            self.later, self._repeats, self._ranked = later, None, {}
        if self.times:
            return
        try:
            with Scratch() as scratch:
                self.times = SANDBOX.run(_stopwatch(self._review, inputs, scratch).times, MODEL_SECONDS)
        except NotRun as reason:
            self.why_no_times = str(reason)

    def _look_ahead(self) -> dict[Node, Proposer]:
        if not self.matches:
            return {}
        trial, refused = _copy_of(self._review), set[str]()
        if isinstance(trial.target, RuntimeTarget):
            # It would have every kind of site run there. Its opset stands in, without the rules that it refuses.
            trial.history.start_from(replace(trial.basis, target=StandardOnnx(trial.target.opset)))
            with self._review.lock:
                blocked = self._review.in_state(None, State.BLOCKED)
            refused = {match.rule for match in blocked if is_beyond_the_target(match.assessment)}
        earlier = len(trial.model.accepted)
        with suppress(ExplorerError):  # Such as rules that never end. The user hears of it on accepting.
            trial.accept_all(only=lambda match: match.rule not in refused)
        held, later = self._nodes_in_matches(self.matches), dict[Node, Proposer]()
        with self._review.lock:
            for match in trial.model.accepted[earlier:]:
                for node in map(self._review.model.node_at, map(Address.of, match.site.nodes)):
                    if node and node not in held:
                        later.setdefault(node, match.proposer)
        return later

    def _nodes_in_matches(self, rules: Iterable[Proposer]) -> set[Node]:
        return {node for rule in rules for match in self.matches.get(rule, ()) for node in match.site.nodes}

    def sites_of(self, *rules: Proposer) -> set[Node]:
        """The nodes of their undecided matches, and of those that would follow."""
        return self._nodes_in_matches(rules) | {node for node, rule in self.later.items() if rule in rules}

    @property
    def has_node_times(self) -> bool:
        """A runtime may time only a whole run."""
        return self.times is not None and any(self.times.by_output.values())

    @property
    def note_on_times(self) -> str:
        """Why some are missing, as a sentence."""
        if self.why_no_times:
            return f"There are no times, as {self.why_no_times}."
        is_silent = self.times and self.sections.nodes and not self.has_node_times
        return f"{self._review.runtime.name} gives no times for this model's nodes." if is_silent else ""

    @property
    def best_measure(self) -> Measure:
        return Measure.TIME if self.has_node_times else Measure.NODES

    def sizes(self, measure: Measure) -> Sequence[float]:
        """For each of the sections' nodes."""
        if measure is Measure.TIME:
            return self._seconds
        return self.sections.weight_bytes if measure is Measure.WEIGHTS else [1.0] * len(self.sections.nodes)

    @cached_property
    def _seconds(self) -> list[float]:
        assert self.times
        return [self.times.by_output.get(node.first_output_name, 0.0) for node in self.sections.nodes]

    def seconds_in(self, nodes: Iterable[Node]) -> float:
        assert self.times
        outer, inner = set[str](), set[InnerName]()
        for node in nodes:
            if node.scope.is_main:
                outer.add(node.first_output_name)
            else:
                inner.add((node.scope.place.function, node.first_output_name))
        seconds = sum(self.times.by_output.get(name, 0.0) for name in outer)
        # An If may be among the nodes beside those of its branches.
        return min(seconds + sum(self.times.inner.get(name, 0.0) for name in inner), self.times.run_seconds)

    def share(self, seconds: float) -> float:
        assert self.times
        return seconds / (self.times.run_seconds or 1)

    def share_in_sites(self, *rules: Proposer) -> float:
        return self.share(self.seconds_in(self.sites_of(*rules)))

    @property
    def share_in_matches(self) -> float:
        """Of those that "accept all" would take."""
        return self.share_in_sites(*self._review.wanted())

    def operators(self) -> list[OperatorCost]:
        """Slowest first, or without times the commonest."""
        costs = [
            OperatorCost(op, len(nodes), self.seconds_in(nodes) if self.has_node_times else None)
            for op, nodes in by_op(self.sections.nodes).items()
        ]
        return sorted(costs, key=lambda cost: (-(cost.seconds or 0), -cost.nodes, cost.operator))

    def repeats(self) -> list[Repeat]:
        """Among the nodes that no match holds. Each one's cost is its seconds, or without times its nodes."""
        with self._review.lock:
            measure = self.best_measure
            if self._repeats is None:
                covered = self._nodes_in_matches(self.matches).union(self.later)
                self._repeats = Repeats(node for node in self._review.graph.nodes() if node not in covered)
            if measure not in self._ranked:
                by_time = measure is Measure.TIME
                self._ranked[measure] = self._repeats.ranked(self.seconds_in if by_time else _number_of)
            return self._ranked[measure]


def show_share(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def show_input_sizes(shapes: InputSizes) -> str:
    return listed([f"{name} {show_dims(shape)}" for name, shape in shapes.items()], 3)


def _number_of(nodes: Iterable[Node]) -> float:
    return sum(1 for _ in nodes)


def _copy_of(review: Review) -> Review:
    """On which matches can be accepted, while the review stays as it is."""
    with review.lock:
        rules, basis, entries = review.rules, review.basis, list(map(entry_of, review.model.decisions))
    if isinstance(target := basis.target, RuntimeTarget):  # It remembers what has failed in this model.
        basis = replace(basis, target=RuntimeTarget(target.name, target.runtime, target.python))
    copy = Review(review.source, rules, basis)
    if entries:
        copy.history.model = replay(copy.source, basis.input_shapes, entries, copy.catalog).model
    return copy


def gain_of(review: Review, rule: Proposer | None, inputs: GivenInputs) -> Timing:
    """The whole model as it is, and after "accept all" of one rule or of all. Raises `NotRun`."""
    trial = _copy_of(review)
    if waiting := rule and trial.index.among([rule], State.WAITING):
        trial.upgrade(max(match.assessment.opset for match in waiting))
    if not trial.accept_all(f"rule:{rule.name}" if rule else None):
        raise NotRun("no match could be accepted")
    with Scratch() as scratch:
        stopwatch = _stopwatch(review, inputs, scratch)
        rewritten = scratch.write(trial.skeleton(), trial.source.weights)
        return SANDBOX.run(partial(stopwatch.against, rewritten), MODEL_SECONDS)


def _stopwatch(review: Review, inputs: GivenInputs, scratch: Scratch) -> Stopwatch:
    with review.lock:
        shapes, runtime = review.basis.input_shapes, review.runtime
        skeleton = with_input_shapes(review.skeleton(), shapes)
    given = inputs.feeds[0] if inputs.feeds else {}
    return Stopwatch(scratch.write(skeleton, review.source.weights), runtime, given, list(shapes))
