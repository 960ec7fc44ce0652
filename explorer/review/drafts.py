"""How a drafted rule stands to a review: whether its name is free, and where it fits."""

from collections.abc import Container
from itertools import count

from explorer.graph.graph import Graph
from explorer.review.index.match_index import MatchIndex
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.proposer import Proposer
from explorer.rulebook.rule import default_name, proposer_of


def replaced_by(class_name: str, catalog: Catalog) -> Proposer | None:
    return catalog.by_name.get(default_name(class_name))


def free_name(stem: str, catalog: Catalog, taken: Container[str] = ()) -> str:
    """A name for a class that replaces no rule."""
    names = (stem if number == 1 else f"{stem}{number}" for number in count(1))
    return next(name for name in names if name not in taken and not replaced_by(name, catalog))


def sites_of(source: str, graph: Graph) -> int:
    """At how many sites a draft's pattern fits. Its source holds the model's names only as data."""
    namespace: dict[str, object] = {"__name__": "draft"}
    exec(source, namespace)
    proposers = list(filter(None, map(proposer_of, namespace.values())))
    index = MatchIndex(graph, Catalog(proposers), ())
    return sum(len(index.of(proposer)) for proposer in proposers)
