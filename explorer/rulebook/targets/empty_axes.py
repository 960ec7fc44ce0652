"""A fused norm refuses to normalise an axis of length 0, where its formula gives an empty result."""

from explorer.errors import Unknown
from explorer.graph.evaluation.symbols import terms_of
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.sizes.derivation import fact_of
from explorer.graph.sizes.footing import Footing
from explorer.matching.sites.matched_value import MatchedValue
from explorer.matching.sites.site import Site
from explorer.rulebook.targets.portability import NORMS

_SELECTING = frozenset({"NonZero", "Compress", "NonMaxSuppression"})


def objection(site: Site, nodes: list[Node]) -> str:
    """Why one of a match's new nodes would fail where the model selects nothing; empty if none would."""
    for node in nodes:
        if node.op in NORMS and (x := node.inputs[0]) and all(old.op not in NORMS for old in site.nodes):
            axis = given.i if (given := node.attribute("axis")) else -1
            if not _may_be_empty(site, x, axis):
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
    unselected = start.scope.graph.table(_unselected_values)
    seen, stack = set[Value](), [start]
    while stack:
        value = stack.pop()
        if value not in seen and value not in unselected and (maker := value.first_producer):
            seen.add(value)
            for node in maker.with_nested():
                if node.op in _SELECTING:
                    return node
                stack += filter(None, node.inputs)
    unselected |= seen
    return None


def _unselected_values(graph: Graph) -> set[Value]:
    """Those that are known to follow no selection, so that no part of a model is searched twice."""
    if any(node.op in _SELECTING for node in graph.first_nodes):
        return set()
    return {value for node in graph.first_nodes for value in node.outputs}
