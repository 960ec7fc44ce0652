"""A graph's nodes, sorted so that each proposer finds the few where its sites may end."""

from collections import defaultdict

from explorer.graph.graph import ORDER, Graph, Node, by_op
from explorer.matching.search.prefilter import Glimpse, glimpse
from explorer.rulebook.lookout import Lookout


class Census:
    """The nodes by operator and by glimpse. It does not follow edits."""

    def __init__(self, graph: Graph) -> None:
        self._by_op = by_op(graph.nodes())
        self._by_glimpse: dict[str, dict[Glimpse, list[Node]]] = {}

    def possible_roots(self, lookout: Lookout) -> list[Node]:
        """In graph order."""
        ops = lookout.root_ops
        roots = []
        for op in self._by_op.keys() if ops is None else self._by_op.keys() & ops:
            if lookout.may_end_in is None:
                roots += self._by_op[op]
                continue
            for seen, nodes in self._glimpses(op).items():
                if lookout.may_end_in(seen):
                    roots += nodes
        if lookout.needs_first_output:
            roots = [node for node in roots if node.outputs and node.outputs[0].name]
        return sorted(lookout.likely_roots(roots), key=ORDER)

    def _glimpses(self, op: str) -> dict[Glimpse, list[Node]]:
        if op not in self._by_glimpse:
            groups = defaultdict(list)
            for node in self._by_op[op]:
                groups[glimpse(node)].append(node)
            self._by_glimpse[op] = groups
        return self._by_glimpse[op]
