"""A fused norm refuses to normalise an axis of length 0, where its formula gives an empty result."""

from operator import attrgetter

from explorer.errors import Unknown
from explorer.graph.evaluation.symbols import terms_of
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.site import Site
from explorer.rulebook.targets.portability import NORMS, axis_and_stash_type

_SELECTING = frozenset({"NonZero", "Compress", "NonMaxSuppression"})
_SHRINKING = _SELECTING | {"Slice"}
_FIRST_PRODUCER = attrgetter("first_producer")


def objection(site: Site, nodes: list[Node]) -> str:
    """Why one of a match's new nodes would fail where the model selects nothing; empty if none would."""
    graph = site.root.scope.graph
    if graph.first_by_op.keys().isdisjoint(_SHRINKING) and not graph.borrowed:
        return ""
    for node in nodes:
        if node.op in NORMS and (x := node.inputs[0]):
            axis, _ = axis_and_stash_type(node.attribute_bytes())
            if not _may_be_empty(site, x, axis) or any(old.op in NORMS for old in site.nodes):
                continue
            if selection := _selection_before(x):
                return f"{node.op} refuses an empty axis, and {selection.label} may select nothing"
            if _may_be_cut_away(x, axis):
                return f"{node.op} refuses an empty axis, and a Slice may leave nothing of {x.name}"
    return ""


def _may_be_empty(site: Site, x: Value, axis: int) -> bool:
    try:
        return not all(size > 0 for size in MatchedValue(site, x).shape()[axis:])
    except Unknown:
        return True


def _may_be_cut_away(x: Value, axis: int) -> bool:
    """As by `x[1:]`, for an input that is not empty."""
    sizes = (fact_of(x, Footing.NOT_EMPTY).shape or ())[axis:] if x.name else ()
    symbols = (symbol for size in sizes for product, _ in terms_of(size) for symbol in product)
    return any(symbol.is_cut_from_enough and not symbol.least for symbol in symbols)


def _selection_before(start: Value) -> Node | None:
    graph, maker = start.scope.graph, start.first_producer
    if maker is None or (start.name and not graph.borrowed and _precedes_every_selection(maker)):
        return None
    unselected = graph.table(_unselected_nodes)
    seen, stack = set[Node](), list[Node | None]([maker])
    while stack:
        node = stack.pop()
        if node and node not in seen and node not in unselected:
            if node.op in _SELECTING:
                return node
            seen.add(node)
            stack += map(_FIRST_PRODUCER, filter(None, node.inputs))
            if node.bodies:
                stack += node.with_nested()
    unselected |= seen
    return None


def _precedes_every_selection(node: Node) -> bool:
    """The order of one in its own subgraphs starts with the node's."""
    selections = (each for op in _SELECTING for each in node.scope.graph.first_by_op.get(op, ()))
    return all(node.order < selection.order[: len(node.order)] for selection in selections)


def _unselected_nodes(graph: Graph) -> set[Node]:
    """Those that are known to follow no selection, so that no part of a model is searched twice."""
    return set()
