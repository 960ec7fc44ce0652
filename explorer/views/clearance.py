"""What is in a target's way, gathered for the Overview, a scan and the report."""

from typing import NamedTuple

from explorer.graph.proto import protos
from explorer.review.obstacles import Obstacle, obstacles_of
from explorer.review.review import Review


class Alike(NamedTuple):
    """The nodes of one operator that are in the way for one reason, and have the same way out or none."""

    op: str
    first: Obstacle
    nodes: int

    @property
    def is_stuck(self) -> bool:
        return bool(self.first.why_stuck) and not self.first.is_kept


class Clearance(NamedTuple):
    """How far a review's model is from running on its target."""

    target: str  # As in a sentence.
    groups: list[Alike]  # Those that are stuck come first.
    lowering: str  # What has yet to go down, such as "opset 13"; empty if nothing has.

    @property
    def nodes(self) -> int:
        """That keep the model from being exported."""
        return sum(group.nodes for group in self.groups if not group.first.is_kept)

    @property
    def stuck(self) -> int:
        """Of those, the nodes that "accept all" would leave."""
        return sum(group.nodes for group in self.groups if group.is_stuck)


def clearance(review: Review) -> Clearance | None:
    """None without a target."""
    target = review.target
    if target is None:
        return None
    members: dict[object, list[Obstacle]] = {}
    for each in obstacles_of(review):
        # A blocked way out has a reason of its own at each site, and the first speaks for all.
        way = each.way_out and (each.way_out.rule, each.way_out.state)
        members.setdefault((each.node.op, each.reason, way, bool(each.why_stuck)), []).append(each)
    groups = [Alike(protos.op_name(alike[0].node.proto), alike[0], len(alike)) for alike in members.values()]
    groups.sort(key=lambda group: (not group.is_stuck, group.first.is_kept, -group.nodes))
    lowering = ""
    if review.needs_lowering:
        is_above = review.graph.opset > target.opset
        lowering = f"opset {target.opset}" if is_above else f"IR version {target.ir_version}"
    return Clearance(target.title, groups, lowering)
