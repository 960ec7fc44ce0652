"""Writing one rule's class for sites that are wired alike. The first site lends its nodes, and all their constants."""

import textwrap
from collections import Counter
from itertools import groupby
from typing import NamedTuple

import onnx
from onnx.defs import OpSchema

from explorer.drafting.draft_arguments import Column, DraftArguments, DraftHole
from explorer.drafting.draft_conditions import DraftConditions
from explorer.drafting.rule_text import WIDTH, ClassNames, call, comment
from explorer.errors import count
from explorer.graph.constants import from_attribute
from explorer.graph.graph import Node, Value
from explorer.graph.proto import protos
from explorer.graph.region import Region, outputs_of
from explorer.graph.storage.constant_data import Constant
from explorer.matching.patterns.arguments import OUTPUT_COUNTS, default
from explorer.matching.patterns.pieces import MOST_VARIADIC

# If one of these had another reader, it would stay beside the fused form, and the work would be done twice.
_COSTLY = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
UNFINISHED = "# This draft is not finished, so all its matches are blocked."


class _Line(NamedTuple):
    """One node of the first site, with what every site has in its place."""

    node: Node
    inputs: list[list[Value]]  # For each input, its value at each site. One that is left out has none.
    attributes: dict[str, Column]  # Those that it has at any site.
    tensors: set[str]  # The attributes that are tensors.


class ClassWriter:
    """Without `afters` the replacement is still to be written, so the pattern leaves open all that it can."""

    def __init__(self, befores: list[Region], afters: list[Region]) -> None:
        self.imports = {"Expr", "Rule", "op"}
        self._befores, self._afters, self._first = befores, afters, befores[0]
        self._reads = Counter(value for node in self._first.nodes for value in node.inputs)
        self._results = self._find_results()
        self._names = ClassNames()
        self._arguments = DraftArguments(self._names, joins_equal_constants=bool(afters))
        self._holes: dict[Value, DraftHole] = {}
        self._variables: dict[Value, str] = {}  # What the replacement calls the values that it makes.
        self._parts: dict[Value, str] = {}  # What the pattern calls a value.
        self._pattern: list[str] = []
        self._replacement = [] if afters else ["# This builds the same nodes again. Put the fused form here."]
        self._missing: list[str] = []  # The replacement's variables that a person has to fill in.
        for line in _lines(befores):
            self._add_to_pattern(line)
        for line in _lines(afters) if afters else ():
            self._add_to_replacement(line)
        self._add_return()

    def source(self, name: str) -> str:
        holes = self._arguments.holes
        self.imports.update(hole.kind for hole in holes)
        return_type = "dict[Operand, Expr]" if len(self._results) > 1 else "Expr"
        caveat = f"Drafted from {count(len(self._befores), 'site')} of one model. Compare each match."
        body = [
            '"""Say in one sentence what this rule does."""', "",
            *([f"caveat = {caveat!r}", ""] if self._afters else []),
            *map(str, holes), *self._pattern, "",
            *(self._conditions() if self._afters else []),
            f"def replacement(self) -> {return_type}:", *_indented(self._replacement),
        ]  # fmt: skip
        return "\n".join([f"class {name}(Rule):", *_indented(body)])

    def _find_results(self) -> list[Value]:
        """The last node's come first, since a pattern ends in one of them."""
        region, last = self._first, self._first.nodes[-1]
        own = [value for value in last.outputs if value in region.results]
        inner = [value for value in region.results if value not in own]
        if self._afters:
            return own + inner
        shared = dict.fromkeys(filter(None, map(region.maker, inner)))
        inner = [value for node in shared for value in node.outputs if value.users or value.is_output]
        # If one of those is read before the last node, they are no results, and their nodes stay.
        others = [user for value in inner for user in value.users if user not in region.nodes]
        if any(user.order < last.order for user in others) or any(v.scope is not last.scope for v in inner):
            return own
        # Nor if the like of a chosen node reads one. That is another layer, and they cannot all define it.
        readers = {(value, user.op) for value in inner for user in value.users if user in region.nodes}
        if any((value, user.op) in readers for user in others for value in user.inputs):
            return own
        return own + inner

    # The pattern

    def _add_to_pattern(self, line: _Line) -> None:
        node = line.node
        inputs = self._pattern_inputs(line)
        attributes = {
            name: self._arguments.pattern_attribute(name, column) for name, column in line.attributes.items()
        }
        has_others = (
            self._afters or node.op in OUTPUT_COUNTS or any(v.users or v.is_output for v in node.outputs[1:])
        )
        outputs = node.outputs if has_others else node.outputs[:1]
        for value in outputs:
            self._parts[value] = "pattern" if value is self._results[0] else self._names.for_output(node)
        names = [self._parts[value] for value in outputs]
        target, formula = _assignment(names, line, self._first, inputs, attributes)
        if self._afters:
            self._pattern.append(f"{target} = {formula}")
            return
        if node.op in _COSTLY and outputs[0] not in self._first.results:
            self.imports.add("unshared")
            formula = f"unshared({formula})"
        self._pattern.append(f"{target} = {formula}")
        read = self._arguments.as_read
        attributes = {name: read(text) for name, text in attributes.items()}
        self._replacement.append(
            " = ".join(_assignment(names, line, self._first, list(map(read, inputs)), attributes))
        )
        self._variables.update(zip(outputs, names, strict=True))

    def _pattern_inputs(self, line: _Line) -> list[str]:
        texts, variadic = list[str](), 0
        may_be_many = line.node.op == "Concat" and not self._afters
        for is_free, run in groupby(
            enumerate(line.inputs), lambda pair: may_be_many and self._is_free(pair[1])
        ):
            columns = dict(run)
            if is_free and len(columns) > 1 and variadic < MOST_VARIADIC:
                variadic += 1
                texts.append(f"*{self._arguments.tensors([values[0] for values in columns.values()]).name}")
            else:
                texts += [self._pattern_input(line.node, *pair) for pair in columns.items()]
        return texts

    def _is_free(self, values: list[Value]) -> bool:
        """Whether a value is computed elsewhere and read once, so that the pattern says nothing of it."""
        return bool(values) and values[0] in self._first.inputs and self._reads[values[0]] == 1

    def _pattern_input(self, node: Node, position: int, values: list[Value]) -> str:
        if not values:
            return "None"
        first = values[0]
        is_constant = first in self._first.constants
        name = self._names.stem_of_input(node, position, is_constant)
        is_optional = not self._afters and self._reads[first] == 1 and _is_optional(node, position)
        options = ["default=None"] if is_optional else []
        if is_constant:
            return self._arguments.pattern_input(name, options, values, _constants(values, self._befores))
        if first not in self._parts:
            hole = self._arguments.tensor(name, options, values)
            self._parts[first], self._holes[first] = hole.name, hole
        return self._parts[first]

    # The replacement

    def _add_to_replacement(self, line: _Line) -> None:
        node = line.node
        if node.is_provisional:  # It only passes a value on.
            self._variables[node.outputs[0]] = self._new_input(
                line.inputs[0], "the result", may_be_bare=False
            )
            return
        inputs = []
        for position, values in enumerate(line.inputs):
            role = f"input {position + 1} of the new {node.op!r}"
            # A bare exponent would take the type of its base, which may be an integer.
            inputs.append(self._new_input(values, role, may_be_bare=node.op != "Pow"))
        attributes = {}
        for name, column in line.attributes.items():
            is_tensor = name in line.tensors
            text = self._arguments.new_attribute(name, column, is_tensor)
            would_become_a_list = is_tensor and not protos.is_standard(node.op)  # No schema says otherwise.
            if text is None or would_become_a_list:
                text = self._gap(name, f"the {name!r} of the new {node.op!r}", column)
            attributes[name] = text
        names = [self._names.fresh("new_" + ClassNames.stem_of(node)) for _ in outputs_of(node)]
        self._variables.update(zip(node.outputs, names, strict=False))
        self._replacement.append(" = ".join(_assignment(names, line, self._afters[0], inputs, attributes)))

    def _new_input(self, values: list[Value], role: str, may_be_bare: bool) -> str:
        if not values:
            return "None"
        value = values[0]
        if value in self._afters[0].constants:
            column = _constants(values, self._afters)
            return self._arguments.new_input(column, may_be_bare) or self._gap("constant", role, column)
        if value in self._variables:
            return self._variables[value]
        if value in self._holes:
            return self._holes[value].read()
        if value in self._parts:
            return f"self.{self._parts[value]}"
        name = self._names.fresh("outside")
        self._leave_open(
            name, f"{role}, a value that the pattern does not reach ({value.name!r} at one site)"
        )
        self._variables[value] = name
        return name

    def _gap(self, stem: str, role: str, column: Column) -> str:
        name = self._names.fresh(f"new_{stem}")
        example = next(filter(None, column))
        self._leave_open(
            name, f"{role}, which cannot be told from the pattern ({str(example)!r} at one site)"
        )
        return name

    def _leave_open(self, name: str, what: str) -> None:
        self._missing.append(name)
        self._replacement += [*comment(f"Fill in {what}."), f"{name} = NotImplemented"]

    def _add_return(self) -> None:
        texts = {self._parts[result]: self._variables[result] for result in self._results}
        if len(texts) > 1:
            self.imports.add("Operand")
            pairs = ", ".join(f"self.{part}: {text}" for part, text in texts.items())
            self._replacement.append(f"return {{{pairs}}}")
        elif self._replacement and self._replacement[-1].startswith(assigned := f"{texts['pattern']} = "):
            self._replacement[-1] = "return " + self._replacement[-1].removeprefix(assigned)
        else:
            self._replacement.append(f"return {texts['pattern']}")

    # The conditions

    def _conditions(self) -> list[str]:
        end = self._first.positions[self._results[0]]
        ends = [list(before.positions)[end] for before in self._befores]
        found = DraftConditions(self._arguments.holes, self._befores, self._afters, ends)
        to_do = [f"Fill in {', '.join(self._missing)} in the replacement."] if self._missing else []
        to_do += found.to_do
        lines = []
        if to_do:
            remedy = " ".join([*to_do, "Then delete the condition is_finished."])
            lines.append(UNFINISHED)
            lines += _condition("is_finished", "the draft is finished", remedy, ["False"])
        if found.on_weights:
            sentence = "the weights that are dropped hold what they did at the drafted sites"
            lines += _condition("has_usual_weights", sentence, "", found.on_weights)
        if found.on_types:
            sentence = "types and shapes are as at the drafted sites"
            remedy = "Loosen has_usual_types to what the rewrite needs."
            tests = []
            for group in found.on_types:
                line = " and ".join(group)
                tests += [line] if len(line) <= WIDTH else group
            lines += _condition("has_usual_types", sentence, remedy, tests)
        if lines:
            self.imports.add("require")
        return lines


def _lines(regions: list[Region]) -> list[_Line]:
    """Regions of one key, laid over each other. Nodes and inputs come in the order that the first has."""
    lines = {}
    for places in zip(*(region.wiring.items() for region in regions), strict=True):
        nodes, rows = zip(*places, strict=True)
        inputs = [list(filter(None, values)) for values in zip(*rows, strict=True)]
        if rows[0] != list(nodes[0].inputs[: len(inputs)]):
            inputs.reverse()
        spelled = [attribute for node in nodes for attribute in node.proto.attribute]
        counter = OUTPUT_COUNTS.get(nodes[0].op)  # `.outputs()` says it, for every opset.
        names = dict.fromkeys(attribute.name for attribute in spelled if attribute.name != counter)
        tensors = {attribute.name for attribute in spelled if attribute.type == onnx.AttributeProto.TENSOR}
        attributes = {name: [_attribute(node, name) for node in nodes] for name in names}
        lines[nodes[0]] = _Line(nodes[0], inputs, attributes, tensors)
    return [lines[node] for node in regions[0].nodes]


def _attribute(node: Node, name: str) -> Constant | None:
    if attribute := node.attribute(name):
        return from_attribute(attribute, node.scope.graph.weights)
    return default(node.op, node.scope.opset, name)


def _constants(values: list[Value], regions: list[Region]) -> Column:
    return [region.constants[value] for value, region in zip(values, regions, strict=True)]


def _is_optional(node: Node, position: int) -> bool:
    schema = protos.schema(node.op, node.scope.opset)
    if schema is None or position >= len(schema.inputs):
        return False
    return schema.inputs[position].option == OpSchema.FormalParameterOption.Optional


def _assignment(
    names: list[str], line: _Line, region: Region, inputs: list[str], attributes: dict[str, str]
) -> tuple[str, str]:
    """The two sides of its `=`."""
    has_operand = any(values and values[0] not in region.constants for values in line.inputs)
    formula = call(line.node, inputs, attributes, may_be_infix=has_operand)
    if len(names) == 1 and line.node.op not in OUTPUT_COUNTS:
        return names[0], formula
    target = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
    return target, f"{formula}.outputs({len(names)})"


def _condition(method: str, sentence: str, remedy: str, tests: list[str]) -> list[str]:
    mark = [f"@require({sentence!r})"]
    if remedy:
        pieces = list(map(repr, textwrap.wrap(remedy, WIDTH, drop_whitespace=False)))
        pieces[0] = f"remedy={pieces[0]}"
        pieces[-1] += ","
        mark = ["@require(", *_indented([f"{sentence!r},", *pieces]), ")"]
    first, *others = tests
    body = [f"return {first}"]
    if others:
        body = ["return (", *_indented([first, *(f"and {test}" for test in others)]), ")"]
    return [*mark, f"def {method}(self) -> bool:", *_indented(body), ""]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]
