"""Which proposers an edit concerns, so that it costs nothing for the many that it does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from explorer.graph import constants
from explorer.graph.graph import Node
from explorer.matching.search.prefilter import Glimpse, glimpse
from explorer.rulebook.lookout import Disturbance
from explorer.rulebook.proposer import Proposer


class Followers:
    """The proposers that are told of a graph's edits. Each joins when its scan starts."""

    def __init__(self) -> None:
        self.all: dict[Proposer, None] = {}
        self.yielding_to: dict[str, list[Proposer]] = defaultdict(list)  # By a rule's name.
        self._by_glimpse: dict[Glimpse, list[Proposer]] = {}
        self._affected_by_op: dict[str, list[Proposer]] = defaultdict(list)
        self._affected_by_any_op: list[Proposer] = []

    def add(self, proposer: Proposer) -> None:
        self._by_glimpse.clear()
        if proposer.lookout.ops is None:
            self._affected_by_any_op.append(proposer)
        for op in proposer.lookout.ops or ():
            self._affected_by_op[op].append(proposer)
        for name in proposer.about.yields_to:
            self.yielding_to[name].append(proposer)
        self.all[proposer] = None

    def concerned_by(self, disturbance: Disturbance) -> list[Proposer]:
        ops = dict.fromkeys([node.op for node in disturbance.changed])
        by_op = {proposer: None for op in ops for proposer in self._affected_by_op.get(op, ())}
        return [*by_op, *self._affected_by_any_op]

    def that_may_end_in(self, node: Node) -> list[Proposer]:
        if not (node.outputs and node.outputs[0].name):
            lenient = (proposer for proposer in self.all if not proposer.lookout.needs_first_output)
            return [proposer for proposer in lenient if may_be_root(proposer, node)]
        seen = glimpse(node)
        if seen not in self._by_glimpse:
            candidates = (proposer for proposer in self.all if may_be_root(proposer, node))
            self._by_glimpse[seen] = [proposer for proposer in candidates if _may_end_in(proposer, seen)]
        return self._by_glimpse[seen]


def _may_end_in(proposer: Proposer, seen: Glimpse) -> bool:
    return proposer.lookout.may_end_in is None or proposer.lookout.may_end_in(seen)


def may_be_root(proposer: Proposer, node: Node) -> bool:
    return proposer.lookout.root_ops is None or node.op in proposer.lookout.root_ops


def disturbance_of(removed: Sequence[Node], added: Sequence[Node]) -> Disturbance:
    moved = [*removed, *added]
    return Disturbance(list(dict.fromkeys([*added, *_changed_by(moved)])), moved)


def _changed_by(moved: Sequence[Node]) -> Iterator[Node]:
    """The nodes that stay, but mean something else to a rule now that these have come or gone."""
    for node in moved:
        if node.op in constants.CONSTANT_OPS and (
            node.op == "Constant" or constants.constant_of(node.inputs[0])
        ):
            yield from _constant_readers(node)
        elif node.is_provisional:  # What reads it stands for a copy that reads its input.
            yield from node.outputs[0].users
        for value in node.inputs:
            # Whether a node's second output is in use decides a guard.
            if value and (maker := value.producer) and len(maker.outputs) > 1 and maker.live:
                yield maker


def _constant_readers(node: Node) -> Iterator[Node]:
    level = [node]
    for _ in range(constants.DEPTH + 1):
        users = dict.fromkeys(user for node in level for value in node.outputs for user in value.users)
        yield from users
        level = [user for user in users if user.op in constants.CONSTANT_OPS]
        if not level:
            return
