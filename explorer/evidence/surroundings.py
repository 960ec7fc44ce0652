"""The nodes around a change that say what can arrive at it, and what is made of its results.

A model's inputs are free, and its inner values are not: an optimiser may rely on what a Sigmoid gives.
"""

from collections.abc import Callable, Iterator

import onnx

from explorer.evidence.inputs.given import required
from explorer.evidence.inputs.schedule import Reach
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Node, Value
from explorer.graph.inference.inferred import Place
from explorer.graph.proto import protos
from explorer.graph.proto.types import is_foreign, may_be_float, numpy_dtype
from explorer.graph.region import Region, Sides

_TO_THE_INPUTS, _NEARBY, _READERS, _BODY = 64, 12, 24, 128  # Nodes that are taken along, at most.
_WEIGHTS = 2**18  # Elements of their constants.
_DEPTH = 8
# These may give any number, whatever they read.
_MIXING = frozenset(
    {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization"}
    | {"LayerNormalization", "RMSNormalization", "GroupNormalization", "Attention", "Gather"}
)
# These may, if one of their inputs may.
_PASSING = frozenset(
    {"Add", "Sub", "Neg"}
    | {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split"}
)


def upstream(sides: Sides) -> tuple[Region, Reach]:
    """The producers to take along: all of them if they are few, and else those that limit what arrives."""
    border, scope = [*sides.before.inputs, *sides.after.inputs], sides.nodes[0].scope
    nothing = Region([])
    if sides.holds_only_in_place:
        return nothing, Reach.IN_PLACE
    if scope.is_main:
        whole = _producers(border, sides, lambda value: True, _TO_THE_INPUTS)
        made = {value for node in whole.nodes for value in node.outputs}
        if all(value in made or _can_be_generated(value, sides) for value in (*border, *whole.inputs)):
            return whole, Reach.INPUTS
    if not sides.holds_for_other_data:
        return nothing, Reach.IN_PLACE

    return _producers(border, sides, lambda value: _is_limited(value, sides), _NEARBY), Reach.INNER


def later_needs(sides: Sides) -> Iterator[Value]:
    """The values that the next changes may be fed: their borders, and those that `upstream` may go back to."""
    original, main = sides.original, sides.nodes[0].scope.graph.main
    given = [main.values[name] for name in required(main.graph.skeleton) if name in main.values]
    seen = set(given)
    yield from given
    for border in sides.later_borders():
        values = [border]
        for value in values:  # The list grows.
            if value not in seen and (value is border or not original.constant(value)):
                seen.add(value)
                yield value
                maker = original.makers.get(value)
                if maker and not sides.holds_only_in_place and _is_limited(value, sides):
                    values += maker.reads()


def _is_limited(value: Value, sides: Sides) -> bool:
    return not is_free(value, sides) and (sides.nodes[0].scope.may_run_often or _is_float(value))


def downstream(sides: Sides) -> Sides | None:
    """The change with the nodes that follow it, or in a subgraph with the whole of its Loop or If. None if none do."""
    if whole := _with_its_owner(sides):
        return whole
    original, scope = sides.original, sides.nodes[0].scope
    values, nodes = list(sides.before.results), dict[Node, None]()
    for value in values:  # The list grows.
        for node in original.readers.get(value, ()):
            if (
                node not in nodes
                and node.scope is scope
                and node not in sides.nodes
                and len(nodes) < _READERS
                and _is_light(node, sides)
            ):
                nodes[node] = None
                values += node.outputs
    results = [
        value
        for value in values
        if value.is_output or any(node not in nodes for node in original.readers.get(value, ()))
    ]
    if not nodes or not results or sides.holds_only_in_place:
        return None

    def extended(side: Region) -> Region:
        return Region(
            [*side.nodes, *nodes],
            results,
            constant_of=lambda v: side.constants.get(v) or original.constant(v),
        )

    return sides._replace(before=extended(sides.before), after=extended(sides.after))


def _with_its_owner(sides: Sides) -> Sides | None:
    """Only the node that holds a subgraph says which turns and branches there are, and what a condition does."""
    scope = sides.nodes[0].scope
    owner, outer = scope.owner, scope
    while outer.owner:
        owner, outer = outer.owner, outer.owner.scope
    is_portable = all(node.is_standard for node in sides.after.nodes)
    if owner is None or not outer.is_main or not is_portable or sides.holds_only_in_place:
        return None
    if (
        not _is_light(owner, sides)
        or len(list(protos.nodes(*(g for _, g in protos.subgraphs(owner.proto))))) > _BODY
    ):
        return None
    holder, new = onnx.GraphProto(node=[owner.proto]), sides.after.to_model().graph
    body = Place(None, ((0, scope.place.steps[0][1]), *scope.place.steps[1:])).within(holder)
    results = {value.name for value in sides.after.results}
    made = {name for node in body.node for name in node.output} - results
    first = min((i for i, node in enumerate(body.node) if results.intersection(node.output)), default=0)
    for node in body.node:
        node.output[:] = [f"{name} (replaced)" if name in results else name for name in node.output]
    for node in reversed(new.node):
        if made.isdisjoint(node.output):
            body.node.insert(first, node)
    body.initializer.extend(tensor for tensor in new.initializer if not scope.lookup(tensor.name))
    outside = [value for value in (*sides.after.inputs, *sides.after.constants) if value.scope is outer]
    reads = tuple(dict.fromkeys([*sides.original.captured[owner], *outside]))

    def region(proto: onnx.NodeProto) -> Region:
        node = Node(proto, owner.op, reads, outer, owner.order)
        node.outputs = owner.outputs
        return Region(
            [node], [value for value in owner.outputs if value.name], constant_of=sides.original.constant
        )

    return sides._replace(before=region(owner.proto), after=region(holder.node[0]), nodes=[owner])


def is_free(value: Value, sides: Sides, depth: int = 0) -> bool:
    """Whether other numbers could well stand in for this value's, in the same sizes."""
    maker = sides.original.makers.get(value)
    if maker is None:
        return _is_float(value) or not sides.nodes[0].scope.is_main
    if not _is_float(value) or depth == _DEPTH:
        return False
    data = [read for read in maker.inputs if read and not sides.original.constant(read)]
    is_scaled = maker.op in ("Mul", "Div") and len(data) == 1
    if maker.op in _PASSING or is_scaled or (maker.op == "Gather" and maker.inputs[0] in data):
        return any(_is_float(read) and is_free(read, sides, depth + 1) for read in data)
    return maker.op in _MIXING


def is_plain(value: Value) -> bool:
    """Whether it is known to be a tensor that numpy can store."""
    dtype = dtype_of(value)
    return bool(dtype) and not is_foreign(numpy_dtype(dtype))


def _producers(border: list[Value], sides: Sides, is_taken: Callable[[Value], bool], most: int) -> Region:
    """The nearest first. One that would bring large weights stays out."""
    original, values, nodes = sides.original, list(border), dict[Node, None]()
    for value in values:  # The list grows.
        maker = original.makers.get(value)
        if maker is None or maker in nodes or original.constant(value) or len(nodes) == most:
            continue
        if is_taken(value) and _is_light(maker, sides):
            nodes[maker] = None
            values += maker.reads()
    return Region(nodes, [], constant_of=original.constant)


def _is_light(node: Node, sides: Sides) -> bool:
    constants = (sides.original.constant(value) for value in node.reads())
    return sum(known.size for known in constants if known) <= _WEIGHTS


def _can_be_generated(value: Value, sides: Sides) -> bool:
    return value not in sides.original.makers and is_plain(value) and value.type().shape is not None


def _is_float(value: Value) -> bool:
    """One of unknown type is taken for a float, and is varied only if a run shows that it is."""
    return may_be_float(dtype_of(value))
