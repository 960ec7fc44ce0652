"""Building again, from our own nodes, what an onnxscript rule has made on a mirror."""

from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from explorer.errors import count
from explorer.graph.constants import from_attribute
from explorer.graph.edit import splice
from explorer.graph.graph import Node, Value
from explorer.graph.inference.one_node import unwired_proto
from explorer.graph.proto import protos
from explorer.graph.proto.types import UNKNOWN
from explorer.graph.proto.unofficial import is_unofficial
from explorer.matching.build import Builder, lowest_opset
from explorer.matching.sites.site import Site
from explorer.rulebook.bridge.attempts import Attempt
from explorer.rulebook.checks import Assessment
from explorer.rulebook.guards import Objection

_INTEGER_ATTRIBUTES = (ir.AttributeType.INT, ir.AttributeType.INTS)


class _Remarks(NamedTuple):
    """What a rule says of a new node beyond what it computes."""

    version: int | None
    metadata: dict[str, str]
    doc_string: str | None


class BridgedAssessment(Assessment):
    """An assessment that also keeps the remarks on its new nodes, until an edit is planned."""

    __slots__ = ("remarks",)

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.remarks: dict[Node, _Remarks] = {}

    def annotate(self, edit: splice.Edit) -> None:
        """As in onnxscript, a new node gets the metadata of all matched nodes, and its own counts most."""
        assert self.replacement
        for unplaced, node in zip(self.replacement.nodes, edit.definitions, strict=True):
            remarks = self.remarks.get(unplaced)
            if remarks is None:
                continue
            node.domain_version = remarks.version
            metadata: dict[str, str] = {}
            for source in (*self.site.nodes, node):
                metadata.update((entry.key, entry.value) for entry in source.proto.metadata_props)
            del node.proto.metadata_props[:]
            for key, text in (metadata | remarks.metadata).items():
                node.proto.metadata_props.add(key=key, value=text)
            if remarks.doc_string:
                node.proto.doc_string = remarks.doc_string


def build(assessment: BridgedAssessment, attempt: Attempt) -> None:
    """Gives the assessment its replacement, and the guards' results."""
    made, old_results = attempt.replacement, attempt.match.outputs
    if len(made.new_outputs) != len(old_results):
        returned = count(len(made.new_outputs), "value")
        raise Objection(f"the replacement returns {returned}, and the pattern {len(old_results)}")
    if len(set(old_results)) < len(old_results):
        raise Objection("two results of the pattern are one value of the model")
    assessment.opset = _needed_opset(made.new_nodes, assessment.site.root)
    rebuilder = _Rebuilder(assessment, attempt)
    for twin in made.new_nodes:
        rebuilder.add(twin)
    results: dict[Value, Value] = {}
    for new, old in zip(made.new_outputs, old_results, strict=True):
        result = rebuilder.value(new)
        is_the_models_own = bool(result.name)
        if is_the_models_own or result in results:
            result = rebuilder.builder.passed_on(result)
        results[result] = attempt.mirror.values[old]
    assessment.guard(rebuilder.builder, results)


class _Rebuilder:
    """Feeds their new nodes to a `Builder`, one by one."""

    def __init__(self, assessment: BridgedAssessment, attempt: Attempt) -> None:
        site = assessment.site
        self.builder = Builder(site.root.scope, assessment.opset, site.type_of)
        self._assessment = assessment
        self._values = dict(attempt.mirror.values)

    def value(self, twin: object) -> Value:
        if not isinstance(twin, ir.Value):
            raise Objection(f"the replacement returns {twin!r}, which is no value of the graph")
        if twin not in self._values:
            if twin.const_value is None:
                raise Objection(f"the replacement reads {twin.name}, which nothing produces")
            self._values[twin] = self.builder.constant(twin.const_value.numpy())
        return self._values[twin]

    def add(self, twin: ir.Node) -> None:
        op = _op_of(twin)
        attributes = [_serialize(attribute) for attribute in twin.attributes.values()]
        inputs = [None if value is None else self.value(value) for value in twin.inputs]
        while inputs and inputs[-1] is None and protos.schema(op, self.builder.opset):
            inputs.pop()
        if op == "Identity" and inputs and inputs[0]:  # Their way to pass a value on.
            self._values[twin.outputs[0]] = inputs[0]
        elif op == "Constant" and len(attributes) == 1 and (known := from_attribute(attributes[0])):
            self._values[twin.outputs[0]] = self.builder.weight(known)
        else:
            node = self._node(op, inputs, attributes, len(twin.outputs))
            self._values.update(zip(twin.outputs, node.outputs, strict=True))
            self._assessment.remarks[node] = _Remarks(
                twin.version, dict(twin.metadata_props), twin.doc_string
            )

    def _node(
        self, op: str, inputs: list[Value | None], attributes: list[onnx.AttributeProto], outputs: int
    ) -> Node:
        serialised = [each.SerializeToString() for each in attributes]
        if is_unofficial(op):  # There is no schema for the builder to check this against.
            return self.builder.add(unwired_proto(op, tuple(serialised)), op, inputs, [UNKNOWN] * outputs)
        return self.builder.node(op, inputs, serialised, outputs)


def _op_of(twin: ir.Node) -> str:
    return protos.join_op(twin.domain, twin.op_type)


def _serialize(attribute: ir.Attr) -> onnx.AttributeProto:
    if attribute.is_ref():
        return ir.serde.serialize_reference_attribute(attribute)
    if attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
        raise Objection("a replacement that holds a subgraph is not supported")
    return ir.serde.serialize_attribute(attribute)


def _needed_opset(twins: list[ir.Node], root: Node) -> int:
    """The first that has every new operator, and as defined in the opset that its `_version=` asks for."""
    imported = protos.opsets(root.scope.graph.skeleton)
    standard: list[tuple[str, int | None]] = []
    for twin in twins:
        op, version = _op_of(twin), twin.version
        if protos.is_standard(op):
            if not is_unofficial(op):
                standard.append((op, version))
        elif version and imported.setdefault(twin.domain, version) != version:
            have = imported[twin.domain]
            raise Objection(
                f"{op} is written for version {version} of its domain, and the model is at {have}"
            )

    start = root.scope.opset
    for op, version in standard:
        if version and protos.since_version(op, version) != protos.since_version(op, root.scope.opset):
            start = max(start, version)
    opset = lowest_opset([op for op, _ in standard], start)
    for op, version in standard:
        if version and protos.since_version(op, version) != protos.since_version(op, opset):
            raise Objection(f"{op} is written for opset {version}, and is defined otherwise at opset {opset}")
    return opset


def stored_integers(attempt: Attempt) -> list[object]:
    """The integers that a replacement writes into the model. Any size that it stores is among them."""
    integers: list[object] = []
    for twin in attempt.replacement.new_nodes:
        tensors: list[Any] = [
            value.const_value
            for value in twin.inputs
            if value is not None and value not in attempt.mirror.values
        ]
        for attribute in twin.attributes.values():
            if attribute.type in _INTEGER_ATTRIBUTES:
                integers.append(attribute.value)
            elif attribute.type == ir.AttributeType.TENSOR:
                tensors.append(attribute.value)
        for tensor in tensors:
            if tensor is not None and tensor.dtype in (ir.DataType.INT64, ir.DataType.INT32):
                integers.append(tensor.numpy().tolist())
    return integers
