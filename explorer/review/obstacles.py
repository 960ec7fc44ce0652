"""The nodes of a review's model that its target cannot run, each with its way out."""

from collections import Counter
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from explorer.errors import ExplorerError, count, listed
from explorer.graph.constants import constant_of
from explorer.graph.graph import Node
from explorer.graph.proto import protos
from explorer.graph.storage.source import load
from explorer.review.decisions.basis import Basis
from explorer.review.index.match import Match
from explorer.review.review import Review
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.checks import State
from explorer.rulebook.targets.target import Target

_MOST_NAMED = 5


class Obstacle(NamedTuple):
    """A node that is in the way."""

    node: Node
    reason: str  # Like nodes have the same.
    way_out: Match | None  # One that is ready, or else the best that is not.
    why_stuck: str  # Why "accept all" would leave it, or a dead end in its place; empty if it would not.
    is_kept: bool  # Whether the target lets it be exported all the same.

    @property
    def outlook(self) -> str:
        """A sentence on what can be done."""
        if self.way_out and not self.why_stuck:
            return f"Way out: {self.way_out.rule}."
        return "It is kept as it is." if self.is_kept else f"Stuck: {self.why_stuck}."


def obstacles_of(review: Review) -> list[Obstacle]:
    """In graph order."""
    with review.lock:
        target = review.target
        if target is None or not target.finds_obstacles_in(review.graph):
            return []
        return [
            Obstacle(node, reason, *_way_out(review, node), target.tolerates(node))
            for node in sorted(review.graph.nodes(), key=attrgetter("order"))
            if (reason := target.in_the_way(node))
        ]


def _way_out(review: Review, node: Node) -> tuple[Match | None, str]:
    ways_out = [proposer for proposer in review.catalog if proposer.about.way_out]
    found = (review.index.ending_in(node, proposer) for proposer in ways_out)
    matches = [match for match in found if match and not match.is_other_case]
    ready = [match for match in matches if match.state is not State.BLOCKED]
    wanted = review.wanted()
    if not any(match.proposer in wanted for match in ready):
        ready += [
            match for match in review.index.at(node) if match.proposer in wanted and _removes(match, node)
        ]
    if undecided := [match for match in ready if not review.model.overlaps_rejected(match)]:
        match = min(undecided, key=lambda match: match.proposer not in wanted)
        if match.proposer not in wanted:
            return match, f"{match.rule} is taken only when it is named"
        return match, _stuck_in_turn(review, match)
    if ready:
        return ready[0], "its way out was rejected"
    if matches:
        return matches[0], f"{matches[0].rule} is blocked. {matches[0].assessment.reasons()[0]}".rstrip(".")
    if node.op in protos.MEASURING and ways_out:
        return None, "it goes only where the sizes are fixed, so give the input shapes"
    return None, "no way out is known" if ways_out else "this review lacks the rules of the family lowering"


def _stuck_in_turn(review: Review, match: Match) -> str:
    """Only new nodes that read the data count, since a clean-up may remove what is computed from sizes."""
    assert review.target
    data = {value for node in match.site.nodes for value in node.inputs if value and not constant_of(value)}
    for node in match.assessment.new_nodes:
        if not (node.is_provisional or node.op in protos.MEASURING or data.isdisjoint(node.inputs)):
            if dead_end := review.target.dead_end(node):
                return f"what {match.rule} writes is stuck in turn, since {dead_end}"
            data.update(node.outputs)
    return ""


def _removes(match: Match, node: Node) -> bool:
    """A fusion or a clean-up is a way out too, if the node goes with it."""
    edit = match.preview() if match.state is not State.BLOCKED else None
    return edit is not None and node in edit.removed


def refuse_what_is_in_the_way(review: Review) -> None:
    """Raise an ExplorerError unless the target could run the model as it is."""
    target = review.target
    if target is None:
        return
    if left := [each for each in obstacles_of(review) if not each.is_kept]:
        raise ExplorerError(_in_words(left, str(target)))
    if review.needs_lowering:
        review.model.lowered(target.opset, target.ir_version)  # Raises if that cannot be done.
        raise ExplorerError(
            f"Nothing is in the way of the target {target}, but the model is not yet lowered; "
            "call lower(), or accept everything."
        )


def notes_on_suiting(path: Path, target: Target) -> list[str]:
    """For a model that is not under review: what keeps the target from running it as it is."""
    review = Review(load(path), Catalog(), Basis(target))
    reasons = list(dict.fromkeys(each.reason for each in obstacles_of(review)))
    if review.graph.opset > target.opset:
        reasons.insert(0, f"it is at opset {review.graph.opset}")
    elif review.needs_lowering:
        reasons.insert(0, f"it has IR version {review.graph.skeleton.ir_version}")
    return [f"{path.name} does not suit {target.title}: {listed(reasons, _MOST_NAMED)}."] if reasons else []


def _in_words(obstacles: list[Obstacle], target: str) -> str:
    """Those that are stuck come first."""
    obstacles = sorted(obstacles, key=lambda each: not each.why_stuck)
    totals = Counter((each.reason, each.why_stuck) for each in obstacles)
    firsts = {(each.reason, each.why_stuck): each for each in reversed(obstacles)}
    sentences = [f"{count(len(obstacles), 'node is', 'nodes are')} in the way of the target {target}."]
    for key, total in list(totals.items())[:_MOST_NAMED]:
        node, reason, way_out, why_stuck, _ = firsts[key]
        others = f" and {total - 1:,} more" if total > 1 else ""
        advice = why_stuck or f"accept {way_out.rule if way_out else 'its way out'}"
        sentences.append(f"{node.label}{others}: {reason}; {advice}.")
    if len(totals) > _MOST_NAMED:
        sentences.append("A scan for this target lists the rest.")
    if obstacles[0].why_stuck:
        sentences.append("Choose another target, or write a rule that is a way out.")
    return " ".join(sentences)
