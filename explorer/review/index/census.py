"""A graph's nodes, sorted so that each proposer finds the few where its sites may end."""

from collections import defaultdict

from explorer.graph.graph import ORDER, Graph, Node, by_op
from explorer.matching.search.prefilter import Glimpse, glimpse
from explorer.rulebook.lookout import Lookout


class Census:
    """The nodes by operator and by glimpse. It does not follow edits."""

    def __init__(self, graph: Graph) -> None:
        self._by_op = by_op(graph.nodes())
        self._named: dict[str, list[Node]] = {}
        self._by_glimpse: dict[str, dict[Glimpse, list[Node]]] = {}

    def possible_roots(self, lookout: Lookout) -> list[Node]:
        """In graph order."""
        ops = lookout.root_ops
        roots = []
        for op in self._by_op.keys() if ops is None else self._by_op.keys() & ops:
            if not lookout.needs_first_output:
                roots += self._by_op[op]
            elif lookout.may_end_in is None:
                roots += self._with_first_output(op)
            else:
                for seen, nodes in self._glimpses(op).items():
                    if lookout.may_end_in(seen):
                        roots += nodes
        return sorted(lookout.likely_roots(roots), key=ORDER)

    def _with_first_output(self, op: str) -> list[Node]:
        if op not in self._named:
            self._named[op] = [node for node in self._by_op[op] if node.outputs and node.outputs[0].name]
        return self._named[op]

    def _glimpses(self, op: str) -> dict[Glimpse, list[Node]]:
        if op not in self._by_glimpse:
            groups = defaultdict(list)
            for node in self._with_first_output(op):
                groups[glimpse(node)].append(node)
            self._by_glimpse[op] = groups
        return self._by_glimpse[op]
