"""Rules written for `onnxscript.rewriter`. Every private name of onnxscript that we use is in this file.

Their matcher and their check decide what matches, on a mirror of the nodes nearby, and our guards have the last
word. The pattern is translated only for drawing and for near misses.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import onnx
import onnx_ir as ir
from onnxscript.rewriter import _pattern_ir as theirs

from explorer.graph import protos
from explorer.graph.constants import constant_of
from explorer.graph.effort import Effort
from explorer.graph.graph import Node, Value
from explorer.matching.align import align
from explorer.matching.build import Builder, lowest_opset
from explorer.matching.holes import Const, Tensor
from explorer.matching.language import piece_of
from explorer.matching.near_misses import below
from explorer.matching.pieces import Argument, Call, Choice, Literal, Piece
from explorer.matching.prefilter import Glimpse, Prefilter
from explorer.matching.site import Site
from explorer.rulebook.checks import BUILDS, Assessment, Outcome, Result
from explorer.rulebook.examples import example
from explorer.rulebook.guards import Objection
from explorer.rulebook.mirror import Mirror
from explorer.rulebook.proposer import About, Disturbance, Pattern, Proposer

ACCEPTS = "onnxscript's matcher and the rule's check accept the site"


class _Untranslatable(Exception):
    pass


def bridge(item: Any, taken: set[str]) -> list[Proposer]:
    """One rule for each of theirs. The variants that `commute` makes count as one."""
    variants: dict[int, list[Any]] = {}
    for rule in getattr(item, "rules", [item]):
        variants.setdefault(id(rule._replacement_pattern), []).append(rule)
    rules: list[Proposer] = []
    for group in variants.values():
        function = group[0]._replacement_pattern._function
        stem = name = group[0].name or getattr(function, "__name__", "").strip("_<>") or "onnxscript_rule"
        number = 1
        while name in taken or any(rule.name == name for rule in rules):
            name = f"{stem}_{(number := number + 1)}"
        rules.append(OnnxscriptProposer(name, group, getattr(function, "__self__", function).__doc__))
    return rules


class OnnxscriptProposer(Proposer):
    """One `RewriteRule`, with the variants that `commute` made of it."""

    def __init__(self, name: str, variants: list[Any], doc: str | None) -> None:
        self._variants = variants
        self._target = variants[0]._target_pattern
        self._prefilter: Prefilter | None = None
        self._height: int = self._target.num_nodes()
        try:
            if not self._target.has_single_output_node:
                raise _Untranslatable("ends in more than one node")
            piece = _Translator().node(self._target.output_node)
        except _Untranslatable as reason:
            self.why_no_pattern = (
                f"The pattern of {name} {reason}, so it cannot be translated for drawing and near misses."
            )
        else:
            self._prefilter = Prefilter(piece)
            self._height = self._prefilter.height
            self.pattern = Pattern(piece, self._height, self._prefilter.ops)
        summary = " ".join((doc or "A rule written for onnxscript.").strip().split("\n\n")[0].split())
        self.about = About(name, "onnxscript", name, summary, caveat=self.why_no_pattern)

    def may_end_in(self, glimpse: Glimpse) -> bool:
        if self._prefilter:
            return self._prefilter.may_end_in(glimpse)
        return bool(self._target.output_nodes[0].op.matches(protos.split_op(glimpse[0])[1]))

    def roots_near(self, disturbance: Disturbance) -> Iterable[Node]:
        """Their checks may look at who else reads a value."""
        read = (
            value for node in disturbance.moved for value in node.inputs if value and not constant_of(value)
        )
        makers = (value.producer for value in read if value.producer and value.producer.live)
        return below([*disturbance.changed, *makers], self._height, ())

    def example(self) -> onnx.ModelProto:
        return (
            example(self.name, self.pattern.piece, (), 1, self.assess) if self.pattern else super().example()
        )

    def assess(self, root: Node) -> Assessment | None:
        return _find(self._variants, self.pattern, self._height, root)


def _op(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


class _Translator:
    def __init__(self) -> None:
        self.known: dict[object, Piece] = {}

    def node(self, node: Any) -> Piece:
        if node not in self.known:
            if (identifier := node.op_identifier()) is None:
                raise _Untranslatable("leaves an operator or its domain open")
            arguments = [Argument(self.value(value), i) for i, value in enumerate(node.inputs)]
            for name, attribute in node.attributes.items():
                if isinstance(attribute, theirs.AttrConstantPattern):
                    arguments.append(Argument(Literal(attribute._value), None, name))
                else:
                    arguments.append(Argument(self.hole(Const, attribute), None, name))
            is_open = node.allow_other_attributes or node.allow_other_inputs
            self.known[node] = Call(_op(*identifier[:2]), arguments, is_open=is_open)
        return self.known[node]

    def value(self, value: Any) -> Piece:
        if value is None:
            return Literal(None)
        if isinstance(value, theirs.Constant):
            return Literal(value.value, value._rel_tol)
        if isinstance(value, theirs.NodeOutputPattern):
            if value.output_index:
                raise _Untranslatable("reads a node's second output")
            return self.node(value.producer())
        if isinstance(value, theirs.BacktrackingOr):
            return self.known.setdefault(value, Choice(list(map(self.value, value._values))))
        if isinstance(value, theirs.OpIdDispatchOr):
            return self.known.setdefault(
                value, Choice([self.value(v) for _, v in value._op_to_pattern.values()])
            )
        return self.hole(Tensor, value)

    def hole(self, kind: type[Tensor] | type[Const], variable: Any) -> Piece:
        hole = (
            kind(default=None) if variable.can_match_none or isinstance(variable, theirs.AnyValue) else kind()
        )
        piece = piece_of(hole)
        piece.label = variable.name or ""
        return self.known.setdefault(variable.name, piece) if variable.name else piece


class _Tracer:
    """Stands in for their tracer, which keeps only the best attempt and drops those that match no node."""

    reason = ""

    def log(self, rule: object, container: object, node: object, match: Any, status: Any) -> None:
        self.reason = (
            self.reason if self.reason and status.name == "NO_MATCH" else match.reason or status.name
        )


def _find(variants: list[Any], pattern: Pattern | None, height: int, root: Node) -> Assessment | None:
    alignment = next(align(pattern.piece, root), None) if pattern else None
    site = Site(root, alignment.bindings.nodes(), alignment.bindings) if alignment else Site(root, (root,))
    found, deltas, tracer = Assessment(site), list[Any](), _Tracer()
    mirror = Mirror(root, height + 2, effort=Effort.WITH_DECLARED)
    found.watched += mirror.window

    def ask() -> bool:
        for variant in variants:
            if variant.graph_pre_visitor:
                variant.graph_pre_visitor()
            try:
                delta = variant.try_rewrite(mirror.model, mirror.model.graph, mirror.root, tracer=tracer)
            finally:
                if variant.graph_post_visitor:
                    variant.graph_post_visitor()
            if delta:
                deltas.append(delta)
                return True
        raise Objection(tracer.reason)

    def build() -> bool:
        if variants[0].as_function:
            raise Objection("as_function=True is not supported")
        _build(found, mirror, deltas[0])
        return True

    if not found.run(ACCEPTS, ask):
        is_crash = found.results[0].detail.startswith("it raised")
        return found if alignment or is_crash else None
    site.nodes = tuple(
        sorted({mirror.nodes[node] for node in deltas[0].match.nodes}, key=attrgetter("order"))
    )
    site.effort = Effort.WITH_DECLARED
    found.results[:] = [Result(ACCEPTS, Outcome.PASSED)]
    if found.run(BUILDS, build):
        found.results.pop()
    return found


def _build(found: Assessment, mirror: Mirror, delta: Any) -> None:
    root = found.site.root
    ops = [_op(node.domain, node.op_type) for node in delta.new_nodes]
    found.opset = lowest_opset(ops, root.scope.opset)
    builder = Builder(root.scope, found.opset, found.site.type_of)
    made: dict[ir.Value, Value] = {}

    def value(twin: ir.Value) -> Value:
        if twin not in made and twin not in mirror.values:
            if twin.const_value is None:
                raise Objection(f"the replacement reads {twin.name}, which nothing produces")
            made[twin] = builder.constant(twin.const_value.numpy())
        return made.get(twin) or mirror.values[twin]

    for op, node in zip(ops, delta.new_nodes, strict=True):
        attributes = [_serialize(attribute) for attribute in node.attributes.values()]
        if any(attribute.HasField("g") or attribute.graphs for attribute in attributes):
            raise Objection("a replacement that holds a subgraph is not supported")
        inputs = [None if twin is None else value(twin) for twin in node.inputs]
        while inputs and inputs[-1] is None and protos.schema(op, found.opset):
            inputs.pop()
        draft = builder.node(op, inputs, [a.SerializeToString() for a in attributes], len(node.outputs))
        made.update(zip(node.outputs, draft.outputs, strict=True))
    results: dict[Value, Value] = {}
    for new, old in zip(delta.new_outputs, delta.match.outputs, strict=True):
        result = value(new)
        if result.name or result in results:
            result = builder.passed_on(result)
        results[result] = mirror.values[old]
    found.guard(builder, results)


def _serialize(attribute: ir.Attr) -> Any:
    if attribute.is_ref():
        return ir.serde.serialize_reference_attribute(attribute)
    return ir.serde.serialize_attribute(attribute)
