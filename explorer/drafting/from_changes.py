"""Drafting a rule's source from a kind of change: its pattern from the original, its replacement from the proposal.

Whatever comes from a model is written through `repr`, so it stays data.
"""

import textwrap
from operator import attrgetter

import onnx

from explorer.changes.cutting import Change
from explorer.changes.proposer import ChangeProposer
from explorer.drafting.draft_arguments import Arguments, Column, Hole
from explorer.drafting.draft_conditions import Conditions
from explorer.drafting.rule_text import Names, Text, call, check_class_name
from explorer.drafting.wiring import Side, Wiring, by_wiring, outputs_of
from explorer.errors import ExplorerError, count
from explorer.graph.constants import from_attribute
from explorer.graph.graph import Value
from explorer.graph.proto import protos
from explorer.matching.patterns.arguments import OUTPUT_COUNTS, default
from explorer.rulebook.rule import MAX_OPERATORS

_MOST_CLASSES = 6  # Sites that are wired differently need a class each.
_WIDTH = 100
_IN_PATTERN = attrgetter("in_pattern")


def draft_from(kind: ChangeProposer, name: str) -> str:
    check_class_name(name)
    drafted: list[_Writer] = []
    reasons = {change: _why_no_rule(change) for change in kind.changes}
    suitable = [change for change, reason in reasons.items() if not reason]
    for sites in by_wiring(suitable, kind.translation.pairing.representative):
        if len(sites[0].before.nodes) < len(sites[0].change.before.nodes):
            reason = "its nodes do not all lead to one result, as a pattern's must"
            reasons.update({site.change: reason for site in sites})
        elif len(drafted) == _MOST_CLASSES:
            reasons.update({site.change: "the wiring is yet another" for site in sites})
        else:
            drafted.append(_Writer(sites))
    left_out = [reason for reason in reasons.values() if reason]
    if not drafted:
        raise ExplorerError(
            f"No rule can be drafted from {kind.name!r}, because {left_out[0]}; accept its changes as they are."
        )

    names = [name, *(f"{name}Way{number}" for number in range(2, len(drafted) + 1))]
    classes = [writer.source(name) for writer, name in zip(drafted, names, strict=True)]
    head = [f"# Drafted from {kind.name!r}."]
    if len(drafted) > 1:
        head.append(f"# Its sites are wired in {len(drafted)} ways, and each way has a class.")
    for reason in dict.fromkeys(left_out):
        head += _comment(f"This leaves out {count(left_out.count(reason), 'site')}, because {reason}.")
    if any("np." in source for source in classes):
        head += ["import numpy as np", ""]
    imports = set[str]().union(*(writer.imports for writer in drafted))
    head.append(f"from explorer import {', '.join(sorted(imports))}")
    return "\n\n\n".join(["\n".join(head), *classes]) + "\n"


def _why_no_rule(change: Change) -> str:
    if not change.results:
        return "a pattern cannot ask for nodes that nothing reads"
    if change.is_duplicate:
        return "it reuses an equal value from elsewhere in the model, which a pattern cannot reach"
    if max(len(change.before.nodes), len(change.after.nodes)) > MAX_OPERATORS:
        return f"it has more than {MAX_OPERATORS} operators"
    own_functions = protos.functions(change.root.scope.graph.skeleton)
    for node in (*change.before.nodes, *change.after.nodes):
        graph, proto = node.scope.graph, node.proto
        function = proto.domain, proto.op_type, proto.overload
        if proto.overload or (function in protos.functions(graph.skeleton) and function not in own_functions):
            return f"a rule cannot bring the function {proto.op_type!r}"
        if any(from_attribute(attribute, graph.weights) is None for attribute in proto.attribute):
            return f"its {node.op!r} has a subgraph, or another attribute that is no constant"
        # A new node may be of a later opset, for which the rule then waits.
        if not _is_defined(proto) or (not node.is_valid and node in change.before.nodes):
            return f"its {proto.op_type!r} is not as ONNX defines it"
    return ""


def _is_defined(node: onnx.NodeProto) -> bool:
    """Whether it is of another domain, or some opset has the operator and its attributes."""
    op = protos.op_name(node)
    if not protos.is_standard(op):
        return True
    known = {name for schema in protos.schemas(op) for name in schema.attributes}
    return bool(protos.schemas(op)) and all(attribute.name in known for attribute in node.attribute)


class _Writer:
    """Writes one class for sites that are wired alike. The first site lends its nodes, and all their constants."""

    def __init__(self, sites: list[Wiring]) -> None:
        self.imports = {"Expr", "Rule", "op"}
        self._sites = sites
        self._first = sites[0]
        self._names = Names()
        self._arguments = Arguments(self._names)
        self._holes: dict[Value, Hole] = {}
        self._variables: dict[Value, str] = {}  # What the replacement calls the values that it makes.
        self._parts: dict[Value, str] = {}  # What the pattern calls a value.
        self._pattern: list[str] = []
        self._replacement: list[str] = []
        self._missing: list[str] = []  # The replacement's variables that a person has to fill in.
        for index in range(len(self._first.before.nodes)):
            self._add_to_pattern(index)
        for index in range(len(self._first.after.nodes)):
            self._add_to_replacement(index)
        self._add_return()

    def source(self, name: str) -> str:
        holes = self._arguments.holes
        self.imports.update(hole.kind for hole in holes)
        return_type = "dict[Operand, Expr]" if len(self._first.results) > 1 else "Expr"
        caveat = f"Drafted from {count(len(self._sites), 'site')} of one model. Compare each match."
        body = [
            '"""Say in one sentence what this rule does."""', "",
            f"caveat = {caveat!r}", "",
            *map(str, holes), *self._pattern, "",
            *self._conditions(),
            f"def replacement(self) -> {return_type}:", *_indented(self._replacement),
        ]  # fmt: skip
        return "\n".join([f"class {name}(Rule):", *_indented(body)])

    # The pattern

    def _add_to_pattern(self, index: int) -> None:
        sides = [site.before for site in self._sites]
        node = sides[0].nodes[index]
        inputs = [self._pattern_input(values, sides) for values in _inputs(sides, index)]
        attributes = {
            name: self._arguments.pattern_attribute(name, column)
            for name, column in _attributes(sides, index).items()
        }
        outputs = node.outputs
        for value in outputs:
            is_end = value is self._first.results[0]
            self._parts[value] = "pattern" if is_end else self._names.for_output(node)
        names = [self._parts[value] for value in outputs]
        self._pattern.append(_assignment(names, sides[0], index, inputs, attributes))

    def _pattern_input(self, values: list[Value], sides: list[Side]) -> str:
        if not values:
            return "None"
        if values[0] in sides[0].constants:
            return self._arguments.pattern_input(values, _constants(values, sides))
        if values[0] not in self._parts:
            hole = self._arguments.tensor(values)
            self._parts[values[0]], self._holes[values[0]] = hole.name, hole
        return self._parts[values[0]]

    # The replacement

    def _add_to_replacement(self, index: int) -> None:
        sides = [site.after for site in self._sites]
        node = sides[0].nodes[index]
        inputs = []
        for position, values in enumerate(_inputs(sides, index)):
            role = f"input {position + 1} of the new {node.op!r}"
            # A bare exponent would take the type of its base, which may be an integer.
            inputs.append(self._new_input(values, role, may_be_bare=node.op != "Pow"))
        attributes = {}
        for name, column in _attributes(sides, index).items():
            spelled = [found for side in sides if (found := side.nodes[index].attribute(name))]
            is_tensor = spelled[0].type == onnx.AttributeProto.TENSOR
            text = self._arguments.new_attribute(name, column, is_tensor)
            would_become_a_list = is_tensor and not protos.is_standard(
                node.op
            )  # There is no schema to go by.
            if text is None or would_become_a_list:
                text = self._gap(name, f"the {name!r} of the new {node.op!r}", column)
            attributes[name] = text
        names = [self._names.fresh("new_" + Names.stem_of(node)) for _ in outputs_of(node)]
        self._variables.update(zip(node.outputs, names, strict=False))
        self._replacement.append(_assignment(names, sides[0], index, inputs, attributes))

    def _new_input(self, values: list[Value], role: str, may_be_bare: bool) -> str:
        sides = [site.after for site in self._sites]
        if not values:
            return "None"
        if values[0] in sides[0].constants:
            column = _constants(values, sides)
            return self._arguments.new_input(column, may_be_bare) or self._gap("constant", role, column)
        value = self._first.original(values[0])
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
        self._replacement += [*_comment(f"Fill in {what}."), f"{name} = NotImplemented"]

    def _add_return(self) -> None:
        texts = {}
        for index, result in enumerate(self._first.results):
            values = [site.change.results[site.results[index]] for site in self._sites]
            texts[self._parts[result]] = self._new_input(values, "the result", may_be_bare=False)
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
        found = Conditions(self._arguments.holes, self._sites)
        to_do = [f"Fill in {', '.join(self._missing)} in the replacement."] if self._missing else []
        to_do += found.to_do
        lines = []
        if to_do:
            remedy = " ".join([*to_do, "Then delete the condition is_finished."])
            lines += _comment("This draft is not finished, so all its matches are blocked.")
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
                tests += [line] if len(line) <= _WIDTH else group
            lines += _condition("has_usual_types", sentence, remedy, tests)
        if lines:
            self.imports.add("require")
        return lines


def _inputs(sides: list[Side], index: int) -> list[list[Value]]:
    """For each input of one node, the value at each site. An input that is left out has none."""
    rows = [side.inputs[index] for side in sides]
    return [list(filter(None, values)) for values in zip(*rows, strict=True)]


def _constants(values: list[Value], sides: list[Side]) -> Column:
    return [side.constants[value] for value, side in zip(values, sides, strict=True)]


def _attributes(sides: list[Side], index: int) -> dict[str, Column]:
    """For each attribute that one node has at any site, its content at each."""
    nodes = [side.nodes[index] for side in sides]
    names = dict.fromkeys(attribute.name for node in nodes for attribute in node.proto.attribute)
    names.pop(OUTPUT_COUNTS.get(nodes[0].op, ""), None)  # `.outputs()` says it, for every opset.
    return {
        name: [
            from_attribute(attribute, node.scope.graph.weights)
            if (attribute := node.attribute(name))
            else default(node.op, node.scope.opset, name)
            for node in nodes
        ]
        for name in names
    }


def _assignment(
    names: list[str], side: Side, index: int, inputs: list[str], attributes: dict[str, str]
) -> str:
    node = side.nodes[index]
    arguments = [
        Text(text, text, is_literal=value in side.constants)
        for text, value in zip(inputs, side.inputs[index], strict=True)
    ]
    keywords = {name: Text(text, text) for name, text in attributes.items()}
    formula = call(node, arguments, keywords, _IN_PATTERN)
    if len(names) == 1 and node.op not in OUTPUT_COUNTS:
        return f"{names[0]} = {formula}"
    target = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
    return f"{target} = {formula}.outputs({len(names)})"


def _condition(method: str, sentence: str, remedy: str, tests: list[str]) -> list[str]:
    mark = [f"@require({sentence!r})"]
    if remedy:
        pieces = list(map(repr, textwrap.wrap(remedy, _WIDTH, drop_whitespace=False)))
        pieces[0] = f"remedy={pieces[0]}"
        pieces[-1] += ","
        mark = ["@require(", *_indented([f"{sentence!r},", *pieces]), ")"]
    first, *others = tests
    body = [f"return {first}"]
    if others:
        body = ["return (", *_indented([first, *(f"and {test}" for test in others)]), ")"]
    return [*mark, f"def {method}(self) -> bool:", *_indented(body), ""]


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, _WIDTH)]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]
