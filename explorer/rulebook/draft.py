"""Drafting a rule's source from chosen nodes of a model.

Whatever comes from the model is written through `repr`, so it stays data.
"""

import keyword
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from onnx.defs import OpSchema

from explorer.errors import ExplorerError
from explorer.graph import protos
from explorer.graph.constant_data import Constant
from explorer.graph.constants import constant_of, from_attribute
from explorer.graph.graph import Node, Value
from explorer.graph.types import is_float, numpy_dtype
from explorer.matching import literals
from explorer.matching.arguments import OUTPUT_COUNTS
from explorer.matching.pieces import MOST_VARIADIC, Literal

_INFIX = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "MatMul": "@"}
# If one of these had another reader, it would stay beside the fused form, and the work would be done twice.
_COSTLY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_IMPORTED = frozenset({"Const", "Expr", "Operand", "Rule", "Tensor", "Tensors", "op", "unshared"})


class _Text(NamedTuple):
    """An argument, as the pattern writes it and as the replacement does."""

    in_pattern: str
    in_replacement: str
    is_literal: bool = False


def draft(chosen: list[Node], name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_") or name in _IMPORTED:
        raise ExplorerError(f"{name!r} cannot name a rule's class; choose a name such as MyRule.")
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
        self._texts: dict[Value, _Text] = {}
        self._taken: Counter[str] = Counter()
        self._reads = Counter(value for node in nodes for value in node.inputs)
        self._results = self._find_results()

    def add(self, node: Node) -> None:
        inputs, attributes = self._inputs(node), self._attributes(node)
        in_pattern = _call(node, inputs, attributes, attrgetter("in_pattern"))
        in_replacement = _call(node, inputs, attributes, attrgetter("in_replacement"))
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
        stem = node.proto.op_type.lower() if _is_name(node.proto.op_type.lower()) else "step"
        name = "pattern" if value is self._results[0] else self._fresh(f"{stem}_out")
        self._texts[value] = _Text(name, name)
        return name

    def _inputs(self, node: Node) -> list[_Text]:
        if node.op != "Concat":
            return [self._input(value, _is_optional(node, i)) for i, value in enumerate(node.inputs)]
        texts, variadic = list[_Text](), 0
        for is_free, group in groupby(node.inputs, self._is_free):
            values = list(group)
            if is_free and len(values) > 1 and variadic < MOST_VARIADIC:
                variadic += 1
                hole = self._hole("Tensors", "parts", [f"example={[_example_shape(v) for v in values if v]}"])
                texts.append(_Text(f"*{hole.in_pattern}", f"*{hole.in_replacement}"))
            else:
                texts += [self._input(value, is_optional=False) for value in values]
        return texts

    def _is_free(self, value: Value | None) -> bool:
        """Whether a value is computed elsewhere and read once, so that the pattern says nothing of it."""
        if value is None or value.producer in self.nodes:
            return False
        return self._reads[value] == 1 and not constant_of(value)

    def _input(self, value: Value | None, is_optional: bool) -> _Text:
        if value is None:
            return _Text("None", "None", is_literal=True)
        if value not in self._texts:
            known = constant_of(value)
            if known and (text := _literal(known)):
                return _Text(text, text, is_literal=True)
            options = ["default=None"] if is_optional and self._reads[value] == 1 else []
            if shape := _example_shape(value):
                options.append(f"example={shape}")
            self._texts[value] = (
                self._hole("Const", "weight", options) if known else self._hole("Tensor", "x", options)
            )
        return self._texts[value]

    def _attributes(self, node: Node) -> dict[str, _Text]:
        texts = {}
        for attribute in node.proto.attribute:
            if attribute.name == OUTPUT_COUNTS.get(node.op):  # `.outputs()` says it, for every opset.
                continue
            known = from_attribute(attribute, node.scope.graph.weights)
            if known is None:
                raise ExplorerError(
                    f"The {attribute.name!r} of {node.label!r} is no constant; leave that node out."
                )
            text = _literal(known)
            texts[attribute.name] = (
                _Text(text, text, is_literal=True) if text else self._hole("Const", "weight", [])
            )
        return texts

    def _hole(self, kind: str, stem: str, options: list[str]) -> _Text:
        name = self._fresh(stem)
        self.imports.add(kind)
        self.holes.append(f"{name} = {kind}({', '.join(options)})")
        return _Text(name, f"self.{name}")

    def _fresh(self, stem: str) -> str:
        self._taken[stem] += 1
        return stem if self._taken[stem] == 1 else f"{stem}_{self._taken[stem]}"


def _example_shape(value: Value) -> tuple[int, ...]:
    return tuple(dim if isinstance(dim, int) else 2 for dim in value.type().shape or ())


def _is_optional(node: Node, position: int) -> bool:
    schema = protos.schema(node.op, node.scope.opset)
    if schema is None or position >= len(schema.inputs):
        return False
    return schema.inputs[position].option == OpSchema.FormalParameterOption.Optional


def _literal(known: Constant) -> str | None:
    """The shortest text that matches a small constant."""
    if not known.key or (len(known.shape) > 1 and known.size != 1) or known.size == 0:
        return None
    array = known.array.reshape(()) if len(known.shape) > 1 else known.array
    if array.dtype.kind == "U":
        return repr(array.tolist())
    if array.dtype.kind not in "biuf" or (is_float(numpy_dtype(known.dtype)) and known.size > 1):
        return None
    items = [float(str(item)) if array.dtype.kind == "f" else item.item() for item in array.flat]
    written = items if array.ndim else items[0]
    is_finite = "inf" not in repr(written) and "nan" not in repr(written)
    return repr(written) if is_finite and literals.holds(Literal(written), known) else None


def _is_name(text: str) -> bool:
    return text.isidentifier() and text.isascii() and not keyword.iskeyword(text) and not text.startswith("_")


def _call(node: Node, inputs: list[_Text], attributes: dict[str, _Text], side: Callable[[_Text], str]) -> str:
    """`side` picks the pattern's text or the replacement's."""
    arguments = [side(text) for text in inputs]
    keywords = {name: side(text) for name, text in attributes.items()}
    if node.op in _INFIX and not keywords and not all(text.is_literal for text in inputs):
        return f" {_INFIX[node.op]} ".join(arguments)
    if schema := protos.schema(node.op, node.scope.opset):
        # A position means what it does in the newest opset, so name the inputs that have moved since.
        newest = [formal.name for formal in protos.schemas(node.op)[-1].inputs]
        own = [formal.name for formal in schema.inputs]
        moved = [i for i, name in enumerate(own) if name in newest and newest.index(name) != i]
        if moved:
            keywords = dict(zip(own[moved[0] :], arguments[moved[0] :], strict=False)) | keywords
            arguments = arguments[: moved[0]]
    domain = "op" if node.is_standard else f"op[{node.proto.domain!r}]"
    op_type = node.proto.op_type
    function = f"{domain}.{op_type}" if _is_name(op_type) else f"getattr({domain}, {op_type!r})"
    pairs = [f"{key}={text}" if _is_name(key) else f"**{{{key!r}: {text}}}" for key, text in keywords.items()]
    return f"{function}({', '.join([*arguments, *pairs])})"
