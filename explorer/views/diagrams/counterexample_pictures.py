"""What to draw for a counterexample. It shows both models whole, since our guards may not have let the rewrite pass."""

from typing import NamedTuple

import numpy as np
import onnx

from explorer.challenging.findings import Counterexample
from explorer.errors import ExplorerError
from explorer.graph.constants import constant_of
from explorer.graph.graph import Node, Value
from explorer.graph.indexing import build_graph
from explorer.graph.proto.types import Array, TensorType, onnx_dtype
from explorer.graph.storage.source import load
from explorer.views.diagrams.diagram import Box, Diagram, Look
from explorer.views.diagrams.node_picture import NodePicture
from explorer.views.diagrams.node_text import ShortTypes, input_name

_LONGEST_NUMBERS = 26
_ROWS, _COLUMNS = 4, 6


class Grid(NamedTuple):
    """A corner of a tensor, to be shown as a table."""

    name: str
    type: TensorType
    rows: list[list[tuple[str, bool]]]  # Each number, and whether it is wrong.
    is_cut: bool


def before_and_after(found: Counterexample) -> list[Diagram]:
    old, new = _nodes(found.to_proto()), _nodes(found.result) if found.result else []
    same = {_identity(node) for node in old} & {_identity(node) for node in new}
    short = ShortTypes()

    def picture(caption: str, nodes: list[Node], changed: Look) -> Diagram:
        looks = {node: Look.PLAIN if _identity(node) in same else changed for node in nodes}
        for node in nodes:
            if changed is not Look.ADDED and {*node.proto.input, *node.proto.output} & {*found.culprits}:
                looks[node] = Look.MARKED
        drawn = NodePicture(caption, looks, Value.type, short)
        drawn.add_readers()
        for node in nodes:
            box = drawn.box(node)
            spelled = _spelled_out(node)
            box.lines = [spelled.get(line.partition(" = ")[0], line) for line in box.lines]
            if looks[node] is Look.MARKED:
                blamed = [
                    input_name(node, i) for i, name in enumerate(node.proto.input) if name in found.culprits
                ]
                for line in [line for line in box.lines if line.partition(" = ")[0] in blamed]:
                    box.stress(line, instead_of=line)
                if changed is Look.REMOVED and _identity(node) not in same:
                    box.title = f"− {box.title}"  # Its colour no longer says that it goes.
        return drawn.diagram

    which = "the first" if found.is_fatal else "the smallest"  # Each further try would cost a process.
    before = picture(f"Before · {which} site that fails", old, Look.REMOVED if new else Look.PLAIN)
    if new:
        return [before, picture("After", new, Look.ADDED)]
    after = Diagram("After")
    after.add(Box("nothing to draw", Look.NEIGHBOUR, [str(found.fault)]))
    return [before, after]


def _spelled_out(node: Node) -> dict[str, str]:
    """A line for each constant input that shows its shape too, on which so many faults turn."""
    lines = {}
    for i, value in enumerate(node.inputs):
        if (known := constant_of(value)) and known.shape:
            name = input_name(node, i)
            nested = (
                np.array2string(known.array, separator=",", formatter={"all": _number}) if known.key else ""
            )
            nested = "".join(nested.split())
            lines[name] = f"{name} = {nested if 0 < len(nested) <= _LONGEST_NUMBERS else known.type}"
    return lines


def _nodes(model: onnx.ModelProto) -> list[Node]:
    """Constants are drawn inside their readers, unless there is nothing else."""
    try:
        source = load(model)
        nodes = build_graph(source.skeleton, source.weights, {}).main.in_order()
    except ExplorerError:  # The rule has made something that is no graph.
        return []
    return [node for node in nodes if node.op != "Constant"] or list(nodes)


def _identity(node: Node) -> tuple[object, ...]:
    attributes = sorted(attribute.SerializeToString() for attribute in node.proto.attribute)
    return node.op, *node.proto.input, *node.proto.output, *attributes


def grids(found: Counterexample) -> list[Grid]:
    """Of the inputs, and of the output that differs."""
    shown = [_grid(name, array, ()) for name, array in found.inputs.items()]
    if found.expected is not None and found.actual is not None:
        shown += [
            _grid("Before", found.expected, found.elements),
            _grid("After", found.actual, found.elements),
        ]
    return shown


def _grid(name: str, array: Array, wrong: tuple[int, ...]) -> Grid:
    """It holds the worst element."""
    array = np.asarray(array)
    width = max(array.shape[-1], 1) if array.ndim else 1
    row, column = divmod(wrong[0] if wrong else 0, width)
    rows = range(array.size // width)[row - row % _ROWS :][:_ROWS]
    columns = range(width)[column - column % _COLUMNS :][:_COLUMNS]
    cells = [[(_number(array.flat[r * width + c]), r * width + c in wrong) for c in columns] for r in rows]
    is_cut = len(rows) * len(columns) < array.size
    return Grid(name, TensorType(onnx_dtype(array.dtype), array.shape), cells, is_cut)


def _number(item: object) -> str:
    return f"{item:.6g}" if isinstance(item, np.floating) else str(item)
