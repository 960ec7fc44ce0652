"""Drafting a rule's source from chosen nodes of a model.

Whatever comes from the model is written through `repr`, so it stays data.
"""

from collections import Counter
from itertools import groupby
from operator import attrgetter

from onnx.defs import OpSchema

from explorer.drafting.rule_text import Names, Text, call, check_class_name, example_shape, literal
from explorer.errors import ExplorerError
from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.matching.patterns.arguments import OUTPUT_COUNTS
from explorer.matching.patterns.pieces import MOST_VARIADIC

# If one of these had another reader, it would stay beside the fused form, and the work would be done twice.
_COSTLY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


def draft(chosen: list[Node], name: str) -> str:
    check_class_name(name)
    nodes = sorted(set(chosen), key=attrgetter("order"))
    _check(nodes)
    writer = _Writer(nodes)
    for node in nodes:
        writer.add(node)
    return "\n".join([
        f"from explorer import {', '.join(sorted(writer.imports))}", "", "",
        f"class {name}(Rule):",
        '    """Say in one sentence what this rule does."""', "",
        *(f"    {line}" for line in (*writer.holes, *writer.pattern)), "",
        f"    def replacement(self) -> {writer.return_type}:",
        "        # This builds the same nodes again. Put the fused form here.",
        *(f"        {line}" for line in writer.replacement), "",
    ])  # fmt: skip


def _check(nodes: list[Node]) -> None:
    if not nodes:
        raise ExplorerError("No node was chosen; name the nodes that the rule should match.")
    read = {value for node in nodes for value in node.inputs}
    for node in nodes:
        if node.bodies or not node.outputs or not node.is_valid:
            raise ExplorerError(
                f"A pattern cannot hold {node.label!r} ({node.op}) in this role; leave it out."
            )
        if node is not nodes[-1] and not read.intersection(node.outputs):
            raise ExplorerError(
                f"{node.label!r} does not lead to {nodes[-1].label!r} through the chosen nodes; add those between."
            )


class _Writer:
    """Writes the lines of a rule, one node at a time in graph order."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.holes: list[str] = []
        self.pattern: list[str] = []
        self.replacement: list[str] = []
        self.imports = {"Expr", "Rule", "op"}
        self.return_type = "Expr"
        self._texts: dict[Value, Text] = {}
        self._names = Names()
        self._reads = Counter(value for node in nodes for value in node.inputs)
        self._results = self._find_results()

    def add(self, node: Node) -> None:
        inputs, attributes = self._inputs(node), self._attributes(node)
        in_pattern = call(node, inputs, attributes, attrgetter("in_pattern"))
        in_replacement = call(node, inputs, attributes, attrgetter("in_replacement"))
        outputs = node.outputs[:1]
        if node.op in OUTPUT_COUNTS or any(value.users or value.is_output for value in node.outputs[1:]):
            outputs = node.outputs
            in_pattern += f".outputs({len(outputs)})"
            in_replacement += f".outputs({len(outputs)})"
        elif node.op in _COSTLY and node is not self.nodes[-1] and not self._is_used_outside(outputs[0]):
            self.imports.add("unshared")
            in_pattern = f"unshared({in_pattern})"

        names = [self._name_output(node, value) for value in outputs]
        target = f"({names[0]},)" if node.op in OUTPUT_COUNTS and len(names) == 1 else ", ".join(names)
        self.pattern.append(f"{target} = {in_pattern}")
        if node is not self.nodes[-1]:
            self.replacement.append(f"{target} = {in_replacement}")
        elif target == "pattern" and len(self._results) == 1:
            self.replacement.append(f"return {in_replacement}")
        else:
            self.replacement += [f"{target} = {in_replacement}", self._return_results()]

    def _find_results(self) -> list[Value]:
        """The last node's outputs that are in use, and the inner values that others read.

        If one of those is read before the last node, the inner values are no results, and their nodes stay.
        """
        *inner_nodes, last = self.nodes
        results = [value for value in last.outputs if self._is_used_outside(value)] or [last.outputs[0]]
        shared = [node for node in inner_nodes if any(map(self._is_used_outside, node.outputs))]
        inner = [value for node in shared for value in node.outputs if value.users or value.is_output]
        others = [user for value in inner for user in value.users if user not in self.nodes]
        if any(user.order < last.order for user in others) or any(v.scope is not last.scope for v in inner):
            return results
        return results + inner

    def _is_used_outside(self, value: Value) -> bool:
        return value.is_output or any(user not in self.nodes for user in value.users)

    def _return_results(self) -> str:
        names = [self._texts[value].in_replacement for value in self._results]
        if len(names) == 1:
            return f"return {names[0]}"
        self.imports.add("Operand")
        self.return_type = "dict[Operand, Expr]"
        return f"return {{{', '.join(f'self.{name}: {name}' for name in names)}}}"

    def _name_output(self, node: Node, value: Value) -> str:
        name = "pattern" if value is self._results[0] else self._names.for_output(node)
        self._texts[value] = Text(name, name)
        return name

    def _inputs(self, node: Node) -> list[Text]:
        if node.op != "Concat":
            return [self._input(value, _is_optional(node, i)) for i, value in enumerate(node.inputs)]
        texts, variadic = list[Text](), 0
        for is_free, group in groupby(node.inputs, self._is_free):
            values = list(group)
            if is_free and len(values) > 1 and variadic < MOST_VARIADIC:
                variadic += 1
                hole = self._hole("Tensors", "parts", [f"example={[example_shape(v) for v in values if v]}"])
                texts.append(Text(f"*{hole.in_pattern}", f"*{hole.in_replacement}"))
            else:
                texts += [self._input(value, is_optional=False) for value in values]
        return texts

    def _is_free(self, value: Value | None) -> bool:
        """Whether a value is computed elsewhere and read once, so that the pattern says nothing of it."""
        if value is None or value.producer in self.nodes:
            return False
        return self._reads[value] == 1 and not constant_of(value)

    def _input(self, value: Value | None, is_optional: bool) -> Text:
        if value is None:
            return Text("None", "None", is_literal=True)
        if value not in self._texts:
            known = constant_of(value)
            if known and (text := literal(known)):
                return Text(text, text, is_literal=True)
            options = ["default=None"] if is_optional and self._reads[value] == 1 else []
            if shape := example_shape(value):
                options.append(f"example={shape}")
            self._texts[value] = (
                self._hole("Const", "weight", options) if known else self._hole("Tensor", "x", options)
            )
        return self._texts[value]

    def _attributes(self, node: Node) -> dict[str, Text]:
        texts = {}
        for attribute in node.proto.attribute:
            if attribute.name == OUTPUT_COUNTS.get(node.op):  # `.outputs()` says it, for every opset.
                continue
            known = from_attribute(attribute, node.scope.graph.weights)
            if known is None:
                raise ExplorerError(
                    f"The {attribute.name!r} of {node.label!r} is no constant; leave that node out."
                )
            text = literal(known)
            texts[attribute.name] = (
                Text(text, text, is_literal=True) if text else self._hole("Const", "weight", [])
            )
        return texts

    def _hole(self, kind: str, stem: str, options: list[str]) -> Text:
        name = self._names.fresh(stem)
        self.imports.add(kind)
        self.holes.append(f"{name} = {kind}({', '.join(options)})")
        return Text(name, f"self.{name}")


def _is_optional(node: Node, position: int) -> bool:
    schema = protos.schema(node.op, node.scope.opset)
    if schema is None or position >= len(schema.inputs):
        return False
    return schema.inputs[position].option == OpSchema.FormalParameterOption.Optional
