"""A kind of change, as something that proposes rewrites."""

from collections import defaultdict
from collections.abc import Iterator

from explorer.changes.cutting import Change
from explorer.changes.graft import Graft, value_in
from explorer.changes.renaming import Renaming
from explorer.changes.sides import in_the_original, sides_of
from explorer.graph.edit import splice
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.proto import protos
from explorer.graph.region import Region, Sides
from explorer.matching.sites.site import Site
from explorer.rulebook.checks import Answer, Assessment, Outcome
from explorer.rulebook.lookout import Disturbance, Lookout
from explorer.rulebook.proposer import About, Proposer

FAMILY = "proposal"
_WHY_NO_PATTERN = "A kind of change has no pattern, and so no near misses."
_Address = tuple[str, str]  # A node's scope and first output, which are the same in every graph of a review.


class ChangeProposer(Proposer):
    """Offers each change of one kind wherever the original's nodes are still there."""

    def __init__(
        self,
        name: str,
        source: str,
        changes: list[Change],
        all_changes: list[Change],
        renaming: Renaming,
    ) -> None:
        self.about = About(
            name, FAMILY, name, f"A change that {source} makes.", why_no_pattern=_WHY_NO_PATTERN
        )
        self.changes = changes
        self.renaming = renaming
        self._all_changes = all_changes
        self._by_root = {_address(change.root): change for change in changes}
        self._by_node: dict[_Address, list[Change]] = defaultdict(list)
        for change in changes:
            for node in change.before.nodes:
                self._by_node[_address(node)].append(change)
        self._cyclic = [change for change in changes if change.may_make_a_cycle]
        root_ops = frozenset(change.root.op for change in changes)
        ops = frozenset(node.op for change in changes for node in change.before.nodes)
        # An edit to any operator may open or close a cycle.
        self.lookout = Lookout(
            self._roots_near, root_ops, None if self._cyclic else ops, needs_first_output=False
        )

    @property
    def nodes_saved(self) -> int:
        """By all changes of this kind together, with the Constant nodes that only they read."""
        before = {node for change in self.changes for node in change.before.nodes}
        after = {node for change in self.changes for node in change.after.nodes}
        old = {value for change in self.changes for value in change.before.constants}
        kept = {
            self.renaming.stands_for(value) for change in self.changes for value in change.after.constants
        }
        unread = [value for value in old - kept if before.issuperset(value.users) and not value.is_output]
        return len(before) - len(after) + sum(value.producer is not None for value in unread)

    def regions(self) -> tuple[list[Region], list[Region]]:
        """Of each change, the original's nodes and those that take their place."""
        afters = [in_the_original(change, self.renaming) for change in self.changes]
        return [change.before for change in self.changes], afters

    def change_at(self, root: Node) -> Change:
        return self._by_root[_address(root)]

    def _roots_near(self, disturbance: Disturbance) -> Iterator[Node]:
        graph = disturbance.moved[0].scope.graph
        touched = [change for node in disturbance.changed for change in self._by_node.get(_address(node), ())]
        for change in (*touched, *self._cyclic):
            if root := _still_there(change.root, graph):
                yield root

    def assess(self, root: Node) -> Assessment | None:
        change, graph = self._by_root.get(_address(root)), root.scope.graph
        if change is None or _still_there(change.root, graph) is not root:
            return None
        opset = change.root.scope.opset
        if root.scope.opset < opset:
            return Assessment(Site(root, (root,)), opset)
        nodes = [_still_there(node, graph) for node in change.before.nodes]
        if None in nodes:
            return None
        assessment = Assessment(Site(root, tuple(filter(None, nodes))))
        results = {other: value_in(graph, own) for own, other in change.results.items()}
        assessment.replacement = splice.Replacement(change.after.nodes, results, {})
        assessment.results += self._objections(change, root)
        return assessment

    def plan(self, assessment: Assessment) -> splice.Edit | None:
        root = assessment.site.root
        if assessment.replacement is None:
            return None
        return Graft(self.change_at(root), self.renaming, root).edit()

    def sides(self, assessment: Assessment) -> Sides:
        change = self.change_at(assessment.site.root)
        return sides_of(change, self.renaming, lambda: self._borders_from(change))

    def _borders_from(self, first: Change) -> Iterator[Value]:
        start = self._all_changes.index(first)
        for change in (*self._all_changes[start:], *self._all_changes[:start]):
            yield from change.border

    def _objections(self, change: Change, root: Node) -> Iterator[Answer]:
        opset, now = change.root.scope.opset, root.scope.opset
        for node in change.after.nodes if now != opset else ():
            then, current = protos.schema(node.op, opset), protos.schema(node.op, now)
            if (then and then.since_version) != (current and current.since_version):
                detail = f"its {node.op} is that of opset {opset}, and the model is at {now}"
                yield Answer(
                    "the new nodes suit the model's opset",
                    Outcome.FAILED,
                    detail,
                    remedy="Take the upgrade back.",
                )
                break
        results = [value_in(root.scope.graph, own) for own in change.results]
        siblings = (value for result in results if result.producer for value in result.producer.outputs)
        if lost := next((value for value in siblings if value.is_output and value not in results), None):
            yield Answer(
                "every output of the model survives", Outcome.FAILED, f"the proposal drops {lost.name}"
            )
        for own, other in change.results.items():
            old, new = own.type(), other.type()
            if own.is_output and old.dtype and new.dtype and old.dtype != new.dtype:
                detail = f"the proposal makes {own.name} {new} instead of {old}"
                yield Answer("every output keeps its type", Outcome.FAILED, detail)
        if change.may_make_a_cycle and (needed := self._change_that_must_go_first(change, root.scope.graph)):
            yield Answer(
                "the model stays free of cycles",
                Outcome.FAILED,
                f"what it reads is still computed from its result, at {needed}",
                remedy=f"Accept the change at {needed} first.",
            )

    def _change_that_must_go_first(self, change: Change, graph: Graph) -> str:
        """Search from what the new nodes read for what they define. Returns the last other change on the way."""
        results = {value_in(graph, own) for own in change.results}
        roots = {_address(other.root) for other in self._all_changes if other is not change}
        stack = [(graph.scopes[own.scope.path].values.get(own.name), "") for own in change.read_after]
        seen: set[Node] = set()
        while stack:
            value, passed = stack.pop()
            if value is None or (maker := value.producer) is None or (maker in seen and value not in results):
                continue
            if value in results:
                return passed or maker.label
            seen.add(maker)
            if _address(maker) in roots and not maker.generation:
                passed = passed or maker.label
            stack += [(read, passed) for read in maker.reads()]
        return ""


def _address(node: Node) -> _Address:
    return node.scope.path, node.first_output_name


def _still_there(original: Node, graph: Graph) -> Node | None:
    """The graph's node in that place, unless a rewrite has made it. Every rewrite signs its nodes' metadata."""
    scope = graph.scopes.get(original.scope.path)
    value = scope.values.get(original.first_output_name) if scope else None
    node = value.producer if value else None
    if node is None or not node.live or node.op != original.op or node.generation:
        return None
    return node if node.proto.metadata_props == original.proto.metadata_props else None
