"""A model in running order, and the sections into which its names or its repeats divide it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from string import ascii_uppercase
from typing import NamedTuple

from explorer.graph.constants import CONSTANT_OPS, constant_of
from explorer.graph.graph import Graph, Node, Scope, Value
from explorer.graph.proto import protos
from explorer.graph.proto.types import numpy_dtype

Modules = tuple[str, ...]
_MODULES_KEY = "pkg.torch.onnx.name_scopes"  # PyTorch's newer exporter lists a node's modules here.
_FEWEST_TO_DIVIDE = 12  # Nodes. Fewer can be told apart without blocks.
_ANCHOR = 3  # Operators in a row, at which a block may start.
_MOST_ANCHORS = 12
_DEEPEST = 10**6  # Below any module.


class Section(NamedTuple):
    """Some nodes in a row. One without a name is what lies between two named ones."""

    name: str
    span: range
    depth: int = 0  # How many modules, from the outermost on, its nodes are known to share.


class Sections:
    """The nodes of the main graph that compute anything. One stands for its subgraphs or its function too."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = [node for node in graph.main.in_order() if not is_idle(node)]
        self.whole = Section("", range(len(self.nodes)))
        self._graph = graph
        self._positions = {node: position for position, node in enumerate(self.nodes)}
        self._inside: dict[Section, list[Section]] = {}
        self._callers: dict[Scope, list[int]] = {}
        self._block_names: dict[tuple[str, ...], str] = {}  # By their operators.

    def positions(self, node: Node) -> list[int]:
        """Where a node of any scope shows. A function's nodes do at each call."""
        scope = node.scope
        if scope.owner:
            return self.positions(scope.owner)
        if scope.is_main:
            return [self._positions[node]] if node in self._positions else []
        if scope not in self._callers:
            calls = self._calls[scope.place.function]
            self._callers[scope] = sorted({position for call in calls for position in self.positions(call)})
        return self._callers[scope]

    @cached_property
    def _calls(self) -> dict[protos.FunctionKey | None, list[Node]]:
        calls = defaultdict[protos.FunctionKey | None, list[Node]](list)
        for node in self._graph.nodes():
            calls[protos.callee(node.proto)].append(node)
        return calls

    @cached_property
    def weight_bytes(self) -> list[float]:
        """For each node. A weight that several read counts for the first."""
        totals, seen = [], set[Value | None]()
        for node in self.nodes:
            read = {value for inner in node.with_nested() for value in inner.inputs} - seen
            seen |= read
            weights = filter(None, map(constant_of, read))
            totals.append(float(sum(each.size * numpy_dtype(each.dtype).itemsize for each in weights)))
        return totals

    def inside(self, section: Section) -> list[Section]:
        """They cover it, in order. There are none if nothing divides it."""
        if section not in self._inside:
            self._inside[section] = self._by_modules(section) or self._by_repeats(section)
        return self._inside[section]

    def _by_modules(self, section: Section) -> list[Section]:
        """A module that holds nearly all of a section, such as `model`, says nothing. Its own modules are taken."""
        paths = self._modules[section.span.start : section.span.stop]
        depth, prefix = section.depth, Modules()
        while True:
            names = [_module_below(path, depth, prefix) for path in paths]
            name, size = max(Counter(filter(None, names)).items(), key=lambda item: item[1], default=("", 0))
            if size < 0.95 * len(names) or not name:
                break
            depth, prefix = depth + 1, (*prefix, name)
        if not any(names):
            return []
        sections, start = [], section.span.start
        for name, run in groupby(names):
            stop = start + len(list(run))
            sections.append(Section(name, range(start, stop), depth + 1 if name else _DEEPEST))
            start = stop
        return sections

    @cached_property
    def _modules(self) -> list[Modules]:
        """A node that names none, such as an exporter's helper, goes with the one before it."""
        paths = [Modules()]
        for node in self.nodes:
            paths.append(_modules_of(node) or paths[-1])
        named = sum(this is not last for last, this in pairwise(paths))
        return paths[1:] if 2 * named >= len(self.nodes) else [()] * len(self.nodes)

    def _by_repeats(self, section: Section) -> list[Section]:
        """Blocks with the same operators get the same letter, at whichever depth they lie."""
        if len(section.span) < _FEWEST_TO_DIVIDE:
            return []
        ops = tuple(self.nodes[position].op for position in section.span)
        cuts = max(_ways_to_cut(ops), key=lambda cuts: _regularity(ops, cuts), default=[])
        totals = Counter(ops[start:stop] for start, stop in pairwise(cuts))
        names = {block: self._name_of(block) for block, total in totals.items() if total > 1}
        return [
            Section(names.get(ops[start:stop], ""), section.span[start:stop], _DEEPEST)
            for start, stop in pairwise(cuts if names else [])
        ]

    def _name_of(self, block: tuple[str, ...]) -> str:
        """After Z comes A1."""
        rounds, letter = divmod(len(self._block_names), len(ascii_uppercase))
        return self._block_names.setdefault(block, f"block {ascii_uppercase[letter]}{rounds or ''}")


def is_idle(node: Node) -> bool:
    """Whether it only holds a constant or a name."""
    if node.is_provisional or node.op == "Constant":
        return True
    return node.op in CONSTANT_OPS and bool(node.outputs) and constant_of(node.outputs[0]) is not None


def _module_below(path: Modules, depth: int, prefix: Modules) -> str:
    """The module at `depth`, if those just above it are `prefix`."""
    return path[depth] if len(path) > depth and path[depth - len(prefix) : depth] == prefix else ""


def _modules_of(node: Node) -> Modules:
    """From the outermost in. A rewrite's node has those of the node whose result it took over."""
    first = (node.outputs[0].first_producer if node.outputs else None) or node
    for entry in first.proto.metadata_props:
        if entry.key == _MODULES_KEY:
            names = [name for name in re.findall(r"'([^']*)'", entry.value)[:-1] if not name.startswith("_")]
            return tuple(name.removeprefix(f"{outer}.") for outer, name in pairwise(names))
    name = first.proto.name if "/" in first.proto.name else node.first_output_name
    return tuple(filter(None, name.split("/")[:-1]))


def _ways_to_cut(ops: Sequence[str]) -> Iterator[list[int]]:
    """Before each place where a few operators recur. Of those that recur equally often, the earliest serve."""
    places = defaultdict(list)
    for position in range(len(ops) - _ANCHOR + 1):
        places[ops[position : position + _ANCHOR]].append(position)
    by_number: dict[int, list[list[int]]] = defaultdict(list)
    for found in places.values():
        by_number[len(found)].append(found)
    by_number.pop(1, None)
    for alike in sorted(by_number.values(), key=lambda alike: -len(alike) * len(alike[0]))[:_MOST_ANCHORS]:
        starts = alike[0]
        last_end = min(2 * starts[-1] - starts[-2], len(ops))
        yield sorted({0, *starts, last_end, len(ops)})


def _regularity(ops: Sequence[str], cuts: list[int]) -> float:
    """Higher the more nodes lie in blocks that repeat, and the longer those are."""
    totals = Counter(ops[start:stop] for start, stop in pairwise(cuts))
    return sum(total * len(block) * math.log(len(block)) for block, total in totals.items() if total > 1)
