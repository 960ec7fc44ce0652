"""A proposal's changes as the sandbox takes them, to measure their harm: as patches, and with the bytes they save."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import onnx

from explorer.changes.containers import is_container
from explorer.changes.cutting import Change
from explorer.changes.precision.floats import FLOAT
from explorer.changes.proposal import Proposal
from explorer.changes.sides import in_the_original
from explorer.evidence.harm.offer import OUTSIDE, Border, Offer, SharedBytes
from explorer.evidence.harm.patches import Patch
from explorer.graph.element_types import dtype_of
from explorer.graph.graph import Graph, Node, Value
from explorer.graph.inference.input_shapes import with_input_shapes
from explorer.graph.proto import protos
from explorer.graph.proto.types import HALVES, bit_width, is_foreign, numpy_dtype
from explorer.graph.storage.constant_data import Constant
from explorer.graph.storage.lazy_tensors import ComputedTensor, is_external
from explorer.graph.storage.weights import Weights
from explorer.runtimes.scratch import ModelFile, Scratch


class Patching:
    """It speaks of the original as it was cut, whatever a review has decided since. A weight is written once."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self.scratch = Scratch()
        self._graph = _graph_of(proposal)
        self._weights = Weights(onnx.ModelProto(), None)
        self._tensors: dict[Constant, onnx.TensorProto] = {}
        self._numbers = {change: number for number, change in enumerate(proposal.changes)}
        self.original = self._write_original()
        self.size = stored_bytes(self._graph.skeleton)

    def patches(self, changes: Sequence[Change]) -> list[Patch]:
        patches = list(map(self._patch, changes))
        carrier = onnx.ModelProto()
        carrier.graph.node.extend(node for patch in patches for node in patch.nodes)
        written = iter(self.scratch.write(carrier, self._weights).skeleton.graph.node)
        return [patch._replace(nodes=[next(written) for _ in patch.nodes]) for patch in patches]

    def offer(
        self,
        undecided: Sequence[Change],
        accepted: Sequence[Change],
        harms: Mapping[int, float],
        borders: Sequence[Border],
    ) -> Offer:
        """The changes are numbered in this order."""
        numbers = {change: number for number, change in enumerate([*undecided, *accepted])}
        renaming = self.proposal.renaming
        half_kinds = [
            tuple(
                numbers[change] for change in kind.changes if numbers.get(change, math.inf) < len(undecided)
            )
            for kind in self.proposal.kinds
            if renaming.half_of(kind.changes[0])
        ]
        old, new = _old_and_new_constants(numbers, self.proposal, self._graph.first_nodes)
        return Offer(
            tuple(range(len(undecided))),
            tuple(range(len(undecided), len(numbers))),
            old,
            new,
            half_kinds,
            harms,
            borders,
        )

    def _write_original(self) -> ModelFile:
        """With the functions and the domains that any patch may need."""
        graph = self._graph
        model = protos.copy(with_input_shapes(graph.skeleton, graph.inferences.input_shapes))
        size = len(model.graph.node)
        model.graph.node.extend(node.proto for change in self.proposal.changes for node in change.after.nodes)
        self.proposal.renaming.borrowed.add_what_is_used(model)
        del model.graph.node[size:]
        return self.scratch.write(model, graph.weights)

    def _patch(self, change: Change) -> Patch:
        region = in_the_original(change, self.proposal.renaming)
        made = [value for node in region.nodes for value in node.outputs if value.name]
        names = {
            value.name: f"{value.name} (change {self._numbers[change]})"
            for value in (*made, *region.constants)
        }
        nodes = [
            onnx.helper.make_node("Constant", [], [names[value.name]], value=self._tensor(constant))
            for value, constant in region.constants.items()
        ]
        nodes += [self._renamed(node, names) for node in region.nodes]
        halves = (
            (self.proposal.renaming.new_name(value.name), dtype_of(value))
            for node in change.after.nodes
            for value in node.outputs
            if self.proposal.renaming.border_casts and dtype_of(value) in HALVES
        )
        types = [
            onnx.helper.make_tensor_value_info(names[name], dtype, None)
            for name, dtype in halves
            if name in names
        ]
        return Patch(
            change.root.scope.place, nodes, {value.name: names[value.name] for value in change.results}, types
        )

    def _tensor(self, constant: Constant) -> onnx.TensorProto:
        if constant not in self._tensors:
            lazy = ComputedTensor(constant.dtype, constant.shape, lambda: constant.array)
            self._tensors[constant] = self._weights.hold("", lazy)
        return self._tensors[constant]

    def _renamed(self, node: Node, names: Mapping[str, str]) -> onnx.NodeProto:
        proto = protos.copy(node.proto)
        proto.ClearField("name")
        bodies = [body for _, body in protos.subgraphs(proto)]
        for each in (proto, *protos.nodes(*bodies)):
            each.input[:] = [names.get(name, name) for name in each.input]
        proto.output[:] = [names.get(name, name) for name in proto.output]
        for tensor in filter(is_external, protos.tensors(proto)):
            tensor.CopyFrom(self._weights.hold(tensor.name, node.scope.graph.weights.lazy(tensor)))
        return proto


def uncut(proposal: Proposal) -> set[str]:
    """The values that cannot pass from one run to another, since they are no arrays of numpy's own types."""
    nodes = (node for node in _graph_of(proposal).first_nodes if node.scope.is_main)
    return {
        value.name
        for node in nodes
        for value in node.outputs
        if is_container(value) or (dtype_of(value) and is_foreign(numpy_dtype(dtype_of(value))))
    }


def borders_between(changes: Sequence[Change], proposal: Proposal) -> list[Border]:
    """Of the changes to 16-bit floats, which are numbered in this order."""
    owners = {
        node: number
        for number, change in enumerate(changes)
        if proposal.renaming.half_of(change)
        for node in change.before.nodes
    }
    nodes = _graph_of(proposal).first_nodes
    constants = {value for change in changes for value in change.before.constants}
    makers = {value: owners.get(node, OUTSIDE) for node in nodes for value in node.outputs}
    readers: dict[Value, set[int]] = defaultdict(set)
    for node in nodes:
        for value in filter(None, () if node.op in protos.MEASURING else node.inputs):
            readers[value].add(owners.get(node, OUTSIDE))
        for value in node.outputs:
            if value.is_output:
                readers[value].add(OUTSIDE)
    borders = {value: frozenset({makers.get(value, OUTSIDE), *each}) for value, each in readers.items()}
    return [
        border
        for value, border in borders.items()
        if len(border) > 1 and value not in constants and dtype_of(value) in (FLOAT, 0)
    ]


def _graph_of(proposal: Proposal) -> Graph:
    return proposal.changes[0].root.scope.graph


def _old_and_new_constants(
    numbers: Mapping[Change, int], proposal: Proposal, nodes: Iterable[Node]
) -> tuple[list[SharedBytes], list[SharedBytes]]:
    """Those of the original that these changes can do away with, and those that they bring."""
    readers: dict[Value | None, set[Node]] = defaultdict(set)
    for node in nodes:
        for value in node.inputs:
            readers[value].add(node)
    old: dict[Value, list[Change]] = defaultdict(list)
    new: dict[Value, list[Change]] = defaultdict(list)
    for change in numbers:
        for value in change.before.constants:
            old[value].append(change)
        for value in change.after.constants:
            new[value].append(change)
    kept = {value: proposal.renaming.stands_for(value) for value in new}
    staying = set(kept.values())

    def shared(constant: Constant, changes: list[Change]) -> SharedBytes:
        return SharedBytes(
            _bytes(constant.dtype, constant.shape), frozenset(numbers[change] for change in changes)
        )

    def can_go(value: Value) -> bool:
        is_replaced = readers[value] <= {node for change in old[value] for node in change.before.nodes}
        return is_replaced and not (value.is_output or value.has_default or value in staying)

    return (
        [
            shared(changes[0].before.constants[value], changes)
            for value, changes in old.items()
            if can_go(value)
        ],
        [
            shared(changes[0].after.constants[value], changes)
            for value, changes in new.items()
            if not kept[value]
        ],
    )


def stored_bytes(model: onnx.ModelProto) -> int:
    return sum(_bytes(tensor.data_type, tensor.dims) for tensor in protos.tensors(model))


def _bytes(dtype: int, shape: Sequence[int]) -> int:
    return math.prod(shape) * bit_width(dtype) // 8
