"""Where a proposer's sites may end, so that it is asked only there."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from explorer.graph.graph import Node
from explorer.matching.search.prefilter import Glimpse


class Disturbance(NamedTuple):
    """What an edit did to a graph."""

    changed: Sequence[Node]  # New, or with other constants or other outputs in use.
    moved: Sequence[Node]  # All that came or went. What they read has gained or lost a reader.


class Lookout(NamedTuple):
    """All of it only saves time. Each test may keep a node wrongly, but never drop one."""

    # Where a site may have appeared or changed. Sites that lost a node are looked at again anyway.
    roots_near: Callable[[Disturbance], Iterable[Node]]
    root_ops: frozenset[str] | None = None  # In which its sites end; None for any.
    ops: frozenset[str] | None = None  # Whose coming or going can change its sites; None for any.
    may_end_in: Callable[[Glimpse], bool] | None = None  # By a node's operators. The answer is remembered.
    likely_roots: Callable[[list[Node]], list[Node]] = list  # Those of many nodes that are worth assessing.
    needs_first_output: bool = True  # Of the node in which a site ends.
    can_wait: bool = False  # Whether "accept all" may leave a crowd of its stale matches for later.
